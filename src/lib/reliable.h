/*
 * Reliable, ordered delivery of parcels over datagrams that may be lost, repeated or reordered.
 * It does no I/O and reads no clock: datagrams and times go in, and datagrams and a deadline come
 * out. reliable.c describes the protocol.
 */
#pragma once

#include <sys/queue.h>

#include "base/util.h"

#define ADV_RELIABLE_SLOTS 1024
#define ADV_RELIABLE_WINDOW 768 /* The most datagrams that may be unacknowledged */
#define ADV_RELIABLE_HEADER 24
#define ADV_RELIABLE_LONGEST_HEADER (ADV_RELIABLE_HEADER + ADV_RELIABLE_WINDOW / 8)
#define ADV_RELIABLE_BUFFERS 4096 /* The most that may be on offer */

/* The owner's memory. Its length is never 0. */
struct adv_parcel {
	uint8_t *bytes;
	uint32_t length;
	uint32_t number, end; /* When sent: its number, and the sequence number after its last */
	uint32_t piece_length;
	STAILQ_ENTRY(adv_parcel) link;
};

STAILQ_HEAD(adv_parcels, adv_parcel);

/* A header that has been written, and the bytes of a parcel that follow it, if any. */
struct adv_datagram {
	uint32_t header_length, length;
	const uint8_t *bytes;
	struct adv_parcel *parcel;
};

struct adv_reliable_sender {
	struct adv_parcels parcels; /* Not yet taken back */
	struct adv_parcel *cutting; /* The first with bytes that have never been sent */
	uint32_t cut, parcel_count;
	uint32_t acknowledged, next; /* Sequence numbers: all before the first have arrived */
	uint32_t order;		     /* Of the next transmission */
	uint32_t unasked, in_flight, lost, lost_from;
	uint32_t window, congestion_window, threshold, growth;
	uint32_t recovery_order; /* Losses of what was sent before this are old news */
	uint64_t round_trip, deadline;
	unsigned timeouts; /* In a row */
	uint64_t retransmissions;
	struct adv_piece {
		struct adv_parcel *parcel;
		uint32_t offset, order;
		uint8_t state;
		bool resent;
	} pieces[ADV_RELIABLE_SLOTS];
};

struct adv_reliable_receiver {
	uint32_t next, highest; /* All before the first have arrived; none from the second on */
	uint32_t order, stamp;	/* Of the latest transmission that has arrived */
	bool heard, owes_ack, saw_gap;
	uint32_t capacity;		   /* Of each buffer */
	uint32_t taken, complete, offered; /* Parcel numbers */
	uint32_t marks[ADV_RELIABLE_SLOTS];
	struct adv_parcel *buffers[ADV_RELIABLE_BUFFERS];
};

struct adv_reliable {
	uint32_t payload; /* Of a datagram */
	struct adv_reliable_sender out;
	struct adv_reliable_receiver in;
};

/* Both ends start their numbers at @first. Parcels may be queued and buffers offered from now. */
void adv_reliable_init(struct adv_reliable *reliable, uint32_t capacity, uint32_t first);
/* Before any input or output. @window is how many datagrams the peer can hold. */
void adv_reliable_start(struct adv_reliable *reliable, uint32_t mtu, uint32_t window);

void adv_reliable_send(struct adv_reliable *reliable, struct adv_parcel *parcel);
/* Buffers are filled in the order of offering. The peer must not send more than are offered. */
void adv_reliable_offer(struct adv_reliable *reliable, struct adv_parcel *buffer);

/* Any bytes are safe. Those that make no sense are ignored. */
void adv_reliable_input(struct adv_reliable *reliable, const uint8_t *bytes, size_t length,
			uint64_t now);

/* Returns false if nothing is to be sent until there is more input, or out.deadline has come. */
bool adv_reliable_output(struct adv_reliable *reliable, uint64_t now,
			 uint8_t header[ADV_RELIABLE_LONGEST_HEADER],
			 struct adv_datagram *datagram);

/* The oldest parcel that was sent, if all of it has arrived; and taking that back. */
struct adv_parcel *adv_reliable_delivered(const struct adv_reliable *reliable);
void adv_reliable_take_delivered(struct adv_reliable *reliable);

/* Takes back the oldest buffer if it is full, with its length set. */
struct adv_parcel *adv_reliable_take_arrived(struct adv_reliable *reliable);

/* Ends the output, except for one more acknowledgement if the wire has been seen to lose any. */
void adv_reliable_finish(struct adv_reliable *reliable);
