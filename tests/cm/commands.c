/* The rdma_cm file without librdmacm: commands of older and newer libraries, and wrong ones. */
#include "cm/common.h"

#include <rdma/rdma_cma_abi.h>
#include <unistd.h>

#define USER 0x1234
#define WRITE_CM_EVENT 24
#define EVENT_USER 18

#define COMMAND(type, number, ...)                                         \
	(&(struct ucma_abi_##type){ .cmd = UCMA_CMD_##number,              \
				    .in = sizeof(struct ucma_abi_##type) - \
					  sizeof(struct ucma_abi_cmd_hdr), \
				    __VA_ARGS__ })
#define INTO(object) .out = sizeof(object), .response = (uintptr_t)(&(object))

/* Returns the errno. */
static int run_on(const struct rdma_event_channel *channel, const void *command)
{
	const struct ucma_abi_cmd_hdr *header = command;
	ssize_t size = sizeof(*header) + header->in;

	return write(channel->fd, command, (size_t)size) == size ? 0 : errno;
}

static int run(const void *command)
{
	return run_on(default_channel(), command);
}

static uint32_t create(enum rdma_port_space space)
{
	uint32_t id = 0;

	expect_ok(run(COMMAND(create_id, CREATE_ID, INTO(id), .uid = USER, .ps = space)));
	return id;
}

static struct ucma_abi_event_resp expect_raw_event(uint32_t id, unsigned type)
{
	struct ucma_abi_event_resp event = { 0 };

	expect_ok(run(COMMAND(get_event, GET_EVENT, INTO(event))));
	assert_int_equal(event.id, id);
	assert_int_equal(event.event, type);
	return event;
}

SOLO_TEST(malformed_commands_are_refused)
{
	uint32_t id = create(RDMA_PS_TCP);
	int fd = default_channel()->fd;
	uint32_t answer;

	expect_explanation("bad-argument");
	expect_errno(write(fd, "cmd", 3), EINVAL);
	expect_errno(write(fd, COMMAND(listen, LISTEN, .id = id), 12), EINVAL);
	expect_error(run(&(struct ucma_abi_cmd_hdr){ .cmd = 1000 }), EINVAL);
	expect_error(run(&(struct ucma_abi_cmd_hdr){ .cmd = UCMA_CMD_GET_OPTION }), ENOSYS);
	expect_error(run(COMMAND(create_id, CREATE_ID, INTO(answer), .ps = 7)), EINVAL);
	expect_error(run(COMMAND(create_id, CREATE_ID, .ps = RDMA_PS_TCP)), ENOSPC);
	expect_error(run(COMMAND(create_id, CREATE_ID, .out = 4, .ps = RDMA_PS_TCP)), EFAULT);
	expect_error(run(COMMAND(bind_ip, BIND_IP, .id = id, .addr.sin6_family = AF_UNIX)), EINVAL);
	expect_error(run(COMMAND(bind_ip, BIND_IP, .id = id, .addr.sin6_family = AF_IB)), EINVAL);
	expect_error(run(COMMAND(bind, BIND, .id = id, .addr_size = 3, .addr.ss_family = AF_INET)),
		     EINVAL);
	expect_error(run(COMMAND(connect, CONNECT, .id = id)), EINVAL);
	expect_error(run(COMMAND(reject, REJECT, .id = id, .reason = 1)), EINVAL);
	expect_error(run(COMMAND(query, QUERY, INTO(answer), .id = id, .option = 99)), ENOSYS);
	expect_ok(run(COMMAND(listen, LISTEN, .id = id)));
}

SOLO_TEST(handles_work_only_on_their_channel_and_while_they_live)
{
	uint32_t id = create(RDMA_PS_TCP);
	struct rdma_event_channel *other = make_channel();
	uint32_t reported = 1;

	expect_explanation("bad-argument");
	expect_error(run_on(other, COMMAND(listen, LISTEN, .id = id)), EINVAL);
	expect_error(run_on(other, COMMAND(migrate_id, MIGRATE_ID, INTO(reported), .id = id,
					   .fd = STDERR_FILENO)),
		     EINVAL);
	expect_error(run(COMMAND(destroy_id, LEAVE_MCAST, INTO(reported), .id = id)), ENOENT);
	expect_ok(run(COMMAND(destroy_id, DESTROY_ID, INTO(reported), .id = id)));
	assert_int_equal(reported, 0);
	expect_error(run(COMMAND(listen, LISTEN, .id = id)), ENOENT);
}

SOLO_TEST(the_commands_from_before_af_ib_work)
{
	const struct sockaddr_in6 own = endpoint_of(own_host(), 0).in6;
	const struct sockaddr_in6 service = endpoint_of(own_host(), 7471).in6;
	const struct sockaddr_in6 group = endpoint_of("239.1.2.3", 0).in6;
	uint32_t id = create(RDMA_PS_UDP);
	struct ucma_abi_query_route_resp route = { 0 };
	uint32_t number = 0;

	expect_ok(run(COMMAND(bind_ip, BIND_IP, .id = id, .addr = own)));
	expect_ok(run(COMMAND(join_ip_mcast, JOIN_IP_MCAST, INTO(number), .id = id, .uid = 5,
			      .addr = group)));
	assert_int_equal(expect_raw_event(number, RDMA_CM_EVENT_MULTICAST_JOIN).uid, 5);
	expect_ok(run(COMMAND(resolve_ip, RESOLVE_IP, .id = id, .dst_addr = service,
			      .timeout_ms = RESOLVE_TIMEOUT_MS)));
	assert_int_equal(expect_raw_event(id, RDMA_CM_EVENT_ADDR_RESOLVED).uid, USER);
	expect_error(run(COMMAND(resolve_route, RESOLVE_ROUTE, .id = id)), EINVAL);
	expect_ok(run(COMMAND(resolve_route, RESOLVE_ROUTE, .id = id, .timeout_ms = 1000)));
	expect_raw_event(id, RDMA_CM_EVENT_ROUTE_RESOLVED);

	expect_ok(run(COMMAND(query, QUERY_ROUTE, INTO(route), .id = id)));
	assert_int_equal(route.node_guid, device_attr().node_guid);
	assert_int_equal(route.num_paths, 1);
	assert_int_equal(route.ib_route[0].mtu, port_attr().active_mtu);
	expect_endpoint((struct sockaddr *)&route.dst_addr, own_host(), 7471);
	expect_ok(run(COMMAND(destroy_id, DESTROY_ID, INTO(number), .id = id)));
	assert_int_equal(number, 3);
}

SOLO_TEST(an_application_can_write_its_own_events)
{
	struct {
		struct ucma_abi_cmd_hdr header;
		uint32_t id, reserved, event, status;
		uint64_t argument;
	} command = {
		{ WRITE_CM_EVENT, 24 }, create(RDMA_PS_TCP), 0, EVENT_USER, 9, UINT64_MAX / 3
	};

	if (is_foreign())
		skip_test("only recent kernels have this command");
	expect_explanation("bad-argument");
	expect_ok(run(&command));

	struct ucma_abi_event_resp event = expect_raw_event(command.id, EVENT_USER);

	assert_int_equal(event.status, 9);
	assert_memory_equal(&event.param, &command.argument, sizeof(command.argument));
	command.event = RDMA_CM_EVENT_ESTABLISHED;
	expect_error(run(&command), EINVAL);
}
