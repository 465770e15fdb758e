/*
 * Preloading does nothing for a program that opens libibverbs itself and looks its functions up in
 * the handle, as NCCL and Python's ctypes do. Where such a lookup succeeds and the name is one of
 * ours, the program gets ours. Every other lookup goes to libc by way of dlsym_entry.S.
 */
#include <dlfcn.h>

#include "preload/real.h"

/* Called from dlsym_entry.S. Each returns the function that is to serve the lookup. */
__attribute__((used)) __typeof__(&dlsym) adv_choose_dlsym(const void *handle, const char *name);
__attribute__((used)) __typeof__(&dlvsym) adv_choose_dlvsym(const void *handle, const char *name);

/* The two pseudo-handles already search in preload order. */
static bool bypasses_preload(const void *handle, const char *name)
{
	if (handle == RTLD_DEFAULT || handle == RTLD_NEXT)
		return false;
	name += name[0] == '_';
	return name[0] == 'i' && name[1] == 'b' && name[2] == 'v' && name[3] == '_';
}

static void *prefer_ours(void *stock, const char *name, const char *version)
{
	return stock ? adv_own_symbol(name, version) ?: stock : NULL;
}

static void *verbs_dlsym(void *handle, const char *name)
{
	return prefer_ours(ADV_REAL(dlsym)(handle, name), name, NULL);
}

static void *verbs_dlvsym(void *handle, const char *name, const char *version)
{
	return prefer_ours(ADV_REAL(dlvsym)(handle, name, version), name, version);
}

__typeof__(&dlsym) adv_choose_dlsym(const void *handle, const char *name)
{
	return bypasses_preload(handle, name) ? verbs_dlsym : ADV_REAL(dlsym);
}

__typeof__(&dlvsym) adv_choose_dlvsym(const void *handle, const char *name)
{
	return bypasses_preload(handle, name) ? verbs_dlvsym : ADV_REAL(dlvsym);
}
