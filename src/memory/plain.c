/* Memory that cannot fault. The device's hot paths use the inline forms in kind.h. */
#include "memory/kind.h"

static bool plain_read(void *to, const void *from, size_t size)
{
	return adv_memory_read(ADV_MEMORY_PLAIN, to, from, size);
}

static bool plain_write(void *to, const void *from, size_t size)
{
	return adv_memory_write(ADV_MEMORY_PLAIN, to, from, size);
}

static bool plain_atomic(void *address, const struct adv_atomic *atomic, uint64_t *old)
{
	_Atomic uint64_t *word = address;

	*old = atomic->compare;
	if (atomic->operation == ADV_COMPARE_SWAP)
		atomic_compare_exchange_strong(word, old, atomic->value);
	else if (atomic->operation == ADV_FETCH_ADD)
		*old = atomic_fetch_add(word, atomic->value);
	else
		*old = atomic_exchange(word, atomic->value);
	return true;
}

const struct adv_memory_ops adv_plain_memory = {
	.read = plain_read,
	.write = plain_write,
	.atomic = plain_atomic,
	.direct_read = true,
	.direct_write = true,
};
