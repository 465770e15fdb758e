/*
 * Nothing is kept for a resend: the send queue is rewound, its requests get the same PSNs again,
 * and the cursor says where in the oldest to go on. recovery.c decides when.
 *
 * A READ's response has no flow control, and a long one would overrun our socket. So a READ is
 * asked for a span at a time, under the window. A span always ends at the same place, because a
 * responder may refuse a repeated READ that goes beyond the original (IBA 9.7.4.1.5).
 */
#include "link/roce/outgoing.h"

#include "device/requester.h"
#include "link/roce/counters.h"
#include "link/roce/credit.h"
#include "link/roce/fault.h"
#include "link/roce/outbox.h"
#include "link/roce/sorting.h"

#define TURN_BYTES ADV_MIB
#define PACKET_COST 256
#define ACKS_PER_WINDOW 4

uint8_t adv_spare_span[ADV_SPAN];

void adv_outgoing_start(struct adv_connection *connection)
{
	const struct adv_qp *qp = connection->qp;
	uint32_t psn = qp->attr.sq_psn;

	connection->out = (struct adv_outgoing){ .started = true,
						 .attempt = qp->sq.attempt,
						 .acked = psn,
						 .cursor = psn,
						 .frontier = psn };
	adv_window_init(&connection->out.window, adv_connection_mtu_shift(connection));
}

static bool is_reliable(const struct adv_connection *connection)
{
	return connection->service != ADV_SERVICE_UC;
}

static uint32_t room(const struct adv_outgoing *out)
{
	return out->window.packets - ADV_MIN(adv_outgoing_in_flight(out), out->window.packets);
}

/* The next @packets PSNs are on their way. */
static void move_cursor(struct adv_connection *connection, uint32_t packets, uint64_t now_ns)
{
	struct adv_outgoing *out = &connection->out;
	uint32_t resent = adv_psn_distance(out->cursor, out->frontier);

	if (!adv_outgoing_in_flight(out))
		out->timeout_at_ns = now_ns + adv_window_timeout_ns(&out->window);
	if (out->acked == out->frontier)
		out->heard_ns = now_ns;
	out->cursor = adv_psn_add(out->cursor, packets);
	adv_roce_counters[ADV_ROCE_RESENT] += ADV_MIN(resent, packets);
	if (packets > resent)
		out->frontier = out->cursor;
	if (!is_reliable(connection))
		out->acked = out->cursor;
	/* The ACK of a packet that went twice says nothing of the round trip (RFC 6298). */
	if (packets > resent && !out->timed_ns) {
		out->timed_psn = adv_psn_add(out->cursor, -1U);
		out->timed_ns = now_ns;
	}
}

static struct adv_packet packet_at_cursor(const struct adv_connection *connection,
					  const struct adv_request *request)
{
	struct adv_packet packet =
		adv_packet_for(request, connection->service, connection->qp->attr.dest_qp_num);

	packet.psn = connection->out.cursor;
	return packet;
}

/* Each of these two returns how many PSNs it has sent, from the one at @offset in the request. */
static uint32_t send_answered(struct adv_connection *connection, const struct adv_send_wqe *wqe,
			      uint32_t offset)
{
	struct adv_outgoing *out = &connection->out;
	const struct adv_request *request = &wqe->request;
	struct adv_packet packet = packet_at_cursor(connection, request);
	struct adv_request span = *request;

	span.length = ADV_MIN(request->length - offset, ADV_SPAN - offset % ADV_SPAN);

	uint32_t packets = adv_request_packets(&span, request->mtu);

	if (out->fetches && out->fetches >= connection->qp->attr.max_rd_atomic)
		return 0;
	if (packets > room(out) && adv_outgoing_in_flight(out)) {
		out->window_was_full = true;
		return 0;
	}
	packet.operation = adv_request_operation(request, ADV_FIRST | ADV_LAST);
	packet.wants_ack = true;
	packet.operands = wqe->operands;
	if (packet.operation == ADV_OP_READ) {
		packet.address += offset;
		packet.length = span.length;
	} else if (packet.operation == ADV_OP_ATOMIC_WRITE) {
		packet.size = ADV_ATOMIC_SIZE;
		packet.payload =
			adv_requester_view(connection->qp, wqe, 0, adv_spare_span, packet.size);
		if (!packet.payload)
			return 0;
		adv_fault_shelter(&packet, adv_spare_span, packet.size);
	}
	adv_sorting_put(connection, &packet);
	out->window_was_full |= packets >= room(out);
	out->fetches++;
	return packets;
}

/* How many of @wanted packets may go. A sliver of room is left to grow, or batches would shrink. */
static uint32_t admit(struct adv_outgoing *out, uint32_t wanted)
{
	if (wanted < room(out))
		return wanted;
	out->window_was_full = true;
	return wanted == room(out) || room(out) >= out->window.packets / 2 ? room(out) : 0;
}

/*
 * Whether the next request should follow at once, so that one ACK can serve both. If it does not,
 * for a bad key perhaps, the resend asks.
 */
static bool is_followed(const struct adv_connection *connection)
{
	const struct adv_send_queue *queue = &connection->qp->sq;

	if (queue->next + 1 == queue->posted || connection->out.cursor != connection->out.frontier)
		return false;

	const struct adv_send_wqe *wqe = adv_send_queue_at(queue, queue->next + 1);

	return !wqe->fenced && !adv_request_is_answered(&wqe->request) &&
	       !adv_request_has(&wqe->request, ADV_IS_LOCAL);
}

static uint32_t send_payload(struct adv_connection *connection, const struct adv_send_wqe *wqe,
			     uint32_t offset)
{
	struct adv_outgoing *out = &connection->out;
	const struct adv_request *request = &wqe->request;
	const struct adv_send_queue *queue = &connection->qp->sq;
	unsigned shift = adv_mtu_shift(request->mtu);
	uint32_t left = adv_request_packets(request, request->mtu) - (offset >> shift);
	uint32_t packets = ADV_MIN(left, ADV_SPAN >> shift);

	if (is_reliable(connection) && !(packets = admit(out, packets)))
		return 0;

	uint32_t end = offset + ADV_MIN(request->length - offset, packets << shift);
	struct adv_packet packet = packet_at_cursor(connection, request);
	bool ends_burst = packets < left || packets >= room(out) || !is_followed(connection);
	/* A long request that goes alone may need one send more when it is sorted. */
	bool sorts = request->length <= ADV_SPAN / 2 || queue->posted - queue->completed > 1;

	packet.payload =
		adv_requester_view(connection->qp, wqe, offset, adv_spare_span, end - offset);
	if (!packet.payload)
		return 0;
	adv_fault_shelter(&packet, adv_spare_span, end - offset);
	for (uint32_t sent = 1; sent <= packets; sent++, offset += packet.size) {
		bool last = sent == left;

		packet.size = ADV_MIN(end - offset, 1U << shift);
		packet.operation = adv_request_operation(request, (offset ? 0 : ADV_FIRST) |
									  (last ? ADV_LAST : 0));
		packet.solicited =
			last && request->solicited && adv_request_has(request, ADV_TAKES_RECV);
		packet.wants_ack = is_reliable(connection) &&
				   ((sent == packets && ends_burst) ||
				    ++out->unasked >= out->window.packets / ACKS_PER_WINDOW);
		out->unasked = packet.wants_ack ? 0 : out->unasked;
		if (sorts)
			adv_sorting_put(connection, &packet);
		else
			adv_outbox_put(&connection->route, &packet);
		packet.psn = adv_psn_add(packet.psn, 1);
		packet.payload += packet.size;
	}
	return packets;
}

bool adv_outgoing_send(struct adv_connection *connection, uint64_t now_ns)
{
	struct adv_outgoing *out = &connection->out;
	struct adv_qp *qp = connection->qp;
	const struct adv_send_wqe *wqe;
	int64_t budget = TURN_BYTES;

	/* An unreliable QP's queue has been flushed; a reliable one's, perhaps rewound. */
	if (adv_unlikely(out->attempt != qp->sq.attempt)) {
		if (!is_reliable(connection))
			adv_outgoing_start(connection);
		out->attempt = qp->sq.attempt;
		adv_outgoing_retire(connection);
	}
	while (budget > 0 && (wqe = adv_requester_next(qp))) {
		const struct adv_request *request = &wqe->request;
		unsigned shift = adv_mtu_shift(request->mtu);
		uint32_t done = adv_psn_distance(request->psn, out->cursor);
		uint32_t all = adv_request_packets(request, request->mtu);

		if (!is_reliable(connection) &&
		    !adv_credit_allows(qp, &connection->route, qp->attr.dest_qp_num))
			break;
		if (done < all) {
			uint32_t packets = adv_request_is_answered(request)
						   ? send_answered(connection, wqe, done << shift)
						   : send_payload(connection, wqe, done << shift);

			uint32_t bytes = ADV_MIN(request->length, packets << shift);

			if (!packets)
				break;
			move_cursor(connection, packets, now_ns);
			if (!is_reliable(connection))
				adv_credit_spend(&connection->route, qp->attr.dest_qp_num, packets,
						 bytes);
			budget -= PACKET_COST + bytes;
			if (done + packets < all)
				continue;
		}
		adv_requester_sent(qp, wqe, true);
		if (!is_reliable(connection) || done >= all)
			adv_outgoing_retire(connection);
	}
	return budget <= 0;
}
