/*
 * What the requester makes of responses and of silence (IBA 9.7.6). A responder drops whatever
 * follows a lost packet, so recovery is always to go back to the oldest that is unacknowledged.
 *
 * The QP's timeout and retry count are meant for a network that loses nothing. Here they only say
 * how long to go on: resends follow the measured round trip.
 */
#include "base/clock.h"
#include "device/requester.h"
#include "link/roce/counters.h"
#include "link/roce/outgoing.h"

/* A peer's NIC answers at once; a peer's process may have to wait for a core. */
#define LEAST_PATIENCE_NS (500 * ADV_MILLISECOND)
/* Time alone is no proof: this process may have been the one that was stopped. */
#define LEAST_TIMEOUTS 8
/* A packet that never gets through is left to the timer, which backs off and gives up. */
#define MOST_QUICK_RESENDS 8

static uint32_t packets_of(const struct adv_qp *qp, const struct adv_send_wqe *wqe)
{
	return adv_request_packets(&wqe->request, qp->attr.path_mtu);
}

static bool is_acknowledged(const struct adv_connection *connection, const struct adv_send_wqe *wqe)
{
	return adv_psn_distance(wqe->request.psn, connection->out.acked) >=
	       packets_of(connection->qp, wqe);
}

void adv_outgoing_retire(struct adv_connection *connection)
{
	struct adv_qp *qp = connection->qp;

	for (;;) {
		/* After a rewind, an ACK may cover requests that the queue has yet to send again.
		 */
		if (adv_requester_is_quiet(qp)) {
			const struct adv_send_wqe *wqe = qp->attr.sq_psn != connection->out.acked
								 ? adv_requester_next(qp)
								 : NULL;

			if (!wqe || !is_acknowledged(connection, wqe))
				return;
			adv_requester_sent(qp, wqe, true);
		} else if (!is_acknowledged(connection, adv_requester_oldest(qp))) {
			return;
		}
		adv_requester_complete(qp);
	}
}

/* @packets more have been acknowledged. */
static void advance(struct adv_connection *connection, uint32_t packets, uint64_t now_ns)
{
	struct adv_outgoing *out = &connection->out;

	if (!packets)
		return;
	if (out->timed_ns && adv_psn_distance(out->acked, out->timed_psn) < packets) {
		adv_window_measure(&out->window, now_ns - out->timed_ns);
		out->timed_ns = 0;
	}
	out->recovering &= adv_psn_distance(out->acked, out->recovery_end) > packets;
	if (packets > adv_outgoing_in_flight(out)) {
		adv_window_undo_timeout(&out->window);
		out->cursor = adv_psn_add(out->acked, packets);
		out->fetches = 0;
	}
	out->acked = adv_psn_add(out->acked, packets);
	adv_window_acknowledged(&out->window, packets, out->window_was_full);
	out->window_was_full &= adv_outgoing_in_flight(out) > 0;
	out->resent_ns = 0;
	out->gaps_acted_on = 0;
	out->psns = ADV_PSNS_AGREE;
	out->heard_ns = now_ns;
	out->timeout_at_ns = now_ns + adv_window_timeout_ns(&out->window);
	adv_outgoing_retire(connection);
}

/* How many PSNs before @psn can be acknowledged, up to the first whose own response is missing. */
static uint32_t covered_before(const struct adv_connection *connection, uint32_t psn)
{
	const struct adv_qp *qp = connection->qp;
	uint32_t start = adv_requester_oldest(qp)->request.psn;
	uint32_t known = adv_psn_distance(start, connection->out.acked);
	uint32_t claimed = adv_psn_distance(start, psn);
	uint32_t reached = 0;

	for (uint32_t position = qp->sq.completed; reached < claimed; position++) {
		const struct adv_send_wqe *wqe = adv_send_queue_at(&qp->sq, position);
		uint32_t end = reached + packets_of(qp, wqe);

		if (end > known && adv_request_is_answered(&wqe->request))
			break;
		reached = ADV_MIN(end, claimed);
	}
	return ADV_MAX(reached, known) - known;
}

/*
 * The responder has run everything before @psn. Returns false if a response to some of that is
 * still missing, which means that it was lost (IBA 9.7.6.1.2).
 */
static bool acknowledge_before(struct adv_connection *connection, uint32_t psn, uint64_t now_ns)
{
	advance(connection, covered_before(connection, psn), now_ns);
	return connection->out.acked == psn;
}

static void forget_flight(struct adv_outgoing *out)
{
	out->cursor = out->acked;
	out->fetches = 0;
	out->timed_ns = 0;
}

static void go_back(struct adv_connection *connection)
{
	if (!adv_outgoing_in_flight(&connection->out))
		return;
	adv_requester_rewind(connection->qp);
	forget_flight(&connection->out);
}

static void recover(struct adv_connection *connection, uint64_t now_ns)
{
	struct adv_outgoing *out = &connection->out;

	if (out->gaps_acted_on == MOST_QUICK_RESENDS)
		return;
	out->gaps_acted_on++;
	adv_window_saw_gap(&out->window);
	if (!out->recovering) {
		adv_window_lost(&out->window);
		out->recovery_end = out->cursor;
	}
	out->recovering = true;
	out->resent_ns = now_ns;
	go_back(connection);
}

/* Every response after a lost one shows the gap, for as long as the resend takes to be answered. */
static void recover_once(struct adv_connection *connection, uint64_t now_ns)
{
	const struct adv_outgoing *out = &connection->out;

	adv_roce_counters[ADV_ROCE_OUT_OF_ORDER]++;
	if (!out->resent_ns || now_ns - out->resent_ns > adv_window_timeout_ns(&out->window) / 2)
		recover(connection, now_ns);
}

/* Whether the next PSN to be acknowledged is the oldest request's, as the device needs it to be. */
static bool is_at_oldest(const struct adv_connection *connection)
{
	const struct adv_qp *qp = connection->qp;

	return qp->state != IBV_QPS_ERR && !is_acknowledged(connection, adv_requester_oldest(qp));
}

static void take_nak(struct adv_connection *connection, uint8_t syndrome, uint64_t now_ns)
{
	struct adv_outgoing *out = &connection->out;
	struct adv_refusal refusal = { .reason = ADV_SAID_FAILED };

	if (syndrome == ADV_NAK_SEQUENCE) {
		recover(connection, now_ns);
		return;
	}
	if ((syndrome & ADV_SYNDROME_KIND) == ADV_SYNDROME_RNR) {
		if (!adv_outgoing_in_flight(out))
			return;
		out->heard_ns = now_ns;
		adv_window_undo_timeout(&out->window);
		adv_window_acknowledged(&out->window, 0, false);
		forget_flight(out);
		adv_refusal_set(&refusal, ADV_NO_RECEIVE, syndrome & ~ADV_SYNDROME_KIND);
		adv_requester_refused(connection->qp, &refusal);
		return;
	}
	if (syndrome == ADV_NAK_INVALID)
		refusal.reason =
			adv_request_is_misaligned(&adv_requester_oldest(connection->qp)->request)
				? ADV_MISALIGNED
				: ADV_SAID_INVALID;
	else if (syndrome == ADV_NAK_ACCESS)
		refusal.reason = ADV_SAID_NO_ACCESS;
	adv_requester_give_up(connection->qp, refusal, 0);
}

/* Whether a response of this shape can be the one for @request at @offset. */
static bool fits(const struct adv_packet *packet, const struct adv_request *request,
		 uint32_t offset)
{
	uint32_t in_span = ADV_MIN(request->length - offset, ADV_SPAN - offset % ADV_SPAN);
	uint32_t mtu = 1U << adv_mtu_shift(request->mtu);

	if (request->opcode == IBV_WR_ATOMIC_WRITE || request->opcode == ADV_WR_FLUSH)
		return packet->operation == ADV_OP_RESPONSE_ONLY && !packet->size;
	if (request->opcode != IBV_WR_RDMA_READ)
		return packet->operation == ADV_OP_ATOMIC_ACK &&
		       adv_request_has(request, ADV_IS_ATOMIC);
	if (!adv_packet_has(packet, ADV_HAS_PAYLOAD))
		return false;
	return adv_packet_has(packet, ADV_LAST)
		       ? packet->size == in_span && in_span <= mtu
		       : packet->size && packet->size % mtu == 0 && packet->size < in_span;
}

static void take_answer(struct adv_connection *connection, const struct adv_packet *packet,
			uint64_t now_ns)
{
	struct adv_qp *qp = connection->qp;
	const struct adv_request *request = &adv_requester_oldest(qp)->request;
	unsigned shift = adv_connection_mtu_shift(connection);
	uint32_t offset = adv_psn_distance(request->psn, packet->psn) << shift;
	uint64_t original = packet->original;

	if (!fits(packet, request, offset)) {
		adv_requester_give_up(qp, (struct adv_refusal){ ADV_BAD_RESPONSE, packet->size },
				      0);
		return;
	}
	if (packet->operation == ADV_OP_ATOMIC_ACK
		    ? !adv_requester_scatter(qp, 0, &original, sizeof(original))
		    : !adv_requester_scatter(qp, offset, packet->payload, packet->size))
		return;
	if (adv_packet_has(packet, ADV_LAST) && connection->out.fetches)
		connection->out.fetches--;
	advance(connection, ADV_MAX(packet->size >> shift, 1U), now_ns);
}

/* An ACK from nowhere near our PSNs shows that the two QPs were given different ones. */
static void note_stale(struct adv_outgoing *out, const struct adv_packet *packet)
{
	uint32_t expected = adv_packet_place(packet);

	adv_roce_counters[ADV_ROCE_DUPLICATES]++;
	if (packet->operation == ADV_OP_ACK && expected != out->acked &&
	    out->psns != ADV_PSNS_AGREE) {
		out->psns = ADV_PSNS_DIFFER;
		out->peer_psn = expected;
	}
}

/* Then it does not matter that earlier parts of the same READ are missing. */
static bool ends_oldest(const struct adv_connection *connection, const struct adv_packet *packet)
{
	const struct adv_send_wqe *oldest = adv_requester_oldest(connection->qp);

	return packet->operation == ADV_OP_ACK && packet->syndrome > ADV_NAK_SEQUENCE &&
	       adv_psn_distance(oldest->request.psn, packet->psn) <
		       packets_of(connection->qp, oldest);
}

static bool is_stale(const struct adv_outgoing *out, const struct adv_packet *packet)
{
	return adv_psn_distance(out->acked, packet->psn) >=
	       adv_psn_distance(out->acked, out->frontier);
}

bool adv_outgoing_is_early(const struct adv_connection *connection, const struct adv_packet *packet)
{
	uint32_t psn = adv_packet_place(packet);

	return !is_stale(&connection->out, packet) &&
	       covered_before(connection, psn) != adv_psn_distance(connection->out.acked, psn);
}

void adv_outgoing_response(struct adv_connection *connection, const struct adv_packet *packet,
			   uint64_t now_ns)
{
	struct adv_outgoing *out = &connection->out;
	bool is_ack = packet->operation == ADV_OP_ACK;
	bool is_nak = is_ack && (packet->syndrome & ADV_SYNDROME_KIND) != ADV_SYNDROME_ACK;

	if (is_stale(out, packet))
		note_stale(out, packet);
	else if (!acknowledge_before(connection, adv_packet_place(packet), now_ns) &&
		 !ends_oldest(connection, packet))
		recover_once(connection, now_ns);
	else if (is_nak && is_at_oldest(connection))
		take_nak(connection, packet->syndrome, now_ns);
	else if (!is_ack && is_at_oldest(connection))
		take_answer(connection, packet, now_ns);
}

void adv_outgoing_timed_out(struct adv_connection *connection, uint64_t now_ns)
{
	struct adv_outgoing *out = &connection->out;
	uint64_t patience = ADV_MAX(adv_requester_patience_ns(connection->qp), LEAST_PATIENCE_NS);
	uint64_t waited = now_ns - out->heard_ns;

	adv_roce_counters[ADV_ROCE_TIMEOUTS]++;
	if (waited < patience || out->window.timeouts < LEAST_TIMEOUTS) {
		adv_window_timed_out(&out->window);
		out->resent_ns = 0;
		go_back(connection);
	} else if (out->psns == ADV_PSNS_DIFFER) {
		adv_requester_give_up(connection->qp,
				      (struct adv_refusal){ ADV_WRONG_PSN, out->peer_psn }, waited);
	} else {
		adv_requester_give_up(connection->qp, (struct adv_refusal){ ADV_PEER_SILENT, 0 },
				      waited);
	}
}
