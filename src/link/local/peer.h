/*
 * Connections to other processes, and to this one. Setting one up never blocks: a requester may
 * fill its ring at once, and the responder finds the requests when it next runs.
 */
#pragma once

#include <sys/queue.h>

#include "device/engine.h"
#include "link/local/shared.h"

enum adv_role {
	ADV_REQUESTER,
	ADV_RESPONDER,
};

/* It starts an adv_outbound or an adv_inbound. Only its hang-up frees it. */
struct adv_peer {
	LIST_ENTRY(adv_peer) all;
	struct adv_ring *ring;		 /* A responder has none until the hello. */
	struct adv_directory *directory; /* NULL until the hello */
	struct adv_side *ours, *theirs;
	uint32_t slot;
	uint32_t rung;
	uint32_t ring_copies; /* For adv_pace_start() */
	pid_t pid;
	enum adv_role role;
	bool hung_up;	 /* Its ring is being drained for the last time. */
	bool broken;	 /* It is being hung up, and its memory is not looked at. */
	bool owed_hello; /* Ours waits to be sent, and nothing may go before it. */
	int ring_fd;	 /* A requester's, until its hello has gone */
	struct adv_watch watch;

	/* These belong to direct.c and share.c. */
	bool can_reach;
	void *guard;
	uint32_t copies;
	uint64_t fenced_copy;
	const void *job_owner; /* The copy that waits for our job */

	struct adv_cuda_shared *lane;
};

LIST_HEAD(adv_peer_list, adv_peer);
extern struct adv_peer_list adv_peers[2];	     /* By our role */
extern struct adv_peer *adv_peer_in_slot[ADV_SLOTS]; /* Where we are the requester */

/* Takes a free slot and listens on it. Returns the slot. */
int adv_peers_open(void);
/* In a fork child: drops everything without telling anyone. */
void adv_peers_forget(void);
/* Accepts the connections and reads the hellos that have arrived. */
void adv_peers_catch_up(void);

/* Returns 0, -ECONNREFUSED if the slot is empty, or another error that it has explained. */
ADV_NOINLINE int adv_peer_connect(uint32_t slot);

ADV_NOINLINE void adv_peer_knock(struct adv_peer *peer, enum adv_knock knock);
/* Its memory makes no sense. */
ADV_COLD void adv_peer_distrust(struct adv_peer *peer, const char *what);

/* Call it after publishing anything that the peer must act on. */
static inline void adv_peer_ring(struct adv_peer *peer)
{
	/* Without a directory yet, the peer is rung when its hello comes. */
	if (adv_likely(peer->directory) && adv_bell_ring(&peer->directory->bell, &peer->rung))
		adv_peer_knock(peer, ADV_KNOCK_WAKE);
}
