#include "copy/names.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "copy/tell.h"

#define PARTIAL_SUFFIX ".adverb-part"

/* Longer names are cut, so that a partial name fits even eCryptfs, which allows 143 bytes. */
enum {
	LONGEST_WHOLE = 128,
	KEPT_IF_CUT = 96
};

struct adv_cp_name adv_cp_name_of(const char *path)
{
	struct adv_cp_name name;
	const char *end = path + strlen(path);

	while (end > path && end[-1] == '/')
		end--;

	const char *start = end;

	while (start > path && start[-1] != '/')
		start--;
	snprintf(name.text, sizeof(name.text), "%.*s", (int)(end - start), start);
	if (start == end || strcmp(name.text, "..") == 0)
		return (struct adv_cp_name){ "." };
	return name;
}

void adv_cp_paths_add(struct adv_cp_paths *paths, const char *path)
{
	if (paths->count == paths->capacity) {
		paths->capacity = 2 * paths->capacity + 1;
		paths->list = adv_cp_allocated(
			reallocarray(paths->list, paths->capacity, sizeof(char *)));
	}
	paths->list[paths->count++] = adv_cp_allocated(strdup(path));
}

struct adv_cp_name adv_cp_partial_name(const char *name)
{
	struct adv_cp_name partial;
	size_t length = strlen(name);

	if (length <= LONGEST_WHOLE) {
		snprintf(partial.text, sizeof(partial.text), ".%.*s" PARTIAL_SUFFIX, (int)length,
			 name);
		return partial;
	}

	XXH128_hash_t hash = XXH3_128bits(name, length);
	int kept = KEPT_IF_CUT;

	/* Some file systems refuse half a character of UTF-8. */
	while (kept > 0 && (name[kept] & 0xc0) == 0x80)
		kept--;
	snprintf(partial.text, sizeof(partial.text), ".%.*s.%016jx%016jx" PARTIAL_SUFFIX, kept,
		 name, (uintmax_t)hash.high64, (uintmax_t)hash.low64);
	return partial;
}

bool adv_cp_is_partial_name(const char *name)
{
	return name[0] == '.' && strcmp(strrchr(name + 1, '.') ?: "", PARTIAL_SUFFIX) == 0;
}

bool adv_cp_is_unfinished(const char *path)
{
	char *real = realpath(path, NULL), *rest = real;
	bool found = false;

	adv_cp_answered(real);
	while (rest && !found)
		found = adv_cp_is_partial_name(strsep(&rest, "/"));
	free(real);
	return found;
}

static int is_child(const struct dirent *entry)
{
	return strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
}

static int by_bytes(const struct dirent **a, const struct dirent **b)
{
	return strcmp((*a)->d_name, (*b)->d_name);
}

bool adv_cp_list(int directory, const char *path, struct adv_cp_listing *listing)
{
	struct dirent **entries;
	int count = scandirat(directory, path, &entries, is_child, by_bytes);

	*listing = (struct adv_cp_listing){ 0 };
	if (count >= 0)
		*listing = (struct adv_cp_listing){ entries, (size_t)count };
	return count >= 0;
}

void adv_cp_listing_destroy(struct adv_cp_listing *listing)
{
	for (size_t i = 0; i < listing->count; i++)
		free(listing->entries[i]);
	free(listing->entries);
}
