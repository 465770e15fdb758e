/*
 * A record that cannot be served is refused and consumed, so that one QP never stalls the others.
 * The ring waits in three cases only: for the requester's half of a pull, for the disk in a FLUSH,
 * and briefly for a program that has fallen behind on a QP whose messages would otherwise be lost.
 */
#include "link/local/inbound.h"

#include "base/clock.h"
#include "device/datagram.h"
#include "device/link.h"
#include "device/port.h"
#include "device/receive.h"
#include "device/whole.h"
#include "link/local/directory.h"
#include "link/local/lane.h"
#include "link/local/pull.h"
#include "link/local/stranger.h"

#define DRAIN_RECORDS 32
#define DRAIN_BYTES (256 * ADV_KIB)
/* Data this large is acknowledged at once, so that the requester can refill the ring meanwhile. */
#define EARLY_ACKNOWLEDGEMENT (8 * ADV_KIB)
#define WHOLE_BELOW (32 * ADV_KIB) /* From there on copies are timed, and may use a lane. */

enum outcome {
	SERVED,
	REFUSED,
	PULLING, /* Part of an offer has been copied. */
	WAITING,
};

/* Our checked copy of a record */
struct arrival {
	struct adv_record *record;
	uint8_t flags;
	struct adv_origin origin;
	uint32_t qpn;
	struct adv_request request;
	uint32_t offset, size;
	char *data;
	struct adv_refusal refusal;
};

static bool read_record(const struct adv_inbound *in, struct adv_record *record,
			struct arrival *arrival)
{
	const volatile struct adv_record *shared = record;

	arrival->record = record;
	arrival->flags = shared->flags;
	arrival->origin = adv_origin_unpack(shared->origin, in->peer.marked_slot);
	arrival->qpn = shared->qpn;
	adv_request_copy(&arrival->request, &shared->request);
	if (arrival->flags & ADV_RECORD_WHOLE) {
		arrival->offset = 0;
		arrival->size = arrival->request.length;
		arrival->data = record->payload;
		return arrival->size <= ADV_RECORD_INLINE &&
		       !(arrival->flags &
			 (ADV_RECORD_OFFER | ADV_RECORD_DATAGRAM | ADV_RECORD_LANE));
	}

	uint32_t data_at = shared->chunk.data_at;

	arrival->offset = shared->chunk.offset;
	arrival->size = shared->chunk.size;
	arrival->data = in->peer.ring->data + data_at % ADV_RING_DATA;
	if (data_at % ADV_CACHE_LINE || (uint64_t)data_at + arrival->size > ADV_RING_DATA)
		return false;
	if (arrival->flags & ADV_RECORD_DATAGRAM)
		return arrival->request.length <= 1U << adv_mtu_shift(ADV_PORT_MTU) &&
		       arrival->size == sizeof(struct adv_datagram) + arrival->request.length;
	return (arrival->flags & ADV_RECORD_OFFER) ||
	       (uint64_t)arrival->offset + arrival->size <= arrival->request.length;
}

static bool should_pause(struct adv_inbound *in, struct adv_qp *qp)
{
	if (adv_likely(in->peer.hung_up || !adv_receive_is_behind(qp)))
		return false;
	if (!adv_timer_is_running(&in->pause_timer))
		adv_timer_start(&in->pause_timer, adv_now_ns() + ADV_BEHIND_CHECK_NS);
	return true;
}

static ADV_NOINLINE ADV_FLATTEN enum outcome serve_datagram(struct adv_inbound *in,
							    struct arrival *arrival)
{
	struct adv_datagram *datagram = (struct adv_datagram *)arrival->data;
	struct adv_route route;

	adv_load_once(&route, &datagram->route, sizeof(route));
	if (should_pause(in, adv_datagram_addressee(arrival->qpn, &route)))
		return WAITING;
	adv_datagram_arrives(arrival->qpn, arrival->origin.qpn & ADV_NUMBER_MASK, &arrival->request,
			     &route, datagram->payload);
	return SERVED;
}

static void finish(struct adv_qp *qp, const struct arrival *arrival)
{
	adv_responder_finish(qp, &arrival->request);
	if (adv_likely(!qp->foreign))
		adv_directory_list_psn(qp);
}

static ADV_NOINLINE enum outcome pull(struct adv_inbound *in, struct adv_qp *qp,
				      struct arrival *arrival)
{
	uint32_t length = arrival->request.length;

	if (!in->pulling)
		adv_party_read(&in->source, (struct adv_party *)arrival->data);
	in->pulling = true;

	const struct adv_move move = {
		.ours = qp->incoming.sgl,
		.theirs = { in->source.sge,
			    in->source.count,
			    { in->source.who.pd, arrival->origin.qpn, 0 } },
		.our_epoch = qp->epoch,
		.their_epoch = in->source.epoch,
	};
	bool possible = in->peer.can_reach && !(move.ours.who.access & ADV_REMOTE_ACCESS);
	enum adv_share_result result =
		possible ? adv_share_step(&in->peer, &in->share, &move, length, 0)
			 : ADV_SHARE_FAILED;

	if (result == ADV_SHARE_FAILED) {
		arrival->refusal.reason = ADV_PLEASE_COPY;
		return REFUSED;
	}
	if (in->share.done < length)
		return result == ADV_SHARE_WAITING ? WAITING : PULLING;
	finish(qp, arrival);
	return SERVED;
}

static ADV_NOINLINE enum outcome pull_from_gpu(struct adv_inbound *in, struct adv_qp *qp,
					       struct arrival *arrival)
{
	if (adv_pull_offer(&in->peer, qp, &arrival->request, (struct adv_party *)arrival->data,
			   arrival->record)) {
		finish(qp, arrival);
		return SERVED;
	}
	arrival->refusal.reason = ADV_PLEASE_COPY;
	return REFUSED;
}

static ADV_NOINLINE bool serve_atomic(struct adv_qp *qp, struct arrival *arrival)
{
	struct adv_operands operands;
	uint64_t old;

	adv_load_once(&operands, &arrival->record->operands, sizeof(operands));
	if (arrival->request.opcode == IBV_WR_ATOMIC_WRITE)
		operands.swap = operands.compare_add;
	if (!adv_responder_atomic(qp, &arrival->request, operands, &old, &arrival->refusal))
		return false;
	arrival->record->old_value = old;
	return true;
}

static ADV_NOINLINE enum outcome serve_flush(struct adv_inbound *in, struct adv_qp *qp,
					     struct arrival *arrival)
{
	if (!adv_responder_persist(qp, &arrival->request, &in->flush, &arrival->refusal))
		return REFUSED;
	if (in->flush.state != ADV_FLUSH_IDLE)
		return WAITING;
	finish(qp, arrival);
	return SERVED;
}

static bool serve_chunk(struct adv_inbound *in, struct adv_qp *qp, struct arrival *arrival)
{
	const struct adv_request *request = &arrival->request;
	const struct adv_chunk chunk = { arrival->offset, arrival->size };
	bool on_gpu = adv_unlikely(adv_cuda_in_use) && request->length >= ADV_LANE_FROM &&
		      adv_lane_attend(&in->peer, qp, request, chunk);

	if (adv_unlikely(arrival->flags & ADV_RECORD_LANE))
		return adv_lane_serve(
			&in->peer, qp, request,
			(struct adv_chunk){ chunk.offset, chunk.size,
					    (uint32_t)(arrival->data - in->peer.ring->data) },
			&arrival->refusal);

	if (on_gpu && adv_lane_upload(qp, request, chunk, arrival->data))
		return true;

	uint64_t start = on_gpu ? 0 : adv_pace_start(&in->peer.ring_copies, chunk.size);
	bool copied = adv_responder_copy(
		qp, request, adv_request_has(request, ADV_FETCHES) ? ADV_GATHER : ADV_SCATTER,
		chunk.offset, arrival->data, chunk.size, &arrival->refusal);

	if (adv_unlikely(start) && copied)
		adv_pace_ring_copied(&in->peer.ours->pace, start, chunk.size);
	return copied;
}

static struct adv_qp *find_qp(struct adv_inbound *in, const struct arrival *arrival, bool first)
{
	if (adv_unlikely(arrival->origin.type == IBV_QPT_XRC_SEND) && !in->peer.mark &&
	    arrival->qpn - adv_identity.first_number >= ADV_INDEXES)
		return adv_stand_in_get(in, arrival->qpn, first);
	return adv_qp_find(arrival->qpn);
}

static enum outcome serve_connected(struct adv_inbound *in, struct arrival *arrival)
{
	const struct adv_request *request = &arrival->request;
	bool first = (arrival->flags & ADV_RECORD_FIRST) && !in->pulling &&
		     in->flush.state == ADV_FLUSH_IDLE;
	struct adv_qp *qp = find_qp(in, arrival, first);

	if (adv_unlikely(arrival->origin.type == IBV_QPT_UC) && first &&
	    adv_request_has(request, ADV_TAKES_RECV) && should_pause(in, qp))
		return WAITING;
	if (first) {
		if (adv_unlikely(
			    !adv_responder_begin(qp, arrival->origin, request, &arrival->refusal)))
			return REFUSED;
	} else if (!adv_responder_is_in(qp, arrival->origin, request)) {
		/* The message's first record was refused, or the QP has left it since. */
		arrival->refusal =
			(struct adv_refusal){ .reason = qp ? ADV_NOT_READY : ADV_NO_SUCH_QP,
					      .value = qp ? qp->state : 0 };
		return REFUSED;
	}
	if (adv_unlikely(adv_request_has(request, ADV_IS_FLUSH)))
		return serve_flush(in, qp, arrival);
	if (adv_unlikely(arrival->flags & ADV_RECORD_OFFER))
		return ((arrival->flags & ADV_RECORD_LANE) ? pull_from_gpu : pull)(in, qp, arrival);
	if (adv_unlikely(adv_request_has(request, ADV_IS_ATOMIC)) ? !serve_atomic(qp, arrival)
								  : !serve_chunk(in, qp, arrival))
		return REFUSED;
	if (arrival->flags & ADV_RECORD_LAST)
		finish(qp, arrival);
	return SERVED;
}

void adv_inbound_refuse(struct adv_inbound *in, struct adv_record *record,
			const struct adv_refusal *refusal)
{
	record->refusal = *refusal;
	record->flags |= ADV_RECORD_REFUSED;
	atomic_store_explicit(&in->peer.ring->refusals, ++in->refusals, memory_order_relaxed);
}

static void conclude(struct adv_inbound *in, struct arrival *arrival, enum outcome outcome)
{
	/* An unreliable requester never hears of its message again. */
	if (adv_unlikely(outcome == REFUSED) && arrival->origin.type != IBV_QPT_UC) {
		if (in->peer.mark)
			adv_stranger_clean_refusal(&arrival->refusal);
		adv_inbound_refuse(in, arrival->record, &arrival->refusal);
	}
	if (adv_unlikely(in->flush.state != ADV_FLUSH_IDLE))
		adv_flush_forget(&in->flush);
	if (adv_unlikely(in->pulling)) {
		adv_share_abandon(&in->peer, &in->share);
		in->pulling = false;
	}
}

/* The lock is still held, so this comes before the application can poll any of the receives. */
static void acknowledge(struct adv_inbound *in)
{
	atomic_store_explicit(&in->peer.ring->consumed, in->consumed, memory_order_release);
	adv_peer_ring(&in->peer);
}

/* Any record. Adds to *@bytes what it has cost. */
static ADV_NOINLINE ADV_FLATTEN enum outcome serve(struct adv_inbound *in,
						   struct adv_record *record, uint32_t *bytes)
{
	struct arrival arrival;

	if (!read_record(in, record, &arrival)) {
		adv_peer_distrust(&in->peer, "a malformed request");
		return WAITING;
	}

	enum outcome outcome = (arrival.flags & ADV_RECORD_DATAGRAM)
				       ? serve_datagram(in, &arrival)
				       : serve_connected(in, &arrival);

	if (outcome >= PULLING)
		return outcome;
	conclude(in, &arrival, outcome);
	*bytes += (arrival.flags & ADV_RECORD_OFFER) ? DRAIN_BYTES : arrival.size;
	return outcome;
}

/* After an offer from a GPU: those that follow join its batch, and nothing else may. */
static ADV_NOINLINE void finish_batch(struct adv_inbound *in)
{
	const uint8_t gpu_offer = ADV_RECORD_OFFER | ADV_RECORD_LANE;
	struct adv_record *record;

	for (unsigned count = 1; count < DRAIN_RECORDS && adv_pull_batch_has_room(); count++) {
		record = adv_inbound_next(in);
		if (!record || (record->flags & gpu_offer) != gpu_offer ||
		    serve(in, record, &(uint32_t){ 0 }) >= PULLING)
			break;
		in->consumed++;
	}
	adv_pull_await_offers(&in->peer);
}

/* Whether it is the commonest record, a short message in one piece for a QP that exists. */
static bool read_whole(const struct adv_inbound *in, struct adv_record *record,
		       struct adv_whole *whole)
{
	const volatile struct adv_record *shared = record;
	uint8_t flags = shared->flags;

	whole->qp = adv_qp_find(shared->qpn);
	whole->origin = adv_origin_unpack(shared->origin, in->peer.marked_slot);
	whole->payload = record->payload;
	adv_request_copy(&whole->request, &shared->request);

	uint32_t length = whole->request.length;

	if (flags == (ADV_RECORD_FIRST | ADV_RECORD_LAST)) {
		uint32_t data_at = shared->chunk.data_at;

		if (shared->chunk.offset || length >= WHOLE_BELOW ||
		    data_at > ADV_RING_DATA - length)
			return false;
		whole->payload = in->peer.ring->data + data_at;
	} else if (flags != (ADV_RECORD_FIRST | ADV_RECORD_LAST | ADV_RECORD_WHOLE) ||
		   length > ADV_RECORD_INLINE) {
		return false;
	}
	return whole->qp;
}

static ADV_NOINLINE ADV_FLATTEN bool serve_run(struct adv_inbound *in, struct adv_record *record)
{
	uint32_t position = in->consumed;
	struct adv_whole whole;
	struct adv_run run;

	adv_run_start(&run);
	while (record && read_whole(in, record, &whole) && adv_run_add(&run, &whole))
		record = adv_inbound_at(in, ++position);

	unsigned served = adv_run_serve(&run);

	if (!served)
		return false;
	adv_directory_list_psn(run.qp);
	in->consumed += served;
	if (run.pieces.size >= EARLY_ACKNOWLEDGEMENT)
		acknowledge(in);
	return true;
}

/* Consumes @record, and perhaps more, or returns false to leave it to serve(). */
static bool serve_at_once(struct adv_inbound *in, struct adv_record *record)
{
	struct adv_whole whole;

	if (!read_whole(in, record, &whole))
		return false;
	if (adv_unlikely(whole.request.length >= EARLY_ACKNOWLEDGEMENT || !adv_whole_try(&whole)))
		return serve_run(in, record);
	adv_directory_list_psn(whole.qp);
	in->consumed++;
	return true;
}

ADV_NOINLINE ADV_FLATTEN bool adv_inbound_drain(struct adv_inbound *in)
{
	uint32_t start = in->consumed;
	uint32_t bytes = 0;
	uint32_t acknowledged_bytes = 0;
	enum outcome outcome = SERVED;
	struct adv_record *record;

	while (in->consumed - start < DRAIN_RECORDS && (record = adv_inbound_next(in))) {
		if (!(record->flags & ADV_RECORD_WHOLE))
			__builtin_prefetch(
				&in->peer.ring->records[(in->consumed + 1) % ADV_RING_RECORDS]);
		if (adv_likely(serve_at_once(in, record)))
			continue;
		outcome = serve(in, record, &bytes);
		if (outcome >= PULLING)
			break;
		in->consumed++;
		if (bytes >= DRAIN_BYTES) {
			if (adv_unlikely(in->peer.imports))
				finish_batch(in);
			break;
		}
		if (bytes - acknowledged_bytes >= EARLY_ACKNOWLEDGEMENT) {
			acknowledge(in);
			acknowledged_bytes = bytes;
		}
	}
	if (in->consumed != start)
		acknowledge(in);
	return in->consumed != start || outcome == PULLING;
}

void adv_inbound_free(struct adv_inbound *in)
{
	adv_timer_stop(&in->pause_timer);
	adv_flush_forget(&in->flush);
	adv_stand_ins_free(in);
}
