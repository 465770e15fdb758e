/* A preload that comes after adverb's and wraps access(), in the usual way. */
#include <dlfcn.h>
#include <unistd.h>

int later_calls;
void *later_next(const char *name, const char *version);

void *later_next(const char *name, const char *version)
{
	/* Volatile keeps these from being tail calls, which would make our caller the one who asks.
	 */
	void *volatile next = version ? dlvsym(RTLD_NEXT, name, version) : dlsym(RTLD_NEXT, name);

	return next;
}

int access(const char *path, int wanted)
{
	int (*next)(const char *, int) = later_next("access", NULL);

	later_calls++;
	return next(path, wanted);
}
