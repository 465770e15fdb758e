/* Memory that takes root to arrange: fsdax, devdax, huge pages and a full disk. See guest.sh. */
#include <dlfcn.h>
#include <stdatomic.h>

#include "interop/pmem.h"

#define OFFSET 100
#define LENGTH 5000

static void exercise_and_flush(void *bytes, size_t size, unsigned access)
{
	struct buffer buffer = register_buffer(default_pd(), bytes, size, access);
	struct remote target = responders_buffer(buffer);
	struct ibv_qp *qp = flushing_qp();

	exercise(buffer);
	if (is_requester() && (access & ACCESS_FLUSH_PERSISTENT)) {
		perform_flush(qp, FLUSH(.remote = at(target, 1), .length = size - 1));
		perform_flush(qp, FLUSH(.remote = target, .level = FLUSH_MR));
	}
}

TEST(fsdax_serves)
{
	exercise_and_flush(map_fsdax(NULL), SIZE, ALL_RIGHTS);
}

TEST(fsdax_can_be_flushed)
{
	exercise_and_flush(map_file(NULL, SIZE, MAP_SHARED, open_fsdax()), SIZE, DURABLE_RIGHTS);
}

TEST(devdax_serves_and_can_be_flushed)
{
	exercise_and_flush(map_devdax(NULL), SIZE, DURABLE_RIGHTS);
}

TEST(devdax_and_a_file_serve_as_one_region)
{
	uint8_t *room = map_blank(3 * SIZE);
	uint8_t *bytes = room + -(uintptr_t)room % SIZE;

	map_devdax(bytes);
	map_file(bytes + SIZE, SIZE, MAP_SHARED, make_file(SIZE));
	exercise_and_flush(bytes + SIZE - 8 * PAGE, 16 * PAGE, DURABLE_RIGHTS);
}

TEST(huge_pages_serve)
{
	int fd = memfd_create("huge", MFD_HUGETLB);

	expect_ok(ftruncate(fd, SIZE));
	exercise_and_flush(map_file(NULL, SIZE, MAP_SHARED, fd), SIZE, ALL_RIGHTS);
	exercise_and_flush(map_file(NULL, SIZE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_HUGETLB, -1),
			   SIZE, ALL_RIGHTS | IBV_ACCESS_HUGETLB);
}

/* The responder makes no verbs call, so a WRITE to other memory would go directly. */
static struct ibv_qp *start_write(void *bytes, unsigned access)
{
	struct remote target =
		responders_buffer(register_buffer(default_pd(), bytes, SIZE, access));
	struct ibv_qp *qp = connected_qp();

	expect_working(qp);
	linger();
	if (is_requester())
		post(qp, .opcode = WRITE, .local = whole(make_filled_buffer(LENGTH, 1)),
		     .remote = at(target, OFFSET));
	return qp;
}

static void finish_write(struct ibv_qp *qp, const uint8_t *bytes)
{
	if (is_requester())
		expect_status(qp->send_cq, 0, IBV_WC_SUCCESS);
	barrier();
	if (is_responder())
		expect_pattern(bytes + OFFSET, LENGTH, 1);
}

static void expect_write_to_sync(uint8_t *bytes, unsigned access)
{
	hold_syncs();

	struct ibv_qp *qp = start_write(bytes, access);

	expect_sync_before_completion(qp, bytes + OFFSET, LENGTH);
	finish_write(qp, bytes);
}

TEST(write_to_fsdax_is_synced_before_it_completes)
{
	expect_write_to_sync(map_fsdax(NULL), ALL_RIGHTS);
}

TEST(write_to_fsdax_on_demand_is_synced_too)
{
	expect_write_to_sync(map_fsdax(NULL), ALL_RIGHTS | IBV_ACCESS_ON_DEMAND);
}

TEST(write_to_deleted_fsdax_is_synced_too)
{
	expect_ok(chdir("/mnt/pmem"));
	expect_write_to_sync(map_file(NULL, SIZE, MAP_SHARED, make_file(SIZE)), ALL_RIGHTS);
}

static struct {
	_Atomic(const void *) address;
	atomic_size_t size;
	atomic_bool may_return;
} persisted;

static void hold_persist(const void *address, size_t size)
{
	persisted.size = size;
	persisted.address = address;
	await(persisted.may_return);
}

TEST(write_to_devdax_is_flushed_from_the_caches_before_it_completes)
{
	void (**spy)(const void *, size_t) = dlsym(dlopen(PMEM_SPY, RTLD_NOW), "pmem_spy");
	uint8_t *bytes = map_devdax(NULL);

	expect(spy);
	*spy = hold_persist;
	blank(bytes, SIZE);

	struct ibv_qp *qp = start_write(bytes, ALL_RIGHTS);

	if (is_responder()) {
		await(persisted.address);
		assert_ptr_equal(persisted.address, bytes + OFFSET);
		assert_int_equal(persisted.size, LENGTH);
		expect_pattern(bytes + OFFSET, LENGTH, 1);
	}
	barrier();
	if (is_requester())
		expect_no_completion(qp->send_cq);
	barrier();
	persisted.may_return = true;
	finish_write(qp, bytes);
}

TEST(devdax_under_an_implicit_region_is_not_passed_off_as_flushed)
{
	struct ibv_mr *everything = own(
		ibv_reg_mr(default_pd(), NULL, SIZE_MAX, DURABLE_RIGHTS | IBV_ACCESS_ON_DEMAND));
	struct remote target =
		responders((struct remote){ (uintptr_t)map_devdax(NULL), everything->rkey });
	struct ibv_qp *qp = flushing_qp();

	if (is_requester())
		perform_flush(qp,
			      FLUSH(.remote = target, .length = 8, .status = IBV_WC_REM_OP_ERR));
	expect_explanation("flush-failed");
}

static void expect_file_to_fault(int fd, off_t file_size)
{
	struct buffer buffer = register_buffer(default_pd(), map_file(NULL, SIZE, MAP_SHARED, fd),
					       SIZE, ALL_RIGHTS);

	expect_ok(ftruncate(fd, file_size));
	expect_write_to_fault(remote_of(buffer), SIZE);
}

TEST(truncated_fsdax_gives_an_error)
{
	expect_file_to_fault(open_fsdax(), 0);
}

TEST(full_disk_gives_an_error)
{
	expect_ok(chdir("/mnt/small"));
	expect_file_to_fault(make_file(SIZE), SIZE);
}
