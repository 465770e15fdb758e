/* Binding, listening and resolving. */
#include <arpa/inet.h>
#include <unistd.h>

#include "cm/common.h"

/* From the ranges kept for documentation, so no host has them. */
#define ABSENT_IPV4 "192.0.2.213"
#define ABSENT_IPV6 "2001:db8::d5"

SOLO_TEST(an_address_brings_the_device_and_the_wildcard_does_not)
{
	struct rdma_cm_id *specific = make_id(RDMA_PS_TCP);
	struct rdma_cm_id *wildcard = make_id(RDMA_PS_TCP);

	expect_ok(try_bind(specific, own_host(), 0));
	expect_ok(try_bind(wildcard, "0.0.0.0", 0));
	expect(specific->verbs && specific->port_num == PORT);
	expect(!wildcard->verbs);
	assert_in_range(port_of(specific), 32768, 60999);
	assert_int_not_equal(port_of(specific), port_of(wildcard));
	expect_endpoint(rdma_get_local_addr(specific), own_host(), port_of(specific));
}

SOLO_TEST(listening_binds_an_unbound_id)
{
	struct rdma_cm_id *id = make_id(RDMA_PS_TCP);

	expect_ok(rdma_listen(id, 1));
	expect(port_of(id));
	expect_endpoint(rdma_get_local_addr(id), "0.0.0.0", port_of(id));
}

SOLO_TEST(bad_addresses_are_refused_and_leave_the_id_usable)
{
	struct rdma_cm_id *id = make_id(RDMA_PS_TCP);

	expect_explanation("bad-argument");
	expect_errno(try_bind(id, ABSENT_IPV4, 0), EADDRNOTAVAIL);
	expect_errno(try_bind(id, "fe80::1", 0), EINVAL);
	if (geteuid() != 0)
		expect_errno(try_bind(id, own_host(), 1023), EACCES);
	expect_ok(try_bind(id, own_host(), 0));
}

SOLO_TEST(calls_out_of_order_are_refused)
{
	struct rdma_cm_id *id = make_id(RDMA_PS_TCP);
	union endpoint destination = endpoint_of(own_host(), 7471);

	expect_explanation("cm-state");
	expect_ok(try_bind(id, own_host(), 0));
	expect_errno(try_bind(id, own_host(), 0), EINVAL);
	expect_errno(rdma_resolve_route(id, RESOLVE_TIMEOUT_MS), EINVAL);
	expect_errno(rdma_connect(id, no_qp()), EINVAL);
	expect_errno(rdma_accept(id, no_qp()), EINVAL);
	expect_errno(rdma_reject(id, NULL, 0), EINVAL);
	expect_errno(rdma_disconnect(id), EINVAL);
	resolve(id, destination);
	expect_errno(rdma_resolve_addr(id, NULL, &destination.any, RESOLVE_TIMEOUT_MS), EINVAL);
	expect_errno(rdma_listen(id, 0), EINVAL);
}

struct use {
	const char *host; /* NULL for own_host() */
	bool one_family;
	bool reuse;
	enum rdma_port_space space;
};

static int try_use(struct rdma_cm_id **id, struct use use, uint16_t port)
{
	*id = make_id(use.space ? use.space : RDMA_PS_TCP);
	if (use.host && strchr(use.host, ':'))
		set_flag(*id, RDMA_OPTION_ID_AFONLY, use.one_family);
	set_flag(*id, RDMA_OPTION_ID_REUSEADDR, use.reuse);
	return try_bind(*id, use.host ? use.host : own_host(), port);
}

/* The responder holds a port, and both ends then try to bind it: the rules are the same. */
TEST(ports_conflict_as_on_linux_within_and_between_processes)
{
	static const struct {
		struct use held, tried;
		bool listening;
		int error;
	} cases[] = {
		{ { NULL }, { NULL }, .error = EADDRINUSE },
		{ { NULL }, { NULL, .reuse = true }, .error = EADDRINUSE },
		{ { NULL }, { "0.0.0.0" }, .error = EADDRNOTAVAIL },
		{ { NULL }, { "::" }, .error = EADDRNOTAVAIL },
		{ { NULL }, { "::", .one_family = true } },
		{ { NULL }, { NULL, .space = RDMA_PS_UDP } },
		{ { NULL }, { NULL, .space = RDMA_PS_IB } },
		{ { "0.0.0.0" }, { NULL }, .error = EADDRNOTAVAIL },
		{ { "0.0.0.0" }, { "0.0.0.0" }, .error = EADDRNOTAVAIL },
		{ { "0.0.0.0" }, { "::", .one_family = true } },
		{ { "::" }, { "0.0.0.0" }, .error = EADDRNOTAVAIL },
		{ { "::", .one_family = true }, { NULL } },
		{ { NULL, .reuse = true }, { NULL, .reuse = true } },
		{ { NULL, .reuse = true }, { NULL, .reuse = true }, true, EADDRINUSE },
	};

	expect_explanation("address-in-use");
	for (size_t i = 0; i < COUNT(cases); i++) {
		struct rdma_cm_id *holder = NULL;
		struct rdma_cm_id *id;
		uint16_t port = 0;

		trying("case %zu", i);
		if (is_responder()) {
			expect_ok(try_use(&holder, cases[i].held, 0));
			if (cases[i].listening)
				expect_ok(rdma_listen(holder, 0));
			port = port_of(holder);
		}
		share(RESPONDER, &port, sizeof(port));
		for (unsigned turn = 0; turn < 2; turn++) {
			if (rank() == turn) {
				expect_errno(try_use(&id, cases[i].tried, port), cases[i].error);
				destroy_id(id);
			}
			barrier();
		}
		if (holder)
			destroy_id(holder);
	}
}

SOLO_TEST(ids_that_share_a_port_cannot_listen_on_it)
{
	const struct use shared = { .reuse = true };
	struct rdma_cm_id *first, *second;

	expect_explanation("address-in-use");
	expect_ok(try_use(&first, shared, 0));
	expect_ok(try_use(&second, shared, port_of(first)));
	expect_errno(rdma_listen(first, 0), EADDRINUSE);
	destroy_id(second);
	expect_ok(rdma_listen(first, 0));
}

TEST(ephemeral_ports_differ_between_processes)
{
	enum {
		EACH = 600
	};
	uint16_t ports[2][EACH];
	bool *seen = allocate(UINT16_MAX + 1, sizeof(bool));

	for (unsigned i = 0; i < EACH; i++) {
		struct rdma_cm_id *id = make_id(RDMA_PS_TCP);

		expect_ok(try_bind(id, own_host(), 0));
		ports[rank()][i] = port_of(id);
	}
	gather(ports[rank()], ports, sizeof(ports[0]));
	for (unsigned i = 0; i < 2 * EACH; i++) {
		uint16_t port = ports[i / EACH][i % EACH];

		expect(!seen[port]);
		seen[port] = true;
	}
}

SOLO_TEST(resolving_gives_a_source_and_a_path)
{
	struct rdma_cm_id *id = resolved_id(RDMA_PS_TCP, 7471);
	const struct ibv_sa_path_rec *path = id->route.path_rec;
	struct ibv_port_attr port;

	expect_endpoint(rdma_get_peer_addr(id), own_host(), 7471);
	expect_endpoint(rdma_get_local_addr(id), own_host(), port_of(id));
	expect(port_of(id));
	expect_ok(ibv_query_port(id->verbs, id->port_num, &port));
	assert_int_equal(id->route.num_paths, 1);
	assert_int_equal(path->mtu, port.active_mtu);
	assert_int_equal(ntohs(path->pkey), 0xffff);
	assert_memory_equal(&path->sgid, &id->route.addr.addr.ibaddr.sgid, sizeof(path->sgid));
	assert_memory_equal(&path->dgid, &path->sgid, sizeof(path->sgid));
	if (is_infiniband(id))
		assert_int_equal(ntohs(path->dlid), port.lid);
	else
		assert_memory_equal(&path->dgid.raw[12], &id->route.addr.dst_sin.sin_addr, 4);
}

SOLO_TEST(another_host_has_no_route)
{
	const char *const hosts[] = { ABSENT_IPV4, ABSENT_IPV6 };

	if (is_foreign())
		skip_test("a real device would look for the address");
	expect_explanation("no-route");
	for (size_t i = 0; i < COUNT(hosts); i++) {
		union endpoint destination = endpoint_of(hosts[i], 7471);
		struct rdma_cm_id *id = make_id(RDMA_PS_TCP);

		expect_ok(rdma_resolve_addr(id, NULL, &destination.any, RESOLVE_TIMEOUT_MS));
		expect_cm_event(id, RDMA_CM_EVENT_ADDR_ERROR, -EHOSTUNREACH);
		expect(!id->verbs);
		if (destination.any.sa_family == AF_INET)
			resolve(id, endpoint_of(own_host(), 7471));
	}
}

SOLO_TEST(source_and_destination_are_of_one_family)
{
	union endpoint source = endpoint_of(own_host(), 0);
	union endpoint destination = endpoint_of("::1", 7471);

	expect_explanation("bad-argument");
	expect_errno(rdma_resolve_addr(make_id(RDMA_PS_TCP), &source.any, &destination.any,
				       RESOLVE_TIMEOUT_MS),
		     EINVAL);
}

static void expect_reaching(struct rdma_cm_id *listener, const char *host, bool reaches)
{
	uint16_t port = port_of(listener);
	struct rdma_cm_id *id = resolve(make_id(RDMA_PS_TCP), endpoint_of(host, port));

	trying("%s", host);
	expect_ok(rdma_connect(id, no_qp()));
	if (!reaches) {
		expect_cm_event(id, RDMA_CM_EVENT_REJECTED, REJ_INVALID_SERVICE_ID);
		return;
	}

	struct rdma_cm_id *passive = expect_request(listener).cm.id;

	expect_endpoint(rdma_get_local_addr(passive), host, port);
	expect_endpoint(rdma_get_peer_addr(passive), host, port_of(id));
	expect(passive->verbs);
}

SOLO_TEST(a_listener_hears_only_the_addresses_that_it_covers)
{
	static const struct {
		struct use use;
		bool ipv4, ipv6;
	} cases[] = {
		{ { NULL }, true, false },
		{ { "0.0.0.0" }, true, false },
		{ { "::1" }, false, true },
		{ { "::" }, true, true },
		{ { "::", .one_family = true }, false, true },
	};

	need_ipv6();
	for (size_t i = 0; i < COUNT(cases); i++) {
		struct rdma_cm_id *listener;

		expect_ok(try_use(&listener, cases[i].use, 0));
		expect_ok(rdma_listen(listener, 0));
		expect_reaching(listener, own_host(), cases[i].ipv4);
		expect_reaching(listener, "::1", cases[i].ipv6);
	}
}

SOLO_TEST(bad_options_are_refused)
{
	struct rdma_cm_id *listener = make_listener(RDMA_PS_TCP, own_host(), 0);
	uint8_t byte = 1;
	int flag = 1;

	expect_explanation("unsupported");
	expect_errno(rdma_set_option(listener, RDMA_OPTION_ID, 99, &flag, sizeof(flag)), ENOSYS);
	expect_errno(rdma_set_option(listener, 99, 0, &flag, sizeof(flag)), ENOSYS);
	expect_errno(rdma_set_option(listener, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &flag, 4),
		     EINVAL);
	for (int option = RDMA_OPTION_ID_REUSEADDR; option <= RDMA_OPTION_ID_AFONLY; option++)
		expect_errno(rdma_set_option(listener, RDMA_OPTION_ID, option, &flag, 4), EINVAL);
	expect_errno(rdma_set_option(make_id(RDMA_PS_UDP), RDMA_OPTION_ID,
				     RDMA_OPTION_ID_ACK_TIMEOUT, &byte, 1),
		     EINVAL);
}
