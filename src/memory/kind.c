#include "memory/kind.h"

const struct adv_memory_ops *const adv_memory_kinds[ADV_MEMORY_KINDS] = {
	[ADV_MEMORY_PLAIN] = &adv_plain_memory,	  [ADV_MEMORY_FRAGILE] = &adv_fragile_memory,
	[ADV_MEMORY_DEVDAX] = &adv_devdax_memory, [ADV_MEMORY_FSDAX] = &adv_fsdax_memory,
	[ADV_MEMORY_CUDA] = &adv_cuda_memory,
};

int adv_memory_claim_range(uint64_t start, uint64_t length, enum adv_memory_kind *kind)
{
	for (enum adv_memory_kind each = 0; each < ADV_MEMORY_KINDS; each++) {
		const struct adv_memory_ops *ops = adv_memory_kinds[each];
		int claimed = ops->claims_range ? ops->claims_range(start, length) : 0;

		if (claimed) {
			*kind = each;
			return claimed;
		}
	}
	return 0;
}

/* Later kinds are the more particular. */
static enum adv_memory_kind kind_of(const struct adv_mapping *mapping)
{
	for (enum adv_memory_kind each = ADV_MEMORY_KINDS - 1; each > ADV_MEMORY_PLAIN; each--) {
		const struct adv_memory_ops *ops = adv_memory_kinds[each];

		if (ops->claims_mapping && ops->claims_mapping(mapping))
			return each;
	}
	return ADV_MEMORY_PLAIN;
}

/* Any kind can serve plain memory, and the one for fsdax can serve any mapping. */
enum adv_memory_kind adv_memory_mix(enum adv_memory_kind one, enum adv_memory_kind other)
{
	if (one == ADV_MEMORY_PLAIN || one == other)
		return other;
	return other == ADV_MEMORY_PLAIN ? one : ADV_MEMORY_FSDAX;
}

int adv_memory_extend(enum adv_memory_kind *kind, const struct adv_mapping *mapping)
{
	enum adv_memory_kind own = kind_of(mapping);
	const struct adv_memory_ops *ops = adv_memory_kinds[own];

	*kind = adv_memory_mix(*kind, own);
	return ops->prepare ? ops->prepare(mapping) : 0;
}
