/*
 * The descriptor of an event queue: completion channels, asynchronous events and CM channels.
 * It polls readable while its owner's queue has events. All calls need the device lock.
 *
 * A fork child gets a fresh descriptor under the same number, so it cannot take its parent's
 * events.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/queue.h>

struct adv_notifier {
	int fd;
	bool raised;
	unsigned sleepers;
	_Atomic uint32_t raises;
	LIST_ENTRY(adv_notifier) all;
};

int adv_notifier_open(struct adv_notifier *notifier);
void adv_notifier_close(struct adv_notifier *notifier);

/* Call it for each event queued: edge-triggered pollers need an edge for each. */
void adv_notifier_raise(struct adv_notifier *notifier);
/* Call it when the queue becomes empty. */
void adv_notifier_clear(struct adv_notifier *notifier);

/* Whether the application has set O_NONBLOCK. */
bool adv_notifier_is_nonblocking(const struct adv_notifier *notifier);

/*
 * Waits as read(2) would, with the lock dropped. Returns 0 (look at the queue again), -EAGAIN under
 * O_NONBLOCK, or -EINTR. The thread may be cancelled here, and then does not retake the lock.
 */
int adv_notifier_wait(struct adv_notifier *notifier);
