/* Runs gateways, and plays both their clients and their servers. */
#include <arpa/inet.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "nfs/compose.h"
#include "nfs/gateways.h"
#include "rpc/ends.h"

static struct gateway gateways[2];
static unsigned gateway_count;
static const char *second_option;
static int listener;
static struct composed call, reply;

/* Gateways */

static unsigned long counter(struct gateway *gateway, const char *name)
{
	expect_ok(kill(gateway->pid, SIGUSR1));
	return strtoul(expect_said(gateway, name), NULL, 10);
}

static void stop_gateways(void)
{
	while (gateway_count)
		stop_gateway(&gateways[--gateway_count]);
}

/* @scheme is the one to listen on. Only with an @option is there a second. */
static struct gateway *start_gateway(const char *scheme, uint16_t server_port, const char *option)
{
	struct gateway *gateway = &gateways[gateway_count++];

	expect(launch_gateway(gateway, scheme, server_port, option, second_option));
	return gateway;
}

/* TCP. The RDMA loop runs while these wait. */

static uint16_t tcp_listen(void)
{
	return listen_on_loopback(&listener);
}

static void await_socket(int fd, short events)
{
	while (poll(&(struct pollfd){ fd, events }, 1, 1) == 0)
		adverb_poll(loop(), 16);
}

static int tcp_accept(void)
{
	await_socket(listener, POLLIN);
	return accept4(listener, NULL, NULL, SOCK_CLOEXEC);
}

static void tcp_move(int fd, short direction, void *bytes, size_t length)
{
	for (ssize_t moved; length; length -= moved, bytes = (char *)bytes + moved) {
		await_socket(fd, direction);
		moved = direction == POLLIN ? recv(fd, bytes, length, 0)
					    : send(fd, bytes, length, MSG_DONTWAIT | MSG_NOSIGNAL);
		expect(moved > 0);
	}
}

static void send_fragment(int fd, void *bytes, uint32_t length, bool last)
{
	tcp_move(fd, POLLOUT, &(uint32_t){ htonl(length | (last ? LAST_FRAGMENT : 0)) }, 4);
	tcp_move(fd, POLLOUT, bytes, length);
}

static void expect_record(int fd, const void *expected, uint32_t length)
{
	static uint8_t bytes[2 * MIB];
	uint32_t mark = 0;

	tcp_move(fd, POLLIN, &mark, sizeof(mark));
	assert_int_equal(ntohl(mark), length | LAST_FRAGMENT);
	tcp_move(fd, POLLIN, bytes, length);
	assert_memory_equal(bytes, expected, length);
}

/* Sends a record, sometimes in fragments, and expects it on the other side. */
static void carry(int from, int to, uint8_t *bytes, uint32_t length)
{
	uint32_t sent = 0;

	for (uint32_t part; random() % 3 == 0; sent += part)
		send_fragment(from, bytes + sent, part = random() % (length - sent + 1), false);
	send_fragment(from, bytes + sent, length - sent, true);
	expect_record(to, bytes, length);
}

static void expect_dropped_in_silence(int fd)
{
	await_socket(fd, POLLIN);
	expect(recv(fd, &(char){ 0 }, 1, 0) <= 0);
	close(fd);
}

/* TCP to RDMA and back to TCP */

static int client, server;

static void connect_through(const struct gateway *front)
{
	client = tcp_connect(front->port);
	server = tcp_accept();
}

static struct gateway *start_pair(const char *option)
{
	struct gateway *front =
		start_gateway("tcp", start_gateway("rdma", tcp_listen(), option)->port, option);

	connect_through(front);
	return front;
}

static void carry_call(uint32_t version, const uint32_t *operations, uint32_t count)
{
	compose_call(&call, version, operations, count);
	compose_reply(&reply, version, operations, count);
	carry(client, server, call.bytes, call.length);
	carry(server, client, reply.bytes, reply.length);
}

SOLO_TEST(any_message_crosses_two_gateways_unchanged)
{
	struct gateway *front = start_pair(NULL);

	srandom(random_below(UINT32_MAX));
	for (int round = 0; round < 400; round++) {
		uint32_t operations[6], count = 1 + random() % COUNT(operations);

		trying("round %d", round);
		call.most_data = reply.most_data = 1 + (20 << random() % 12);
		choose_operations(operations, count);
		carry_call(4, operations, count);
		carry_call(3, &(uint32_t){ round % 22 }, 1);
	}
	expect(counter(front, "direct_bytes=") && counter(front, "long_calls="));
	expect(counter(front, "long_replies=") && counter(front, "remote_invalidations="));
	stop_gateways();
}

SOLO_TEST(sealed_messages_cross_whole)
{
	struct gateway *front = start_pair(NULL);

	/* Under RPCSEC_GSS privacy, with bodies that happen to look like plain COMPOUNDs. */
	COMPOSE(&call, 1, 0, 2, 100003, 4, 1, 6, 20, 1, 0, 1, 3, 0, 6, 0, 0, 1, 2);
	COMPOSE(&call, OP_READ, 0, 0, 0, 0, 0, 0, 9000, OP_WRITE, 0, 0, 0, 0, 0, 0, 0);
	compose_opaque(&call, 9000, false);
	COMPOSE(&reply, 1, 1, 0, 6, 0, 0, 0, 0, 1, OP_READ, 0, 1);
	compose_opaque(&reply, 9000, false);
	carry(client, server, call.bytes, call.length);
	carry(server, client, reply.bytes, reply.length);
	expect(counter(front, "long_calls=") == 1 && counter(front, "long_replies=") == 1);
	assert_int_equal(counter(front, "direct_bytes="), 0);
	stop_gateways();
}

SOLO_TEST(callbacks_pass_a_client_that_has_used_its_credits)
{
	struct gateway *front = start_pair("--credits=1");

	carry(client, server, new_message(1, CALL, 40), 40);
	send_fragment(client, new_message(2, CALL, 40), 40, true);
	for (int i = 0; i < 40; i++) {
		carry(server, client, new_message(1, CALL, 200), 200);
		carry(client, server, new_message(1, REPLY, 100), 100);
	}
	carry(server, client, new_message(1, REPLY, 24), 24);
	expect_record(server, new_message(2, CALL, 40), 40);
	assert_int_equal(counter(front, "callbacks="), 40);
	stop_gateways();
}

SOLO_TEST(when_one_side_drops_so_does_the_other_and_nothing_is_answered)
{
	struct gateway *front = start_pair(NULL);

	carry(client, server, new_message(1, CALL, 40), 40);
	close(server);
	expect_dropped_in_silence(client);

	connect_through(front);
	carry(client, server, new_message(1, CALL, 40), 40);
	close(client);
	expect_dropped_in_silence(server);

	trying("a server that is down");
	close(listener);
	expect_dropped_in_silence(tcp_connect(front->port));
	expect_said(&gateways[0], "cannot reach the server");
	stop_gateways();
}

static void expect_session_dropped(struct gateway *by, const char *why)
{
	expect_said(by, why);
	expect_dropped_in_silence(client);
	expect_dropped_in_silence(server);
	connect_through(&gateways[1]);
}

SOLO_TEST(what_cannot_be_carried_costs_one_session)
{
	struct gateway *front = start_pair(NULL);
	int bystander = client, its_server = server;

	connect_through(front);
	tcp_move(client, POLLOUT, (char *)"GET / HTTP/1.0\r\n", 16);
	expect_session_dropped(front, "not RPC");
	send_fragment(client, new_message(1, CALL, 8), 4, true);
	expect_session_dropped(front, "not RPC");

	carry(client, server, new_message(1, CALL, 40), 40);
	carry(server, client, new_message(1, REPLY, 24), 24);
	carry(client, server, new_message(2, CALL, 40), 40);
	send_fragment(client, new_message(2, CALL, 40), 40, true);
	expect_session_dropped(front, "sent again");

	carry(client, server, new_message(1, CALL, 40), 40);
	send_fragment(server, new_message(1, CALL, 5000), 5000, true);
	expect_session_dropped(&gateways[0], "too long to go inline");

	carry(bystander, its_server, new_message(1, CALL, 40), 40);
	stop_gateways();
}

SOLO_TEST(a_client_that_reads_no_replies_is_held_to_its_credits)
{
	const uint32_t calls = 100;
	struct gateway *front = start_pair("--credits=4");
	int greedy = client, its_server = server;
	uint8_t *big = new_message(0, REPLY, MIB);
	uint32_t answered = 0;

	for (uint32_t xid = 0; xid < calls; xid++)
		send_fragment(greedy, new_message(xid, CALL, 40), 40, true);
	/* Calls stop coming once the sockets' buffers and the credits are full. */
	for (; answered < calls && poll(&(struct pollfd){ its_server, POLLIN }, 1, 500);
	     answered++) {
		expect_record(its_server, new_message(answered, CALL, 40), 40);
		*(uint32_t *)big = htonl(answered);
		send_fragment(its_server, big, MIB, true);
	}
	expect(answered < calls / 2);

	connect_through(front);
	carry(client, server, new_message(1, CALL, 40), 40);
	for (uint32_t xid = 0; xid < answered; xid++) {
		*(uint32_t *)big = htonl(xid);
		expect_record(greedy, big, MIB);
	}
	expect_record(its_server, new_message(answered, CALL, 40), 40);
	stop_gateways();
}

SOLO_TEST(many_clients_are_served_up_to_the_limit)
{
	second_option = "--idle=86400";

	struct gateway *front = start_pair("--max-clients=50");
	int clients[50] = { client }, servers[50] = { server };

	for (size_t i = 1; i < COUNT(clients); i++) {
		connect_through(front);
		clients[i] = client;
		servers[i] = server;
	}
	expect_dropped_in_silence(tcp_connect(front->port));
	expect_said(front, "--max-clients");
	for (size_t i = 0; i < COUNT(clients); i++)
		send_fragment(clients[i], new_message(1, CALL, 9000 + 4 * i), 9000 + 4 * i, true);
	for (size_t i = 0; i < COUNT(clients); i++)
		expect_record(servers[i], new_message(1, CALL, 9000 + 4 * i), 9000 + 4 * i);
	stop_gateways();
	for (size_t i = 0; i < COUNT(clients); i++)
		expect_dropped_in_silence(clients[i]);
}

SOLO_TEST(a_client_that_came_while_descriptors_were_short_is_served)
{
	struct gateway *front =
		start_gateway("tcp", start_gateway("rdma", tcp_listen(), NULL)->port, NULL);
	struct rlimit limit;

	expect_ok(prlimit(front->pid, RLIMIT_NOFILE, NULL, &limit));
	expect_ok(prlimit(front->pid, RLIMIT_NOFILE, &(struct rlimit){ 3, limit.rlim_max }, NULL));
	client = tcp_connect(front->port);
	expect_said(front, "cannot accept: Too many open files");
	expect_ok(prlimit(front->pid, RLIMIT_NOFILE, &limit, NULL));
	server = tcp_accept();
	carry(client, server, new_message(1, CALL, 40), 40);
	stop_gateways();
}

static void place_a_call(int from, int to)
{
	carry(from, to, new_message(1, CALL, 40), 40);
}

/* @full is the gateway of the pair that has the limit. */
static void replace_idle_clients(const char *full)
{
	second_option = "--idle=0";

	struct gateway *back =
		start_gateway("rdma", tcp_listen(), *full == 'r' ? "--max-clients=3" : NULL);
	struct gateway *front =
		start_gateway("tcp", back->port, *full == 't' ? "--max-clients=3" : NULL);
	int clients[3], servers[3];

	for (size_t i = 0; i < COUNT(clients); i++) {
		connect_through(front);
		clients[i] = client;
		servers[i] = server;
		if (i == 0)
			place_a_call(client, server);
	}
	/* The oldest awaits the server, so the next gives way. */
	connect_through(front);
	expect_dropped_in_silence(clients[1]);
	expect_said(*full == 'r' ? back : front, "it is idle");
	place_a_call(client, server);
	place_a_call(clients[2], servers[2]);
	expect_dropped_in_silence(tcp_connect(front->port));
	carry(servers[0], clients[0], new_message(1, REPLY, 24), 24);
	stop_gateways();
}

SOLO_TEST(at_the_limit_only_an_idle_tcp_client_gives_way)
{
	replace_idle_clients("tcp");
}

SOLO_TEST(at_the_limit_only_an_idle_rdma_client_gives_way)
{
	replace_idle_clients("rdma");
}

/* An RDMA client that does more than the gateway's own client side */

static struct end rdma;

static void connect_by_rdma(void)
{
	end_connect(&rdma, start_gateway("rdma", tcp_listen(), NULL)->port,
		    (struct adverb_rpc_options){ 0 });
	server = tcp_accept();
}

/* Makes a call of the composed one, with every item in a Read chunk. */
static struct adverb_rpc_call *reduced_call(void)
{
	struct adverb_rpc_piece *pieces = scratch((2 * call.item_count + 1) * sizeof(*pieces));
	struct adverb_rpc_call *made = scratch(sizeof(*made));
	uint32_t from = 0;

	*made = (struct adverb_rpc_call){ pieces, 2 * call.item_count + 1, .max_reply = MIB };
	for (const struct adv_nfs_item *item = call.items; item < call.items + call.item_count;
	     item++) {
		*pieces++ =
			(struct adverb_rpc_piece){ { call.bytes + from, item->position - from } };
		*pieces++ =
			(struct adverb_rpc_piece){ { call.bytes + item->position, item->length },
						   true };
		from = item->position + adv_align_up(item->length, 4);
	}
	pieces->span = (struct adverb_span){ call.bytes + from, call.length - from };
	return made;
}

SOLO_TEST(each_read_of_a_compound_takes_its_own_chunk)
{
	const uint32_t operations[] = { OP_PUTFH,   OP_READ, OP_WRITE, OP_READLINK,
					OP_GETATTR, OP_READ, OP_WRITE, OP_READ };
	uint8_t *rooms = scratch(2 * 30000);
	struct adverb_rpc_result results[] = { { { rooms, 30000 } },
					       { { 0 } },
					       { { rooms + 30000, 30000 } } };

	connect_by_rdma();
	call.most_data = reply.most_data = 30000;
	compose_call(&call, 4, operations, COUNT(operations));
	compose_reply(&reply, 4, operations, COUNT(operations));

	struct adverb_rpc_call *made = reduced_call();

	made->results = results;
	made->result_count = COUNT(results);
	expect_ok(adverb_rpc_call(rdma.rpc, made));
	expect_record(server, call.bytes, call.length);
	send_fragment(server, reply.bytes, reply.length, true);
	expect_ok(adverb_rpc_wait(made, ADVERB_FOREVER));

	/* The READLINK, with an empty chunk, and the last READ, with none, stay in the stream. */
	for (int i = 2; i >= 0; i -= 2) {
		struct adv_nfs_item item = reply.items[i];
		uint32_t end = item.position + adv_align_up(item.length, 4);

		assert_int_equal(results[i].length, item.length);
		assert_memory_equal(results[i].room.address, reply.bytes + item.position,
				    item.length);
		memmove(reply.bytes + item.position, reply.bytes + end, reply.length - end);
		reply.length -= end - item.position;
	}
	assert_int_equal(made->reply_length, reply.length);
	assert_memory_equal(made->reply, reply.bytes, reply.length);
	stop_gateways();
}

SOLO_TEST(a_read_chunk_for_anything_else_is_refused)
{
	connect_by_rdma();
	for (int sealed = 0; sealed < 2; sealed++) {
		call.length = call.item_count = 0;
		if (sealed)
			COMPOSE(&call, 1, 0, 2, 100003, 4, 1, 6, 20, 1, 0, 1, 2, 0, 6, 0, 0, 1, 1,
				OP_WRITE, 0, 0, 0, 0, 0, 0, 0);
		else
			COMPOSE(&call, 1, 0, 2, 100003, 4, 1, 0, 0, 0, 0, 0, 1, 1, OP_PUTFH);
		compose_opaque(&call, 9000, true);

		struct adverb_rpc_call *made = reduced_call();

		expect_ok(adverb_rpc_call(rdma.rpc, made));
		expect_error(adverb_rpc_wait(made, ADVERB_FOREVER), -EREMOTEIO);
	}
	expect_ok(adverb_rpc_call(rdma.rpc, new_call(2, 40, 24)));
	expect_record(server, new_message(2, CALL, 40), 40);
	stop_gateways();
}

/* An RDMA server that does less than the gateway's own server side */

/* Answers a READ inline, although the gateway offers a Write chunk. Returns the gateway. */
static struct gateway *read_inline(uint32_t length)
{
	struct gateway *front = start_gateway("tcp", listening_port(), NULL);

	client = tcp_connect(front->port);
	end_accept(&rdma, (struct adverb_rpc_options){ 0 });
	call.most_data = 30000;
	compose_call(&call, 3, &(uint32_t){ 6 }, 1);
	send_fragment(client, call.bytes, call.length, true);

	struct adverb_rpc_request *request = next_request(&rdma);

	assert_int_equal(request->result_count, 1);
	reply.length = 0;
	COMPOSE(&reply, COMPOSED_XID, 1, 0, 0, 0, 0, 0, 0, length, true);
	compose_opaque(&reply, length, false);
	expect_ok(reply_with(request, &(struct adverb_rpc_piece){ { reply.bytes, reply.length } },
			     1));
	return front;
}

SOLO_TEST(a_result_must_come_in_the_chunk_that_was_offered)
{
	struct gateway *front = read_inline(8);

	expect_dropped_in_silence(client);
	expect_said(front, "Write chunk");
	stop_gateways();
}

SOLO_TEST(an_empty_result_leaves_its_chunk_unused)
{
	read_inline(0);
	expect_record(client, reply.bytes, reply.length);
	stop_gateways();
}
