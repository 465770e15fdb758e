/*
 * Walks the sources. Below a source, everything is opened relative to its directory and no link is
 * followed, so a tree that changes under the walk cannot lead it elsewhere.
 *
 * The send_ functions return whether their source went whole.
 */
#include "copy/sender.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "copy/departure.h"
#include "copy/pattern.h"
#include "copy/tell.h"

struct walk {
	struct adv_cp_stream *stream;
	const struct adv_cp_plan *plan;
};

struct source {
	int parent;
	const char *location; /* Relative to the parent */
	const char *name;     /* At the target */
	const char *path;     /* For messages */
	unsigned depth;
	bool follows_link;
	bool may_resume;
	struct stat status;
};

static bool cannot_read(const struct source *source)
{
	return adv_cp_fail("cannot read %s: %m.", source->path);
}

static struct adv_cp_time time_of(struct timespec time)
{
	return (struct adv_cp_time){ time.tv_sec, time.tv_nsec };
}

static bool send_entry(const struct walk *walk, const struct source *source)
{
	const struct stat *status = &source->status;
	struct adv_cp_entry entry = {
		status->st_mode, time_of(status->st_atim), time_of(status->st_mtim),
		status->st_dev,	 status->st_ino,	   (uint64_t)status->st_blocks * S_BLKSIZE
	};
	size_t name_length = strlen(source->name), room;
	char *payload = adv_cp_stream_room(walk->stream, sizeof(entry) + name_length, &room);

	if (!payload)
		return false;
	memcpy(mempcpy(payload, &entry, sizeof(entry)), source->name, name_length);
	adv_cp_stream_commit(walk->stream, ADV_CP_ENTRY, (uint64_t)status->st_size,
			     sizeof(entry) + name_length);
	return true;
}

static bool send_link(const struct walk *walk, struct source *source)
{
	struct stat end;
	char text[PATH_MAX];
	ssize_t length = readlinkat(source->parent, source->location, text, sizeof(text));

	if (length < 0)
		return cannot_read(source);
	if (walk->plan->same_host &&
	    adv_cp_answered(fstatat(source->parent, source->location, &end, 0) == 0) &&
	    S_ISREG(end.st_mode)) {
		source->status.st_dev = end.st_dev;
		source->status.st_ino = end.st_ino;
	}
	return send_entry(walk, source) && adv_cp_send_bytes(walk->stream, text, (size_t)length) &&
	       adv_cp_stream_put(walk->stream, ADV_CP_END, (uint64_t)length, NULL, 0);
}

static bool send_file(const struct walk *walk, const struct source *source, int fd)
{
	struct adv_cp_departure file = { .stream = walk->stream,
					 .path = source->path,
					 .fd = fd,
					 .status = source->status,
					 .may_resume = source->may_resume,
					 .seed = walk->plan->secret.seed };

	return send_entry(walk, source) && adv_cp_send_file(&file);
}

static bool send_pipe(const struct walk *walk, struct source *source, int fd)
{
	source->status = (struct stat){ .st_mode = S_IFIFO };
	/* Fewer turns between its writer and us. It may be no pipe, or be over the user's quota. */
	fcntl(fd, F_SETPIPE_SZ, ADV_MIB);
	return send_file(walk, source, fd);
}

static bool send_source(const struct walk *walk, struct source *source);

static bool send_children(const struct walk *walk, const struct source *directory, int fd,
			  const struct adv_cp_listing *listing)
{
	const char *path = directory->path;
	uint64_t may_resume = false;

	if (directory->may_resume && listing->count &&
	    (!adv_cp_ask(walk->stream, ADV_CP_ASK, 0, &may_resume) ||
	     may_resume == ADV_CP_UNWANTED))
		return false;

	char *prefix = adv_cp_join(path, path[strlen(path) - 1] == '/' ? "" : "/");
	bool whole = true;

	for (size_t i = 0; i < listing->count && !walk->stream->broken[0]; i++) {
		const char *name = listing->entries[i]->d_name;
		char *child_path = adv_cp_join(prefix, name);
		struct source child = { .parent = fd,
					.location = name,
					.name = name,
					.path = child_path,
					.depth = directory->depth + 1,
					.may_resume = may_resume };

		whole &= send_source(walk, &child);
		free(child_path);
	}
	free(prefix);
	return whole;
}

static bool send_directory(const struct walk *walk, const struct source *source, int fd)
{
	struct adv_cp_listing listing;

	if (!walk->plan->recursive)
		return adv_cp_fail("%s is a directory. Add -r to copy it.", source->path);
	if (source->depth >= ADV_CP_MAX_DEPTH)
		return adv_cp_fail("%s lies more than %d directories deep.", source->path,
				   ADV_CP_MAX_DEPTH);
	if (!adv_cp_list(fd, ".", &listing))
		return cannot_read(source);

	bool whole = send_entry(walk, source) && send_children(walk, source, fd, &listing) &&
		     adv_cp_is_unchanged(fd, &source->status, source->path);

	adv_cp_listing_destroy(&listing);
	return adv_cp_stream_put(walk->stream, whole ? ADV_CP_END : ADV_CP_ABANDON, 0, NULL, 0) &&
	       whole;
}

static bool skip(const struct source *source, const char *what)
{
	adv_cp_remark("%s is left out: it is %s.", source->path, what);
	adv_cp_count(ADV_CP_SKIPPED, 1);
	return true;
}

static bool is_special(mode_t mode)
{
	return !S_ISREG(mode) && !S_ISDIR(mode) && !S_ISLNK(mode);
}

static bool open_and_send(const struct walk *walk, struct source *source)
{
	mode_t type = source->status.st_mode & S_IFMT;
	/* Should a file have become a pipe just now, opening it must not wait. */
	int flags = (is_special(type) ? 0 : O_NONBLOCK) | (source->follows_link ? 0 : O_NOFOLLOW);
	int fd = openat(source->parent, source->location, O_RDONLY | O_NOCTTY | O_CLOEXEC | flags);
	bool whole;

	if (fd < 0)
		return cannot_read(source);
	if (fstat(fd, &source->status) != 0)
		whole = cannot_read(source);
	else if ((source->status.st_mode & S_IFMT) != type)
		whole = adv_cp_fail("%s changed while it was being copied.", source->path);
	else if (S_ISDIR(type))
		whole = send_directory(walk, source, fd);
	else
		whole = S_ISREG(type) ? send_file(walk, source, fd) : send_pipe(walk, source, fd);
	close(fd);
	return whole;
}

static bool send_source(const struct walk *walk, struct source *source)
{
	if (fstatat(source->parent, source->location, &source->status,
		    source->follows_link ? 0 : AT_SYMLINK_NOFOLLOW) != 0)
		return cannot_read(source);
	if (source->depth > 0 && adv_cp_is_partial_name(source->name))
		return skip(source, "an unfinished copy");
	/* It might be what the receiver takes up, and cuts or empties. */
	if (source->depth == 0 &&
	    (adv_cp_is_partial_name(source->name) || adv_cp_is_unfinished(source->path)))
		return adv_cp_fail("%s is, or lies in, an unfinished copy. Rename that to copy it.",
				   source->path);
	if (is_special(source->status.st_mode) && !source->follows_link)
		return skip(source, "a device, pipe or socket");
	return S_ISLNK(source->status.st_mode) ? send_link(walk, source)
					       : open_and_send(walk, source);
}

static int add_size(const char *path, const struct stat *status, int type, struct FTW *place)
{
	(void)path;
	(void)place;
	if (type == FTW_F && S_ISREG(status->st_mode))
		adv_cp_count(ADV_CP_EXPECTED, (uint64_t)status->st_size);
	return 0;
}

static void measure(const struct source *source, bool recursive)
{
	char *real = source->follows_link ? realpath(source->path, NULL) : NULL;
	struct stat status;

	if (recursive)
		nftw(real ?: source->path, add_size, 64, FTW_PHYS);
	else if (stat(source->path, &status) == 0)
		add_size(source->path, &status, FTW_F, NULL);
	free(real);
}

static bool send_paths(const struct walk *walk, const struct adv_cp_paths *paths)
{
	uint64_t into_directory;

	if (!adv_cp_ask(walk->stream, ADV_CP_BEGIN, paths->count, &into_directory))
		return false;

	/* Like cp -r, keep a link that the user names; but the target itself is never made one. */
	struct source source = { .parent = AT_FDCWD,
				 .follows_link = !walk->plan->recursive || !into_directory,
				 .may_resume = true };

	for (size_t i = 0; walk->plan->measures && i < paths->count; i++) {
		source.path = paths->list[i];
		measure(&source, walk->plan->recursive);
	}
	for (size_t i = 0; i < paths->count && !walk->stream->broken[0]; i++) {
		struct adv_cp_name name = adv_cp_name_of(paths->list[i]);

		source.name = name.text;
		source.location = paths->list[i];
		source.path = walk->plan->from_stdin ? "standard input" : source.location;
		if (walk->plan->from_stdin)
			send_pipe(walk, &source, STDIN_FILENO);
		else
			send_source(walk, &source);
	}
	return adv_cp_stream_put(walk->stream, ADV_CP_END, 0, NULL, 0) &&
	       adv_cp_stream_drain(walk->stream);
}

bool adv_cp_send(struct adv_cp_stream *stream, const struct adv_cp_job *job)
{
	struct adv_cp_paths paths = { 0 };

	for (size_t i = 0; i < job->sources.count; i++)
		(job->plan.expands ? adv_cp_expand : adv_cp_paths_add)(&paths,
								       job->sources.list[i]);
	stream->bytes_per_second = job->plan.bytes_per_second;

	bool ended = send_paths(&(struct walk){ stream, &job->plan }, &paths);

	for (size_t i = 0; i < paths.count; i++)
		free(paths.list[i]);
	free(paths.list);
	return ended;
}
