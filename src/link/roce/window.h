/*
 * How many packets a requester may have in flight, and how long it waits to hear of them. RoCE
 * assumes a lossless network and has neither; both are invisible to the peer.
 *
 * The window grows by a fixed share of what is acknowledged and shrinks by a fixed share at a loss,
 * as in Scalable TCP. TCP's usual packet for each round trip would keep it below one batch at a
 * loss of 0.1%. The timer is that of RFC 6298, with bounds that suit a local network.
 */
#pragma once

#include "base/util.h"

struct adv_window {
	uint32_t packets, most;
	uint32_t threshold; /* Below it the window doubles in each round trip. */
	uint32_t earned;    /* Toward the next packet of growth */
	uint32_t before_timeout;
	uint32_t timeouts;  /* Since anything was acknowledged */
	uint32_t doublings; /* Kept from earlier timeouts, until a round trip is measured */
	uint64_t round_trip_ns, variation_ns;
};

void adv_window_init(struct adv_window *window, unsigned mtu_shift);
/* @was_full: the window has been what held the requester back. */
void adv_window_acknowledged(struct adv_window *window, uint32_t packets, bool was_full);
/* Packets really are being lost, so earlier timeouts do not show that the timer is too short. */
void adv_window_saw_gap(struct adv_window *window);
/* At most once for each window's worth of packets. */
void adv_window_lost(struct adv_window *window);
void adv_window_timed_out(struct adv_window *window);
/* The packets had arrived after all, though it may not be the first ACK that shows it. */
void adv_window_undo_timeout(struct adv_window *window);

void adv_window_measure(struct adv_window *window, uint64_t round_trip_ns);
uint64_t adv_window_timeout_ns(const struct adv_window *window);
