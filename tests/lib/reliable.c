/*
 * The protocol that makes datagrams reliable, between two ends in one thread, with simulated time
 * and a seeded wire that loses, repeats and reorders.
 */
#include "lib/reliable.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "support/buffer.h"

#define CAPACITY 40000
#define PARCELS 6 /* For each direction of each end */
#define MOST_IN_TRANSIT 8192
#define LATENCY (20 * ADV_MICROSECOND)
#define SPACING ADV_MICROSECOND /* The wire's rate */

struct weather {
	uint32_t mtu, window, first;
	unsigned loss, duplication, reordering; /* Per thousand */
	unsigned parcels[2];			/* That each end sends */
	uint64_t pause;				/* For which end 1 does not run, from the start */
};

struct packet {
	uint64_t due;
	unsigned to;
	size_t length;
	uint8_t bytes[];
};

struct end {
	struct adv_reliable reliable;
	struct adv_parcel out[PARCELS], in[PARCELS];
	unsigned sent, delivered, arrived;
	uint64_t wire_free_at, datagrams, dropped;
};

static struct {
	struct weather weather;
	struct end ends[2];
	struct packet *packets[MOST_IN_TRANSIT]; /* The next to arrive is last */
	unsigned count;
	uint64_t now;
} world;

static uint32_t length_of(unsigned parcel)
{
	uint32_t payload = world.weather.mtu - ADV_RELIABLE_HEADER;
	const uint32_t edges[] = { 1, payload, payload + 1, 2 * payload, CAPACITY };

	return parcel < COUNT(edges) ? edges[parcel] : 1 + parcel * 7919 % CAPACITY;
}

static bool chance(unsigned per_thousand)
{
	return random_below(1000) < per_thousand;
}

static void launch(unsigned from, const uint8_t *header, const struct adv_datagram *datagram)
{
	struct end *end = &world.ends[from];
	size_t length = datagram->header_length + datagram->length;
	struct packet *packet = malloc(sizeof(*packet) + length);
	unsigned place = world.count++;

	expect(packet && world.count <= MOST_IN_TRANSIT && length <= world.weather.mtu);
	end->wire_free_at = ADV_MAX(end->wire_free_at, world.now) + SPACING;
	*packet = (struct packet){ end->wire_free_at + LATENCY, !from, length };
	/* Now and then one is so late that its buffer has been used again. */
	if (chance(world.weather.reordering))
		packet->due += random_below(chance(50) ? 50 * ADV_MILLISECOND : 5 * SPACING);
	if (!from)
		packet->due = ADV_MAX(packet->due, world.weather.pause);
	memcpy(packet->bytes, header, datagram->header_length);
	if (datagram->length)
		memcpy(packet->bytes + datagram->header_length, datagram->bytes, datagram->length);
	for (; place > 0 && world.packets[place - 1]->due <= packet->due; place--)
		world.packets[place] = world.packets[place - 1];
	world.packets[place] = packet;
}

static void run_end(unsigned number)
{
	struct end *end = &world.ends[number];
	const struct end *peer = &world.ends[!number];
	uint8_t header[ADV_RELIABLE_LONGEST_HEADER];
	struct adv_datagram datagram;
	struct adv_parcel *parcel;

	while ((parcel = adv_reliable_take_arrived(&end->reliable))) {
		assert_int_equal(parcel->length, length_of(end->arrived));
		expect_pattern(parcel->bytes, parcel->length, end->arrived++ + !number);
		blank(parcel->bytes, parcel->length);
		adv_reliable_offer(&end->reliable, parcel);
	}
	while ((parcel = adv_reliable_delivered(&end->reliable))) {
		expect(parcel == &end->out[end->delivered++ % PARCELS]);
		expect(end->delivered <= peer->arrived);
		adv_reliable_take_delivered(&end->reliable);
	}
	for (; end->sent < ADV_MIN(world.weather.parcels[number], end->delivered + PARCELS);
	     end->sent++) {
		parcel = &end->out[end->sent % PARCELS];
		fill(parcel->bytes, parcel->length = length_of(end->sent), end->sent + number);
		adv_reliable_send(&end->reliable, parcel);
	}
	while (adv_reliable_output(&end->reliable, world.now, header, &datagram)) {
		bool dropped = chance(world.weather.loss);

		/* All of a parcel's are equally long, and no more than it needs. */
		if (datagram.parcel) {
			uint32_t length = datagram.parcel->length;
			uint32_t pieces = (length - 1) / end->reliable.payload + 1;

			expect(datagram.length == (length + pieces - 1) / pieces);
		}
		end->datagrams += datagram.parcel != NULL;
		end->dropped += datagram.parcel && dropped;
		for (unsigned copies = !dropped + chance(world.weather.duplication); copies;
		     copies--)
			launch(number, header, &datagram);
	}
	expect(end->reliable.out.next - end->reliable.out.acknowledged <= world.weather.window);
}

static void set_up(const struct weather *weather)
{
	static uint8_t *memory;

	memory = memory ?: map_blank(4 * (size_t)PARCELS * CAPACITY);
	while (world.count)
		free(world.packets[--world.count]);
	memset(&world, 0, sizeof(world));
	world.weather = *weather;
	for (size_t i = 0; i < 2; i++) {
		struct end *end = &world.ends[i];

		adv_reliable_init(&end->reliable, CAPACITY, weather->first);
		adv_reliable_start(&end->reliable, weather->mtu, weather->window);
		for (size_t j = 0; j < PARCELS; j++) {
			end->out[j].bytes = memory + (2 * (i * PARCELS + j)) * CAPACITY;
			end->in[j].bytes = end->out[j].bytes + CAPACITY;
			adv_reliable_offer(&end->reliable, &end->in[j]);
		}
	}
}

static bool is_finished(void)
{
	return world.ends[0].delivered == world.weather.parcels[0] &&
	       world.ends[1].delivered == world.weather.parcels[1];
}

static void simulate(const struct weather *weather)
{
	set_up(weather);
	for (run_end(0), run_end(1); !is_finished(); run_end(0), run_end(1)) {
		world.now = ADV_MIN(world.ends[0].reliable.out.deadline,
				    world.ends[1].reliable.out.deadline);
		if (world.count)
			world.now = ADV_MIN(world.now, world.packets[world.count - 1]->due);
		expect(world.now < 3600 * ADV_SECOND);
		while (world.count && world.packets[world.count - 1]->due <= world.now) {
			struct packet *packet = world.packets[--world.count];

			adv_reliable_input(&world.ends[packet->to].reliable, packet->bytes,
					   packet->length, world.now);
			free(packet);
		}
	}
}

SOLO_TEST(parcels_arrive_whole_once_and_in_order_in_any_weather)
{
	static const uint32_t mtus[] = { 256, 1024, 4096 };
	static const uint32_t windows[] = { 1, 7, 384, ADV_RELIABLE_WINDOW };
	static const unsigned rates[] = { 0, 1, 20, 100, 400 };

	for (unsigned round = 0; round < 300; round++) {
		struct weather weather = { .first = -random_below(200) };

		weather.mtu = mtus[random_below(COUNT(mtus))];
		weather.window = windows[random_below(COUNT(windows))];
		weather.loss = rates[random_below(COUNT(rates))];
		weather.duplication = rates[random_below(COUNT(rates))];
		weather.reordering = rates[random_below(COUNT(rates))];
		weather.parcels[0] = 30;
		weather.parcels[1] = random_below(30);
		trying("round %u", round);
		simulate(&weather);
	}
}

SOLO_TEST(only_what_was_lost_is_sent_again)
{
	struct weather weather = { 1024, 384, .duplication = 20, .parcels = { 500 } };
	const struct end *sender = &world.ends[0];

	simulate(&weather);
	assert_int_equal(sender->reliable.out.retransmissions, 0);

	weather.duplication = 0;
	weather.loss = 20;
	simulate(&weather);
	expect(sender->dropped > 100);
	assert_in_range(sender->reliable.out.retransmissions, sender->dropped,
			sender->dropped * 11 / 10);
}

SOLO_TEST(slight_reordering_is_not_taken_for_loss)
{
	simulate(&(struct weather){ 1024, 384, .reordering = 100, .parcels = { 500 } });
	/* One in twenty of those that are reordered is late by far more. */
	expect(world.ends[0].reliable.out.retransmissions < world.ends[0].datagrams / 100);
}

SOLO_TEST(a_clean_wire_is_kept_full)
{
	simulate(&(struct weather){ 1024, 384, .parcels = { 500 } });
	expect(world.now < world.ends[0].datagrams * SPACING * 21 / 20);
}

SOLO_TEST(a_busy_peer_gets_only_a_few_repeats)
{
	simulate(&(struct weather){ 1024, 384, .parcels = { 50 }, .pause = 30 * ADV_SECOND });
	expect(world.ends[0].reliable.out.retransmissions < 70);
}
