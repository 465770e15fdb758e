/*
 * Each call that changes what is mapped under a region. The region has two pages and the call
 * touches at most the second: a WRITE to the first must still land, and one to the second must land
 * only if that page is still the one that was registered.
 */
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/util.h"
#include "loopback.h"
#include "unit.h"

#define WRITABLE (PROT_READ | PROT_WRITE)
#define ANONYMOUS (MAP_PRIVATE | MAP_ANONYMOUS)

static size_t page;
static char *first, *second;
static char message = 'm';
static struct ibv_mr *source, *region;

static void register_pages(void **state)
{
	source = loopback_register(*state, &message, 1);
	region = loopback_register(*state, first, 2 * page);
}

/* Two more pages follow, for the cases that move or grow the second. */
static int map_pages(void **state)
{
	first = mmap(NULL, 4 * page, WRITABLE, ANONYMOUS, -1, 0);
	second = first + page;
	return first == MAP_FAILED || loopback_open(state);
}

static int release_pages(void **state)
{
	return VERB(ibv_dereg_mr)(source) || VERB(ibv_dereg_mr)(region) ||
	       munmap(first, 4 * page) || loopback_close(state);
}

/* Behind the hooks, so that only the call under test can have told the device. */
static void map_a_stranger(void)
{
	long address =
		syscall(SYS_mmap, second, page, WRITABLE, ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0L);

	assert_ptr_equal(adv_pointer(address), second);
}

static void assert_lands(void **state, const char *target)
{
	assert_int_equal(loopback_write(*state, source, region, target - first), IBV_WC_SUCCESS);
	assert_int_equal(*target, message);
}

static void assert_second_is_lost(void **state)
{
	assert_lands(state, first);
	assert_int_not_equal(loopback_write(*state, source, region, page), IBV_WC_SUCCESS);
	assert_int_equal(*second, 0);
}

static void attach_segment(void)
{
	int id = shmget(IPC_PRIVATE, page, 0600);
	void *address = shmat(id, second, SHM_REMAP);

	assert_int_equal(shmctl(id, IPC_RMID, NULL), 0);
	assert_ptr_equal(address, second);
}

CASE(unmapped)
{
	register_pages(state);
	assert_int_equal(munmap(second, 1), 0);
	map_a_stranger();
	assert_second_is_lost(state);
}

CASE(mapped_over)
{
	register_pages(state);
	assert_ptr_equal(mmap(second, page, WRITABLE, ANONYMOUS | MAP_FIXED, -1, 0), second);
	assert_second_is_lost(state);
}

CASE(shrunk)
{
	register_pages(state);
	assert_ptr_equal(mremap(first, 2 * page, page, 0), first);
	map_a_stranger();
	assert_second_is_lost(state);
}

CASE(moved_by_growing)
{
	register_pages(state);

	void *moved = mremap(second, page, 2 * page, MREMAP_MAYMOVE);

	assert_ptr_not_equal(moved, MAP_FAILED);
	map_a_stranger();
	assert_second_is_lost(state);
	munmap(moved, 2 * page);
}

CASE(moved_onto)
{
	register_pages(state);
	assert_ptr_equal(mremap(second + page, page, page, MREMAP_MAYMOVE | MREMAP_FIXED, second),
			 second);
	assert_second_is_lost(state);
}

CASE(grown_in_place)
{
	register_pages(state);
	assert_int_equal(munmap(second + page, page), 0);
	assert_ptr_equal(mremap(second, page, 2 * page, MREMAP_MAYMOVE), second);
	assert_lands(state, second);
}

CASE(calls_that_the_kernel_refuses)
{
	register_pages(state);
	assert_fails(munmap(second + 1, page), EINVAL);
	assert_fails(mmap(second, page, WRITABLE, ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0), EEXIST);
	assert_fails(shmdt(second), EINVAL);
	assert_lands(state, second);
}

CASE(made_read_only)
{
	register_pages(state);
	assert_int_equal(mprotect(second, page, PROT_READ), 0);
	assert_second_is_lost(state);
}

CASE(segment_attached_over)
{
	register_pages(state);
	attach_segment();
	assert_second_is_lost(state);
}

CASE(segment_detached)
{
	attach_segment();
	register_pages(state);
	assert_int_equal(shmdt(second), 0);
	map_a_stranger();
	assert_second_is_lost(state);
}

#define WITH_PAGES(name) cmocka_unit_test_setup_teardown(name, map_pages, release_pages)

int main(void)
{
	const struct CMUnitTest cases[] = {
		WITH_PAGES(unmapped),
		WITH_PAGES(mapped_over),
		WITH_PAGES(shrunk),
		WITH_PAGES(moved_by_growing),
		WITH_PAGES(moved_onto),
		WITH_PAGES(grown_in_place),
		WITH_PAGES(calls_that_the_kernel_refuses),
		WITH_PAGES(made_read_only),
		WITH_PAGES(segment_attached_over),
		WITH_PAGES(segment_detached),
	};

	page = getpagesize();
	return cmocka_run_group_tests(cases, NULL, NULL);
}
