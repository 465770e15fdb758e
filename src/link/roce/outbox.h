/*
 * Gathers outgoing packets into batches, each of which costs one system call and one pass through
 * the network stack. A batch is for one process, because the receiving host steers it as a whole.
 */
#pragma once

#include "link/roce/gsi.h"
#include "link/roce/packet.h"
#include "link/roce/udp.h"

#define ADV_BATCH_PACKETS 64 /* UDP_MAX_SEGMENTS before Linux 6.9 */
/* One flush has up to this many lengths. One of them may fill several batches. */
#define ADV_PILES 4
#define ADV_BULK_BATCHES 4

/* Copies the packet, payload and all. It overtakes no other. */
void adv_outbox_put(const struct adv_route *route, const struct adv_packet *packet);
/* Whether a change of length would make that start another batch. */
bool adv_outbox_is_cut_by(const struct adv_packet *packet);
/* The same, but it joins the packets of its own length. If it may overtake any, it is marked. */
void adv_outbox_sort(const struct adv_route *route, const struct adv_packet *packet);
void adv_outbox_put_mad(const struct adv_route *route, const uint8_t mad[ADV_MAD_SIZE]);
/* A failure that will last is explained; to the caller it is only a loss. */
void adv_outbox_flush(void);
/* In a fork child, whose parent will send them. */
void adv_outbox_forget(void);

/* For fault.c: a packet that is already built; and one that is to have a bit flipped. */
void adv_outbox_put_bytes(const struct adv_route *route, const uint8_t *bytes, uint32_t size);
void adv_outbox_send_damaged(const struct adv_route *route, uint8_t *bytes, uint32_t size,
			     uint32_t bit);
