/* Stands in for the UDP socket and for the sharing of its port. */
#include <assert.h>
#include <stdlib.h>

#include "base/clock.h"
#include "link/roce/mailbox.h"
#include "link/roce/packet.h"
#include "link/roce/steer.h"
#include "link/roce/udp.h"
#include "roce/world.h"

#define MIRROR_PORT 49152
#define FRAMING 66 /* Bytes of Ethernet, IP and UDP */
#define LARGEST_UDP_PAYLOAD (UINT16_MAX - 48)
#define MOST_SEGMENTS 64
#define LONGEST_DETOUR_NS (3 * ADV_MILLISECOND)

struct flight {
	struct adv_interval arrival;
	struct adv_udp_batch batch;
	uint8_t bytes[];
};

static struct {
	const struct weather *weather;
	struct adv_interval_tree flights;
	struct flight *delivered;
	uint64_t started_ns, queue_empties_ns;
	uint16_t next_id;
} network;

static struct flight *land_first(void)
{
	struct adv_interval *first = adv_interval_first(&network.flights);

	adv_interval_remove(&network.flights, first);
	return ADV_CONTAINER(first, struct flight, arrival);
}

void network_start(const struct weather *weather)
{
	while (network.flights.root)
		free(land_first());
	network.weather = weather;
	network.started_ns = network.queue_empties_ns = world.now_ns;
	network.next_id = (uint16_t)world_random(UINT16_MAX);
}

uint64_t network_next_arrival_ns(void)
{
	const struct adv_interval *first = adv_interval_first(&network.flights);

	return first ? first->start : ADV_NEVER;
}

/* A copy, of its exact size for the sanitizers, as the mirror would send it. */
static struct flight *reflect(const struct adv_udp_batch *sent)
{
	struct flight *flight = malloc(sizeof(*flight) + sent->size);
	struct adv_udp_batch *batch = &flight->batch;

	assert(flight);
	*batch = *sent;
	batch->envelope.route = adv_route_back(&sent->envelope.route);
	batch->envelope.source_port = MIRROR_PORT;
	batch->bytes = memcpy(flight->bytes, sent->bytes, sent->size);
	if (!network.weather->counting_ids)
		network.next_id = 0;
	for (uint32_t at = 0; at < batch->size; at += batch->segment) {
		uint32_t size = ADV_MIN(batch->segment, batch->size - at);

		if (size >= ADV_BTH_SIZE + ADV_ICRC_SIZE)
			adv_icrc_seal(&batch->envelope, network.next_id++, batch->bytes + at, size);
	}
	return flight;
}

static void take_off(struct flight *flight, uint64_t arrival_ns)
{
	flight->arrival.start = flight->arrival.end = arrival_ns;
	adv_interval_insert(&network.flights, &flight->arrival);
}

/* Returns false if the queue is full. */
static bool pass_queue(uint32_t size)
{
	const struct weather *weather = network.weather;
	uint64_t start = ADV_MAX(network.queue_empties_ns, world.now_ns);

	if ((double)(start - world.now_ns) * weather->bytes_per_ns + size > weather->queue_bytes)
		return false;
	network.queue_empties_ns = start + 1 + (uint64_t)((size + FRAMING) / weather->bytes_per_ns);
	return true;
}

static void carry(const struct adv_udp_batch *batch)
{
	const struct weather *weather = network.weather;

	if (world_chance(weather->loss) || !pass_queue(batch->size) ||
	    (weather->largest_packet && batch->segment > weather->largest_packet) ||
	    (weather->blackout_after_ns &&
	     world.now_ns - network.started_ns > weather->blackout_after_ns))
		return;
	do {
		struct flight *flight = reflect(batch);
		uint64_t detour = world_chance(weather->reordering)
					  ? world_random(LONGEST_DETOUR_NS) >> world_random(12)
					  : 0;

		if (world_chance(weather->corruption))
			flight->bytes[world_random(batch->size)] ^= 1U << world_random(8);
		take_off(flight, network.queue_empties_ns + weather->delay_ns + detour);
	} while (world_chance(weather->duplication));
}

/* Some batches stay whole, as across veth, and the rest travel as single packets. */
int adv_udp_send(const struct adv_udp_batch *batch)
{
	bool whole = batch->size < network.weather->queue_bytes &&
		     (network.weather->whole_batches || world_chance(0.3));
	struct adv_udp_batch one = *batch;

	assert(batch->size <= LARGEST_UDP_PAYLOAD && batch->size <= MOST_SEGMENTS * batch->segment);
	world.sends++;
	for (uint32_t at = 0; at < batch->size; at += batch->segment) {
		one.bytes = batch->bytes + at;
		one.size = ADV_MIN(batch->segment, batch->size - at);
		if (world.on_packet)
			world.on_packet(one.bytes, one.size);
		if (!whole)
			carry(&one);
	}
	if (whole)
		carry(batch);
	return 0;
}

void world_inject(const uint8_t *bytes, uint32_t size, uint32_t segment, bool from_peer)
{
	struct ibv_ah_attr mirror = world_mirror();
	struct adv_udp_batch batch = { .size = size,
				       .segment = segment,
				       .bytes = (uint8_t *)bytes };

	mirror.grh.dgid.raw[12] += !from_peer;
	assert(adv_route_resolve(&mirror, &batch.envelope.route) == 0);
	take_off(reflect(&batch), world.now_ns);
}

struct adv_udp_batch *adv_udp_receive(void)
{
	free(network.delivered);
	network.delivered = network_next_arrival_ns() <= world.now_ns ? land_first() : NULL;
	return network.delivered ? &network.delivered->batch : NULL;
}

bool adv_udp_admits(const union ibv_gid *own, unsigned ifindex)
{
	(void)own, (void)ifindex;
	return true;
}

uint32_t adv_udp_room(void)
{
	return network.weather->queue_bytes;
}

int adv_udp_open(void)
{
	return 0;
}

void adv_udp_close(void)
{
}

void adv_udp_set_group(uint32_t index, const union ibv_gid *gid)
{
	(void)index, (void)gid;
}

int adv_steer_open(int udp_fd)
{
	return udp_fd;
}

void adv_steer_close(void)
{
}

bool adv_steer_takes(const struct adv_envelope *envelope, const uint8_t *packet, uint32_t size)
{
	(void)envelope, (void)packet, (void)size;
	return false;
}

int adv_mailbox_open(void)
{
	return 0;
}

void adv_mailbox_close(void)
{
}
