/*
 * Each request has a place of its own at each end. Whatever has been checked there is then wiped,
 * so a request that ran twice shows at the end, as does a byte that went astray.
 */
#include "roce/traffic.h"

#include <inttypes.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

#include "base/clock.h"
#include "link/roce/counters.h"

#define MOST_REQUESTS 256
#define ARENA (64 * ADV_MIB)
#define NOISE (2 * ADV_MIB)
#define QKEY 7
#define LONGEST_RUN_NS (120 * ADV_SECOND)
#define LAST_ECHO_NS (10 * ADV_MILLISECOND)
#define ALL_ACCESS                                                                   \
	(IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | \
	 IBV_ACCESS_REMOTE_ATOMIC)

#define CHECK(condition)                                                                \
	do {                                                                            \
		if (!(condition))                                                       \
			fail_msg("seed %" PRIu64 ": not so: %s", run.seed, #condition); \
	} while (0)

struct job {
	enum ibv_wr_opcode opcode;
	uint32_t length;
	uint8_t *source, *sink;
	uint64_t sum_before; /* What an atomic must find */
	bool signaled, checked;
};

/* A QP's requests, and the receives that they use at its peer. */
struct flow {
	struct adv_qp *qp, *peer;
	struct job jobs[MOST_REQUESTS];
	uint32_t posted, completed, receives_posted, received;
	uint64_t *counter, sum;
};

static struct {
	uint64_t seed;
	const struct traffic *traffic;
	struct flow flows[2];
	struct ibv_mr *mr;
	struct ibv_ah *ah;
	uint32_t used, header;
	struct outcome outcome;
} run;

/* The noise comes first, and is never written. */
static _Alignas(uint64_t) uint8_t arena[ARENA];

static bool takes_receive(const struct job *job)
{
	return adv_opcodes[job->opcode].traits & ADV_TAKES_RECV;
}

static bool is_atomic(const struct job *job)
{
	return job->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD ||
	       job->opcode == IBV_WR_ATOMIC_CMP_AND_SWP;
}

static uint8_t *allocate(uint32_t size)
{
	uint8_t *place = arena + run.used;

	run.used += (uint32_t)adv_align_up(size, sizeof(uint64_t)) + sizeof(uint64_t);
	CHECK(run.used <= ARENA);
	return place;
}

static uint32_t random_length(uint32_t mtu)
{
	uint32_t longest = run.traffic->longest;
	uint32_t near_packets = world_random(4) * mtu + world_random(3);
	uint32_t any = world_random(longest + 1) >> world_random(12);

	if (run.traffic->all_longest)
		return longest;
	return world_chance(0.3) ? ADV_MIN(near_packets - (near_packets > 0), longest) : any;
}

static void plan(struct flow *flow, uint32_t mtu)
{
	flow->counter = (uint64_t *)allocate(sizeof(uint64_t));
	for (uint32_t i = 0; i < run.traffic->requests; i++) {
		struct job *job = &flow->jobs[i];

		do
			job->opcode = world_random(ADV_OPCODES);
		while (!(run.traffic->opcodes & 1U << job->opcode));
		job->length = (adv_opcodes[job->opcode].traits & ADV_IS_ATOMIC)
				      ? ADV_ATOMIC_SIZE
				      : random_length(mtu);
		job->source = arena + world_random(NOISE - job->length);
		job->sink = allocate(run.header + job->length) + run.header;
		job->signaled = i + 1 == run.traffic->requests || world_chance(0.7);
		job->sum_before = flow->sum;
		flow->sum += is_atomic(job) ? i + 1 : 0;
	}
}

/* Most of the time in two pieces. */
static int describe(struct ibv_sge sge[2], const uint8_t *place, uint32_t length)
{
	uint32_t first =
		length > ADV_ATOMIC_SIZE && world_chance(0.5) ? world_random(length) : length;

	sge[0] = (struct ibv_sge){ (uintptr_t)place, first, run.mr->lkey };
	sge[1] = (struct ibv_sge){ (uintptr_t)place + first, length - first, run.mr->lkey };
	return 1 + (first < length);
}

static void post_request(struct flow *flow)
{
	uint32_t index = flow->posted++;
	const struct job *job = &flow->jobs[index];
	bool fetches = adv_opcodes[job->opcode].traits & ADV_FETCHES;
	struct ibv_sge sge[2];
	struct ibv_send_wr wr = {
		.wr_id = index,
		.sg_list = sge,
		.num_sge = describe(sge, fetches ? job->sink : job->source, job->length),
		.opcode = job->opcode,
		.send_flags = (job->signaled ? IBV_SEND_SIGNALED : 0) |
			      (world_chance(0.05) ? IBV_SEND_FENCE : 0) |
			      (job->length < 60 && world_chance(0.5) ? IBV_SEND_INLINE : 0),
		.imm_data = index,
		.wr.rdma = { (uintptr_t)(fetches ? job->source : job->sink), run.mr->rkey },
	};
	bool adds = job->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;

	if (is_atomic(job)) {
		wr.wr.atomic.remote_addr = (uintptr_t)flow->counter;
		wr.wr.atomic.compare_add = adds ? index + 1 : job->sum_before;
		wr.wr.atomic.swap = job->sum_before + index + 1;
		wr.wr.atomic.rkey = run.mr->rkey;
	} else if (run.ah) {
		wr.wr.ud.ah = run.ah;
		wr.wr.ud.remote_qpn = flow->peer->number;
		wr.wr.ud.remote_qkey = QKEY;
	}
	CHECK(adv_post_send(flow->qp, &wr, &(struct ibv_send_wr *){ NULL }) == 0);
}

static void post_receive(struct flow *flow)
{
	uint32_t index = flow->receives_posted++;
	const struct job *job = &flow->jobs[index];
	struct ibv_sge sge[2];
	struct ibv_recv_wr wr = { .wr_id = MOST_REQUESTS + index, .sg_list = sge };

	if (!takes_receive(job))
		return;
	if (job->opcode != IBV_WR_RDMA_WRITE_WITH_IMM)
		wr.num_sge = describe(sge, job->sink - run.header, run.header + job->length);
	CHECK(adv_post_recv(flow->peer, &wr, &(struct ibv_recv_wr *){ NULL }) == 0);
}

static void check_once(struct job *job)
{
	const void *expected = is_atomic(job) ? (void *)&job->sum_before : job->source;

	if (job->checked)
		return;
	CHECK(memcmp(job->sink, expected, job->length) == 0);
	memset(job->sink - run.header, 0, run.header + job->length);
	job->checked = true;
}

static bool is_reliable(void)
{
	return run.traffic->type == IBV_QPT_RC;
}

/* A completion vouches for the unsignalled requests before it. */
static void take_completion(struct flow *flow, const struct ibv_wc *wc)
{
	CHECK(wc->wr_id >= flow->completed && wc->wr_id < flow->posted);
	for (; flow->completed <= wc->wr_id; flow->completed++) {
		struct job *job = &flow->jobs[flow->completed];

		CHECK(flow->completed == wc->wr_id || !job->signaled);
		if (is_reliable() && wc->status == IBV_WC_SUCCESS)
			check_once(job);
	}
	CHECK(wc->status == IBV_WC_SUCCESS || wc->status == IBV_WC_RETRY_EXC_ERR ||
	      wc->status == IBV_WC_WR_FLUSH_ERR);
	run.outcome.failed_qps += wc->status == IBV_WC_RETRY_EXC_ERR;
}

/* A receive vouches for the WRITEs before it. Unreliable messages are all of one length. */
static void take_receive(struct flow *flow, const struct ibv_wc *wc)
{
	uint32_t index = (uint32_t)wc->wr_id - MOST_REQUESTS;
	struct job *job = &flow->jobs[index];

	if (wc->status == IBV_WC_WR_FLUSH_ERR)
		return;
	CHECK(wc->status == IBV_WC_SUCCESS && wc->byte_len == run.header + job->length);
	run.outcome.received++;
	if (!is_reliable()) {
		CHECK(wc->imm_data < flow->posted);
		CHECK(memcmp(job->sink, flow->jobs[wc->imm_data].source, job->length) == 0);
		return;
	}
	CHECK(job->opcode == IBV_WR_SEND ? !wc->wc_flags : wc->imm_data == index);
	CHECK(index >= flow->received && index < flow->posted);
	for (; flow->received <= index; flow->received++) {
		job = &flow->jobs[flow->received];
		CHECK(flow->received == index || !takes_receive(job));
		if (!(adv_opcodes[job->opcode].traits & ADV_FETCHES))
			check_once(job);
	}
}

static void take_turn(struct flow *flow, struct flow *other)
{
	uint32_t requests = run.traffic->requests;
	struct ibv_wc wc;

	while (flow->receives_posted < requests &&
	       (!run.traffic->late_receives || world_chance(0.2)))
		post_receive(flow);
	for (uint32_t burst = world_random(40); burst && flow->posted < requests; burst--)
		post_request(flow);
	while (world_poll(flow->qp, &wc)) {
		if (wc.wr_id < MOST_REQUESTS)
			take_completion(flow, &wc);
		else
			take_receive(other, &wc);
	}
}

static void set_up(void)
{
	const struct traffic *traffic = run.traffic;
	struct adv_qp *qps[2] = { world_qp(traffic->type, MOST_REQUESTS),
				  world_qp(traffic->type, MOST_REQUESTS) };
	enum ibv_mtu mtu = traffic->all_longest ? IBV_MTU_1024 : IBV_MTU_256 + world_random(5);
	uint8_t depth = 1 + world_random(16);
	struct ibv_ah_attr mirror = world_mirror();
	uint32_t psns[2];

	/* On-demand memory is copied by the kernel, a joined run of packets at a time. */
	run.mr = world_register(arena, ARENA,
				ALL_ACCESS | (world_chance(0.1) ? IBV_ACCESS_ON_DEMAND : 0));
	if (traffic->type == IBV_QPT_UD)
		CHECK(adv_create_ah(world.pd, &mirror, &run.ah) == 0);
	run.header = run.ah ? ADV_GRH_SIZE : 0;
	for (int i = 0; i < 2; i++)
		psns[i] = ADV_PSN_MASK - world_random(world_chance(0.5) ? 200 : ADV_PSN_MASK);
	for (int i = 0; i < 2; i++) {
		run.flows[i].qp = qps[i];
		run.flows[i].peer = qps[!i];
		plan(&run.flows[i], 1U << adv_mtu_shift(mtu));
		world_connect(qps[i], (struct ibv_qp_attr){ .path_mtu = mtu,
							    .qkey = QKEY,
							    .sq_psn = psns[i],
							    .rq_psn = psns[!i],
							    .dest_qp_num = qps[!i]->number,
							    .qp_access_flags = ALL_ACCESS,
							    .max_rd_atomic = depth,
							    .max_dest_rd_atomic = depth });
	}
}

static void check_leftovers(struct flow *flow)
{
	bool all_done = is_reliable() && !run.outcome.failed_qps;

	CHECK(!all_done || *flow->counter == flow->sum);
	*flow->counter = 0;
	for (uint32_t i = 0; i < run.traffic->requests; i++) {
		const struct job *job = &flow->jobs[i];

		CHECK(!all_done || (job->checked && (i < flow->received || !takes_receive(job))));
		run.outcome.placed +=
			!is_reliable() && memcmp(job->sink, job->source, job->length) == 0;
		if (!job->checked)
			memset(job->sink - run.header, 0, run.header + job->length);
	}
}

static void tear_down(void)
{
	for (int i = 0; i < 2; i++) {
		check_leftovers(&run.flows[i]);
		world_destroy_qp(run.flows[i].qp);
	}
	CHECK(!arena[NOISE] && memcmp(arena + NOISE, arena + NOISE + 1, run.used - NOISE) == 0);
	CHECK(adv_dereg_mr(run.mr) == 0 && (!run.ah || adv_destroy_ah(run.ah) == 0));
}

static void step(uint64_t most_ns)
{
	world_step(most_ns);
	take_turn(&run.flows[0], &run.flows[1]);
	take_turn(&run.flows[1], &run.flows[0]);
}

struct outcome run_traffic(uint64_t seed, const struct weather *weather,
			   const struct traffic *traffic)
{
	const uint64_t start = world.now_ns;

	for (uint32_t at = arena[0] ? NOISE : 0; at < NOISE; at++)
		arena[at] = (uint8_t)(1 + (at * 2654435761U >> 13) % 255);
	memset(&run, 0, sizeof(run));
	memset(adv_roce_counters, 0, sizeof(adv_roce_counters));
	run.seed = seed;
	run.traffic = traffic;
	run.used = NOISE;
	world_start(seed, weather);
	set_up();
	while (run.flows[0].completed + run.flows[1].completed < 2 * traffic->requests) {
		CHECK(world.now_ns - start < LONGEST_RUN_NS);
		step(1 + (world_random(ADV_MILLISECOND) >> world_random(8)));
	}
	run.outcome.elapsed_ns = world.now_ns - start;
	for (uint64_t end = world.now_ns + LAST_ECHO_NS;
	     world.now_ns < end || network_next_arrival_ns() != ADV_NEVER;)
		step(LAST_ECHO_NS);
	run.outcome.packets_sent = adv_roce_counters[ADV_ROCE_SENT];
	run.outcome.packets_resent = adv_roce_counters[ADV_ROCE_RESENT];
	tear_down();
	return run.outcome;
}
