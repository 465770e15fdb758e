/* The requester's end of a ring: filling records, and acting on what becomes of them. */
#pragma once

#include "base/backoff.h"
#include "device/requester.h"
#include "link/local/share.h"

enum adv_way {
	ADV_WAY_UNDECIDED,
	ADV_WAY_RING,
	ADV_WAY_OFFER,
	ADV_WAY_DIRECT,
	ADV_WAY_GPU_OFFER,
	ADV_WAY_GPU_READ,
};

/* The link's part of a QP. All but the queueing is about the request that is being sent. */
struct adv_sender {
	struct adv_outbound *queued_on;
	TAILQ_ENTRY(adv_sender) queue;
	uint32_t in_ring; /* Records that the responder has not consumed, void ones too */

	uint32_t attempt;
	enum adv_way way;
	bool began;	/* Its first record is out. */
	bool must_copy; /* The next decision is for the ring. */
	bool awaits_direct;
	uint32_t slot;	 /* Of the responder */
	uint32_t offset; /* The ring goes on from here. */
	uint32_t their_epoch, their_pd;
	struct adv_share share;
};

static inline struct adv_sender *adv_sender_of(struct adv_qp *qp)
{
	return (struct adv_sender *)qp->link_state;
}

static inline struct adv_qp *adv_sender_qp(struct adv_sender *sender)
{
	return ADV_CONTAINER(sender, struct adv_qp, link_state);
}

/* Our own account of a record, since the peer can write to the record itself. */
struct adv_shadow {
	struct adv_qp *qp; /* NULL if nothing depends on its fate */
	uint32_t attempt;
	uint32_t data_end;
	struct adv_chunk chunk;
	uint8_t flags;
	uint8_t opcode;
};

struct adv_outbound {
	struct adv_peer peer;
	uint32_t filled, retired; /* Records */
	uint32_t data_filled, data_retired;
	uint32_t refusals;
	TAILQ_HEAD(, adv_sender) queue; /* QPs that have more to send */
	uint32_t queued;

	/* Whether the responder has been stuck at one position, and since when */
	uint32_t stuck_at, urged_at;
	uint64_t stuck_since_ns;
	bool urged;
	struct adv_timer stuck_timer;

	/* These belong to way.c. */
	struct adv_backoff polling_helps;
	uint64_t last_direct_ns, invite_at_ns, stream_until_ns;
	unsigned directs_in_a_row;
	uint32_t stream_retired;
	bool ring_was_faster;
	uint64_t since_trial, trial_bytes;

	struct adv_shadow shadows[ADV_RING_RECORDS];
};

static inline struct adv_outbound *adv_outbound_of(struct adv_peer *peer)
{
	return (struct adv_outbound *)peer;
}

void adv_outbound_init(struct adv_outbound *out);
void adv_outbound_free(struct adv_outbound *out);
/* The peer has gone: fails what it had not consumed. */
void adv_outbound_fail(struct adv_outbound *out);

/* The connection to a slot, made if need be; NULL with *@why if there can be none. */
static inline struct adv_outbound *adv_outbound_to(uint32_t slot, enum adv_reason *why)
{
	struct adv_peer *peer = adv_peer_in_slot[slot];

	return adv_outbound_of(adv_likely(peer) ? peer : adv_peer_reach(slot, why));
}

/* Why a broken connection carries nothing */
static inline enum adv_reason adv_outbound_fate(const struct adv_outbound *out)
{
	return out->peer.is_blamed ? ADV_PEER_FOREIGN : ADV_PEER_EXITED;
}

/* Data is never split at the end of the area, so some of that may be skipped. */
static inline uint32_t adv_outbound_data_start(const struct adv_outbound *out, uint32_t size)
{
	uint32_t at = out->data_filled % ADV_RING_DATA;
	uint32_t end = size < ADV_WIDE_CHUNK ? ADV_RING_DATA / 2 : ADV_RING_DATA;

	return out->data_filled + (at + size > end ? ADV_RING_DATA - at : 0);
}

static inline bool adv_outbound_has_room(const struct adv_outbound *out, uint32_t size)
{
	return out->filled - out->retired < ADV_RING_RECORDS &&
	       adv_outbound_data_start(out, size) + size - out->data_retired <= ADV_RING_DATA;
}

/* With room for it, the record to fill and the place for its data. */
static inline struct adv_record *adv_outbound_record(const struct adv_outbound *out)
{
	return &out->peer.ring->records[out->filled % ADV_RING_RECORDS];
}

static inline struct adv_chunk adv_outbound_chunk(const struct adv_outbound *out, uint32_t offset,
						  uint32_t size)
{
	return (struct adv_chunk){ offset, size,
				   adv_outbound_data_start(out, size) % ADV_RING_DATA };
}

/* Hands over the record, whose payload or data is in place. The caller rings the peer. */
void adv_outbound_publish(struct adv_outbound *out, struct adv_qp *qp,
			  const struct adv_request *request, uint32_t qpn, uint8_t flags,
			  struct adv_chunk chunk);

/* Acts on the records that the responder has consumed. Returns whether there were any. */
bool adv_outbound_retire(struct adv_outbound *out);

/* @qp will get another turn when the ring moves, and at each round of progress. */
void adv_outbound_enqueue(struct adv_outbound *out, struct adv_qp *qp);
void adv_sender_dequeue(struct adv_sender *sender);
void adv_outbound_forget(struct adv_outbound *out, const struct adv_qp *qp);

/* How long the responder has consumed nothing, counted from the first time that anyone asked. */
uint64_t adv_outbound_stuck_ns(struct adv_outbound *out, uint64_t now_ns);
void adv_outbound_chase(struct adv_outbound *out, uint64_t now_ns);
