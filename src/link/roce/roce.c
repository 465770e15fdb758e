/* Drives the protocol core from the socket. No call returns with packets still in the outbox,
 * except that datagrams wait for flush(). */
#include "link/roce/roce.h"

#include "base/settings.h"
#include "device/receive.h"
#include "device/requester.h"
#include "explain/explain.h"
#include "link/crc.h"
#include "link/roce/connection.h"
#include "link/roce/counters.h"
#include "link/roce/credit.h"
#include "link/roce/early.h"
#include "link/roce/fault.h"
#include "link/roce/gsi.h"
#include "link/roce/inbox.h"
#include "link/roce/mailbox.h"
#include "link/roce/outbox.h"
#include "link/roce/steer.h"

#define BYTES_PER_POLL (256 * ADV_KIB)
#define BATCH_COST (4 * ADV_KIB)

static struct roce {
	int status;
	bool busy;		    /* The last poll found something. */
	bool receiving;		    /* The CM, called from there, may poll. */
	struct adv_udp_batch *held; /* For a receiver that is behind */
	uint64_t held_until_ns;
} roce;

static void close_wire(void)
{
	adv_mailbox_close();
	adv_steer_close();
	adv_udp_close();
	adv_connections_forget();
	adv_early_close();
	adv_outbox_forget();
	roce = (struct roce){ 0 };
}

int adv_gsi_open(void)
{
	int error = adv_link_open();

	return error ? error : roce.status;
}

static int open_wire(int *fd)
{
	int error = adv_crc_load();

	if (error)
		return error;
	adv_fault_start();
	*fd = adv_udp_open();
	if (*fd == -EADDRINUSE) {
		roce.status = adv_refuse(
			EADDRINUSE, ADV_WHY_PORT_TAKEN,
			"UDP port 4791 is held by the kernel's rxe, another user or another "
			"program, so only this host can be reached. `ss -uanpe 'sport = 4791'` "
			"shows who has it. Unload rdma_rxe, use --hardware, or use --as iwarp.");
		return 0;
	}
	error = *fd < 0 ? *fd : adv_steer_open(*fd);
	if (!error)
		error = adv_mailbox_open();
	if (error)
		close_wire();
	return error;
}

static int connect_qp(struct adv_qp *qp, const struct adv_route *route)
{
	return roce.status ? roce.status : adv_connection_open(qp, route);
}

static void transmit(struct adv_qp *qp)
{
	adv_connection_posted(qp->wire, adv_wire_may_defer(), adv_now_ns());
	adv_outbox_flush();
}

static void changed(struct adv_qp *qp)
{
	adv_connection_changed(qp);
	adv_outbox_flush();
}

static void forget(struct adv_qp *qp)
{
	adv_early_forget(qp->wire);
	adv_connection_close(qp);
}

static bool receive(uint64_t now_ns)
{
	/* What comes after a lull usually comes alone, and somebody is waiting for it. */
	uint32_t budget = roce.busy ? BYTES_PER_POLL : 1;
	uint32_t bytes = 0;

	while (bytes < budget && (roce.held || (roce.held = adv_udp_receive()))) {
		uint32_t size = roce.held->size;

		adv_inbox_take(roce.held, now_ns);
		if (roce.held->size) {
			roce.held_until_ns = now_ns + ADV_BEHIND_CHECK_NS;
			return bytes || roce.held->size != size;
		}
		roce.held = NULL;
		bytes += size + BATCH_COST;
	}
	return bytes;
}

static bool send_due(bool may_defer, uint64_t now_ns)
{
	bool worked = adv_connections_work(may_defer, now_ns);

	if (adv_unlikely(adv_fault_is_on))
		adv_fault_release(now_ns);
	adv_outbox_flush();
	return worked;
}

static bool poll_wire(uint64_t now_ns)
{
	if (roce.status || roce.receiving)
		return false;
	roce.receiving = true;
	roce.busy = receive(now_ns);
	roce.receiving = false;
	adv_wire_mute(roce.held);
	adv_credit_work(now_ns);
	return send_due(adv_wire_may_defer(), now_ns) || roce.busy;
}

static void flush(void)
{
	send_due(false, adv_now_ns());
}

/* What --fault has delayed is in the network, and outlives its sender. */
static void before_exit(void)
{
	adv_fault_release(ADV_NEVER);
	adv_outbox_flush();
}

static uint64_t deadline_ns(void)
{
	uint64_t deadline = ADV_MIN(adv_connections_deadline_ns(), adv_fault_deadline_ns());

	deadline = ADV_MIN(deadline, adv_credit_deadline_ns());
	return roce.held ? ADV_MIN(deadline, roce.held_until_ns) : deadline;
}

void adv_roce_take_forwarded(struct adv_udp_batch *batch)
{
	adv_inbox_take(batch, adv_now_ns());
	flush();
	adv_wire_stirred();
}

static bool send_datagram(struct adv_qp *qp, const struct adv_send_wqe *wqe)
{
	const struct adv_request *request = &wqe->request;
	const struct adv_route *route = &wqe->ud.route;
	struct adv_packet packet = adv_packet_for(request, ADV_SERVICE_UD, wqe->ud.qpn);
	bool paced = !adv_gid_is_multicast(&route->dgid);

	if (roce.status)
		return true;
	if (paced && !adv_credit_allows(qp, route, packet.qpn))
		return false;
	packet.operation = adv_request_operation(request, ADV_FIRST | ADV_LAST);
	packet.solicited = request->solicited;
	packet.from_qpn = qp->number;
	packet.size = request->length;
	packet.payload = adv_requester_view(qp, wqe, 0, adv_spare_span, packet.size);
	if (!packet.payload)
		return false;
	adv_outbox_put(route, &packet);
	if (paced)
		adv_credit_spend(route, packet.qpn, 1, packet.size);
	return true;
}

void adv_gsi_send(const struct adv_route *route, const uint8_t mad[ADV_MAD_SIZE])
{
	if (roce.status)
		return;
	flush(); /* A DREQ must not overtake the last ACK. */
	adv_outbox_put_mad(route, mad);
	adv_outbox_flush();
	adv_wire_stirred();
}

#define X(enumerator, name) { name, &adv_roce_counters[ADV_ROCE_##enumerator] },
static const struct adv_wire_counter counters[ADV_ROCE_COUNTER_COUNT + 1] = { ADV_ROCE_COUNTERS(
	X) };
#undef X

const struct adv_wire adv_roce_wire = {
	.name = "roce",
	.open = open_wire,
	.close_in_child = close_wire,
	.connect = connect_qp,
	.transmit = transmit,
	.changed = changed,
	.forget = forget,
	.poll = poll_wire,
	.deadline_ns = deadline_ns,
	.flush = flush,
	.before_exit = before_exit,
	.send_datagram = send_datagram,
	.publish_group = adv_udp_set_group,
	.counters = counters,
};
