/* Which way a connected QP's request takes: the rules that allow a direct copy, and when it pays.
 */
#pragma once

#include "link/local/outbound.h"

/* Below this size, system calls outweigh whatever a direct copy could save. */
#define ADV_RING_IS_FASTER_BELOW (32 * ADV_KIB)

static inline bool adv_way_is_surely_ring(struct adv_qp *qp, const struct adv_request *request)
{
	return request->length < ADV_RING_IS_FASTER_BELOW &&
	       (adv_sender_of(qp)->in_ring || adv_request_has(request, ADV_TAKES_RECV));
}

/* Otherwise. ADV_WAY_UNDECIDED means: ask again when the QP's records have been consumed. */
ADV_NOINLINE enum adv_way adv_way_weigh(struct adv_outbound *out, struct adv_qp *qp,
					const struct adv_request *request);

/* A request has gone directly, from start to end. */
void adv_way_went_direct(struct adv_outbound *out);
