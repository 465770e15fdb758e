/* Peers that give up, die, stop or fork. */
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cm/common.h"

enum stage {
	REQUESTED,
	ACCEPTED,
	ESTABLISHED,
	DISCONNECTING, /* The survivor has sent its DREQ. */
};

static struct rdma_cm_id *advance_to(enum stage stage, unsigned survivor)
{
	struct rdma_cm_id *listener;
	uint16_t port = meeting_port(RDMA_PS_TCP, &listener);
	struct rdma_cm_id *id = listener ? expect_request(listener).cm.id : requesting_id(port);

	if (stage >= ACCEPTED && listener)
		expect_ok(rdma_accept(id, no_qp()));
	else if (stage >= ACCEPTED)
		expect_cm_event(id, RDMA_CM_EVENT_CONNECT_RESPONSE, 0);

	if (stage >= ESTABLISHED && listener)
		expect_cm_event(id, RDMA_CM_EVENT_ESTABLISHED, 0);
	else if (stage >= ESTABLISHED)
		expect_ok(rdma_establish(id));

	if (stage == DISCONNECTING && rank() == survivor)
		expect_ok(rdma_disconnect(id));
	else if (stage == DISCONNECTING)
		expect_cm_event(id, RDMA_CM_EVENT_DISCONNECTED, 0);
	barrier();
	return id;
}

/* A process's death must look just like the destruction of its id. */
static void lose_peer(enum stage stage, unsigned survivor, bool killed)
{
	struct rdma_cm_id *id = advance_to(stage, survivor);

	if (rank() != survivor) {
		if (killed)
			pause();
		destroy_id(id);
		return;
	}
	if (killed)
		kill_end(!survivor);
	if (stage >= ESTABLISHED) {
		expect_cm_event(id, RDMA_CM_EVENT_DISCONNECTED, 0);
	} else if (stage == ACCEPTED || is_requester()) {
		expect_cm_event(id, RDMA_CM_EVENT_REJECTED, REJ_CONSUMER);
	} else {
		/* An id that is not accepted gets no events: it is rdma_accept that fails. */
		struct ibv_qp_attr attr = { .qp_state = IBV_QPS_RTR };
		int mask;

		expect_explanation("cm-state");
		await(rdma_init_qp_attr(id, &attr, &mask) != 0);
		expect_errno(rdma_accept(id, no_qp()), EINVAL);
	}
	expect_no_cm_event(id->channel);
}

TEST(destroying_an_id_tells_the_peer_at_every_stage)
{
	for (enum stage stage = REQUESTED; stage <= DISCONNECTING; stage++) {
		for (unsigned survivor = 0; survivor < 2; survivor++) {
			trying("stage %d, seen from end %u", stage, survivor);
			lose_peer(stage, survivor, false);
		}
	}
}

#define KILL_TESTS(name, stage)                    \
	TEST(the_passive_side_is_killed_##name)    \
	{                                          \
		lose_peer(stage, REQUESTER, true); \
	}                                          \
	TEST(the_active_side_is_killed_##name)     \
	{                                          \
		lose_peer(stage, RESPONDER, true); \
	}

KILL_TESTS(after_the_request, REQUESTED)
KILL_TESTS(after_the_accept, ACCEPTED)
KILL_TESTS(once_established, ESTABLISHED)
KILL_TESTS(while_disconnecting, DISCONNECTING)

TEST(a_killed_datagram_service_is_unreachable)
{
	struct rdma_cm_id *id;
	uint16_t port = meeting_port(RDMA_PS_UDP, &id);

	if (is_responder()) {
		expect_request(id);
		barrier();
		pause();
	}
	id = resolved_id(RDMA_PS_UDP, port);
	expect_ok(rdma_connect(id, no_qp()));
	barrier();
	kill_end(RESPONDER);
	expect_cm_event(id, RDMA_CM_EVENT_UNREACHABLE, SIDR_REJECT);
}

SOLO_TEST(a_destroyed_listener_rejects_the_requests_that_it_had_not_read)
{
	struct rdma_cm_id *listener = make_listener(RDMA_PS_TCP, own_host(), 0);
	struct rdma_cm_id *active = requesting_id(port_of(listener));

	await(is_readable(listener->channel->fd));
	destroy_id(listener);
	expect_cm_event(active, RDMA_CM_EVENT_REJECTED, REJ_CONSUMER);
}

TEST(a_peer_killed_mid_transfer_gives_an_error_completion_and_an_event)
{
	struct rdma_cm_id *id = connected_id();
	struct buffer buffer = make_buffer_in(id->pd, MIB, ALL_RIGHTS);
	struct remote target = responders_buffer(buffer);
	const int depth = 16;
	int posted = 0;
	enum ibv_wc_status status = IBV_WC_SUCCESS;

	if (is_responder())
		pause();
	expect_explanation("peer-gone");
	allow_leaving(RESPONDER);
	for (; status == IBV_WC_SUCCESS; posted++) {
		post(id->qp, .opcode = WRITE, .local = whole(buffer), .remote = target);
		if (posted == 2 * depth)
			expect_ok(kill(end_pid(RESPONDER), SIGKILL));
		if (posted >= depth)
			status = next_completion(id->qp->send_cq).status;
	}
	expect(posted > 2 * depth);
	assert_int_equal(status, IBV_WC_RETRY_EXC_ERR);
	expect_cm_event(id, RDMA_CM_EVENT_DISCONNECTED, 0);
}

/* Enough requests to fill a socket's buffer several times. */
TEST(a_stopped_listener_blocks_no_call_and_loses_nothing)
{
	enum {
		REQUESTS = 1000
	};
	struct rdma_cm_id *listener;
	uint16_t port = meeting_port(RDMA_PS_TCP, &listener);

	if (is_responder()) {
		barrier();
		for (int i = 0; i <= REQUESTS; i++) {
			struct event event = expect_request(listener);

			assert_memory_equal(event.data, &i, sizeof(i));
			if (i < REQUESTS)
				expect_ok(rdma_reject(event.cm.id, &i, sizeof(i)));
		}
		return;
	}

	struct rdma_cm_id *ids[REQUESTS + 1] = { NULL };

	stop_end(RESPONDER);
	for (int i = 0; i <= REQUESTS; i++) {
		struct rdma_conn_param param = { &i, sizeof(i), .qp_num = no_qp()->qp_num };

		ids[i] = resolved_id(RDMA_PS_TCP, port);
		expect_ok(rdma_connect(ids[i], &param));
	}
	destroy_id(ids[REQUESTS]);
	resume_end(RESPONDER);
	barrier();
	for (int i = 0; i < REQUESTS; i++)
		assert_memory_equal(
			expect_cm_event(ids[i], RDMA_CM_EVENT_REJECTED, REJ_CONSUMER).data, &i,
			sizeof(i));
}

TEST(a_listener_that_is_out_of_descriptors_says_so_and_recovers)
{
	struct rdma_cm_id *listener;
	uint16_t port = meeting_port(RDMA_PS_TCP, &listener);
	struct rlimit limit;

	if (is_foreign())
		skip_test("the kernel needs no descriptor for a request");
	expect_ok(getrlimit(RLIMIT_NOFILE, &limit));
	if (is_responder())
		expect_ok(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 0, limit.rlim_max }));
	barrier();
	if (is_requester()) {
		requesting_id(port);
		return;
	}
	expect_explanation("no-resources");
	await(has_printed("ulimit -n"));
	expect_ok(setrlimit(RLIMIT_NOFILE, &limit));
	expect_request(listener);
}

TEST(a_port_passes_to_a_new_listener_while_old_connections_live)
{
	struct rdma_cm_id *listener;
	uint16_t port = meeting_port(RDMA_PS_TCP, &listener);
	struct rdma_cm_id *old =
		connect_with_qps(listener ? listener : resolved_id(RDMA_PS_TCP, port));

	if (listener)
		destroy_id(listener);
	barrier();
	if (is_requester()) {
		stop_end(RESPONDER);
		listener = make_listener(RDMA_PS_TCP, own_host(), port);
		requesting_id(port);
		expect_request(listener);
		resume_end(RESPONDER);
	}
	expect_working(old->qp);
}

TEST(a_living_child_neither_hides_its_parents_death_nor_holds_its_port)
{
	struct rdma_cm_id *id = advance_to(ESTABLISHED, REQUESTER);
	int started[2];
	pid_t child = 0;
	char byte = 0;

	if (is_foreign())
		skip_test("on Linux, it does both");
	if (is_responder()) {
		expect_ok(pipe(started));
		child = fork();
		if (child == 0) {
			alarm(120);
			expect(write(started[1], &byte, 1) == 1);
			pause();
		}
		expect(child > 0 && read(started[0], &byte, 1) == 1);
	}
	share(RESPONDER, &child, sizeof(child));
	if (is_responder())
		pause();
	kill_end(RESPONDER);
	expect_cm_event(id, RDMA_CM_EVENT_DISCONNECTED, 0);
	expect_ok(try_bind(make_id(RDMA_PS_TCP), own_host(), be16toh(rdma_get_dst_port(id))));
	expect_ok(kill(child, SIGKILL));
}

static _Noreturn void run_child(struct rdma_cm_id *inherited, uint16_t port)
{
	struct rdma_cm_event *event;
	struct rdma_cm_id *id;

	expect_errno(rdma_disconnect(inherited), EACCES);
	expect_errno(rdma_destroy_id(inherited), EACCES);
	expect_errno(rdma_get_cm_event(inherited->channel, &event), EACCES);
	rdma_destroy_event_channel(inherited->channel);

	expect_ok(rdma_create_id(make_channel(), &id, NULL, RDMA_PS_TCP));
	expect_ok(rdma_connect(resolve(id, endpoint_of(own_host(), port)), no_qp()));
	complete(id);
	_exit(0);
}

SOLO_TEST(a_child_starts_afresh_and_disturbs_nothing)
{
	struct rdma_cm_id *listener = make_listener(RDMA_PS_TCP, own_host(), 0);
	struct rdma_cm_id *active = requesting_id(port_of(listener));
	struct rdma_cm_id *passive = accepted_id(listener);
	int status;

	complete(active);
	expect_cm_event(passive, RDMA_CM_EVENT_ESTABLISHED, 0);

	pid_t child = fork();

	if (child == 0)
		run_child(active, port_of(listener));

	struct rdma_cm_id *to_child = accepted_id(listener);

	expect_cm_event(to_child, RDMA_CM_EVENT_ESTABLISHED, 0);
	expect_cm_event(to_child, RDMA_CM_EVENT_DISCONNECTED, 0);
	expect(waitpid(child, &status, 0) == child && status == 0);
	expect_no_cm_event(default_channel());
	expect_ok(rdma_disconnect(active));
	expect_cm_event(passive, RDMA_CM_EVENT_DISCONNECTED, 0);
}
