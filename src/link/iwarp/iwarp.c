#include "link/iwarp/iwarp.h"

#include "device/progress.h"
#include "link/iwarp/poller.h"
#include "link/iwarp/transmit.h"

#define LONG_BURST 8
#define POSTS_PER_WAKE_UP 127 /* Prime, so that it is not always the first of a burst */
#define LONGEST_DEFERRED (256 * ADV_KIB)

/* A burst is the posts between two polls. After a long one, the next is taken for long too. */
static bool is_in_long_burst(struct adv_stream *stream)
{
	if (stream->burst.poll != adv_progress_polls()) {
		stream->burst.poll = adv_progress_polls();
		stream->burst.before = stream->burst.posts;
		stream->burst.posts = 0;
	}
	return stream->burst.posts++ &&
	       ADV_MAX(stream->burst.posts, stream->burst.before) > LONG_BURST;
}

/* A write costs as much as a hundred small FPDUs, so a long burst waits for a poll, to fill each.
 */
static bool defers(struct adv_stream *stream)
{
	const struct adv_send_queue *queue = &stream->qp->sq;

	if (!is_in_long_burst(stream) ||
	    adv_send_queue_at(queue, queue->posted - 1)->request.length > LONGEST_DEFERRED)
		return false;
	if (adv_wire_may_defer())
		return true;
	/* Sends complete at once, so nothing else would show the engine that the program polls. */
	if (queue->posted % POSTS_PER_WAKE_UP == 0)
		adv_progress_request();
	return false;
}

static void transmit(struct adv_qp *qp)
{
	struct adv_stream *stream = qp->wire;

	if (defers(stream))
		adv_poller_defer(stream);
	else if (!stream->wants_room)
		adv_stream_transmit(stream);
}

static void forget(struct adv_qp *qp)
{
	adv_stream_detach(qp->wire);
}

static void changed(struct adv_qp *qp)
{
	if (qp->state != IBV_QPS_RTS)
		forget(qp);
}

/* TCP resends by itself, and nothing is deferred while nobody polls. */
static uint64_t leave_to_engine(void)
{
	return adv_poller_relist() ? ADV_NEVER : adv_now_ns() + ADV_UNWATCHED_POLL_NS;
}

static const struct adv_wire_counter counters[] = {
	{ "connections", &adv_stream_counters.connections },
	{ "bytes_sent", &adv_stream_counters.bytes_sent },
	{ "bytes_received", &adv_stream_counters.bytes_received },
	{ "bytes_received_in_place", &adv_stream_counters.bytes_received_in_place },
	{ "terminates_sent", &adv_stream_counters.terminates_sent },
	{ "terminates_received", &adv_stream_counters.terminates_received },
	{ 0 },
};

const struct adv_wire adv_iwarp_wire = {
	.name = "iwarp",
	.open = adv_poller_open,
	.close_in_child = adv_poller_close_in_child,
	.transmit = transmit,
	.changed = changed,
	.forget = forget,
	.poll = adv_poller_poll,
	.deadline_ns = leave_to_engine,
	.flush = adv_poller_flush,
	.before_exit = adv_streams_deliver,
	.counters = counters,
};
