/* Memory windows of types 1 and 2B (IBA 10.6.7). */
#pragma once

#include <sys/queue.h>

#include "device/key.h"

struct adv_mw {
	struct ibv_mw ibv;
	struct adv_key key;
	LIST_ENTRY(adv_mw) siblings; /* While it is bound */
};

/* A bind in the send queue. It names objects by key, because they may be gone by its turn. */
struct adv_bind {
	uint32_t rkey, region_lkey;
	uint32_t access;
	uint32_t window_type;
	uint64_t iova, length;
};

int adv_alloc_mw(struct ibv_pd *pd, enum ibv_mw_type type, struct ibv_mw **mw);
int adv_dealloc_mw(struct ibv_mw *mw);
void adv_mw_destroy(struct adv_mw *mw);

/* Returns false, having explained why, if the bind is not allowed. */
bool adv_mw_bind(const struct adv_bind *bind, const struct adv_accessor *who);

/* Local or remote invalidation, which only type 2 windows allow. */
ADV_NOINLINE enum adv_fault adv_mw_check_invalidate(uint32_t rkey, const struct adv_accessor *who);
ADV_NOINLINE void adv_mw_invalidate(uint32_t rkey);
