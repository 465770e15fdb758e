#include "link/local/way.h"

#include "base/clock.h"
#include "link/local/directory.h"
#include "link/local/lane.h"
#include "link/local/pull.h"

/* Direct operations that follow each other this closely are a stream, which is worth a wake-up. */
#define STREAM_GAP_NS (2 * ADV_MICROSECOND)
#define STREAM_LENGTH 4
#define LONGEST_WAKE_UP_NS (200 * ADV_MICROSECOND)
#define STREAMS_BELOW ADV_MIB /* A larger copy can afford a wake-up of its own. */
#define RUN_PER_INVITATION_NS (250 * ADV_MICROSECOND)
#define TRIAL_SIZE ADV_MIB
#define TRIAL_ONE_IN 128
#define TRIAL_EVERY ((uint64_t)TRIAL_SIZE * TRIAL_ONE_IN)

/* The checks that the responder would make. A refusal must come from the responder itself. */
static bool target_admits(const struct adv_outbound *out, struct adv_qp *qp,
			  const struct adv_request *request)
{
	const struct adv_directory *directory = out->peer.directory;
	struct adv_sender *sender = adv_sender_of(qp);
	struct adv_listed_qp target;
	struct adv_refusal refusal;
	uint64_t address;

	adv_directory_read_qp(directory, qp->attr.dest_qp_num, &target);
	sender->their_epoch = target.epoch;
	sender->their_pd = target.pd;
	return target.direct &&
	       adv_gate_admits(&target.gate, (struct adv_origin){ qp->number, qp->type }, request,
			       &refusal) &&
	       adv_directory_resolve(
		       directory,
		       &(struct adv_accessor){ target.pd, qp->attr.dest_qp_num,
					       adv_request_opcode(request)->remote_access },
		       &(struct ibv_sge){ request->remote_addr, request->length, request->rkey },
		       &address);
}

static bool stream_begins(struct adv_outbound *out, const struct adv_qp *qp, uint64_t now)
{
	/* A program that waits for each completion gains nothing from a wake-up. */
	if ((qp->sq.posted - qp->sq.released < 2 && !adv_cq_count(qp->send_cq)) ||
	    now - out->last_direct_ns > STREAM_GAP_NS)
		out->directs_in_a_row = 0;
	return out->directs_in_a_row >= STREAM_LENGTH;
}

/*
 * Other QPs follow the first into the ring, or the peer would wake to find too little to stay for.
 * They cease to when it consumes nothing for longer than a wake-up takes: it may be stopped.
 */
static bool is_stream(struct adv_outbound *out, const struct adv_qp *qp)
{
	uint64_t now = adv_now_ns();
	bool goes_on = out->filled != out->retired && now < out->stream_until_ns;

	if (!goes_on && !stream_begins(out, qp, now))
		return false;
	if (!goes_on || out->retired != out->stream_retired) {
		out->stream_retired = out->retired;
		out->stream_until_ns = now + LONGEST_WAKE_UP_NS;
	}
	return true;
}

/*
 * A program that waits for each completion, and at once posts the next, gains from a peer that
 * stays awake. The peer is only invited: no request goes to the ring until it has come.
 */
static void invite_to_long_run(struct adv_outbound *out)
{
	uint64_t now = adv_now_ns();
	bool goes_on = now - out->last_direct_ns <= STREAM_GAP_NS;

	if (goes_on && now < out->invite_at_ns)
		return;
	out->invite_at_ns = now + RUN_PER_INVITATION_NS;
	if (goes_on && adv_bell_ring(out->peer.bell, &out->peer.rung))
		adv_peer_knock(&out->peer, ADV_KNOCK_INVITE);
}

static bool responder_is_looking(struct adv_outbound *out)
{
	enum adv_attention attention = adv_bell_attention(out->peer.bell);

	return attention == ADV_DEVICE_SPINS ||
	       (attention == ADV_APP_POLLS && adv_backoff_allows(&out->polling_helps));
}

/* Returns whether the peer is waiting in a poll for this WRITE. */
static bool take_part_in_dialogue(const struct adv_outbound *out, struct adv_qp *qp,
				  uint32_t length)
{
	const struct adv_side *theirs = NULL;
	const struct adv_peer *in;

	LIST_FOREACH(in, &adv_peers[ADV_RESPONDER], all)
		if (in->ring && in->slot == out->peer.slot)
			theirs = in->theirs;

	bool is_reply = adv_dialogue_speaks(qp, length, theirs ? theirs->direct_writes : 0);
	bool awaits = adv_dialogue_qpn == qp->number;

	/* While the dialogue lasts, the line stays in both caches. */
	if (out->peer.ours->awaits_replies != awaits)
		out->peer.ours->awaits_replies = awaits;
	return is_reply && theirs && theirs->awaits_replies;
}

/* Now and then the slower way gets a message, so that its estimate stays current. */
static bool ring_is_faster(struct adv_outbound *out, struct adv_sender *sender, uint32_t size)
{
	if (size < ADV_RING_IS_FASTER_BELOW)
		return true;
	/* The choice of a request that is waiting for the ring to drain stands. */
	if (sender->awaits_direct)
		return false;

	/* A conduit is within the margin of a direct copy either way, so with one there is none. */
	int lean = adv_peer_has_conduit(&out->peer) ? 0 : out->ring_was_faster ? 1 : -1;
	/* A peer that has to be woken comes too late to share a small copy. */
	unsigned copiers =
		size < STREAMS_BELOW && adv_bell_attention(out->peer.bell) < ADV_APP_POLLS ? 1 : 2;
	bool faster = adv_pace_favours_ring(&out->peer.ours->pace, &out->peer.theirs->pace, size,
					    copiers, lean);

	out->ring_was_faster = faster;
	out->since_trial += size;
	if (out->since_trial < ADV_MAX(TRIAL_EVERY, (uint64_t)size * TRIAL_ONE_IN))
		return faster;
	out->trial_bytes += size;
	if (out->trial_bytes >= TRIAL_SIZE)
		out->since_trial = out->trial_bytes = 0;
	return !faster;
}

static enum adv_way weigh_for_gpu(struct adv_peer *peer, struct adv_qp *qp,
				  const struct adv_send_wqe *wqe)
{
	if (qp->type != IBV_QPT_RC)
		return ADV_WAY_RING;
	if (!adv_pull_can_read(peer, &wqe->request))
		return adv_lane_can_offer(peer, qp, wqe) ? ADV_WAY_GPU_OFFER : ADV_WAY_RING;
	return adv_sender_of(qp)->in_ring ? ADV_WAY_UNDECIDED : ADV_WAY_GPU_READ;
}

enum adv_way adv_way_weigh(struct adv_outbound *out, struct adv_qp *qp,
			   const struct adv_request *request)
{
	const struct adv_opcode *opcode = adv_request_opcode(request);
	const struct adv_send_wqe *wqe = ADV_CONTAINER(request, struct adv_send_wqe, request);
	struct adv_sender *sender = adv_sender_of(qp);
	const struct adv_peer *peer = &out->peer;
	bool must_copy = sender->must_copy;
	bool is_lone_write = request->opcode == IBV_WR_RDMA_WRITE && wqe->signaled &&
			     qp->sq.posted - qp->sq.released == 1;
	bool is_awaited = is_lone_write && take_part_in_dialogue(out, qp, request->length);

	sender->must_copy = false;
	if (must_copy || qp->type == IBV_QPT_XRC_SEND || !peer->directory)
		return ADV_WAY_RING;
	/* The kernel cannot copy GPU memory. The directory shows whether an rkey names any. */
	if (adv_lane_involves_gpu(peer, qp, wqe, !opcode->remote_access))
		return weigh_for_gpu(&out->peer, qp, wqe);
	/* UC could not send an offer again if it failed. */
	if (!opcode->remote_access)
		return qp->type == IBV_QPT_RC && peer->theirs->can_reach &&
				       !ring_is_faster(out, sender, request->length)
			       ? ADV_WAY_OFFER
			       : ADV_WAY_RING;
	if (!peer->can_reach || (opcode->traits & ADV_IS_ATOMIC) || !request->length)
		return ADV_WAY_RING;

	/* A large copy wakes the peer to share it. If it comes, later ones may choose the ring. */
	bool ring_is_served =
		is_awaited || responder_is_looking(out) ||
		(request->length < STREAMS_BELOW && (sender->in_ring || is_stream(out, qp)));

	if (ring_is_served && ring_is_faster(out, sender, request->length))
		return ADV_WAY_RING;
	/* A direct copy must not overtake anything. */
	sender->awaits_direct = sender->in_ring;
	if (sender->awaits_direct)
		return ADV_WAY_UNDECIDED;
	if (!target_admits(out, qp, request))
		return ADV_WAY_RING;
	if (is_lone_write)
		peer->ours->direct_writes++;
	if (request->length < ADV_WORTH_WAKING)
		invite_to_long_run(out);
	return ADV_WAY_DIRECT;
}

void adv_way_went_direct(struct adv_outbound *out)
{
	out->directs_in_a_row++;
	out->last_direct_ns = adv_now_ns();
}
