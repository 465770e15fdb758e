/* A client that reaches libibverbs only through dlopen(), as NCCL does. */
#include <dlfcn.h>

#include "loopback.h"
#include "unit.h"

#define LENGTH (1 << 20)

CASE(moves_data)
{
	static uint8_t sent[LENGTH], received[LENGTH];
	struct ibv_mr *source = loopback_register(*state, sent, LENGTH);
	struct ibv_mr *target = loopback_register(*state, received, LENGTH);

	for (size_t i = 0; i < LENGTH; i++)
		sent[i] = i % 251;
	assert_int_equal(loopback_write(*state, source, target, 0), IBV_WC_SUCCESS);
	assert_memory_equal(received, sent, LENGTH);
	assert_int_equal(VERB(ibv_dereg_mr)(source), 0);
	assert_int_equal(VERB(ibv_dereg_mr)(target), 0);
}

CASE(current_versions_give_ours)
{
	void *library = loopback_library();

	assert_ptr_equal(dlsym(library, "ibv_open_device"), dlsym(RTLD_DEFAULT, "ibv_open_device"));
	assert_ptr_equal(dlvsym(library, "_ibv_query_gid_ex", "IBVERBS_1.11"),
			 dlsym(RTLD_DEFAULT, "_ibv_query_gid_ex"));
}

CASE(other_versions_and_helpers_stay_stock)
{
	void *library = loopback_library();
	void *old = dlvsym(library, "ibv_open_device", "IBVERBS_1.0");

	assert_non_null(old);
	assert_ptr_not_equal(old, VERB(ibv_open_device));
	assert_null(dlvsym(library, "ibv_open_device", "IBVERBS_1.8"));
	assert_string_equal(VERB(ibv_wc_status_str)(IBV_WC_SUCCESS), "success");
}

int main(void)
{
	const struct CMUnitTest cases[] = {
		cmocka_unit_test_setup_teardown(moves_data, loopback_open, loopback_close),
		cmocka_unit_test(current_versions_give_ours),
		cmocka_unit_test(other_versions_and_helpers_stay_stock),
	};

	return cmocka_run_group_tests(cases, NULL, NULL);
}
