/* How a spinning thread shares its core. Only a yield can tell it whether others want the core. */
#pragma once

#include <sched.h>
#include <stdatomic.h>

#include "base/clock.h"

#define ADV_YIELD_THAT_SWITCHED_NS (3 * ADV_MICROSECOND)
#define ADV_QUICK_YIELDS_TO_BELIEVE 8

struct adv_crowd {
	atomic_uint doubts; /* The quick yields that it would take to show that it has gone */
};

static inline bool adv_is_crowded(const struct adv_crowd *crowd)
{
	return atomic_load_explicit(&crowd->doubts, memory_order_relaxed);
}

/* Returns how long it took. */
static inline uint64_t adv_yield(struct adv_crowd *crowd)
{
	uint64_t start = adv_now_ns();
	unsigned doubts = atomic_load_explicit(&crowd->doubts, memory_order_relaxed);

	sched_yield();

	uint64_t took = adv_now_ns() - start;

	if (took > ADV_YIELD_THAT_SWITCHED_NS)
		doubts = ADV_QUICK_YIELDS_TO_BELIEVE;
	else if (doubts)
		doubts--;
	atomic_store_explicit(&crowd->doubts, doubts, memory_order_relaxed);
	return took;
}
