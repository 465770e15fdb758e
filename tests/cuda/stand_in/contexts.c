/* The stand-in's lock, its one device, and contexts. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "cuda/stand_in/stand_in.h"

struct stand_in_counts counts;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static atomic_uint waiters;
static _Atomic pid_t initialised_in;
static cu_context primary = { 1 };
static cu_context created; /* One at a time, so that each has the address of the last. */
static unsigned long long last_id = 1;

static _Thread_local cu_context *stack[8];
static _Thread_local size_t depth;
static _Thread_local int capture_mode;

bool enter_driver(void)
{
	if (initialised_in && initialised_in != getpid()) {
		fputs("stand-in libcuda: called in a fork child\n", stderr);
		abort();
	}
	waiters++;
	pthread_mutex_lock(&mutex);
	waiters--;
	return initialised_in;
}

void leave_driver(const bool *scope)
{
	(void)scope;
	pthread_mutex_unlock(&mutex);
}

bool driver_is_awaited(void)
{
	return waiters;
}

cu_context *current_context(void)
{
	return depth && stack[depth - 1]->id ? stack[depth - 1] : NULL;
}

struct stand_in_counts stand_in_counts(void)
{
	enter_driver();

	struct stand_in_counts copy = counts;

	leave_driver(NULL);
	return copy;
}

cu_result cuInit(unsigned flags)
{
	initialised_in = getpid();
	return flags ? CU_INVALID_VALUE : CU_SUCCESS;
}

cu_result cuGetErrorName(cu_result result, const char **name)
{
	*name = result == CU_INVALID_VALUE ? "CUDA_ERROR_INVALID_VALUE"
					   : "an error of the stand-in";
	return CU_SUCCESS;
}

cu_result cuDeviceGet(int *device, int ordinal)
{
	DRIVER_CALL();
	*device = 0;
	return ordinal ? CU_INVALID_DEVICE : CU_SUCCESS;
}

cu_result cuDeviceGetName(char *name, int size, int device)
{
	snprintf(name, (size_t)size, "a stand-in for libcuda, not a GPU");
	return device ? CU_INVALID_DEVICE : CU_SUCCESS;
}

cu_result cuDevicePrimaryCtxRetain(cu_context **context, int device)
{
	DRIVER_CALL();
	*context = &primary;
	return device ? CU_INVALID_DEVICE : CU_SUCCESS;
}

static cu_result push(cu_context *context)
{
	if (!context || !context->id || depth == ADV_COUNT(stack))
		return CU_INVALID_CONTEXT;
	stack[depth++] = context;
	return CU_SUCCESS;
}

cu_result cuCtxCreate_v2(cu_context **context, unsigned flags, int device)
{
	DRIVER_CALL();
	if (flags || device || created.id)
		return CU_NOT_SUPPORTED;
	created.id = ++last_id;
	*context = &created;
	return push(&created);
}

cu_result cuCtxDestroy_v2(cu_context *context)
{
	DRIVER_CALL();
	if (context != &created || !created.id)
		return CU_INVALID_CONTEXT;
	depth -= current_context() == context;
	free_blocks_of(context);
	created.id = 0;
	return CU_SUCCESS;
}

cu_result cuCtxPushCurrent_v2(cu_context *context)
{
	DRIVER_CALL();
	return push(context);
}

cu_result cuCtxPopCurrent_v2(cu_context **context)
{
	DRIVER_CALL();
	if (!depth)
		return CU_INVALID_CONTEXT;
	*context = stack[--depth];
	return CU_SUCCESS;
}

cu_result cuCtxGetCurrent(cu_context **context)
{
	DRIVER_CALL();
	*context = current_context();
	return CU_SUCCESS;
}

cu_result cuCtxGetId(cu_context *context, unsigned long long *id)
{
	DRIVER_CALL();
	*id = context ? context->id : 0;
	return *id ? CU_SUCCESS : CU_INVALID_CONTEXT;
}

cu_result cuThreadExchangeStreamCaptureMode(int *mode)
{
	int old = capture_mode;

	capture_mode = *mode;
	*mode = old;
	return CU_SUCCESS;
}
