/* Finds the device's library beside this binary, and names it in LD_PRELOAD. */
#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/cli.h"
#include "copy/xxh3.h"

#define LIBRARY "libadverb-device.so"

/* The loader splits LD_PRELOAD at these and expands $ORIGIN and the like. It has no quoting. */
#define SEPARATORS " :"
#define UNSPEAKABLE SEPARATORS "$"

static char *find_library(void)
{
	char binary[PATH_MAX];

	if (!realpath("/proc/self/exe", binary))
		adv_cli_fail(ADV_EXIT_FAILED, "cannot resolve /proc/self/exe: %s. Mount /proc.",
			     strerror(errno));

	char *library = adv_cli_format("%s/lib/" LIBRARY, dirname(dirname(binary)));

	if (access(library, R_OK) != 0)
		adv_cli_fail(ADV_EXIT_FAILED,
			     "cannot read %s: %s. Keep bin/ and lib/ side by side.", library,
			     strerror(errno));
	return library;
}

/* A directory with a plain name, in which no other user can plant a library. */
static char *private_directory(void)
{
	const char *parent = getenv("TMPDIR");
	struct stat status;

	if (!parent || parent[0] != '/' || strpbrk(parent, UNSPEAKABLE))
		parent = "/tmp";

	char *directory = adv_cli_format("%s/adverb-%u", parent, geteuid());

	if ((mkdir(directory, 0755) != 0 && errno != EEXIST) || lstat(directory, &status) != 0)
		adv_cli_fail(ADV_EXIT_FAILED, "cannot make %s: %s. Set TMPDIR.", directory,
			     strerror(errno));
	if (!S_ISDIR(status.st_mode) || status.st_uid != geteuid() ||
	    status.st_mode & (S_IWGRP | S_IWOTH))
		adv_cli_fail(
			ADV_EXIT_FAILED,
			"%s is not a directory that only you can write. Remove it or set TMPDIR.",
			directory);
	return directory;
}

/*
 * The library's path through a link to its folder, so that its $ORIGIN still holds. The link stays,
 * since the program's descendants may outlive it. Later runs use the same one.
 */
static char *plainly_named_link(const char *library)
{
	char *directory = private_directory();
	char *folder = adv_cli_format("%.*s", (int)(strrchr(library, '/') - library), library);
	char *link = adv_cli_format("%s/%016jx", directory,
				    (uintmax_t)XXH3_64bits(folder, strlen(folder)));

	if (symlink(folder, link) != 0 && errno != EEXIST)
		adv_cli_fail(ADV_EXIT_FAILED, "cannot make %s: %s. Set TMPDIR.", link,
			     strerror(errno));

	char *path = adv_cli_format("%s/" LIBRARY, link);

	free(link);
	free(folder);
	free(directory);
	return path;
}

static bool lists(const char *list, const char *library)
{
	while (*(list += strspn(list, SEPARATORS))) {
		size_t length = strcspn(list, SEPARATORS);

		if (length == strlen(library) && memcmp(list, library, length) == 0)
			return true;
		list += length;
	}
	return false;
}

/* The user's own preloads stay in front, where allocators and tracers expect to be. */
static void append_preload(const char *library)
{
	const char *list = getenv("LD_PRELOAD") ?: "";

	if (lists(list, library))
		return;

	char *longer = adv_cli_format("%s%s%s", list, *list ? ":" : "", library);

	adv_cli_set_variable("LD_PRELOAD", longer);
	free(longer);
}

void adv_cli_preload_device(void)
{
	char *library = find_library();
	char *link = strpbrk(library, UNSPEAKABLE) ? plainly_named_link(library) : NULL;

	append_preload(link ?: library);
	if (ADV_SANITIZER_RUNTIME[0])
		append_preload(ADV_SANITIZER_RUNTIME);
	free(link);
	free(library);
}
