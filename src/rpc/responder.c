/*
 * Answers calls. A call's Read chunks are fetched straight to their places in one buffer, and the
 * user sees it whole. The reply goes as one chain: its RDMA Writes, and then the Send, which cannot
 * overtake them. Everything is checked before anything is posted, so a client that left too little
 * room gets ERR_CHUNK and keeps its connection.
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/sys.h"
#include "rpc/assembly.h"
#include "rpc/connection.h"

struct job {
	struct adv_rpc_slot slot;
	struct adverb_rpc_request request;
	struct adverb_rpc_extent arguments[ADV_RPC_MAX_SEGMENTS];
	/* READs and then WRITEs. The array only grows. */
	struct adverb_request *transfers;
	unsigned transfer_count, transfer_room;
	/* While WRITEs use the reply's pieces. */
	bool writing;
	void (*done)(void *context, int error);
	void *context;
};

static struct job *job_of(struct adv_rpc_slot *slot)
{
	return ADV_CONTAINER(slot, struct job, slot);
}

/* Transfers */

static int start_transfers(struct job *job, unsigned most)
{
	job->transfer_count = 0;
	if (most <= job->transfer_room)
		return 0;
	free(job->transfers);
	job->transfers = calloc(most, sizeof(*job->transfers));
	job->transfer_room = job->transfers ? most : 0;
	return job->transfers ? 0 : -ENOMEM;
}

/* One span each, which is all that an iWARP READ may have. */
static void add_transfer(struct job *job, enum adverb_operation operation, struct adverb_span local,
			 uint32_t key, uint64_t address)
{
	struct adverb_request *transfer = &job->transfers[job->transfer_count++];

	*transfer = (struct adverb_request){ .operation = operation,
					     .span_count = 1,
					     .spans[0] = local,
					     .remote_key = key,
					     .remote_address = address };
	if (transfer > job->transfers)
		transfer[-1].next = transfer;
}

/* Finishing */

static void stop_writing(struct job *job, int error)
{
	job->writing = false;
	TAILQ_REMOVE(&job->slot.rpc->responder.active, &job->slot, link);
	adv_rpc_drop_regions(&job->slot);
	if (job->done)
		job->done(job->context, error);
}

static void sent(struct adverb_request *send, int error)
{
	struct job *job = job_of(send->context);
	struct adverb_rpc *rpc = job->slot.rpc;

	if (error || rpc->error)
		return;
	adv_rpc_hold(rpc);
	if (job->writing)
		stop_writing(job, 0);
	adv_rpc_free_slot(&rpc->responder, &job->slot);
	adv_rpc_resume(rpc);
	adv_rpc_let_go(rpc);
}

void adv_rpc_fail_replies(struct adverb_rpc *rpc)
{
	while (!TAILQ_EMPTY(&rpc->responder.active))
		stop_writing(job_of(TAILQ_FIRST(&rpc->responder.active)), rpc->error);
}

/* The version stays the call's (RFC 8166, 4.5). */
static void send_error(struct job *job, enum adv_rpc_error error)
{
	struct adv_rpc_slot *slot = &job->slot;

	slot->header.type = ADV_RDMA_ERROR;
	slot->header.error = error;
	slot->rpc->info.counters.errors++;
	adv_rpc_fill_send(slot, NULL);
	adv_rpc_post(slot->rpc, &slot->send);
}

/* A client fails a call that gets ERR_CHUNK, and repeats one whose connection is lost. */
static void give_up(struct job *job, int error)
{
	if (adv_is_shortage(error))
		adv_rpc_end(job->slot.rpc, error, "Out of memory for a call or its reply.");
	else
		send_error(job, ADV_ERR_CHUNK);
}

void adverb_rpc_refuse(struct adverb_rpc_request *request)
{
	send_error(ADV_CONTAINER(request, struct job, request), ADV_ERR_CHUNK);
}

/* Replies */

/* The next byte to be written in a chunk. */
struct cursor {
	const struct adv_rpc_segment *segment;
	uint32_t used;
};

static int write_span(struct job *job, struct cursor *cursor, struct adverb_span span)
{
	int error = span.region || !span.length
			    ? 0
			    : adv_rpc_add_region(&job->slot, &span, ADVERB_SEND_SOURCE);

	while (!error && span.length) {
		while (cursor->used == cursor->segment->length)
			*cursor = (struct cursor){ cursor->segment + 1 };

		struct adverb_span part = span;

		part.length = ADV_MIN(span.length, cursor->segment->length - cursor->used);
		add_transfer(job, ADVERB_WRITE, part, cursor->segment->handle,
			     cursor->segment->offset + cursor->used);
		cursor->used += part.length;
		span.address = (char *)span.address + part.length;
		span.length -= part.length;
	}
	return error;
}

/* Makes the chunk report @length bytes, if it can hold them. */
static int open_chunk(struct job *job, struct adv_rpc_chunk chunk, uint64_t length,
		      struct cursor *cursor)
{
	struct adv_rpc_header *header = &job->slot.header;

	if (length > adv_rpc_chunk_length(header, chunk))
		return -EMSGSIZE;
	adv_rpc_chunk_fill(header, chunk, length);
	*cursor = (struct cursor){ &header->segments[chunk.first] };
	return 0;
}

/* Direct pieces take the Write chunks in order, unpadded. An empty chunk means inline (4.3.2). */
static int write_results(struct job *job, struct adv_rpc_message *message)
{
	struct adv_rpc_header *header = &job->slot.header;
	uint32_t taken = 0;
	int error = 0;

	for (unsigned i = 0; !error && i < message->count && taken < header->write_count; i++) {
		const struct adverb_rpc_piece *piece = &message->pieces[i];
		struct cursor cursor;

		if (!piece->direct || header->writes[taken++].count == 0)
			continue;
		message->reduced |= UINT64_C(1) << i;
		job->slot.rpc->info.counters.direct_bytes += piece->span.length;
		error = open_chunk(job, header->writes[taken - 1], piece->span.length, &cursor)
				?: write_span(job, &cursor, piece->span);
	}
	while (taken < header->write_count)
		adv_rpc_chunk_fill(header, header->writes[taken++], 0);
	return error;
}

/* The Reply chunk holds an XDR stream, so padding belongs in it (3.5.3). */
static int write_long_reply(struct job *job, const struct adv_rpc_message *message)
{
	struct adv_rpc_header *header = &job->slot.header;
	struct adverb_rpc *rpc = job->slot.rpc;
	struct adverb_span padding = rpc->zeros;
	struct cursor cursor;

	if (adv_rpc_header_size(header) > rpc->info.send_size)
		return -EMSGSIZE;

	int error = open_chunk(job, header->reply, adv_rpc_stream_length(message), &cursor);

	for (unsigned i = 0; !error && i < message->count; i++) {
		if (adv_rpc_is_reduced(message, i))
			continue;
		padding.length = adv_rpc_padding(&message->pieces[i]);
		error = write_span(job, &cursor, message->pieces[i].span)
				?: write_span(job, &cursor, padding);
	}
	header->type = ADV_RDMA_NOMSG;
	rpc->info.counters.long_replies += !error;
	return error;
}

/*
 * As Linux does, invalidates only a call's sole key. Among several, one may serve other calls too:
 * Linux's client has a single one for the padding of all its Write chunks.
 */
static void invalidate_if_agreed(struct adv_rpc_slot *slot)
{
	const struct adv_rpc_header *header = &slot->header;

	if (!slot->rpc->info.remote_invalidation || header->segment_count == 0)
		return;
	for (uint32_t i = 1; i < header->segment_count; i++)
		if (header->segments[i].handle != header->segments[0].handle)
			return;
	slot->send.operation = ADVERB_SEND_INVALIDATE;
	slot->send.remote_key = header->segments[0].handle;
	slot->rpc->info.counters.remote_invalidations++;
}

static int compose(struct job *job, struct adv_rpc_message *message)
{
	struct adv_rpc_header *header = &job->slot.header;

	if (!adv_rpc_is_well_formed(message) ||
	    adv_rpc_xid(message->pieces[0].span.address) != header->xid)
		return -EINVAL;
	header->type = ADV_RDMA_MSG;
	header->reads.count = 0;

	/* A WRITE ends where a segment, a piece or its padding does. */
	int error = start_transfers(job, header->segment_count + 2 * message->count)
			    ?: write_results(job, message);

	if (error)
		return error;
	if (adv_rpc_fits_inline(&job->slot, message, 0))
		adv_rpc_chunk_fill(header, header->reply, 0);
	else if ((error = write_long_reply(job, message)))
		return error;
	adv_rpc_fill_send(&job->slot, message);
	invalidate_if_agreed(&job->slot);
	return 0;
}

void adverb_rpc_reply(struct adverb_rpc_request *request, const struct adverb_rpc_piece *pieces,
		      unsigned count, void (*done)(void *context, int error), void *context)
{
	struct job *job = ADV_CONTAINER(request, struct job, request);
	struct adverb_rpc *rpc = adv_rpc_hold(request->rpc);
	int error = rpc->error ?: compose(job, &(struct adv_rpc_message){ pieces, count });

	if (!error && job->transfer_count) {
		job->writing = true;
		job->done = done;
		job->context = context;
		TAILQ_INSERT_TAIL(&rpc->responder.active, &job->slot, link);
		job->transfers[job->transfer_count - 1].next = &job->slot.send;
		adv_rpc_post(rpc, job->transfers);
	} else {
		adv_rpc_drop_regions(&job->slot);
		if (error)
			give_up(job, error);
		else
			adv_rpc_post(rpc, &job->slot.send);
		if (done)
			done(context, error);
	}
	adv_rpc_let_go(rpc);
}

/* Calls */

static void hand_over(struct job *job)
{
	struct adverb_rpc *rpc = job->slot.rpc;
	const struct adverb_span *message = &job->request.message;

	if (message->length < ADV_RPC_LEAST_MESSAGE || !adv_rpc_is_call(message->address) ||
	    adv_rpc_xid(message->address) != job->slot.header.xid) {
		send_error(job, ADV_ERR_CHUNK);
		return;
	}
	rpc->info.counters.calls_received++;
	rpc->options.called(&job->request, rpc->options.context);
}

static void fetched(struct adverb_request *last_read, int error)
{
	struct job *job = last_read->context;

	if (!error && !job->slot.rpc->error)
		hand_over(job);
}

static void note_arguments(struct job *job)
{
	const struct adv_rpc_header *header = &job->slot.header;
	struct adverb_rpc_counters *counters = &job->slot.rpc->info.counters;

	for (struct adv_rpc_chunk list = header->reads; list.count;) {
		struct adv_rpc_chunk chunk = adv_rpc_next_read_chunk(header, &list);
		struct adverb_rpc_extent extent = { header->segments[chunk.first].position,
						    adv_rpc_chunk_length(header, chunk) };

		if (extent.position == 0) {
			counters->long_calls++;
			continue;
		}
		job->arguments[job->request.argument_count++] = extent;
		counters->direct_bytes += extent.length;
	}
}

static int fetch(struct job *job, const struct adv_rpc_arrival *arrival)
{
	struct adv_rpc_slot *slot = &job->slot;
	struct adv_rpc_assembly assembly;
	int error = adv_rpc_assemble(&assembly, &slot->header, arrival->payload_length,
				     slot->rpc->options.max_message)
			    ?: adverb_rpc_buffer_new(slot->rpc, assembly.length, &slot->buffer)
			    ?: start_transfers(job, assembly.move_count);

	if (error)
		return error;

	struct adverb_span place = slot->buffer->span;

	job->request.message = (struct adverb_span){ place.address, assembly.length, place.region };
	note_arguments(job);
	for (uint32_t i = 0; i < assembly.move_count; i++) {
		const struct adv_rpc_move *move = &assembly.moves[i];

		place.length = move->length;
		if (move->from == ADV_RPC_FROM_PEER)
			add_transfer(job, ADVERB_READ, place, move->handle, move->offset);
		else if (move->from == ADV_RPC_FROM_INLINE)
			memcpy(place.address, arrival->payload + move->offset, move->length);
		else
			memset(place.address, 0, move->length);
		place.address = (char *)place.address + move->length;
	}
	return 0;
}

/* Backward calls may have no chunks (RFC 8167, 5.3). */
static bool has_usable_chunks(const struct adverb_rpc *rpc, const struct adv_rpc_header *header)
{
	if (rpc->is_server)
		return header->type == ADV_RDMA_MSG || header->reads.count;
	return !header->reads.count && !header->write_count && !header->has_reply;
}

void adv_rpc_take_call(struct adverb_rpc *rpc, struct adv_rpc_arrival *arrival)
{
	const struct adv_rpc_header *header = &arrival->header;
	struct adv_rpc_slot *slot = TAILQ_FIRST(&rpc->responder.free);
	struct job *job = job_of(slot);
	int error;

	TAILQ_REMOVE(&rpc->responder.free, slot, link);
	adv_rpc_take(rpc, arrival, slot);
	if (rpc->error)
		return;
	memcpy(&slot->header, header,
	       (const char *)&header->segments[header->segment_count] - (const char *)header);
	slot->header.credits = rpc->responder.credits;
	job->transfer_count = 0;
	job->request = (struct adverb_rpc_request){
		.rpc = rpc,
		.message = { arrival->payload, arrival->payload_length, rpc->region },
		.arguments = job->arguments,
		.result_count = header->write_count,
	};

	if (arrival->header_size == -EPROTONOSUPPORT) {
		send_error(job, ADV_ERR_VERS);
	} else if (arrival->header_size < 0 || !has_usable_chunks(rpc, header)) {
		send_error(job, ADV_ERR_CHUNK);
	} else if (header->reads.count && (error = fetch(job, arrival))) {
		give_up(job, error);
	} else if (job->transfer_count) {
		job->transfers[job->transfer_count - 1].done = fetched;
		job->transfers[job->transfer_count - 1].context = job;
		adv_rpc_post(rpc, job->transfers);
	} else {
		hand_over(job);
	}
}

int adv_rpc_make_responder(struct adverb_rpc *rpc)
{
	return adv_rpc_make_slots(rpc, &rpc->responder, sizeof(struct job), sent);
}

void adv_rpc_free_responder(struct adverb_rpc *rpc)
{
	struct job *jobs = rpc->responder.memory;

	for (unsigned i = 0; jobs && i < rpc->responder.credits; i++)
		free(jobs[i].transfers);
	free(jobs);
}
