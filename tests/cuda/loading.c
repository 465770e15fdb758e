/* This program is not linked with libcuda, though the loader could find it. */
#include <dlfcn.h>

#include "base/util.h"
#include "cuda/driver.h"
#include "local/process.h"

#define CALL(library, symbol, ...) ((__typeof__(&(symbol)))dlsym(library, #symbol))(__VA_ARGS__)

SOLO_TEST(driver_is_found_only_once_the_program_has_loaded_it)
{
	cu_context *primary;
	cu_address address;

	make_buffer(PAGE);
	assert_null(dlerror());
	assert_int_equal(count_lines("/proc/self/maps", "libcuda"), 0);

	void *library = dlopen(CU_LIBRARY, RTLD_NOW | RTLD_LOCAL);

	expect(library);
	make_buffer(PAGE); /* Loaded, and not yet initialised */
	expect_ok(CALL(library, cuInit, 0));
	expect_ok(CALL(library, cuDevicePrimaryCtxRetain, &primary, 0));
	expect_ok(CALL(library, cuCtxPushCurrent_v2, primary));
	expect_ok(CALL(library, cuMemAlloc_v2, &address, MIB));
	register_buffer(default_pd(), adv_pointer(address), MIB, ALL_RIGHTS);
}
