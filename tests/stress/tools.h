/* What the trials of `adverb cp` and `adverb nfs-gateway` share. */
#pragma once

#include <poll.h>

#include "stress/countdown.h"

/* Runs the tool once and judges what it did. Returns whether it met an error. */
typedef bool tool_trial(void);

/* Runs @trial with no failure, and then with each call of its victim failing. */
void fail_each_call_of(tool_trial *trial);

/* Whether the next `adverb` that this process starts is the victim. */
void choose_victim(bool is_next);

/* The same for one that a shell starts: words to put before the command. */
#define AS_VICTIM COUNTDOWN_VARIABLE "=" COUNTDOWN_FILE " LD_PRELOAD=" INJECTOR_LINK " "
#define COUNTDOWN_FILE "countdown"
#define INJECTOR_LINK "./injector.so" /* LD_PRELOAD cannot hold every path. */

/* poll(2) for ever. A lasting shortage ends once it has brought everything to a halt. */
void await_events(struct pollfd *fds, size_t count);

/* Once the victim has reported an error: @said must name the one that it was given. */
void expect_cause(const char *said);
