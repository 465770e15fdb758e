/* What the subcommands of `adverb` share. Each takes its own argv and returns an exit status. */
#pragma once

#include "base/util.h"

/* As with env(1), these three keep our own failures apart from the program's. */
enum {
	ADV_EXIT_FAILED = 125,
	ADV_EXIT_CANNOT_RUN = 126,
	ADV_EXIT_NOT_FOUND = 127,
};

int adv_cli_nfs_gateway(int argc, char **argv);
int adv_cli_run(int argc, char **argv);
int adv_cli_cp(int argc, char **argv);
int adv_cli_doctor(int argc, char **argv);
int adv_cli_stat(int argc, char **argv);

/* Prints "adverb: text" on stderr, and exits. */
_Noreturn ADV_PRINTF(2, 3) void adv_cli_fail(int status, const char *format, ...);

/* asprintf(3) that exits if memory runs out. The caller frees the result. */
ADV_PRINTF(1, 2) char *adv_cli_format(const char *format, ...);

/* setenv(3) that exits if memory runs out. */
void adv_cli_set_variable(const char *name, const char *value);

/* Prints the answer to --help or --version, and returns the exit status. */
int adv_cli_answer(const char *text);

#define ADV_VERSION_TEXT "adverb " ADV_VERSION "\n"

/* Adds the device's library to LD_PRELOAD, or exits. */
void adv_cli_preload_device(void);

/* Becomes the command line @argv, which starts with "adverb". */
_Noreturn void adv_cli_restart(char *const argv[]);

/* Whether this process sees adverb0 in place of the machine's own devices. */
bool adv_cli_on_adverb0(void);

/*
 * Becomes the command line @argv, which starts with "adverb", with adverb0 preloaded. @as and @net
 * are the options of `adverb run`; NULL and false leave them as they are.
 */
_Noreturn void adv_cli_restart_on_adverb0(const char *as, bool net, char *const argv[]);
