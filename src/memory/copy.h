/* Copying to and from the application's memory, as a NIC would. */
#pragma once

#include <stdatomic.h>
#include <string.h>

#include "base/util.h"

/* Programs poll the end of a message, so these bytes are stored after the rest, and only once. */
#define ADV_TAIL_SIZE 8U

enum adv_memory_kind {
	/* Anonymous memory: the CPU copies it. */
	ADV_MEMORY_PLAIN,
	/* A touch might raise SIGBUS or SIGSEGV, so the kernel copies it and reports the fault. */
	ADV_MEMORY_FRAGILE,
};

/* Each returns false if the application's side of the copy faulted. */
ADV_NOINLINE bool adv_fragile_read(void *to, const void *from, size_t size);
ADV_NOINLINE bool adv_fragile_write(void *to, const void *from, size_t size);
/* Makes the aligned word at @address present and writable, so that an atomic may follow. */
bool adv_fragile_touch(void *address);

static ADV_INLINE void adv_store_once(char *to, const char *from, size_t offset, size_t size)
{
	memcpy(to + offset, from + offset, size);
	atomic_signal_fence(memory_order_seq_cst);
}

/* Up to a word, in ascending stores that do not overlap: memcpy would store some bytes twice. */
static ADV_INLINE void adv_copy_tail(char *to, const char *from, size_t size)
{
	if (size == sizeof(uint64_t)) {
		adv_store_once(to, from, 0, sizeof(uint64_t));
		return;
	}
	if (size & 4)
		adv_store_once(to, from, 0, 4);
	if (size & 2)
		adv_store_once(to, from, size & 4, 2);
	if (size & 1)
		adv_store_once(to, from, size - 1, 1);
}

/* A call to memcpy costs more than the shortest copies do. */
static ADV_INLINE void adv_copy(void *to, const void *from, size_t size)
{
	if (size <= ADV_TAIL_SIZE)
		adv_copy_tail(to, from, size);
	else
		memcpy(to, from, size);
}

static ADV_INLINE bool adv_memory_read(enum adv_memory_kind kind, void *to, const void *from,
				       size_t size)
{
	if (adv_unlikely(kind == ADV_MEMORY_FRAGILE))
		return adv_fragile_read(to, from, size);
	adv_copy(to, from, size);
	return true;
}

static ADV_INLINE bool adv_memory_write(enum adv_memory_kind kind, void *to, const void *from,
					size_t size)
{
	size_t body = size - ADV_MIN(size, ADV_TAIL_SIZE);

	if (adv_unlikely(kind == ADV_MEMORY_FRAGILE))
		return adv_fragile_write(to, from, size);
	if (body)
		memcpy(to, from, body);
	atomic_thread_fence(memory_order_release);
	adv_copy_tail((char *)to + body, (const char *)from + body, size - body);
	return true;
}
