/*
 * The receiver, given records directly: by a sender that lies, and on a disk that fails or a
 * process that dies at each step in turn. The linker puts the __wrap_ functions in place of libc's.
 */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "copy/names.h"
#include "copy/partial.h"
#include "copy/receiver.h"
#include "copy/tell.h"
#include "guest/unit.h"

static struct adv_cp_job job;
static struct adv_cp_receiver *receiver;
static enum adv_cp_step step;
static char problem[4096];

/* A letter for each call: w for a write, s and S for fsync() and syncfs(), r for a rename. */
static char calls[64];
static size_t call_count, fatal_call;
static bool dies, skips_syncs;

static bool goes_through(char letter)
{
	if (call_count < sizeof(calls) - 1)
		calls[call_count] = letter;
	if (++call_count != fatal_call)
		return true;
	if (dies)
		raise(SIGKILL);
	errno = EIO;
	return false;
}

/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define WRAP(type, name, letter, parameters, arguments)                                   \
	__typeof__(name) __real_##name, __wrap_##name;                                    \
	type __wrap_##name parameters                                                     \
	{                                                                                 \
		if (!goes_through(letter))                                                \
			return -1;                                                        \
		return skips_syncs && strchr("sS", letter) ? 0 : __real_##name arguments; \
	}
/* NOLINTEND(bugprone-macro-parentheses) */

WRAP(int, fsync, 's', (int fd), (fd))
WRAP(int, syncfs, 'S', (int fd), (fd))
WRAP(int, renameat, 'r', (int a, const char *from, int b, const char *to), (a, from, b, to))
WRAP(ssize_t, pwrite, 'w', (int fd, const void *bytes, size_t n, off_t at), (fd, bytes, n, at))

static void listen_in(bool is_problem, const char *sentence)
{
	if (is_problem)
		snprintf(problem, sizeof(problem), "%s", sentence);
}

static void give(enum adv_cp_record_type type, uint64_t value, const void *payload, size_t length)
{
	struct adv_cp_record record = { type, (uint32_t)length, value };
	uint64_t answer;

	if (step != ADV_CP_FAILED && step != ADV_CP_DONE)
		step = adv_cp_receiver_take(receiver, &record, payload, &answer);
}

/* As in: adverb cp -r host:SOURCE TARGET */
static void begin(const char *source, const char *target)
{
	static char *sources[1];

	sources[0] = (char *)source;
	job = (struct adv_cp_job){ { .recursive = true, .expands = true },
				   { sources, 1 },
				   (char *)target };
	receiver = adv_cp_receiver_new(&job);
	step = ADV_CP_GO_ON;
	problem[0] = '\0';
	memset(calls, 0, sizeof(calls));
	call_count = 0;
	give(ADV_CP_BEGIN, 1, NULL, 0);
}

static bool finish(void)
{
	give(ADV_CP_END, 0, NULL, 0);
	adv_cp_receiver_free(receiver);
	assert_true(step != ADV_CP_FAILED || problem[0]);
	return step == ADV_CP_DONE && !problem[0];
}

static void enter(mode_t type, const char *name)
{
	struct {
		struct adv_cp_entry entry;
		char name[2 * NAME_MAX];
	} payload = { { .mode = type | 0755 } };

	snprintf(payload.name, sizeof(payload.name), "%s", name);
	give(ADV_CP_ENTRY, 0, &payload, sizeof(payload.entry) + strlen(name));
}

static void whole(mode_t type, const char *name, const char *contents)
{
	enter(type, name);
	give(ADV_CP_DATA, 0, contents, strlen(contents));
	give(ADV_CP_END, strlen(contents), NULL, 0);
}

static void leave(void)
{
	give(ADV_CP_END, 0, NULL, 0);
}

static void write_file(const char *path, const char *contents)
{
	FILE *file = fopen(path, "w");

	assert_non_null(file);
	fputs(contents, file);
	fclose(file);
}

static bool holds(const char *path, const char *contents)
{
	char found[64] = "";
	int fd = open(path, O_RDONLY);

	if (fd < 0)
		return false;
	assert_true(read(fd, found, sizeof(found) - 1) >= 0);
	close(fd);
	return strcmp(found, contents) == 0;
}

static size_t count_entries(const char *path)
{
	struct adv_cp_listing listing;
	int fd = open(path, O_RDONLY);

	assert_true(adv_cp_list(fd, ".", &listing));
	adv_cp_listing_destroy(&listing);
	close(fd);
	return listing.count;
}

static struct stat outside_before[3];
static const char *const outside[] = { "world", "world/outside", "world/outside/victim" };

/* world/target is what the user names. Nothing else in the world may change. */
static int make_world(__attribute__((unused)) void **state)
{
	assert_true(adv_cp_remove(AT_FDCWD, "world"));
	assert_int_equal(mkdir("world", 0700) | mkdir("world/target", 0700) |
				 mkdir("world/outside", 0700),
			 0);
	write_file("world/outside/victim", "safe");
	for (size_t i = 0; i < ADV_COUNT(outside); i++)
		assert_int_equal(stat(outside[i], &outside_before[i]), 0);
	fatal_call = 0;
	return 0;
}

static void expect_world_untouched(void)
{
	for (size_t i = 0; i < ADV_COUNT(outside); i++) {
		struct stat now;

		assert_int_equal(stat(outside[i], &now), 0);
		assert_int_equal(now.st_mode, outside_before[i].st_mode);
		assert_memory_equal(&now.st_mtim, &outside_before[i].st_mtim, sizeof(now.st_mtim));
	}
	assert_true(holds("world/outside/victim", "safe"));
	assert_int_equal(count_entries("world") + count_entries("world/outside"), 3);
}

static void expect_refusal(const char *words)
{
	assert_false(finish());
	if (!strstr(problem, words))
		fail_msg("no \"%s\" in: %s", words, problem);
	expect_world_untouched();
}

static const char *const bad_names[] = {
	"..", "../outside", "../outside/victim", "../../outside/victim", "a/b",
	"",   ".",	    ".a.adverb-part"
};

CASE(names_stay_inside)
{
	for (size_t i = 0; i < ADV_COUNT(bad_names); i++) {
		begin("*", "world/target");
		whole(S_IFREG, bad_names[i], "evil");
		expect_refusal("not to be trusted");
		begin("tree", "world/target");
		enter(S_IFDIR, "tree");
		enter(S_IFDIR, bad_names[i]);
		expect_refusal("not to be trusted");
	}
}

CASE(links_are_never_followed)
{
	assert_int_equal(mkdir("world/target/tree", 0700), 0);
	begin("tree", "world/target");
	enter(S_IFDIR, "tree");
	whole(S_IFLNK, "file", "../../outside/victim");
	whole(S_IFREG, "file", "evil");
	whole(S_IFLNK, "way", "../../outside");
	enter(S_IFDIR, "way");
	whole(S_IFREG, "victim", "evil");
	expect_refusal("is a symbolic link");
	assert_true(holds("world/target/tree/file", "evil"));

	begin("tree", "world/target/new");
	enter(S_IFDIR, "tree");
	whole(S_IFLNK, "file", "../../outside/victim");
	whole(S_IFREG, "file", "evil");
	expect_refusal("File exists");
}

CASE(only_what_was_asked_for_arrives)
{
	begin("notes", "world/target");
	whole(S_IFREG, ".bashrc", "evil");
	expect_refusal("not asked for");
	begin("*", "world/target");
	whole(S_IFREG, ".bashrc", "evil");
	expect_refusal("not asked for");
	begin("notes", "world/target/new");
	whole(S_IFLNK, "notes", "../outside");
	expect_refusal("more than the target can hold");
	begin("notes", "world/target");
	job.plan.recursive = false;
	enter(S_IFDIR, "notes");
	expect_refusal("without -r");
	assert_int_equal(count_entries("world/target"), 0);
}

static unsigned seed = 1;

static uint64_t pick(const uint64_t choices[], size_t count)
{
	return choices[(size_t)rand_r(&seed) % count];
}

static void give_anything(void)
{
	static const char *const names[] = { "a", "b", "victim", "outside" };
	static const char *const links[] = { "..", "../outside", "../../outside/victim", "." };
	static const uint64_t offsets[] = { 0, 0, 4, 4095, 70000, INT64_MAX, UINT64_MAX };
	const char *name = names[rand_r(&seed) % 4];
	uint64_t offset = pick(offsets, ADV_COUNT(offsets));
	struct adv_cp_check check = { pick(offsets, ADV_COUNT(offsets)) };
	int choice = rand_r(&seed) % 20;

	if (choice < 5)
		enter(S_IFDIR, name);
	else if (choice < 10)
		whole(S_IFLNK, name, links[rand_r(&seed) % 4]);
	else if (choice < 13)
		whole(S_IFREG, name, "evil");
	else if (choice < 15)
		leave();
	else if (choice < 16)
		enter((mode_t)(rand_r(&seed) & S_IFMT), bad_names[rand_r(&seed) % 8]);
	else
		enter(S_IFREG, name);
	while (choice >= 16 && rand_r(&seed) % 3)
		give(rand_r(&seed) % (ADV_CP_ABANDON + 2), offset, &check,
		     rand_r(&seed) % 4 ? sizeof(check) : 3);
}

/* Each run meets what the earlier ones have planted. */
CASE(random_senders_stay_inside)
{
	size_t descriptors = count_entries("/proc/self/fd"), accepted = 0;

	skips_syncs = true;
	for (int run = 0; run < 1000; run++) {
		if (run % 20 == 0)
			make_world(NULL);
		begin("*", "world/target");
		for (; step == ADV_CP_GO_ON || step == ADV_CP_REPLY; accepted++)
			give_anything();
		finish();
		expect_world_untouched();
	}
	skips_syncs = false;
	assert_true(accepted > 2000);
	assert_int_equal(count_entries("/proc/self/fd"), descriptors);
}

/* Replaces a file, and makes a directory. */
static bool copy_both(void)
{
	begin("*", "world/target");
	whole(S_IFREG, "file", "new");
	enter(S_IFDIR, "tree");
	whole(S_IFREG, "a", "first");
	whole(S_IFREG, "b", "second");
	leave();
	return finish();
}

static bool tree_is_whole(void)
{
	return holds("world/target/tree/a", "first") && holds("world/target/tree/b", "second");
}

CASE(names_come_between_two_syncs)
{
	assert_true(copy_both());
	assert_string_equal(calls, "wwwsSrrsss");
}

static void interrupt_copy(size_t call)
{
	int status;

	fatal_call = call;
	if (!dies) {
		assert_false(copy_both());
		assert_non_null(strstr(problem, "Input/output error"));
		return;
	}

	pid_t child = fork();

	if (child == 0)
		_exit(copy_both());
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, SIGKILL);
}

CASE(no_step_leaves_half_a_file)
{
	assert_true(copy_both());

	size_t steps = call_count;

	for (size_t i = 0; i < 2 * steps; i++) {
		make_world(NULL);
		write_file("world/target/file", "the old one");
		dies = i >= steps;
		interrupt_copy(i % steps + 1);
		assert_true(holds("world/target/file", "the old one") ||
			    holds("world/target/file", "new"));
		assert_true(access("world/target/tree", F_OK) != 0 || tree_is_whole());
		fatal_call = 0;
		assert_true(copy_both());
		assert_true(holds("world/target/file", "new") && tree_is_whole());
		assert_int_equal(count_entries("world/target"), 2);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup(names_stay_inside, make_world),
		cmocka_unit_test_setup(links_are_never_followed, make_world),
		cmocka_unit_test_setup(only_what_was_asked_for_arrives, make_world),
		cmocka_unit_test_setup(random_senders_stay_inside, make_world),
		cmocka_unit_test_setup(names_come_between_two_syncs, make_world),
		cmocka_unit_test_setup(no_step_leaves_half_a_file, make_world),
	};

	signal(SIGXFSZ, SIG_IGN);
	adv_cp_listener = listen_in;
	return cmocka_run_group_tests(tests, NULL, NULL);
}
