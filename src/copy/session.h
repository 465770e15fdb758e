/* One copy from one host to another, as the command directs it. */
#pragma once

#include "copy/ways.h"
#include "remote/ssh.h"

struct adv_cp_request {
	struct adv_ssh ssh;
	struct adv_cp_wishes wishes;
	/* The user's choices. Those fields that differ by end or by way are the session's to set.
	 */
	struct adv_cp_job job;
	const char *source_login, *target_login; /* NULL for this host */
};

enum adv_cp_result {
	ADV_CP_ENDED,	    /* Though single sources may have failed */
	ADV_CP_NOT_REACHED, /* The sources' host was not, and the target is untouched */
	ADV_CP_STOPPED,
};

/* All goes to report.h. */
enum adv_cp_result adv_cp_run(const struct adv_cp_request *request);
