/*
 * Packets are hostile input. This file checks their order and shape; keys, rights and receives are
 * checked by the device, for every piece that is copied.
 *
 * There is no queue of requests. One that takes time, a long READ or a FLUSH, makes those behind it
 * be dropped, and a NAK then asks for them again.
 */
#include "link/roce/incoming.h"

#include "base/clock.h"
#include "device/responder.h"
#include "link/roce/counters.h"

/* A PSN that goes back by more than this is the requester starting again, and no mere swap. */
#define REORDERING 2
/* After this, a repeated FLUSH gets an RNR NAK, so that the requester knows that we are alive. */
#define SLOW_FLUSH_NS (200 * ADV_MILLISECOND)

uint32_t adv_incoming_expected(const struct adv_connection *connection)
{
	const struct adv_incoming_packets *in = &connection->in;

	return in->in_message ? adv_psn_add(in->message.psn,
					    in->offset >> adv_connection_mtu_shift(connection))
			      : connection->qp->attr.rq_psn;
}

static bool begin(struct adv_connection *connection, struct adv_refusal *refusal)
{
	struct adv_qp *qp = connection->qp;
	enum ibv_qp_type type = qp->type == IBV_QPT_XRC_RECV ? IBV_QPT_XRC_SEND : qp->type;

	return adv_responder_begin(qp, (struct adv_origin){ qp->peer, type },
				   &connection->in.message, refusal);
}

static void finish(struct adv_connection *connection)
{
	connection->in.in_message = false;
	connection->in.msn++;
	adv_responder_finish(connection->qp, &connection->in.message);
}

static ADV_COLD bool reject(struct adv_connection *connection, enum adv_reason reason,
			    uint32_t value, struct adv_refusal *refusal)
{
	adv_refusal_set(refusal, reason, value);
	return adv_responder_reject(connection->qp, &connection->in.message, refusal);
}

/* Every packet but a message's last fills the MTU, and only a sole one is empty (IBA 9.7.4.1.6). */
static bool check_size(struct adv_connection *connection, const struct adv_packet *packet,
		       struct adv_refusal *refusal)
{
	struct adv_incoming_packets *in = &connection->in;
	enum ibv_mtu mtu = connection->qp->attr.path_mtu;
	uint32_t full = 1U << adv_mtu_shift(mtu);
	bool last = adv_packet_has(packet, ADV_LAST);
	bool middle = adv_packet_is_middle(packet);

	if (last     ? packet->size > full
	    : middle ? !packet->size || packet->size % full
		     : packet->size != full) {
		for (in->message.mtu = IBV_MTU_256;
		     packet->size > 1U << adv_mtu_shift(in->message.mtu);)
			in->message.mtu++;
		return reject(connection, ADV_MTU_MISMATCH, mtu, refusal);
	}

	uint64_t end = (uint64_t)in->offset + packet->size;

	if (in->offset && !packet->size)
		return reject(connection, ADV_BAD_OPCODE, 0, refusal);
	if (!adv_request_access(&in->message) && end <= ADV_MAX_MESSAGE)
		in->message.length = (uint32_t)end;
	else if (last ? end != in->message.length : end >= in->message.length)
		return reject(connection, ADV_BAD_OPCODE, 0, refusal);
	return true;
}

/* Takes in what a later packet adds to the message: for a SEND more length, and at last its end. */
static bool extend(struct adv_connection *connection, const struct adv_packet *packet,
		   struct adv_refusal *refusal)
{
	struct adv_request *message = &connection->in.message;
	const struct adv_incoming *incoming = &connection->qp->incoming;
	uint8_t opcode = adv_operations[packet->operation].opcode;

	if (!connection->in.in_message ||
	    adv_opcodes[opcode].remote_access != adv_request_access(message))
		return reject(connection, ADV_BAD_OPCODE, 0, refusal);
	if (!check_size(connection, packet, refusal))
		return false;
	message->opcode = opcode;
	message->imm = packet->imm;
	message->solicited = packet->solicited;
	if (incoming->active && incoming->opcode == opcode &&
	    !adv_packet_has(packet, ADV_HAS_IETH) &&
	    (adv_request_access(message) || message->length <= incoming->capacity))
		return true;
	return begin(connection, refusal);
}

static bool start(struct adv_connection *connection, const struct adv_packet *packet,
		  struct adv_refusal *refusal)
{
	struct adv_incoming_packets *in = &connection->in;
	bool interrupts = in->in_message && connection->service != ADV_SERVICE_UC;

	in->message = adv_packet_request(packet, connection->qp->attr.path_mtu);
	in->in_message = false;
	in->offset = 0;
	if (interrupts || in->message.length > ADV_MAX_MESSAGE)
		return reject(connection, ADV_BAD_OPCODE, 0, refusal);
	in->in_message = (!adv_packet_has(packet, ADV_HAS_PAYLOAD) ||
			  check_size(connection, packet, refusal)) &&
			 begin(connection, refusal);
	return in->in_message;
}

static bool place(struct adv_connection *connection, const struct adv_packet *packet,
		  struct adv_refusal *refusal)
{
	struct adv_incoming_packets *in = &connection->in;

	if (!adv_responder_copy(connection->qp, &in->message, ADV_SCATTER, in->offset,
				packet->payload, packet->size, refusal))
		return false;
	in->offset += packet->size;
	in->unacknowledged++;
	in->owes_ack |= packet->wants_ack && connection->service != ADV_SERVICE_UC;
	if (adv_packet_has(packet, ADV_LAST))
		finish(connection);
	return true;
}

static bool run_atomic(struct adv_connection *connection, const struct adv_packet *packet,
		       struct adv_refusal *refusal)
{
	struct adv_operands operands = packet->operands;
	uint64_t original;

	if (packet->operation == ADV_OP_ATOMIC_WRITE)
		memcpy(&operands.swap, packet->payload, sizeof(operands.swap));
	if (!adv_responder_atomic(connection->qp, &connection->in.message, operands, &original,
				  refusal))
		return false;
	finish(connection);
	if (packet->operation == ADV_OP_ATOMIC_WRITE)
		adv_answer_with_nothing(connection, packet->psn);
	else
		adv_answer_atomic(connection, packet->psn, original);
	return true;
}

static bool run_flush(struct adv_connection *connection, struct adv_refusal *refusal)
{
	struct adv_incoming_packets *in = &connection->in;

	if (!adv_responder_persist(connection->qp, &in->message, &in->flush, refusal))
		return false;
	if (in->flush.state == ADV_FLUSH_IDLE) {
		finish(connection);
		adv_answer_with_nothing(connection, in->message.psn);
	}
	return true;
}

static bool run(struct adv_connection *connection, const struct adv_packet *packet,
		struct adv_refusal *refusal)
{
	const struct adv_request *message = &connection->in.message;

	if (adv_packet_has(packet, ADV_FIRST) ? !start(connection, packet, refusal)
					      : !extend(connection, packet, refusal))
		return false;
	if (adv_likely(!adv_request_has(message, ADV_FETCHES | ADV_IS_ATOMIC)))
		return place(connection, packet, refusal);
	if (adv_request_has(message, ADV_IS_ATOMIC))
		return run_atomic(connection, packet, refusal);
	if (adv_request_has(message, ADV_IS_FLUSH))
		return run_flush(connection, refusal);
	finish(connection);
	adv_answer_read(connection, message, false);
	return true;
}

/* A duplicate is answered again and never run again, except that a READ reads again. */
static void take_duplicate(struct adv_connection *connection, const struct adv_packet *packet,
			   uint32_t behind)
{
	const struct adv_qp *qp = connection->qp;
	struct adv_request request = adv_packet_request(packet, qp->attr.path_mtu);

	adv_roce_counters[ADV_ROCE_DUPLICATES]++;
	if (packet->operation == ADV_OP_READ) {
		if (qp->attr.max_dest_rd_atomic &&
		    adv_request_packets(&request, request.mtu) <= behind)
			adv_answer_read(connection, &request, true);
	} else if (adv_packet_has(packet, ADV_HAS_ATOMIC_ETH)) {
		adv_answer_atomic_again(connection, packet->psn);
	} else if (adv_request_has(&request, ADV_IS_FLUSH | ADV_IS_ATOMIC)) {
		adv_answer_with_nothing(connection, packet->psn);
	} else {
		connection->in.owes_ack |= packet->wants_ack;
	}
}

/* One NAK for each gap (IBA 9.7.5.2.2), and one more if the resend has lost the same packet. */
static void take_early(struct adv_connection *connection, uint32_t psn, uint32_t expected)
{
	struct adv_incoming_packets *in = &connection->in;

	adv_roce_counters[ADV_ROCE_OUT_OF_ORDER]++;
	if (!in->in_gap || adv_psn_distance(expected, psn) + REORDERING <
				   adv_psn_distance(expected, in->last_psn_in_gap)) {
		adv_roce_counters[ADV_ROCE_GAPS]++;
		adv_answer_with_nak(connection, expected, ADV_NAK_SEQUENCE);
	}
	in->last_psn_in_gap = psn;
}

static void take_while_busy(struct adv_connection *connection, const struct adv_packet *packet,
			    uint64_t now_ns)
{
	struct adv_incoming_packets *in = &connection->in;

	if (in->reading || packet->psn != in->message.psn)
		in->dropped_some = true;
	else if (now_ns - in->ran_ns > SLOW_FLUSH_NS)
		adv_answer_with_nak(connection, packet->psn, ADV_SYNDROME_RNR);
}

/* Returns whether @packet is the next to run, having dealt with it otherwise. */
static bool is_next(struct adv_connection *connection, const struct adv_packet *packet,
		    uint64_t now_ns)
{
	struct adv_incoming_packets *in = &connection->in;
	uint32_t expected = adv_incoming_expected(connection);
	uint32_t ahead = adv_psn_distance(expected, packet->psn);

	/* UC loses the message that has a gap, and starts afresh at any first packet (IBA 9.8.2).
	 */
	if (connection->service == ADV_SERVICE_UC) {
		if (adv_packet_has(packet, ADV_FIRST) || (in->in_message && !ahead))
			return true;
		adv_roce_counters[ADV_ROCE_OUT_OF_ORDER]++;
		in->in_message &= ahead >= ADV_PSN_BEHIND;
	} else if (ahead >= ADV_PSN_BEHIND) {
		take_duplicate(connection, packet, adv_psn_distance(packet->psn, expected));
	} else if (adv_unlikely(adv_incoming_is_busy(in))) {
		take_while_busy(connection, packet, now_ns);
	} else if (ahead) {
		take_early(connection, packet->psn, expected);
	} else {
		return true;
	}
	return false;
}

void adv_incoming_request(struct adv_connection *connection, const struct adv_packet *packet,
			  uint64_t now_ns)
{
	struct adv_incoming_packets *in = &connection->in;
	struct adv_refusal refusal;

	if (!is_next(connection, packet, now_ns))
		return;
	in->in_gap = false;
	in->ran_ns = now_ns;
	if (adv_likely(run(connection, packet, &refusal)))
		return;
	in->in_message &= connection->service != ADV_SERVICE_UC;
	adv_answer_refusal(connection, packet->psn, &refusal);
}

bool adv_incoming_continue(struct adv_connection *connection)
{
	struct adv_incoming_packets *in = &connection->in;
	struct adv_refusal refusal;

	if (in->reading)
		adv_answer_more_of_read(connection);
	else if (in->flush.state == ADV_FLUSH_DONE && !run_flush(connection, &refusal))
		adv_answer_refusal(connection, in->message.psn, &refusal);
	else if (adv_incoming_is_busy(in))
		return false;
	if (in->dropped_some && !adv_incoming_is_busy(in)) {
		in->dropped_some = false;
		adv_answer_with_nak(connection, adv_incoming_expected(connection),
				    ADV_NAK_SEQUENCE);
	}
	return true;
}
