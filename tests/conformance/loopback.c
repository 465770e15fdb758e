/* Both ends of a connection in one process, or in one QP. */
#include "support/work.h"

static void exercise(struct ibv_qp *from, struct ibv_qp *to)
{
	for (size_t size = 1; size <= 9 * MIB; size = size * 6 + 1) {
		struct buffer source = make_filled_buffer(size, size);
		struct buffer sink = make_buffer(size + 16);

		trying("%zu bytes", size);
		post_receive(to, 1, part(sink, 3, size));
		post_receive(to, 2, NO_SGE);
		perform(from, .opcode = SEND, .local = whole(source));
		expect_receive(to, .id = 1, .length = size);
		expect_only(sink, 3, size, size);

		blank(sink.bytes, sink.size);
		perform(from, .opcode = WRITE_IMM, .local = whole(source),
			.remote = at(remote_of(sink), 8));
		expect_receive(to, .id = 2, .length = size, .opcode = IBV_WC_RECV_RDMA_WITH_IMM,
			       .flags = IBV_WC_WITH_IMM);
		expect_only(sink, 8, size, size);

		if (from->qp_type == IBV_QPT_RC) {
			blank(sink.bytes, sink.size);
			perform(from, .opcode = READ, .local = part(sink, 5, size),
				.remote = remote_of(source));
			expect_only(sink, 5, size, size);
			store_word(sink.bytes, 40);
			perform(from, .opcode = FETCH_ADD, .local = part(sink, 8, 8),
				.remote = remote_of(sink), .operand = 2);
			assert_int_equal(load_word(sink.bytes), 42);
			assert_int_equal(load_word(sink.bytes + 8), 40);
		}
		free_buffer(source);
		free_buffer(sink);
	}
}

static void exercise_pair(enum ibv_qp_type type)
{
	struct ibv_qp *one = make_qp(.type = type);
	struct ibv_qp *other = make_qp(.type = type);

	connect_locally(one, other, OPTIONS());
	exercise(one, other);
	exercise(other, one);
}

SOLO_TEST(two_rc_qps)
{
	exercise_pair(IBV_QPT_RC);
}

SOLO_TEST(two_uc_qps)
{
	exercise_pair(IBV_QPT_UC);
}

SOLO_TEST(qp_connected_to_itself)
{
	struct ibv_qp *qp = make_qp();

	connect_locally(qp, qp, OPTIONS());
	exercise(qp, qp);
}

SOLO_TEST(send_waits_for_a_receive_from_the_same_thread)
{
	struct ibv_qp *qp = make_qp();

	connect_locally(qp, qp, OPTIONS());
	post(qp, .opcode = SEND);
	expect_no_completion(qp->send_cq);
	post_receive(qp, 1, NO_SGE);
	expect_status(qp->send_cq, 0, IBV_WC_SUCCESS);
	expect_receive(qp, .id = 1);
}

SOLO_TEST(keys_are_checked_as_between_processes)
{
	struct ibv_qp *one = make_qp();
	struct ibv_qp *other = make_qp(.pd = own(ibv_alloc_pd(context())));
	struct buffer source = make_filled_buffer(8, 1);
	struct buffer sink = make_buffer(8);

	connect_locally(one, other, OPTIONS());
	perform(one, .opcode = WRITE, .local = whole(source), .remote = remote_of(sink),
		.status = IBV_WC_REM_ACCESS_ERR);
	expect_event(IBV_EVENT_QP_ACCESS_ERR, other);
	expect_untouched(sink);
	expect_explanation("rkey");
}

SOLO_TEST(qps_of_two_contexts)
{
	struct ibv_context *second = open_device();
	struct ibv_pd *pd = own(ibv_alloc_pd(second));
	struct ibv_cq *cq = own(ibv_create_cq(second, 4, NULL, NULL, 0));
	struct ibv_qp *one = make_qp();
	struct ibv_qp *other = make_qp(.pd = pd, .send_cq = cq, .recv_cq = cq);
	struct buffer source = make_filled_buffer(100, 1);
	struct buffer sink = make_buffer_in(pd, 100, ALL_RIGHTS);

	connect_locally(one, other, OPTIONS());
	post_receive(other, 1, whole(sink));
	perform(one, .opcode = SEND, .local = whole(source));
	expect_receive(other, .id = 1, .length = 100);
	expect_pattern(sink.bytes, 100, 1);
}
