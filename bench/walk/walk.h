/*
 * A walk times one kind of traffic between a client and a server, at one size after another.
 *
 * walk.c has the processes, the loops and the clock. Each program links it with one carrier, which
 * moves the messages, so adverb0 and its peers are driven by the same code.
 */
#pragma once

#include <netinet/in.h>
#include <stdatomic.h>
#include <stdbool.h>

#include "../program.h"
#include "base/util.h"

#define MOST_DEPTH 128
#define RECEIVES 512 /* That an end keeps posted */

enum operation {
	SEND,
	WRITE,
	READ,
	ATOMIC,
	MESSAGE,      /* One of libadverb's, in its own buffers */
	WINDOW,	      /* Expose a chunk and invalidate it, with no call... */
	REGISTRATION, /* ...and the same for memory that has no region */
};

/* The words of the command line. bench/README.md explains them. */
struct plan {
	enum operation operation;
	bool echo, uc, ud, wr, srq, is_inline, tcp, file, cold, events, polled, threads;
	size_t depth, qps, pairs, largest, milliseconds;
	const char *host, *net;
};

/* This thread's end of the traffic */
struct end {
	bool is_server;
	char *buffer;
	size_t buffer_size;
	uint64_t completed, received; /* The carrier counts them. */
	bool only_sleeps;	      /* Set by a carrier that cannot poll */
	/* Posts one on the next QP. Set if WRITEs may complete before they are placed, as on iWARP
	 */
	void (*read_behind_writes)(void);
};

extern struct plan plan;
extern _Thread_local struct end end;

size_t current_size(void);
/* Where in a buffer the @nth message is. There is room for the largest from there. */
size_t offset_of(uint64_t nth);
/* Gives @size bytes to the other end, and replaces them with its own. */
void exchange(void *bytes, size_t size);
/* The server's address, once it has said its port; the client passes 0. */
struct sockaddr_in meet_at(uint16_t port);

/* What the @nth message is sent from, or read into. An echo has a half of the buffer for that. */
static inline char *source_of(uint64_t nth)
{
	return end.buffer + (plan.echo ? end.buffer_size / 2 : 0) + offset_of(nth);
}

/* The carrier */

void carrier_connect(void);
void carrier_post(uint64_t nth, size_t size);
/* Counts what has happened, and replaces receives. With @sleep, it waits for something. */
void carrier_progress(bool sleep);
