/* The rules about file names that both ends must share. */
#pragma once

#include <dirent.h>
#include <limits.h>
#include <stdbool.h>
#include <stddef.h>

struct adv_cp_name {
	char text[NAME_MAX + 1];
};

/* What a source is called in a target directory: its last component, or "." for only its contents.
 */
struct adv_cp_name adv_cp_name_of(const char *path);

struct adv_cp_paths {
	char **list;
	size_t count, capacity;
};

/* Adds a copy of @path, to a list that began empty. */
void adv_cp_paths_add(struct adv_cp_paths *paths, const char *path);

/* The hidden name that @name has until it is complete. Users' disks hold these: it never changes.
 */
struct adv_cp_name adv_cp_partial_name(const char *name);
bool adv_cp_is_partial_name(const char *name);

/* Whether @path leads to something that has such a name, or lies in a directory that has. */
bool adv_cp_is_unfinished(const char *path);

/* A directory's entries but "." and "..", in the order of strcmp(), which is the order of sending.
 */
struct adv_cp_listing {
	struct dirent **entries;
	size_t count;
};

/* Sets errno and leaves the listing empty if it fails. */
bool adv_cp_list(int directory, const char *path, struct adv_cp_listing *listing);
void adv_cp_listing_destroy(struct adv_cp_listing *listing);
