/*
 * Opening, writing and closing. /dev/infiniband/rdma_cm opens as an event channel (ucma.h), and the
 * other paths that describe the device open as files of the view (view.h).
 */
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "base/lock.h"
#include "preload/hook.h"
#include "preload/ucma.h"
#include "preload/view.h"

/* A vfork child shares this memory, but the descriptors that it closes are only its own copies. */
static _Atomic pid_t channels_owner;

static void own_channels(void)
{
	channels_owner = getpid();
}

static int open_channel(int flags)
{
	static struct adv_fork_hook inherit = { .in_child = own_channels };

	adv_lock();
	adv_on_fork(&inherit);
	adv_unlock();
	own_channels();
	return adv_ucma_open(flags);
}

static bool is_own_channel(int fd)
{
	return adv_unlikely(adv_ucma_owns(fd)) && getpid() == channels_owner;
}

static ADV_COLD int open_ours(int at, const char *path, int flags)
{
	adv_node node;
	bool channel = adv_view_find(at, path, 0, &node) == 0 && node == adv_node_rdma_cm &&
		       !(flags & (O_DIRECTORY | O_PATH));

	return (int)adv_to_libc(channel ? open_channel(flags) : adv_view_open(at, path, flags));
}

/* The caller passes a mode only with flags that create a file. */
#define MODE_AFTER(flags)                                                  \
	({                                                                 \
		mode_t mode_ = 0;                                          \
		if ((flags)&O_CREAT || ((flags)&O_TMPFILE) == O_TMPFILE) { \
			va_list rest_;                                     \
			va_start(rest_, flags);                            \
			mode_ = va_arg(rest_, mode_t);                     \
			va_end(rest_);                                     \
		}                                                          \
		mode_;                                                     \
	})

#define OPEN(name, at, ...) \
	(adv_view_claims(at, path) ? open_ours(at, path, flags) : ADV_REAL(name)(__VA_ARGS__))

/* The names that end in _2 are what _FORTIFY_SOURCE turns a call with no mode into. */
#define OPEN_HOOKS(open, openat)                                             \
	ADV_HOOK(int, open, const char *path, int flags, ...)                \
	{                                                                    \
		return OPEN(open, AT_FDCWD, path, flags, MODE_AFTER(flags)); \
	}                                                                    \
	ADV_HOOK(int, openat, int at, const char *path, int flags, ...)      \
	{                                                                    \
		return OPEN(openat, at, at, path, flags, MODE_AFTER(flags)); \
	}                                                                    \
	ADV_HOOK(int, __##open##_2, const char *path, int flags)             \
	{                                                                    \
		return OPEN(__##open##_2, AT_FDCWD, path, flags);            \
	}                                                                    \
	ADV_HOOK(int, __##openat##_2, int at, const char *path, int flags)   \
	{                                                                    \
		return OPEN(__##openat##_2, at, at, path, flags);            \
	}

OPEN_HOOKS(open, openat)
OPEN_HOOKS(open64, openat64)

/* A stream is never an event channel: libc writes to it and closes it behind the hooks. */
static ADV_COLD FILE *open_stream(const char *path, const char *mode)
{
	int access = strchr(mode, '+') ? O_RDWR : mode[0] == 'r' ? O_RDONLY : O_WRONLY;
	int flags = access | (mode[0] == 'r' ? 0 : O_CREAT) | (strchr(mode, 'e') ? O_CLOEXEC : 0);
	int fd = adv_view_open(AT_FDCWD, path, flags);

	if (fd < 0)
		return adv_to_null(fd);

	FILE *stream = fdopen(fd, mode);

	if (!stream)
		close(fd);
	return stream;
}

#define FOPEN_HOOK(name)                                                             \
	ADV_HOOK(FILE *, name, const char *path, const char *mode)                   \
	{                                                                            \
		return adv_view_claims(AT_FDCWD, path) ? open_stream(path, mode)     \
						       : ADV_REAL(name)(path, mode); \
	}

FOPEN_HOOK(fopen)
FOPEN_HOOK(fopen64)

ADV_HOOK(ssize_t, write, int fd, const void *data, size_t size)
{
	if (adv_unlikely(adv_ucma_owns(fd)))
		return adv_to_libc(adv_ucma_write(fd, data, size));
	return ADV_REAL(write)(fd, data, size);
}

ADV_HOOK(int, close, int fd)
{
	if (is_own_channel(fd))
		return (int)adv_to_libc(adv_ucma_close(fd));
	return ADV_REAL(close)(fd);
}

/*
 * The calls below close descriptors too. If a channel went unnoticed, writes to the next file with
 * its number would be taken for commands.
 */

static void close_replaced_channel(int source, int target)
{
	if (is_own_channel(target) && source != target && fcntl(source, F_GETFD) >= 0)
		adv_ucma_close(target);
}

ADV_HOOK(int, dup2, int source, int target)
{
	close_replaced_channel(source, target);
	return ADV_REAL(dup2)(source, target);
}

ADV_HOOK(int, dup3, int source, int target, int flags)
{
	close_replaced_channel(source, target);
	return ADV_REAL(dup3)(source, target, flags);
}

static void close_channels(unsigned first, unsigned last)
{
	for (unsigned fd = first; fd <= last && fd < adv_ucma_fd_bound; fd++)
		if (is_own_channel((int)fd))
			adv_ucma_close((int)fd);
}

ADV_HOOK(int, close_range, unsigned first, unsigned last, int flags)
{
	/* With either flag, the descriptors stay open for the rest of the process. */
	if (!flags)
		close_channels(first, last);
	return ADV_REAL(close_range)(first, last, flags);
}

ADV_HOOK(void, closefrom, int first)
{
	close_channels(ADV_MAX(first, 0), UINT_MAX);
	ADV_REAL(closefrom)(first);
}
