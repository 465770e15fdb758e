/*
 * A parcel is cut into datagrams. Each has a sequence number, and says in which parcel and at what
 * offset its bytes belong, so they are put in place in whatever order they come. A parcel is
 * complete when the sequence numbers up to its last have all arrived.
 *
 * An acknowledgement gives the first number that is missing, and a bitmap of those after it. Every
 * transmission, first or not, also has an *order*, and the acknowledgement echoes the latest that
 * arrived. A datagram is lost when one that was sent well after it has arrived (as in RFC 8985),
 * and only lost ones are sent again. Silence proves nothing, since the peer's program may be busy:
 * a timeout sends just one datagram, whose answer tells the fate of all before it.
 *
 * Acknowledgements cost as much as data, so they are sent only at a parcel's end, when the sender
 * asks, which it does a few times in each window, and while anything is out of order.
 *
 * Two windows limit the sender: what the peer's ring can hold, and a congestion window that grows
 * as TCP's does and shrinks once for each round of losses. All numbers wrap modulo 2^32.
 */
#include "lib/reliable.h"

#include <endian.h>
#include <string.h>

#include "base/clock.h"

#define REORDERING 8 /* Transmissions that may overtake one without its being lost */
#define ACKS_IN_WINDOW 4
#define LEAST_WINDOW 16
#define FIRST_WINDOW 32
#define FIRST_ROUND_TRIP (5 * ADV_MILLISECOND)
#define LEAST_TIMEOUT (2 * ADV_MILLISECOND)
#define LONGEST_TIMEOUT (500 * ADV_MILLISECOND)

enum kind {
	MIDDLE = 1,
	ASKING, /* A middle one that wants an acknowledgement */
	LAST,	/* Of its parcel */
	ACK,
};

/* Big-endian on the wire. An ACK is followed by its bitmap, and uses neither parcel nor offset. */
struct header {
	uint32_t kind, sequence, parcel, offset, order;
	uint32_t stamp; /* The sender's microseconds */
};

_Static_assert(sizeof(struct header) == ADV_RELIABLE_HEADER, "no padding");

enum piece_state {
	IN_FLIGHT,
	LOST,
	ARRIVED,
};

/* A mark is 0 until its datagram arrives. Then it is this, or its parcel's length if it is last. */
#define MARK_MIDDLE UINT32_MAX

static bool before(uint32_t a, uint32_t b)
{
	return (int32_t)(a - b) < 0;
}

static struct header swap(struct header h)
{
	return (struct header){ htobe32(h.kind),   htobe32(h.sequence), htobe32(h.parcel),
				htobe32(h.offset), htobe32(h.order),	htobe32(h.stamp) };
}

static void put_header(uint8_t *bytes, struct header header)
{
	header = swap(header);
	memcpy(bytes, &header, sizeof(header));
}

static uint32_t stamp_of(uint64_t now)
{
	return (uint32_t)(now / ADV_MICROSECOND);
}

void adv_reliable_init(struct adv_reliable *reliable, uint32_t capacity, uint32_t first)
{
	struct adv_reliable_sender *out = &reliable->out;
	struct adv_reliable_receiver *in = &reliable->in;

	memset(reliable, 0, sizeof(*reliable));
	STAILQ_INIT(&out->parcels);
	out->acknowledged = out->next = out->order = out->recovery_order = out->parcel_count =
		first;
	out->congestion_window = FIRST_WINDOW;
	out->threshold = ADV_RELIABLE_WINDOW;
	out->deadline = ADV_NEVER;
	in->next = in->highest = in->taken = in->complete = in->offered = first;
	in->capacity = capacity;
}

void adv_reliable_start(struct adv_reliable *reliable, uint32_t mtu, uint32_t window)
{
	reliable->payload = mtu - ADV_RELIABLE_HEADER;
	reliable->out.window = ADV_MIN(window, ADV_RELIABLE_WINDOW);
}

/* Receiving */

void adv_reliable_offer(struct adv_reliable *reliable, struct adv_parcel *buffer)
{
	reliable->in.buffers[reliable->in.offered++ % ADV_RELIABLE_BUFFERS] = buffer;
}

static uint32_t *mark_of(struct adv_reliable_receiver *in, uint32_t sequence)
{
	return &in->marks[sequence % ADV_RELIABLE_SLOTS];
}

static void advance(struct adv_reliable_receiver *in)
{
	for (uint32_t *mark; *(mark = mark_of(in, in->next)); in->next++) {
		if (*mark != MARK_MIDDLE && in->complete != in->offered)
			in->buffers[in->complete++ % ADV_RELIABLE_BUFFERS]->length = *mark;
		*mark = 0;
	}
}

static void take_data(struct adv_reliable_receiver *in, const struct header *header,
		      const uint8_t *bytes, size_t length)
{
	uint32_t *mark = mark_of(in, header->sequence);
	bool in_order = header->sequence == in->next && in->highest == in->next;

	if (!before(header->sequence, in->next)) {
		if (header->sequence - in->next >= ADV_RELIABLE_WINDOW)
			return;
		if (!*mark) {
			if (header->parcel - in->complete >= in->offered - in->complete ||
			    !length || header->offset > in->capacity ||
			    length > in->capacity - header->offset)
				return;
			memcpy(in->buffers[header->parcel % ADV_RELIABLE_BUFFERS]->bytes +
				       header->offset,
			       bytes, length);
			*mark = header->kind == LAST ? header->offset + (uint32_t)length
						     : MARK_MIDDLE;
			in->saw_gap |= !in_order;
			if (!before(header->sequence, in->highest))
				in->highest = header->sequence + 1;
			advance(in);
		}
	}
	if (!in->heard || before(in->order, header->order)) {
		in->order = header->order;
		in->stamp = header->stamp;
	}
	in->heard = true;
	/* A repeat is answered too: it may mean that an acknowledgement was lost. */
	in->owes_ack |= header->kind != MIDDLE || !in_order;
}

struct adv_parcel *adv_reliable_take_arrived(struct adv_reliable *reliable)
{
	struct adv_reliable_receiver *in = &reliable->in;

	return in->taken == in->complete ? NULL : in->buffers[in->taken++ % ADV_RELIABLE_BUFFERS];
}

static uint32_t write_ack(struct adv_reliable_receiver *in, uint8_t *bytes)
{
	uint8_t *bitmap = bytes + ADV_RELIABLE_HEADER;
	uint32_t count = in->highest - in->next;

	put_header(bytes, (struct header){ .kind = ACK,
					   .sequence = in->next,
					   .order = in->order,
					   .stamp = in->stamp });
	memset(bitmap, 0, (count + 7) / 8);
	for (uint32_t i = 0; i < count; i++)
		bitmap[i / 8] |= (*mark_of(in, in->next + i) != 0) << i % 8;
	in->owes_ack = false;
	return ADV_RELIABLE_HEADER + (count + 7) / 8;
}

/* Sending */

void adv_reliable_send(struct adv_reliable *reliable, struct adv_parcel *parcel)
{
	struct adv_reliable_sender *out = &reliable->out;

	parcel->number = out->parcel_count++;
	STAILQ_INSERT_TAIL(&out->parcels, parcel, link);
	if (!out->cutting)
		out->cutting = parcel;
}

struct adv_parcel *adv_reliable_delivered(const struct adv_reliable *reliable)
{
	const struct adv_reliable_sender *out = &reliable->out;
	struct adv_parcel *parcel = STAILQ_FIRST(&out->parcels);

	return parcel && parcel != out->cutting && !before(out->acknowledged, parcel->end) ? parcel
											   : NULL;
}

void adv_reliable_take_delivered(struct adv_reliable *reliable)
{
	STAILQ_REMOVE_HEAD(&reliable->out.parcels, link);
}

static struct adv_piece *piece_of(struct adv_reliable_sender *out, uint32_t sequence)
{
	return &out->pieces[sequence % ADV_RELIABLE_SLOTS];
}

static void set_state(struct adv_reliable_sender *out, struct adv_piece *piece,
		      enum piece_state state)
{
	out->in_flight += (state == IN_FLIGHT) - (piece->state == IN_FLIGHT);
	out->lost += (state == LOST) - (piece->state == LOST);
	piece->state = state;
}

static void restart_timer(struct adv_reliable_sender *out, uint64_t now)
{
	uint64_t timeout = 2 * (out->round_trip ?: FIRST_ROUND_TRIP) + LEAST_TIMEOUT;

	timeout = ADV_MIN(timeout << ADV_MIN(out->timeouts, 10), LONGEST_TIMEOUT);
	out->deadline = out->acknowledged == out->next ? ADV_NEVER : now + timeout;
}

static void note_arrived(struct adv_reliable_sender *out, uint32_t sequence)
{
	struct adv_piece *piece = piece_of(out, sequence);

	if (piece->state == ARRIVED)
		return;
	set_state(out, piece, ARRIVED);
	out->timeouts = 0;
	if (out->congestion_window >= out->window || before(piece->order, out->recovery_order))
		return;
	if (out->congestion_window < out->threshold || ++out->growth >= out->congestion_window) {
		out->congestion_window++;
		out->growth = 0;
	}
}

static void find_losses(struct adv_reliable_sender *out, uint32_t latest_order)
{
	out->lost_from = out->acknowledged;
	for (uint32_t sequence = out->acknowledged; sequence != out->next; sequence++) {
		struct adv_piece *piece = piece_of(out, sequence);

		if (before(latest_order, piece->order + REORDERING)) {
			/* First transmissions are in order, so all that follow are later still. */
			if (!piece->resent)
				return;
		} else if (piece->state == IN_FLIGHT) {
			set_state(out, piece, LOST);
			if (before(piece->order, out->recovery_order))
				continue;
			out->recovery_order = out->order;
			out->threshold = ADV_MAX(out->congestion_window * 3 / 4, LEAST_WINDOW);
			out->congestion_window = out->threshold;
		}
	}
}

static void measure(struct adv_reliable_sender *out, uint32_t stamp, uint64_t now)
{
	uint64_t sample = ADV_MIN((stamp_of(now) - stamp) * ADV_MICROSECOND, LONGEST_TIMEOUT);

	out->round_trip = out->round_trip ? (7 * out->round_trip + sample) / 8 : sample;
}

static void take_ack(struct adv_reliable_sender *out, const struct header *header,
		     const uint8_t *bitmap, size_t length, uint64_t now)
{
	uint32_t unanswered = out->in_flight + out->lost;

	if (header->sequence - out->acknowledged > out->next - out->acknowledged ||
	    !before(header->order, out->order))
		return;
	while (out->acknowledged != header->sequence)
		note_arrived(out, out->acknowledged++);
	/* The first is missing by definition, which keeps one datagram for a timeout to send. */
	for (uint32_t i = 1; i < length * 8 && i < out->next - out->acknowledged; i++) {
		if (bitmap[i / 8] >> i % 8 & 1)
			note_arrived(out, out->acknowledged + i);
	}
	find_losses(out, header->order);
	if (out->in_flight + out->lost != unanswered || out->acknowledged == out->next) {
		measure(out, header->stamp, now);
		restart_timer(out, now);
	}
}

void adv_reliable_input(struct adv_reliable *reliable, const uint8_t *bytes, size_t length,
			uint64_t now)
{
	struct header header;

	if (length < sizeof(header))
		return;
	memcpy(&header, bytes, sizeof(header));
	header = swap(header);
	bytes += sizeof(header);
	length -= sizeof(header);
	if (header.kind == ACK)
		take_ack(&reliable->out, &header, bytes, length, now);
	else if (header.kind >= MIDDLE && header.kind <= LAST)
		take_data(&reliable->in, &header, bytes, length);
}

/* Linux batches only datagrams of one length. So the last piece starts early if it has to. */
static uint32_t piece_length(uint32_t length, uint32_t longest)
{
	uint32_t pieces = (length - 1) / longest + 1;

	return (length - 1) / pieces + 1;
}

static uint32_t cut_piece(struct adv_reliable *reliable)
{
	struct adv_reliable_sender *out = &reliable->out;
	struct adv_parcel *parcel = out->cutting;

	if (!out->cut)
		parcel->piece_length = piece_length(parcel->length, reliable->payload);
	*piece_of(out, out->next) = (struct adv_piece){
		parcel, ADV_MIN(out->cut, parcel->length - parcel->piece_length), .state = IN_FLIGHT
	};
	out->in_flight++;
	out->cut += parcel->piece_length;
	if (out->cut >= parcel->length) {
		parcel->end = out->next + 1;
		out->cutting = STAILQ_NEXT(parcel, link);
		out->cut = 0;
	}
	return out->next++;
}

/* Picks the datagram to send now, if there is one. */
static bool choose(struct adv_reliable *reliable, uint64_t now, uint32_t *sequence)
{
	struct adv_reliable_sender *out = &reliable->out;
	bool has_room = out->in_flight < out->congestion_window;

	if (now >= out->deadline) {
		*sequence = out->acknowledged;
		out->order += REORDERING;
		out->timeouts++;
		restart_timer(out, now);
	} else if (has_room && out->lost) {
		while (piece_of(out, out->lost_from)->state != LOST)
			out->lost_from++;
		*sequence = out->lost_from;
	} else if (has_room && out->cutting && out->next - out->acknowledged < out->window) {
		*sequence = cut_piece(reliable);
		if (out->deadline == ADV_NEVER)
			restart_timer(out, now);
		return true;
	} else {
		return false;
	}
	set_state(out, piece_of(out, *sequence), IN_FLIGHT);
	piece_of(out, *sequence)->resent = true;
	out->retransmissions++;
	return true;
}

static enum kind middle_kind(struct adv_reliable_sender *out, const struct adv_piece *piece)
{
	uint32_t window = ADV_MIN(out->congestion_window, out->window);

	if (!piece->resent && ++out->unasked < window / ACKS_IN_WINDOW)
		return MIDDLE;
	out->unasked = 0;
	return ASKING;
}

bool adv_reliable_output(struct adv_reliable *reliable, uint64_t now,
			 uint8_t header[ADV_RELIABLE_LONGEST_HEADER], struct adv_datagram *datagram)
{
	uint32_t sequence;

	if (reliable->in.owes_ack) {
		*datagram = (struct adv_datagram){ write_ack(&reliable->in, header) };
		return true;
	}
	if (!choose(reliable, now, &sequence))
		return false;

	struct adv_piece *piece = piece_of(&reliable->out, sequence);
	struct adv_parcel *parcel = piece->parcel;
	uint32_t left = parcel->length - piece->offset;

	piece->order = reliable->out.order++;
	put_header(header,
		   (struct header){
			   left > parcel->piece_length ? middle_kind(&reliable->out, piece) : LAST,
			   sequence, parcel->number, piece->offset, piece->order, stamp_of(now) });
	*datagram = (struct adv_datagram){ ADV_RELIABLE_HEADER, parcel->piece_length,
					   parcel->bytes + piece->offset, parcel };
	return true;
}

void adv_reliable_finish(struct adv_reliable *reliable)
{
	reliable->in.owes_ack |=
		reliable->in.heard &&
		(reliable->in.saw_gap || reliable->out.threshold < ADV_RELIABLE_WINDOW);
	reliable->out.congestion_window = 0;
	reliable->out.deadline = ADV_NEVER;
}
