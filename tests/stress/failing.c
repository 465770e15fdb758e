/* The program's own definitions come before those of the preloaded device, and of libc. */
#include "stress/failing.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <ifaddrs.h>
#include <malloc.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>
#include <unistd.h>

/* glibc's allocator under its other names, since dlsym() may allocate. */
void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *block, size_t size);
void *__libc_memalign(size_t alignment, size_t size);
void __libc_free(void *block);

static atomic_size_t allocations;

size_t live_allocations(void)
{
	return allocations;
}

static void *counted(void *block)
{
	allocations += block != NULL;
	return block;
}

static void *allocate(size_t size, const void *caller)
{
	return allocation_fails("malloc", caller) ? NULL : counted(__libc_malloc(size));
}

void *malloc(size_t size)
{
	return allocate(size, __builtin_return_address(0));
}

/* Unless it can note its first device, librdmacm deadlocks. */
static bool is_in_librdmacm(const void *caller)
{
	Dl_info info;

	return countdown->armed && dladdr(caller, &info) && strstr(info.dli_fname, "/librdmacm.");
}

void *calloc(size_t count, size_t size)
{
	if (!is_in_librdmacm(__builtin_return_address(0)) && fails("calloc", ENOMEM))
		return NULL;
	return counted(__libc_calloc(count, size));
}

void *aligned_alloc(size_t alignment, size_t size)
{
	return fails("aligned_alloc", ENOMEM) ? NULL : counted(__libc_memalign(alignment, size));
}

void *realloc(void *block, size_t size)
{
	const void *caller = __builtin_return_address(0);

	if (!block)
		return allocate(size, caller);
	return allocation_fails("realloc", caller) ? NULL : __libc_realloc(block, size);
}

void free(void *block)
{
	allocations -= block != NULL;
	__libc_free(block);
}

static bool system_call_fails(long number, const long *arguments)
{
#define CALL(name, error) \
	case SYS_##name:  \
		return fails(#name, error)

	switch (number) {
		CALL(accept4, EMFILE);
		CALL(bind, ENOMEM);
		CALL(connect, ENOMEM);
		CALL(epoll_create1, EMFILE);
		CALL(eventfd2, EMFILE);
		CALL(ftruncate, EFBIG);
		CALL(listen, ENOMEM);
		CALL(membarrier, ENOMEM);
		CALL(memfd_create, EMFILE);
		CALL(mmap, ENOMEM);
		CALL(mprotect, ENOMEM);
		CALL(openat, EMFILE);
		CALL(process_vm_readv, ENOMEM);
		CALL(process_vm_writev, ENOMEM);
		CALL(sendmsg, ENOBUFS);
		CALL(sendto, ENOBUFS);
		CALL(setsockopt, ENOMEM);
		CALL(socket, EMFILE);
	default:
		return number == SYS_epoll_ctl && arguments[1] == EPOLL_CTL_ADD &&
		       fails("epoll_ctl", ENOSPC);
	}
}

long syscall(long number, ...)
{
	static _Atomic(long (*)(long, ...)) next;
	long a[6];
	va_list values;

	va_start(values, number);
	for (size_t i = 0; i < 6; i++)
		a[i] = va_arg(values, long);
	va_end(values);
	if (!next)
		next = NEXT(syscall);
	return system_call_fails(number, a) ? -1 : next(number, a[0], a[1], a[2], a[3], a[4], a[5]);
}

int epoll_create1(int flags)
{
	return (int)syscall(SYS_epoll_create1, (long)flags);
}

int epoll_ctl(int set, int operation, int fd, struct epoll_event *event)
{
	return (int)syscall(SYS_epoll_ctl, (long)set, (long)operation, (long)fd, event);
}

int eventfd(unsigned count, int flags)
{
	return (int)syscall(SYS_eventfd2, (long)count, (long)flags);
}

int timerfd_create(int clock, int flags)
{
	return fails("timerfd_create", EMFILE) ? -1 : NEXT(timerfd_create)(clock, flags);
}

int getifaddrs(struct ifaddrs **list)
{
	return fails("getifaddrs", EMFILE) ? -1 : NEXT(getifaddrs)(list);
}

void *mmap(void *hint, size_t size, int protection, int flags, int fd, off_t offset)
{
	return fails("mmap", ENOMEM) ? MAP_FAILED
				     : NEXT(mmap)(hint, size, protection, flags, fd, offset);
}

int pthread_create(pthread_t *thread, const pthread_attr_t *attr, void *(*start)(void *),
		   void *argument)
{
	return fails("pthread_create", EAGAIN)
		       ? EAGAIN
		       : NEXT(pthread_create)(thread, attr, start, argument);
}
