/* What the tests of the local link ask of the operating system. */
#pragma once

#include "support/work.h"

/* Whether this end may copy to and from the other's memory. Both ends call it. */
bool has_direct_path(void);

/* From now on process_vm_readv() and process_vm_writev() fail with @error in every thread. */
void forbid_direct_copies(int error);

/* Returns a seccomp listener for two system calls, in this thread and those that it starts. */
int intercept_calls(unsigned one, unsigned other);

/*
 * Both ends call this, and the requester goes on to write to the responder's @target. The responder
 * returns once the requester has stopped at the worst moment: on the direct path, that is with its
 * checks passed and the system call that copies not yet made.
 */
void catch_writer_in_the_act(struct buffer target, uint64_t seed);

/* Runs @function in a fork child, which exits with status 0 if it returns. */
pid_t fork_child(void (*function)(void *), void *argument);
void expect_clean_exit(pid_t child);

size_t count_descriptors(void);

/* Lines of the /proc file @path that contain @text. */
size_t count_lines(const char *path, const char *text);

/* The sum of the numbers after "@field:" in the files that match @pattern. */
uint64_t sum_field(const char *pattern, const char *field);

/* Keeps WRITEs of @length bytes going to the peer until one fails, and returns its status. */
enum ibv_wc_status write_until_failure(struct rig rig, size_t length);
