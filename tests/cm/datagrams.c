/* UD: finding a service's QP (SIDR), and multicast groups. */
#include <arpa/inet.h>

#include "cm/common.h"

#define SIDR_REQ_ROOM 180
#define SIDR_REP_ROOM 136
#define MESSAGE_SIZE 100
#define GROUP "239.1.2.3"

static void send_datagram(struct rdma_cm_id *id, struct rdma_ud_param *to, uint64_t seed)
{
	struct buffer buffer = make_buffer_in(id->pd, MESSAGE_SIZE, 0);

	fill(buffer.bytes, buffer.size, seed);
	perform(id->qp, .opcode = SEND, .local = whole(buffer),
		.to = { own(ibv_create_ah(id->pd, &to->ah_attr)), to->qp_num, to->qkey });
}

static struct buffer post_datagram_receive(struct rdma_cm_id *id)
{
	struct buffer buffer =
		make_buffer_in(id->pd, GRH_SIZE + MESSAGE_SIZE, IBV_ACCESS_LOCAL_WRITE);

	post_receive(id->qp, 0, whole(buffer));
	return buffer;
}

static void expect_datagram(struct rdma_cm_id *id, struct buffer buffer, uint64_t seed)
{
	/* Room for a GRH is counted even on InfiniBand, where a unicast message has none. */
	assert_int_equal(expect_status(id->qp->recv_cq, 0, IBV_WC_SUCCESS).byte_len, buffer.size);
	expect_pattern(buffer.bytes + GRH_SIZE, MESSAGE_SIZE, seed);
}

static void find_service(enum rdma_port_space space)
{
	uint8_t data[SIDR_REQ_ROOM];
	struct rdma_conn_param param = { data, SIDR_REQ_ROOM };
	struct rdma_cm_id *id;
	uint16_t port = meeting_port(space, &id);
	struct event event;

	fill(data, sizeof(data), 5);
	if (is_requester()) {
		id = resolved_id(space, port);
		add_qp(id);
		expect_ok(rdma_connect(id, &param));
		event = expect_cm_event(id, RDMA_CM_EVENT_ESTABLISHED, 0);
		expect_private_data(&event, SIDR_REP_ROOM, 10, 5);
		assert_int_equal(event.cm.param.ud.qp_num, exchange_number(0));
		assert_int_equal(event.cm.param.ud.qkey, query_qp(id->qp).qkey);
		assert_int_equal(event.cm.param.ud.qkey == RDMA_UDP_QKEY, space == RDMA_PS_UDP);
		send_datagram(id, &event.cm.param.ud, 6);
		return;
	}
	event = expect_request(id);
	expect_private_data(&event, SIDR_REQ_ROOM, SIDR_REQ_ROOM, 5);
	id = event.cm.id;
	add_qp(id);

	struct buffer buffer = post_datagram_receive(id);

	param.private_data_len = 10;
	expect_ok(rdma_accept(id, &param));
	exchange_number(id->qp->qp_num);
	expect_datagram(id, buffer, 6);
	expect_no_cm_event(id->channel);
}

TEST(a_udp_service_is_found)
{
	find_service(RDMA_PS_UDP);
}

TEST(an_ipoib_service_is_found)
{
	if (is_foreign())
		skip_test("Linux has this port space only on InfiniBand");
	find_service(RDMA_PS_IPOIB);
}

SOLO_TEST(a_service_that_refuses_or_is_absent_is_unreachable)
{
	struct rdma_cm_id *listener = make_listener(RDMA_PS_UDP, own_host(), 0);
	uint16_t port = port_of(listener);
	struct rdma_cm_id *ids[3];
	uint8_t data[SIDR_REQ_ROOM + 1];

	expect_explanation("no-listener");
	fill(data, sizeof(data), 8);
	for (size_t i = 0; i < COUNT(ids); i++)
		ids[i] = resolved_id(RDMA_PS_UDP, port);
	expect_errno(rdma_connect(ids[0], &(struct rdma_conn_param){ data, sizeof(data) }), EINVAL);

	expect_ok(rdma_connect(ids[0], no_qp()));
	expect_ok(rdma_reject(expect_request(listener).cm.id, data, 12));

	struct event event = expect_cm_event(ids[0], RDMA_CM_EVENT_UNREACHABLE, SIDR_REJECT);

	expect_private_data(&event, SIDR_REP_ROOM, 12, 8);

	expect_ok(rdma_connect(ids[1], no_qp()));
	destroy_id(expect_request(listener).cm.id);
	expect_cm_event(ids[1], RDMA_CM_EVENT_UNREACHABLE, SIDR_REJECT);

	destroy_id(listener);
	expect_ok(rdma_connect(ids[2], no_qp()));
	expect_cm_event(ids[2], RDMA_CM_EVENT_UNREACHABLE, SIDR_UNSUPPORTED);
}

static struct rdma_cm_id *bound_id(enum rdma_port_space space)
{
	struct rdma_cm_id *id = make_id(space);

	expect_ok(try_bind(id, own_host(), 0));
	return id;
}

static struct rdma_ud_param join(struct rdma_cm_id *id, const char *group)
{
	union endpoint address = endpoint_of(group, 0);
	static int context;

	expect_ok(rdma_join_multicast(id, &address.any, &context));

	struct rdma_ud_param joined =
		expect_cm_event(id, RDMA_CM_EVENT_MULTICAST_JOIN, 0).cm.param.ud;

	expect(joined.private_data == &context);
	assert_int_equal(joined.qp_num, 0xffffff);
	assert_int_equal(joined.qkey, RDMA_UDP_QKEY);
	expect(joined.ah_attr.is_global);
	return joined;
}

SOLO_TEST(groups_map_to_the_mgids_of_linux)
{
	static const char *const cases[][3] = {
		/* The group, then its MGID on RoCE and on InfiniBand */
		{ GROUP, "::ffff:" GROUP, "ff12:4001:ffff::f01:203" },
		{ "ff05::1:3", "ff05::1:3", "ff12:6001:ffff::1:3" },
		{ "ff12:a01b::7", "ff12:a01b::7", "ff12:a01b::7" },
	};
	struct rdma_cm_id *id = bound_id(RDMA_PS_UDP);
	bool has_lids = is_infiniband(id);
	/* Linux's RoCE does not let an IPv4 id join an IPv6 group. */
	size_t count = is_foreign() ? 1 : COUNT(cases);

	for (size_t i = 0; i < count; i++) {
		struct ibv_ah_attr route = join(id, cases[i][0]).ah_attr;
		union endpoint group = endpoint_of(cases[i][0], 0);
		union endpoint mgid = endpoint_of(cases[i][1 + has_lids], 0);

		assert_memory_equal(&route.grh.dgid, &mgid.in6.sin6_addr, sizeof(route.grh.dgid));
		if (has_lids)
			assert_in_range(route.dlid, 0xc000, 0xfffe);
		expect_ok(rdma_leave_multicast(id, &group.any));
	}
}

TEST(members_hear_the_group_until_they_leave)
{
	union endpoint group = endpoint_of(GROUP, 0);
	struct rdma_cm_id *id = make_id(RDMA_PS_UDP);

	if (is_foreign())
		skip_test("whether a host hears its own group depends on its network");
	expect_ok(rdma_resolve_addr(id, NULL, &group.any, RESOLVE_TIMEOUT_MS));
	expect_cm_event(id, RDMA_CM_EVENT_ADDR_RESOLVED, 0);
	add_qp(id);

	struct rdma_ud_param joined = join(id, GROUP);

	for (uint64_t round = 0; round < 2; round++) {
		struct buffer buffer = post_datagram_receive(id);

		if (round == 1)
			expect_ok(rdma_leave_multicast(id, &group.any));
		barrier();
		if (is_requester())
			send_datagram(id, &joined, round);
		barrier();
		if (round == 1)
			expect_no_completion(id->qp->recv_cq);
		else
			expect_datagram(id, buffer, round);
	}
}

SOLO_TEST(leaving_withdraws_an_unread_join)
{
	union endpoint group = endpoint_of(GROUP, 0);
	struct rdma_cm_id *id = bound_id(RDMA_PS_UDP);

	expect_ok(rdma_join_multicast(id, &group.any, NULL));
	await(is_readable(id->channel->fd));
	expect_ok(rdma_leave_multicast(id, &group.any));
	expect_no_cm_event(id->channel);
}

SOLO_TEST(only_a_ud_id_with_a_device_can_join)
{
	union endpoint group = endpoint_of(GROUP, 0);

	expect_explanation("cm-state");
	expect_errno(rdma_join_multicast(make_id(RDMA_PS_UDP), &group.any, NULL), EINVAL);
	expect_errno(rdma_join_multicast(bound_id(RDMA_PS_TCP), &group.any, NULL), EINVAL);
}
