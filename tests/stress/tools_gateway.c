/*
 * One call through two gateways, from TCP to RDMA and back, of which one is the victim. It must
 * refuse to start, drop the client or carry the call; say why; and serve the next client.
 */
#include <arpa/inet.h>
#include <signal.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "nfs/compose.h"
#include "nfs/gateways.h"
#include "stress/tools.h"

#define NFS3_WRITE 7
#define CANNOT_START 125
/* An engine may not yet have seen that the first client's connection was hung up. */
#define MOST_RETRIES 200

static struct gateway front, back, *victim;
static struct composed call, reply;

/* Returns false if the connection is dropped first. Any byte that does come must be right. */
static bool receive_record(int fd, const struct composed *message)
{
	static struct {
		uint32_t mark;
		uint8_t bytes[sizeof(message->bytes)];
	} record;
	size_t length = sizeof(record.mark) + message->length;

	for (size_t done = 0; done < length;) {
		await_events(&(struct pollfd){ fd, POLLIN }, 1);

		ssize_t got = recv(fd, (char *)&record + done, length - done, 0);

		if (got <= 0)
			return false;
		done += got;
	}
	assert_int_equal(ntohl(record.mark), LAST_FRAGMENT | message->length);
	assert_memory_equal(record.bytes, message->bytes, message->length);
	return true;
}

static void send_record(int fd, const struct composed *message)
{
	send(fd, &(uint32_t){ htonl(LAST_FRAGMENT | message->length) }, 4, MSG_NOSIGNAL | MSG_MORE);
	send(fd, message->bytes, message->length, MSG_NOSIGNAL);
}

/* Plays the client and the server. Returns whether the client gets its reply. */
static bool carry_call(int listener)
{
	int client = tcp_connect(front.port), server = -1;
	struct pollfd fds[] = { { client, POLLIN }, { listener, POLLIN } };

	send_record(client, &call);
	/* A connection to the server may be one that was given up. */
	for (await_events(fds, COUNT(fds)); !fds[0].revents; await_events(fds, COUNT(fds))) {
		close(server);
		server = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
		if (receive_record(server, &call))
			send_record(server, &reply);
	}

	bool answered = receive_record(client, &reply);

	close(client);
	close(server);
	return answered;
}

static bool launch(struct gateway *gateway, uint16_t server_port)
{
	choose_victim(gateway == victim);
	if (launch_gateway(gateway, gateway == &front ? "tcp" : "rdma", server_port, NULL, NULL))
		return true;
	expect(gateway == victim);
	assert_int_equal(reap_gateway(gateway), W_EXITCODE(CANNOT_START, 0));
	return false;
}

static bool serve_clients(int listener)
{
	bool served = carry_call(listener);

	stop_failing();
	for (unsigned retries = 0; !carry_call(listener); retries++) {
		expect(!served && retries < MOST_RETRIES);
		linger();
	}
	return served;
}

/* libadverb rejects a request that it has no room for, and only the peer learns of that. */
static bool is_hidden_from_victim(void)
{
	return victim == &back && strstr(back.said, " admitted=1 ") &&
	       strstr(front.said, "rejected");
}

static bool try_gateways(void)
{
	int listener;
	bool served = false;

	if (launch(&back, listen_on_loopback(&listener))) {
		if (launch(&front, back.port)) {
			served = serve_clients(listener);
			stop_gateway(&front);
		}
		stop_gateway(&back);
	}
	close(listener);
	if (!served && !is_hidden_from_victim())
		expect_cause(victim->said);
	return !served;
}

static void try_gateway(struct gateway *which)
{
	victim = which;
	/* Its data is too long to go inline. */
	call.most_data = 30000;
	do
		compose_call(&call, 3, &(uint32_t){ NFS3_WRITE }, 1);
	while (call.length < 9000);
	compose_reply(&reply, 3, &(uint32_t){ NFS3_WRITE }, 1);
	fail_each_call_of(try_gateways);
}

SOLO_TEST(gateway_from_tcp)
{
	try_gateway(&front);
}

SOLO_TEST(gateway_from_rdma)
{
	try_gateway(&back);
}
