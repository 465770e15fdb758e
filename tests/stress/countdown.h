/* Decides which call fails. Only a process that has failing.c in it ever asks. */
#pragma once

#include <errno.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/types.h>

#define CALL_NAME_SIZE 24

/* Names the file that holds a countdown, for a victim that is another program. */
#define COUNTDOWN_VARIABLE "FAILING_COUNTDOWN"

struct countdown {
	atomic_bool armed, lasts, has_failed;
	atomic_int calls_left;
	_Atomic pid_t victim;	   /* Of one in a file: the first to take it up */
	char name[CALL_NAME_SIZE]; /* Of the first call that failed */
	bool gave[EHWPOISON];	   /* By errno */
};

/* This process's own, unless it is set to one in a file. */
extern struct countdown *countdown;

/* Returns the one in the file at @path, which it makes if need be; or NULL. */
struct countdown *map_countdown(const char *path);

/* The @nth call from now on fails; if @lasting, so do all after it. */
void fail_call(unsigned nth, bool lasting);

/* Ends a lasting shortage, if it has begun. */
void relieve_shortage(void);

/* Returns the name of the first call that failed, or NULL. */
const char *stop_failing(void);

/* Counts a call, and sets errno if it is to fail. */
bool fails(const char *name, int error);
bool allocation_fails(const char *name, const void *caller);
