/* A stand-in for libpmem that flushes nothing, and tells a test what it was asked to. */
#include <stddef.h>

void (*pmem_spy)(const void *address, size_t size);

void pmem_persist(const void *address, size_t size);

void pmem_persist(const void *address, size_t size)
{
	pmem_spy(address, size);
}
