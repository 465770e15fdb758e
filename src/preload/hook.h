/*
 * What the hooks on libc share. A hook tests whether the call is ours, and otherwise passes it
 * untouched to the next definition of the same name, so that later preloads see what they expect.
 */
#pragma once

#include <errno.h>
#include <sys/stat.h>

#include "preload/export.h"
#include "preload/real.h"

/* Each name that ends in 64 is hooked with the code of its plain twin. */
_Static_assert(sizeof(struct stat) == sizeof(struct stat64), "only 64-bit systems are supported");

/* Starts the definition of a hook, whether or not libc's headers declare the function. */
#define ADV_HOOK(type, name, ...)          \
	ADV_EXPORT type name(__VA_ARGS__); \
	ADV_EXPORT type name(__VA_ARGS__)

/* From a count or -errno to libc's convention. */
static inline long adv_to_libc(long result)
{
	if (result >= 0)
		return result;
	errno = (int)-result;
	return -1;
}

/* Sets errno from -errno, for the functions that fail with NULL. */
static inline void *adv_to_null(int error)
{
	errno = -error;
	return NULL;
}
