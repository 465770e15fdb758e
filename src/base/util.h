/* Small helpers that every layer uses. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define ADV_CACHE_LINE 64
#define ADV_KIB 1024U
#define ADV_MIB (1024U * 1024U)

#define ADV_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define ADV_CONTAINER(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))
#define ADV_MIN(a, b) ((a) < (b) ? (a) : (b))
#define ADV_MAX(a, b) ((a) > (b) ? (a) : (b))

#define adv_likely(condition) __builtin_expect(!!(condition), 1)
#define adv_unlikely(condition) __builtin_expect(!!(condition), 0)

#define ADV_COLD __attribute__((cold, noinline))
#define ADV_NOINLINE __attribute__((noinline))
#define ADV_INLINE __attribute__((always_inline)) inline
/* For the roots of the data path: inlines everything below them that is not marked as above. */
#define ADV_FLATTEN __attribute__((flatten, hot))
#define ADV_PRINTF(format_at, values_at) __attribute__((format(printf, format_at, values_at)))

/* @alignment is a power of two. */
static inline uint64_t adv_align_up(uint64_t value, uint64_t alignment)
{
	return (value + alignment - 1) & ~(alignment - 1);
}

/* The least power of two that is at least @value, which is at most 2^31. */
static inline uint32_t adv_power_of_two(uint32_t value)
{
	return value <= 1 ? 1 : 1U << (32 - __builtin_clz(value - 1));
}

/* Verbs carry addresses as integers. */
static inline void *adv_pointer(uint64_t address)
{
	return (void *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr) */
}

/* The body of a spin loop. */
static inline void adv_cpu_relax(void)
{
#if defined(__x86_64__)
	__builtin_ia32_pause();
#elif defined(__aarch64__)
	__asm__ volatile("yield");
#endif
}
