/* A device works by itself: neither end has to call it for a posted request to be carried out. */
#include "support/work.h"

#define LARGE (4 * MIB)

/* The responder sits in a barrier throughout, after whatever it did first. */
static void work_on_a_passive_target(struct rig rig)
{
	for (size_t size = 8; size <= LARGE && is_responder(); size *= 8)
		post_receive(rig.qp, size, whole(rig.buffer));
	barrier();
	for (size_t size = 8; size <= LARGE && is_requester(); size *= 8) {
		struct ibv_sge sge = part(rig.buffer, 0, size);

		for (int sending = 0; sending < 2; sending++) {
			trying("%s of %zu bytes", sending ? "SEND" : "WRITE", size);
			fill(rig.buffer.bytes, size, size + (size_t)sending);
			perform(rig.qp, .opcode = sending ? SEND : WRITE, .local = sge,
				.remote = rig.peer);
			blank(rig.buffer.bytes, size);
			perform(rig.qp, .opcode = READ, .local = sge, .remote = rig.peer);
			expect_pattern(rig.buffer.bytes, size, size + (size_t)sending);
		}
		perform(rig.qp, .opcode = FETCH_ADD, .local = part(rig.buffer, 8, 8),
			.remote = rig.peer);
		expect_pattern(rig.buffer.bytes + 8, 8, size + 1);
	}
	barrier();
	for (size_t size = 8; size <= LARGE && is_responder(); size *= 8)
		expect_receive(rig.qp, .id = size, .length = size);
}

TEST(target_that_never_polls)
{
	work_on_a_passive_target(make_rig(LARGE));
}

TEST(target_that_has_just_stopped_polling)
{
	struct rig rig = make_rig(LARGE);
	struct ibv_wc wc;

	for (int round = 0; round < 3; round++) {
		expect_working(rig.qp);
		for (int i = 0; i < 20000; i++)
			assert_int_equal(ibv_poll_cq(rig.qp->recv_cq, 1, &wc), 0);
		work_on_a_passive_target(rig);
	}
}

TEST(requester_that_posts_and_walks_away)
{
	enum {
		PIECES = 32
	};
	const size_t piece = LARGE / PIECES;
	struct rig rig = make_rig(LARGE);
	struct buffer echo = make_buffer(LARGE);

	if (is_requester()) {
		fill(rig.buffer.bytes, LARGE, 1);
		post(rig.qp, .opcode = SEND, .unsignalled = true);
		for (size_t offset = 0; offset < LARGE; offset += piece)
			post(rig.qp, .opcode = WRITE, .local = part(rig.buffer, offset, piece),
			     .remote = at(rig.peer, offset), .unsignalled = true);
		post(rig.qp, .opcode = READ, .local = whole(echo), .remote = rig.peer);
	}
	barrier();
	if (is_responder())
		post_receive(rig.qp, 1, NO_SGE);
	for (size_t offset = 0; offset < LARGE; offset += PAGE)
		await_last_byte((is_requester() ? echo : rig.buffer).bytes, offset + PAGE, 1);
	if (is_requester())
		expect_status(rig.qp->send_cq, 0, IBV_WC_SUCCESS);
	expect_pattern((is_requester() ? echo : rig.buffer).bytes, LARGE, 1);
}

/* As ib_write_lat does, but neither end polls its CQ until its send queue is nearly full. */
TEST(ping_pong_by_watching_memory)
{
	struct rig rig = make_rig(16);

	for (uint64_t round = 1; round <= 2000; round++) {
		if (is_responder())
			await(load_word(rig.buffer.bytes) == round);
		store_word(rig.buffer.bytes + 8, round);
		post(rig.qp, .opcode = WRITE, .local = part(rig.buffer, 8, 8), .remote = rig.peer,
		     .flags = IBV_SEND_INLINE, .unsignalled = round % 50 != 0);
		if (is_requester())
			await(load_word(rig.buffer.bytes) == round);
		if (round % 50 == 0)
			expect_status(rig.qp->send_cq, 0, IBV_WC_SUCCESS);
	}
}
