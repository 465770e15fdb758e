/* An XRC request for an SRQ here, through a QP elsewhere, is checked against that QP's directory.
 */
#include <stdlib.h>

#include "link/local/directory.h"
#include "link/local/inbound.h"
#include "link/local/outbound.h"

struct adv_stand_in {
	LIST_ENTRY(adv_stand_in) all;
	struct adv_qp *qp;
};

static struct adv_qp *add(struct adv_inbound *in)
{
	struct adv_stand_in *stand_in = calloc(1, sizeof(*stand_in) + sizeof(struct adv_qp));

	if (!stand_in)
		return NULL;
	stand_in->qp = (struct adv_qp *)(stand_in + 1);
	LIST_INSERT_HEAD(&in->stand_ins, stand_in, all);
	return stand_in->qp;
}

struct adv_qp *adv_stand_in_get(struct adv_inbound *in, uint32_t qpn, bool first)
{
	struct adv_stand_in *stand_in;
	struct adv_qp *qp = NULL;
	struct adv_listed_qp listed;
	enum adv_reason why;

	/* The one in the middle of this QP's message, or else any that is free. */
	LIST_FOREACH(stand_in, &in->stand_ins, all) {
		bool busy = stand_in->qp->incoming.active || stand_in->qp->incoming.holds_recv;

		if (busy ? stand_in->qp->number == qpn : !qp)
			qp = stand_in->qp;
	}
	if (!first)
		return qp;

	const struct adv_outbound *owner = adv_outbound_to(adv_slot_of(qpn), &why);

	if (!owner || !owner->peer.directory || (!qp && !(qp = add(in))))
		return NULL;
	adv_directory_read_qp(owner->peer.directory, qpn, &listed);
	adv_responder_stand_in(qp, qpn, &listed.gate, listed.xrc_domain, listed.min_rnr_timer);
	return qp;
}

void adv_stand_ins_free(struct adv_inbound *in)
{
	struct adv_stand_in *next;

	for (struct adv_stand_in *stand_in = LIST_FIRST(&in->stand_ins); stand_in;
	     stand_in = next) {
		next = LIST_NEXT(stand_in, all);
		free(stand_in);
	}
}
