/*
 * What connections cost, between two processes over librdmacm.
 *
 *   connections rate   connections a second, one at a time: resolve, create a QP and its CQs,
 *                      connect, send a message, disconnect and destroy
 *   connections idle   the percentage of a core that a connected process uses while it sleeps
 */
#include <rdma/rdma_verbs.h>
#include <stdio.h>
#include <string.h>

#include "program.h"

#define IDLE_SECONDS 2

static char message[8];

static struct rdma_cm_id *create_endpoint(const char *port, int flags)
{
	struct rdma_addrinfo hints = { .ai_flags = flags, .ai_port_space = RDMA_PS_TCP }, *address;
	struct ibv_qp_init_attr attr = {
		.sq_sig_all = 1,
		.cap = { .max_send_wr = 1, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1 },
	};
	struct rdma_cm_id *id;

	REQUIRE(rdma_getaddrinfo("127.0.0.1", port, &hints, &address) == 0);
	REQUIRE(rdma_create_ep(&id, address, NULL, &attr) == 0);
	rdma_freeaddrinfo(address);
	return id;
}

static void serve_one(struct rdma_cm_id *listener)
{
	struct rdma_cm_event *disconnected;
	struct rdma_cm_id *id;
	struct ibv_mr *mr;
	struct ibv_wc wc;

	REQUIRE(rdma_get_request(listener, &id) == 0);
	mr = rdma_reg_msgs(id, message, sizeof(message));
	REQUIRE(mr && rdma_post_recv(id, NULL, message, sizeof(message), mr) == 0);
	REQUIRE(rdma_accept(id, NULL) == 0);
	REQUIRE(rdma_get_recv_comp(id, &wc) == 1 && wc.status == IBV_WC_SUCCESS);
	REQUIRE(rdma_get_cm_event(id->channel, &disconnected) == 0);
	REQUIRE(rdma_ack_cm_event(disconnected) == 0 && rdma_dereg_mr(mr) == 0);
	rdma_destroy_ep(id);
}

/* Listens on a free port, and writes its number to @pipe_fd. */
static _Noreturn void serve(int pipe_fd)
{
	struct rdma_cm_id *listener = create_endpoint("0", RAI_PASSIVE);

	REQUIRE(rdma_listen(listener, 1) == 0);
	REQUIRE(dprintf(pipe_fd, "%u", be16toh(rdma_get_src_port(listener))) > 0);
	for (;;)
		serve_one(listener);
}

/* A device may put off part of its set-up until the first message, so send one. */
static struct rdma_cm_id *connect_and_send(const char *port)
{
	struct rdma_cm_id *id = create_endpoint(port, 0);
	struct ibv_mr *mr = rdma_reg_msgs(id, message, sizeof(message));
	struct ibv_wc wc;

	REQUIRE(mr && rdma_connect(id, NULL) == 0);
	REQUIRE(rdma_post_send(id, NULL, message, sizeof(message), mr, 0) == 0);
	REQUIRE(rdma_get_send_comp(id, &wc) == 1 && wc.status == IBV_WC_SUCCESS);
	REQUIRE(rdma_dereg_mr(mr) == 0);
	return id;
}

static void disconnect(struct rdma_cm_id *id)
{
	REQUIRE(rdma_disconnect(id) == 0);
	rdma_destroy_ep(id);
}

static void connect_once(void *port)
{
	disconnect(connect_and_send(port));
}

static double idle_percent(const char *port)
{
	struct rdma_cm_id *id = connect_and_send(port);
	uint64_t before = adv_clock_ns(CLOCK_PROCESS_CPUTIME_ID), used;

	REQUIRE(sleep(IDLE_SECONDS) == 0);
	used = adv_clock_ns(CLOCK_PROCESS_CPUTIME_ID) - before;
	disconnect(id);
	return 100.0 * (double)used / ADV_SECOND / IDLE_SECONDS;
}

int main(int argc, char **argv)
{
	char port[8] = "";
	int pipe_fds[2];
	pid_t server;

	if (argc != 4 || (strcmp(argv[1], "rate") != 0 && strcmp(argv[1], "idle") != 0))
		errx(EXIT_FAILURE, "usage: connections rate|idle SERVER-CPU CLIENT-CPU");
	REQUIRE(pipe(pipe_fds) == 0);
	server = fork_on(argv[2]);
	if (server == 0)
		serve(pipe_fds[1]);
	pin_to(argv[3]);
	REQUIRE(close(pipe_fds[1]) == 0 && read(pipe_fds[0], port, sizeof(port) - 1) > 0);

	if (strcmp(argv[1], "rate") == 0)
		printf("%f\n", 1e6 / mean_us(connect_once, port));
	else
		printf("%f\n", idle_percent(port));
	end_child(server);
	return 0;
}
