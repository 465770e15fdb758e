#include "link/roce/early.h"

#include <sys/mman.h>

#include "base/sys.h"
#include "link/roce/incoming.h"
#include "link/roce/outbox.h"
#include "link/roce/outgoing.h"

#define MOST_FOR_QUEUE (ADV_PILES * ADV_BATCH_PACKETS) /* One flush's */
#define MOST_FOR_PROCESS (16 * MOST_FOR_QUEUE)
/* Beyond any window. A stray from the PSNs' last lap must not be kept until its number comes up. */
#define FARTHEST 8192

struct adv_early_packet {
	struct adv_early_packet *next;
	struct adv_early_queue *queue;
	struct adv_packet packet;
	uint8_t payload[ADV_LARGEST_PACKET];
};

#define POOL_SIZE (sizeof(struct adv_early_packet[MOST_FOR_PROCESS]))

static struct early {
	struct adv_early_packet *pool, *free;
	uint32_t touched; /* The pool's pages cost nothing until they are needed. */
	uint32_t evictions;
} early;

bool adv_early_open(void)
{
	if (!early.pool)
		early.pool = adv_sys_mmap(NULL, POOL_SIZE, PROT_READ | PROT_WRITE,
					  MAP_PRIVATE | MAP_ANONYMOUS, -1);
	return early.pool;
}

void adv_early_close(void)
{
	adv_sys_munmap(early.pool, POOL_SIZE);
	early = (struct early){ 0 };
}

static struct adv_early_queue *queue_for(struct adv_connection *connection,
					 const struct adv_packet *packet)
{
	return &connection->early[adv_packet_has(packet, ADV_IS_RESPONSE)];
}

static bool is_ahead(uint32_t psn, const struct adv_packet *packet)
{
	uint32_t ahead = adv_psn_distance(psn, packet->psn);

	return ahead && ahead < FARTHEST;
}

static bool is_early(const struct adv_connection *connection, const struct adv_packet *packet)
{
	if (!adv_qp_receives(connection->qp))
		return false;
	if (adv_packet_has(packet, ADV_IS_RESPONSE))
		return adv_outgoing_is_early(connection, packet);
	/* One that is busy must see what it drops, to ask for it again. */
	return is_ahead(adv_incoming_expected(connection), packet) &&
	       !adv_incoming_is_busy(&connection->in);
}

static bool precedes(const struct adv_packet *packet, const struct adv_packet *other)
{
	return adv_psn_distance(adv_packet_place(packet), adv_packet_place(other)) < ADV_PSN_BEHIND;
}

static void drop_first(struct adv_early_queue *queue)
{
	struct adv_early_packet *first = queue->first;

	queue->first = first->next;
	if (queue->latest == first)
		queue->latest = NULL;
	queue->count--;
	first->next = early.free;
	early.free = first;
}

static void drop_all(struct adv_early_queue *queue)
{
	while (queue->first)
		drop_first(queue);
}

/* A peer that has died leaves its packets here, so a full pool makes room at anyone's cost. */
static struct adv_early_packet *take_room(struct adv_early_queue *queue)
{
	if (queue->count == MOST_FOR_QUEUE)
		drop_all(queue);
	if (!early.free && early.touched < MOST_FOR_PROCESS)
		return &early.pool[early.touched++];
	if (!early.free)
		drop_all(early.pool[early.evictions++ % MOST_FOR_PROCESS].queue);

	struct adv_early_packet *room = early.free;

	early.free = room->next;
	return room;
}

/* Packets are joined only when they are not early, so any fits. */
static void hold(struct adv_early_queue *queue, const struct adv_packet *packet)
{
	struct adv_early_packet *held = take_room(queue);
	/* Each batch is in order, so the place is seldom far from the latest. */
	struct adv_early_packet **place = queue->latest && precedes(&queue->latest->packet, packet)
						  ? &queue->latest->next
						  : &queue->first;

	while (*place && precedes(&(*place)->packet, packet))
		place = &(*place)->next;
	held->next = *place;
	held->queue = queue;
	held->packet = *packet;
	held->packet.payload = memcpy(held->payload, packet->payload, packet->size);
	queue->latest = *place = held;
	queue->count++;
}

static void take_reliable(struct adv_connection *connection, const struct adv_packet *packet,
			  uint64_t now_ns)
{
	struct adv_early_queue *queue = queue_for(connection, packet);

	if ((packet->overtakes || queue->first) && is_early(connection, packet)) {
		if (packet->overtakes) {
			hold(queue, packet);
			return;
		}
		drop_all(queue); /* All that follows a loss is sent again. */
	}
	adv_connection_input(connection, packet, now_ns);
	for (; queue->first && !is_early(connection, &queue->first->packet); drop_first(queue))
		adv_connection_input(connection, &queue->first->packet, now_ns);
}

bool adv_early_suits_uc(const struct adv_packet *packet)
{
	if (packet->operation == ADV_OP_WRITE_FIRST)
		return packet->length > 2 * packet->size;
	return packet->operation == ADV_OP_WRITE_LAST || packet->operation == ADV_OP_SEND_LAST ||
	       packet->operation == ADV_OP_SEND_LAST_IMM;
}

static bool ends_message(const struct adv_connection *connection, const struct adv_packet *packet)
{
	return connection->in.in_message && adv_packet_has(packet, ADV_LAST) &&
	       packet->psn == adv_incoming_expected(connection);
}

/*
 * UC has no next PSN to rely on: it starts afresh at any first packet. So a held packet runs only
 * together with its neighbour in the same message, and is dropped once the stream has passed it.
 * That does no harm to a peer that does not sort, and needs no promise, which a reset would lose.
 */
static void take_unreliable(struct adv_connection *connection, const struct adv_packet *packet,
			    uint64_t now_ns)
{
	struct adv_early_queue *queue = queue_for(connection, packet);

	if (packet->overtakes && adv_early_suits_uc(packet) && !ends_message(connection, packet) &&
	    adv_early_open()) {
		hold(queue, packet);
		return;
	}
	for (; queue->first && !is_ahead(packet->psn, &queue->first->packet); drop_first(queue)) {
		const struct adv_packet *held = &queue->first->packet;

		if (held->operation == ADV_OP_WRITE_FIRST &&
		    packet->operation == ADV_OP_WRITE_MIDDLE &&
		    adv_psn_add(held->psn, 1) == packet->psn)
			adv_connection_input(connection, held, now_ns);
	}
	adv_connection_input(connection, packet, now_ns);
	if (queue->first && ends_message(connection, &queue->first->packet)) {
		adv_connection_input(connection, &queue->first->packet, now_ns);
		drop_first(queue);
	}
}

void adv_early_input(struct adv_connection *connection, const struct adv_packet *packet,
		     uint64_t now_ns)
{
	if (connection->service == ADV_SERVICE_UC)
		take_unreliable(connection, packet, now_ns);
	else if (connection->sorting.peer_sorts)
		take_reliable(connection, packet, now_ns);
	else
		adv_connection_input(connection, packet, now_ns);
}

void adv_early_forget(struct adv_connection *connection)
{
	for (size_t i = 0; i < ADV_COUNT(connection->early); i++)
		drop_all(&connection->early[i]);
}
