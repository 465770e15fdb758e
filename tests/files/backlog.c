/* Short requests that wait together share a system call, and each must end as if it came alone. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "files/common.h"

#define BACKLOG 48
#define SLOT (32 * KIB)
#define ROUNDS 20

/* Both ends call this. The responder sees none of the requests until all have been posted. */
static void post_backlog(struct ibv_qp *qp, struct request *requests, size_t count)
{
	barrier();
	if (is_requester()) {
		stop_end(RESPONDER);
		for (size_t i = 0; i < count; i++)
			post_request(qp, &requests[i]);
		resume_end(RESPONDER);
	}
}

/* READs beyond the QP's depth would not join the backlog, but follow one by one. */
static struct ibv_qp *working_qp(void)
{
	struct ibv_qp *qp = connected_qp(.reads_out = BACKLOG, .reads_in = BACKLOG);

	expect_working(qp);
	return qp;
}

/* Both ends draw the same numbers. Opcodes come in stretches; lengths are of every magnitude. */
static void draw_requests(struct request requests[BACKLOG], struct buffer local,
			  struct remote target)
{
	static const enum ibv_wr_opcode opcodes[] = { SEND, SEND_IMM, WRITE, WRITE_IMM, READ };
	enum ibv_wr_opcode opcode = SEND;
	uint32_t longest = SLOT >> random_below(14);

	for (size_t i = 0; i < BACKLOG; i++) {
		if (i == 0 || random_below(16) == 0)
			opcode = opcodes[random_below(COUNT(opcodes))];
		requests[i] =
			(struct request){ .opcode = opcode,
					  .id = i,
					  .local = part(local, i * SLOT, random_below(longest)),
					  .remote = at(target, i * SLOT),
					  .immediate = (uint32_t)i };
	}
}

static void expect_arrival_of(struct ibv_qp *qp, const struct request *request)
{
	bool has_immediate = request->opcode != SEND;

	expect_receive(qp, .id = request->id, .length = request->local.length,
		       .opcode = request->opcode == WRITE_IMM ? IBV_WC_RECV_RDMA_WITH_IMM
							      : IBV_WC_RECV,
		       .flags = has_immediate ? IBV_WC_WITH_IMM : 0,
		       .immediate = has_immediate ? request->immediate : 0);
}

static bool is_source_of(const struct request *request)
{
	return is_requester() != (request->opcode == READ);
}

static void move_any_mix(void)
{
	struct buffer own = (is_requester() ? make_buffer : make_file_buffer)(BACKLOG * SLOT);
	struct remote target = responders_buffer(own);
	struct ibv_qp *qp = working_qp();
	struct request requests[BACKLOG];

	for (size_t round = 0; round < ROUNDS; round++) {
		trying("round %zu", round);
		draw_requests(requests, own, target);
		blank(own.bytes, own.size);
		for (size_t i = 0; i < BACKLOG; i++) {
			if (is_source_of(&requests[i]))
				fill(own.bytes + i * SLOT, requests[i].local.length, round + i);
			if (is_responder() && takes_receive(requests[i].opcode))
				post_receive(qp, i, part(own, i * SLOT, SLOT));
		}
		post_backlog(qp, requests, BACKLOG);
		for (size_t i = 0; i < BACKLOG; i++) {
			if (is_requester())
				expect_completion_of(qp, &requests[i]);
			else if (takes_receive(requests[i].opcode))
				expect_arrival_of(qp, &requests[i]);
		}
		barrier();
		for (size_t i = 0; i < BACKLOG; i++)
			expect_only((struct buffer){ own.bytes + i * SLOT, SLOT }, 0,
				    requests[i].local.length, round + i);
	}
}

TEST(any_mix_arrives_whole_and_in_order)
{
	move_any_mix();
}

TEST(any_mix_arrives_through_a_conduit)
{
	open_conduits();
	move_any_mix();
}

static unsigned long write_calls(void)
{
	FILE *file = fopen("/proc/self/io", "re");
	char text[512] = "";

	if (!file)
		skip_test("this kernel does not count a process's system calls");
	assert_true(fread(text, 1, sizeof(text) - 1, file) > 0);
	fclose(file);
	return strtoul(strstr(text, "syscw:") + strlen("syscw:"), NULL, 10);
}

/* The responder reads its file by writing it to a memfd. */
TEST(a_backlog_needs_few_system_calls)
{
	expect_ok(setenv("ADVERB_NO_DIRECT", "1", 1));

	struct buffer own = make_file_buffer(PAGE);
	struct remote target = responders_buffer(own);
	struct ibv_qp *qp = working_qp();
	struct request requests[BACKLOG];
	unsigned long before = write_calls();

	for (size_t i = 0; i < BACKLOG; i++)
		requests[i] = (struct request){ READ, i, .local = whole(own), .remote = target };
	post_backlog(qp, requests, BACKLOG);
	for (size_t i = 0; is_requester() && i < BACKLOG; i++)
		expect_completion_of(qp, &requests[i]);
	barrier();
	if (is_responder())
		assert_in_range(write_calls() - before, 1, BACKLOG / 4);
}

#define SHORT_RUN 9
#define FAULTY 5
#define LENGTH ((size_t)24)
#define PADDED_LENGTH ((size_t)260) /* The ring leaves 60 B after each. */

/* The faulty request reaches over the end of the file, and those after it lie within it again. */
static size_t offset_of(size_t request, size_t length)
{
	return request == FAULTY ? PAGE - length / 2 : request * length;
}

static void fault_in_the_middle(enum ibv_wr_opcode opcode, enum ibv_wc_status status, size_t length)
{
	int fd = make_file(2 * PAGE);
	struct buffer file = register_buffer(default_pd(), map_file(NULL, 2 * PAGE, MAP_SHARED, fd),
					     2 * PAGE, ALL_RIGHTS);
	struct buffer own = is_requester() ? make_buffer(2 * PAGE) : file;
	struct remote target = responders_buffer(file);
	struct ibv_qp *qp = working_qp();
	struct request requests[SHORT_RUN];

	for (size_t i = 0; i < SHORT_RUN; i++) {
		requests[i] = (struct request){ .opcode = opcode,
						.id = i,
						.local = part(own, offset_of(i, length), length),
						.remote = at(target, offset_of(i, length)),
						.status = i < FAULTY	? IBV_WC_SUCCESS
							  : i == FAULTY ? status
									: IBV_WC_WR_FLUSH_ERR };
		if (is_responder() && opcode == SEND)
			post_receive(qp, i, requests[i].local);
	}
	blank(own.bytes, own.size);
	if (is_source_of(requests))
		fill(own.bytes, own.size, 0);
	expect_ok(ftruncate(fd, (off_t)PAGE));
	post_backlog(qp, requests, SHORT_RUN);
	for (size_t i = 0; i < SHORT_RUN; i++) {
		if (is_requester())
			expect_completion_of(qp, &requests[i]);
		else if (opcode == SEND)
			expect_status(qp->recv_cq, i,
				      i == FAULTY ? IBV_WC_LOC_PROT_ERR : requests[i].status);
	}
	barrier();
	if (!is_source_of(requests))
		expect_only((struct buffer){ own.bytes, SHORT_RUN * length }, 0, FAULTY * length,
			    0);
}

TEST(fault_ends_writes_at_the_right_one)
{
	fault_in_the_middle(WRITE, IBV_WC_REM_ACCESS_ERR, LENGTH);
	expect_denial("memory-fault");
}

TEST(fault_ends_reads_at_the_right_one)
{
	fault_in_the_middle(READ, IBV_WC_REM_ACCESS_ERR, LENGTH);
	expect_denial("memory-fault");
}

TEST(fault_ends_sends_at_the_right_one)
{
	fault_in_the_middle(SEND, IBV_WC_REM_OP_ERR, LENGTH);
	expect_refusal("memory-fault");
}

TEST(fault_ends_writes_through_a_conduit_at_the_right_one)
{
	open_conduits();
	fault_in_the_middle(WRITE, IBV_WC_REM_ACCESS_ERR, PADDED_LENGTH);
	expect_denial("memory-fault");
}

TEST(fault_ends_reads_through_a_conduit_at_the_right_one)
{
	open_conduits();
	fault_in_the_middle(READ, IBV_WC_REM_ACCESS_ERR, PADDED_LENGTH);
	expect_denial("memory-fault");
}

/* The receive queue's later entries are stale, and name the same buffer. */
TEST(sends_take_no_more_receives_than_are_posted)
{
	struct buffer own = is_requester() ? make_filled_buffer(PAGE, 0) : make_file_buffer(PAGE);
	struct ibv_qp *qp = connected_qp(.recv_wrs = 8);
	struct request requests[SHORT_RUN];

	for (size_t i = 0; i < SHORT_RUN; i++)
		requests[i] = (struct request){ SEND, i, .local = part(own, i * LENGTH, LENGTH) };
	for (size_t i = 0; i < SHORT_RUN + FAULTY; i++) {
		if (is_requester() && i < SHORT_RUN)
			perform(qp, .opcode = SEND, .local = NO_SGE);
		if (is_responder())
			post_receive(qp, i % SHORT_RUN, requests[i % SHORT_RUN].local);
		if (is_responder() && i < SHORT_RUN)
			expect_receive(qp, .id = i);
	}
	post_backlog(qp, requests, SHORT_RUN);
	for (size_t i = 0; i < SHORT_RUN; i++) {
		if (is_requester()) {
			expect_completion_of(qp, &requests[i]);
			continue;
		}
		if (i >= FAULTY) {
			expect_only(own, 0, i * LENGTH, 0);
			post_receive(qp, i, requests[i].local);
		}
		expect_arrival_of(qp, &requests[i]);
	}
	barrier();
}

TEST(requests_of_two_qps_keep_to_their_own_receives)
{
	struct buffer own = is_requester() ? make_filled_buffer(PAGE, 0) : make_file_buffer(PAGE);
	struct ibv_qp *qps[] = { working_qp(), working_qp() };
	struct request requests[SHORT_RUN];

	for (size_t i = 0; i < SHORT_RUN; i++) {
		requests[i] = (struct request){ SEND, i, .local = part(own, i * LENGTH, LENGTH) };
		if (is_responder())
			post_receive(qps[i / 2 % 2], i, requests[i].local);
	}
	barrier();
	if (is_requester()) {
		stop_end(RESPONDER);
		for (size_t i = 0; i < SHORT_RUN; i++)
			post_request(qps[i / 2 % 2], &requests[i]);
		resume_end(RESPONDER);
	}
	for (size_t i = 0; i < SHORT_RUN; i++)
		(is_requester() ? expect_completion_of : expect_arrival_of)(qps[i / 2 % 2],
									    &requests[i]);
	if (is_responder())
		expect_only(own, 0, SHORT_RUN * LENGTH, 0);
	barrier();
}
