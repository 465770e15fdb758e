/*
 * /dev/infiniband/rdma_cm, as the stock librdmacm uses it: each open file is an event channel, and
 * each write(2) is one command. Call these without the device lock.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#define ADV_UCMA_FD_LIMIT (1U << 20)
#define ADV_UCMA_WORD_BITS 64

/* One bit for each descriptor. No bit is set at or above the bound, which is 0 with no channel. */
extern _Atomic uint64_t adv_ucma_fds[ADV_UCMA_FD_LIMIT / ADV_UCMA_WORD_BITS];
extern atomic_uint adv_ucma_fd_bound;

/* Whether @fd is an event channel. Lock-free and async-signal-safe. */
static inline bool adv_ucma_owns(int fd)
{
	unsigned number = (unsigned)fd;

	return number < atomic_load_explicit(&adv_ucma_fd_bound, memory_order_relaxed) &&
	       (adv_ucma_fds[number / ADV_UCMA_WORD_BITS] >> number % ADV_UCMA_WORD_BITS & 1);
}

/* @flags are those of open(2). Returns the descriptor, or -errno. */
int adv_ucma_open(int flags);

/* Returns @size, or -errno. Blocks, and can be cancelled, only while it waits for an event. */
ssize_t adv_ucma_write(int fd, const void *command, size_t size);

/* Destroys the channel's ids and closes @fd. */
int adv_ucma_close(int fd);
