#include "memory/kind.h"

const struct adv_memory_ops *const adv_memory_kinds[ADV_MEMORY_KINDS] = {
	[ADV_MEMORY_PLAIN] = &adv_plain_memory,
	[ADV_MEMORY_FRAGILE] = &adv_fragile_memory,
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

/* Of the kinds that claim mappings, each can also do the work of those before it. */
enum adv_memory_kind adv_memory_extend(enum adv_memory_kind kind, const struct adv_mapping *mapping)
{
	for (enum adv_memory_kind each = ADV_MEMORY_KINDS - 1; each > kind; each--) {
		const struct adv_memory_ops *ops = adv_memory_kinds[each];

		if (ops->claims_mapping && ops->claims_mapping(mapping))
			return each;
	}
	return kind;
}
