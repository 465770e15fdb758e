/*
 * Flow control for UC and UD. Between NICs the fabric pauses a sender that is too fast. Nothing
 * pauses a sender to a socket, and what overflows it is lost.
 *
 * So a sender puts a mark among its packets now and then: a query, which joins the same queue.
 * adverb echoes it and says how much may be unechoed. Any other device is sent to at full speed.
 * Nothing is ever resent.
 */
#pragma once

#include "link/roce/query.h"

struct adv_qp;

/* Whether @qp may send to QP @qpn now. If not, it will be kicked. */
bool adv_credit_allows(const struct adv_qp *qp, const struct adv_route *route, uint32_t qpn);
/* Call it after the packets have gone to the outbox. */
void adv_credit_spend(const struct adv_route *route, uint32_t qpn, uint32_t packets,
		      uint32_t bytes);

/* A mark or an echo. @route leads to its sender. */
void adv_credit_take(const struct adv_route *route, const struct adv_query *mark);
/* Kicks the QPs that have waited, if it is time. */
void adv_credit_work(uint64_t now_ns);
uint64_t adv_credit_deadline_ns(void);
