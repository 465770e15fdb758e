/*
 * Puts back in order what a peer has sorted (sorting.h). A packet that comes early waits here for
 * those before it. If they seem to be lost, it goes on to the connection, which acts on the gap. So
 * the connection sees only what some network could have done, and needs to know nothing of this.
 */
#pragma once

#include "link/roce/connection.h"

/* In place of adv_connection_input() */
void adv_early_input(struct adv_connection *connection, const struct adv_packet *packet,
		     uint64_t now_ns);
/* Call it when the socket is empty. It gives up on gaps that have lasted. */
void adv_early_work(uint64_t now_ns);
uint64_t adv_early_deadline_ns(void);

void adv_early_forget(struct adv_connection *connection);
/* In a fork child */
void adv_early_forget_all(void);
