/* The kernel's Soft-RoCE, which pins what it registers as a NIC's driver does. */
#include "interop/pmem.h"

SOLO_TEST(fsdax_is_refused_and_devdax_is_not)
{
	register_buffer(default_pd(), map_devdax(NULL), SIZE, ALL_RIGHTS);
	expect_null(ibv_reg_mr(default_pd(), map_fsdax(NULL), SIZE, ALL_RIGHTS), EOPNOTSUPP);
}
