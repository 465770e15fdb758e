/*
 * Makes failing.c a library to preload into `adverb`. The countdown lies in the test's file, and so
 * goes on across exec. The tools make through libc the calls that the device makes by syscall().
 */
#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/random.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "stress/failing.h"

/* Neither the shells on the way to the victim nor its children are victims. */
__attribute__((constructor)) static void take_up_countdown(void)
{
	const char *path = getenv(COUNTDOWN_VARIABLE);
	pid_t victim = 0;

	if (!path || strcmp(program_invocation_short_name, "adverb") != 0)
		return;

	struct countdown *shared = map_countdown(path);

	if (!shared)
		abort();
	if (atomic_compare_exchange_strong(&shared->victim, &victim, getpid()) ||
	    victim == getpid())
		countdown = shared;
}

/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define FAILING(type, name, parameters, error, ...)                        \
	type name parameters                                               \
	{                                                                  \
		return fails(#name, error) ? -1 : NEXT(name)(__VA_ARGS__); \
	}
/* NOLINTEND(bugprone-macro-parentheses) */

/* clang-format off */
FAILING(int, accept4, (int fd, __SOCKADDR_ARG peer, socklen_t *size, int flags), EMFILE,
	fd, peer, size, flags)
FAILING(int, bind, (int fd, __CONST_SOCKADDR_ARG own, socklen_t size), ENOMEM, fd, own, size)
FAILING(int, connect, (int fd, __CONST_SOCKADDR_ARG peer, socklen_t size), ENOMEM, fd, peer, size)
FAILING(int, dup, (int fd), EMFILE, fd)
FAILING(int, execv, (const char *path, char *const words[]), ENOMEM, path, words)
FAILING(int, fchmod, (int fd, mode_t mode), ENOSPC, fd, mode)
FAILING(int, flock, (int fd, int operation), ENOLCK, fd, operation)
FAILING(int, fstat, (int fd, struct stat *status), ENOMEM, fd, status)
FAILING(int, fstatat, (int at, const char *path, struct stat *status, int flags), ENOMEM,
	at, path, status, flags)
FAILING(int, fsync, (int fd), ENOSPC, fd)
FAILING(int, ftruncate, (int fd, off_t size), EFBIG, fd, size)
FAILING(int, futimens, (int fd, const struct timespec times[2]), ENOSPC, fd, times)
FAILING(ssize_t, getrandom, (void *bytes, size_t size, unsigned flags), ENOSYS, bytes, size, flags)
FAILING(int, linkat, (int from_at, const char *from, int to_at, const char *to, int flags), ENOSPC,
	from_at, from, to_at, to, flags)
FAILING(int, listen, (int fd, int backlog), ENOMEM, fd, backlog)
FAILING(int, lstat, (const char *path, struct stat *status), ENOMEM, path, status)
FAILING(int, mkdirat, (int at, const char *path, mode_t mode), ENOSPC, at, path, mode)
FAILING(ssize_t, pread, (int fd, void *bytes, size_t size, off_t offset), ENOMEM,
	fd, bytes, size, offset)
FAILING(ssize_t, pwrite, (int fd, const void *bytes, size_t size, off_t offset), ENOSPC,
	fd, bytes, size, offset)
FAILING(ssize_t, readlinkat, (int at, const char *path, char *text, size_t size), ENOMEM,
	at, path, text, size)
FAILING(int, renameat, (int from_at, const char *from, int to_at, const char *to), ENOSPC,
	from_at, from, to_at, to)
FAILING(ssize_t, sendmsg, (int fd, const struct msghdr *message, int flags), ENOBUFS,
	fd, message, flags)
FAILING(int, setsockopt, (int fd, int level, int option, const void *value, socklen_t size), ENOMEM,
	fd, level, option, value, size)
FAILING(int, signalfd, (int fd, const sigset_t *signals, int flags), EMFILE, fd, signals, flags)
FAILING(int, socket, (int family, int type, int protocol), EMFILE, family, type, protocol)
FAILING(int, socketpair, (int family, int type, int protocol, int ends[2]), EMFILE,
	family, type, protocol, ends)
FAILING(int, stat, (const char *path, struct stat *status), ENOMEM, path, status)
FAILING(int, symlinkat, (const char *text, int at, const char *path), ENOSPC, text, at, path)
FAILING(int, syncfs, (int fd), ENOSPC, fd)
FAILING(int, utimensat, (int at, const char *path, const struct timespec times[2], int flags),
	ENOSPC, at, path, times, flags)
/* clang-format on */

static int open_at(int at, const char *path, int flags, va_list rest)
{
	mode_t mode =
		flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, mode_t) : 0;

	return fails("open", EMFILE) ? -1 : NEXT(openat)(at, path, flags, mode);
}

int openat(int at, const char *path, int flags, ...)
{
	va_list rest;

	va_start(rest, flags);
	int fd = open_at(at, path, flags, rest);

	va_end(rest);
	return fd;
}

int open(const char *path, int flags, ...)
{
	va_list rest;

	va_start(rest, flags);
	int fd = open_at(AT_FDCWD, path, flags, rest);

	va_end(rest);
	return fd;
}

FILE *fopen(const char *path, const char *mode)
{
	return fails("fopen", EMFILE) ? NULL : NEXT(fopen)(path, mode);
}

int posix_spawn(pid_t *pid, const char *path, const posix_spawn_file_actions_t *actions,
		const posix_spawnattr_t *attributes, char *const words[], char *const variables[])
{
	return fails("posix_spawn", EAGAIN)
		       ? EAGAIN
		       : NEXT(posix_spawn)(pid, path, actions, attributes, words, variables);
}
