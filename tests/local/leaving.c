/* Peers that exit, are killed or exec. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/util.h"
#include "local/process.h"

#define LARGE (4 * MIB)
#define NEVER_TIME_OUT .timeout = 0

static _Noreturn void die(void)
{
	allow_leaving(rank());
	kill(getpid(), SIGKILL);
	abort();
}

/* The receiver is stopped, and so learns of the messages and the death at the same moment. */
static void send_last_words(enum ibv_qp_type type, bool first_contact)
{
	struct rig rig = make_rig(2 * KIB, .type = type);
	struct destination to = destination_of(peer_address(rig.qp));
	size_t header = type == IBV_QPT_UD ? GRH_SIZE : 0;

	if (!first_contact)
		expect_working(rig.qp);
	for (size_t i = 0; i < 10; i++)
		post_receive(rig.qp, i, part(rig.buffer, i * 200, 200));
	barrier();
	if (is_requester()) {
		fill(rig.buffer.bytes, 200, 0);
		stop_end(RESPONDER);
		for (size_t i = 0; i < 10; i++)
			post(rig.qp, .opcode = SEND, .local = part(rig.buffer, i, 100), .to = to);
		resume_end(RESPONDER);
		die();
	}
	await_death(end_pid(REQUESTER));
	for (size_t i = 0; i < 10; i++) {
		expect_receive(rig.qp, .id = i, .length = header + 100);
		expect_pattern(rig.buffer.bytes + i * 200 + header, 100, i);
	}
}

TEST(messages_posted_just_before_death_arrive)
{
	send_last_words(IBV_QPT_RC, false);
}

TEST(messages_arrive_even_if_they_were_the_first)
{
	send_last_words(IBV_QPT_RC, true);
}

TEST(datagrams_posted_just_before_death_arrive)
{
	send_last_words(IBV_QPT_UD, true);
}

TEST(last_datagram_arrives_behind_one_that_finds_no_receive)
{
	struct ibv_qp *slow = connected_qp(.type = IBV_QPT_UD);
	struct rig rig = make_rig(GRH_SIZE, .type = IBV_QPT_UD);
	struct destination to_slow = destination_of(peer_address(slow));
	struct destination to_ready = destination_of(peer_address(rig.qp));

	post_receive(slow, 1, whole(rig.buffer));
	post_receive(rig.qp, 2, whole(rig.buffer));
	allow_explanations();
	barrier();
	if (is_requester()) {
		perform(rig.qp, .opcode = SEND, .to = to_slow);
		perform(rig.qp, .opcode = SEND, .to = to_slow);
		perform(rig.qp, .opcode = SEND, .to = to_ready);
		die();
	}
	expect_receive(rig.qp, .id = 2, .length = GRH_SIZE);
}

static void die_on_receiving(size_t size)
{
	struct rig rig = make_rig(size);

	post_receive(rig.qp, 1, whole(rig.buffer));
	barrier();
	if (is_responder()) {
		struct ibv_wc wc;

		/* Spinning, so that the message is taken by this thread and not by the engine. */
		while (ibv_poll_cq(rig.qp->recv_cq, 1, &wc) == 0)
			continue;
		die();
	}
	linger();
	post(rig.qp, .opcode = SEND, .local = whole(rig.buffer));
	await_death(end_pid(RESPONDER));
	expect_status(rig.qp->send_cq, 0, IBV_WC_SUCCESS);
}

TEST(send_succeeds_though_the_receiver_dies_on_receiving_it)
{
	die_on_receiving(8);
}

TEST(large_send_succeeds_though_the_receiver_dies_on_receiving_it)
{
	die_on_receiving(LARGE);
}

TEST(send_succeeds_though_the_receiver_destroys_its_qp_on_receiving_it)
{
	for (int round = 0; round < 200; round++) {
		struct ibv_qp *qp = connected_qp();

		if (is_requester()) {
			perform(qp, .opcode = SEND);
		} else {
			post_receive(qp, 1, NO_SGE);
			expect_receive(qp, .id = 1);
		}
		destroy(qp);
	}
}

static void kill_during(enum ibv_wr_opcode opcode, size_t size)
{
	enum {
		DEPTH = 8
	};
	struct rig rig = make_rig(size, NEVER_TIME_OUT);
	enum ibv_wc_status status = IBV_WC_SUCCESS;
	unsigned outstanding = 0;

	while (is_responder()) {
		if (opcode != SEND)
			pause();
		post_receive(rig.qp, 1, whole(rig.buffer));
		next_completion(rig.qp->recv_cq);
	}
	post_receive(rig.qp, 1, NO_SGE);
	for (unsigned done = 0; status == IBV_WC_SUCCESS; done++, outstanding--) {
		for (; outstanding < DEPTH; outstanding++)
			post(rig.qp, .opcode = opcode, .local = whole(rig.buffer),
			     .remote = rig.peer);
		if (done == 20) {
			allow_leaving(RESPONDER);
			expect_ok(kill(end_pid(RESPONDER), SIGKILL));
		}
		status = next_completion(rig.qp->send_cq).status;
	}
	assert_int_equal(status, IBV_WC_RETRY_EXC_ERR);
	while (outstanding--)
		expect_status(rig.qp->send_cq, 0, IBV_WC_WR_FLUSH_ERR);
	expect_status(rig.qp->recv_cq, 1, IBV_WC_WR_FLUSH_ERR);
	expect_explanation("peer-gone");
}

#define KILLED(name, opcode, size)           \
	TEST(responder_killed_during_##name) \
	{                                    \
		kill_during(opcode, size);   \
	}

KILLED(small_sends, SEND, 8)
KILLED(large_sends, SEND, LARGE)
KILLED(small_writes, WRITE, 8)
KILLED(large_writes, WRITE, LARGE)
KILLED(large_reads, READ, LARGE)
KILLED(atomics, FETCH_ADD, 8)

TEST(responder_killed_while_a_send_waits_for_a_receive)
{
	struct ibv_qp *qp = connected_qp(NEVER_TIME_OUT, .rnr_timer = 20);

	if (is_requester()) {
		post(qp, .opcode = SEND);
		expect_no_completion(qp->send_cq);
		kill_end(RESPONDER);
		expect_status(qp->send_cq, 0, IBV_WC_RETRY_EXC_ERR);
		expect_explanation("peer-gone");
	}
}

struct holdings {
	size_t descriptors;
	size_t shared_mappings;
};

static struct holdings holdings(void)
{
	return (struct holdings){ count_descriptors(), count_lines("/proc/self/maps", "/memfd:") };
}

static bool holds_no_more_than(struct holdings before)
{
	struct holdings now = holdings();

	trying("to get from %zu descriptors and %zu mappings back to %zu and %zu", now.descriptors,
	       now.shared_mappings, before.descriptors, before.shared_mappings);
	return now.descriptors <= before.descriptors &&
	       now.shared_mappings <= before.shared_mappings;
}

TEST(writer_killed_in_mid_copy_leaves_nothing_behind)
{
	/* Whatever the device keeps for itself is there before the count. */
	make_qp();
	make_buffer(1);

	struct holdings before = holdings();

	barrier();

	struct rig rig = make_rig(LARGE);

	if (is_requester()) {
		fill(rig.buffer.bytes, LARGE, 1);
		write_until_failure(rig, LARGE);
		fail_test("a WRITE failed");
	}
	await_last_byte(rig.buffer.bytes, LARGE, 1);
	assert_false(holds_no_more_than(before));
	kill_end(REQUESTER);
	destroy(rig.buffer.mr);
	perform(rig.qp, .opcode = SEND, .status = IBV_WC_RETRY_EXC_ERR);
	destroy(rig.qp);
	await(holds_no_more_than(before));
	expect_explanation("peer-gone");
}

/* Whether any socket of this network namespace has one of @names. */
static bool names_are_bound(char (*names)[128], size_t count)
{
	size_t found = 0;

	for (size_t i = 0; i < count; i++)
		found += count_lines("/proc/net/unix", names[i]);
	return found;
}

TEST(sockets_are_abstract_and_go_with_their_process)
{
	struct {
		char names[8][128];
		size_t count;
	} bound = { 0 };

	expect_working(connected_qp());
	for (int fd = 0; fd < 1024 && bound.count < COUNT(bound.names); fd++) {
		struct sockaddr_un address = { 0 };
		socklen_t length = sizeof(address) - 1;

		if (getsockname(fd, (struct sockaddr *)&address, &length) != 0 ||
		    address.sun_family != AF_UNIX || length <= sizeof(address.sun_family))
			continue;
		assert_int_equal(address.sun_path[0], 0);
		snprintf(bound.names[bound.count++], sizeof(bound.names[0]), "@%s\n",
			 address.sun_path + 1);
	}
	exchange(&bound, sizeof(bound));
	if (is_requester()) {
		assert_true(names_are_bound(bound.names, bound.count));
		kill_end(RESPONDER);
		await(!names_are_bound(bound.names, bound.count));
	}
}

/*
 * After an exec the pid is the same and the old addresses may hold anything. The new program here
 * maps blank memory at the address of the old region, and stops until the requester has tried.
 */
#define OLD_ADDRESS "ADVERB_TEST_OLD_ADDRESS"
#define WRITER "ADVERB_TEST_WRITER"

__attribute__((constructor)) static void be_the_new_program(void)
{
	uintptr_t old = number_from_environment(OLD_ADDRESS, 0);

	if (!old)
		return;

	void *bytes = mmap(adv_pointer(old), PAGE, PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);

	expect((uintptr_t)bytes == old);
	blank(bytes, PAGE);
	expect_ok(kill((pid_t)number_from_environment(WRITER, 0), SIGCONT));
	raise(SIGSTOP);
	expect_blank(bytes, PAGE);
	_exit(0);
}

/* Far from where the kernel puts things, and usable under the sanitizers. */
static void *map_in_a_quiet_place(void)
{
#ifdef __SANITIZE_ADDRESS__
	const uintptr_t place = 0x200000000000;
#else
	const uintptr_t place = 0x50000000;
#endif
	void *bytes = mmap(adv_pointer(place), PAGE, PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	expect(bytes != MAP_FAILED);
	return bytes;
}

static void export_number(const char *name, unsigned long number)
{
	char text[32];

	snprintf(text, sizeof(text), "%lu", number);
	expect_ok(setenv(name, text, 1));
}

/* The writer is stopped in the middle of its work during the exec, and so does not hear of it. */
TEST(write_does_not_land_in_the_program_that_the_target_became)
{
	struct rig rig = make_rig(PAGE);
	struct buffer target =
		register_buffer(default_pd(), map_in_a_quiet_place(), PAGE, ALL_RIGHTS);

	fill(rig.buffer.bytes, PAGE, 1);
	rig.peer = responders_buffer(target);
	catch_writer_in_the_act(target, 1);
	if (is_requester()) {
		assert_int_equal(write_until_failure(rig, PAGE), IBV_WC_RETRY_EXC_ERR);
		await_stop(end_pid(RESPONDER));
		resume_end(RESPONDER);
		expect_explanation("peer-gone");
		return;
	}
	export_number(OLD_ADDRESS, (uintptr_t)target.bytes);
	export_number(WRITER, (unsigned long)end_pid(REQUESTER));
	allow_leaving(RESPONDER);
	execl("/proc/self/exe", "successor", NULL);
	fail_test("cannot exec");
}
