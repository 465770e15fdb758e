#include "device/channel.h"

#include <stdlib.h>

#include "base/lock.h"
#include "device/inject.h"
#include "device/link.h"
#include "device/notifier.h"
#include "device/progress.h"
#include "explain/explain.h"

struct channel {
	struct ibv_comp_channel ibv;
	struct adv_notifier notifier;
	unsigned events;
	TAILQ_HEAD(, adv_cq) with_events;
	LIST_HEAD(, adv_cq) armed_with_leftovers;
	/* The program waits inside ibv_get_cq_event(), where we can work, and not in poll(2). */
	bool waits_inside;
};

static struct channel *channel_of(const struct adv_cq *cq)
{
	return (struct channel *)cq->ibv.channel;
}

int adv_create_channel(struct ibv_context *context, struct ibv_comp_channel **channel)
{
	if (adv_inject_fails(ADV_MADE_CHANNEL))
		return -ENOMEM;

	struct channel *made = calloc(1, sizeof(*made));

	if (!made)
		return adv_refuse_resource(-ENOMEM, "a completion channel");

	ADV_LOCKED();
	int error = adv_notifier_open(&made->notifier);

	if (error) {
		free(made);
		return error;
	}
	made->ibv = (struct ibv_comp_channel){ .context = context, .fd = made->notifier.fd };
	TAILQ_INIT(&made->with_events);
	*channel = &made->ibv;
	return 0;
}

int adv_destroy_channel(struct ibv_comp_channel *channel)
{
	ADV_LOCKED();
	if (channel->refcnt)
		return adv_refuse(EBUSY, ADV_WHY_BUSY,
				  "the completion channel still has %d CQs. Destroy them first.",
				  channel->refcnt);
	/* Under the kernel that thread would stay blocked for good, so it keeps the channel. */
	if (adv_progress_is_awaited(&((struct channel *)channel)->events))
		return 0;
	adv_notifier_close(&((struct channel *)channel)->notifier);
	free(channel);
	return 0;
}

static void forget_leftovers(struct adv_cq *cq)
{
	if (cq->has_leftovers)
		LIST_REMOVE(cq, leftovers);
	cq->has_leftovers = false;
}

static void queue_event(struct adv_cq *cq)
{
	struct channel *channel = channel_of(cq);

	cq->armed = ADV_UNARMED;
	cq->moderated = 0;
	adv_timer_stop(&cq->moderation_timer);
	forget_leftovers(cq);
	if (cq->events_queued++ == 0)
		TAILQ_INSERT_TAIL(&channel->with_events, cq, event_queue);
	channel->events++;
}

static void fire(struct adv_cq *cq)
{
	struct channel *channel = channel_of(cq);

	queue_event(cq);
	/* A thread that finds its own event takes it at once, with no need for the descriptor. */
	if (!adv_progress_wake(&channel->events))
		adv_notifier_raise(&channel->notifier);
}

static void moderation_expired(struct adv_timer *timer)
{
	fire(ADV_CONTAINER(timer, struct adv_cq, moderation_timer));
}

void adv_channel_notify(struct adv_cq *cq, bool solicited)
{
	if (cq->armed == ADV_ARMED_SOLICITED && !solicited)
		return;
	if (!cq->moderation.cq_period || ++cq->moderated >= cq->moderation.cq_count)
		fire(cq);
	else if (cq->moderated == 1)
		adv_timer_start(&cq->moderation_timer,
				adv_now_ns() + cq->moderation.cq_period * ADV_MICROSECOND);
}

/*
 * The specification promises no event for completions that are older than the arming. ConnectX NICs
 * give one, and UCX and perftest rely on it. We give it only where the program would otherwise
 * sleep on them: at once if it sleeps in poll(2), and else when it is about to block in
 * ibv_get_cq_event().
 */
static void arm_with_leftovers(struct adv_cq *cq)
{
	struct channel *channel = channel_of(cq);

	if (!channel->waits_inside && !cq->strict &&
	    adv_notifier_is_nonblocking(&channel->notifier)) {
		if (adv_cq_would_notify(cq))
			fire(cq);
	} else if (!cq->has_leftovers) {
		LIST_INSERT_HEAD(&channel->armed_with_leftovers, cq, leftovers);
		cq->has_leftovers = true;
	}
}

bool adv_channel_strands(const struct adv_cq *cq)
{
	return cq->has_leftovers && !channel_of(cq)->events && !cq->moderated &&
	       adv_cq_would_notify(cq);
}

void adv_channel_relent(struct adv_cq *cq)
{
	cq->strict = false;
	if (adv_channel_strands(cq))
		fire(cq);
}

int adv_req_notify_cq(struct adv_cq *cq, bool solicited_only)
{
	struct channel *channel = channel_of(cq);

	if (!channel)
		return 0;

	ADV_LOCKED();
	cq->armed = ADV_MAX(cq->armed, solicited_only ? ADV_ARMED_SOLICITED : ADV_ARMED_ALL);
	if (adv_cq_count(cq))
		arm_with_leftovers(cq);
	if (!channel->waits_inside)
		adv_progress_application_may_sleep();
	return 0;
}

int adv_modify_cq(struct adv_cq *cq, const struct ibv_modify_cq_attr *attr)
{
	if (attr->attr_mask != IBV_CQ_ATTR_MODERATE)
		return adv_refuse(EINVAL, ADV_WHY_BAD_ARGUMENT,
				  "ibv_modify_cq has attr_mask %#x. Use IBV_CQ_ATTR_MODERATE.",
				  attr->attr_mask);

	ADV_LOCKED();
	cq->moderation = attr->moderate;
	return 0;
}

void adv_channel_attach(struct adv_cq *cq)
{
	cq->moderation_timer.expired = moderation_expired;
	if (cq->ibv.channel)
		cq->ibv.channel->refcnt++;
}

static void remove_events(struct adv_cq *cq, uint32_t count)
{
	struct channel *channel = channel_of(cq);

	TAILQ_REMOVE(&channel->with_events, cq, event_queue);
	cq->events_queued -= count;
	channel->events -= count;
	if (cq->events_queued)
		TAILQ_INSERT_TAIL(&channel->with_events, cq, event_queue);
	if (!channel->events)
		adv_notifier_clear(&channel->notifier);
}

void adv_channel_detach(struct adv_cq *cq)
{
	if (!cq->ibv.channel)
		return;
	adv_timer_stop(&cq->moderation_timer);
	forget_leftovers(cq);
	if (cq->events_queued)
		remove_events(cq, cq->events_queued);
	cq->ibv.channel->refcnt--;
}

static void rescue_leftovers(struct channel *channel)
{
	struct adv_cq *cq;

	while ((cq = LIST_FIRST(&channel->armed_with_leftovers))) {
		forget_leftovers(cq);
		if (adv_cq_would_notify(cq))
			queue_event(cq);
	}
}

static int await_event(struct channel *channel)
{
	if (adv_notifier_is_nonblocking(&channel->notifier)) {
		channel->waits_inside = false;
		return -EAGAIN;
	}
	channel->waits_inside = true;
	rescue_leftovers(channel);

	int error = channel->events ? 0 : adv_progress_wait(&channel->events);

	if (error != -EBUSY)
		return error;
	adv_progress_application_may_sleep();
	for (error = 0; !error && !channel->events;)
		error = adv_notifier_wait(&channel->notifier);
	return error;
}

int adv_get_cq_event(struct ibv_comp_channel *ibv, struct adv_cq **cq)
{
	struct channel *channel = (struct channel *)ibv;

	ADV_LOCKED();
	if (!channel->events) {
		int error = await_event(channel);

		if (error)
			return error;
	}
	*cq = TAILQ_FIRST(&channel->with_events);
	(*cq)->events_delivered++;
	adv_progress_application_woke();
	remove_events(*cq, 1);
	if (channel->events && !channel->notifier.raised)
		adv_notifier_raise(&channel->notifier);
	return 0;
}

bool adv_channel_has_sleeper(const struct adv_cq *cq)
{
	const struct channel *channel = channel_of(cq);

	return channel && (channel->notifier.sleepers || adv_progress_is_awaited(&channel->events));
}
