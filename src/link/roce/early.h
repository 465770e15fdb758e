/*
 * Puts back in order what a peer has sorted (sorting.h). A packet that is marked as overtaking
 * waits here for those before it. One that comes early without the mark proves a loss, and goes on
 * to the connection, which acts on the gap as usual. So there is no timer, and a slow path or a
 * sender that pauses is never taken for loss.
 */
#pragma once

#include "link/roce/connection.h"

/* Before any connection's peer sorts. Returns false if there is no memory. */
bool adv_early_open(void);
/* In place of adv_connection_input() */
void adv_early_input(struct adv_connection *connection, const struct adv_packet *packet,
		     uint64_t now_ns);
void adv_early_forget(struct adv_connection *connection);
/* In a fork child */
void adv_early_close(void);
