/* This program is not linked with libcuda, though the loader could find it. */
#include <dlfcn.h>

#include "base/util.h"
#include "cuda/driver.h"
#include "local/process.h"

#define CALL(library, symbol, ...) ((__typeof__(&(symbol)))dlsym(library, #symbol))(__VA_ARGS__)

/* Only an address that is not the host's makes the device look for the driver. */
static void register_nothing(void)
{
	expect_null(ibv_reg_mr(default_pd(), map_blank(PAGE) + PAGE, PAGE, ALL_RIGHTS), EFAULT);
	expect_explanation("mr-unmapped");
}

SOLO_TEST(driver_is_found_only_once_the_program_has_loaded_it)
{
	cu_context *primary;
	cu_address address;

	register_nothing();
	assert_int_equal(count_lines("/proc/self/maps", "libcuda"), 0);

	void *library = dlopen(CU_LIBRARY, RTLD_NOW | RTLD_LOCAL);

	expect(library);
	register_nothing(); /* Loaded, and not yet initialised */
	expect_ok(CALL(library, cuInit, 0));
	expect_ok(CALL(library, cuDevicePrimaryCtxRetain, &primary, 0));
	expect_ok(CALL(library, cuCtxPushCurrent_v2, primary));
	expect_ok(CALL(library, cuMemAlloc_v2, &address, MIB));
	register_buffer(default_pd(), adv_pointer(address), MIB, ALL_RIGHTS);
}
