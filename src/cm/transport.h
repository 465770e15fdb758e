/*
 * What the connection manager needs from a link: a share in the host's ports, and a way to exchange
 * messages. The messages are IB CM's, decoded, so that a link may carry them in any form.
 *
 * A transport delivers a peer's messages once and in order, or reports the peer lost; resending and
 * its timeouts are the transport's own business. Every call, both ways, holds the device lock, and
 * none blocks.
 */
#pragma once

#include "cm/cm.h"

enum adv_cm_kind {
	ADV_CM_REQ,
	ADV_CM_REP,
	ADV_CM_RTU,
	ADV_CM_REJ,
	ADV_CM_DREQ,
	ADV_CM_DREP,
	ADV_CM_SIDR_REQ,
	ADV_CM_SIDR_REP,
	ADV_CM_KINDS,
};

/* Fixed-width and without padding, so that a link on one host can send it as it is. */
struct adv_cm_message {
	uint32_t from, to; /* Handles; @to is 0 until the sender has learned it. */
	uint32_t psn;	   /* REQ, REP: the first that the sender's QP will send */
	uint16_t kind;
	uint16_t status; /* REJ, SIDR_REP */

	/* Requests only */
	uint32_t space;
	uint16_t qp_type; /* The sender's */
	uint8_t traffic_class, ack_timeout;
	union adv_cm_address source, destination;

	struct adv_cm_params params;
};

/* Where some ids have their other ends. The transport embeds it in its own state. */
struct adv_cm_peer {
	const struct adv_cm_transport *transport;
	TAILQ_HEAD(, adv_cm_id) ids;
};

struct adv_cm_transport {
	/* An ephemeral port, in every space, that no other id on this host has been given. */
	int (*take_port)(uint16_t *port);
	void (*return_port)(uint16_t port);

	/* Keeps other processes from conflicting bindings, or gives adv_cm_conflict()'s error. */
	int (*claim)(const struct adv_cm_binding *binding, struct adv_cm_claim **claim);
	int (*listen)(struct adv_cm_claim *claim);
	void (*release)(struct adv_cm_claim *claim);

	/*
	 * Finds where to send a request. -ECONNREFUSED: nobody listens. -EACCES, -ETIMEDOUT: the
	 * listener cannot be reached. It may first deliver messages for other ids.
	 */
	int (*reach)(enum rdma_port_space space, const union adv_cm_address *destination,
		     struct adv_cm_peer **peer);
	/* Never calls back: a failure shows later, as adv_cm_peer_lost(). */
	void (*send)(struct adv_cm_peer *peer, const struct adv_cm_message *message);
	/* No id refers to @peer any longer. What has been sent must still be delivered. */
	void (*unused)(struct adv_cm_peer *peer);
};

/* @message is untrusted. Gives -EPROTO if no correct peer could have sent it. */
int adv_cm_receive(struct adv_cm_peer *peer, const struct adv_cm_message *message);

/* Detaches every id from @peer. @error is 0 if the peer went away, or why it cannot be reached. */
void adv_cm_peer_lost(struct adv_cm_peer *peer, int error);

/* 0 if two bindings of one port can stand together, or else the error that Linux gives. */
int adv_cm_conflict(const struct adv_cm_binding *a, const struct adv_cm_binding *b);
