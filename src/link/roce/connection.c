/*
 * When a connection sends. A system call costs as much as twenty small packets, so two things wait
 * briefly, and only while somebody is polling:
 *
 *  - Requests in a long burst, which go together at the next poll.
 *  - The ACK of a QP that has lately replied to each message at once, which goes with the reply.
 */
#include "link/roce/connection.h"

#include <stdlib.h>

#include "base/clock.h"
#include "device/cq.h"
#include "device/requester.h"
#include "explain/explain.h"
#include "link/roce/counters.h"
#include "link/roce/incoming.h"
#include "link/roce/outbox.h"
#include "link/roce/outgoing.h"

#define LONG_BURST 8
#define MOST_DEFERRED 62 /* As many packets of 1 KiB as one batch holds */
#define QUICK_REPLY_NS (20 * ADV_MICROSECOND)
#define QUICK_REPLIES_TO_BELIEVE 8
#define MOST_PACKETS_PER_LATE_ACK 16
/* Timeouts are found by looking at every connection that has packets in flight. */
#define TIMER_GRAIN_NS (250 * ADV_MICROSECOND)

TAILQ_HEAD(connections, adv_connection);

static struct {
	struct connections due;	  /* They may have something to send. */
	struct connections timed; /* They may have packets in flight. */
	uint64_t next_timeout_ns;
	unsigned posts;	 /* Since the last poll */
	bool unfinished; /* Some have more to send than one turn allowed. */
} all = { .due = TAILQ_HEAD_INITIALIZER(all.due),
	  .timed = TAILQ_HEAD_INITIALIZER(all.timed),
	  .next_timeout_ns = ADV_NEVER };

static void make_due(struct adv_connection *connection)
{
	if (!connection->is_due)
		TAILQ_INSERT_TAIL(&all.due, connection, due);
	connection->is_due = true;
}

static void unlist_due(struct adv_connection *connection)
{
	if (connection->is_due)
		TAILQ_REMOVE(&all.due, connection, due);
	connection->is_due = false;
}

static void unlist_timed(struct adv_connection *connection)
{
	if (connection->is_timed)
		TAILQ_REMOVE(&all.timed, connection, timed);
	connection->is_timed = false;
}

static bool is_waiting(const struct adv_connection *connection)
{
	return adv_outgoing_in_flight(&connection->out) && connection->qp->state != IBV_QPS_ERR;
}

static void watch_timeout(struct adv_connection *connection)
{
	if (!is_waiting(connection))
		return;
	if (!connection->is_timed)
		TAILQ_INSERT_TAIL(&all.timed, connection, timed);
	connection->is_timed = true;
	all.next_timeout_ns = ADV_MIN(all.next_timeout_ns, connection->out.timeout_at_ns);
}

int adv_connection_open(struct adv_qp *qp, const struct adv_route *route)
{
	struct adv_connection *connection = qp->wire ? qp->wire : calloc(1, sizeof(*connection));

	if (!connection)
		return adv_refuse_resource(-ENOMEM, "a connection to another host");
	connection->qp = qp;
	connection->route = *route;
	connection->service = adv_service_of(qp->type);
	qp->wire = connection;
	return 0;
}

/* What was delivered is still acknowledged, unless that would hide an error. */
static void stop_responding(struct adv_connection *connection)
{
	adv_flush_forget(&connection->in.flush);
	connection->in.reading = connection->in.dropped_some = false;
	adv_answer_with_ack(connection);
}

void adv_connection_changed(struct adv_qp *qp)
{
	struct adv_connection *connection = qp->wire;

	if (!adv_qp_receives(qp))
		stop_responding(connection);
	else if (qp->state == IBV_QPS_RTS && !connection->out.started)
		adv_outgoing_start(connection);
}

void adv_connection_close(struct adv_qp *qp)
{
	unlist_due(qp->wire);
	unlist_timed(qp->wire);
	free(qp->wire);
	qp->wire = NULL;
}

void adv_connections_forget(void)
{
	TAILQ_INIT(&all.due);
	TAILQ_INIT(&all.timed);
	all.next_timeout_ns = ADV_NEVER;
	all.unfinished = false;
}

static void send_requests(struct adv_connection *connection, uint64_t now_ns)
{
	if (adv_requester_has_unsent(connection->qp) && adv_outgoing_send(connection, now_ns)) {
		all.unfinished = true;
		make_due(connection);
	}
	watch_timeout(connection);
}

static bool is_in_burst(struct adv_connection *connection)
{
	const struct adv_send_queue *queue = &connection->qp->sq;
	uint64_t unsent = queue->posted - queue->next;
	unsigned batches = connection->sorting.may_sort ? ADV_BULK_BATCHES : 1;

	all.posts++;
	connection->burst = is_waiting(connection) ? connection->burst + 1 : 0;
	return all.posts > 1 && ADV_MAX(connection->burst, all.posts) >= LONG_BURST &&
	       unsent < MOST_DEFERRED &&
	       (unsent + 1) * adv_send_queue_at(queue, queue->posted - 1)->request.length <
		       (uint64_t)batches * ADV_SPAN;
}

void adv_connection_posted(struct adv_connection *connection, bool may_defer, uint64_t now_ns)
{
	if (is_in_burst(connection) && may_defer) {
		make_due(connection);
		return;
	}
	/* A NIC's ACK precedes any reply. Programs that wait for events, as perftest -e does, count
	 * on that order, and their peers are usually the same program. */
	if (connection->qp->send_cq->armed)
		connection->quick_replies = 0;
	else if (now_ns - connection->in.ran_ns < QUICK_REPLY_NS)
		connection->quick_replies += connection->quick_replies < QUICK_REPLIES_TO_BELIEVE;
	send_requests(connection, now_ns);
	adv_answer_with_ack(connection);
}

void adv_connection_input(struct adv_connection *connection, const struct adv_packet *packet,
			  uint64_t now_ns)
{
	const struct adv_qp *qp = connection->qp;
	bool is_response = adv_packet_has(packet, ADV_IS_RESPONSE);

	/* A NIC says it once. Where that can be lost, the peer would report a timeout instead. */
	if (adv_unlikely(connection->in.last_word) && !is_response && packet->wants_ack)
		adv_answer_with_nak(connection, connection->in.last_word_psn,
				    connection->in.last_word);
	if (packet->service != connection->service || !adv_qp_receives(qp) ||
	    (!is_response && qp->type == IBV_QPT_XRC_SEND)) {
		adv_roce_counters[ADV_ROCE_UNWANTED]++;
		return;
	}
	if (is_response)
		adv_outgoing_response(connection, packet, now_ns);
	else
		adv_incoming_request(connection, packet, now_ns);
	all.unfinished |= connection->in.reading;
	make_due(connection);
}

bool adv_connection_wants_joined(const struct adv_connection *connection,
				 const struct adv_packet *packet)
{
	const struct adv_qp *qp = connection->qp;

	if (packet->size != 1U << adv_connection_mtu_shift(connection))
		return false;
	if (!adv_packet_has(packet, ADV_IS_RESPONSE))
		return connection->in.in_message && qp->incoming.active &&
		       !adv_sgl_is_plain(&qp->incoming.sgl) &&
		       packet->psn == adv_incoming_expected(connection);
	if (!is_waiting(connection) || packet->psn != connection->out.acked)
		return false;

	struct adv_sgl sgl = adv_requester_sgl(qp, adv_requester_oldest(qp));

	return !adv_sgl_is_plain(&sgl);
}

static bool ack_awaits_reply(struct adv_connection *connection, uint64_t now_ns)
{
	const struct adv_incoming_packets *in = &connection->in;

	if (now_ns - in->ran_ns >= QUICK_REPLY_NS || in->unacknowledged > MOST_PACKETS_PER_LATE_ACK)
		connection->quick_replies = 0;
	return connection->quick_replies == QUICK_REPLIES_TO_BELIEVE && !in->in_message;
}

static bool serve(struct adv_connection *connection, bool may_defer, uint64_t now_ns)
{
	const struct adv_incoming_packets *in = &connection->in;
	uint32_t cursor = connection->out.cursor;
	bool worked = adv_unlikely(adv_incoming_is_busy(in) || in->dropped_some) &&
		      adv_incoming_continue(connection);

	send_requests(connection, now_ns);
	worked |= cursor != connection->out.cursor;
	if (in->owes_ack && (worked || !may_defer || !ack_awaits_reply(connection, now_ns)))
		adv_answer_with_ack(connection);
	all.unfinished |= in->reading;
	if (in->owes_ack || adv_incoming_is_busy(in))
		make_due(connection);
	return worked;
}

static void run_timeouts(uint64_t now_ns)
{
	struct adv_connection *next;

	all.next_timeout_ns = ADV_NEVER;
	for (struct adv_connection *at = TAILQ_FIRST(&all.timed); at; at = next) {
		next = TAILQ_NEXT(at, timed);
		if (!is_waiting(at)) {
			unlist_timed(at);
		} else if (at->out.timeout_at_ns <= now_ns) {
			adv_outgoing_timed_out(at, now_ns);
			make_due(at);
		} else {
			all.next_timeout_ns =
				ADV_MIN(all.next_timeout_ns,
					ADV_MAX(at->out.timeout_at_ns, now_ns + TIMER_GRAIN_NS));
		}
	}
}

bool adv_connections_work(bool may_defer, uint64_t now_ns)
{
	bool worked = false;

	all.posts = 0;
	all.unfinished = false;
	if (now_ns >= all.next_timeout_ns)
		run_timeouts(now_ns);

	/* Those that become due meanwhile wait for the next round. */
	const struct adv_connection *last = TAILQ_LAST(&all.due, connections);

	for (struct adv_connection *at = NULL; at != last;) {
		at = TAILQ_FIRST(&all.due);
		unlist_due(at);
		worked |= serve(at, may_defer, now_ns);
	}
	return worked;
}

uint64_t adv_connections_deadline_ns(void)
{
	return all.unfinished ? 0 : all.next_timeout_ns;
}
