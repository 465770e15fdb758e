/* Copies by the CPU, with stores in the order that a NIC gives them. */
#pragma once

#include <stdatomic.h>
#include <string.h>

#include "base/util.h"

/* Programs poll the end of a message, so these bytes are stored after the rest, and only once. */
#define ADV_TAIL_SIZE 8U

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

static ADV_INLINE void adv_copy_tail_last(void *to, const void *from, size_t size)
{
	size_t body = size - ADV_MIN(size, ADV_TAIL_SIZE);

	if (body)
		memcpy(to, from, body);
	atomic_thread_fence(memory_order_release);
	adv_copy_tail((char *)to + body, (const char *)from + body, size - body);
}
