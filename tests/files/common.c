#include "files/common.h"

#include <fcntl.h>
#include <glob.h>
#include <linux/magic.h>
#include <linux/seccomp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <unistd.h>

#define WC_FLUSH 8
#define FLUSH_ID 0xf1

int make_file(size_t size)
{
	char name[] = "file-XXXXXX";
	int fd = mkstemp(name);

	expect(fd >= 0);
	expect_ok(unlink(name));
	expect_ok(ftruncate(fd, (off_t)size));
	return fd;
}

int make_disk_file(size_t size)
{
	int fd = make_file(size);
	struct statfs system;

	expect_ok(fstatfs(fd, &system));
	if (system.f_type == TMPFS_MAGIC)
		skip_test("the working directory is not on a disk");
	return fd;
}

uint8_t *map_file(void *at, size_t size, int flags, int fd)
{
	void *bytes = mmap(at, size, PROT_READ | PROT_WRITE, flags | (at ? MAP_FIXED : 0), fd, 0);

	expect(bytes != MAP_FAILED);
	return bytes;
}

struct buffer make_file_buffer(size_t size)
{
	uint8_t *bytes = map_file(NULL, size, MAP_SHARED, make_file(size));

	blank(bytes, size);
	return register_buffer(default_pd(), bytes, size, DURABLE_RIGHTS);
}

static void move_range(struct ibv_qp *qp, struct buffer buffer, enum ibv_wr_opcode opcode,
		       size_t length)
{
	const size_t offset = 3;
	struct remote target = at(responders_buffer(buffer), offset);
	bool is_source = is_requester() != (opcode == READ);

	trying("%s of %zu B", opcode_name(opcode), length);
	blank(buffer.bytes, buffer.size);
	if (is_source)
		fill(buffer.bytes + offset, length, length);
	if (is_responder() && opcode == SEND)
		post_receive(qp, 0, part(buffer, offset, length));
	barrier();
	if (is_requester())
		perform(qp, .opcode = opcode, .local = part(buffer, offset, length),
			.remote = target);
	else if (opcode == SEND)
		expect_receive(qp, .length = length);
	barrier();
	expect_only(buffer, offset, length, length);
}

static void change_word(struct ibv_qp *qp, struct buffer buffer)
{
	struct remote word = responders_buffer(buffer);

	trying("atomics");
	if (is_requester()) {
		perform_atomic_write(qp, word, 40);
		perform(qp, .opcode = FETCH_ADD, .local = part(buffer, 0, 8), .remote = word,
			.operand = 2);
		perform(qp, .opcode = COMPARE_SWAP, .local = part(buffer, 0, 8), .remote = word,
			.operand = 42, .swap = 7);
	}
	barrier();
	assert_int_equal(load_word(buffer.bytes), is_requester() ? 42 : 7);
}

void exercise(struct buffer buffer)
{
	const enum ibv_wr_opcode opcodes[] = { WRITE, READ, SEND };
	const size_t lengths[] = { 5, 3000, buffer.size - 10 };
	struct ibv_qp *qp = flushing_qp();

	for (size_t i = 0; i < COUNT(opcodes); i++) {
		for (size_t j = 0; j < COUNT(lengths); j++)
			move_range(qp, buffer, opcodes[i], lengths[j]);
	}
	change_word(qp, buffer);
}

static bool has_huge_ring(void)
{
	glob_t descriptors;
	bool found = false;

	expect_ok(glob("/proc/self/fd/*", 0, NULL, &descriptors));
	for (size_t i = 0; i < descriptors.gl_pathc && !found; i++) {
		char name[64] = "";
		struct stat status;

		found = readlink(descriptors.gl_pathv[i], name, sizeof(name) - 1) > 0 &&
			strstr(name, "adverb-ring") &&
			stat(descriptors.gl_pathv[i], &status) == 0 &&
			status.st_blocks * 512 == status.st_size;
	}
	globfree(&descriptors);
	return found;
}

void open_conduits(void)
{
	expect_ok(setenv("ADVERB_NO_DIRECT", "1", 1));
	for (int round = 0; round < 4; round++)
		exercise(make_file_buffer(MIB));
	if (!exchange_number(has_huge_ring()) || !has_huge_ring())
		skip_test("this kernel does not make the ring a huge page");
}

void expect_write_to_fault(struct remote lost, size_t length)
{
	attempt(.opcode = WRITE, .local = whole(make_buffer(length)), .remote = responders(lost),
		.status = IBV_WC_REM_ACCESS_ERR);
	expect_denial("memory-fault");
}

struct ibv_qp *flushing_qp(void)
{
	return connected_qp(.extended = true,
			    .more_operations = QP_EX_WITH_FLUSH | IBV_QP_EX_WITH_ATOMIC_WRITE);
}

static struct ibv_qp_ex *start_request(struct ibv_qp *qp, uint64_t id)
{
	struct ibv_qp_ex *ex = ibv_qp_to_qp_ex(qp);

	ibv_wr_start(ex);
	ex->wr_id = id;
	ex->wr_flags = IBV_SEND_SIGNALED;
	return ex;
}

int try_post_flush(struct ibv_qp *qp, struct flush flush)
{
	struct ibv_qp_ex *ex = start_request(qp, FLUSH_ID);
	void (*wr_flush)(struct ibv_qp_ex *, uint32_t, uint64_t, size_t, uint8_t, uint8_t);

	memcpy(&wr_flush,
	       (char *)ex + offsetof(struct ibv_qp_ex, wr_atomic_write) + sizeof(wr_flush),
	       sizeof(wr_flush));
	wr_flush(ex, (uint32_t)flush.remote.rkey, flush.remote.address, flush.length, flush.type,
		 flush.level);
	if (qp->qp_type == IBV_QPT_XRC_SEND)
		ibv_wr_set_xrc_srqn(ex, flush.srq_number);
	return ibv_wr_complete(ex);
}

void expect_flushed(struct ibv_qp *qp, enum ibv_wc_status status)
{
	struct ibv_wc wc = expect_status(qp->send_cq, FLUSH_ID, status);

	if (status == IBV_WC_SUCCESS)
		assert_int_equal(wc.opcode, WC_FLUSH);
}

void perform_flush(struct ibv_qp *qp, struct flush flush)
{
	expect_ok(try_post_flush(qp, flush));
	expect_flushed(qp, flush.status);
}

void perform_atomic_write(struct ibv_qp *qp, struct remote remote, uint64_t value)
{
	struct ibv_qp_ex *ex = start_request(qp, 0);

	ibv_wr_atomic_write(ex, (uint32_t)remote.rkey, remote.address, &value);
	expect_ok(ibv_wr_complete(ex));
	assert_int_equal(expect_status(qp->send_cq, 0, IBV_WC_SUCCESS).opcode, IBV_WC_ATOMIC_WRITE);
}

static int sync_listener = -1;

void hold_syncs(void)
{
	sync_listener = intercept_calls(SYS_msync, SYS_msync);
}

struct sync next_sync(void)
{
	struct seccomp_notif call = { 0 };

	expect_ok(ioctl(sync_listener, SECCOMP_IOCTL_NOTIF_RECV, &call));
	assert_int_equal((int)call.data.args[2], MS_SYNC);
	return (struct sync){ call.id, call.data.args[0], call.data.args[1] };
}

uint64_t expect_sync(const void *bytes, size_t length)
{
	struct sync sync = next_sync();
	uintptr_t start = (uintptr_t)bytes;

	assert_int_equal(sync.start, start / PAGE * PAGE);
	assert_int_equal((sync.start + sync.length - 1) / PAGE, (start + length - 1) / PAGE);
	return sync.id;
}

void release_sync(uint64_t id, int error)
{
	struct seccomp_notif_resp answer = {
		.id = id, .error = -error, .flags = error ? 0 : SECCOMP_USER_NOTIF_FLAG_CONTINUE
	};

	expect_ok(ioctl(sync_listener, SECCOMP_IOCTL_NOTIF_SEND, &answer));
}

void expect_no_sync(void)
{
	expect(!is_readable(sync_listener));
}

void expect_sync_before_completion(struct ibv_qp *qp, const void *bytes, size_t length)
{
	uint64_t sync = is_responder() ? expect_sync(bytes, length) : 0;

	barrier();
	if (is_requester())
		expect_no_completion(qp->send_cq);
	barrier();
	if (is_responder())
		release_sync(sync, 0);
}
