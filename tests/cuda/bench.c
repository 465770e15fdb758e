/*
 * `make bench-gpu`: WRITEs of 8 MiB between two processes, beside what the driver does by itself.
 * It uses the tests' harness for its two processes, and judges no figure.
 */
#include <stdio.h>

#include "base/clock.h"
#include "cuda/gpu.h"

#define SIZE (8 * MIB)
#define IN_FLIGHT 8

static unsigned rounds(void)
{
	return (unsigned)number_from_environment("ADVERB_BENCH_ROUNDS", 200);
}

static double rate_since(uint64_t start_ns)
{
	return (double)SIZE * rounds() / (double)(adv_now_ns() - start_ns);
}

/* The responder polls, as a program that waits for data would, until a SEND ends the stream. */
static double write_rate(struct rig rig)
{
	transfer(rig, WRITE, 0, SIZE);
	post_receive(rig.qp, 1, NO_SGE);
	barrier();
	if (is_responder()) {
		expect_receive(rig.qp, .id = 1);
		return 0;
	}

	uint64_t start = adv_now_ns();

	for (unsigned i = 0; i < rounds() + IN_FLIGHT; i++) {
		if (i >= IN_FLIGHT)
			expect_status(rig.qp->send_cq, 0, IBV_WC_SUCCESS);
		if (i < rounds())
			post(rig.qp, .opcode = WRITE, .local = whole(rig.buffer),
			     .remote = rig.peer);
	}

	double rate = rate_since(start);

	perform(rig.qp, .opcode = SEND);
	return rate;
}

static double memcpy_rate(cu_address to, cu_address from)
{
	expect_ok(cuMemcpy(to, from, SIZE));
	expect_ok(cuCtxSynchronize());

	uint64_t start = adv_now_ns();

	for (unsigned i = 0; i < rounds(); i++)
		expect_ok(cuMemcpy(to, from, SIZE));
	expect_ok(cuCtxSynchronize());
	return rate_since(start);
}

static void report(const char *what, double ours, const char *beside, double theirs)
{
	printf("%s, 8 MiB: adverb0 %.1f GB/s; %s %.1f GB/s; ratio %.2f%s\n", what, ours, beside,
	       theirs, ours / theirs, stand_in_counts ? " (stand-in: these mean nothing)" : "");
}

TEST(gpu_to_gpu)
{
	struct rig rig = make_gpu_rig(DEVICE, SIZE, OPTIONS());
	struct cu_ipc_handle handle;
	cu_address theirs;

	warm_up(rig);

	double ours = write_rate(rig);

	expect_ok(cuIpcGetMemHandle(&handle, address_in(rig.buffer, 0)));
	share(RESPONDER, &handle, sizeof(handle));
	if (is_requester()) {
		expect_ok(cuIpcOpenMemHandle_v2(&theirs, handle, CU_IPC_LAZY_PEER_ACCESS));
		report("GPU to GPU", ours, "cuMemcpy through IPC",
		       memcpy_rate(theirs, address_in(rig.buffer, 0)));
		expect_ok(cuIpcCloseMemHandle(theirs));
	}
	barrier();
}

TEST(host_to_gpu)
{
	struct rig rig = make_gpu_rig(is_requester() ? HOST : DEVICE, SIZE, OPTIONS());
	double ours = write_rate(rig);

	if (is_requester())
		report("Host to GPU", ours, "pageable cuMemcpy",
		       memcpy_rate((uintptr_t)allocate_sort(DEVICE, SIZE),
				   address_in(rig.buffer, 0)));
	barrier();
}
