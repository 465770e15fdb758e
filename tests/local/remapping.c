/*
 * Nothing is pinned. When memory under a region is unmapped or replaced, that part of the region
 * fails, the rest goes on working, and whatever is mapped there next is left alone.
 */
#include <sys/mman.h>
#include <unistd.h>

#include "local/process.h"

#define THIRD (32 * PAGE)
#define PRIVATE (MAP_PRIVATE | MAP_ANONYMOUS)

enum change {
	UNMAPPED,
	UNMAPPED_AND_MAPPED,
	REPLACED,
	MOVED_AWAY,
	MOVED_OVER,
	CUT_OFF,
};

static void map_blank_at(uint8_t *place, int flags)
{
	expect(mmap(place, THIRD, PROT_READ | PROT_WRITE, PRIVATE | flags, -1, 0) == place);
	blank(place, THIRD);
}

static void move(uint8_t *from, uint8_t *to)
{
	expect(mremap(from, THIRD, THIRD, MREMAP_MAYMOVE | MREMAP_FIXED, to) == to);
}

/* Changes the middle third of @bytes. Unless it is UNMAPPED, blank memory is there afterwards. */
static void change_middle(uint8_t *bytes, enum change change)
{
	uint8_t *middle = bytes + THIRD;

	if (change == UNMAPPED || change == UNMAPPED_AND_MAPPED)
		expect_ok(munmap(middle, THIRD));
	else if (change == REPLACED)
		map_blank_at(middle, MAP_FIXED);
	else if (change == MOVED_AWAY)
		move(middle, map_blank(THIRD));
	else if (change == MOVED_OVER)
		move(map_blank(THIRD), middle);
	else
		expect(mremap(bytes, 2 * THIRD, THIRD, 0) == bytes);

	/* Without MAP_FIXED, which would tell the device by itself. */
	if (change == UNMAPPED_AND_MAPPED || change == MOVED_AWAY || change == CUT_OFF)
		map_blank_at(middle, 0);
}

static void fail_in_the_middle(enum change change)
{
	const enum ibv_wr_opcode opcodes[] = { WRITE, READ, FETCH_ADD };
	struct rig rig = make_rig(3 * THIRD);
	struct buffer good = make_filled_buffer(THIRD + 16, 1);
	struct remote good_target = responders_buffer(good);

	expect_working(rig.qp);
	perform(rig.qp, .opcode = WRITE, .local = whole(rig.buffer), .remote = rig.peer);
	barrier();
	change_middle(rig.buffer.bytes, change);

	for (size_t i = 0; i < 5; i++) {
		enum ibv_wr_opcode opcode = opcodes[i % 3];
		size_t length = i < 3 ? 8 : THIRD + 16;
		size_t offset = i < 3 ? THIRD : THIRD - 8;

		trying("%s of %zu bytes", opcode_name(opcode), length);
		attempt(.opcode = opcode, .local = part(good, 0, length), .operand = 1,
			.remote = at(rig.peer, offset), .status = IBV_WC_REM_ACCESS_ERR);
		attempt(.opcode = opcode, .local = part(rig.buffer, offset, length),
			.remote = good_target, .status = IBV_WC_LOC_PROT_ERR);
	}
	expect_pattern(good.bytes, good.size, 1);
	for (size_t third = 0; third < 3; third++)
		if (third != 1 || change != UNMAPPED)
			expect_blank(rig.buffer.bytes + third * THIRD, THIRD);
	barrier();

	trying("the parts that are left");
	for (size_t offset = 0; offset < 3 * THIRD; offset += 2 * THIRD) {
		perform(rig.qp, .opcode = WRITE, .local = part(good, 0, THIRD),
			.remote = at(rig.peer, offset));
		barrier();
		expect_pattern(rig.buffer.bytes + offset, THIRD, 1);
	}

	trying("a receive");
	if (is_requester()) {
		perform(rig.qp, .opcode = SEND, .local = part(good, 0, 8),
			.status = IBV_WC_REM_OP_ERR);
	} else {
		post_receive(rig.qp, 1, part(rig.buffer, THIRD, 8));
		expect_status(rig.qp->recv_cq, 1, IBV_WC_LOC_PROT_ERR);
	}
	expect_explanation("rkey");
}

#define CHANGE(name, change)                \
	TEST(name##_fails_that_part)        \
	{                                   \
		fail_in_the_middle(change); \
	}

CHANGE(munmap, UNMAPPED)
CHANGE(munmap_and_mmap, UNMAPPED_AND_MAPPED)
CHANGE(map_fixed, REPLACED)
CHANGE(mremap_away, MOVED_AWAY)
CHANGE(mremap_onto_it, MOVED_OVER)
CHANGE(mremap_shorter, CUT_OFF)

TEST(new_mapping_can_be_registered_beside_the_stale_region)
{
	struct rig rig = make_rig(3 * THIRD);

	change_middle(rig.buffer.bytes, REPLACED);

	struct buffer fresh =
		register_buffer(default_pd(), rig.buffer.bytes, 3 * THIRD, ALL_RIGHTS);
	struct remote target = responders_buffer(fresh);

	if (is_requester()) {
		fill(fresh.bytes, fresh.size, 1);
		perform(rig.qp, .opcode = WRITE, .local = whole(fresh), .remote = target);
	}
	barrier();
	expect_pattern(fresh.bytes, fresh.size, 1);
}

TEST(receive_posted_before_the_change_fails_too)
{
	struct rig rig = make_rig(3 * THIRD);

	post_receive(rig.qp, 1, part(rig.buffer, THIRD, THIRD));
	change_middle(rig.buffer.bytes, REPLACED);
	barrier();
	if (is_requester()) {
		fill(rig.buffer.bytes, THIRD, 1);
		perform(rig.qp, .opcode = SEND, .local = part(rig.buffer, 0, THIRD),
			.status = IBV_WC_REM_OP_ERR);
	} else {
		expect_status(rig.qp->recv_cq, 1, IBV_WC_LOC_PROT_ERR);
		expect_untouched(rig.buffer);
		expect_explanation("lkey");
	}
}

TEST(write_in_progress_does_not_reach_the_next_mapping)
{
	for (int round = 0; round < 20; round++) {
		struct rig rig = make_rig(3 * THIRD);

		if (round % 2)
			catch_writer_in_the_act(rig.buffer, 1);
		if (is_requester()) {
			fill(rig.buffer.bytes, rig.buffer.size, 1);
			assert_int_equal(write_until_failure(rig, rig.buffer.size),
					 IBV_WC_REM_ACCESS_ERR);
		} else {
			if (round % 2 == 0)
				await_last_byte(rig.buffer.bytes, rig.buffer.size, 1);
			change_middle(rig.buffer.bytes, round % 4 < 2 ? REPLACED : MOVED_OVER);
			resume_end(REQUESTER);
		}
		barrier();
		if (is_responder())
			expect_blank(rig.buffer.bytes + THIRD, THIRD);
	}
	allow_explanations();
}

/* A plain memcpy into @broken would crash. */
static void expect_error_and_no_crash(struct buffer broken)
{
	struct buffer source = make_filled_buffer(broken.size, 1);
	struct remote target = responders_buffer(broken);

	attempt(.opcode = WRITE, .local = part(source, 0, 8), .remote = target,
		.status = IBV_WC_REM_ACCESS_ERR);
	attempt(.opcode = WRITE, .local = whole(source), .remote = target,
		.status = IBV_WC_REM_ACCESS_ERR);
	attempt(.opcode = FETCH_ADD, .local = part(source, 0, 8), .remote = target,
		.status = IBV_WC_REM_ACCESS_ERR);
	attempt(.opcode = READ, .local = whole(broken), .remote = responders_buffer(source),
		.status = IBV_WC_LOC_PROT_ERR);
	allow_explanations();
}

TEST(region_made_read_only_gives_an_error)
{
	struct buffer buffer = make_buffer(THIRD);

	expect_ok(mprotect(buffer.bytes, THIRD, PROT_READ));
	expect_error_and_no_crash(buffer);
	expect_untouched(buffer);
}

TEST(region_of_a_truncated_file_gives_an_error)
{
	int fd = memfd_create("region", MFD_CLOEXEC);

	expect_ok(ftruncate(fd, (off_t)THIRD));

	void *bytes = mmap(NULL, THIRD, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	struct buffer buffer = register_buffer(default_pd(), bytes, THIRD, ALL_RIGHTS);

	expect_ok(ftruncate(fd, 0));
	expect_error_and_no_crash(buffer);
}

/* Registration must leave the pages as they are: still private, and still untouched. */
SOLO_TEST(registering_neither_remaps_nor_touches_pages)
{
	const size_t size = 1024 * MIB;
	uint8_t *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, PRIVATE | MAP_NORESERVE, -1, 0);
	unsigned char *resident = allocate(size / PAGE, 1);

	expect(bytes != MAP_FAILED);
	register_buffer(default_pd(), bytes, size, ALL_RIGHTS);
	expect_ok(mincore(bytes, size, resident));
	for (size_t page = 0; page < size / PAGE; page++)
		assert_int_equal(resident[page] & 1, 0);

	/* Only private anonymous memory reads as zero after this. */
	fill(bytes, PAGE, 1);
	expect_ok(madvise(bytes, PAGE, MADV_DONTNEED));
	assert_int_equal(load_word(bytes), 0);
}

TEST(changing_the_rights_does_not_adopt_new_memory)
{
	struct rig rig = make_rig(3 * THIRD);
	struct buffer source = make_filled_buffer(8, 1);

	change_middle(rig.buffer.bytes, REPLACED);
	expect_ok(ibv_rereg_mr(rig.buffer.mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0,
			       IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE));
	attempt(.opcode = WRITE, .local = whole(source), .remote = at(rig.peer, THIRD),
		.status = IBV_WC_REM_ACCESS_ERR);
	expect_untouched(rig.buffer);
	expect_explanation("rkey");
}
