/*
 * Makes allocations and system calls fail, in every thread and library of this process. Those that
 * count are the ones that ask for a resource, and each fails as it would when that has run out.
 */
#pragma once

#include <dlfcn.h>
#include <stddef.h>

#include "stress/countdown.h"

#define NEXT(function) ((__typeof__(&(function)))dlsym(RTLD_NEXT, #function))

size_t live_allocations(void);
