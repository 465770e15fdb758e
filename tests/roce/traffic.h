/* Random requests in both directions between two QPs, with every outcome checked. */
#pragma once

#include "roce/world.h"

#define BIT(opcode) (1U << IBV_WR_##opcode)
#define EVERY_OPCODE                                                                   \
	(BIT(SEND) | BIT(SEND_WITH_IMM) | BIT(RDMA_WRITE) | BIT(RDMA_WRITE_WITH_IMM) | \
	 BIT(RDMA_READ) | BIT(ATOMIC_FETCH_AND_ADD) | BIT(ATOMIC_CMP_AND_SWP) | BIT(ATOMIC_WRITE))

struct traffic {
	enum ibv_qp_type type;
	uint32_t requests; /* In each direction; up to 256 */
	uint32_t longest;
	unsigned opcodes; /* A bit for each enum ibv_wr_opcode */
	bool all_longest;
	bool late_receives;
};

struct outcome {
	uint32_t received, failed_qps;
	uint32_t placed; /* Unreliable messages that were found whole in their own places */
	uint64_t packets_sent, packets_resent, elapsed_ns;
};

/* Fails the test if anything arrives twice, out of order or damaged, or if a request hangs. */
struct outcome run_traffic(uint64_t seed, const struct weather *weather,
			   const struct traffic *traffic);
