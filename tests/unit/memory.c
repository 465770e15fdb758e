/* The list of mappings and the copies, also as they work on older kernels. */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/lock.h"
#include "guest/unit.h"
#include "memory/kind.h"

#define PAGE ((size_t)getpagesize())
#define READ_WRITE (PROT_READ | PROT_WRITE)
#define STRIPES 1000 /* Their lines fill several buffers. */

struct seen {
	struct adv_mapping mappings[STRIPES];
	size_t count;
};

static bool remember(const struct adv_mapping *mapping, void *argument)
{
	struct seen *seen = argument;

	seen->mappings[seen->count++] = *mapping;
	return seen->count < STRIPES;
}

static const struct seen *walk(const char *start, size_t size)
{
	static struct seen seen;

	seen.count = 0;
	assert_int_equal(adv_maps_walk((uintptr_t)start, (uintptr_t)start + size, remember, &seen),
			 0);
	return &seen;
}

static char *map_file(char *at, size_t size, off_t file_size)
{
	int fd = memfd_create("a name with spaces", 0);

	assert_int_equal(ftruncate(fd, file_size), 0);
	at = mmap(at, size, READ_WRITE, MAP_SHARED | (at ? MAP_FIXED : 0), fd, 0);
	assert_ptr_not_equal(at, MAP_FAILED);
	close(fd);
	return at;
}

CASE(a_walk_tells_the_kinds_of_mapping_apart)
{
	char *base = mmap(NULL, 4 * PAGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	map_file(base + PAGE, PAGE, (off_t)PAGE);
	assert_ptr_not_equal(mmap(base + 3 * PAGE, PAGE, READ_WRITE,
				  MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
			     MAP_FAILED);
	munmap(base + 2 * PAGE, PAGE);

	const struct seen *seen = walk(base + 1, 3 * PAGE);
	const struct adv_mapping *found = seen->mappings;

	assert_int_equal(seen->count, 3);
	assert_true(found[0].readable && !found[0].writable && !found[0].file_backed);
	assert_true(found[1].writable && found[1].shared && found[1].file_backed);
	assert_string_equal(found[1].name, "/memfd:a name with spaces (deleted)");
	assert_int_equal(found[1].end, (uintptr_t)base + 2 * PAGE);
	assert_true(found[2].shared && !found[2].file_backed);
	assert_int_equal(walk(base + 2 * PAGE, PAGE)->count, 0);
	munmap(base, 4 * PAGE);
}

CASE(a_walk_misses_none_of_many_mappings)
{
	char *base = mmap(NULL, STRIPES * PAGE, READ_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	for (size_t i = 0; i < STRIPES; i += 2)
		mprotect(base + i * PAGE, PAGE, PROT_NONE);

	const struct seen *seen = walk(base, STRIPES * PAGE);

	assert_int_equal(seen->count, STRIPES);
	for (size_t i = 1; i < STRIPES; i++) {
		assert_int_equal(seen->mappings[i].start, (uintptr_t)base + i * PAGE);
		assert_int_equal(seen->mappings[i].readable, i % 2);
	}
	munmap(base, STRIPES * PAGE);
}

CASE(each_kind_of_copy_moves_exactly_its_bytes)
{
	char source[80];

	for (size_t i = 0; i < sizeof(source); i++)
		source[i] = (char)(i + 1);
	for (enum adv_memory_kind kind = 0; kind <= ADV_MEMORY_FRAGILE; kind++) {
		for (size_t size = 1; size < sizeof(source) - 2; size++) {
			char expected[sizeof(source)] = { 0 };
			char written[sizeof(source)] = { 0 };
			char read[sizeof(source)] = { 0 };

			memcpy(expected + 1, source, size);
			assert_true(adv_memory_write(kind, written + 1, source, size));
			assert_true(adv_memory_read(kind, read + 1, source, size));
			assert_memory_equal(written, expected, sizeof(expected));
			assert_memory_equal(read, expected, sizeof(expected));
		}
	}
}

CASE(a_fragile_copy_past_the_end_of_a_file_fails_without_a_signal)
{
	char *file = map_file(NULL, 2 * PAGE, (off_t)PAGE);
	const struct adv_memory_ops *fragile = adv_memory_kinds[ADV_MEMORY_FRAGILE];
	const struct adv_atomic add = { ADV_FETCH_ADD, .value = 1 };
	char buffer[64] = { 0 };
	uint64_t old;

	assert_true(fragile->atomic(file, &add, &old));
	assert_false(fragile->atomic(file + PAGE, &add, &old));
	assert_false(fragile->write(file + PAGE - 32, buffer, sizeof(buffer)));
	assert_false(fragile->read(buffer, file + PAGE - 32, sizeof(buffer)));
	munmap(file, 2 * PAGE);
}

static bool find_bounce_buffer(const struct adv_mapping *mapping, void *found)
{
	*(bool *)found = strstr(mapping->name, "adverb-bounce");
	return !*(bool *)found;
}

static bool has_bounce_buffer(void)
{
	bool found = false;

	return adv_maps_walk(0, UINT64_MAX, find_bounce_buffer, &found) == 0 && found;
}

static bool copies_a_byte(void)
{
	char byte = 0;

	ADV_LOCKED();
	return adv_memory_write(ADV_MEMORY_FRAGILE, &byte, "a", 1) && byte == 'a';
}

CASE(a_fork_child_does_not_share_its_parents_bounce_buffer)
{
	int status;

	assert_true(copies_a_byte());
	assert_true(has_bounce_buffer());
	if (fork() == 0)
		_exit(has_bounce_buffer() || !copies_a_byte());
	wait(&status);
	assert_int_equal(status, 0);
}

#define REFUSE(call, error)                                    \
	BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_##call, 0, 1), \
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | (error))

static int restrict_the_kernel(void **state)
{
	struct sock_filter filter[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		REFUSE(ioctl, ENOTTY),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	struct sock_fprog program = { ADV_COUNT(filter), filter };

	(void)state;
	return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
	       prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_walk_tells_the_kinds_of_mapping_apart),
		cmocka_unit_test(a_walk_misses_none_of_many_mappings),
		cmocka_unit_test(each_kind_of_copy_moves_exactly_its_bytes),
		cmocka_unit_test(a_fragile_copy_past_the_end_of_a_file_fails_without_a_signal),
		cmocka_unit_test(a_fork_child_does_not_share_its_parents_bounce_buffer),
	};
	int failures = cmocka_run_group_tests_name("this kernel", tests, NULL, NULL);

	return failures +
	       cmocka_run_group_tests_name("no PROCMAP_QUERY", tests, restrict_the_kernel, NULL);
}
