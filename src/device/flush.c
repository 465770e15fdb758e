/* One thread, started by the first flush that needs it, takes them in order. */
#include "device/flush.h"

#include <sys/prctl.h>

#include "base/lock.h"
#include "base/sys.h"
#include "device/engine.h"
#include "device/progress.h"
#include "explain/explain.h"

static struct {
	bool started;
	TAILQ_HEAD(, adv_flush) queue;
	struct adv_flush *running; /* NULL too if that one has been forgotten */
	_Atomic uint32_t arrivals;
} flusher = { .queue = TAILQ_HEAD_INITIALIZER(flusher.queue) };

static void sleep_unlocked(void)
{
	uint32_t arrivals = flusher.arrivals;

	adv_unlock();
	adv_futex_wait_cancellable(&flusher.arrivals, arrivals);
	adv_lock();
}

static void run_unlocked(struct adv_flush *flush)
{
	const struct adv_flush copy = *flush;

	TAILQ_REMOVE(&flusher.queue, flush, queue);
	flush->state = ADV_FLUSH_RUNNING;
	flusher.running = flush;
	adv_unlock();

	int error = adv_memory_kinds[copy.kind]->flush(adv_pointer(copy.address), copy.length);

	adv_lock();
	if (!flusher.running)
		return;
	flusher.running = NULL;
	flush->error = error;
	flush->state = ADV_FLUSH_DONE;
	adv_progress_request();
}

static void *run(void *unused)
{
	prctl(PR_SET_NAME, "adverb-flush");
	adv_thread_ask_for_short_slice();
	adv_lock();
	for (;;) {
		if (TAILQ_EMPTY(&flusher.queue))
			sleep_unlocked();
		else
			run_unlocked(TAILQ_FIRST(&flusher.queue));
	}
	return unused;
}

/* The link forgets its flushes as it closes. */
static void reset_in_child(void)
{
	flusher.started = false;
}

void adv_flush_start(struct adv_flush *flush, enum adv_memory_kind kind, uint64_t address,
		     uint64_t length)
{
	static struct adv_fork_hook fork_hook = { .in_child = reset_in_child };
	int error = flusher.started ? 0 : adv_thread_start(run, NULL);

	if (error) {
		adv_explain_resource(error, "a thread for flushes");
		*flush = (struct adv_flush){ .state = ADV_FLUSH_DONE, .error = error };
		return;
	}
	adv_on_fork(&fork_hook);
	flusher.started = true;
	*flush = (struct adv_flush){
		.state = ADV_FLUSH_QUEUED, .kind = kind, .address = address, .length = length
	};
	TAILQ_INSERT_TAIL(&flusher.queue, flush, queue);
	flusher.arrivals++;
	adv_futex_wake_all(&flusher.arrivals);
}

void adv_flush_forget(struct adv_flush *flush)
{
	if (flush->state == ADV_FLUSH_QUEUED)
		TAILQ_REMOVE(&flusher.queue, flush, queue);
	else if (flush->state == ADV_FLUSH_RUNNING)
		flusher.running = NULL;
	flush->state = ADV_FLUSH_IDLE;
}
