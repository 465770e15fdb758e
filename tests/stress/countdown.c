#include "stress/countdown.h"

#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <signal.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* Of one call. A search of every slot makes a thousand, and the rest of them show nothing new. */
#define LONGEST_RUN 20
/* Likewise for one place in the code: OpenSSL starts with thousands of allocations from two. */
#define MOST_FROM_ONE_PLACE 40
#define PAGE 4096

static struct countdown own = { .calls_left = INT_MAX };
struct countdown *countdown = &own;
static _Thread_local const char *last;

struct countdown *map_countdown(const char *path)
{
	int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
	void *shared = MAP_FAILED;

	if (fd < 0)
		return NULL;
	if (ftruncate(fd, sizeof(own)) == 0)
		shared = mmap(NULL, sizeof(own), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	close(fd);
	return shared == MAP_FAILED ? NULL : shared;
}

void fail_call(unsigned nth, bool lasting)
{
	countdown->has_failed = false;
	countdown->victim = 0;
	memset(countdown->gave, 0, sizeof(countdown->gave));
	countdown->calls_left = (int)nth;
	countdown->lasts = lasting;
	countdown->armed = true;
}

void relieve_shortage(void)
{
	if (countdown->has_failed)
		countdown->lasts = false;
}

const char *stop_failing(void)
{
	countdown->armed = false;
	/* A thread that lives may have counted its call already, and not yet have named it. */
	if (atomic_exchange(&countdown->calls_left, INT_MAX) <= 0)
		while (!countdown->has_failed && kill(countdown->victim ?: getpid(), 0) == 0)
			sched_yield();
	return countdown->has_failed ? countdown->name : NULL;
}

bool fails(const char *name, int error)
{
	static _Thread_local unsigned repeats;

	repeats = name == last ? repeats + 1 : 0;
	last = name;
	if (!countdown->armed || (repeats >= LONGEST_RUN && !countdown->has_failed))
		return false;

	int left = --countdown->calls_left;

	if (left > 0 || (left < 0 && !countdown->lasts))
		return false;
	if (left == 0) {
		strncpy(countdown->name, name, CALL_NAME_SIZE - 1);
		countdown->has_failed = true;
	}
	countdown->gave[error] = true;
	errno = error;
	return true;
}

/* A place is known by its offset in the page, which is the same in every run. */
bool allocation_fails(const char *name, const void *caller)
{
	static atomic_uint uses[PAGE];

	if (!countdown->armed || countdown->has_failed ||
	    ++uses[(uintptr_t)caller % PAGE] <= MOST_FROM_ONE_PLACE)
		return fails(name, ENOMEM);
	last = NULL;
	return false;
}
