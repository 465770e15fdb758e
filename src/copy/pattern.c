/* Not by glob(3): when memory runs out, glibc's leaves matches out or frees them twice. */
#include "copy/pattern.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "copy/tell.h"

static bool exists(const char *path)
{
	struct stat status;

	return adv_cp_answered(lstat(path, &status) == 0);
}

static void add_matches(struct adv_cp_paths *paths, const char *start, const char *pattern);

/* @rest is empty, or begins with a slash. What is listed and cannot be read must be reported. */
static void add_below(struct adv_cp_paths *paths, const char *start, const char *name,
		      const char *rest, bool is_listed)
{
	int slashes = (int)strspn(rest, "/");
	char *path;

	if (asprintf(&path, "%s%s%.*s", start, name, slashes, rest) < 0)
		adv_cp_abort("out of memory");
	if (rest[slashes])
		add_matches(paths, path, rest + slashes);
	else if ((is_listed && !*rest) || exists(path))
		adv_cp_paths_add(paths, path);
	free(path);
}

/* Returns false, and leaves it, if it has a wildcard. */
static bool make_literal(char *component)
{
	char *to = component;

	for (const char *at = component; *at; at += 1 + (at[0] == '\\' && at[1])) {
		if (strchr("*?[", *at))
			return false;
	}
	for (const char *at = component; *at; at++) {
		at += at[0] == '\\' && at[1];
		*to++ = *at;
	}
	*to = '\0';
	return true;
}

/* @start is empty, or ends in a slash. */
static void add_matches(struct adv_cp_paths *paths, const char *start, const char *pattern)
{
	const char *rest = strchrnul(pattern, '/');
	char *component = adv_cp_allocated(strndup(pattern, (size_t)(rest - pattern)));

	if (!make_literal(component)) {
		struct adv_cp_listing listing;

		/* As in a shell, what cannot be listed holds no match. */
		adv_cp_answered(adv_cp_list(AT_FDCWD, *start ? start : ".", &listing));
		for (size_t i = 0; i < listing.count; i++)
			if (fnmatch(component, listing.entries[i]->d_name, FNM_PERIOD) == 0)
				add_below(paths, start, listing.entries[i]->d_name, rest, true);
		adv_cp_listing_destroy(&listing);
	} else {
		add_below(paths, start, component, rest, false);
	}
	free(component);
}

void adv_cp_expand(struct adv_cp_paths *paths, const char *source)
{
	size_t before = paths->count;

	if (strpbrk(source, "*?[") && !exists(source))
		add_matches(paths, "", source);
	if (paths->count == before)
		adv_cp_paths_add(paths, source);
}
