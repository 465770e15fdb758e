/*
 * The RoCE wire in every kind of weather. All times are simulated.
 *
 * roce-simulation [SCHEDULES [FIRST_SEED]]
 */
#include <inttypes.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

#include "base/clock.h"
#include "roce/traffic.h"

#define SMALL_SOCKET (208 * ADV_KIB)

static uint64_t schedules = 3000;
static uint64_t first_seed = 1;

static const struct weather calm = { .delay_ns = 5 * ADV_MICROSECOND,
				     .bytes_per_ns = 2,
				     .queue_bytes = SMALL_SOCKET };

static double up_to(double most)
{
	return world_chance(0.3) ? 0 : most * world_random(1000) / 1000;
}

static struct weather random_weather(uint64_t seed, double most_loss)
{
	struct weather weather = calm;

	world_start(~seed, &calm);
	weather.loss = up_to(most_loss);
	weather.duplication = up_to(0.1);
	weather.reordering = up_to(0.1);
	weather.corruption = up_to(0.02);
	weather.delay_ns = world_random(2 * ADV_MILLISECOND) >> world_random(10);
	weather.bytes_per_ns = 0.1 + up_to(10);
	weather.queue_bytes = (32 * ADV_KIB) << world_random(7);
	weather.ipv6 = world_chance(0.3);
	weather.counting_ids = world_chance(0.3);
	weather.polled = world_chance(0.5);
	return weather;
}

static struct traffic random_traffic(void)
{
	struct traffic traffic = { .type = IBV_QPT_RC, .opcodes = EVERY_OPCODE };

	traffic.requests = 1 + world_random(60);
	traffic.longest = world_chance(0.1) ? 300 * ADV_KIB : 10 * ADV_KIB;
	traffic.late_receives = world_chance(0.3);
	return traffic;
}

static void every_request_runs_once_in_order_and_intact(void **state)
{
	uint64_t resent = 0;

	(void)state;
	for (uint64_t seed = first_seed; seed < first_seed + schedules; seed++) {
		struct weather weather = random_weather(seed, 0.1);
		struct traffic traffic = random_traffic();
		struct outcome outcome = run_traffic(seed, &weather, &traffic);

		if (outcome.failed_qps)
			fail_msg("seed %" PRIu64 ": a QP gave up", seed);
		resent += outcome.packets_resent;
	}
	assert_true(resent > 0);
}

static void a_network_that_fails_gives_an_error_and_no_wrong_byte(void **state)
{
	uint32_t failures = 0;

	(void)state;
	for (uint64_t seed = first_seed; seed <= first_seed + schedules / 10; seed++) {
		struct weather weather = random_weather(seed, 0.7);
		struct traffic traffic = random_traffic();

		weather.blackout_after_ns = seed % 2 ? 1 + world_random(ADV_MILLISECOND) : 0;
		failures += run_traffic(seed, &weather, &traffic).failed_qps;
	}
	assert_true(failures > 0);
}

/* The small packets behind the one that cannot pass keep the peer answering. */
static void a_path_that_drops_large_packets_gives_an_error(void **state)
{
	uint32_t failures = 0;

	(void)state;
	for (uint64_t seed = first_seed; seed <= first_seed + schedules / 30; seed++) {
		struct weather weather = random_weather(seed, 0);
		struct traffic traffic = random_traffic();

		weather.largest_packet = 500;
		traffic.longest = 1000;
		traffic.opcodes = seed % 2 ? BIT(RDMA_WRITE) : EVERY_OPCODE;
		failures += run_traffic(seed, &weather, &traffic).failed_qps;
	}
	assert_true(failures > 0);
}

static void an_unreliable_message_is_whole_or_lost(void **state)
{
	uint32_t sent = 0;
	uint32_t received = 0;

	(void)state;
	for (uint64_t seed = first_seed; seed <= first_seed + schedules / 10; seed++) {
		struct weather weather = random_weather(seed, 0.1);
		struct traffic traffic = { seed % 2 ? IBV_QPT_UC : IBV_QPT_UD, 40,
					   1 + world_random(4 * ADV_KIB), BIT(SEND_WITH_IMM),
					   true };

		sent += 2 * traffic.requests;
		received += run_traffic(seed, &weather, &traffic).received;
	}
	assert_in_range(received, sent / 4, sent - 1);
}

static void unreliable_messages_do_not_overflow_a_slow_receiver(void **state)
{
	const struct traffic uc = { IBV_QPT_UC, 20, ADV_MIB, BIT(SEND_WITH_IMM), true };
	const struct traffic ud = { IBV_QPT_UD, 256, 4 * ADV_KIB, BIT(SEND_WITH_IMM), true };
	struct weather slow = calm;

	(void)state;
	slow.bytes_per_ns = 0.01;
	assert_int_equal(run_traffic(1, &slow, &uc).received, 2 * uc.requests);
	assert_int_equal(run_traffic(1, &slow, &ud).received, 2 * ud.requests);
}

/* How much of what the narrowest point can carry was useful. */
static double efficiency(const struct weather *weather, unsigned opcodes)
{
	const struct traffic bulk = { IBV_QPT_RC, 28, ADV_MIB, opcodes, true };
	struct outcome outcome = run_traffic(1, weather, &bulk);
	double share = 2.0 * bulk.requests * bulk.longest / weather->bytes_per_ns /
		       (double)outcome.elapsed_ns;

	print_message("%.0f%% of the path; %" PRIu64 " of %" PRIu64 " packets were resends\n",
		      100 * share, outcome.packets_resent, outcome.packets_sent);
	assert_int_equal(outcome.failed_qps, 0);
	return share;
}

static void bulk_transfers_fill_a_path_with_a_small_buffer(void **state)
{
	(void)state;
	assert_true(efficiency(&calm, BIT(RDMA_WRITE)) > 0.7);
	assert_true(efficiency(&calm, BIT(RDMA_READ)) > 0.6);
}

static void bulk_transfers_keep_going_on_a_lossy_path(void **state)
{
	struct weather lossy = calm;

	(void)state;
	lossy.loss = 0.001;
	assert_true(efficiency(&lossy, BIT(RDMA_WRITE)) > 0.6);
	assert_true(efficiency(&lossy, BIT(RDMA_READ)) > 0.5);
	lossy.loss = 0.05;
	assert_true(efficiency(&lossy, BIT(RDMA_WRITE)) > 0.01);
	assert_true(efficiency(&lossy, BIT(RDMA_READ)) > 0.01);
}

static void a_long_round_trip_is_learned(void **state)
{
	const struct traffic bulk = { IBV_QPT_RC, 200, 64 * ADV_KIB, BIT(RDMA_WRITE), true };
	struct weather far = calm;

	(void)state;
	far.queue_bytes = 16 * ADV_MIB;
	for (far.delay_ns = 10 * ADV_MILLISECOND; far.delay_ns <= 100 * ADV_MILLISECOND;
	     far.delay_ns += 15 * ADV_MILLISECOND) {
		struct outcome outcome = run_traffic(1, &far, &bulk);

		print_message("%" PRIu64 " ms; %" PRIu64 " of %" PRIu64 " packets were resends\n",
			      outcome.elapsed_ns / ADV_MILLISECOND, outcome.packets_resent,
			      outcome.packets_sent);
		assert_int_equal(outcome.failed_qps, 0);
		assert_in_range(outcome.packets_resent, 0, outcome.packets_sent / 10);
		/* From 128 packets the window needs 53 round trips, if no timeout has set it back.
		 */
		assert_in_range(outcome.elapsed_ns / (2 * far.delay_ns), 1, 58);
	}
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_request_runs_once_in_order_and_intact),
		cmocka_unit_test(a_network_that_fails_gives_an_error_and_no_wrong_byte),
		cmocka_unit_test(a_path_that_drops_large_packets_gives_an_error),
		cmocka_unit_test(an_unreliable_message_is_whole_or_lost),
		cmocka_unit_test(unreliable_messages_do_not_overflow_a_slow_receiver),
		cmocka_unit_test(bulk_transfers_fill_a_path_with_a_small_buffer),
		cmocka_unit_test(bulk_transfers_keep_going_on_a_lossy_path),
		cmocka_unit_test(a_long_round_trip_is_learned),
	};

	if (argc > 1)
		schedules = strtoull(argv[1], NULL, 0);
	if (argc > 2)
		first_seed = strtoull(argv[2], NULL, 0);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
