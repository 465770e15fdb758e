/*
 * One client of the gateway: an RDMA connection and a TCP connection, which live and die together.
 * gateway.c runs the loop, session.c joins and parts the two, and relay.c carries messages across.
 *
 * Nothing is freed from a callback. A session that ends is only marked, and the loop reaps it.
 */
#pragma once

#include "base/backoff.h"
#include "nfs/gateway.h"
#include "nfs/stream.h"

/* Twice the greatest rsize and wsize of Linux's client. */
#define ADV_NFS_MAX_MESSAGE (2 * ADV_MIB)

#define ADV_ENDPOINT_TEXT 80

struct adv_exchange;
struct adv_session;

struct adv_gateway {
	const struct adv_gateway_settings *settings;
	struct adverb_loop *loop;
	int epoll, signals, listener;
	uint64_t next_probe;
	uint64_t next_accept; /* 0 unless a TCP client could not be accepted. */
	uint64_t look_until;  /* 0 unless the loop is looking for more work. */
	struct adv_backoff looking;
	TAILQ_HEAD(adv_sessions, adv_session) sessions, due;
	unsigned session_count, due_count;
	uint64_t admitted, refused;
	struct adverb_rpc_counters of_the_departed;
	/* For adv_gateway_complain(). */
	uint64_t complaint_second;
	unsigned complaints;
};

struct adv_session {
	struct adv_gateway *gateway;
	TAILQ_ENTRY(adv_session) link, due_link;
	bool is_due, ended;
	char name[ADV_ENDPOINT_TEXT];

	const struct addrinfo *server; /* The address that is being tried, or that answered. */
	bool joined;
	struct adverb_conn *request; /* An RDMA client's, until the server has answered. */
	struct adverb_rpc *rpc;
	struct adverb_request probe;
	bool probing;
	uint64_t busy_ns; /* When it last made a call, or was done with one. */

	/* Calls that came by TCP and are not yet answered there. */
	unsigned tcp_calls;
	TAILQ_HEAD(, adv_exchange) exchanges;
	struct adv_stream stream;
};

/* gateway.c */

ADV_PRINTF(1, 2) void adv_gateway_say(const char *format, ...);

/* For what a peer can make happen over and over: says only so much each second. */
ADV_PRINTF(2, 3) void adv_gateway_complain(struct adv_gateway *gateway, const char *format, ...);

uint16_t adv_host_and_port(const void *address, char host[NI_MAXHOST]);
void adv_endpoint_text(const void *address, char text[ADV_ENDPOINT_TEXT]);
void adv_add_counters(struct adverb_rpc_counters *total, const struct adverb_rpc *rpc);

/* session.c */

/* Takes an admitted client: an RDMA @request, or else the TCP socket @fd. */
void adv_session_start(struct adv_gateway *gateway, const char *name, struct adverb_conn *request,
		       int fd);
void adv_session_notice(struct adv_session *session, uint32_t epoll_events);

/* Has the loop call adv_session_serve(), which may free the session. */
void adv_session_wake(struct adv_session *session);
void adv_session_serve(struct adv_session *session);

/* Finds out whether the RDMA peer is still there. */
void adv_session_probe(struct adv_session *session);

/* With @why NULL, a peer has simply left. */
void adv_session_end(struct adv_session *session, const char *why, int error);

/* Returns a socket for the server, or -errno. */
int adv_open_onward_socket(int family, bool reserved_port);

/* relay.c */

void adv_relay_rdma_call(struct adverb_rpc_request *request, void *session);

/* Moves what it can in both directions. Returns true if there is more to do at once. */
bool adv_relay(struct adv_session *session);

/* Whether a call of the client's is with the server. */
bool adv_relay_awaits_server(const struct adv_session *session);

/* For adv_session_end(). */
const char *adv_why_tcp_ended(int error);

/* Once the RDMA connection is closed. */
void adv_relay_forget(struct adv_session *session);
