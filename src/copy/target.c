#include "copy/target.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "copy/tell.h"

static bool open_directory(struct adv_cp_item *item, const char *path)
{
	item->path = adv_cp_allocated(strdup(path));
	item->mode = S_IFDIR;
	item->fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	/* A drop box may be written and not read. */
	if (item->fd < 0 && errno == EACCES)
		item->fd = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
	return item->fd >= 0 || adv_cp_fail("cannot open the directory %s: %m.", path);
}

static bool open_stream(struct adv_cp_target *target, const struct adv_cp_job *job)
{
	struct adv_cp_item *item = &target->item;

	target->kind = ADV_CP_TO_STREAM;
	item->path =
		adv_cp_allocated(strdup(job->plan.to_stdout ? "standard output" : job->target));
	item->fd = job->plan.to_stdout ? dup(STDOUT_FILENO)
				       : open(job->target, O_WRONLY | O_NOCTTY | O_CLOEXEC);
	return item->fd >= 0 || adv_cp_fail("cannot write %s: %m.", item->path);
}

static bool open_parent(struct adv_cp_target *target, const char *path, bool exists)
{
	struct stat status;
	bool is_link = adv_cp_answered(lstat(path, &status) == 0) && S_ISLNK(status.st_mode);
	char *resolved = is_link ? realpath(path, NULL) : adv_cp_allocated(strdup(path));

	if (!resolved)
		return adv_cp_fail("cannot follow the link %s: %m.", path);
	target->kind = ADV_CP_AS_NAME;
	target->name = adv_cp_name_of(resolved);
	target->wants_directory = !exists && path[strlen(path) - 1] == '/';

	bool opened = open_directory(&target->item, dirname(resolved));

	free(resolved);
	if (opened && adv_cp_is_partial_name(target->name.text))
		return adv_cp_fail("%s is a name for unfinished copies. Choose another.", path);
	return opened;
}

bool adv_cp_target_open(struct adv_cp_target *target, const struct adv_cp_job *job, bool several)
{
	const char *path = job->target;
	struct stat status = { .st_mode = S_IFIFO };
	bool exists = job->plan.to_stdout || stat(path, &status) == 0;

	*target = (struct adv_cp_target){ .kind = ADV_CP_INTO_DIRECTORY, .item.fd = -1 };
	if (!exists && (errno != ENOENT || !*path))
		return adv_cp_fail("cannot write %s: %m.", path);
	if (exists && S_ISDIR(status.st_mode))
		return open_directory(&target->item, path);
	if (several)
		return adv_cp_fail("%s is not a directory, and there are several sources.", path);
	if (exists && !S_ISREG(status.st_mode))
		return open_stream(target, job);
	return open_parent(target, path, exists);
}

bool adv_cp_encloses(const struct adv_cp_entry *entry, int fd)
{
	struct stat status, below = { 0 };

	for (fd = dup(fd); adv_cp_answered(fd >= 0 && fstat(fd, &status) == 0); below = status) {
		int above = openat(fd, "..", O_PATH | O_CLOEXEC);
		bool is_root = status.st_dev == below.st_dev && status.st_ino == below.st_ino;

		close(fd);
		fd = above;
		if (is_root || adv_cp_is_same_file(entry, &status)) {
			close(fd);
			return !is_root;
		}
	}
	return false;
}
