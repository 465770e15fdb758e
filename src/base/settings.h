/* What the user asked of the device: one ADVERB_* variable for each option of `adverb run`. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#define ADV_NAME_SIZE 64

enum adv_personality {
	ADV_AS_ROCE,
	ADV_AS_IB,
};

struct adv_settings {
	char name[ADV_NAME_SIZE];	  /* ADVERB_NAME, --name */
	enum adv_personality personality; /* ADVERB_AS, --as */
	bool no_direct;			  /* ADVERB_NO_DIRECT, --no-direct */
	bool allow_ptrace;		  /* ADVERB_ALLOW_PTRACE, --allow-ptrace */
	bool verbose;			  /* ADVERB_VERBOSE, --verbose */
	const char *log_path;		  /* ADVERB_LOG, --log; NULL for stderr */
	pid_t launcher;			  /* ADVERB_LAUNCHER: the `adverb run` above us, or 0 */
	const char *problem;		  /* Why a variable was refused, or NULL */
};

/* Reads the environment at the first call. With a problem, the device is not listed. */
const struct adv_settings *adv_settings(void);
