/*
 * Copies to and from GPU memory. Each has finished when it returns, so taking access away needs
 * nothing from the GPU. Host data passes through pinned staging, in slices, so that the CPU copies
 * one while the GPU copies another; the driver may make a pageable copy wait for a kernel.
 */
#include "memory/cuda.h"

#include "explain/explain.h"
#include "memory/cuda_driver.h"

static bool is_staging(const struct adv_gpu *gpu, const void *address)
{
	return (uintptr_t)address - (uintptr_t)gpu->staging < ADV_STAGING_SIZE;
}

/* Not by cuMemcpyAsync(), which would take an address that has just been freed for the host's. */
static cu_result enqueue(const struct adv_gpu *gpu, void *to, const void *from, size_t size)
{
	if (!size)
		return CU_SUCCESS;
	if (is_staging(gpu, to))
		return adv_cu.cuMemcpyDtoHAsync_v2(to, (uintptr_t)from, size, gpu->stream);
	if (is_staging(gpu, from))
		return adv_cu.cuMemcpyHtoDAsync_v2((uintptr_t)to, from, size, gpu->stream);
	return adv_cu.cuMemcpyDtoDAsync_v2((uintptr_t)to, (uintptr_t)from, size, gpu->stream);
}

/* The bytes of one copy arrive in any order, and the copies of one stream in theirs. */
static cu_result enqueue_tail_last(const struct adv_gpu *gpu, char *to, const char *from,
				   size_t size, size_t tail)
{
	size_t body = size - tail;

	return enqueue(gpu, to, from, body) ?: enqueue(gpu, to + body, from + body, tail);
}

/* Waits even after a failure, for what was queued before it. */
static cu_result finish(const struct adv_gpu *gpu, cu_result result)
{
	cu_result waited = adv_cu.cuStreamSynchronize(gpu->stream);

	return result ?: waited;
}

static cu_result stage_out(const struct adv_gpu *gpu, char *to, const char *from, size_t size)
{
	size_t last = (size - 1) / ADV_STAGING_SLICE;
	size_t last_at = last * ADV_STAGING_SLICE;
	cu_result result = CU_SUCCESS;

	for (size_t i = 0, at = 0; i < last && !result; i++, at += ADV_STAGING_SLICE)
		result = enqueue(gpu, gpu->staging + at, from + at, ADV_STAGING_SLICE)
				 ?: adv_cu.cuEventRecord(gpu->arrived[i], gpu->stream);
	if (!result)
		result = enqueue(gpu, gpu->staging + last_at, from + last_at, size - last_at);
	for (size_t i = 0, at = 0; i < last && !result; i++, at += ADV_STAGING_SLICE) {
		result = adv_cu.cuEventSynchronize(gpu->arrived[i]);
		memcpy(to + at, gpu->staging + at, ADV_STAGING_SLICE);
	}
	result = finish(gpu, result);
	if (!result)
		memcpy(to + last_at, gpu->staging + last_at, size - last_at);
	return result;
}

static cu_result download(const struct adv_gpu *gpu, char *to, const char *from, size_t size)
{
	cu_result result = CU_SUCCESS;

	for (size_t at = 0; at < size && !result; at += ADV_STAGING_SIZE)
		result = stage_out(gpu, to + at, from + at, ADV_MIN(size - at, ADV_STAGING_SIZE));
	return result;
}

static cu_result upload(const struct adv_gpu *gpu, char *to, const char *from, size_t size)
{
	cu_result result = CU_SUCCESS;

	for (size_t at = 0, staged = 0; at < size && !result;) {
		size_t left = size - at;
		bool last = left <= ADV_STAGING_SLICE;
		size_t slice = last ? left : ADV_MIN(left - ADV_TAIL_SIZE, ADV_STAGING_SLICE);

		if (staged + slice > ADV_STAGING_SIZE) {
			result = finish(gpu, result);
			staged = 0;
			continue;
		}
		memcpy(gpu->staging + staged, from + at, slice);
		result = enqueue_tail_last(gpu, to + at, gpu->staging + staged, slice,
					   last ? ADV_MIN(slice, ADV_TAIL_SIZE) : 0);
		at += slice;
		staged += slice;
	}
	return finish(gpu, result);
}

static bool leave(struct adv_cuda_visit *visit, cu_result result, const void *address, size_t size)
{
	adv_cuda_leave(visit);
	if (result)
		adv_explain(ADV_WHY_CUDA,
			    "the driver gave %s for %zu B of GPU memory at %p. Check that the "
			    "memory is accessible, and that no kernel has failed.",
			    adv_cuda_error_name(result), size, address);
	return !result;
}

static bool read_gpu(void *to, const void *from, size_t size)
{
	bool stays_on_gpu = adv_cuda_is_tracked(to);
	struct adv_cuda_visit visit;
	cu_result result = adv_cuda_enter(&visit, (uintptr_t)from);

	if (!result)
		result = stays_on_gpu ? finish(visit.gpu, enqueue(visit.gpu, to, from, size))
				      : download(visit.gpu, to, from, size);
	return leave(&visit, result, from, size);
}

static bool write_gpu(void *to, const void *from, size_t size)
{
	bool stays_on_gpu = adv_cuda_is_tracked(from);
	struct adv_cuda_visit visit;
	cu_result result = adv_cuda_enter(&visit, (uintptr_t)to);

	if (!result && stays_on_gpu)
		result = finish(visit.gpu, enqueue_tail_last(visit.gpu, to, from, size,
							     ADV_MIN(size, ADV_TAIL_SIZE)));
	else if (!result)
		result = upload(visit.gpu, to, from, size);
	return leave(&visit, result, to, size);
}

/* The device lock makes it atomic among this device's operations, as IBV_ATOMIC_HCA promises. */
static bool run_atomic(void *word, const struct adv_atomic *atomic, uint64_t *old)
{
	if (!read_gpu(old, word, sizeof(*old)))
		return false;
	if (atomic->operation == ADV_COMPARE_SWAP && *old != atomic->compare)
		return true;

	uint64_t value = atomic->value + (atomic->operation == ADV_FETCH_ADD ? *old : 0);

	return write_gpu(word, &value, sizeof(value));
}

static int claims_range(uint64_t start, uint64_t length)
{
	(void)length;
	return adv_cuda_driver_is_present() && adv_cuda_identify(start).place == ADV_CUDA_ON_GPU;
}

bool adv_cuda_knows(uint64_t address)
{
	return adv_cuda_driver_is_present() && adv_cuda_identify(address).place != ADV_NOT_CUDA;
}

const struct adv_memory_ops adv_cuda_memory = {
	.claims_range = claims_range,
	.read = read_gpu,
	.write = write_gpu,
	.atomic = run_atomic,
};
