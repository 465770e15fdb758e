/*
 * A directory that is there already is merged into, file by file. A new one is built under its
 * partial name, with no lock, sync or rename for each file, and is named once it is whole. That
 * also lets `cp -r tree new` resume: had "new" appeared at once, a second run would make new/tree.
 *
 * What an earlier copy left in a partial directory must not outlive its source. Names come in
 * order, so whatever the sender passes over is removed.
 */
#include "copy/folder.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "copy/partial.h"
#include "copy/tell.h"

struct adv_cp_folder *adv_cp_folder_new(struct adv_cp_item *item)
{
	struct adv_cp_folder *folder = adv_cp_allocated(calloc(1, sizeof(*folder)));
	size_t length = strlen(item->path);

	folder->item = *item;
	folder->prefix = adv_cp_join(item->path, item->path[length - 1] == '/' ? "" : "/");
	if (strcmp(folder->prefix, "./") == 0)
		folder->prefix[0] = '\0';
	*item = (struct adv_cp_item){ .fd = -1 };
	return folder;
}

static bool remove_leftover(const struct adv_cp_folder *folder, const char *name)
{
	return adv_cp_remove(folder->item.fd, name) ||
	       adv_cp_fail("cannot remove %s%s, left by an earlier copy: %m.", folder->prefix,
			   name);
}

/* Removes the leftovers that sort before @name, or all that remain if it is NULL. */
static bool pass_leftovers(struct adv_cp_folder *folder, const char *name)
{
	for (; folder->passed < folder->leftovers.count; folder->passed++) {
		const char *leftover = folder->leftovers.entries[folder->passed]->d_name;
		int order = name ? strcmp(leftover, name) : -1;

		if (order > 0)
			break;
		if (order < 0 && !remove_leftover(folder, leftover))
			return false;
	}
	return true;
}

static const char *kind_of(mode_t mode)
{
	if (S_ISDIR(mode))
		return "a directory";
	if (S_ISLNK(mode))
		return "a symbolic link";
	return S_ISREG(mode) ? "a file" : "a device, pipe or socket";
}

static bool is_replaceable(mode_t mode)
{
	return S_ISREG(mode) || S_ISLNK(mode);
}

/*
 * A rename would get past it, where cp and scp stop. But if the source is read-only too, an earlier
 * copy may have made it so. Someone else's directory may hold ones that we can write.
 */
static bool is_protected(const struct adv_cp_item *item, const struct stat *old)
{
	return item->mode & S_IWUSR && (S_ISREG(old->st_mode) || !(old->st_mode & S_IWUSR)) &&
	       !adv_cp_answered(faccessat(item->parent, item->name, W_OK, AT_EACCESS) == 0) &&
	       errno == EACCES;
}

bool adv_cp_folder_make_way(struct adv_cp_folder *folder, const struct adv_cp_item *item,
			    struct stat *old, bool *exists)
{
	*exists = false;
	if (adv_cp_folder_is_empty(folder))
		return true;
	if (!pass_leftovers(folder, item->name))
		return false;
	if (fstatat(item->parent, item->name, old, AT_SYMLINK_NOFOLLOW) != 0)
		return errno == ENOENT || adv_cp_fail("cannot create %s: %m.", item->path);

	bool is_alike = (old->st_mode & S_IFMT) == (item->mode & S_IFMT);

	if (folder->is_hidden && (!is_alike || (S_ISREG(old->st_mode) && old->st_nlink > 1)))
		return remove_leftover(folder, item->name);
	if (!folder->is_hidden && is_protected(item, old))
		return adv_cp_fail("%s is write-protected: %m.", item->path);
	*exists = true;
	return is_alike || (is_replaceable(old->st_mode) && is_replaceable(item->mode)) ||
	       adv_cp_fail("%s is %s, and will not be replaced by %s.", item->path,
			   kind_of(old->st_mode), kind_of(item->mode));
}

static bool open_directory(const struct adv_cp_folder *outer, struct adv_cp_item *item, bool exists,
			   struct adv_cp_batch *batch)
{
	uint64_t size;

	if (!exists && !outer->is_hidden) {
		if (!adv_cp_claim(item, batch, &size))
			return false;
		if (faccessat(item->parent, item->name, F_OK, AT_SYMLINK_NOFOLLOW) != 0)
			return true;
		/* The copy that we waited for has made it. */
		adv_cp_disclaim(item);
	} else if (!exists && mkdirat(item->parent, item->name, S_IRWXU) != 0) {
		return adv_cp_fail("cannot create %s: %m.", item->path);
	}
	item->fd = adv_cp_open_folder(item->parent, item->name);
	return item->fd >= 0 || adv_cp_fail("cannot open %s: %m.", item->path);
}

bool adv_cp_folder_enter(struct adv_cp_folder **folder, struct adv_cp_item *item, bool exists,
			 struct adv_cp_batch *batch)
{
	struct adv_cp_folder *outer = *folder;
	struct adv_cp_listing leftovers = { 0 };

	if (!open_directory(outer, item, exists, batch))
		return false;
	if ((item->is_partial || (outer->is_hidden && exists)) &&
	    !adv_cp_list(item->fd, ".", &leftovers))
		return adv_cp_fail("cannot read %s: %m.", item->path);

	struct adv_cp_folder *inner = adv_cp_folder_new(item);

	inner->outer = outer;
	inner->depth = outer->depth + 1;
	inner->is_hidden = outer->is_hidden || inner->item.is_partial;
	inner->leftovers = leftovers;
	*folder = inner;
	return true;
}

static bool finish(struct adv_cp_folder *folder, struct adv_cp_batch *batch)
{
	struct adv_cp_item *item = &folder->item;

	if (folder->is_hidden && folder->is_incomplete) {
		if (item->is_partial)
			adv_cp_remark("%s is not complete, and stays for now as %s%s.", item->path,
				      folder->outer->prefix, adv_cp_partial_name(item->name).text);
		return true;
	}
	if (!pass_leftovers(folder, NULL))
		return false;
	adv_cp_count(ADV_CP_DIRECTORIES, folder->depth > 0);
	return folder->is_hidden && !item->is_partial ? adv_cp_item_finish(item)
						      : adv_cp_batch_add(batch, item, 0);
}

bool adv_cp_folder_leave(struct adv_cp_folder **folder, struct adv_cp_batch *batch)
{
	bool done = finish(*folder, batch);

	if ((*folder)->outer)
		(*folder)->outer->is_incomplete |= (*folder)->is_incomplete;
	adv_cp_folder_drop(folder);
	return done;
}

void adv_cp_folder_drop(struct adv_cp_folder **folder)
{
	struct adv_cp_folder *inner = *folder;

	*folder = inner->outer;
	adv_cp_item_drop(&inner->item);
	adv_cp_listing_destroy(&inner->leftovers);
	free(inner->prefix);
	free(inner);
}
