#include "link/local/outbound.h"

#include "base/clock.h"
#include "link/local/lane.h"

#define PREFETCH_AHEAD 4
#define LARGEST_PREFETCH 1280 /* Beyond it the prefetches cost what they save. */
/* A one-sided operation should not depend on the peer's program; a SEND is for that program. */
#define ONE_SIDED_PATIENCE_NS (40 * ADV_MICROSECOND)
#define SEND_PATIENCE_NS (200 * ADV_MICROSECOND)
#define MOST_SKIPS 4095
#define RECORDS_THAT_PAY 256 /* For one such wait, by the system calls that they save */

void adv_outbound_init(struct adv_outbound *out)
{
	TAILQ_INIT(&out->queue);
}

void adv_outbound_free(struct adv_outbound *out)
{
	adv_timer_stop(&out->stuck_timer);
}

void adv_sender_dequeue(struct adv_sender *sender)
{
	struct adv_outbound *out = sender->queued_on;

	if (!out)
		return;
	TAILQ_REMOVE(&out->queue, sender, queue);
	out->queued--;
	sender->queued_on = NULL;
}

void adv_outbound_enqueue(struct adv_outbound *out, struct adv_qp *qp)
{
	struct adv_sender *sender = adv_sender_of(qp);

	if (sender->queued_on == out)
		return;
	adv_sender_dequeue(sender);
	TAILQ_INSERT_TAIL(&out->queue, sender, queue);
	out->queued++;
	sender->queued_on = out;
}

/* Claims the lines that a later message of this size will fill. */
static void prefetch_data(const struct adv_outbound *out, uint32_t size)
{
	uint32_t span = (uint32_t)adv_align_up(size, ADV_CACHE_LINE);

	for (uint32_t at = 0; span <= LARGEST_PREFETCH && at < span; at += ADV_CACHE_LINE)
		__builtin_prefetch(out->peer.ring->data +
					   (out->data_filled + PREFETCH_AHEAD * span + at) %
						   ADV_RING_DATA,
				   1);
}

void adv_outbound_publish(struct adv_outbound *out, struct adv_qp *qp,
			  const struct adv_request *request, uint32_t qpn, uint8_t flags,
			  struct adv_chunk chunk)
{
	struct adv_record *record = adv_outbound_record(out);
	struct adv_shadow *shadow = &out->shadows[out->filled % ADV_RING_RECORDS];
	bool tracked = !(flags & ADV_RECORD_DATAGRAM);

	uint32_t position = out->filled++;

	if (!(flags & ADV_RECORD_WHOLE)) {
		record->chunk = chunk;
		shadow->chunk = chunk;
		out->data_filled = adv_outbound_data_start(out, chunk.size) +
				   (uint32_t)adv_align_up(chunk.size, ADV_CACHE_LINE);
	}
	record->flags = flags;
	record->origin = adv_origin_pack(qp);
	record->qpn = qpn;
	adv_request_copy(&record->request, request);
	/* Pairs with the acquire in adv_inbound_next(). */
	atomic_store_explicit(&record->lap, adv_lap_of(position), memory_order_release);
	/* Only in a stream: a responder that has caught up would have to fetch the line back. */
	if (position - out->retired >= PREFETCH_AHEAD) {
		__builtin_prefetch(record + PREFETCH_AHEAD, 1);
		if (!(flags & ADV_RECORD_WHOLE))
			prefetch_data(out, chunk.size);
	}

	shadow->qp = tracked ? qp : NULL;
	shadow->attempt = qp->sq.attempt;
	shadow->data_end = out->data_filled;
	shadow->flags = flags;
	shadow->opcode = request->opcode;
	adv_sender_of(qp)->in_ring += tracked;
}

static ADV_COLD void act_on_refusal(struct adv_outbound *out, struct adv_qp *qp,
				    const struct adv_record *record)
{
	struct adv_refusal refusal;

	adv_load_once(&refusal, &record->refusal, sizeof(refusal));
	/* A stranger gets neither offers nor a lane, and could keep us resending for good. */
	if (refusal.reason == ADV_PLEASE_COPY && !out->peer.mark) {
		adv_requester_rewind(qp);
		adv_sender_of(qp)->must_copy = true;
		return;
	}
	if (refusal.reason == ADV_ACCEPTED || refusal.reason >= ADV_REASONS) {
		adv_peer_distrust(&out->peer, "an unknown refusal");
		refusal.reason = ADV_PEER_FOREIGN;
	}
	adv_requester_refused(qp, &refusal);
}

static ADV_NOINLINE ADV_FLATTEN bool
take_response(struct adv_outbound *out, const struct adv_shadow *shadow, struct adv_record *record)
{
	const struct adv_chunk *chunk = &shadow->chunk;

	if (shadow->flags & ADV_RECORD_WHOLE)
		return adv_requester_scatter(shadow->qp, 0, record->payload,
					     adv_requester_oldest(shadow->qp)->request.length);
	if (adv_unlikely(shadow->flags & ADV_RECORD_LANE))
		return adv_lane_take_response(&out->peer, shadow->qp, *chunk);

	uint64_t start = adv_pace_start(&out->peer.ring_copies, chunk->size);
	bool placed = adv_requester_scatter(shadow->qp, chunk->offset,
					    out->peer.ring->data + chunk->data_at, chunk->size);

	if (start)
		adv_pace_ring_copied(&out->peer.ours->pace, start, chunk->size);
	return placed;
}

static bool fetches(const struct adv_shadow *shadow)
{
	return adv_opcodes[shadow->opcode].traits & ADV_FETCHES;
}

/* For a record that may have been refused, or that brings a response back. */
static ADV_NOINLINE void retire_with_care(struct adv_outbound *out, uint32_t at, bool is_current)
{
	const struct adv_shadow *shadow = &out->shadows[at];
	struct adv_record *record = &out->peer.ring->records[at];
	bool refused = record->flags & ADV_RECORD_REFUSED;

	out->refusals += refused;
	if (!is_current)
		return;
	if (refused)
		act_on_refusal(out, shadow->qp, record);
	else if ((!fetches(shadow) || take_response(out, shadow, record)) &&
		 (shadow->flags & ADV_RECORD_LAST))
		adv_requester_complete(shadow->qp);
}

static void retire_record(struct adv_outbound *out, uint32_t at, bool look_for_refusal)
{
	const struct adv_shadow *shadow = &out->shadows[at];
	struct adv_qp *qp = shadow->qp;
	bool is_current = qp && shadow->attempt == qp->sq.attempt;

	if (qp)
		adv_sender_of(qp)->in_ring--;
	if (adv_unlikely(look_for_refusal || fetches(shadow)))
		retire_with_care(out, at, is_current);
	else if (adv_likely(is_current && (shadow->flags & ADV_RECORD_LAST)))
		adv_requester_complete(qp);
	if (qp && adv_unlikely(adv_requester_has_unsent(qp)) && !adv_sender_of(qp)->queued_on)
		adv_outbound_enqueue(out, qp);
}

ADV_FLATTEN bool adv_outbound_retire(struct adv_outbound *out)
{
	struct adv_ring *ring = out->peer.ring;
	/* Pairs with the release in the responder's acknowledge(). */
	uint32_t consumed = atomic_load_explicit(&ring->consumed, memory_order_acquire);

	if (consumed == out->retired)
		return false;
	if (adv_unlikely(consumed - out->retired > out->filled - out->retired)) {
		adv_peer_distrust(&out->peer, "an impossible acknowledgement");
		return false;
	}

	bool look_for_refusals =
		atomic_load_explicit(&ring->refusals, memory_order_relaxed) != out->refusals;

	for (uint32_t position = out->retired; position != consumed; position++)
		retire_record(out, position % ADV_RING_RECORDS, look_for_refusals);
	out->retired = consumed;
	out->data_retired = out->shadows[(consumed - 1) % ADV_RING_RECORDS].data_end;
	/* Starting again at the front leaves untouched the pages that no burst has needed. */
	if (out->retired == out->filled)
		out->data_filled = out->data_retired = 0;
	return true;
}

void adv_outbound_forget(struct adv_outbound *out, const struct adv_qp *qp)
{
	for (uint32_t at = out->retired; at != out->filled; at++) {
		if (out->shadows[at % ADV_RING_RECORDS].qp == qp)
			out->shadows[at % ADV_RING_RECORDS].qp = NULL;
	}
}

void adv_outbound_fail(struct adv_outbound *out)
{
	struct adv_sender *sender;

	for (; out->retired != out->filled; out->retired++) {
		const struct adv_shadow *shadow = &out->shadows[out->retired % ADV_RING_RECORDS];
		struct adv_qp *qp = shadow->qp;

		if (!qp)
			continue;
		adv_sender_of(qp)->in_ring--;
		adv_outbound_enqueue(out, qp);
		if (shadow->attempt != qp->sq.attempt)
			continue;
		if (qp->type != IBV_QPT_UC)
			adv_requester_refused(
				qp, &(struct adv_refusal){ .reason = adv_outbound_fate(out) });
		else if (shadow->flags & ADV_RECORD_LAST)
			adv_requester_complete(qp);
	}
	/* The connection is marked broken, so these will not queue on it again. */
	while ((sender = TAILQ_FIRST(&out->queue))) {
		adv_sender_dequeue(sender);
		adv_requester_kick(adv_sender_qp(sender));
	}
}

uint64_t adv_outbound_stuck_ns(struct adv_outbound *out, uint64_t now_ns)
{
	if (!out->stuck_since_ns || out->stuck_at != out->retired) {
		out->stuck_at = out->retired;
		out->stuck_since_ns = now_ns;
		out->urged = false;
	}
	return now_ns - out->stuck_since_ns;
}

void adv_outbound_chase(struct adv_outbound *out, uint64_t now_ns)
{
	const struct adv_shadow *oldest = &out->shadows[out->retired % ADV_RING_RECORDS];

	if (out->retired == out->filled || !out->peer.bell || !oldest->qp)
		return;

	uint64_t patience = (adv_opcodes[oldest->opcode].traits & ADV_TAKES_RECV)
				    ? SEND_PATIENCE_NS
				    : ONE_SIDED_PATIENCE_NS;

	if (adv_outbound_stuck_ns(out, now_ns) < patience || out->urged ||
	    adv_bell_attention(out->peer.bell) != ADV_APP_POLLS)
		return;
	out->urged = true;
	if (out->retired - out->urged_at > RECORDS_THAT_PAY)
		adv_backoff_won(&out->polling_helps);
	out->urged_at = out->retired;
	adv_backoff_lost(&out->polling_helps, MOST_SKIPS);
	adv_peer_knock(&out->peer, ADV_KNOCK_URGE);
}
