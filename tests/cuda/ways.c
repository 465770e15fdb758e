/* Which way the bytes take, by the stand-in's counts. */
#include "cuda/gpu.h"

#define SIZE (4 * MIB)

/* What this end's driver copied for one transfer */
static struct stand_in_counts count_transfer(struct rig rig, enum ibv_wr_opcode opcode)
{
	struct stand_in_counts before = stand_in_counts();

	transfer(rig, opcode, 0, SIZE);

	struct stand_in_counts counts = stand_in_counts();

	counts.host_to_gpu -= before.host_to_gpu;
	counts.gpu_to_host -= before.gpu_to_host;
	counts.gpu_to_gpu -= before.gpu_to_gpu;
	assert_int_equal(counts.pageable, 0);
	return counts;
}

static void expect_way(struct rig rig, bool by_ipc)
{
	static const enum ibv_wr_opcode opcodes[] = { SEND, WRITE, WRITE_IMM, READ };

	for (size_t i = 0; i < COUNT(opcodes); i++) {
		struct stand_in_counts counts = count_transfer(rig, opcodes[i]);

		assert_int_equal(counts.gpu_to_gpu, by_ipc ? SIZE : 0);
		assert_int_equal(counts.host_to_gpu + counts.gpu_to_host, by_ipc ? 0 : SIZE);
		if (is_requester() == (opcodes[i] == READ)) {
			assert_int_equal(counts.last_address, address_in(rig.buffer, SIZE - 8));
			assert_int_equal(counts.last_size, 8);
		}
	}
}

TEST(gpu_to_gpu_does_not_touch_the_host_and_stores_the_tail_last)
{
	need_stand_in();
	for (enum sort sort = DEVICE; sort < SORTS; sort++) {
		struct rig rig = make_gpu_rig(sort, SIZE, OPTIONS());

		trying("%s", sort_name(sort));
		warm_up(rig);
		expect_way(rig, ipc_is_allowed());
	}
}

TEST(without_ipc_it_is_staged)
{
	need_stand_in();
	stand_in_refuse_ipc();

	struct rig rig = make_gpu_rig(DEVICE, SIZE, OPTIONS());

	expect_way(rig, false);
	linger();
	expect_way(rig, false);
}

/* The requester goes by the last request, so the first after a change meets the other memory. */
TEST(shared_buffer_serves_host_memory_too)
{
	static const enum ibv_wr_opcode opcodes[] = { WRITE, READ };

	need_stand_in();

	struct rig rig = make_gpu_rig(DEVICE, SIZE, OPTIONS());
	struct rig mixed = { rig.qp, is_requester() ? rig.buffer : make_buffer(SIZE) };

	mixed.peer = responders_buffer(mixed.buffer);
	for (size_t i = 0; i < COUNT(opcodes); i++) {
		warm_up(rig);

		struct stand_in_counts counts = count_transfer(mixed, opcodes[i]);

		if (is_responder())
			assert_int_equal(counts.host_to_gpu + counts.gpu_to_host,
					 ipc_is_allowed() ? SIZE : 0);
	}
}

TEST(staging_is_pinned_and_pipelined)
{
	need_stand_in();

	struct rig rig = make_gpu_rig(is_requester() ? HOST : DEVICE, SIZE, OPTIONS());
	struct stand_in_counts read = count_transfer(rig, READ);
	struct stand_in_counts written = count_transfer(rig, WRITE);

	assert_int_equal(read.gpu_to_host, is_responder() ? SIZE : 0);
	assert_int_equal(written.host_to_gpu, is_responder() ? SIZE : 0);
	expect(is_requester() || read.most_queued > 1);
}

TEST(pinned_memory_needs_no_driver)
{
	need_stand_in();

	struct stand_in_counts counts =
		count_transfer(make_gpu_rig(PINNED, SIZE, OPTIONS()), WRITE);

	assert_int_equal(counts.host_to_gpu + counts.gpu_to_host + counts.gpu_to_gpu, 0);
}

TEST(handle_is_closed_when_the_peer_has_gone)
{
	need_stand_in();
	warm_up(make_gpu_rig(DEVICE, SIZE, OPTIONS()));
	allow_leaving(REQUESTER);
	barrier();
	if (is_requester())
		await(false);
	assert_int_equal(stand_in_counts().open_handles, ipc_is_allowed());
	kill_end(REQUESTER);
	await(stand_in_counts().open_handles == 0);
}
