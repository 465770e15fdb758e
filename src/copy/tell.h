/* How the working parts of an end reach the user: sentences, and running counts. */
#pragma once

#include <stdatomic.h>

#include "base/sys.h"

enum adv_cp_count {
	ADV_CP_EXPECTED, /* The sources' sizes, if anyone wants to know in advance */
	ADV_CP_SENT,	 /* Bytes that crossed the link */
	ADV_CP_REUSED,	 /* Bytes that the target had, and that were checked */
	ADV_CP_HOLES,	 /* Bytes that needed no sending */
	ADV_CP_FILES,
	ADV_CP_DIRECTORIES,
	ADV_CP_LINKS,
	ADV_CP_SKIPPED,
	ADV_CP_COUNTS
};

extern _Atomic uint64_t adv_cp_counts[ADV_CP_COUNTS];

static inline void adv_cp_count(enum adv_cp_count count, uint64_t more)
{
	atomic_fetch_add_explicit(&adv_cp_counts[count], more, memory_order_relaxed);
}

/* Where the sentences go. Set once, before anything is told. */
extern void (*adv_cp_listener)(bool is_problem, const char *sentence);

/* Reports what makes the copy fail, and returns false. Both of these take %m. */
ADV_PRINTF(1, 2) bool adv_cp_fail(const char *format, ...);
ADV_PRINTF(1, 2) void adv_cp_remark(const char *format, ...);

/* Ends the process. An end may die at any moment without harm, so this needs no unwinding. */
_Noreturn ADV_PRINTF(1, 2) void adv_cp_abort(const char *format, ...);

/* Returns what an allocator returned, unless that is NULL. */
__attribute__((returns_nonnull)) void *adv_cp_allocated(void *memory);

/*
 * For a call whose failure is an answer, such as "there is no such file". Returns @succeeded, but
 * ends the process if errno says that memory or descriptors have run out, which answers nothing.
 */
static inline bool adv_cp_answered(bool succeeded)
{
	if (!succeeded && adv_is_shortage(-errno))
		adv_cp_abort("the copy cannot go on: %m");
	return succeeded;
}

/* The two texts as one, which the caller frees. */
char *adv_cp_join(const char *first, const char *second);
