/* The responder's packets. Any of them acknowledges the requests before its PSN. */
#include "device/responder.h"
#include "link/roce/fault.h"
#include "link/roce/incoming.h"
#include "link/roce/sorting.h"

#define SPANS_PER_TURN 4

static struct adv_packet response(const struct adv_connection *connection,
				  enum adv_operation operation, uint32_t psn)
{
	return (struct adv_packet){ .service = connection->service,
				    .operation = operation,
				    .syndrome = ADV_SYNDROME_ACK | ADV_NO_CREDIT_COUNT,
				    .qpn = connection->qp->attr.dest_qp_num,
				    .psn = psn,
				    .msn = connection->in.msn };
}

static void settle_debt(struct adv_incoming_packets *in)
{
	in->owes_ack = false;
	in->unacknowledged = 0;
}

void adv_answer_with_ack(struct adv_connection *connection)
{
	/* It would tell the requester that the rest of the response was lost. */
	if (!connection->in.owes_ack || connection->in.reading)
		return;

	struct adv_packet packet = response(connection, ADV_OP_ACK,
					    adv_psn_add(adv_incoming_expected(connection), -1U));

	adv_sorting_put(connection, &packet);
	settle_debt(&connection->in);
}

void adv_answer_with_nak(struct adv_connection *connection, uint32_t psn, uint8_t syndrome)
{
	struct adv_packet packet = response(connection, ADV_OP_ACK, psn);

	packet.syndrome = syndrome;
	adv_sorting_put(connection, &packet);
	connection->in.in_gap = true;
	connection->in.last_psn_in_gap = psn;
	settle_debt(&connection->in);
}

void adv_answer_refusal(struct adv_connection *connection, uint32_t psn,
			const struct adv_refusal *refusal)
{
	enum ibv_wc_status status = adv_refusal_status(refusal);

	if (connection->service == ADV_SERVICE_UC || status == IBV_WC_RETRY_EXC_ERR)
		return;
	if (refusal->reason == ADV_NO_RECEIVE) {
		adv_answer_with_nak(connection, psn, ADV_SYNDROME_RNR | refusal->value);
		return;
	}
	connection->in.last_word_psn = psn;
	connection->in.last_word = status == IBV_WC_REM_INV_REQ_ERR  ? ADV_NAK_INVALID
				   : status == IBV_WC_REM_ACCESS_ERR ? ADV_NAK_ACCESS
								     : ADV_NAK_OPERATION;
	adv_answer_with_nak(connection, psn, connection->in.last_word);
}

void adv_answer_with_nothing(struct adv_connection *connection, uint32_t psn)
{
	struct adv_packet packet = response(connection, ADV_OP_RESPONSE_ONLY, psn);

	adv_sorting_put(connection, &packet);
}

static void send_original(struct adv_connection *connection, const struct adv_atomic_record *record)
{
	struct adv_packet packet = response(connection, ADV_OP_ATOMIC_ACK, record->psn);

	packet.original = record->original;
	adv_sorting_put(connection, &packet);
}

void adv_answer_atomic(struct adv_connection *connection, uint32_t psn, uint64_t original)
{
	struct adv_incoming_packets *in = &connection->in;
	struct adv_atomic_record *record = &in->atomics[in->atomics_run++ % ADV_MAX_READ_DEPTH];

	*record = (struct adv_atomic_record){ psn, original };
	send_original(connection, record);
}

void adv_answer_atomic_again(struct adv_connection *connection, uint32_t psn)
{
	const struct adv_incoming_packets *in = &connection->in;

	for (uint32_t age = 1; age <= ADV_MIN(in->atomics_run, ADV_MAX_READ_DEPTH); age++) {
		const struct adv_atomic_record *record =
			&in->atomics[(in->atomics_run - age) % ADV_MAX_READ_DEPTH];

		if (record->psn == psn) {
			send_original(connection, record);
			return;
		}
	}
}

/* A duplicate may be a stray from before its key was withdrawn, so only a first try is an error. */
static void send_span(struct adv_connection *connection)
{
	struct adv_incoming_packets *in = &connection->in;
	unsigned shift = adv_connection_mtu_shift(connection);
	uint32_t end = in->read_offset + ADV_MIN(in->read.length - in->read_offset, ADV_SPAN);
	struct adv_packet packet =
		response(connection, 0, adv_psn_add(in->read.psn, in->read_offset >> shift));
	struct adv_refusal refusal;

	packet.payload = adv_responder_reread(connection->qp, &in->read, in->read_offset,
					      adv_spare_span, end - in->read_offset, &refusal);
	in->reading = packet.payload && end < in->read.length;
	if (!packet.payload) {
		if (!in->read_is_duplicate) {
			adv_responder_reject(connection->qp, &in->read, &refusal);
			adv_answer_refusal(connection, packet.psn, &refusal);
		}
		return;
	}
	adv_fault_shelter(&packet, adv_spare_span, end - in->read_offset);
	do {
		unsigned place = in->read_offset ? 0 : ADV_FIRST;

		packet.size = ADV_MIN(end - in->read_offset, 1U << shift);
		in->read_offset += packet.size;
		packet.operation = adv_response_operation(
			place | (in->read_offset == in->read.length ? ADV_LAST : 0));
		adv_sorting_put(connection, &packet);
		packet.psn = adv_psn_add(packet.psn, 1);
		packet.payload += packet.size;
	} while (in->read_offset < end);
}

void adv_answer_more_of_read(struct adv_connection *connection)
{
	for (int span = 0; span < SPANS_PER_TURN && connection->in.reading; span++)
		send_span(connection);
}

void adv_answer_read(struct adv_connection *connection, const struct adv_request *request,
		     bool is_duplicate)
{
	struct adv_incoming_packets *in = &connection->in;

	in->read = *request;
	in->reading = true;
	in->read_is_duplicate = is_duplicate;
	in->read_offset = 0;
	adv_answer_more_of_read(connection);
}
