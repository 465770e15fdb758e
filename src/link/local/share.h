/*
 * A large direct copy, shared between both processes' cores. Its owner goes window by window: it
 * opens the upper half as a job, copies the lower half, and then takes the job back unless the peer
 * has taken it. So a peer that is busy or absent delays nothing.
 */
#pragma once

#include "link/local/direct.h"

/* From this size, half of a copy takes longer than waking the peer does. */
#define ADV_WORTH_WAKING (256 * ADV_KIB)

struct adv_share {
	uint32_t done;	  /* Bytes from the start of the message */
	uint32_t awaited; /* The size of the job that the peer has taken */
	bool failed;	  /* The half that goes with that job */
};

enum adv_share_result {
	ADV_SHARE_COPIED,  /* Some, or all up to the end */
	ADV_SHARE_WAITING, /* The peer rings when it has done its half. */
	ADV_SHARE_FAILED,
};

/*
 * Goes on from share->done toward @end. If this process copies the window that ends at @end by
 * itself, it adds the @tail bytes that follow, last.
 */
enum adv_share_result adv_share_step(struct adv_peer *peer, struct adv_share *share,
				     const struct adv_move *move, uint32_t end, uint32_t tail);
/* Ends a copy early. @peer may be NULL. */
void adv_share_abandon(struct adv_peer *peer, struct adv_share *share);

ADV_NOINLINE void adv_share_take_job(struct adv_peer *peer);

/* Does the peer's job, if it has one open. Returns whether it had. */
static inline bool adv_share_help(struct adv_peer *peer)
{
	if (adv_likely(atomic_load_explicit(&peer->theirs->job.state, memory_order_relaxed) !=
		       ADV_JOB_OPEN) ||
	    !peer->can_reach)
		return false;
	adv_share_take_job(peer);
	return true;
}

/* Lists a side of a move for the peer, and reads one that the peer has listed. */
size_t adv_party_size(uint32_t count);
void adv_party_write(struct adv_party *party, const struct adv_sgl *sgl, uint32_t epoch);
struct adv_sgl adv_party_read(struct adv_party *copy, const struct adv_party *shared);
