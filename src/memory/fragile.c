/* Mapped files and on-demand regions. The kernel touches them, so that a fault is an error. */
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/uio.h>

#include "base/sys.h"
#include "memory/kind.h"
#include "memory/sync.h"

/* Where a seccomp filter forbids process_vm_readv(2). */
static bool copy_through_file(void *to, const void *from, size_t size)
{
	int fd = (int)ADV_SYSCALL(memfd_create, "adverb-bounce", MFD_CLOEXEC);
	bool copied = ADV_SYSCALL(pwrite64, fd, from, size, 0L) == (long)size &&
		      ADV_SYSCALL(pread64, fd, to, size, 0L) == (long)size;

	adv_sys_close(&fd);
	return copied;
}

/*
 * The application's memory is the "local" side of @call, which the kernel copies like a read(2)
 * buffer: that works for every mapping, and a fault is an error.
 */
static long copy_in_kernel(long call, const void *application, const void *ours, size_t size)
{
	struct iovec local = { (void *)application, size };
	struct iovec remote = { (void *)ours, size };

	return adv_sys_result(syscall(call, gettid(), &local, 1L, &remote, 1L, 0L));
}

static bool is_forbidden(long result)
{
	return result == -EPERM || result == -ENOSYS;
}

static bool fragile_read(void *to, const void *from, size_t size)
{
	long copied = copy_in_kernel(SYS_process_vm_writev, from, to, size);

	return is_forbidden(copied) ? copy_through_file(to, from, size) : copied == (long)size;
}

static bool write_unordered(char *to, const char *from, size_t size)
{
	long copied = copy_in_kernel(SYS_process_vm_readv, to, from, size);

	return is_forbidden(copied) ? copy_through_file(to, from, size) : copied == (long)size;
}

static bool fragile_write(void *to, const void *from, size_t size)
{
	size_t body = size - ADV_MIN(size, ADV_TAIL_SIZE);

	if (body && !write_unordered(to, from, body))
		return false;
	atomic_thread_fence(memory_order_release);
	return write_unordered((char *)to + body, (const char *)from + body, size - body);
}

/* Makes a word present and writable. */
static bool touch(void *address)
{
	uint32_t nobody = 0;

	/* The kernel adds zero to the word, atomically, and wakes nobody. */
	return ADV_SYSCALL(futex, &nobody, FUTEX_WAKE_OP_PRIVATE, 0, 0L, address,
			   FUTEX_OP(FUTEX_OP_ADD, 0, FUTEX_OP_CMP_LT, 0)) >= 0;
}

static bool fragile_atomic(void *word, const struct adv_atomic *atomic, uint64_t *old)
{
	return touch(word) && adv_plain_memory.atomic(word, atomic, old);
}

/* It was mapped under an on-demand region, too late for writes to it to have been flushed. */
static int refuse_devdax(void *address, size_t size)
{
	(void)address;
	(void)size;
	return -ENODEV;
}

static int fragile_flush(void *address, size_t size)
{
	return adv_sync_files(address, size, refuse_devdax);
}

static bool is_file(const struct adv_mapping *mapping)
{
	return mapping->file_backed;
}

const struct adv_memory_ops adv_fragile_memory = {
	.claims_mapping = is_file,
	.read = fragile_read,
	.write = fragile_write,
	.atomic = fragile_atomic,
	.flush = fragile_flush,
	.direct_read = true,
	.direct_write = true,
};
