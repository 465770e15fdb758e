/*
 * Listing the directories of the view. A DIR of ours comes from a fixed pool, so that its address
 * alone tells it from one of libc's.
 */
#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "preload/hook.h"
#include "preload/view.h"

#define STREAMS 256

/* readdir_r() is deprecated, but a DIR of ours must never reach libc's. */
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

/* Any other position is the node that was read last. */
enum {
	AT_START,
	AFTER_DOT,
	AFTER_DOT_DOT
};

static struct stream {
	atomic_bool taken;
	int fd;
	adv_node directory;
	adv_node position;
	struct dirent entry;
} streams[STREAMS];

/* NULL for a DIR of libc's. */
static struct stream *ours(DIR *handle)
{
	return (uintptr_t)handle - (uintptr_t)streams < sizeof(streams) ? (void *)handle : NULL;
}

/* Takes @fd on success. */
static DIR *open_stream(int fd, adv_node directory)
{
	if (!S_ISDIR(adv_node_mode(directory)))
		return adv_to_null(-ENOTDIR);
	for (struct stream *stream = streams; stream < streams + STREAMS; stream++) {
		if (atomic_exchange(&stream->taken, true))
			continue;
		stream->fd = fd;
		stream->directory = directory;
		stream->position = AT_START;
		return (DIR *)stream;
	}
	return adv_to_null(-EMFILE);
}

static ADV_COLD DIR *open_path(int at, const char *path)
{
	int fd = adv_view_open(at, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	if (fd < 0)
		return adv_to_null(fd);

	DIR *handle = open_stream(fd, adv_view_node_of(fd));

	if (!handle)
		close(fd);
	return handle;
}

static void *read_entry(struct stream *stream)
{
	struct dirent *entry = &stream->entry;
	adv_node node = stream->directory;

	if (stream->position == AT_START) {
		memcpy(entry->d_name, ".", sizeof("."));
		stream->position = AFTER_DOT;
	} else if (stream->position == AFTER_DOT) {
		node = adv_node_parent(node);
		memcpy(entry->d_name, "..", sizeof(".."));
		stream->position = AFTER_DOT_DOT;
	} else {
		node = adv_node_next(node,
				     stream->position == AFTER_DOT_DOT ? 0 : stream->position);
		if (!node)
			return NULL;
		adv_node_name(node, entry->d_name);
		stream->position = node;
	}
	entry->d_ino = node;
	entry->d_off = stream->position;
	entry->d_reclen = offsetof(struct dirent, d_name) + strlen(entry->d_name) + 1;
	entry->d_type = IFTODT(adv_node_mode(node));
	return entry;
}

/* Returns @copy, or NULL at the end. */
static void *read_entry_into(struct stream *stream, void *copy)
{
	const struct dirent *entry = read_entry(stream);

	return entry ? memcpy(copy, entry, entry->d_reclen) : NULL;
}

ADV_HOOK(DIR *, opendir, const char *path)
{
	return adv_view_claims(AT_FDCWD, path) ? open_path(AT_FDCWD, path)
					       : ADV_REAL(opendir)(path);
}

ADV_HOOK(DIR *, fdopendir, int fd)
{
	return adv_view_claims(fd, "") ? open_stream(fd, adv_view_node_of(fd))
				       : ADV_REAL(fdopendir)(fd);
}

ADV_HOOK(int, closedir, DIR *handle)
{
	struct stream *stream = ours(handle);

	if (!stream)
		return ADV_REAL(closedir)(handle);

	int fd = stream->fd;

	stream->taken = false;
	return close(fd);
}

ADV_HOOK(int, dirfd, DIR *handle)
{
	return ours(handle) ? ours(handle)->fd : ADV_REAL(dirfd)(handle);
}

ADV_HOOK(long, telldir, DIR *handle)
{
	return ours(handle) ? ours(handle)->position : ADV_REAL(telldir)(handle);
}

ADV_HOOK(void, seekdir, DIR *handle, long position)
{
	if (ours(handle))
		ours(handle)->position = position;
	else
		ADV_REAL(seekdir)(handle, position);
}

ADV_HOOK(void, rewinddir, DIR *handle)
{
	if (ours(handle))
		ours(handle)->position = AT_START;
	else
		ADV_REAL(rewinddir)(handle);
}

/* The callbacks of scandir(), for either name of the entry's type. */
typedef int entry_filter(const void *entry);
typedef int entry_order(const void *left, const void *right);

/* Returns false if memory runs out. */
static bool append_copy(void ***list, int *count, const struct dirent *entry)
{
	void **longer = reallocarray(*list, *count + 1, sizeof(*longer));

	if (!longer)
		return false;
	*list = longer;

	struct dirent *copy = malloc(sizeof(*copy));

	if (!copy)
		return false;
	*copy = *entry;
	longer[(*count)++] = copy;
	return true;
}

static ADV_COLD int scan(int at, const char *path, void ***result, entry_filter *keep,
			 entry_order *order)
{
	DIR *handle = open_path(at, path);
	const struct dirent *entry;
	void **list = NULL;
	int count = 0;

	if (!handle)
		return -1;
	while ((entry = read_entry(ours(handle))))
		if ((!keep || keep(entry)) && !append_copy(&list, &count, entry))
			break;
	closedir(handle);
	if (entry) {
		while (count)
			free(list[--count]);
		free(list);
		return (int)adv_to_libc(-ENOMEM);
	}
	if (list && order)
		qsort(list, count, sizeof(*list), order);
	*result = list;
	return count;
}

#define SCAN(name, at, ...)                                                                   \
	(adv_view_claims(at, path)                                                            \
		 ? scan(at, path, (void ***)list, (entry_filter *)keep, (entry_order *)order) \
		 : ADV_REAL(name)(__VA_ARGS__, list, keep, order))

#define SCAN_PARAMETERS(dirent)                                                      \
	const char *path, struct dirent ***list, int (*keep)(const struct dirent *), \
		int (*order)(const struct dirent **, const struct dirent **)

#define LISTING_HOOKS(dirent, readdir, scandir, scandirat)                                    \
	ADV_HOOK(struct dirent *, readdir, DIR *handle)                                       \
	{                                                                                     \
		return ours(handle) ? read_entry(ours(handle)) : ADV_REAL(readdir)(handle);   \
	}                                                                                     \
	ADV_HOOK(int, readdir##_r, DIR *handle, struct dirent *entry, struct dirent **result) \
	{                                                                                     \
		if (!ours(handle))                                                            \
			return ADV_REAL(readdir##_r)(handle, entry, result);                  \
		*result = read_entry_into(ours(handle), entry);                               \
		return 0;                                                                     \
	}                                                                                     \
	ADV_HOOK(int, scandir, SCAN_PARAMETERS(dirent))                                       \
	{                                                                                     \
		return SCAN(scandir, AT_FDCWD, path);                                         \
	}                                                                                     \
	ADV_HOOK(int, scandirat, int at, SCAN_PARAMETERS(dirent))                             \
	{                                                                                     \
		return SCAN(scandirat, at, at, path);                                         \
	}

LISTING_HOOKS(dirent, readdir, scandir, scandirat)
LISTING_HOOKS(dirent64, readdir64, scandir64, scandirat64)
