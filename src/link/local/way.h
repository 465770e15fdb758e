/* Which way a connected QP's request takes: the rules that allow a direct copy, and when it pays.
 */
#pragma once

#include "link/local/outbound.h"

/* ADV_WAY_UNDECIDED means: ask again when the QP's records have been consumed. */
enum adv_way adv_way_choose(struct adv_outbound *out, struct adv_qp *qp,
			    const struct adv_send_wqe *wqe);

/* A request has gone directly, from start to end. */
void adv_way_went_direct(struct adv_outbound *out);
