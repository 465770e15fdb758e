/* A requester that copies straight into its peer must do only what the peer would have done. */
#include <sched.h>
#include <stdlib.h>

#include "local/process.h"

#define LARGE (4 * MIB)
#define LONG_RUN 1000
#define STREAM 48

static void write_and_read_back(struct rig rig, size_t size, uint64_t seed)
{
	fill(rig.buffer.bytes, size, seed);
	perform(rig.qp, .opcode = WRITE, .local = part(rig.buffer, 0, size), .remote = rig.peer);
	blank(rig.buffer.bytes, size);
	perform(rig.qp, .opcode = READ, .local = part(rig.buffer, 0, size), .remote = rig.peer);
	expect_pattern(rig.buffer.bytes, size, seed);
}

/* Leaves the QPs as ready for a direct copy as they can be. */
static struct rig warm_rig(size_t size, const struct qp_options *options)
{
	struct rig rig = make_rig_with(size, options);

	perform(rig.qp, .opcode = WRITE, .local = part(rig.buffer, 0, 8), .remote = rig.peer);
	barrier();
	linger();
	return rig;
}

/* One that was stopped while it seemed to poll or spin would be sent requests by the ring. */
static void stop_target_asleep(struct rig rig)
{
	expect_ok(ibv_req_notify_cq(rig.qp->recv_cq, 0));
	barrier();
	if (is_requester()) {
		await_sleep(end_pid(RESPONDER));
		stop_end(RESPONDER);
	}
}

TEST(stopped_target_is_written_and_read_only_by_the_direct_path)
{
	bool direct = has_direct_path();
	struct rig rig = warm_rig(LARGE, OPTIONS());

	stop_target_asleep(rig);
	if (is_requester()) {
		for (size_t size = 1; size <= LARGE && direct; size *= 4)
			write_and_read_back(rig, size, size);
		fill(rig.buffer.bytes, LARGE, 1);
		post(rig.qp, .opcode = WRITE, .local = whole(rig.buffer), .remote = rig.peer);
		if (direct)
			expect_status(rig.qp->send_cq, 0, IBV_WC_SUCCESS);
		expect_no_completion(rig.qp->send_cq);
		resume_end(RESPONDER);
		if (!direct)
			expect_status(rig.qp->send_cq, 0, IBV_WC_SUCCESS);
	}
	barrier();
	expect_pattern(rig.buffer.bytes, LARGE, 1);
}

/* The requester invites such a target to spin, and must not count on its coming. */
TEST(long_run_of_lone_requests_needs_no_help_from_its_target)
{
	bool direct = has_direct_path();
	struct rig rig = warm_rig(8, OPTIONS());

	stop_target_asleep(rig);
	if (is_requester()) {
		for (unsigned round = 0; round < LONG_RUN && direct; round++)
			write_and_read_back(rig, 8, round);
		resume_end(RESPONDER);
		for (unsigned round = 0; round <= LONG_RUN; round++)
			write_and_read_back(rig, 8, round);
	}
	barrier();
	expect_pattern(rig.buffer.bytes, 8, LONG_RUN);
}

TEST(other_qps_soon_cease_to_follow_a_stream_to_a_stopped_target)
{
	bool direct = has_direct_path();
	struct rig rig = warm_rig(8, OPTIONS()), busy = warm_rig(8, OPTIONS(.send_wrs = STREAM));

	stop_target_asleep(rig);
	if (is_requester()) {
		for (unsigned i = 0; i < STREAM; i++)
			post(busy.qp, .opcode = WRITE, .local = whole(busy.buffer),
			     .remote = busy.peer);
		linger();
		if (direct)
			write_and_read_back(rig, 8, 1);
		resume_end(RESPONDER);
		for (unsigned i = 0; i < STREAM; i++)
			expect_status(busy.qp->send_cq, 0, IBV_WC_SUCCESS);
	}
	barrier();
}

TEST(write_does_not_overtake_a_send)
{
	for (size_t size = 8; size <= LARGE; size *= 512) {
		struct rig rig = warm_rig(size, OPTIONS());
		struct buffer source = make_filled_buffer(size + 1, 1);

		post_receive(rig.qp, 1, whole(rig.buffer));
		barrier();
		if (is_requester()) {
			stop_end(RESPONDER);
			post(rig.qp, .opcode = SEND, .id = 1, .local = part(source, 0, size));
			post(rig.qp, .opcode = WRITE, .id = 2, .local = part(source, 1, size),
			     .remote = rig.peer);
			expect_no_completion(rig.qp->send_cq);
			resume_end(RESPONDER);
			expect_status(rig.qp->send_cq, 1, IBV_WC_SUCCESS);
			expect_status(rig.qp->send_cq, 2, IBV_WC_SUCCESS);
		}
		barrier();
		if (is_responder())
			expect_pattern(rig.buffer.bytes, size, 2);
	}
}

TEST(write_waits_behind_a_send_that_has_no_receive)
{
	struct rig rig = warm_rig(8, OPTIONS(.rnr_timer = 20));

	if (is_requester()) {
		fill(rig.buffer.bytes, 8, 1);
		post(rig.qp, .opcode = SEND, .unsignalled = true);
		expect_no_completion(rig.qp->send_cq);
		post(rig.qp, .opcode = WRITE, .local = whole(rig.buffer), .remote = rig.peer);
		expect_no_completion(rig.qp->send_cq);
	}
	barrier();
	if (is_responder()) {
		expect_untouched(rig.buffer);
		post_receive(rig.qp, 1, NO_SGE);
	}
	await_last_byte(rig.buffer.bytes, 8, 1);
}

enum change {
	TO_ERROR,
	TO_RESET,
	DESTROYED,
	TO_ANOTHER_PEER,
	TO_ANOTHER_PSN,
};

static void write_after_the_target_changed(enum change change)
{
	for (size_t size = 8; size <= LARGE; size *= 512) {
		struct rig rig = warm_rig(size, OPTIONS(.timeout = 10, .retries = 2));
		struct address peer = peer_address(change == TO_ANOTHER_PEER ? make_qp() : rig.qp);
		uint32_t psn = query_qp(rig.qp).sq_psn;

		share(REQUESTER, &psn, sizeof(psn));
		if (is_responder() && change == DESTROYED)
			destroy(rig.qp);
		else if (is_responder())
			move_qp(rig.qp, change == TO_ERROR ? IBV_QPS_ERR : IBV_QPS_RESET);
		if (is_responder() && change >= TO_ANOTHER_PEER) {
			struct transition step =
				transition_to(IBV_QPS_RTR, rig.qp, peer, OPTIONS());

			/* Only one thing is wrong at a time. */
			step.attr.rq_psn = (psn - (change == TO_ANOTHER_PSN ? 100 : 0)) & 0xffffff;
			bring_up(rig.qp, IBV_QPS_INIT, peer, OPTIONS());
			expect_ok(ibv_modify_qp(rig.qp, &step.attr, step.mask));
			bring_up(rig.qp, IBV_QPS_RTS, peer, OPTIONS());
		}
		barrier();
		if (is_requester()) {
			fill(rig.buffer.bytes, size, 1);
			perform(rig.qp, .opcode = WRITE, .local = whole(rig.buffer),
				.remote = rig.peer, .status = IBV_WC_RETRY_EXC_ERR);
			expect_explanation("peer-gone");
		}
		barrier();
		if (is_responder())
			expect_untouched(rig.buffer);
	}
}

#define NO_WRITE(name, change)                          \
	TEST(no_write_passes_through_a_qp_##name)       \
	{                                               \
		write_after_the_target_changed(change); \
	}

NO_WRITE(in_error, TO_ERROR)
NO_WRITE(that_was_reset, TO_RESET)
NO_WRITE(that_was_destroyed, DESTROYED)
NO_WRITE(connected_elsewhere, TO_ANOTHER_PEER)
NO_WRITE(at_another_psn, TO_ANOTHER_PSN)

/* The requester could see the fault for itself, but the responder has to fail too. */
TEST(refusal_reaches_a_target_that_was_stopped)
{
	struct ibv_pd *other = own(ibv_alloc_pd(context()));
	const struct buffer targets[] = {
		make_buffer_in(other, 8, ALL_RIGHTS),
		make_buffer_in(default_pd(), 8, IBV_ACCESS_LOCAL_WRITE),
		make_buffer(7),
	};

	for (size_t i = 0; i < COUNT(targets); i++) {
		struct rig rig = warm_rig(8, OPTIONS());
		struct remote target = responders_buffer(targets[i]);

		if (is_requester()) {
			fill(rig.buffer.bytes, 8, 1);
			stop_end(RESPONDER);
			post(rig.qp, .opcode = WRITE, .local = whole(rig.buffer), .remote = target);
			resume_end(RESPONDER);
			expect_status(rig.qp->send_cq, 0, IBV_WC_REM_ACCESS_ERR);
		} else {
			expect_event(IBV_EVENT_QP_ACCESS_ERR, rig.qp);
		}
		expect_blank(targets[i].bytes, 8);
	}
	expect_explanation("rkey");
}

TEST(lkey_is_no_rkey_and_rkey_no_lkey)
{
	struct buffer buffer = make_buffer(8);
	struct remote target = responders_buffer(buffer);

	attempt(.opcode = WRITE, .local = whole(buffer), .status = IBV_WC_REM_ACCESS_ERR,
		.remote = responders((struct remote){ target.address, buffer.mr->lkey }));
	attempt(.opcode = WRITE, .local = { (uintptr_t)buffer.bytes, 8, buffer.mr->rkey },
		.remote = target, .status = IBV_WC_LOC_PROT_ERR);
	expect_explanation(is_requester() ? "lkey" : "rkey");
}

/*
 * The target watches the last byte, checks the rest from the back and clears it all. A byte that is
 * stored after the last one, or twice, is then missing or appears again.
 */
static void watch_last_byte(size_t size, unsigned rounds, bool polling)
{
	struct rig rig = make_rig(size);
	size_t tail = size < 64 ? size : 64;
	struct ibv_wc wc;

	for (unsigned round = 0; round < rounds; round++) {
		trying("%zu bytes, round %u", size, round);
		if (is_requester())
			fill(rig.buffer.bytes, size, round);
		barrier();
		if (is_requester()) {
			perform(rig.qp, .opcode = WRITE, .local = whole(rig.buffer),
				.remote = rig.peer);
			barrier();
			continue;
		}
		/* Yielding at every look would make the moment too long to catch anything in. */
		for (unsigned looks = 1; load_byte(rig.buffer.bytes + size - 1) == BLANK; looks++)
			if (looks % 20000 == 0)
				sched_yield();
			else if (polling)
				ibv_poll_cq(rig.qp->recv_cq, 1, &wc);
		blank(rig.buffer.bytes + size - 1, 1);
		expect_pattern(rig.buffer.bytes + size - tail, tail - 1, round + size - tail);
		for (size_t end = size - tail; end > 0; end -= end < PAGE ? end : PAGE)
			expect_pattern(rig.buffer.bytes + end - 1, 1, round + end - 1);
		blank(rig.buffer.bytes, size);
		barrier();
		expect_untouched(rig.buffer);
	}
}

TEST(last_byte_is_stored_last_and_once)
{
	const size_t sizes[] = { 1, 4, 8, 13, 24, 100, 5000 };

	for (size_t i = 0; i < COUNT(sizes); i++)
		watch_last_byte(sizes[i], 600, false);
}

TEST(last_byte_waits_for_the_pieces_of_both_ends)
{
	for (int polling = 0; polling < 2; polling++) {
		watch_last_byte(100 * KIB + 1, 100, polling);
		watch_last_byte(2 * MIB + 3, 30, polling);
	}
}

static void expect_all_sizes_carried(struct rig rig)
{
	for (size_t size = 1; size <= LARGE; size *= 16) {
		if (is_requester()) {
			write_and_read_back(rig, size, size);
			fill(rig.buffer.bytes, size, size + 1);
			perform(rig.qp, .opcode = SEND, .local = part(rig.buffer, 0, size));
		} else {
			post_receive(rig.qp, 1, whole(rig.buffer));
			expect_receive(rig.qp, .id = 1, .length = size);
		}
		expect_pattern(rig.buffer.bytes, size, size + 1);
		barrier();
	}
}

TEST(ring_carries_everything_where_seccomp_refuses_direct_copies)
{
	forbid_direct_copies(is_requester() ? EPERM : ENOSYS);
	expect_all_sizes_carried(make_rig(LARGE));
}

static void forbid_on_a_live_connection(unsigned end)
{
	struct rig rig = make_rig(LARGE);

	expect_all_sizes_carried(rig);
	if (rank() == end)
		forbid_direct_copies(EPERM);
	barrier();
	expect_all_sizes_carried(rig);
}

TEST(requester_may_lose_the_direct_path_while_connected)
{
	forbid_on_a_live_connection(REQUESTER);
}

TEST(responder_may_lose_the_direct_path_while_connected)
{
	forbid_on_a_live_connection(RESPONDER);
}

TEST(one_end_may_do_without_the_direct_path)
{
	if (is_responder())
		expect_ok(setenv("ADVERB_NO_DIRECT", "1", 1));
	expect_all_sizes_carried(make_rig(LARGE));
}
