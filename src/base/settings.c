/*
 * The one parser of the ADVERB_* variables. `adverb run` stores its options in them and then calls
 * this too, so an option and its variable cannot disagree. An empty variable counts as unset.
 */
#include "base/settings.h"

#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-."

static struct adv_settings settings = { .name = "adverb0" };

static const char *value_of(const char *variable)
{
	const char *value = secure_getenv(variable);

	return value && *value ? value : NULL;
}

static void refuse(const char *variable, const char *advice)
{
	static char problem[256];

	snprintf(problem, sizeof(problem), "%s is \"%.80s\"; use %s.", variable, value_of(variable),
		 advice);
	settings.problem = problem;
}

/* The index of the variable's value among @words; 0 if it is unset or refused. */
static size_t read_word(const char *variable, const char *const words[], size_t count,
			const char *advice)
{
	const char *value = value_of(variable);

	if (!value)
		return 0;
	for (size_t i = 0; i < count; i++)
		if (strcasecmp(value, words[i]) == 0)
			return i;
	refuse(variable, advice);
	return 0;
}

static bool read_switch(const char *variable)
{
	static const char *const words[] = { "0", "1", "no", "yes", "off", "on", "false", "true" };

	return read_word(variable, words, ADV_COUNT(words), "1 or 0") % 2;
}

static void read_personality(const char *variable)
{
	static const char *const words[] = { [ADV_AS_ROCE] = "roce", [ADV_AS_IB] = "ib" };

	settings.personality = read_word(variable, words, ADV_COUNT(words), "roce or ib");
}

/* The name becomes a directory of sysfs, and an item in lists such as UCX_NET_DEVICES. */
static void read_name(const char *variable)
{
	const char *name = value_of(variable);

	if (!name)
		return;

	size_t length = strspn(name, NAME_CHARACTERS);

	if (name[length] || length >= sizeof(settings.name) || name[0] == '.')
		refuse(variable, "up to 63 letters, digits, '_', '-' and '.', with no '.' first");
	else
		memcpy(settings.name, name, length + 1);
}

static void read_log_path(const char *variable)
{
	/* A copy, because some programs overwrite their environment to set a process title. */
	static char copy[PATH_MAX];
	const char *path = value_of(variable);

	if (!path)
		return;
	if (snprintf(copy, sizeof(copy), "%s", path) >= (int)sizeof(copy))
		refuse(variable, "a shorter path");
	else
		settings.log_path = copy;
}

static void read_launcher(const char *variable)
{
	const char *text = value_of(variable);
	char *end;

	if (!text)
		return;

	long pid = strtol(text, &end, 10);

	if (*end || pid <= 0 || pid > INT_MAX)
		refuse(variable, "a process id");
	else
		settings.launcher = (pid_t)pid;
}

static void read_environment(void)
{
	int saved_errno = errno;

	read_name("ADVERB_NAME");
	read_personality("ADVERB_AS");
	settings.no_direct = read_switch("ADVERB_NO_DIRECT");
	settings.allow_ptrace = read_switch("ADVERB_ALLOW_PTRACE");
	settings.verbose = read_switch("ADVERB_VERBOSE");
	read_log_path("ADVERB_LOG");
	read_launcher("ADVERB_LAUNCHER");
	errno = saved_errno;
}

const struct adv_settings *adv_settings(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, read_environment);
	return &settings;
}
