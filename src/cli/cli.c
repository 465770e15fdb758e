#include "cli/cli.h"

#include <errno.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "explain/diagnosis.h"

void adv_cli_fail(int status, const char *format, ...)
{
	char text[2 * PATH_MAX];
	va_list values;

	va_start(values, format);
	vsnprintf(text, sizeof(text), format, values);
	va_end(values);
	adv_make_printable(text);
	fprintf(stderr, "adverb: %s\n", text);
	exit(status);
}

char *adv_cli_format(const char *format, ...)
{
	va_list values;
	char *text;

	va_start(values, format);
	int length = vasprintf(&text, format, values);

	va_end(values);
	if (length < 0)
		adv_cli_fail(ADV_EXIT_FAILED, "out of memory.");
	return text;
}

void adv_cli_set_variable(const char *name, const char *value)
{
	if (setenv(name, value, true) != 0)
		adv_cli_fail(ADV_EXIT_FAILED, "cannot set %s: %s.", name, strerror(errno));
}

int adv_cli_answer(const char *text)
{
	if (fputs(text, stdout) == EOF || fflush(stdout) == EOF)
		adv_cli_fail(ADV_EXIT_FAILED, "cannot write to stdout: %s.", strerror(errno));
	return EXIT_SUCCESS;
}
