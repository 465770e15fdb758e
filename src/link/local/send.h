/* Sends a QP's requests. */
#pragma once

#include "link/local/outbound.h"

enum adv_step {
	ADV_STEP_MOVED,	  /* Part or all of a request has gone. */
	ADV_STEP_BLOCKED, /* On the connection: its ring is full, or its job is out. */
	ADV_STEP_HELD,	  /* Until the QP's own records are consumed, or for good */
};

/* One QP's turn: it is bounded, so that other QPs and other threads get theirs. */
struct adv_turn {
	struct adv_outbound *out; /* Where the latest step went */
	int64_t budget;		  /* In bytes copied, or their worth in time */
};

void adv_send(struct adv_qp *qp);
/* Gives the QPs that are queued on a connection a turn. Returns whether anything moved. */
bool adv_send_queued(struct adv_outbound *out);
/* The same, but also those behind a QP that is blocked. */
void adv_send_all_queued(struct adv_outbound *out);
void adv_send_forget(struct adv_qp *qp);

/* In datagram.c */
enum adv_step adv_send_datagram(struct adv_turn *turn, struct adv_qp *qp,
				const struct adv_send_wqe *wqe);
int adv_multicast_open(void);
void adv_multicast_forget(void);
