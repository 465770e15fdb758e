/* Buffers that two processes share through CUDA IPC. A thread makes one, and another ends it. */
#include <stdlib.h>

#include "base/settings.h"
#include "base/sys.h"
#include "explain/explain.h"
#include "memory/cuda.h"
#include "memory/cuda_driver.h"

enum state {
	STARTING,
	STARTED,
	DROPPED,
};

struct adv_cuda_shared {
	_Atomic enum state state;
	pid_t owner;
	bool imported;
	uint64_t near;
	size_t size;
	struct cu_ipc_handle handle;
	/* The thread sets these. */
	cu_address address;
	unsigned long long allocation;
	struct adv_cuda_span *span; /* NULL if it failed */
};

static void *end(void *argument)
{
	struct adv_cuda_shared *shared = argument;
	struct adv_cuda_visit visit;

	/* If its context has been destroyed, the address may be the application's by now. */
	if (shared->address &&
	    adv_cuda_identify(shared->address).allocation == shared->allocation) {
		if (adv_cuda_enter(&visit, shared->address) == CU_SUCCESS)
			(shared->imported ? adv_cu.cuIpcCloseMemHandle
					  : adv_cu.cuMemFree_v2)(shared->address);
		adv_cuda_leave(&visit);
	}
	adv_cuda_span_free(shared->span);
	free(shared);
	return NULL;
}

static cu_result obtain(struct adv_cuda_shared *shared)
{
	if (shared->imported)
		return adv_cu.cuIpcOpenMemHandle_v2(&shared->address, shared->handle,
						    CU_IPC_LAZY_PEER_ACCESS);
	return adv_cu.cuMemAlloc_v2(&shared->address, shared->size)
		       ?: adv_cu.cuIpcGetMemHandle(&shared->handle, shared->address);
}

static void *start(void *argument)
{
	struct adv_cuda_shared *shared = argument;
	struct adv_cuda_visit visit;
	cu_result result = adv_cuda_enter(&visit, shared->near) ?: obtain(shared);

	adv_cuda_leave(&visit);
	shared->allocation = adv_cuda_identify(shared->address).allocation;
	if (!result)
		adv_cuda_span_make(shared->address, shared->size, &shared->span);
	else if (adv_settings()->verbose)
		adv_note("path: GPU memory goes through the host (CUDA IPC gave %s)",
			 adv_cuda_error_name(result));
	return atomic_exchange(&shared->state, STARTED) == DROPPED ? end(shared) : NULL;
}

struct adv_cuda_shared *adv_cuda_shared_start(uint64_t near, size_t size,
					      const struct cu_ipc_handle *handle)
{
	struct adv_cuda_shared *shared = calloc(1, sizeof(*shared));

	if (!shared)
		return NULL;
	shared->owner = getpid();
	shared->near = near;
	shared->size = size;
	shared->imported = handle;
	if (handle)
		shared->handle = *handle;
	if (adv_thread_start(start, shared))
		shared->state = STARTED;
	return shared;
}

char *adv_cuda_shared_memory(struct adv_cuda_shared *shared)
{
	if (!shared || shared->state != STARTED || !shared->span ||
	    !adv_cuda_span_is_intact(shared->span, shared->address, shared->size))
		return NULL;
	adv_cuda_span_track(shared->span);
	return adv_pointer(shared->address);
}

const struct cu_ipc_handle *adv_cuda_shared_handle(const struct adv_cuda_shared *shared)
{
	return &shared->handle;
}

void adv_cuda_shared_drop(struct adv_cuda_shared *shared)
{
	if (!shared || atomic_exchange(&shared->state, DROPPED) == STARTING)
		return;
	adv_cuda_span_free(shared->span);
	shared->span = NULL;
	/* In a fork child the buffer is the parent's. */
	if (shared->owner != getpid() || adv_thread_start(end, shared))
		free(shared);
}
