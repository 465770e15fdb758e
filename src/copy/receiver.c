/*
 * Every record is judged here before a file is touched. What holds against a hostile sender:
 *  - A name is one component, and is opened relative to its directory without following links.
 *  - At the top it can create only what the user named; if the target is not a directory, only
 * that.
 *  - It cannot make the target itself a link, which the next command would follow.
 *  - It cannot set the set-user-ID or set-group-ID bit of a file, whose owner is not the source's.
 */
#include "copy/receiver.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <linux/xattr.h>
#include <stdlib.h>
#include <string.h>
#include <sys/xattr.h>

#include "copy/arrival.h"
#include "copy/folder.h"
#include "copy/taken.h"
#include "copy/target.h"
#include "copy/tell.h"

struct adv_cp_receiver {
	const struct adv_cp_job *job;
	bool has_begun;
	bool has_several_sources;
	struct adv_cp_target target;
	size_t next_source; /* Sources come in order, so none before this can come again */
	size_t top_entries;
	struct adv_cp_entry source; /* The latest of the user's sources */
	struct adv_cp_batch batch;
	struct adv_cp_folder *folder; /* NULL if the target is a stream */
	bool in_file;
	struct adv_cp_arrival arrival;
	unsigned skipping; /* How many of the sender's open entries have no place here */
};

struct adv_cp_receiver *adv_cp_receiver_new(const struct adv_cp_job *job)
{
	struct adv_cp_receiver *receiver = adv_cp_allocated(calloc(1, sizeof(*receiver)));

	receiver->job = job;
	receiver->target.item.fd = -1;
	adv_cp_batch_init(&receiver->batch);
	return receiver;
}

void adv_cp_receiver_free(struct adv_cp_receiver *receiver)
{
	if (receiver->in_file)
		adv_cp_arrival_drop(&receiver->arrival);
	adv_cp_batch_commit(&receiver->batch);
	while (receiver->folder)
		adv_cp_folder_drop(&receiver->folder);
	adv_cp_item_drop(&receiver->target.item);
	adv_cp_batch_destroy(&receiver->batch);
	free(receiver);
}

static bool refuse(const char *what)
{
	return adv_cp_fail("the sender is not to be trusted: it sent %s.", what);
}

static bool is_at_top(const struct adv_cp_receiver *receiver)
{
	return !receiver->folder || receiver->folder->depth == 0;
}

static bool begin(struct adv_cp_receiver *receiver, uint64_t sources)
{
	struct adv_cp_target *target = &receiver->target;

	receiver->has_begun = true;
	receiver->has_several_sources = sources > 1 || receiver->job->plan.several;
	if (!adv_cp_target_open(target, receiver->job, receiver->has_several_sources))
		return false;
	if (target->kind != ADV_CP_TO_STREAM)
		receiver->folder = adv_cp_folder_new(&target->item);
	return true;
}

static bool is_component(const char *name)
{
	return *name && !strchr(name, '/') && strcmp(name, ".") != 0 && strcmp(name, "..") != 0 &&
	       !adv_cp_is_partial_name(name);
}

static bool was_asked_for(struct adv_cp_receiver *receiver, const char *name)
{
	const struct adv_cp_job *job = receiver->job;

	for (; receiver->next_source < job->sources.count; receiver->next_source++) {
		struct adv_cp_name wanted =
			adv_cp_name_of(job->sources.list[receiver->next_source]);

		if (strcmp(wanted.text, name) == 0)
			return is_component(name) || strcmp(name, ".") == 0;
		if (job->plan.expands && fnmatch(wanted.text, name, FNM_PERIOD) == 0)
			return is_component(name);
	}
	return false;
}

/* For one of the user's sources. May replace @name. */
static bool admit_at_top(struct adv_cp_receiver *receiver, mode_t mode, struct adv_cp_name *name)
{
	const struct adv_cp_target *target = &receiver->target;
	const char *path = receiver->job->target;

	if (target->kind == ADV_CP_INTO_DIRECTORY) {
		if (S_ISFIFO(mode))
			return adv_cp_fail(
				"%s is a directory, and a pipe has no name. Name the file.", path);
		return was_asked_for(receiver, name->text) ||
		       refuse("a name that was not asked for");
	}
	if (receiver->top_entries++ > 0 || S_ISLNK(mode))
		return refuse("more than the target can hold");
	if (S_ISDIR(mode) ? target->kind == ADV_CP_TO_STREAM : target->wants_directory)
		return adv_cp_fail("%s is not a directory.", path);
	*name = target->name;
	return true;
}

static bool admit(struct adv_cp_receiver *receiver, mode_t mode, struct adv_cp_name *name)
{
	if (!S_ISREG(mode) && !S_ISFIFO(mode) && !S_ISDIR(mode) && !S_ISLNK(mode))
		return refuse("an unknown kind of file");
	if ((S_ISDIR(mode) || S_ISLNK(mode)) && !receiver->job->plan.recursive)
		return refuse("a directory or a link without -r");
	if (is_at_top(receiver))
		return admit_at_top(receiver, mode, name);
	if (S_ISFIFO(mode) || !is_component(name->text))
		return refuse("a name that has no place in a directory");
	return !S_ISDIR(mode) || receiver->folder->depth < ADV_CP_MAX_DEPTH ||
	       refuse("too deep a tree");
}

static struct adv_cp_item describe(const struct adv_cp_folder *folder,
				   const struct adv_cp_entry *entry, const char *name)
{
	char *path = adv_cp_join(folder->prefix, name);
	mode_t mode = (mode_t)entry->mode;

	return (struct adv_cp_item){
		.fd = -1,
		.parent = folder->item.fd,
		.path = path,
		.name = path + strlen(folder->prefix),
		.has_attributes = true,
		.mode = S_ISDIR(mode) ? mode : mode & ~(mode_t)(S_ISUID | S_ISGID),
		.times = { { entry->accessed.seconds, entry->accessed.nanoseconds },
			   { entry->modified.seconds, entry->modified.nanoseconds } },
	};
}

/* A pipe has no attributes to keep, so its file gets those that the shell's > would give. */
static void attribute_as_shell(struct adv_cp_item *item, const struct stat *old)
{
	mode_t mask = umask(0);

	umask(mask);
	item->mode = S_IFREG | (old ? old->st_mode & ACCESSPERMS : DEFFILEMODE & ~mask);
	/* Under an ACL, which the new file lacks, these bits are only a mask: see acl(5). */
	if (old &&
	    adv_cp_answered(lgetxattr(item->path, XATTR_NAME_POSIX_ACL_ACCESS, NULL, 0) >= 0))
		item->mode &= ~(mode_t)S_IRWXG;
	item->times[0] = item->times[1] = (struct timespec){ .tv_nsec = UTIME_OMIT };
}

static bool is_own_source(const struct adv_cp_receiver *receiver, const struct adv_cp_entry *entry,
			  const struct stat *old)
{
	if (!receiver->job->plan.same_host)
		return false;
	if (is_at_top(receiver))
		return (old && adv_cp_is_same_file(entry, old)) ||
		       (S_ISDIR(entry->mode) && adv_cp_encloses(entry, receiver->folder->item.fd));
	/* A link may lead into the target, and the source may lie in it. */
	if (old && S_ISLNK(entry->mode))
		return S_ISREG(old->st_mode) && adv_cp_is_same_file(entry, old);
	return old && adv_cp_is_same_file(&receiver->source, old);
}

/* A source such as "dir/." stands for its contents. */
static bool is_target_itself(const struct adv_cp_item *item)
{
	return strcmp(item->name, ".") == 0;
}

static bool take_name(const struct adv_cp_receiver *receiver, const struct adv_cp_item *item)
{
	bool is_in_target = is_at_top(receiver) ? !is_target_itself(item)
						: is_target_itself(&receiver->folder->item);

	return !receiver->has_several_sources || !is_in_target || adv_cp_take_name(item->name) ||
	       adv_cp_fail("%s is the name of two sources. The later one is left out.", item->path);
}

/* As with scp, an entry that cannot be made costs only itself. Returns whether others may come. */
static bool skip_entry(struct adv_cp_receiver *receiver)
{
	receiver->folder->is_incomplete = true;
	receiver->skipping = 1;
	return !is_at_top(receiver) || receiver->target.kind == ADV_CP_INTO_DIRECTORY;
}

/* Takes over @item. */
static bool open_file(struct adv_cp_receiver *receiver, struct adv_cp_item *item,
		      const struct adv_cp_entry *entry, uint64_t size, const struct stat *old)
{
	struct adv_cp_arrival *arrival = &receiver->arrival;
	bool from_pipe = S_ISFIFO(entry->mode);

	if (from_pipe)
		attribute_as_shell(item, old);
	*arrival = (struct adv_cp_arrival){
		.kind = receiver->folder->is_hidden ? ADV_CP_INSIDE : ADV_CP_ALONE,
		.item = *item,
		.seed = receiver->job->plan.secret.seed,
		.is_disposable = from_pipe,
		.dense_size = entry->allocated >= size ? size : 0,
	};
	if (S_ISLNK(item->mode))
		arrival->kind = ADV_CP_LINK;
	*item = (struct adv_cp_item){ .fd = -1 };
	receiver->in_file = adv_cp_arrival_open(arrival, size, old, &receiver->batch);
	if (!receiver->in_file)
		adv_cp_arrival_drop(arrival);
	return receiver->in_file;
}

/* Takes over @item if it gets as far as a folder or an arrival. */
static bool place(struct adv_cp_receiver *receiver, struct adv_cp_item *item,
		  const struct adv_cp_entry *entry, uint64_t size)
{
	struct stat status;
	bool exists;

	if (S_ISFIFO(entry->mode))
		item->mode = S_IFREG | S_IWUSR;
	if (is_at_top(receiver))
		receiver->source = *entry;
	if (!take_name(receiver, item) ||
	    !adv_cp_folder_make_way(receiver->folder, item, &status, &exists))
		return skip_entry(receiver);

	const struct stat *old = exists ? &status : NULL;

	if (is_own_source(receiver, entry, old))
		return adv_cp_fail("%s is the source itself, or lies inside it.", item->path);
	/* Or the sender would choose who may enter the user's own directory. */
	if (old && is_target_itself(item))
		item->mode = old->st_mode;
	if (S_ISDIR(item->mode)
		    ? adv_cp_folder_enter(&receiver->folder, item, exists, &receiver->batch)
		    : open_file(receiver, item, entry, size, old))
		return true;
	return skip_entry(receiver);
}

static bool take_entry(struct adv_cp_receiver *receiver, const struct adv_cp_record *record,
		       const char *payload)
{
	struct adv_cp_entry entry;
	struct adv_cp_name name = { 0 };
	size_t name_length = record->length - sizeof(entry);

	if (record->length < sizeof(entry) || name_length > NAME_MAX)
		return refuse("an entry of a wrong length");
	memcpy(&entry, payload, sizeof(entry));
	memcpy(name.text, payload + sizeof(entry), name_length);
	if (!admit(receiver, (mode_t)entry.mode, &name))
		return false;
	if (!receiver->folder) {
		receiver->arrival = (struct adv_cp_arrival){ .kind = ADV_CP_STREAM,
							     .item = receiver->target.item };
		receiver->target.item = (struct adv_cp_item){ .fd = -1 };
		receiver->in_file = true;
		return true;
	}

	struct adv_cp_item item = describe(receiver->folder, &entry, name.text);
	bool placed = place(receiver, &item, &entry, record->value);

	adv_cp_item_drop(&item);
	return placed;
}

static bool is_in_order(const struct adv_cp_arrival *arrival, uint64_t offset, uint64_t length)
{
	return (offset >= arrival->position && offset <= INT64_MAX - length) ||
	       refuse("an offset out of order");
}

static bool take_check(struct adv_cp_arrival *arrival, const struct adv_cp_record *record,
		       const void *payload)
{
	struct adv_cp_check check;

	if (record->length != sizeof(check))
		return refuse("a check of a wrong length");
	memcpy(&check, payload, sizeof(check));
	if (check.length > ADV_CP_BLOCK)
		return refuse("too long a check");
	if (!is_in_order(arrival, record->value, check.length))
		return false;
	adv_cp_arrival_check(arrival, record->value, &check);
	return true;
}

static bool close_file(struct adv_cp_receiver *receiver, const struct adv_cp_record *record)
{
	struct adv_cp_arrival *arrival = &receiver->arrival;
	bool whole = record->type == ADV_CP_END;

	if (whole && !is_in_order(arrival, record->value, 0))
		return false;
	if (whole && !adv_cp_arrival_close(arrival, record->value, &receiver->batch)) {
		/* A link is made only now, and so is skipped only now. */
		if (arrival->kind != ADV_CP_LINK)
			return false;
		whole = false;
	}
	if (!whole && receiver->folder)
		receiver->folder->is_incomplete = true;
	adv_cp_arrival_drop(arrival);
	receiver->in_file = false;
	return true;
}

static enum adv_cp_step unless_failed(bool succeeded, enum adv_cp_step step)
{
	return succeeded ? step : ADV_CP_FAILED;
}

static enum adv_cp_step take_in_file(struct adv_cp_receiver *receiver,
				     const struct adv_cp_record *record, const void *payload,
				     uint64_t *answer)
{
	struct adv_cp_arrival *arrival = &receiver->arrival;

	switch (record->type) {
	case ADV_CP_DATA:
		return unless_failed(is_in_order(arrival, record->value, record->length) &&
					     adv_cp_arrival_write(arrival, record->value, payload,
								  record->length),
				     ADV_CP_GO_ON);
	case ADV_CP_CHECK:
		return unless_failed(take_check(arrival, record, payload), ADV_CP_GO_ON);
	case ADV_CP_ASK:
		*answer = arrival->limit;
		return ADV_CP_REPLY;
	case ADV_CP_END:
	case ADV_CP_ABANDON:
		return unless_failed(close_file(receiver, record), ADV_CP_GO_ON);
	default:
		refuse("a record that has no place in a file");
		return ADV_CP_FAILED;
	}
}

static enum adv_cp_step pass_over(struct adv_cp_receiver *receiver,
				  const struct adv_cp_record *record, uint64_t *answer)
{
	receiver->skipping += record->type == ADV_CP_ENTRY;
	receiver->skipping -= record->type == ADV_CP_END || record->type == ADV_CP_ABANDON;
	if (receiver->skipping > ADV_CP_MAX_DEPTH + 1)
		return unless_failed(refuse("too deep a tree"), ADV_CP_GO_ON);
	*answer = ADV_CP_UNWANTED;
	return record->type == ADV_CP_ASK ? ADV_CP_REPLY : ADV_CP_GO_ON;
}

static enum adv_cp_step close_folder(struct adv_cp_receiver *receiver, bool is_incomplete)
{
	bool is_last = is_at_top(receiver);

	if (!receiver->folder)
		return ADV_CP_DONE;
	receiver->folder->is_incomplete |= is_incomplete;
	if (!adv_cp_folder_leave(&receiver->folder, &receiver->batch))
		return ADV_CP_FAILED;
	return is_last ? unless_failed(adv_cp_batch_commit(&receiver->batch), ADV_CP_DONE)
		       : ADV_CP_GO_ON;
}

enum adv_cp_step adv_cp_receiver_take(struct adv_cp_receiver *receiver,
				      const struct adv_cp_record *record, const void *payload,
				      uint64_t *answer)
{
	if (receiver->in_file)
		return take_in_file(receiver, record, payload, answer);
	if (receiver->skipping)
		return pass_over(receiver, record, answer);
	if (!receiver->has_begun) {
		bool begun = record->type == ADV_CP_BEGIN ? begin(receiver, record->value)
							  : refuse("no beginning");

		*answer = receiver->target.kind == ADV_CP_INTO_DIRECTORY;
		return unless_failed(begun, ADV_CP_REPLY);
	}
	switch (record->type) {
	case ADV_CP_ENTRY:
		return unless_failed(take_entry(receiver, record, payload), ADV_CP_GO_ON);
	case ADV_CP_ASK:
		*answer = receiver->folder && !adv_cp_folder_is_empty(receiver->folder);
		return ADV_CP_REPLY;
	case ADV_CP_END:
	case ADV_CP_ABANDON:
		return close_folder(receiver, record->type == ADV_CP_ABANDON);
	default:
		refuse("a record that has no place in a directory");
		return ADV_CP_FAILED;
	}
}
