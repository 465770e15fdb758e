/*
 * Exported verbs that the device lacks. They ignore their arguments, so each is defined under its
 * symbol's name alone, whether or not the installed headers declare it. A verb whose object can
 * never exist, such as ibv_unimport_pd(), needs no definition.
 */
#include "preload/verbs.h"

#define REFUSE(type, name, feature, result)                 \
	ADV_EXPORT type refuse_##name(void) __asm__(#name); \
	type refuse_##name(void)                            \
	{                                                   \
		adv_as_errno(adv_unsupported(feature));     \
		return result;                              \
	}
/* Libraries ask this of every device on their own, so there is no mistake to explain. */
#define PROBE(name)                                        \
	ADV_EXPORT int refuse_##name(void) __asm__(#name); \
	int refuse_##name(void)                            \
	{                                                  \
		return adv_as_errno(-EOPNOTSUPP);          \
	}
#define WITH_NULL(name, feature) REFUSE(void *, name, feature, NULL)
#define WITH_ERRNO(name, feature) REFUSE(int, name, feature, EOPNOTSUPP)

WITH_NULL(ibv_import_device, "importing a context")
WITH_NULL(ibv_import_pd, "importing a PD")
WITH_NULL(ibv_import_mr, "importing a region")
WITH_NULL(ibv_import_dm, "device memory")
WITH_NULL(ibv_alloc_dmah, "DMA handles")
WITH_NULL(ibv_create_comp_cntr, "completion counters")
WITH_ERRNO(ibv_resolve_eth_l2_from_gid, "Ethernet addresses")
PROBE(_ibv_query_comp_cntr_caps)
PROBE(ibv_query_ece)
PROBE(ibv_set_ece)
