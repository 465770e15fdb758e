/*
 * A partial file is all the state that a copy leaves, and nothing in it is trusted: the next copy
 * compares it with the source. Whoever holds its flock() owns the partial name. The lock dies with
 * its process, and its holder may rename or remove the file, so a claim looks again after locking.
 */
#include "copy/partial.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <unistd.h>

#include "copy/names.h"
#include "copy/tell.h"

#define FOLDER_FLAGS (O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)
#define FILE_FLAGS (O_RDWR | O_NOFOLLOW | O_NOCTTY | O_CLOEXEC)

int adv_cp_open_folder(int parent, const char *name)
{
	struct stat status;

	if (fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW) == 0 && S_ISDIR(status.st_mode) &&
	    (status.st_mode & S_IRWXU) != S_IRWXU)
		fchmodat(parent, name, (status.st_mode & ALLPERMS) | S_IRWXU, AT_SYMLINK_NOFOLLOW);
	return openat(parent, name, FOLDER_FLAGS);
}

bool adv_cp_remove(int parent, const char *name)
{
	if (unlinkat(parent, name, 0) == 0 || errno == ENOENT)
		return true;
	if (errno != EISDIR)
		return false;

	int fd = adv_cp_open_folder(parent, name);
	struct adv_cp_listing listing;

	if (fd < 0)
		return false;

	bool emptied = adv_cp_list(fd, ".", &listing);

	for (size_t i = 0; emptied && i < listing.count; i++)
		emptied = adv_cp_remove(fd, listing.entries[i]->d_name);
	adv_cp_listing_destroy(&listing);
	close(fd);
	return emptied && unlinkat(parent, name, AT_REMOVEDIR) == 0;
}

/* In a shared directory, someone else may have planted it, to read the copy or have it land
 * elsewhere. */
static bool is_ours(const struct stat *status)
{
	return status->st_uid == geteuid() &&
	       (S_ISDIR(status->st_mode) || (S_ISREG(status->st_mode) && status->st_nlink <= 1));
}

/* A copy that waits holds no other lock, so two cannot wait for each other. */
static bool lock(const struct adv_cp_item *item, struct adv_cp_batch *batch)
{
	if (flock(item->fd, LOCK_EX | LOCK_NB) == 0)
		return true;
	if (errno == EWOULDBLOCK) {
		if (!adv_cp_batch_commit(batch))
			return false;
		adv_cp_remark("waiting for another copy that is writing %s.", item->path);
		if (flock(item->fd, LOCK_EX) == 0)
			return true;
	}
	return adv_cp_fail("cannot lock %s against other copies: %m.", item->path);
}

static int open_partial(const struct adv_cp_item *item, const char *name, bool *was_there)
{
	if (S_ISDIR(item->mode)) {
		bool made = mkdirat(item->parent, name, S_IRWXU) == 0;

		*was_there = !made && errno == EEXIST;
		return made || *was_there ? openat(item->parent, name, FOLDER_FLAGS) : -1;
	}

	int fd = openat(item->parent, name, FILE_FLAGS | O_CREAT | O_EXCL, S_IRUSR | S_IWUSR);

	*was_there = fd < 0 && errno == EEXIST;
	return *was_there ? openat(item->parent, name, FILE_FLAGS) : fd;
}

static bool refuse_obstacle(const struct adv_cp_item *item, const char *name)
{
	return adv_cp_fail(
		"%.*s%s is in the way, and is not an unfinished copy of yours. Remove it.",
		(int)(item->name - item->path), item->path, name);
}

bool adv_cp_claim(struct adv_cp_item *item, struct adv_cp_batch *batch, uint64_t *size)
{
	struct adv_cp_name name = adv_cp_partial_name(item->name);
	struct stat opened, named;
	bool was_there;

	for (;;) {
		item->fd = open_partial(item, name.text, &was_there);
		if (item->fd < 0 && !was_there)
			return adv_cp_fail("cannot create %s: %m.", item->path);
		if (item->fd < 0 && errno == ENOENT)
			continue;
		if (!adv_cp_answered(item->fd >= 0 && fstat(item->fd, &opened) == 0) ||
		    (was_there && !is_ours(&opened)))
			return refuse_obstacle(item, name.text);
		if (!lock(item, batch))
			return false;
		if (adv_cp_answered(fstatat(item->parent, name.text, &named, AT_SYMLINK_NOFOLLOW) ==
				    0) &&
		    named.st_ino == opened.st_ino)
			break;
		close(item->fd);
	}
	/* A copy that died just before its rename may have opened it to others. */
	if (was_there)
		fchmod(item->fd, named.st_mode & S_IRWXU);
	item->is_partial = true;
	*size = (uint64_t)named.st_size;
	return true;
}

void adv_cp_disclaim(struct adv_cp_item *item)
{
	adv_cp_remove(item->parent, adv_cp_partial_name(item->name).text);
	close(item->fd);
	item->fd = -1;
	item->is_partial = false;
}

bool adv_cp_go_nameless(struct adv_cp_item *item)
{
	int fd = openat(item->parent, ".", O_TMPFILE | O_RDWR | O_CLOEXEC, S_IRUSR | S_IWUSR);

	if (fd < 0)
		return false;
	adv_cp_disclaim(item);
	item->fd = fd;
	return true;
}

/* Waits for a copy that has the partial name, and removes what it leaves. */
static bool clear_name(const struct adv_cp_item *item, const char *name, struct adv_cp_batch *batch)
{
	struct adv_cp_item other = *item;
	uint64_t size;
	bool cleared = adv_cp_claim(&other, batch, &size) &&
		       (adv_cp_remove(item->parent, name) || refuse_obstacle(item, name));

	if (other.fd >= 0)
		close(other.fd);
	return cleared;
}

bool adv_cp_claim_nameless(struct adv_cp_item *item, struct adv_cp_batch *batch)
{
	struct adv_cp_name name = adv_cp_partial_name(item->name);
	char self[64];

	/* The long wait for the disk comes while a kill still leaves nothing. */
	if (fsync(item->fd) != 0)
		return adv_cp_fail("cannot write %s to the disk: %m.", item->path);
	if (!lock(item, batch))
		return false;
	snprintf(self, sizeof(self), "/proc/self/fd/%d", item->fd);
	while (linkat(AT_FDCWD, self, item->parent, name.text, AT_SYMLINK_FOLLOW) != 0) {
		if (errno != EEXIST)
			return adv_cp_fail("cannot create %s: %m.", item->path);
		if (!clear_name(item, name.text, batch))
			return false;
	}
	item->is_partial = true;
	return true;
}
