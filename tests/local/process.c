#include "local/process.h"

#include <glob.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

bool has_direct_path(void)
{
	static char probe;
	struct iovec here = { &probe, 1 };
	struct iovec there = here;
	const char *setting = getenv("ADVERB_NO_DIRECT");

	exchange(&there, sizeof(there));

	bool allowed = syscall(SYS_process_vm_readv, end_pid(!rank()), &here, 1, &there, 1, 0) == 1;

	barrier();
	return allowed && !(setting && strcmp(setting, "1") == 0);
}

static int filter_calls(unsigned one, unsigned other, unsigned action, unsigned flags)
{
	struct sock_filter filter[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, one, 2, 0),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, other, 1, 0),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
		BPF_STMT(BPF_RET | BPF_K, action),
	};
	struct sock_fprog program = { COUNT(filter), filter };

	expect_ok(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
	return (int)syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &program);
}

void forbid_direct_copies(int error)
{
	expect_ok(filter_calls(SYS_process_vm_readv, SYS_process_vm_writev,
			       SECCOMP_RET_ERRNO | (unsigned)error, SECCOMP_FILTER_FLAG_TSYNC));
}

int intercept_calls(unsigned one, unsigned other)
{
	int listener =
		filter_calls(one, other, SECCOMP_RET_USER_NOTIF, SECCOMP_FILTER_FLAG_NEW_LISTENER);

	if (listener < 0)
		skip_test("this process cannot have a seccomp listener");
	return listener;
}

static int copy_listener = -1;
static atomic_bool stop_at_next_copy;

/* Each direct copy of the main thread waits here, on entering the kernel, for leave to go on. */
static void *supervise_copies(void *unused)
{
	for (;;) {
		struct seccomp_notif copy = { 0 };

		if (ioctl(copy_listener, SECCOMP_IOCTL_NOTIF_RECV, &copy) != 0)
			continue;
		if (copy.data.nr == SYS_process_vm_writev &&
		    atomic_exchange(&stop_at_next_copy, false))
			raise(SIGSTOP);

		/* This fails if the stop has restarted the call, which then comes here again. */
		ioctl(copy_listener, SECCOMP_IOCTL_NOTIF_SEND,
		      &(struct seccomp_notif_resp){ .id = copy.id,
						    .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE });
	}
	return unused;
}

static void start_supervising(void)
{
	pthread_t thread;

	copy_listener = intercept_calls(SYS_process_vm_readv, SYS_process_vm_writev);
	expect_ok(pthread_create(&thread, NULL, supervise_copies, NULL));
	expect_ok(pthread_detach(thread));
}

void catch_writer_in_the_act(struct buffer target, uint64_t seed)
{
	bool direct = has_direct_path();

	if (is_requester() && direct) {
		if (copy_listener < 0)
			start_supervising();
		stop_at_next_copy = true;
	} else if (is_responder() && direct) {
		await_stop(end_pid(REQUESTER));
	} else if (is_responder()) {
		await_last_byte(target.bytes, target.size, seed);
		stop_end(REQUESTER);
	}
}

pid_t fork_child(void (*function)(void *), void *argument)
{
	pid_t child = fork();

	expect(child >= 0);
	if (child == 0) {
		expect_ok(prctl(PR_SET_PDEATHSIG, SIGKILL));
		function(argument);
		_exit(0);
	}
	return child;
}

void expect_clean_exit(pid_t child)
{
	int status;

	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);
}

size_t count_descriptors(void)
{
	glob_t paths;

	expect_ok(glob("/proc/self/fd/*", 0, NULL, &paths));

	size_t count = paths.gl_pathc;

	globfree(&paths);
	return count;
}

size_t count_lines(const char *path, const char *text)
{
	FILE *file = fopen(path, "re");
	char line[1024];
	size_t count = 0;

	expect(file);
	while (fgets(line, sizeof(line), file))
		count += strstr(line, text) != NULL;
	fclose(file);
	return count;
}

uint64_t sum_field(const char *pattern, const char *field)
{
	size_t length = strlen(field);
	uint64_t sum = 0;
	char line[1024];
	glob_t paths;

	expect_ok(glob(pattern, 0, NULL, &paths));
	for (size_t i = 0; i < paths.gl_pathc; i++) {
		FILE *file = fopen(paths.gl_pathv[i], "re");

		expect(file);
		while (fgets(line, sizeof(line), file))
			if (strncmp(line, field, length) == 0 && line[length] == ':')
				sum += strtoull(line + length + 1, NULL, 10);
		fclose(file);
	}
	globfree(&paths);
	return sum;
}

enum ibv_wc_status write_until_failure(struct rig rig, size_t length)
{
	enum ibv_wc_status status;

	do {
		post(rig.qp, .opcode = WRITE, .local = part(rig.buffer, 0, length),
		     .remote = rig.peer);
		status = next_completion(rig.qp->send_cq).status;
	} while (status == IBV_WC_SUCCESS);
	return status;
}
