/*
 * Fails each call of a tool in turn: once, and then from that call on. The victim is the program
 * as users run it, with failing.c preloaded. ADVERB_SHORTAGE_STRIDE is as in shortage.c (11).
 */
#include "stress/tools.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "support/test.h"

#define MOMENT_MS 20
#define HANG_MS 50000

void choose_victim(bool is_next)
{
	expect_ok(is_next ? setenv("LD_PRELOAD", INJECTOR_LINK, true) : unsetenv("LD_PRELOAD"));
	expect_ok(is_next ? setenv(COUNTDOWN_VARIABLE, COUNTDOWN_FILE, true)
			  : unsetenv(COUNTDOWN_VARIABLE));
}

static const char *failed_call(void)
{
	return countdown->has_failed ? countdown->name : "nothing";
}

void await_events(struct pollfd *fds, size_t count)
{
	for (unsigned waited_ms = 0; poll(fds, count, MOMENT_MS) <= 0; waited_ms += MOMENT_MS) {
		relieve_shortage();
		if (waited_ms > HANG_MS)
			fail_test("it hangs after a failure of %s", failed_call());
	}
}

void expect_cause(const char *said)
{
	for (int error = 1; error < (int)COUNT(countdown->gave); error++)
		if (countdown->gave[error] && strstr(said, strerror(error)))
			return;
	/* pthread_create() has only EAGAIN for an allocation of its own. */
	if (!countdown->gave[ENOMEM] ||
	    !(strcasestr(said, "memory") || strstr(said, strerror(EAGAIN))))
		fail_test("after a failure of %s, it says only:\n%s", failed_call(), said);
}

void fail_each_call_of(tool_trial *trial)
{
	unsigned stride = (unsigned)number_from_environment("ADVERB_SHORTAGE_STRIDE", 11);
	unsigned trials = 0, noticed = 0;

	allow_explanations();
	expect(symlink(INJECTOR, INJECTOR_LINK) == 0 || errno == EEXIST);
	countdown = map_countdown(COUNTDOWN_FILE);
	expect(countdown);
	fail_call(INT32_MAX, false);
	expect(!trial());
	for (int lasting = 0; lasting <= 1; lasting++) {
		for (unsigned nth = 1 + random_below(stride);; nth += stride) {
			trying("call %u%s", nth, lasting ? " and on" : "");
			fail_call(nth, lasting);
			noticed += trial();
			if (!stop_failing())
				break;
			trials++;
		}
	}
	printf("%u trials, %u of them with an error\n", trials, noticed);
	expect(noticed > 0);
}
