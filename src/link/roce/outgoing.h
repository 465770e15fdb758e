/* The requester of a connection: it cuts requests into packets, and sees them through. */
#pragma once

#include "link/roce/connection.h"

/* The QP has entered RTS. */
void adv_outgoing_start(struct adv_connection *connection);
/* Sends what the window allows, up to a budget. Returns true if the budget stopped it. */
bool adv_outgoing_send(struct adv_connection *connection, uint64_t now_ns);

static inline uint32_t adv_outgoing_in_flight(const struct adv_outgoing *out)
{
	return adv_psn_distance(out->acked, out->cursor);
}

/* Whether the responder answers it with a packet of its own, which no ACK can stand in for. */
static inline bool adv_request_is_answered(const struct adv_request *request)
{
	return adv_request_has(request, ADV_FETCHES | ADV_IS_ATOMIC);
}

/* The rest is in recovery.c. Whether a response that should precede @packet has yet to come. */
bool adv_outgoing_is_early(const struct adv_connection *connection,
			   const struct adv_packet *packet);
/* After any of these there may be more to send. */
void adv_outgoing_response(struct adv_connection *connection, const struct adv_packet *packet,
			   uint64_t now_ns);
void adv_outgoing_timed_out(struct adv_connection *connection, uint64_t now_ns);
/* Completes the requests that are wholly acknowledged. */
void adv_outgoing_retire(struct adv_connection *connection);
