/* The carrier for libadverb: requests on the walk's buffer, or messages in the library's own. */
#include "library.h"

#include <string.h>

#define MESSAGE_BYTES (4 * ADV_MIB) /* In all of one direction's buffers */

static struct adverb_loop *loop;
static struct adverb_conn *conn;
static struct adverb_region *region;
static struct adverb_request requests[MOST_DEPTH], receives[RECEIVES];

static struct {
	uint64_t address;
	uint32_t key;
} remote;

static void completed(struct adverb_request *request, int error)
{
	(void)request;
	MUST(error);
	end.completed++;
}

static void received(struct adverb_request *request, int error)
{
	MUST(error);
	end.received++;
	MUST(adverb_post(conn, request));
}

static void read_behind_writes(void)
{
	static struct adverb_request read;

	read = requests[0];
	read.operation = ADVERB_READ;
	read.spans[0].length = 1;
	MUST(adverb_post(conn, &read));
}

static void prepare_requests(void)
{
	const enum adverb_operation operations[] = {
		[SEND] = ADVERB_SEND, [WRITE] = ADVERB_WRITE, [READ] = ADVERB_READ
	};

	REQUIRE(plan.operation <= READ && !plan.cold);
	MUST(adverb_region_new(conn, end.buffer, end.buffer_size,
			       ADVERB_SEND_SOURCE | ADVERB_RECEIVE_TARGET | ADVERB_READ_SINK |
				       ADVERB_REMOTE_READ | ADVERB_REMOTE_WRITE,
			       &region));
	MUST(adverb_region_key(region, &remote.key));
	remote.address = (uintptr_t)end.buffer;
	exchange(&remote, sizeof(remote));
	for (unsigned i = 0; i < MOST_DEPTH; i++)
		requests[i] = (struct adverb_request){ .operation = operations[plan.operation],
						       .span_count = 1,
						       .spans = { { source_of(0), 0, region } },
						       .remote_address = remote.address,
						       .remote_key = remote.key,
						       .done = completed };
	if (plan.operation == WRITE) /* The link is not known here. */
		end.read_behind_writes = read_behind_writes;
	for (unsigned i = 0; i < RECEIVES; i++) {
		receives[i] =
			(struct adverb_request){ .operation = ADVERB_RECEIVE,
						 .span_count = 1,
						 .spans = { { end.buffer, plan.largest, region } },
						 .done = received };
		MUST(adverb_post(conn, &receives[i]));
	}
}

/* Untouched pages are all the same page of zeros, which would flatter the caches. */
static void touch_messages(void)
{
	void *buffers[MOST_DEPTH];
	unsigned count = 0;

	while (count < MOST_DEPTH && adverb_reserve(conn, 0, &buffers[count]) == 0)
		memset(buffers[count++], 1, plan.largest);
	while (count)
		adverb_release(conn, buffers[--count]);
}

void carrier_connect(void)
{
	struct adverb_options options = { .receive_depth = RECEIVES };

	if (plan.operation == MESSAGE)
		options = (struct adverb_options){
			.message_size = plan.largest,
			.message_count =
				ADV_MIN(ADV_MAX(MESSAGE_BYTES / plan.largest, 8), MOST_DEPTH),
			.datagrams = plan.ud,
		};
	MUST(adverb_loop_new(&loop));
	if (end.is_server) {
		conn = await_request(loop);
		MUST(adverb_accept(conn, &options));
	} else {
		MUST(adverb_connect(loop, plan.host, ntohs(meet_at(0).sin_port), &options, &conn));
	}
	MUST(adverb_established(conn, ADVERB_FOREVER));
	if (plan.operation == MESSAGE)
		touch_messages();
	else
		prepare_requests();
}

void carrier_post(uint64_t nth, size_t size)
{
	struct adverb_request *request = &requests[nth % MOST_DEPTH];
	void *buffer;

	if (plan.operation == MESSAGE) {
		MUST(adverb_reserve(conn, ADVERB_FOREVER, &buffer));
		MUST(adverb_send(conn, buffer, size));
		end.completed++;
	} else {
		request->spans[0].length = size;
		MUST(adverb_post(conn, request));
	}
}

void carrier_progress(bool sleep)
{
	size_t length;
	void *buffer;

	if (sleep)
		adverb_wait(loop, ADVERB_FOREVER);
	else
		adverb_poll(loop, MOST_DEPTH);
	while (plan.operation == MESSAGE && adverb_receive(conn, 0, &buffer, &length) == 0) {
		end.received++;
		adverb_release(conn, buffer);
	}
}
