#include "copy/tell.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

_Atomic uint64_t adv_cp_counts[ADV_CP_COUNTS];
void (*adv_cp_listener)(bool is_problem, const char *sentence);

static ADV_PRINTF(2, 0) void tell(bool is_problem, const char *format, va_list values)
{
	char *sentence;

	if (vasprintf(&sentence, format, values) < 0)
		adv_cp_abort("out of memory");
	adv_cp_listener(is_problem, sentence);
	free(sentence);
}

bool adv_cp_fail(const char *format, ...)
{
	va_list values;

	va_start(values, format);
	tell(true, format, values);
	va_end(values);
	return false;
}

void adv_cp_remark(const char *format, ...)
{
	va_list values;

	va_start(values, format);
	tell(false, format, values);
	va_end(values);
}

void adv_cp_abort(const char *format, ...)
{
	char reason[256];
	va_list values;

	va_start(values, format);
	vsnprintf(reason, sizeof(reason), format, values);
	va_end(values);
	fprintf(stderr, "adverb: %s.\n", reason);
	_exit(EXIT_FAILURE);
}

void *adv_cp_allocated(void *memory)
{
	if (!memory)
		adv_cp_abort("out of memory");
	return memory;
}

char *adv_cp_join(const char *first, const char *second)
{
	char *text = adv_cp_allocated(malloc(strlen(first) + strlen(second) + 1));

	stpcpy(stpcpy(text, first), second);
	return text;
}
