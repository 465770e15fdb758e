/*
 * A commit syncs the contents, renames, and syncs again for the names. After a crash at any point,
 * a name therefore holds either its old contents or all of the new ones.
 *
 * Until its rename an item stays open to its owner, so that a later copy can take it up.
 */
#include "copy/batch.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "copy/names.h"
#include "copy/tell.h"

enum {
	MAX_ITEMS = 4096,
	MAX_BYTES = 1024 * ADV_MIB,
	/* For more than this, one syncfs() is quicker, though it also waits for others' writes. */
	MAX_SINGLE_SYNCS = 16,
};

void adv_cp_batch_init(struct adv_cp_batch *batch)
{
	struct rlimit descriptors;

	getrlimit(RLIMIT_NOFILE, &descriptors);
	*batch = (struct adv_cp_batch){ .capacity =
						ADV_MIN(MAX_ITEMS, descriptors.rlim_cur / 4 + 1) };
	batch->items = adv_cp_allocated(calloc(batch->capacity, sizeof(*batch->items)));
}

void adv_cp_batch_destroy(struct adv_cp_batch *batch)
{
	free(batch->items);
}

/* FAT and its like keep no attributes, and a directory that was there may be someone else's. */
bool adv_cp_excuse_attributes(const struct adv_cp_item *item)
{
	static bool told;

	if (errno != EPERM && errno != EOPNOTSUPP && errno != ENOSYS)
		return adv_cp_fail("cannot set the mode and times of %s: %m.", item->path);
	if (!told)
		adv_cp_remark("the mode and times of %s, and perhaps of others, are not kept: %m.",
			      item->path);
	told = true;
	return true;
}

static bool set_attributes(const struct adv_cp_item *item, mode_t more_rights)
{
	if (!item->has_attributes)
		return true;
	return (fchmod(item->fd, (item->mode | more_rights) & ALLPERMS) == 0 &&
		futimens(item->fd, item->times) == 0) ||
	       adv_cp_excuse_attributes(item);
}

static mode_t rights_to_resume(const struct adv_cp_item *item)
{
	return S_ISDIR(item->mode) ? S_IRWXU : S_IRUSR | S_IWUSR;
}

void adv_cp_item_drop(struct adv_cp_item *item)
{
	if (item->fd >= 0)
		close(item->fd);
	free(item->path);
	*item = (struct adv_cp_item){ .fd = -1 };
}

bool adv_cp_item_finish(struct adv_cp_item *item)
{
	bool done = set_attributes(item, 0);

	/* NFS reports a failed write only now. */
	if (close(item->fd) != 0 && done)
		done = adv_cp_fail("cannot write %s: %m.", item->path);
	item->fd = -1;
	adv_cp_item_drop(item);
	return done;
}

static bool sync_item(const struct adv_cp_item *item, bool whole_file_system)
{
	if ((whole_file_system ? syncfs : fsync)(item->fd) == 0)
		return true;
	/* A directory that we may write but not read is open by O_PATH. Some have no fsync(). */
	if (S_ISDIR(item->mode) && (errno == EBADF || errno == EINVAL)) {
		sync();
		return true;
	}
	return adv_cp_fail("cannot write %s to the disk: %m.", item->path);
}

static bool sync_all(const struct adv_cp_batch *batch, bool only_partial)
{
	dev_t synced = 0;

	for (size_t i = 0; i < batch->count; i++) {
		const struct adv_cp_item *item = &batch->items[i];
		bool is_tree = item->is_partial && S_ISDIR(item->mode);
		bool whole = is_tree || batch->count > MAX_SINGLE_SYNCS;
		struct stat status = { 0 };

		if (only_partial && !item->is_partial)
			continue;
		if (fstat(item->fd, &status) == 0 && status.st_dev == synced)
			continue;
		if (!sync_item(item, whole))
			return false;
		if (whole)
			synced = status.st_dev;
	}
	return true;
}

/* A failure, as at someone else's file in /tmp, is reported and does not hold up the others. */
static bool publish(struct adv_cp_item *item)
{
	if (!item->is_partial)
		return set_attributes(item, 0);
	if (renameat(item->parent, adv_cp_partial_name(item->name).text, item->parent, item->name))
		return adv_cp_fail("cannot give %s its name: %m.", item->path);
	item->is_partial = false;
	/* Only root may give a file away; others may keep its group, if it is one of theirs. */
	if (item->takes_owner && fchown(item->fd, item->owner, item->group) != 0)
		(void)!fchown(item->fd, (uid_t)-1, item->group);
	return !(rights_to_resume(item) & ~item->mode) || set_attributes(item, 0);
}

bool adv_cp_batch_commit(struct adv_cp_batch *batch)
{
	bool done = sync_all(batch, true);

	for (size_t i = 0; done && i < batch->count; i++)
		publish(&batch->items[i]);
	done = done && sync_all(batch, false);
	for (size_t i = 0; i < batch->count; i++)
		adv_cp_item_drop(&batch->items[i]);
	batch->count = 0;
	batch->bytes = 0;
	return done;
}

bool adv_cp_batch_add(struct adv_cp_batch *batch, struct adv_cp_item *item, uint64_t size)
{
	if (item->is_partial && !set_attributes(item, rights_to_resume(item))) {
		adv_cp_item_drop(item);
		return false;
	}
	batch->items[batch->count++] = *item;
	*item = (struct adv_cp_item){ .fd = -1 };
	batch->bytes += size;
	return (batch->count < batch->capacity && batch->bytes < MAX_BYTES) ||
	       adv_cp_batch_commit(batch);
}
