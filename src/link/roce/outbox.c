#include "link/roce/outbox.h"

#include "device/port.h"
#include "explain/explain.h"
#include "link/roce/capture.h"
#include "link/roce/counters.h"
#include "link/roce/fault.h"

#define LARGEST_BATCH 65487U /* With its IPv6 and UDP headers it must be under 64 KiB. */

/* Packets of one length, which a shorter one may end. Only the bulk may be more than one batch. */
struct pile {
	uint32_t segment, size, packets;
	uint32_t earliest, latest; /* Where its packets came among all of the outbox's */
	bool overtakes;
	uint8_t *bytes;
};

static _Alignas(ADV_CACHE_LINE) uint8_t buffers[ADV_PILES][ADV_BULK_BATCHES * ADV_BATCH_SIZE];

static struct {
	struct adv_envelope envelope;
	uint32_t addressee, packets;
	struct pile piles[ADV_PILES], *end;
	/*
	 * The pile that overtakes nothing, because the receiver must copy what comes early. It is
	 * the one with the packets that keep their order, or else the fullest.
	 */
	struct pile *bulk;
} outbox = { .envelope.source_port = ADV_ROCE_PORT, .end = outbox.piles };

static ADV_COLD void explain_failure(const struct adv_udp_batch *batch, int error)
{
	const struct adv_route *route = &batch->envelope.route;

	if (error == -EMSGSIZE || error == -EINVAL)
		adv_explain(ADV_WHY_MTU_MISMATCH,
			    "a packet of %u B does not fit the path to %s. Set path_mtu to the "
			    "port's active_mtu of %u B, or lower if the path is narrower.",
			    batch->segment, ADV_GID_TEXT(&route->dgid),
			    1U << adv_mtu_shift(adv_port_mtu));
	else if (error != -EAGAIN && error != -ENOBUFS && error != -ENOMEM)
		adv_explain(ADV_WHY_NO_ROUTE,
			    "packets cannot be sent from %s to %s: %s. Check this host's routes, "
			    "and that its firewall lets out UDP to port 4791.",
			    ADV_GID_TEXT(&route->sgid), ADV_GID_TEXT(&route->dgid),
			    strerror(-error));
}

static int send_sealed(const struct adv_udp_batch *batch, uint32_t packets)
{
	int error = adv_udp_send(batch);

	if (error == -EIO && packets > 1)
		return error;
	adv_roce_counters[error ? ADV_ROCE_UNSENT : ADV_ROCE_SENT] += packets;
	if (error)
		explain_failure(batch, error);
	else
		adv_capture_sent(batch);
	return error;
}

static int seal_and_send(const struct adv_udp_batch *batch)
{
	uint16_t id = 0;

	for (uint32_t at = 0; at < batch->size; at += batch->segment)
		adv_icrc_seal(&batch->envelope, id++, batch->bytes + at,
			      ADV_MIN(batch->segment, batch->size - at));
	return send_sealed(batch, id);
}

/* Before Linux 6.11, an interface that cannot compute checksums refuses batches. */
static ADV_COLD void send_one_by_one(const struct adv_udp_batch *batch)
{
	struct adv_udp_batch one = *batch;

	for (uint32_t at = 0; at < batch->size; at += batch->segment) {
		one.bytes = batch->bytes + at;
		one.size = ADV_MIN(batch->segment, batch->size - at);
		seal_and_send(&one);
	}
}

static bool fits_batch(const struct pile *pile, uint32_t size)
{
	return size <= ADV_MIN(LARGEST_BATCH, ADV_BATCH_PACKETS * pile->segment);
}

static uint32_t full_batch(const struct pile *pile)
{
	return ADV_MIN(LARGEST_BATCH / pile->segment, ADV_BATCH_PACKETS) * pile->segment;
}

static void send_pile(const struct pile *pile)
{
	struct adv_udp_batch batch = { outbox.envelope, 0, pile->segment, pile->bytes };

	for (size_t i = 0; pile->overtakes && i < pile->packets; i++)
		adv_packet_mark_overtaking(pile->bytes + i * pile->segment);
	for (uint32_t left = pile->size; left; left -= batch.size) {
		batch.bytes += batch.size;
		batch.size = fits_batch(pile, left) ? left : full_batch(pile);
		if (seal_and_send(&batch) == -EIO)
			send_one_by_one(&batch);
	}
}

static bool is_ended(const struct pile *pile)
{
	return pile->size != pile->packets * pile->segment;
}

/* A flush sends every pile, so it is put off for as long as that lets the small ones grow. */
static bool has_room(const struct pile *pile, uint32_t size)
{
	if (is_ended(pile))
		return false;
	return fits_batch(pile, pile->size + size) ||
	       ((!outbox.bulk || pile == outbox.bulk) && outbox.end > outbox.piles + 1 &&
		pile->size + size <= ADV_BULK_BATCHES * full_batch(pile));
}

static uint8_t *add(struct pile *pile, uint32_t size)
{
	pile->packets++;
	pile->size += size;
	return pile->bytes + pile->size - size;
}

/* A packet that has a pile to itself can end one of longer packets, and save a send. */
static void find_company(struct pile *lone)
{
	struct pile *best = NULL;

	for (struct pile *pile = outbox.piles; pile < outbox.end; pile++) {
		if (pile->packets && pile->segment > lone->size && has_room(pile, lone->size) &&
		    (pile != outbox.bulk || pile->latest < lone->latest) &&
		    (!best || pile->segment < best->segment))
			best = pile;
	}
	if (!best)
		return;
	memcpy(add(best, lone->size), lone->bytes, lone->size);
	best->overtakes = lone->latest < best->latest;
	best->earliest = ADV_MIN(best->earliest, lone->earliest);
	best->latest = ADV_MAX(best->latest, lone->latest);
	lone->packets = lone->size = 0;
}

static struct pile *fullest_pile(void)
{
	struct pile *fullest = outbox.piles;

	for (struct pile *pile = outbox.piles; pile < outbox.end; pile++) {
		if (pile->size > fullest->size)
			fullest = pile;
	}
	return fullest;
}

/* Those that the bulk does not wait for go after it: an ACK must not delay a reply. */
static size_t line_up(struct pile *line[ADV_PILES])
{
	size_t count = 0;

	for (struct pile *pile = outbox.piles; pile < outbox.end; pile++) {
		if (pile != outbox.bulk && pile->packets && pile->earliest < outbox.bulk->latest)
			line[count++] = pile;
	}
	line[count++] = outbox.bulk;
	for (struct pile *pile = outbox.piles; pile < outbox.end; pile++) {
		if (pile->packets && pile->earliest > outbox.bulk->latest)
			line[count++] = pile;
	}
	return count;
}

void adv_outbox_forget(void)
{
	outbox.end = outbox.piles;
	outbox.bulk = NULL;
	outbox.packets = 0;
}

void adv_outbox_flush(void)
{
	struct pile *line[ADV_PILES];

	if (!outbox.packets)
		return;
	if (!outbox.bulk)
		outbox.bulk = fullest_pile();
	for (struct pile *pile = outbox.piles; pile < outbox.end; pile++) {
		if (pile->packets == 1 && pile != outbox.bulk)
			find_company(pile);
	}
	for (size_t i = 0, count = line_up(line); i < count; i++) {
		for (size_t later = i + 1; later < count; later++)
			line[i]->overtakes |= line[later]->earliest < line[i]->latest;
		send_pile(line[i]);
	}
	adv_outbox_forget();
}

/* The part of a QP number by which a host of ours steers. Each MAD is steered by its contents. */
static uint32_t addressee_of(uint32_t qpn)
{
	return qpn == ADV_GSI_QPN || qpn == ADV_MULTICAST_QPN ? qpn : qpn & ~(ADV_INDEXES - 1);
}

/* The pile that a packet belongs on, which may be outbox.end; or NULL if it needs a flush. */
static struct pile *pile_for(uint32_t size, bool keeps_order)
{
	struct pile *pile = outbox.piles;

	if (keeps_order && outbox.bulk) {
		pile = outbox.bulk;
		if (size > pile->segment)
			return NULL;
	} else {
		while (pile < outbox.end && pile->segment != size)
			pile++;
	}
	if (pile == outbox.end)
		return pile < outbox.piles + ADV_PILES ? pile : NULL;
	return has_room(pile, size) ? pile : NULL;
}

static uint8_t *reserve(const struct adv_route *route, uint32_t qpn, uint32_t size,
			bool keeps_order)
{
	struct pile *pile = outbox.packets && addressee_of(qpn) == outbox.addressee &&
					    adv_route_equal(route, &outbox.envelope.route)
				    ? pile_for(size, keeps_order)
				    : NULL;

	if (!pile) {
		adv_outbox_flush();
		outbox.envelope.route = *route;
		outbox.addressee = addressee_of(qpn);
		pile = outbox.piles;
	}
	if (pile == outbox.end) {
		*pile = (struct pile){ .segment = size,
				       .earliest = outbox.packets,
				       .bytes = buffers[pile - outbox.piles] };
		outbox.end++;
	}
	if (keeps_order || !fits_batch(pile, pile->size + size))
		outbox.bulk = pile;
	pile->latest = outbox.packets++;
	return add(pile, size);
}

static void put(const struct adv_route *route, const struct adv_packet *packet, bool keeps_order)
{
	if (adv_likely(!adv_fault_is_on) || !adv_fault_takes(route, packet))
		adv_packet_build(packet,
				 reserve(route, packet->qpn, adv_packet_size(packet), keeps_order));
}

void adv_outbox_put(const struct adv_route *route, const struct adv_packet *packet)
{
	put(route, packet, true);
}

void adv_outbox_sort(const struct adv_route *route, const struct adv_packet *packet)
{
	put(route, packet, false);
}

bool adv_outbox_is_cut_by(const struct adv_packet *packet)
{
	const struct pile *pile = outbox.bulk;

	return pile && (is_ended(pile) || adv_packet_size(packet) > pile->segment);
}

void adv_outbox_put_mad(const struct adv_route *route, const uint8_t mad[ADV_MAD_SIZE])
{
	static uint32_t sent;

	adv_outbox_put(route, &(struct adv_packet){ .service = ADV_SERVICE_UD,
						    .operation = ADV_OP_SEND_ONLY,
						    .qpn = ADV_GSI_QPN,
						    .psn = sent++ & ADV_PSN_MASK,
						    .qkey = ADV_GSI_QKEY,
						    .from_qpn = ADV_GSI_QPN,
						    .size = ADV_MAD_SIZE,
						    .payload = (uint8_t *)mad });
}

void adv_outbox_put_bytes(const struct adv_route *route, const uint8_t *bytes, uint32_t size)
{
	memcpy(reserve(route, adv_packet_destination(bytes), size, true), bytes, size);
}

void adv_outbox_send_damaged(const struct adv_route *route, uint8_t *bytes, uint32_t size,
			     uint32_t bit)
{
	const struct adv_udp_batch one = { { *route, ADV_ROCE_PORT }, size, size, bytes };

	adv_outbox_flush();
	adv_icrc_seal(&one.envelope, 0, bytes, size);
	bytes[bit / 8] ^= 1U << bit % 8;
	send_sealed(&one, 1);
}
