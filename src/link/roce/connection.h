/*
 * A connected QP whose peer is on another host. With outgoing.c and incoming.c this is the protocol
 * core: packets and the time come in, packets go to the outbox, and nothing here does I/O.
 */
#pragma once

#include "device/qp.h"
#include "link/roce/packet.h"
#include "link/roce/window.h"

/* The requester. In PSN order, acked <= cursor <= frontier. */
struct adv_outgoing {
	bool started;
	uint32_t attempt;  /* The send queue's, when the cursor was last set */
	uint32_t acked;	   /* The oldest PSN that is not acknowledged */
	uint32_t cursor;   /* The next to send */
	uint32_t frontier; /* The first that has never been sent */
	uint32_t fetches;  /* Requests in flight that need a response of their own */
	uint32_t unasked;  /* Packets since the last that asked for an ACK */

	struct adv_window window;
	bool window_was_full;
	bool recovering; /* Until all that was in flight at the last loss is acknowledged */
	uint32_t recovery_end;
	uint64_t resent_ns;	/* When a gap at acked was last acted on, or 0 */
	uint32_t gaps_acted_on; /* Since anything was acknowledged */
	uint32_t timed_psn;
	uint64_t timed_ns; /* When that was sent, or 0 if no packet is being timed */

	uint64_t heard_ns, timeout_at_ns;
	enum {
		ADV_PSNS_UNPROVEN,
		ADV_PSNS_AGREE,
		ADV_PSNS_DIFFER, /* The peer's ACKs say that it expects peer_psn. */
	} psns;
	uint32_t peer_psn;
};

struct adv_atomic_record {
	uint32_t psn;
	uint64_t original;
};

/* The responder */
struct adv_incoming_packets {
	struct adv_request message; /* The one that has begun and not ended */
	bool in_message;
	uint32_t offset, msn;

	bool in_gap; /* A NAK has been sent for the expected packet. */
	uint32_t last_psn_in_gap;
	uint8_t last_word; /* The NAK that ended the connection, or 0 */
	uint32_t last_word_psn;
	uint32_t unacknowledged;
	bool owes_ack;
	uint64_t ran_ns; /* When the latest new packet came */

	/* While a long READ or a FLUSH is being answered, new requests are dropped. */
	struct adv_request read;
	bool reading, read_is_duplicate, dropped_some;
	uint32_t read_offset;
	struct adv_flush flush;

	uint32_t atomics_run;
	struct adv_atomic_record atomics[ADV_MAX_READ_DEPTH];
};

/* sorting.h */
struct adv_sorting {
	bool may_sort, peer_sorts;
	uint32_t cuts; /* Batches that a change of length has ended */
};

/* The requests, or the responses, that early.h holds, in PSN order */
struct adv_early_queue {
	struct adv_early_packet *first, *latest;
	uint32_t count;
};

struct adv_connection {
	struct adv_qp *qp;
	struct adv_route route;
	enum adv_service service;
	struct adv_outgoing out;
	struct adv_incoming_packets in;
	struct adv_sorting sorting;
	struct adv_early_queue early[2];

	/* The rest belongs to connection.c. */
	bool is_due, is_timed;
	TAILQ_ENTRY(adv_connection) due, timed;
	uint32_t burst; /* Posts since nothing was in flight */
	uint32_t quick_replies;
};

static inline unsigned adv_connection_mtu_shift(const struct adv_connection *connection)
{
	return adv_mtu_shift(connection->qp->attr.path_mtu);
}

/* The payload that is fetched from memory at a time. A READ asks for this much at a time. */
#define ADV_SPAN (64 * ADV_KIB)
/* For a span that cannot be sent from where it is */
extern uint8_t adv_spare_span[ADV_SPAN];

/* connection.c. The first three are as in struct adv_wire. */
int adv_connection_open(struct adv_qp *qp, const struct adv_route *route);
void adv_connection_changed(struct adv_qp *qp);
void adv_connection_close(struct adv_qp *qp);
/* With @may_defer, the caller promises to call adv_connections_work() soon. */
void adv_connection_posted(struct adv_connection *connection, bool may_defer, uint64_t now_ns);
/* @packet may be several middle packets that have been joined. */
void adv_connection_input(struct adv_connection *connection, const struct adv_packet *packet,
			  uint64_t now_ns);
/* Whether @packet is the middle packet that is expected, and is bound for memory whose copies are
 * costly. */
bool adv_connection_wants_joined(const struct adv_connection *connection,
				 const struct adv_packet *packet);
/* Sends what is due, and acts on timeouts. Returns whether there was anything to do. */
bool adv_connections_work(bool may_defer, uint64_t now_ns);
uint64_t adv_connections_deadline_ns(void);
void adv_connections_forget(void);
