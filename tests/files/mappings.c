/* Whatever can be mapped can be registered, and a file that fails gives no signal. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "files/common.h"

#define SIZE (2 * MIB)
#define HUGE_FILE (25000 * MIB)

static void exercise_mapping(void *bytes)
{
	exercise(register_buffer(default_pd(), bytes, SIZE, ALL_RIGHTS));
}

static void expect_file_holds(int fd, const void *bytes)
{
	void *contents = allocate(1, SIZE);

	assert_int_equal(pread(fd, contents, SIZE, 0), SIZE);
	expect_bytes(contents, bytes, SIZE);
}

TEST(shared_file_serves_and_gets_the_data)
{
	int fd = make_file(SIZE);
	uint8_t *bytes = map_file(NULL, SIZE, MAP_SHARED, fd);

	exercise_mapping(bytes);
	expect_file_holds(fd, bytes);
}

TEST(private_file_serves_and_stays_as_it_was)
{
	int fd = make_file(SIZE);

	exercise_mapping(map_file(NULL, SIZE, MAP_PRIVATE, fd));
	expect_file_holds(fd, allocate(1, SIZE));
}

TEST(memfd_serves)
{
	int fd = memfd_create("test", 0);

	expect_ok(ftruncate(fd, SIZE));
	exercise_mapping(map_file(NULL, SIZE, MAP_SHARED, fd));
}

TEST(range_over_several_sorts_of_mapping_serves)
{
	const size_t quarter = SIZE / 4;
	uint8_t *bytes = map_blank(SIZE);

	map_file(bytes + quarter, quarter, MAP_SHARED, make_file(quarter));
	map_file(bytes + 2 * quarter, quarter, MAP_PRIVATE, make_file(quarter));
	map_file(bytes + 3 * quarter, quarter, MAP_SHARED | MAP_ANONYMOUS, -1);
	exercise_mapping(bytes);
}

/* Both ends have one device, so IBV_ATOMIC_HCA holds between them, though no lock is shared. */
TEST(atomics_of_two_processes_on_one_file_lose_no_update)
{
	const uint64_t adds = 20000;
	int fd = open("counter", O_RDWR | O_CREAT | O_CLOEXEC, 0600);

	expect_ok(ftruncate(fd, PAGE));

	struct buffer counter =
		register_buffer(default_pd(), map_file(NULL, PAGE, MAP_SHARED, fd), 8, ALL_RIGHTS);
	struct buffer old = make_buffer(8);
	struct ibv_qp *qp = make_qp();
	uint64_t first = load_word(counter.bytes);

	connect_locally(qp, qp, OPTIONS());
	barrier();
	for (uint64_t i = 0; i < adds; i++)
		perform(qp, .opcode = FETCH_ADD, .local = whole(old), .remote = remote_of(counter),
			.operand = 1);
	barrier();
	assert_int_equal(load_word(counter.bytes), first + 2 * adds);
}

static size_t resident_pages(void *bytes, size_t size)
{
	unsigned char *pages = allocate(size / PAGE, 1);
	size_t count = 0;

	expect_ok(mincore(bytes, size, pages));
	for (size_t i = 0; i < size / PAGE; i++)
		count += pages[i] & 1U;
	return count;
}

static void write_to_huge_file(unsigned access)
{
	const size_t last_page = HUGE_FILE - PAGE;
	int fd = make_file(HUGE_FILE);
	uint8_t *bytes = map_file(NULL, HUGE_FILE, MAP_SHARED, fd);
	struct buffer file = register_buffer(default_pd(), bytes, HUGE_FILE, access);
	struct buffer page = make_filled_buffer(PAGE, rank());
	struct remote target = responders_buffer(file);
	struct ibv_qp *qp = flushing_qp();

	assert_int_equal(resident_pages(bytes, HUGE_FILE), 0);
	barrier();
	if (is_requester()) {
		perform(qp, .opcode = WRITE, .local = whole(page), .remote = at(target, last_page));
		perform_flush(qp, FLUSH(.remote = target, .level = FLUSH_MR));
	}
	barrier();
	if (is_responder()) {
		assert_int_equal(pread(fd, page.bytes, PAGE, (off_t)last_page), PAGE);
		expect_pattern(page.bytes, PAGE, REQUESTER);
	}
}

TEST(huge_file_registers_without_being_read)
{
	write_to_huge_file(DURABLE_RIGHTS);
}

TEST(huge_file_registers_on_demand_without_being_read)
{
	write_to_huge_file(DURABLE_RIGHTS | IBV_ACCESS_ON_DEMAND);
}

static struct buffer make_truncated_buffer(void)
{
	int fd = make_file(SIZE);
	struct buffer buffer = register_buffer(default_pd(), map_file(NULL, SIZE, MAP_SHARED, fd),
					       SIZE, ALL_RIGHTS);

	blank(buffer.bytes, SIZE);
	expect_ok(ftruncate(fd, 0));
	return buffer;
}

static const struct {
	enum ibv_wr_opcode opcode;
	size_t length;
} requests[] = { { WRITE, 8 }, { WRITE, SIZE }, { READ, 8 }, { READ, SIZE }, { FETCH_ADD, 8 } };

static void attempt_each(struct buffer local, struct remote remote, enum ibv_wc_status status)
{
	for (size_t i = 0; i < COUNT(requests); i++) {
		trying("%s of %zu B", opcode_name(requests[i].opcode), requests[i].length);
		attempt(.opcode = requests[i].opcode, .local = part(local, 0, requests[i].length),
			.remote = remote, .status = status);
	}
}

TEST(truncated_target_fails_every_operation)
{
	attempt_each(make_buffer(SIZE), responders_buffer(make_truncated_buffer()),
		     IBV_WC_REM_ACCESS_ERR);
	expect_denial("memory-fault");
}

TEST(truncated_local_buffer_fails_every_operation)
{
	attempt_each(make_truncated_buffer(), responders_buffer(make_buffer(SIZE)),
		     IBV_WC_LOC_PROT_ERR);
	if (is_requester())
		expect_explanation("memory-fault");
}

TEST(truncated_receive_fails_both_ends)
{
	struct ibv_qp *qp = connected_qp();

	if (is_requester()) {
		perform(qp, .opcode = SEND, .local = whole(make_buffer(SIZE)),
			.status = IBV_WC_REM_OP_ERR);
	} else {
		post_receive(qp, 0, whole(make_truncated_buffer()));
		expect_status(qp->recv_cq, 0, IBV_WC_LOC_PROT_ERR);
	}
	expect_refusal("memory-fault");
}

TEST(conduit_carries_every_length_at_any_offset)
{
	open_conduits();

	struct buffer source = make_file_buffer(SIZE);
	struct buffer sink = make_file_buffer(SIZE);
	struct remote target = responders_buffer(make_file_buffer(SIZE));
	struct ibv_qp *qp = connected_qp();

	for (size_t length = 1; is_requester() && length < SIZE / 2; length += length / 2 + 1) {
		size_t offset = random_below(SIZE / 2);

		trying("%zu B at %zu", length, offset);
		fill(source.bytes + offset, length, length);
		perform(qp, .opcode = WRITE, .local = part(source, offset, length),
			.remote = at(target, offset + 1));
		perform(qp, .opcode = READ, .local = part(sink, 3, length),
			.remote = at(target, offset + 1));
		expect_pattern(sink.bytes + 3, length, length);
	}
	barrier();
}

TEST(conduit_reports_a_truncated_file)
{
	open_conduits();
	attempt_each(make_buffer(SIZE), responders_buffer(make_truncated_buffer()),
		     IBV_WC_REM_ACCESS_ERR);
	attempt_each(make_truncated_buffer(), responders_buffer(make_buffer(SIZE)),
		     IBV_WC_LOC_PROT_ERR);
	expect_explanation("memory-fault");
}
