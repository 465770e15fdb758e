/* Another user's process counts as remote. Only root can arrange for there to be one. */
#include <grp.h>
#include <signal.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "local/process.h"

#define FIRST_UID 65533

static void become_a_user_of_its_own(void)
{
	uid_t uid = FIRST_UID + rank();

	if (geteuid() != 0 || setgroups(0, NULL) != 0 || setgid(uid) != 0 || setuid(uid) != 0)
		skip_test("a second uid needs root");
	expect_ok(prctl(PR_SET_DUMPABLE, 1));
	expect_ok(prctl(PR_SET_PDEATHSIG, SIGKILL));
}

TEST(another_users_process_is_not_reached)
{
	become_a_user_of_its_own();

	struct buffer buffer = make_filled_buffer(8, rank());
	struct remote target = responders_buffer(buffer);
	struct ibv_qp *qp = make_qp();
	struct address peer = peer_address(qp);
	const struct qp_options *options = OPTIONS(.timeout = 10, .retries = 1);
	struct transition step = transition_to(IBV_QPS_RTR, qp, peer, options);

	/* The refusal may come at the connection or at the first request. */
	bring_up(qp, IBV_QPS_INIT, peer, options);

	bool connected = ibv_modify_qp(qp, &step.attr, step.mask) == 0;

	barrier();
	if (connected && is_requester()) {
		bring_up(qp, IBV_QPS_RTS, peer, options);
		perform(qp, .opcode = WRITE, .local = whole(buffer), .remote = target,
			.status = IBV_WC_RETRY_EXC_ERR);
	}
	barrier();
	expect_pattern(buffer.bytes, 8, rank());
	if (is_requester())
		expect_explanation("other-user");
}
