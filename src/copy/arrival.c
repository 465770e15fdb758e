/*
 * A file is written from front to back, so whatever a dead copy leaves is a beginning of it, unless
 * the source has changed or the machine crashed. The sender's CHECKs find how much of it is right,
 * and the rest is cut off. A file that an earlier copy finished is checked in the same way, and
 * kept only if all of it is right: it is never written to.
 */
#include "copy/arrival.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/huge.h"
#include "copy/contents.h"
#include "copy/names.h"
#include "copy/partial.h"
#include "copy/tell.h"

/* The disk works while we receive, so little is left for the sync at the end. */
#define WRITE_BACK_EVERY (16 * ADV_MIB)
/* A huge page is refused while a small one is busy, or when memory is in pieces. */
#define MOST_HUGE_REFUSALS 4

#define OPEN_FLAGS (O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC)

static bool cannot_write(const struct adv_cp_arrival *arrival)
{
	return adv_cp_fail("cannot write %s: %m.", arrival->item.path);
}

static bool checks_old_file(const struct adv_cp_arrival *arrival)
{
	return arrival->is_checking && arrival->basis != arrival->item.fd;
}

static bool open_alone(struct adv_cp_arrival *arrival, uint64_t size, const struct stat *old,
		       struct adv_cp_batch *batch)
{
	struct adv_cp_item *item = &arrival->item;
	bool replaces_file = old && S_ISREG(old->st_mode);

	if (!adv_cp_claim(item, batch, &arrival->limit))
		return false;
	arrival->is_nameless = arrival->is_disposable && adv_cp_go_nameless(item);
	if (arrival->is_nameless)
		arrival->limit = 0;
	arrival->basis = item->fd;
	arrival->is_checking = arrival->limit > 0;
	if (!replaces_file)
		return true;
	item->takes_owner = true;
	item->owner = old->st_uid;
	item->group = old->st_gid;
	if (arrival->is_checking || arrival->is_nameless || size < ADV_CP_RESUMABLE ||
	    (uint64_t)old->st_size != size || old->st_mtim.tv_sec != item->times[1].tv_sec)
		return true;
	/* A file that is kept gets the source's mode and times, under all of its names. */
	if (old->st_nlink > 1)
		return true;
	arrival->basis = openat(item->parent, item->name, O_RDONLY | OPEN_FLAGS);
	arrival->is_checking = arrival->basis >= 0;
	arrival->limit = arrival->is_checking ? size : 0;
	return true;
}

static bool open_inside(struct adv_cp_arrival *arrival, const struct stat *old)
{
	struct adv_cp_item *item = &arrival->item;
	const mode_t private = S_IRUSR | S_IWUSR;

	if (old)
		fchmodat(item->parent, item->name, private, AT_SYMLINK_NOFOLLOW);
	item->fd = openat(item->parent, item->name,
			  O_RDWR | OPEN_FLAGS | (old ? 0 : O_CREAT | O_EXCL), private);
	if (item->fd < 0)
		return adv_cp_fail("cannot create %s: %m.", item->path);
	arrival->basis = item->fd;
	arrival->is_checking = old;
	arrival->limit = old ? (uint64_t)old->st_size : 0;
	return true;
}

bool adv_cp_arrival_open(struct adv_cp_arrival *arrival, uint64_t size, const struct stat *old,
			 struct adv_cp_batch *batch)
{
	if (arrival->kind == ADV_CP_ALONE)
		return open_alone(arrival, size, old, batch);
	return arrival->kind != ADV_CP_INSIDE || open_inside(arrival, old);
}

static void forget_old_file(struct adv_cp_arrival *arrival)
{
	close(arrival->basis);
	adv_cp_count(ADV_CP_REUSED, -arrival->position);
	arrival->is_checking = false;
	arrival->position = 0;
	arrival->limit = 0;
}

void adv_cp_arrival_check(struct adv_cp_arrival *arrival, uint64_t offset,
			  const struct adv_cp_check *check)
{
	struct adv_cp_check own = { .length = check->length };

	/* The sender goes on for a while after a difference, until it next asks. */
	if (!arrival->is_checking || offset + check->length > arrival->limit)
		return;
	if (adv_cp_is_blank(arrival->basis, arrival->position, offset) &&
	    adv_cp_hash(arrival->basis, offset, arrival->seed, &own) &&
	    memcmp(own.hash, check->hash, sizeof(own.hash)) == 0) {
		adv_cp_count(ADV_CP_REUSED, offset + check->length - arrival->position);
		arrival->position = offset + check->length;
	} else if (checks_old_file(arrival)) {
		forget_old_file(arrival);
	} else {
		arrival->limit = arrival->position;
	}
}

/* Cuts off whatever no CHECK has confirmed. */
static bool stop_checking(struct adv_cp_arrival *arrival)
{
	if (checks_old_file(arrival))
		return adv_cp_fail("the sender broke off the check of %s.", arrival->item.path);
	if (arrival->is_checking && ftruncate(arrival->item.fd, (off_t)arrival->position) != 0)
		return cannot_write(arrival);
	arrival->is_checking = false;
	return true;
}

/*
 * tmpfs spends several times longer on getting small pages than on filling them. So a block that
 * the latest write has begun, and that the file will fill, becomes a huge one.
 */
static void enlarge_page(struct adv_cp_arrival *arrival, uint64_t offset, size_t length)
{
	uint64_t block = adv_align_up(offset, ADV_HUGE_SIZE);
	struct statfs system;

	if (block >= offset + length || block + ADV_HUGE_SIZE > arrival->dense_size ||
	    arrival->huge_refusals == MOST_HUGE_REFUSALS)
		return;
	arrival->huge_refusals += fstatfs(arrival->item.fd, &system) != 0 ||
				  system.f_type != TMPFS_MAGIC ||
				  !adv_make_huge(arrival->item.fd, block);
}

static bool write_to_file(struct adv_cp_arrival *arrival, uint64_t offset, const char *bytes,
			  size_t length)
{
	int fd = arrival->item.fd;

	for (size_t done = 0; done < length;) {
		ssize_t written = pwrite(fd, bytes + done, length - done, (off_t)(offset + done));

		if (written < 0)
			return false;
		done += (size_t)written;
	}
	enlarge_page(arrival, offset, length);
	if (offset - arrival->written_back >= WRITE_BACK_EVERY) {
		sync_file_range(fd, (off_t)arrival->written_back,
				(off_t)(offset - arrival->written_back), SYNC_FILE_RANGE_WRITE);
		arrival->written_back = offset;
	}
	return true;
}

static bool write_to_link(struct adv_cp_arrival *arrival, uint64_t offset, const char *bytes,
			  size_t length)
{
	if (offset + length >= sizeof(arrival->link)) {
		errno = ENAMETOOLONG;
		return false;
	}
	memcpy(arrival->link + offset, bytes, length);
	return true;
}

static bool write_bytes(struct adv_cp_arrival *arrival, uint64_t offset, const void *bytes,
			size_t length)
{
	switch (arrival->kind) {
	case ADV_CP_LINK:
		return write_to_link(arrival, offset, bytes, length);
	case ADV_CP_STREAM:
		return adv_cp_write_zeros(arrival->item.fd, offset - arrival->position) &&
		       adv_cp_write_all(arrival->item.fd, bytes, length);
	default:
		return write_to_file(arrival, offset, bytes, length);
	}
}

bool adv_cp_arrival_write(struct adv_cp_arrival *arrival, uint64_t offset, const void *bytes,
			  size_t length)
{
	if (!stop_checking(arrival))
		return false;
	if (!write_bytes(arrival, offset, bytes, length))
		return cannot_write(arrival);
	if (arrival->kind != ADV_CP_LINK) {
		adv_cp_count(ADV_CP_HOLES, offset - arrival->position);
		adv_cp_count(ADV_CP_SENT, length);
	}
	arrival->position = offset + length;
	return true;
}

static bool make_link(const struct adv_cp_arrival *arrival, const char *name)
{
	if (symlinkat(arrival->link, arrival->item.parent, name) != 0)
		return false;
	/* A failure is reported, and the link is still of use. */
	if (utimensat(arrival->item.parent, name, arrival->item.times, AT_SYMLINK_NOFOLLOW) != 0)
		adv_cp_excuse_attributes(&arrival->item);
	return true;
}

/* A file with several names may be reached by another, and is not lost. */
static bool leads_to_own_place(const struct adv_cp_arrival *arrival)
{
	const struct adv_cp_item *item = &arrival->item;
	struct stat old, end;

	return adv_cp_answered(fstatat(item->parent, item->name, &old, AT_SYMLINK_NOFOLLOW) == 0 &&
			       fstatat(item->parent, arrival->link, &end, 0) == 0) &&
	       old.st_dev == end.st_dev && old.st_ino == end.st_ino && old.st_nlink == 1;
}

/* A link cannot be locked, so one that replaces something starts under a name of its own. */
static bool replace_by_link(const struct adv_cp_arrival *arrival)
{
	const struct adv_cp_item *item = &arrival->item;
	char unique[64];

	if (leads_to_own_place(arrival))
		return adv_cp_fail("%s will not be replaced by a link to itself.", item->path);
	snprintf(unique, sizeof(unique), "link-%d-%ju", getpid(), (uintmax_t)adv_now_ns());

	struct adv_cp_name partial = adv_cp_partial_name(unique);

	if (!make_link(arrival, partial.text))
		return cannot_write(arrival);
	if (renameat(item->parent, partial.text, item->parent, item->name) == 0)
		return true;
	cannot_write(arrival);
	unlinkat(item->parent, partial.text, 0);
	return false;
}

static bool close_link(struct adv_cp_arrival *arrival)
{
	bool made = make_link(arrival, arrival->item.name) ||
		    (errno == EEXIST ? replace_by_link(arrival) : cannot_write(arrival));

	adv_cp_count(ADV_CP_LINKS, made);
	return made;
}

static bool close_stream(struct adv_cp_arrival *arrival, uint64_t size)
{
	int fd = arrival->item.fd;

	/* A pipe or a terminal has nothing to sync. */
	if (!adv_cp_write_zeros(fd, size - arrival->position) ||
	    (fsync(fd) != 0 && errno != EINVAL && errno != EROFS))
		return cannot_write(arrival);
	return true;
}

static bool close_file(struct adv_cp_arrival *arrival, uint64_t size, struct adv_cp_batch *batch)
{
	struct adv_cp_item *item = &arrival->item;

	if (checks_old_file(arrival) && arrival->position == size && arrival->limit == size) {
		adv_cp_disclaim(item);
		item->fd = arrival->basis;
		arrival->is_checking = false;
	}
	if (!stop_checking(arrival))
		return false;
	if (size > arrival->position && ftruncate(item->fd, (off_t)size) != 0)
		return cannot_write(arrival);
	if (arrival->is_nameless && !adv_cp_claim_nameless(item, batch))
		return false;
	return arrival->kind == ADV_CP_INSIDE ? adv_cp_item_finish(item)
					      : adv_cp_batch_add(batch, item, size);
}

bool adv_cp_arrival_close(struct adv_cp_arrival *arrival, uint64_t size, struct adv_cp_batch *batch)
{
	if (arrival->kind == ADV_CP_LINK)
		return close_link(arrival);
	if (!(arrival->kind == ADV_CP_STREAM ? close_stream(arrival, size)
					     : close_file(arrival, size, batch)))
		return false;
	adv_cp_count(ADV_CP_HOLES, size - arrival->position);
	adv_cp_count(ADV_CP_FILES, 1);
	return true;
}

void adv_cp_arrival_drop(struct adv_cp_arrival *arrival)
{
	if (checks_old_file(arrival))
		forget_old_file(arrival);

	bool is_empty = !arrival->is_checking && arrival->position == 0;

	if (arrival->item.is_partial && (is_empty || arrival->is_disposable))
		adv_cp_disclaim(&arrival->item);
	adv_cp_item_drop(&arrival->item);
}
