#include "link/local/way.h"

#include "base/clock.h"
#include "link/local/directory.h"

/* Direct operations that follow each other this closely are a stream, which is worth a wake-up. */
#define STREAM_GAP_NS (2 * ADV_MICROSECOND)
#define STREAM_LENGTH 4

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

static bool is_stream(struct adv_outbound *out, const struct adv_qp *qp)
{
	/* A program that waits for each completion gains nothing from a wake-up. */
	if (qp->sq.posted - qp->sq.released < 2 ||
	    adv_now_ns() - out->last_direct_ns > STREAM_GAP_NS)
		out->directs_in_a_row = 0;
	return out->directs_in_a_row >= STREAM_LENGTH;
}

static bool responder_is_looking(struct adv_outbound *out)
{
	enum adv_attention attention = adv_bell_attention(&out->peer.directory->bell);

	return attention == ADV_DEVICE_SPINS ||
	       (attention == ADV_APP_POLLS && adv_backoff_allows(&out->polling_helps));
}

enum adv_way adv_way_weigh(struct adv_outbound *out, struct adv_qp *qp,
			   const struct adv_request *request)
{
	const struct adv_opcode *opcode = adv_request_opcode(request);
	struct adv_sender *sender = adv_sender_of(qp);
	bool large = request->length >= ADV_RING_IS_FASTER_BELOW;
	bool must_copy = sender->must_copy;

	sender->must_copy = false;
	if (must_copy || qp->type == IBV_QPT_XRC_SEND || !out->peer.directory)
		return ADV_WAY_RING;
	/* UC could not send an offer again if it failed. */
	if (!opcode->remote_access)
		return qp->type == IBV_QPT_RC && out->peer.theirs->can_reach ? ADV_WAY_OFFER
									     : ADV_WAY_RING;
	if (!out->peer.can_reach || (opcode->traits & ADV_IS_ATOMIC) || !request->length)
		return ADV_WAY_RING;
	if (!large && (responder_is_looking(out) || is_stream(out, qp)))
		return ADV_WAY_RING;
	/* A direct copy must not overtake anything. */
	if (sender->in_ring)
		return ADV_WAY_UNDECIDED;
	return target_admits(out, qp, request) ? ADV_WAY_DIRECT : ADV_WAY_RING;
}

void adv_way_went_direct(struct adv_outbound *out)
{
	out->directs_in_a_row++;
	out->last_direct_ns = adv_now_ns();
}
