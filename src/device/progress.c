/*
 * The engine competes with the application for a core, so it stays out of the way of a program that
 * polls: it then "trusts" the program, tells peers not to wake it, and only checks on each tick
 * that the polling goes on. Trust ends when a tick passes with no poll, when the program arms a CQ,
 * or when a peer complains.
 */
#include "device/progress.h"

#include <pthread.h>

#include "base/backoff.h"
#include "base/clock.h"
#include "base/lock.h"
#include "base/yield.h"
#include "device/bell.h"
#include "device/dialogue.h"
#include "device/engine.h"
#include "device/link.h"

/* A tick takes 20 us from the program. They grow rarer the longer it has polled without a pause. */
#define SHORTEST_TICK_MS 1
#define LONGEST_TICK_MS 8
#define TRUSTED_MS_PER_TICK_MS 16
#define LAST_LOOK_MS 10 /* See bell.h. */
#define SPIN_NS (50 * ADV_MICROSECOND)
#define WAKE_UP_NS (10 * ADV_MICROSECOND)
#define WAKE_UPS_THAT_PAY 4
#define LONGEST_TURN_NS ADV_MILLISECOND
#define LOOKS_PER_CLOCK_READ 8
#define MOST_SKIPS 1023
/* Polling this many times after arming a CQ shows that the program is not about to sleep. */
#define POLLS_AFTER_ARMING 64
/* The engine trusts any poll to drive the link, so even polls of a full CQ must now and then. */
#define FULL_POLLS_PER_LOOK 256
#define EMPTY_POLLS_PER_YIELD 512
#define EMPTY_POLLS_PER_CROWDED_YIELD 4
#define EMPTY_LOOKS_PER_YIELD 64
/* Long enough for a few other pairs of processes to have their turns */
#define CROWDED_SPIN_NS (200 * ADV_MICROSECOND)
#define YIELD_TO_A_HOG_NS (500 * ADV_MICROSECOND)
#define MOST_PAUSE_PER_TIME_LOST 127
/* A signal does not interrupt a waiter that is working, so it hands long jobs to the engine. */
#define WAITER_ROUNDS 4

static struct progress {
	_Atomic uint64_t polls;
	uint64_t polls_when_armed;
	unsigned empty_polls;
	struct adv_crowd pollers_crowd, engine_crowd;
	uint64_t engine_yields_from_ns, engine_has_company_until_ns;

	atomic_bool trusting;
	bool urged, invited;
	uint64_t polls_seen; /* The engine's own, as is the next */
	int trusted_ms;
	struct adv_backoff trust, engine_spin, engine_yield, waiter_spin;

	unsigned spinners;
	const unsigned *awaited; /* By the one thread in adv_progress_wait() */
	pthread_t waiter;
	bool waiter_sleeps;
	uint32_t rung;
} progress;

uint64_t adv_progress_polls(void)
{
	return atomic_load_explicit(&progress.polls, memory_order_relaxed);
}

static void count_poll(void)
{
	atomic_store_explicit(&progress.polls, adv_progress_polls() + 1, memory_order_relaxed);
}

static enum adv_attention attention(void)
{
	if (progress.spinners)
		return ADV_DEVICE_SPINS;
	if (progress.waiter_sleeps)
		return ADV_WAITER_SLEEPS;
	return progress.trusting ? ADV_APP_POLLS : ADV_ENGINE_SLEEPS;
}

/* Returns true if a thread is announced asleep, yet work had come that no peer will ring for. */
static bool set_bell(void)
{
	_Atomic uint32_t *state = &adv_identity.bell->state;
	enum adv_attention now = attention();

	if (now >= ADV_APP_POLLS && now == adv_bell_attention(adv_identity.bell))
		return false;
	*state = ((*state & ~ADV_BELL_ATTENTION) + ADV_BELL_CHANGE) | now;
	atomic_thread_fence(memory_order_seq_cst);
	if (adv_link->attend)
		adv_link->attend(now < ADV_APP_POLLS);
	return now < ADV_APP_POLLS && adv_link->progress();
}

static void hand_over(void)
{
	if (set_bell())
		adv_progress_request();
}

static void reset_in_child(void)
{
	progress = (struct progress){ 0 };
}

void adv_progress_start(void)
{
	static struct adv_fork_hook fork_hook = { .in_child = reset_in_child };

	adv_on_fork(&fork_hook);
	hand_over();
}

void adv_progress_settle(void)
{
	if (adv_link)
		adv_link->settle();
}

void adv_progress_request(void)
{
	if (adv_bell_ring(adv_identity.bell, &progress.rung))
		adv_engine_wake();
}

void adv_progress_urge(void)
{
	progress.urged = true;
}

void adv_progress_invite(void)
{
	progress.invited = true;
}

void adv_progress_poll(bool needs_work)
{
	count_poll();

	bool looks = needs_work || adv_progress_polls() % FULL_POLLS_PER_LOOK == 0;

	if ((looks && adv_likely(adv_link) && adv_link->progress()) || !needs_work)
		progress.empty_polls = 0;
	if (adv_unlikely(adv_dialogue_qpn))
		adv_dialogue_listen();
}

static bool application_may_sleep(void)
{
	return progress.polls_when_armed &&
	       adv_progress_polls() < progress.polls_when_armed + POLLS_AFTER_ARMING;
}

bool adv_progress_poll_was_empty(void)
{
	bool crowded = adv_is_crowded(&progress.pollers_crowd);
	unsigned period = crowded ? EMPTY_POLLS_PER_CROWDED_YIELD : EMPTY_POLLS_PER_YIELD;

	if (adv_likely(++progress.empty_polls < period))
		return false;
	progress.empty_polls = 0;
	if (!adv_link)
		return true;
	/* On a crowded machine a slow peer is only waiting for a core. */
	if (!crowded)
		adv_link->chase(adv_now_ns());
	/* Direct copies never wake the engine, so it would not learn that the ring is served. */
	if (attention() == ADV_ENGINE_SLEEPS && !application_may_sleep() &&
	    adv_backoff_allows(&progress.trust))
		adv_progress_request();
	return true;
}

void adv_progress_yield(void)
{
	adv_yield(&progress.pollers_crowd);
}

void adv_progress_application_may_sleep(void)
{
	progress.polls_when_armed = adv_progress_polls() + 1;
	if (progress.trusting) {
		progress.trusting = false;
		hand_over();
	}
}

void adv_progress_application_woke(void)
{
	progress.polls_when_armed = 0;
}

/* Lets other threads in between two looks. */
static void pause_unlocked(void)
{
	adv_unlock();
	adv_cpu_relax();
	adv_lock();
}

/* The waiter */

static void waiter_spin(const unsigned *ready)
{
	bool patient = adv_backoff_allows(&progress.waiter_spin);
	uint64_t until = adv_now_ns() + SPIN_NS;

	progress.spinners++;
	set_bell();
	for (unsigned looks = 1; !*ready; looks++) {
		bool worked = adv_link->progress();

		count_poll();
		if (*ready || (!worked && !patient))
			break;
		if (looks % LOOKS_PER_CLOCK_READ == 0 && adv_now_ns() > until)
			break;
		pause_unlocked();
	}
	progress.spinners--;
	if (patient && *ready)
		adv_backoff_won(&progress.waiter_spin);
	else if (patient)
		adv_backoff_lost(&progress.waiter_spin, MOST_SKIPS);
}

static void waiter_leaves(void)
{
	progress.waiter_sleeps = false;
	progress.awaited = NULL;
	hand_over();
}

static void waiter_cancelled(void *unused)
{
	(void)unused;
	ADV_LOCKED();
	waiter_leaves();
}

static ADV_NOINLINE int sleep_unlocked(uint32_t wakeups)
{
	volatile int error; /* The cleanup handler's setjmp may clobber registers. */

	adv_unlock();
	pthread_cleanup_push(waiter_cancelled, NULL);
	error = adv_futex_wait_cancellable(&adv_identity.bell->waiter_wakeups, wakeups);
	pthread_cleanup_pop(0);
	adv_lock();
	return error;
}

static int waiter_sleep(const unsigned *ready)
{
	uint32_t wakeups = adv_identity.bell->waiter_wakeups;
	int error = 0;

	progress.waiter_sleeps = true;
	if (!set_bell() && !*ready)
		error = sleep_unlocked(wakeups);
	progress.waiter_sleeps = false;
	return error;
}

int adv_progress_wait(const unsigned *ready)
{
	int error = 0;

	if (!adv_link || progress.awaited)
		return -EBUSY;
	/* Even a waiter that only spins sets the bell as it leaves, with no last look to follow. */
	if (!(adv_identity.bell->state & ADV_BELL_WANTS_FENCE)) {
		adv_identity.bell->state |= ADV_BELL_WANTS_FENCE;
		adv_engine_wake(); /* Its last look covers peers that have not seen the flag yet. */
	}
	progress.awaited = ready;
	progress.waiter = pthread_self();
	for (unsigned round = 1; !error; round++) {
		waiter_spin(ready);
		if (*ready)
			break;
		error = round < WAITER_ROUNDS ? waiter_sleep(ready) : -EBUSY;
	}
	if (error == -EBUSY)
		progress.trusting = false;
	waiter_leaves();
	return *ready ? 0 : error;
}

bool adv_progress_is_awaited(const unsigned *ready)
{
	return progress.awaited == ready;
}

bool adv_progress_wake(const unsigned *ready)
{
	if (!adv_progress_is_awaited(ready))
		return false;
	if (pthread_equal(progress.waiter, pthread_self()))
		return true;
	if (progress.waiter_sleeps)
		adv_bell_wake_waiter(adv_identity.bell);
	return false;
}

/* The engine */

/* Whether the application has polled since the engine last asked. */
static bool application_polled(void)
{
	uint64_t before = progress.polls_seen;

	progress.polls_seen = adv_progress_polls();
	return progress.polls_seen != before;
}

static int tick_ms(void)
{
	return ADV_MAX(progress.trusted_ms / TRUSTED_MS_PER_TICK_MS, SHORTEST_TICK_MS);
}

int adv_progress_application_keeps_up(void)
{
	if (!progress.trusting || !application_polled())
		return 0;
	if (tick_ms() < LONGEST_TICK_MS)
		progress.trusted_ms += tick_ms();
	return tick_ms();
}

/* Whether to leave the work to the application. */
static bool decide_trust(bool timed_out)
{
	bool polled = application_polled();
	bool urged = progress.urged;

	progress.urged = false;
	if (!progress.trusting) {
		progress.trusted_ms = 0;
		return polled && !urged && !application_may_sleep() &&
		       adv_backoff_allows(&progress.trust);
	}
	if (!urged && !timed_out)
		return true;
	if (progress.trusted_ms)
		adv_backoff_won(&progress.trust);
	adv_backoff_lost(&progress.trust, MOST_SKIPS);
	return false;
}

/*
 * Other processes' engines may share this core, and soon give it back. A thread that computes keeps
 * it for a whole slice, in which no peer would wake us. So each such yield doubles a pause in
 * yielding.
 */
static void engine_idles(unsigned empty_looks)
{
	struct adv_crowd *crowd = &progress.engine_crowd;
	struct adv_backoff *bet = &progress.engine_yield;

	if (empty_looks % (adv_is_crowded(crowd) ? EMPTY_POLLS_PER_CROWDED_YIELD
						 : EMPTY_LOOKS_PER_YIELD) ||
	    adv_now_ns() < progress.engine_yields_from_ns)
		return;
	adv_unlock();

	uint64_t took = adv_yield(crowd);

	adv_lock();
	if (took > YIELD_TO_A_HOG_NS) {
		adv_backoff_lost(bet, MOST_PAUSE_PER_TIME_LOST);
		progress.engine_yields_from_ns = adv_now_ns() + took * bet->skips_left;
		progress.engine_has_company_until_ns = 0;
		crowd->doubts = 0;
	} else if (took > ADV_YIELD_THAT_SWITCHED_NS) {
		adv_backoff_won(bet);
		progress.engine_has_company_until_ns = adv_now_ns() + CROWDED_SPIN_NS;
	}
}

/*
 * The spinning may be keeping the application off this core, so it must have earned its time.
 * Engines that share the core may all be asleep between batches, so quick yields do not show that
 * they have gone. The first that stays awake shortens the round for the others.
 */
static uint64_t engine_patience_ns(unsigned wake_ups_saved, uint64_t now)
{
	return now < progress.engine_has_company_until_ns
		       ? CROWDED_SPIN_NS
		       : ADV_MIN((wake_ups_saved + 1) * WAKE_UP_NS, SPIN_NS);
}

/* Works until nothing has come for a while. Returns true if it stopped with more to do. */
static bool engine_serve(bool invited)
{
	if (!adv_link->progress() && !invited)
		return false;

	bool patient = adv_backoff_allows(&progress.engine_spin);
	bool more = false;
	unsigned empty_looks = 0;
	unsigned wake_ups_saved = 0;
	uint64_t start = adv_now_ns();
	uint64_t idle_since = 0;

	set_bell();
	for (unsigned looks = 1; !more; looks++) {
		pause_unlocked();
		if (adv_link->progress()) {
			wake_ups_saved += empty_looks > 0;
			empty_looks = 0;
			idle_since = 0;
		} else if (patient) {
			engine_idles(++empty_looks);
		} else {
			return false;
		}
		if (looks % LOOKS_PER_CLOCK_READ)
			continue;

		uint64_t now = adv_now_ns();

		idle_since = idle_since ? idle_since : now;
		if (now - idle_since > engine_patience_ns(wake_ups_saved, now))
			break;
		more = now - start > LONGEST_TURN_NS ||
		       adv_progress_polls() > progress.polls_seen + POLLS_AFTER_ARMING;
	}
	if (patient && (more || wake_ups_saved >= WAKE_UPS_THAT_PAY))
		adv_backoff_won(&progress.engine_spin);
	else if (patient)
		adv_backoff_lost(&progress.engine_spin, MOST_SKIPS);
	/* The next turn may begin between two requests of a peer that waits for each. */
	progress.invited |= more && wake_ups_saved >= WAKE_UPS_THAT_PAY;
	return more;
}

int adv_progress_engine_turn(bool timed_out)
{
	if (!adv_link)
		return -1;

	bool was_trusting = progress.trusting;
	bool invited = progress.invited;

	progress.invited = false;
	progress.trusting = decide_trust(timed_out);
	if (progress.trusting)
		return set_bell() ? 0 : tick_ms();
	/* That was the last look. */
	if (timed_out && !was_trusting && !adv_link->progress())
		return -1;

	progress.spinners++;

	bool more = engine_serve(invited);

	progress.spinners--;
	if (more)
		return 0;
	return set_bell() ? 0 : LAST_LOOK_MS;
}
