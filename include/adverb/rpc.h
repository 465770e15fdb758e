/*
 * libadverb-rpc: RPC-over-RDMA version 1 (RFC 8166, 8167 and 8797), on libadverb.
 *
 * There are two ways in: transports for libtirpc, at the end of this file; and asynchronous calls
 * with direct data placement. See libadverb-rpc(7), and link with `pkg-config adverb-rpc`.
 *
 * Messages  are whole ONC RPC messages in XDR, from the XID on. The caller chooses XIDs.
 * Errors    are -errno. adverb_why() has a sentence only for those that come from libadverb.
 * Timeouts  are as in libadverb: 0 does not wait, and gives -EAGAIN.
 * Threads   A connection belongs to the thread of its loop.
 * Callbacks run in the loop, and in any call here that is given the connection, a call or a
 *           request. They may make any call, except one that runs or frees the loop.
 */
#pragma once

#include <adverb/adverb.h>
#include <rpc/rpc.h>

#ifdef __cplusplus
extern "C" {
#endif

struct adverb_rpc;
struct adverb_rpc_request;

/* Connections */

#define ADVERB_RPC_MAX_CREDITS 512

/* Zero is the default for each field. */
struct adverb_rpc_options {
	unsigned credits;	   /* Calls from client to server that can be under way. 32 */
	unsigned backward_credits; /* From server to client; those go inline only. None */
	size_t inline_size;	   /* Of a Send: a multiple of 1 KiB, up to 256 KiB. 4 KiB */
	size_t max_message;	   /* A longer call is refused; with libtirpc, reply too. 2 MiB */
	bool no_remote_invalidation;

	/* Needed to take calls. The callee answers each request, now or later, in any order. */
	void (*called)(struct adverb_rpc_request *request, void *context);
	/* Each may be NULL. By ended(), every call and reply is done. Close the connection. */
	void (*established)(struct adverb_rpc *rpc, void *context);
	void (*ended)(struct adverb_rpc *rpc, int error, void *context);
	void *context;
};

struct adverb_rpc_counters {
	uint64_t calls_sent, calls_received;
	uint64_t long_calls, long_replies; /* Those that went whole in a chunk */
	uint64_t direct_bytes;		   /* In all other chunks */
	uint64_t exposed;		   /* Segments that this end opened to the peer */
	uint64_t remote_invalidations;	   /* Asked of the peer, or done by it */
	uint64_t errors;		   /* RDMA_ERRORs, sent or received */
	uint64_t discarded;		   /* Messages that were malformed or answered no call */
};

struct adverb_rpc_info {
	/* What the ends have agreed, once the connection is established. Sizes include headers. */
	size_t send_size, receive_size;
	bool remote_invalidation; /* The server may invalidate a key with its reply */
	struct adverb_rpc_counters counters;
	char why[256]; /* A sentence, once the connection has ended. */
};

/* Starts to connect, as the client. Calls may be made at once. @options may be NULL. */
int adverb_rpc_connect(struct adverb_loop *loop, const char *host, uint16_t port,
		       const struct adverb_rpc_options *options, struct adverb_rpc **rpc);

/* Becomes the server on a request from adverb_listen(). Takes @conn, even when it fails. */
int adverb_rpc_accept(struct adverb_loop *loop, struct adverb_conn *conn,
		      const struct adverb_rpc_options *options, struct adverb_rpc **rpc);

/* Runs the loop until the connection is established. Returns 0, -ETIMEDOUT or why it has ended. */
int adverb_rpc_established(struct adverb_rpc *rpc, int timeout_ms);

/* Lives as long as @rpc. */
const struct adverb_rpc_info *adverb_rpc_info(const struct adverb_rpc *rpc);

/* For adverb_conn_info() and adverb_region_new(). NULL once the connection has ended. */
struct adverb_conn *adverb_rpc_conn(const struct adverb_rpc *rpc);

/*
 * Disconnects. Before it returns, every key is dead, and each call and reply that remained is done,
 * with -ECANCELED. Requests, buffers and the replies that calls hold go with it. @rpc may be NULL.
 */
void adverb_rpc_close(struct adverb_rpc *rpc);

/* Messages */

#define ADVERB_RPC_MAX_PIECES 64
#define ADVERB_RPC_MAX_RESULTS 16

/*
 * A message is given as pieces, which the CPU must be able to read. One that has no region is
 * registered for the one RPC, unless it is sent inline. A reply's regions need ADVERB_SEND_SOURCE.
 */
struct adverb_rpc_piece {
	struct adverb_span span;
	/*
	 * It is the bytes of one opaque, after its length and without its padding, and the
	 * program's upper-layer binding lets it be placed directly. The library pads it if it stays
	 * in line.
	 */
	bool direct;
};

/* Registered memory for pieces and results. The connection keeps some for reuse. */
struct adverb_rpc_buffer {
	struct adverb_span span; /* At least as long as was asked */
};

/* Once the connection is established. The contents are whatever this connection left there. */
int adverb_rpc_buffer_new(struct adverb_rpc *rpc, size_t size, struct adverb_rpc_buffer **buffer);

/* @buffer may be NULL. */
void adverb_rpc_buffer_free(struct adverb_rpc_buffer *buffer);

/* Making calls */

struct adverb_rpc_result {
	struct adverb_span room; /* If it is empty, the result comes inline */
	size_t length;		 /* How much the server placed */
};

/* The caller's memory. It and all that it points to are the library's from the call to done(). */
struct adverb_rpc_call {
	const struct adverb_rpc_piece *pieces; /* The first holds at least the XID and direction */
	unsigned piece_count;
	struct adverb_rpc_result *results; /* For the reply's direct pieces, in order */
	unsigned result_count;
	size_t max_reply; /* The most that the reply can hold, besides those */

	/*
	 * Called once, whatever happens, and only when the peer can reach none of the call's
	 * memory. May be NULL, for adverb_rpc_wait(). Besides the error that ended the connection:
	 *   -EREMOTEIO        ERR_CHUNK: the call was too long, or its reply, or there is no reply
	 *   -EPROTONOSUPPORT  ERR_VERS
	 *   -EBADMSG          the reply does not match the chunks that were offered
	 *   -EEXIST           another call with this XID is under way
	 *   -EMSGSIZE         too many pieces for a header, or too long a backward call
	 */
	void (*done)(struct adverb_rpc_call *call, int error);
	void *context;

	/* After success: the reply, less what was placed and its padding. */
	void *reply;
	size_t reply_length;

	struct { /* The library's own. */
		struct adverb_rpc *rpc;
		struct adverb_rpc_call *next;
		void *ticket;
		int status;
	} internal;
};

/* Sends a call, or queues it until there is a credit. If it fails, done() is not called. */
int adverb_rpc_call(struct adverb_rpc *rpc, struct adverb_rpc_call *call);

/*
 * Runs the loop until @call is done, and returns its error. The protocol cannot withdraw a call or
 * regain its credit, so a wait that runs out ends the connection, with -ETIMEDOUT. The connection
 * must not be closed meanwhile.
 */
int adverb_rpc_wait(struct adverb_rpc_call *call, int timeout_ms);

/* Gives back the reply of a call that succeeded. Until then it keeps one credit in use. */
void adverb_rpc_release(struct adverb_rpc_call *call);

/* Answering calls */

struct adverb_rpc_extent {
	uint32_t position, length;
};

/* The library's memory, until the reply is done or the request is refused. */
struct adverb_rpc_request {
	struct adverb_rpc *rpc;
	struct adverb_span message; /* The whole call. Read chunks have landed in their places */
	const struct adverb_rpc_extent *arguments; /* Those places; a length may count padding */
	unsigned argument_count;
	unsigned result_count; /* How many of the reply's direct pieces have a Write chunk */
};

/*
 * Answers @request. The pieces' bytes are the library's until done(), which may be NULL, and which
 * is called once, whatever happens. -EMSGSIZE: the client left too little room, and gets ERR_CHUNK.
 */
void adverb_rpc_reply(struct adverb_rpc_request *request, const struct adverb_rpc_piece *pieces,
		      unsigned count, void (*done)(void *context, int error), void *context);

/* Answers ERR_CHUNK: there will be no reply. That returns the client's credit. */
void adverb_rpc_refuse(struct adverb_rpc_request *request);

/*
 * Transports for libtirpc
 *
 * They know no upper-layer binding, so a message that does not fit inline goes whole in a chunk.
 * Of @options, which may be NULL, they use only the credits, sizes and invalidation.
 */

/*
 * In place of clnt_create(3); on failure, returns NULL and sets rpc_createerr. After a timeout or a
 * lost connection, the next call connects again. No call is ever sent twice.
 */
CLIENT *adverb_clnt_create(const char *host, uint16_t port, rpcprog_t program, rpcvers_t version,
			   const struct adverb_rpc_options *options);

/*
 * In place of svc_create(3): serves @program in svc_run(3), on @host (NULL for every address) and
 * @port (0 for a free one; see xp_port). rpcbind is not told. On failure, returns NULL and sets
 * errno.
 */
SVCXPRT *adverb_svc_create(void (*dispatch)(struct svc_req *, SVCXPRT *), rpcprog_t program,
			   rpcvers_t version, const char *host, uint16_t port,
			   const struct adverb_rpc_options *options);

#ifdef __cplusplus
}
#endif
