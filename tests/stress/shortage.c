/*
 * Fails each call of each set-up path in turn: once, and then from that call on. One of the two
 * processes must get an error or both must finish, a new attempt must succeed, and the victim
 * must then hold no more than one in which nothing failed.
 *
 * Each trial has a new victim, since much is set up only once in a process. Its partner stays.
 *
 *     ADVERB_SHORTAGE_STRIDE   fail only every so many calls, from one that the seed picks (17)
 */
#include "stress/shortage.h"

#include <dlfcn.h>
#include <malloc.h>
#include <poll.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "stress/census.h"
#include "stress/failing.h"

#define HANG_MS 50000
#define MOMENT_MS 3
#define RETRY_MS 20000
#define FIRST_PORT 10000
#define PORTS 20000

enum role {
	VICTIM,
	PARTNER,
};

static struct stage {
	set_up_path *path;
	struct part part; /* The victim's */
	unsigned nth;	  /* 0 for the trial in which nothing fails */
	bool lasting;

	sem_t begun, ended;
	int bells[2];
	atomic_uint steps[2];
	atomic_bool failed[2];
	char offers[2][64];

	char failed_call[CALL_NAME_SIZE]; /* Or empty */
	bool was_noticed;
	struct census clean;
} * stage;

static enum role role;
static pid_t partner;
static uint64_t begun_ms;

static void keep_patience(const char *what)
{
	if (now_ms() - begun_ms > HANG_MS)
		fail_test("the %s %s, after a failure of %s", role ? "partner" : "victim", what,
			  stop_failing()
				  ?: *stage->failed_call ? stage->failed_call
							 : "nothing");
}

bool wait_on(int fd)
{
	struct pollfd fds[] = { { stage->bells[role], POLLIN }, { fd, POLLIN } };

	poll(fds, COUNT(fds), MOMENT_MS);
	if (fds[0].revents)
		eventfd_read(fds[0].fd, &(eventfd_t){ 0 });
	relieve_shortage(); /* Nothing is promised while it lasts, except to do no harm. */
	keep_patience("hangs");
	return !stage->failed[!role];
}

void step_forward(void)
{
	stage->steps[role]++;
	eventfd_write(stage->bells[!role], 1);
}

bool other_has_caught_up(void)
{
	return stage->steps[!role] >= stage->steps[role];
}

bool meet_other(void)
{
	step_forward();
	while (!other_has_caught_up())
		if (!wait_on(-1))
			return false;
	return true;
}

bool trade(void *bytes, size_t size)
{
	expect(size <= sizeof(stage->offers[role]));
	memcpy(stage->offers[role], bytes, size);
	return meet_other() && memcpy(bytes, stage->offers[!role], size);
}

static void take_part(void)
{
	struct part part = stage->part;

	part.is_active ^= role == PARTNER;
	begun_ms = now_ms();
	stage->failed[role] = !stage->path(&part);
	eventfd_write(stage->bells[!role], 1);
}

static void be_partner(void *unused)
{
	(void)unused;
	role = PARTNER;
	join_link(stage->part.link, PARTNER);
	for (;;) {
		expect_ok(sem_wait(&stage->begun));
		take_part();
		expect_ok(sem_post(&stage->ended));
	}
}

static bool attempt_with_partner(unsigned nth)
{
	stage->steps[VICTIM] = stage->steps[PARTNER] = 0;
	stage->failed[VICTIM] = stage->failed[PARTNER] = false;
	stage->part.port = FIRST_PORT + (stage->part.port + 1) % PORTS;
	expect_ok(sem_post(&stage->begun));
	if (nth)
		fail_call(nth, stage->lasting);
	take_part();
	if (nth)
		snprintf(stage->failed_call, CALL_NAME_SIZE, "%s", stop_failing() ?: "");
	expect_ok(sem_wait(&stage->ended));
	return !stage->failed[VICTIM] && !stage->failed[PARTNER];
}

/*
 * When a registration fails, libadverb reads the mappings and tries an on-demand region. What those
 * need is opened once and kept, and so is left out.
 */
static struct census holdings(size_t inherited)
{
	struct census census = take_census();

	census.descriptors -= count_descriptors_of("/memfd:adverb-bounce*") > 0;
	census.descriptors -= count_descriptors_of("/proc/*/maps") > 1;
	census.mapped -= bytes_mapped_from("adverb-bounce");
	while (dlerror()) /* The text of a vain look for libcuda stays until the next call. */
		continue;
	census.heap = live_allocations() - inherited;
	return census;
}

static void await_parents_sleep(void *unused)
{
	(void)unused;
	await_sleep(getppid());
}

/* An attempt can end before the engine has read the partner's hello, and mapped its directory. */
static void let_engines_finish(void)
{
	await_sleep(partner);
	linger();
	expect_clean_exit(fork_child(await_parents_sleep, NULL));
}

static void be_victim(void *unused)
{
	size_t inherited = live_allocations();
	struct census now;

	(void)unused;
	alarm(2 * HANG_MS / 1000); /* For a call that never returns */
	join_link(stage->part.link, VICTIM);
	*stage->failed_call = '\0';
	stage->was_noticed = !attempt_with_partner(stage->nth);
	expect(*stage->failed_call || !stage->was_noticed);
	/* An engine may not yet have seen that the first attempt's connection was hung up. */
	for (uint64_t since_ms = now_ms(); !attempt_with_partner(0); linger())
		if (now_ms() - since_ms > RETRY_MS || !*stage->failed_call)
			fail_test("after a failure of %s, the %s fails again", stage->failed_call,
				  stage->failed[VICTIM] ? "victim" : "partner");
	if (!stage->nth) {
		let_engines_finish();
		stage->clean = holdings(inherited);
	}
	while (!census_is_within(now = holdings(inherited), stage->clean, 0)) {
		if (now_ms() - begun_ms > HANG_MS)
			fail_test("a failure of %s leaves " CENSUS_FORMAT ", not " CENSUS_FORMAT,
				  stage->failed_call, CENSUS_VALUES(now),
				  CENSUS_VALUES(stage->clean));
		sleep_ms(1);
	}
}

static void run_trial(unsigned nth, bool lasting)
{
	stage->nth = nth;
	stage->lasting = lasting;
	trying("%s, the %s side, call %u%s", link_name(stage->part.link),
	       stage->part.is_active ? "active" : "passive", nth, lasting ? " and on" : "");
	expect_clean_exit(fork_child(be_victim, NULL));
}

static void fail_each_call(bool is_active)
{
	unsigned stride = (unsigned)number_from_environment("ADVERB_SHORTAGE_STRIDE", 17);
	unsigned trials = 0, noticed = 0;

	stage->part.is_active = is_active;
	stage->part.passive_side = is_active ? PARTNER : VICTIM;
	run_trial(0, false);
	for (int lasting = 0; lasting <= 1; lasting++) {
		unsigned nth = 1 + random_below(stride);

		for (run_trial(nth, lasting); *stage->failed_call;
		     run_trial(nth += stride, lasting)) {
			trials++;
			noticed += stage->was_noticed;
		}
	}
	printf("%s, %s: %u trials, %u of them with an error\n", link_name(stage->part.link),
	       is_active ? "active" : "passive", trials, noticed);
	expect(noticed > 0);
}

static void try_path(set_up_path *path, enum link link)
{
	allow_explanations();
	expect_ok(setenv("ADVERB_SILENCE", "*", 0));
	prepare_census();
	mallopt(M_PERTURB, 0xa5);
	stage = shared_memory(sizeof(*stage));
	*stage = (struct stage){ path, { link }, .bells = { eventfd(0, 0), eventfd(0, 0) } };
	expect_ok(sem_init(&stage->begun, true, 0) || sem_init(&stage->ended, true, 0));
	partner = fork_child(be_partner, NULL);
	fail_each_call(true);
	if (path != make_objects)
		fail_each_call(false);
	end_child(partner);
}

#define TRY(path, link)               \
	SOLO_TEST(path##_##link)      \
	{                             \
		try_path(path, link); \
	}

TRY(make_objects, LINK_DIRECT)
TRY(make_objects, LINK_ROCE)
TRY(connect_by_hand, LINK_DIRECT)
TRY(connect_by_hand, LINK_RING)
TRY(connect_by_hand, LINK_ROCE)
TRY(connect_by_rdma_cm, LINK_DIRECT)
TRY(connect_by_rdma_cm, LINK_ROCE)
TRY(connect_by_rdma_cm, LINK_IWARP)
TRY(use_library_on_rc, LINK_DIRECT)
TRY(use_library_on_ud, LINK_DIRECT)
TRY(call_by_rpc, LINK_DIRECT)
