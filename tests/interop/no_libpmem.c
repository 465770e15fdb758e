/* A machine that has persistent memory, but not libpmem. */
#include "interop/pmem.h"

SOLO_TEST(only_devdax_is_refused)
{
	register_buffer(default_pd(), map_fsdax(NULL), SIZE, DURABLE_RIGHTS);
	expect_null(ibv_reg_mr(default_pd(), map_devdax(NULL), SIZE, ALL_RIGHTS), EOPNOTSUPP);
	expect_explanation("no-libpmem");
}
