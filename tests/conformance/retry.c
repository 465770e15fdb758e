/* A responder that is not ready, or not there. */
#include "support/work.h"

#define IMPATIENT .timeout = 10, .retries = 2

TEST(message_waits_for_a_receive_and_arrives_once)
{
	const enum ibv_wr_opcode opcodes[] = { SEND_IMM, WRITE_IMM };

	for (size_t i = 0; i < 4; i++) {
		size_t size = i < 2 ? 100 : MIB;
		enum ibv_wr_opcode opcode = opcodes[i % 2];
		struct rig rig = make_rig(size, .retries = 0);

		if (is_requester()) {
			fill(rig.buffer.bytes, size, i);
			post(rig.qp, .opcode = opcode, .local = whole(rig.buffer),
			     .remote = rig.peer);
			expect_no_completion(rig.qp->send_cq);
		}
		barrier();
		if (is_requester()) {
			expect_status(rig.qp->send_cq, 0, IBV_WC_SUCCESS);
			continue;
		}
		post_receive(rig.qp, 1, whole(rig.buffer));
		post_receive(rig.qp, 2, whole(rig.buffer));
		expect_receive(rig.qp, .id = 1, .length = size, .flags = IBV_WC_WITH_IMM,
			       .opcode = opcode == WRITE_IMM ? IBV_WC_RECV_RDMA_WITH_IMM : 0);
		expect_pattern(rig.buffer.bytes, size, i);
		expect_no_completion(rig.qp->recv_cq);
	}
}

TEST(requests_behind_a_waiting_send_run_once_and_afterwards)
{
	struct rig rig = make_rig(16);

	store_word(rig.buffer.bytes, 0);
	barrier();
	if (is_requester()) {
		post(rig.qp, .opcode = SEND, .id = 1);
		post(rig.qp, .opcode = FETCH_ADD, .id = 2, .local = part(rig.buffer, 8, 8),
		     .remote = rig.peer, .operand = 1);
		expect_no_completion(rig.qp->send_cq);
	}
	barrier();
	if (is_responder()) {
		assert_int_equal(load_word(rig.buffer.bytes), 0);
		post_receive(rig.qp, 1, NO_SGE);
	} else {
		expect_status(rig.qp->send_cq, 1, IBV_WC_SUCCESS);
		expect_status(rig.qp->send_cq, 2, IBV_WC_SUCCESS);
	}
	barrier();
	assert_int_equal(load_word(rig.buffer.bytes + (is_requester() ? 8 : 0)), is_responder());
}

TEST(rnr_retries_run_out)
{
	for (uint8_t retries = 0; retries < RETRY_FOREVER; retries += 3) {
		struct ibv_qp *qp = connected_qp(.rnr_retries = retries);

		if (is_requester()) {
			post(qp, .opcode = SEND, .id = 1);
			post(qp, .opcode = WRITE, .id = 2);
			expect_status(qp->send_cq, 1, IBV_WC_RNR_RETRY_EXC_ERR);
			expect_status(qp->send_cq, 2, IBV_WC_WR_FLUSH_ERR);
			expect_explanation("rnr");
		}
		barrier();
		expect_state(qp, is_requester() ? IBV_QPS_ERR : IBV_QPS_RTS);
	}
}

/* Timer 0 is the longest, 655 ms; the six retries are then time enough for anyone. */
TEST(rnr_retries_wait_for_the_responders_timer)
{
	struct ibv_qp *qp = connected_qp(.rnr_retries = 6, .rnr_timer = is_responder() ? 0 : 1);

	if (is_requester()) {
		post(qp, .opcode = SEND);
		expect_no_completion(qp->send_cq);
	}
	barrier();
	if (is_requester())
		expect_status(qp->send_cq, 0, IBV_WC_SUCCESS);
	else
		post_receive(qp, 1, NO_SGE);
}

TEST(uc_drops_a_message_that_finds_no_receive)
{
	struct rig rig = make_rig(8, .type = IBV_QPT_UC);

	if (is_requester()) {
		fill(rig.buffer.bytes, 8, 1);
		perform(rig.qp, .opcode = SEND, .local = whole(rig.buffer));
		perform(rig.qp, .opcode = WRITE, .local = whole(rig.buffer), .remote = rig.peer);
	}
	await_last_byte(rig.buffer.bytes, 8, 1);
	expect_working(rig.qp);
	allow_explanations();
}

TEST(request_is_repeated_until_the_responder_reaches_rtr)
{
	struct ibv_qp *qp = make_qp();
	struct address peer = peer_address(qp);

	bring_up(qp, is_requester() ? IBV_QPS_RTS : IBV_QPS_INIT, peer, OPTIONS());
	post_receive(qp, 1, NO_SGE);
	barrier();
	if (is_requester()) {
		post(qp, .opcode = SEND);
		expect_no_completion(qp->send_cq);
	}
	barrier();
	bring_up(qp, IBV_QPS_RTS, peer, OPTIONS());
	if (is_requester())
		expect_status(qp->send_cq, 0, IBV_WC_SUCCESS);
	else
		expect_receive(qp, .id = 1);
}

enum absence {
	IN_INIT,
	IN_ERROR,
	AFTER_RESET,
	DESTROYED,
	OF_ANOTHER_TYPE,
	AT_ANOTHER_PSN,
};

static void expect_no_answer(enum absence absence)
{
	const enum ibv_wr_opcode opcodes[] = { SEND, WRITE, READ, FETCH_ADD };
	struct buffer buffer = make_filled_buffer(8, rank());

	for (size_t i = 0; i < COUNT(opcodes); i++) {
		bool odd_type = is_responder() && absence == OF_ANOTHER_TYPE;
		struct ibv_qp *qp = make_qp(.type = odd_type ? IBV_QPT_UC : IBV_QPT_RC);

		trying("%s", opcode_name(opcodes[i]));
		bring_up(qp, is_responder() && absence == IN_INIT ? IBV_QPS_INIT : IBV_QPS_RTS,
			 peer_address(qp),
			 OPTIONS(IMPATIENT, .psn_error = absence == AT_ANOTHER_PSN ? -100U : 0));
		post_receive(qp, 1, whole(buffer));
		if (is_responder() && (absence == IN_ERROR || absence == AFTER_RESET))
			move_qp(qp, absence == IN_ERROR ? IBV_QPS_ERR : IBV_QPS_RESET);
		if (is_responder() && absence == DESTROYED)
			destroy(qp);

		struct remote target = responders_buffer(buffer);

		if (is_requester()) {
			perform(qp, .opcode = opcodes[i], .local = whole(buffer), .remote = target,
				.operand = 1, .status = IBV_WC_RETRY_EXC_ERR);
			expect_status(qp->recv_cq, 1, IBV_WC_WR_FLUSH_ERR);
			expect_explanation("peer-gone");
		}
		barrier();
		expect_pattern(buffer.bytes, 8, rank());
	}
}

#define NO_ANSWER(name, absence)           \
	TEST(retries_run_out_##name)       \
	{                                  \
		expect_no_answer(absence); \
	}

NO_ANSWER(on_a_responder_in_init, IN_INIT)
NO_ANSWER(on_a_responder_in_error, IN_ERROR)
NO_ANSWER(on_a_responder_that_was_reset, AFTER_RESET)
NO_ANSWER(on_a_responder_that_was_destroyed, DESTROYED)
NO_ANSWER(on_a_responder_of_another_type, OF_ANOTHER_TYPE)
NO_ANSWER(on_a_responder_at_another_psn, AT_ANOTHER_PSN)
