/*
 * The real device and RoCE wire, in one thread, with a simulated clock and network. The one other
 * host is a mirror: what is sent to it comes back from its address, so that two QPs of this process
 * can be each other's remote peer. Everything follows from the seed.
 */
#pragma once

#include "device/qp.h"

struct weather {
	double loss, duplication, reordering, corruption;
	uint64_t delay_ns;
	/* The narrowest point, or the receiver itself: what overflows its queue is lost. */
	double bytes_per_ns;
	uint32_t queue_bytes;
	uint64_t blackout_after_ns; /* From then on everything is lost; 0 for never */
	uint32_t largest_packet;    /* Larger ones vanish, as in a tunnel; 0 for no limit */

	bool whole_batches; /* As a shaper or a veth pair keeps them; otherwise only some are */
	bool ipv6;
	bool counting_ids; /* IPv4 ids run on as rxe's do. */
	bool polled;	   /* The wire may put off its output. */
};

extern struct world {
	struct ibv_pd *pd;
	uint64_t now_ns, sends;
	void (*on_packet)(const uint8_t *bytes, uint32_t size); /* Sees all that is sent */
} world;

/* Forgets the packets of any earlier world. */
void world_start(uint64_t seed, const struct weather *weather);
/* Lets up to @most_ns pass, stopping at the next event, and polls the wire. */
void world_step(uint64_t most_ns);
/* Makes a batch arrive now, with right ICRCs. Unless @from_peer, it is from some third host. */
void world_inject(const uint8_t *bytes, uint32_t size, uint32_t segment, bool from_peer);

uint32_t world_random(uint32_t limit);
bool world_chance(double probability);

/* These abort on failure. A QP has one CQ of its own, and is destroyed with it. */
struct ibv_mr *world_register(void *address, size_t length, unsigned access);
struct adv_qp *world_qp(enum ibv_qp_type type, uint32_t depth);
void world_destroy_qp(struct adv_qp *qp);
/* Takes @qp from RESET to RTS. It fills in the state, port, address and timers of @attr. */
void world_connect(struct adv_qp *qp, struct ibv_qp_attr attr);
struct ibv_ah_attr world_mirror(void);
bool world_poll(struct adv_qp *qp, struct ibv_wc *wc);

/* For network.c */
void network_start(const struct weather *weather);
uint64_t network_next_arrival_ns(void);
