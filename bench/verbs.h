/* For the benchmark programs that use the device. */
#pragma once

#include <infiniband/verbs.h>

#include "program.h"

static inline struct ibv_pd *open_pd(void)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_context *context;
	struct ibv_pd *pd;

	if (!devices || !devices[0])
		errx(EXIT_FAILURE, "no RDMA device; use `adverb run`");
	context = ibv_open_device(devices[0]);
	REQUIRE(context);
	ibv_free_device_list(devices);
	pd = ibv_alloc_pd(context);
	REQUIRE(pd);
	return pd;
}
