#include "link/roce/early.h"

#include "base/clock.h"
#include "link/roce/incoming.h"
#include "link/roce/outbox.h"
#include "link/roce/outgoing.h"

/* With more than one flush can hold behind it, a gap is a loss. */
#define MOST_FOR_QUEUE (ADV_PILES * ADV_BATCH_PACKETS)
#define MOST_FOR_PROCESS (2 * MOST_FOR_QUEUE)
/* Beyond any window. A stray from the PSNs' last lap must not be kept until its number comes up. */
#define FARTHEST 8192
/* A flush's batches go back to back. This allows for a NIC that moderates its interrupts. */
#define LONGEST_PAUSE_NS (200 * ADV_MICROSECOND)

struct adv_early_packet {
	struct adv_early_packet *next;
	struct adv_connection *connection; /* NULL while it is free */
	struct adv_packet packet;
	uint8_t payload[ADV_LARGEST_PACKET];
};

static struct adv_early_packet pool[MOST_FOR_PROCESS];

static struct early {
	struct adv_early_packet *free;
	uint32_t touched, held; /* The pool's pages cost nothing until they are needed. */
	uint64_t give_up_ns;
} early;

static struct adv_early_queue *queue_for(struct adv_connection *connection,
					 const struct adv_packet *packet)
{
	return &connection->early[adv_packet_has(packet, ADV_IS_RESPONSE)];
}

static bool is_early(const struct adv_connection *connection, const struct adv_packet *packet)
{
	if (!adv_qp_receives(connection->qp))
		return false;
	if (adv_packet_has(packet, ADV_IS_RESPONSE))
		return adv_outgoing_is_early(connection, packet);

	uint32_t ahead = adv_psn_distance(adv_incoming_expected(connection), packet->psn);

	return ahead && ahead < FARTHEST;
}

static bool precedes(const struct adv_packet *packet, const struct adv_packet *other)
{
	return adv_psn_distance(adv_packet_place(packet), adv_packet_place(other)) < ADV_PSN_BEHIND;
}

static bool hold(struct adv_connection *connection, const struct adv_packet *packet)
{
	struct adv_early_queue *queue = queue_for(connection, packet);

	if (adv_packet_is_middle(packet) || queue->count == MOST_FOR_QUEUE ||
	    early.held == MOST_FOR_PROCESS)
		return false;

	struct adv_early_packet *held = early.free ? early.free : &pool[early.touched++];
	/* Each batch is in order, so the place is seldom far from the latest. */
	struct adv_early_packet **place = queue->latest && precedes(&queue->latest->packet, packet)
						  ? &queue->latest->next
						  : &queue->first;

	early.free = early.free ? held->next : NULL;
	while (*place && precedes(&(*place)->packet, packet))
		place = &(*place)->next;
	held->next = *place;
	held->connection = connection;
	held->packet = *packet;
	held->packet.payload = memcpy(held->payload, packet->payload, packet->size);
	queue->latest = *place = held;
	queue->count++;
	early.held++;
	return true;
}

static void drop_first(struct adv_early_queue *queue)
{
	struct adv_early_packet *first = queue->first;

	queue->first = first->next;
	if (queue->latest == first)
		queue->latest = NULL;
	queue->count--;
	first->connection = NULL;
	first->next = early.free;
	early.free = first;
	early.held--;
}

static void pass_first(struct adv_early_queue *queue, uint64_t now_ns)
{
	adv_connection_input(queue->first->connection, &queue->first->packet, now_ns);
	drop_first(queue);
}

static void give_up(struct adv_early_queue *queue, uint64_t now_ns)
{
	while (queue->first)
		pass_first(queue, now_ns);
}

void adv_early_input(struct adv_connection *connection, const struct adv_packet *packet,
		     uint64_t now_ns)
{
	struct adv_early_queue *queue = queue_for(connection, packet);

	if (!is_early(connection, packet)) {
		adv_connection_input(connection, packet, now_ns);
		while (queue->first && !is_early(connection, &queue->first->packet))
			pass_first(queue, now_ns);
	} else if (!hold(connection, packet)) {
		give_up(queue, now_ns);
		adv_connection_input(connection, packet, now_ns);
	}
	if (queue->first)
		early.give_up_ns = now_ns + LONGEST_PAUSE_NS;
}

void adv_early_work(uint64_t now_ns)
{
	if (adv_likely(now_ns < adv_early_deadline_ns()))
		return;
	for (const struct adv_early_packet *at = pool; early.held; at++) {
		if (at->connection)
			give_up(queue_for(at->connection, &at->packet), now_ns);
	}
}

uint64_t adv_early_deadline_ns(void)
{
	return early.held ? early.give_up_ns : ADV_NEVER;
}

void adv_early_forget(struct adv_connection *connection)
{
	for (size_t i = 0; i < ADV_COUNT(connection->early); i++) {
		while (connection->early[i].first)
			drop_first(&connection->early[i]);
	}
}

void adv_early_forget_all(void)
{
	early = (struct early){ 0 };
}
