/* cmocka, with the headers that it expects to follow. */
#pragma once

#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#define CASE(name) static void name(__attribute__((unused)) void **state)

#define assert_fails(call, error)                   \
	do {                                        \
		assert_int_equal((long)(call), -1); \
		assert_int_equal(errno, error);     \
	} while (0)
