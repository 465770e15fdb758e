/*
 * The bell tells whoever has new work for this process whether a thread must be woken, and which.
 * It lives in memory that local peers share.
 *
 * A peer publishes its work and then reads the bell; we set the bell and then look for work. That
 * needs a full fence on both sides, and the peer's would cost more than the message. So the peer
 * leaves it out, and the engine makes up for it by looking once more after a timed sleep. A thread
 * in ibv_get_cq_event() cannot do that, so a process that has one asks its peers for the fence.
 */
#pragma once

#include <stdatomic.h>

#include "base/sys.h"
#include "base/util.h"

enum adv_attention {
	ADV_ENGINE_SLEEPS, /* Wake the engine. */
	ADV_WAITER_SLEEPS, /* Wake the thread that waits for a completion event. */
	ADV_APP_POLLS,	   /* The application seems to be polling; the engine checks on it. */
	ADV_DEVICE_SPINS,  /* One of our own loops is looking for work right now. */
};

#define ADV_BELL_ATTENTION 0x3U
#define ADV_BELL_WANTS_FENCE 0x4U
#define ADV_BELL_CHANGE 0x8U /* The bits from here up count changes. */

struct adv_bell {
	_Alignas(2 * ADV_CACHE_LINE) _Atomic uint32_t state;
	_Atomic uint32_t waiter_wakeups; /* A futex */
};

static inline enum adv_attention adv_bell_attention(const struct adv_bell *bell)
{
	return atomic_load_explicit(&bell->state, memory_order_relaxed) & ADV_BELL_ATTENTION;
}

static inline void adv_bell_wake_waiter(struct adv_bell *bell)
{
	bell->waiter_wakeups++;
	adv_futex_wake_all(&bell->waiter_wakeups);
}

/*
 * Call it after publishing work. Returns true if the caller must wake the engine. *@rung, which is
 * the caller's and starts at zero, limits it to one wake-up for each sleep.
 */
static inline bool adv_bell_ring(struct adv_bell *bell, uint32_t *rung)
{
	atomic_signal_fence(memory_order_seq_cst);

	uint32_t state = atomic_load_explicit(&bell->state, memory_order_relaxed);

	if (adv_unlikely(state & ADV_BELL_WANTS_FENCE)) {
		atomic_thread_fence(memory_order_seq_cst);
		state = atomic_load_explicit(&bell->state, memory_order_relaxed);
	}
	if (adv_likely((state & ADV_BELL_ATTENTION) >= ADV_APP_POLLS) || state == *rung)
		return false;
	*rung = state;
	if ((state & ADV_BELL_ATTENTION) == ADV_ENGINE_SLEEPS)
		return true;
	adv_bell_wake_waiter(bell);
	return false;
}
