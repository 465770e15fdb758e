/* dlsym() and the chain of preloads, with later_preload.c loaded after adverb's library. */
#include <dlfcn.h>
#include <gnu/lib-names.h>
#include <string.h>
#include <unistd.h>

#include "unit.h"

#if defined(__x86_64__)
#define FIRST_LIBC_VERSION "GLIBC_2.2.5"
#else
#define FIRST_LIBC_VERSION "GLIBC_2.17"
#endif

static const char *home_of(const void *function)
{
	Dl_info info;

	assert_true(dladdr(function, &info));
	return basename(info.dli_fname);
}

CASE(next_is_relative_to_the_caller)
{
	void *(*later_next)(const char *, const char *) = dlsym(RTLD_DEFAULT, "later_next");

	assert_non_null(later_next);
	assert_string_equal(home_of(later_next("access", NULL)), LIBC_SO);
	assert_string_equal(home_of(later_next("access", FIRST_LIBC_VERSION)), LIBC_SO);
	assert_non_null(strstr(home_of(dlsym(RTLD_NEXT, "access")), "libadverb-device.so"));
}

CASE(later_preload_sees_the_calls_that_are_not_ours)
{
	volatile int *calls = dlsym(RTLD_DEFAULT, "later_calls");
	int before = *calls;

	assert_int_equal(access("/", F_OK), 0);
	assert_int_equal(*calls, before + 1);
	assert_int_equal(access("/dev/infiniband/uverbs0", R_OK | W_OK), 0);
	assert_int_equal(*calls, before + 1);
}

CASE(failed_lookups_keep_their_error)
{
	void *libc = dlopen(LIBC_SO, RTLD_LAZY);

	assert_null(dlsym(libc, "ibv_open_device"));
	/* The first call of a hook looks up its next definition, and must leave the error alone. */
	assert_fails(readlink("/", (char[1]){ 0 }, 1), EINVAL);
	assert_non_null(strstr(dlerror(), "ibv_open_device"));
	assert_non_null(dlsym(libc, "puts"));
	assert_null(dlerror());
	dlclose(libc);
}

int main(void)
{
	const struct CMUnitTest cases[] = {
		cmocka_unit_test(next_is_relative_to_the_caller),
		cmocka_unit_test(later_preload_sees_the_calls_that_are_not_ours),
		cmocka_unit_test(failed_lookups_keep_their_error),
	};

	return cmocka_run_group_tests(cases, NULL, NULL);
}
