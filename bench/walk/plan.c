#include "plan.h"

#include <string.h>

struct plan plan = { .depth = MOST_DEPTH,
		     .qps = 1,
		     .pairs = 1,
		     .largest = 64 * ADV_MIB,
		     .milliseconds = 20,
		     .host = "127.0.0.1" };

static const char *const operations[] = {
	[SEND] = "send",
	[WRITE] = "write",
	[READ] = "read",
	[ATOMIC] = "atomic",
	[MESSAGE] = "message",
	[WINDOW] = "window",
	[REGISTRATION] = "registration",
};

static const struct {
	const char *name;
	bool *flag;
	size_t *number;
	const char **text;
} settings[] = {
	{ "echo", &plan.echo },
	{ "uc", &plan.uc },
	{ "ud", &plan.ud },
	{ "wr", &plan.wr },
	{ "srq", &plan.srq },
	{ "inline", &plan.is_inline },
	{ "tcp", &plan.tcp },
	{ "file", &plan.file },
	{ "cold", &plan.cold },
	{ "events", &plan.events },
	{ "polled", &plan.polled },
	{ "threads", &plan.threads },
	{ "depth", .number = &plan.depth },
	{ "qps", .number = &plan.qps },
	{ "pairs", .number = &plan.pairs },
	{ "largest", .number = &plan.largest },
	{ "ms", .number = &plan.milliseconds },
	{ "host", .text = &plan.host },
	{ "net", .text = &plan.net },
};

static void read_word(char *value)
{
	const char *name = strsep(&value, "=");

	for (size_t i = 0; !value && i < ADV_COUNT(operations); i++) {
		if (strcmp(name, operations[i]) == 0) {
			plan.operation = (enum operation)i;
			return;
		}
	}
	for (size_t i = 0; i < ADV_COUNT(settings); i++) {
		if (strcmp(name, settings[i].name) != 0 || !value != !!settings[i].flag)
			continue;
		if (settings[i].flag)
			*settings[i].flag = true;
		else if (settings[i].number)
			*settings[i].number = number_of(value);
		else
			*settings[i].text = value;
		return;
	}
	errx(EXIT_FAILURE, "'%s' is not a word of a walk; see bench/README.md", name);
}

void read_plan(char **words)
{
	while (*words)
		read_word(*words++);
	if (!plan.depth || plan.depth > MOST_DEPTH || !plan.qps || !plan.pairs ||
	    plan.pairs > MOST_PAIRS)
		errx(EXIT_FAILURE, "depth is 1 to %d, pairs 1 to %d, and qps at least 1",
		     MOST_DEPTH, MOST_PAIRS);
}
