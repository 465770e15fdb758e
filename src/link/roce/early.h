/*
 * Puts back in order what a peer has sorted (sorting.h). A packet that is marked as overtaking
 * waits here for those before it. One that comes early without the mark proves a loss, and goes on
 * to the connection, which acts on the gap as usual. So there is no timer, and a slow path or a
 * sender that pauses is never taken for loss.
 */
#pragma once

#include "link/roce/connection.h"

/* Returns false if there is no memory for holding packets. */
bool adv_early_open(void);
/*
 * Whether UC may sort @packet. A held packet could not wait for a receive, so it must need none;
 * and it is run along with a neighbour, which must not be sorted.
 */
bool adv_early_suits_uc(const struct adv_packet *packet);
/* Every packet for a connection passes through here. */
void adv_early_input(struct adv_connection *connection, const struct adv_packet *packet,
		     uint64_t now_ns);
void adv_early_forget(struct adv_connection *connection);
/* In a fork child */
void adv_early_close(void);
