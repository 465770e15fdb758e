/*
 * Once a call that takes access away has returned, no peer is still copying; and a stopped peer
 * does not hold that call up, nor finish its copy when it is continued.
 */
#include <unistd.h>

#include "local/process.h"

#define LARGE (2 * MIB)

enum revocation {
	DEREGISTER,
	INVALIDATE,
	TO_ERROR,
	TO_RESET,
	DESTROY,
};

static void take_away(enum revocation how, struct rig rig, uint32_t rkey)
{
	if (how == DEREGISTER)
		destroy(rig.buffer.mr);
	else if (how == INVALIDATE)
		perform(rig.qp, .opcode = IBV_WR_LOCAL_INV, .rkey = rkey);
	else if (how == DESTROY)
		destroy(rig.qp);
	else
		move_qp(rig.qp, how == TO_ERROR ? IBV_QPS_ERR : IBV_QPS_RESET);
}

static uint32_t bind_window(struct rig rig)
{
	struct buffer region = register_buffer(default_pd(), rig.buffer.bytes, rig.buffer.size,
					       IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND);
	struct ibv_mw *window = own(ibv_alloc_mw(default_pd(), IBV_MW_TYPE_2));
	uint32_t rkey = ibv_inc_rkey(window->rkey);

	perform(rig.qp, .opcode = IBV_WR_BIND_MW, .window = window, .rkey = rkey,
		.bind = { region.mr, (uintptr_t)region.bytes, region.size, REMOTE_RIGHTS });
	return rkey;
}

/* From the back, which a copy that is still running has yet to reach. */
static void blank_backwards(struct buffer buffer)
{
	for (size_t end = buffer.size; end > PAGE; end -= PAGE)
		blank(buffer.bytes + end - PAGE, PAGE);
	blank(buffer.bytes, buffer.size < PAGE ? buffer.size : PAGE);
}

static void revoke_from_a_writer(enum revocation how, bool stopped)
{
	for (int round = 0; round < 10; round++) {
		size_t size = round % 2 ? LARGE : stopped ? 64 * KIB : 8;
		struct rig rig = make_rig(size, .timeout = 10, .retries = 1);
		uint32_t rkey = how == INVALIDATE ? bind_window(rig) : rig.buffer.mr->rkey;

		trying("%zu bytes, round %d", size, round);
		if (is_requester())
			fill(rig.buffer.bytes, size, 1);
		rig.peer.rkey = exchange_number(rkey);
		if (stopped)
			catch_writer_in_the_act(rig.buffer, 1);
		if (is_requester()) {
			assert_int_equal(write_until_failure(rig, size),
					 how <= INVALIDATE ? IBV_WC_REM_ACCESS_ERR
							   : IBV_WC_RETRY_EXC_ERR);
		} else {
			if (!stopped) {
				await_last_byte(rig.buffer.bytes, size, 1);
				usleep(random_below(500));
			}
			take_away(how, rig, rkey);
			blank_backwards(rig.buffer);
			resume_end(REQUESTER);
		}
		barrier();
		if (is_responder())
			expect_untouched(rig.buffer);
	}
	allow_explanations();
}

#define REVOCATION(name, how)                     \
	TEST(name##_ends_the_writes)              \
	{                                         \
		revoke_from_a_writer(how, false); \
	}                                         \
	TEST(name##_ends_a_stopped_peers_writes)  \
	{                                         \
		revoke_from_a_writer(how, true);  \
	}

REVOCATION(deregistering, DEREGISTER)
REVOCATION(invalidating, INVALIDATE)
REVOCATION(error_state, TO_ERROR)
REVOCATION(reset, TO_RESET)
REVOCATION(destroying, DESTROY)

/* Both ends copy a large message, so the requester has access to take back too. */
TEST(flushed_read_is_not_finished_by_the_responder)
{
	for (int round = 0; round < 10; round++) {
		struct rig rig = make_rig(4 * LARGE);
		struct ibv_wc wc;

		if (is_responder())
			fill(rig.buffer.bytes, rig.buffer.size, 1);
		barrier();
		if (is_requester()) {
			for (int i = 0; i < 4; i++)
				post(rig.qp, .opcode = READ, .local = whole(rig.buffer),
				     .remote = rig.peer);
			if (round % 2)
				stop_end(RESPONDER);
			move_qp(rig.qp, IBV_QPS_ERR);
			for (int i = 0; i < 4; i++)
				next_completion(rig.qp->send_cq);
			blank_backwards(rig.buffer);
			resume_end(RESPONDER);
			linger();
			expect_untouched(rig.buffer);
		}
		for (int i = 0; i < 20000 && is_responder(); i++)
			ibv_poll_cq(rig.qp->recv_cq, 1, &wc);
		barrier();
	}
	allow_explanations();
}

/* After a flush the source is the program's again: what it puts there must not be delivered. */
TEST(stopped_receiver_does_not_fetch_a_send_that_was_flushed)
{
	struct rig rig = make_rig(LARGE);
	struct ibv_wc wc;

	expect_working(rig.qp);
	post_receive(rig.qp, 1, whole(rig.buffer));
	barrier();
	if (is_requester()) {
		stop_end(RESPONDER);
		post(rig.qp, .opcode = SEND, .local = whole(rig.buffer));
		move_qp(rig.qp, IBV_QPS_ERR);
		expect_status(rig.qp->send_cq, 0, IBV_WC_WR_FLUSH_ERR);
		fill(rig.buffer.bytes, LARGE, 1);
		resume_end(RESPONDER);
	}
	barrier();
	linger();
	if (is_responder()) {
		ibv_poll_cq(rig.qp->recv_cq, 1, &wc);
		expect_untouched(rig.buffer);
	}
	barrier();
	allow_explanations();
}

TEST(everything_can_be_destroyed_while_the_peer_is_stopped)
{
	struct rig rig = make_rig(LARGE);

	expect_working(rig.qp);
	for (int i = 0; i < 20; i++)
		post(rig.qp, .opcode = i % 2 ? WRITE : READ, .local = whole(rig.buffer),
		     .remote = rig.peer);
	barrier();
	if (is_responder()) {
		stop_end(REQUESTER);
		destroy_everything();
		resume_end(REQUESTER);
	}
	allow_explanations();
}
