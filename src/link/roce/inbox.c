#include "link/roce/inbox.h"

#include "device/datagram.h"
#include "device/port.h"
#include "device/receive.h"
#include "link/roce/capture.h"
#include "link/roce/connection.h"
#include "link/roce/counters.h"
#include "link/roce/credit.h"
#include "link/roce/early.h"
#include "link/roce/gsi.h"
#include "link/roce/sorting.h"
#include "link/roce/steer.h"

struct cursor {
	struct adv_udp_batch *batch;
	uint64_t now_ns;
	uint16_t next_id;
	bool admitted; /* It has come by an interface that this process may use. */
};

uint64_t adv_roce_counters[ADV_ROCE_COUNTER_COUNT];

static uint32_t front_size(const struct adv_udp_batch *batch)
{
	return ADV_MIN(batch->segment, batch->size);
}

/* The CM passes on those that are for other processes, by whichever interface they come. */
static bool front_is_mad(const struct adv_udp_batch *batch)
{
	return front_size(batch) >= ADV_BTH_SIZE &&
	       adv_packet_destination(batch->bytes) == ADV_GSI_QPN;
}

static void drop_front(struct adv_udp_batch *batch)
{
	uint32_t size = front_size(batch);

	batch->bytes += size;
	batch->size -= size;
}

/* Takes the front packet off the batch, and returns whether its ICRC is right. */
static bool take_front(struct cursor *cursor)
{
	struct adv_udp_batch *batch = cursor->batch;
	uint16_t id = cursor->next_id;
	bool intact = adv_icrc_check(&batch->envelope, &id, batch->bytes, front_size(batch),
				     cursor->now_ns);

	cursor->next_id = (intact ? id : cursor->next_id) + 1;
	adv_capture_packet(&batch->envelope, id, batch->bytes, front_size(batch));
	adv_roce_counters[intact ? ADV_ROCE_RECEIVED : ADV_ROCE_BAD_ICRC]++;
	drop_front(batch);
	return intact;
}

/* Moves the payloads of the middle packets that follow @packet up to its own, for a single copy. */
static void join_followers(struct cursor *cursor, struct adv_packet *packet)
{
	struct adv_udp_batch *batch = cursor->batch;
	uint32_t size = packet->size;
	struct adv_packet next;

	while (adv_packet_parse(&next, batch->bytes, front_size(batch)) &&
	       next.qpn == packet->qpn && next.service == packet->service &&
	       next.operation == packet->operation && next.size == size &&
	       next.psn == adv_psn_add(packet->psn, packet->size / size) && take_front(cursor)) {
		memmove(packet->payload + packet->size, next.payload, size);
		packet->size += size;
		packet->wants_ack |= next.wants_ack;
	}
}

/* The one that @qpn names, if @route is its own. */
static struct adv_connection *connection_for(uint32_t qpn, const struct adv_route *route)
{
	const struct adv_qp *qp = adv_qp_find(qpn);
	struct adv_connection *connection = qp && !qp->foreign ? qp->wire : NULL;

	return connection && adv_gid_equal(&route->sgid, &connection->route.dgid) &&
			       adv_gid_equal(&route->dgid, &connection->route.sgid)
		       ? connection
		       : NULL;
}

static void give_to_connection(struct cursor *cursor, struct adv_packet *packet)
{
	struct adv_connection *connection =
		connection_for(packet->qpn, &cursor->batch->envelope.route);

	if (adv_unlikely(adv_injecting) && adv_inject_port_is_down())
		return;
	if (!connection) {
		adv_roce_counters[ADV_ROCE_UNWANTED]++;
		return;
	}
	if (adv_packet_is_middle(packet)) {
		/* Only joining may make a packet longer than the MTU. */
		if (packet->size > 1U << adv_connection_mtu_shift(connection)) {
			adv_roce_counters[ADV_ROCE_MALFORMED]++;
			return;
		}
		if (adv_connection_wants_joined(connection, packet))
			join_followers(cursor, packet);
	}
	adv_early_input(connection, packet, cursor->now_ns);
}

static void give_mad(const struct cursor *cursor, const uint8_t mad[ADV_MAD_SIZE])
{
	const struct adv_envelope *envelope = &cursor->batch->envelope;
	const struct adv_route back = adv_route_back(&envelope->route);
	struct adv_query query;

	if (!cursor->admitted || !adv_query_parse(&query, mad))
		adv_roce_cm_receive(&back, envelope->ifindex, mad);
	else if (query.subject == ADV_QUERY_MARK)
		adv_credit_take(&back, &query);
	else if (query.subject == ADV_QUERY_SORTING)
		adv_sorting_take(connection_for(query.to, &envelope->route), &query);
}

static void give_datagram(const struct cursor *cursor, const struct adv_packet *packet)
{
	const struct adv_route *route = &cursor->batch->envelope.route;
	struct adv_request request = adv_packet_request(packet, adv_port_mtu);

	if (packet->qpn != ADV_GSI_QPN)
		adv_datagram_arrives(packet->qpn, packet->from_qpn, &request, route,
				     packet->payload);
	else if (packet->qkey == ADV_GSI_QKEY && packet->size == ADV_MAD_SIZE &&
		 !adv_gid_is_multicast(&route->dgid))
		give_mad(cursor, packet->payload);
	else
		adv_roce_counters[ADV_ROCE_MALFORMED]++;
}

/* All that is behind the packet waits too, so it must be one that its QP would take. */
static bool must_wait(const struct adv_packet *packet, const struct adv_route *route)
{
	if (packet->service == ADV_SERVICE_UD) {
		struct adv_qp *qp = adv_datagram_addressee(packet->qpn, route);

		return qp && qp->type == IBV_QPT_UD && packet->qkey == qp->attr.qkey &&
		       adv_receive_is_behind(qp);
	}
	if (packet->service != ADV_SERVICE_UC ||
	    !(adv_opcodes[adv_operations[packet->operation].opcode].traits & ADV_TAKES_RECV))
		return false;

	const struct adv_connection *connection = connection_for(packet->qpn, route);

	return connection && connection->service == ADV_SERVICE_UC &&
	       adv_receive_is_behind(connection->qp);
}

void adv_inbox_take(struct adv_udp_batch *batch, uint64_t now_ns)
{
	const struct adv_route *route = &batch->envelope.route;
	struct cursor cursor = { batch, now_ns, 0,
				 adv_udp_admits(&route->dgid, batch->envelope.ifindex) };
	struct adv_packet packet;

	while (batch->size) {
		if (adv_steer_takes(&batch->envelope, batch->bytes, front_size(batch)) ||
		    adv_unlikely(!cursor.admitted && !front_is_mad(batch))) {
			drop_front(batch);
		} else if (!adv_packet_parse(&packet, batch->bytes, front_size(batch))) {
			adv_capture_packet(&batch->envelope, 0, batch->bytes, front_size(batch));
			adv_roce_counters[ADV_ROCE_MALFORMED]++;
			drop_front(batch);
		} else if (must_wait(&packet, route)) {
			return;
		} else if (!take_front(&cursor)) {
			continue;
		} else if (packet.service == ADV_SERVICE_UD) {
			give_datagram(&cursor, &packet);
		} else {
			give_to_connection(&cursor, &packet);
		}
	}
}
