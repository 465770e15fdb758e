/* Packets sorted by length: who gets them, what that saves, and how they are put back in order. */
#include <inttypes.h>

#include "base/clock.h"
#include "link/roce/connection.h"
#include "link/roce/counters.h"
#include "link/roce/outbox.h"
#include "link/roce/query.h"
#include "roce/by_hand.h"
#include "roce/traffic.h"

#define SCHEDULES 300
#define SILENT_PEERS 20
#define STATUS_AT 4
#define UNSUPPORTED 0x0c /* A MAD status, IBA 13.4.7 */
#define MOST_HELD (ADV_PILES * ADV_BATCH_PACKETS)

static struct seen {
	uint8_t query[ADV_MAD_SIZE];
	size_t queries, out_of_order;
	uint32_t next_psn;
} seen;

static void watch(const uint8_t *bytes, uint32_t size)
{
	struct adv_packet packet;

	assert_true(adv_packet_parse(&packet, (uint8_t *)bytes, size));
	if (packet.qpn == ADV_GSI_QPN) {
		memcpy(seen.query, packet.payload, sizeof(seen.query));
		seen.queries++;
		return;
	}
	seen.out_of_order += packet.psn != seen.next_psn;
	seen.next_psn = packet.psn + 1;
	note_answer(bytes, size);
}

static void start_watching(void)
{
	seen = (struct seen){ 0 };
	world.on_packet = watch;
}

/* Returns whether the QP has answered it. */
static bool hears(bool from_peer, struct adv_query query)
{
	const struct adv_connection *connection = qp->wire;

	world.on_packet = watch;
	query.subject = ADV_QUERY_SORTING;
	query.to = qp->number;
	adv_query_put(&connection->route, &query);
	adv_outbox_flush();
	seen.query[STATUS_AT + 1] = query.refused ? UNSUPPORTED : 0;
	seen.queries = 0;
	send_from(from_peer, (struct adv_packet){ .service = ADV_SERVICE_UD,
						  .operation = ADV_OP_SEND_ONLY,
						  .qpn = ADV_GSI_QPN,
						  .qkey = ADV_GSI_QKEY,
						  .size = ADV_MAD_SIZE,
						  .payload = seen.query });
	return seen.queries;
}

static void let_peer_sort(void)
{
	assert_true(hears(true, (struct adv_query){ 0 }));
}

/* Posts @count requests together, and acknowledges them. Returns how many sends they took. */
static uint64_t burst(enum ibv_wr_opcode opcode, uint32_t length, unsigned count)
{
	struct ibv_mr *source = world_register(memory, sizeof(memory), 0);
	struct ibv_sge sge = { (uintptr_t)memory, length, source->lkey };
	struct ibv_send_wr list[DEPTH];
	struct ibv_wc wc;

	for (unsigned i = 0; i < count; i++)
		list[i] = (struct ibv_send_wr){ .next = i + 1 < count ? &list[i + 1] : NULL,
						.sg_list = &sge,
						.num_sge = 1,
						.opcode = opcode,
						.send_flags = IBV_SEND_SIGNALED };
	world.sends = 0;
	assert_int_equal(adv_post_send(qp, list, &(struct ibv_send_wr *){ NULL }), 0);
	send_from(true, request(ADV_OP_ACK, qp->attr.sq_psn - 1, 0, 0));
	while (count--)
		assert_true(world_poll(qp, &wc));
	assert_int_equal(adv_dereg_mr(source), 0);
	return world.sends;
}

static void write_a_few(void)
{
	burst(IBV_WR_RDMA_WRITE, MTU + 8, DEPTH);
}

static void a_peer_that_does_not_answer_gets_three_queries_and_psn_order(void **state)
{
	(void)state;
	start_watching();
	for (int i = 0; i < 2000; i++)
		write_a_few();
	assert_int_equal(seen.queries, 3);
	assert_int_equal(seen.out_of_order, 0);
}

static void only_the_peers_answer_to_a_query_allows_sorting(void **state)
{
	const struct adv_query yes = { .is_answer = true };

	(void)state;
	start_watching();
	hears(true, yes);
	write_a_few();
	hears(false, yes);
	hears(true, (struct adv_query){ .is_answer = true, .from = 9 });
	hears(true, (struct adv_query){ .is_answer = true, .refused = true });
	write_a_few();
	assert_int_equal(seen.out_of_order, 0);
	hears(true, yes);
	write_a_few();
	assert_int_not_equal(seen.out_of_order, 0);
}

static void allow_sorting(void)
{
	write_a_few();
	hears(true, (struct adv_query){ .is_answer = true });
}

static void a_burst_needs_one_send_for_each_length(void **state)
{
	(void)state;
	assert_true(burst(IBV_WR_RDMA_WRITE, 3 * MTU + 8, DEPTH) >= 2UL * DEPTH);
	allow_sorting();
	assert_int_equal(burst(IBV_WR_RDMA_WRITE, 3 * MTU + 8, DEPTH), 3);
	assert_int_equal(burst(IBV_WR_RDMA_WRITE, 4 * MTU, DEPTH), 2);
	assert_int_equal(burst(IBV_WR_SEND, MTU + 8, DEPTH), 2);
	assert_int_equal(burst(IBV_WR_SEND, MTU + 8, 1), 1);
}

static void responses_share_their_sends_too(void **state)
{
	struct adv_packet read = request(ADV_OP_READ, PSN, 0, MTU + 8);
	const uint32_t size = adv_packet_size(&read);
	uint8_t batch[ADV_LARGEST_PACKET];

	(void)state;
	allow_sorting();
	for (size_t i = 0; i < DEPTH; i++, read.psn += 2)
		adv_packet_build(&read, batch + i * size);
	world.sends = answers = 0;
	world_inject(batch, DEPTH * size, size, true);
	world_step(0);
	assert_int_equal(answers, 2 * DEPTH);
	assert_int_equal(world.sends, 2);
}

static void an_ack_does_not_delay_the_reply_that_it_goes_with(void **state)
{
	const struct adv_connection *connection = qp->wire;
	const struct adv_packet packets[] = { request(ADV_OP_SEND_FIRST, 0, MTU, 0),
					      request(ADV_OP_SEND_LAST, 1, 16, 0),
					      request(ADV_OP_ACK, 2, 0, 0) };

	(void)state;
	start_watching();
	for (size_t i = 0; i < ADV_COUNT(packets); i++)
		adv_outbox_sort(&connection->route, &packets[i]);
	world.sends = 0;
	adv_outbox_flush();
	assert_int_equal(seen.out_of_order, 0);
	assert_int_equal(world.sends, 2);
}

static uint8_t send_early(enum adv_operation operation, uint32_t psn, uint32_t size)
{
	struct adv_packet packet = request(operation, psn, size, size);

	packet.overtakes = true;
	return send_from(true, packet);
}

static uint32_t held_requests(void)
{
	return ((struct adv_connection *)qp->wire)->early[0].count;
}

static void only_the_peer_may_ask(void **state)
{
	(void)state;
	assert_false(hears(false, (struct adv_query){ 0 }));
	assert_false(hears(true, (struct adv_query){ .from = 9 }));
	assert_int_equal(send_early(ADV_OP_WRITE_ONLY, PSN + 1, 8), ADV_NAK_SEQUENCE);
}

static void an_early_request_runs_only_in_its_turn_however_late(void **state)
{
	(void)state;
	let_peer_sort();
	payload[0] = 'c';
	send_early(ADV_OP_WRITE_ONLY, PSN + 2, 1);
	payload[0] = payload[1] = 'b';
	send_early(ADV_OP_WRITE_ONLY, PSN + 1, 2);
	world_step(ADV_SECOND);
	assert_int_equal(bytes_written() + answers, 0);
	memset(payload, 'a', 3);
	assert_int_equal(send_from(true, request(ADV_OP_WRITE_ONLY, PSN, 3, 3)), ACK);
	assert_string_equal(mr->addr, "cba");
	assert_int_equal(held_requests(), 0);
}

static void a_key_withdrawn_while_a_request_waits_stops_it(void **state)
{
	struct adv_packet first = request(ADV_OP_WRITE_ONLY, PSN, 0, 0);

	(void)state;
	let_peer_sort();
	send_early(ADV_OP_WRITE_ONLY, PSN + 1, 8);
	assert_int_equal(adv_dereg_mr(mr), 0);
	mr = NULL;
	assert_int_equal(send_from(true, first), ADV_NAK_ACCESS);
	assert_int_equal(bytes_written(), 0);
}

static void an_ack_waits_for_the_response_that_it_has_overtaken(void **state)
{
	(void)state;
	let_peer_sort();
	post_read(mr, MTU + 8);
	answers = 0;
	send_early(ADV_OP_ACK, 1, 0);
	send_early(ADV_OP_RESPONSE_LAST, 1, 8);
	assert_int_equal(bytes_written(), 0);
	send_from(true, request(ADV_OP_RESPONSE_FIRST, 0, MTU, 0));
	assert_int_equal(bytes_written(), MTU + 8);
	world_step(ADV_SECOND);
	assert_int_equal(answers, 0);
}

static void a_loss_gets_one_nak_at_once(void **state)
{
	(void)state;
	let_peer_sort();
	send_early(ADV_OP_WRITE_ONLY, PSN + 1, 8);
	send_early(ADV_OP_WRITE_ONLY, PSN + 9, 8);
	assert_int_equal(send_from(true, request(ADV_OP_WRITE_ONLY, PSN + 2, 8, 8)),
			 ADV_NAK_SEQUENCE);
	send_from(true, request(ADV_OP_WRITE_ONLY, PSN + 3, 8, 8));
	assert_int_equal(answers, 1);
	assert_int_equal(bytes_written() + held_requests(), 0);
}

static void a_missing_receive_is_no_loss(void **state)
{
	(void)state;
	let_peer_sort();
	send_early(ADV_OP_SEND_LAST, PSN + 2, 8);
	send_early(ADV_OP_SEND_LAST, PSN + 8, 8);
	send_from(true, request(ADV_OP_SEND_FIRST, PSN, MTU, 0));
	assert_int_equal(answer & ADV_SYNDROME_KIND, ADV_SYNDROME_RNR);
	send_from(true, request(ADV_OP_SEND_MIDDLE, PSN + 1, MTU, 0));
	assert_int_equal(answers, 1);
}

static void a_stray_from_far_ahead_is_not_kept(void **state)
{
	(void)state;
	let_peer_sort();
	assert_int_equal(send_early(ADV_OP_WRITE_ONLY, PSN + (1U << 20), 8), ADV_NAK_SEQUENCE);
	assert_int_equal(held_requests(), 0);
}

static void a_qp_holds_no_more_than_one_flush(void **state)
{
	(void)state;
	let_peer_sort();
	for (uint32_t ahead = 1; ahead < 3 * MOST_HELD; ahead++) {
		send_early(ADV_OP_WRITE_ONLY, PSN + ahead, 8);
		assert_in_range(held_requests(), 1, MOST_HELD);
	}
}

static void what_silent_peers_have_left_makes_room(void **state)
{
	struct adv_qp *silent[SILENT_PEERS];
	uint32_t held = 0;

	for (size_t i = 0; i < SILENT_PEERS; i++) {
		let_peer_sort();
		for (uint32_t ahead = 1; ahead <= MOST_HELD; ahead++)
			send_early(ADV_OP_WRITE_ONLY, PSN + ahead, 8);
		silent[i] = qp;
		assert_int_equal(adv_dereg_mr(mr) + connect_qp(state), 0);
	}
	let_peer_sort();
	send_early(ADV_OP_WRITE_ONLY, PSN + 1, 8);
	send_from(true, request(ADV_OP_WRITE_ONLY, PSN, 0, 0));
	assert_int_equal(bytes_written(), 8);
	for (size_t i = 0; i < SILENT_PEERS; i++) {
		held += ((struct adv_connection *)silent[i]->wire)->early[0].count;
		world_destroy_qp(silent[i]);
	}
	assert_in_range(held, 1, 16 * MOST_HELD);
}

static int connect_uc(void **state)
{
	(void)state;
	connect_qp_of(IBV_QPT_UC);
	return 0;
}

static void begin_write_early(uint32_t psn)
{
	struct adv_packet first = request(ADV_OP_WRITE_FIRST, psn, MTU, 2 * MTU + 8);

	first.overtakes = true;
	send_from(true, first);
}

/* As after a reset of this end alone, or a long outage: nobody has asked, and the PSN is unknown.
 */
static void uc_takes_sorted_packets_unasked_and_at_any_psn(void **state)
{
	const uint32_t psns[] = { PSN, PSN + (1U << 20), PSN - 50, ADV_PSN_MASK, PSN + 3 };

	(void)state;
	assert_int_equal(adv_dereg_mr(mr), 0);
	mr = world_register(memory, sizeof(memory), REMOTE_ACCESS);
	for (size_t i = 0; i < ADV_COUNT(psns); i++) {
		memset(memory, 0, sizeof(memory));
		send_early(ADV_OP_WRITE_LAST, adv_psn_add(psns[i], 2), 8);
		begin_write_early(psns[i]);
		assert_int_equal(bytes_written(), 0);
		send_from(true, request(ADV_OP_WRITE_MIDDLE, adv_psn_add(psns[i], 1), MTU, 0));
		assert_int_equal(bytes_written(), 2 * MTU + 8);
	}
}

static void uc_never_places_what_a_loss_has_left_behind(void **state)
{
	const uint32_t jumps[] = { 1, 3, 1U << 20, 3U << 22, ADV_PSN_MASK - (1U << 20) };

	(void)state;
	assert_int_equal(adv_dereg_mr(mr), 0);
	mr = world_register(memory, sizeof(memory), REMOTE_ACCESS);
	for (size_t i = 0; i < ADV_COUNT(jumps); i++) {
		begin_write_early(PSN);
		send_from(true, request(ADV_OP_WRITE_ONLY, adv_psn_add(PSN, jumps[i]), 0, 0));
		assert_int_equal(bytes_written() + held_requests(), 0);
	}
}

/* From 20 Mbit/s to 80 Gbit/s */
static struct weather flawless(uint64_t seed)
{
	return (struct weather){ .delay_ns = 5 * ADV_MICROSECOND,
				 .bytes_per_ns = 10.0 / (1U << seed % 13),
				 .queue_bytes = 16 * ADV_MIB,
				 .whole_batches = seed % 2,
				 .polled = true };
}

static void sorting_never_looks_like_loss(void **state)
{
	(void)state;
	world.on_packet = NULL;
	for (uint64_t seed = 1; seed <= SCHEDULES; seed++) {
		const struct weather weather = flawless(seed);
		const struct traffic traffic = { IBV_QPT_RC, 100, ADV_KIB << seed % 9,
						 EVERY_OPCODE };

		run_traffic(seed, &weather, &traffic);
		if (adv_roce_counters[ADV_ROCE_OUT_OF_ORDER])
			fail_msg("seed %" PRIu64 ": a packet was taken for lost", seed);
	}
}

static void uc_shares_its_sends_and_loses_nothing_by_it(void **state)
{
	const unsigned opcodes[] = { BIT(SEND_WITH_IMM), BIT(RDMA_WRITE) };
	uint64_t sends = 0, messages = 0;

	(void)state;
	world.on_packet = NULL;
	for (uint64_t seed = 1; seed <= SCHEDULES; seed++) {
		const struct weather weather = flawless(seed / 2);
		const struct traffic traffic = { IBV_QPT_UC, 256, 1025 + (uint32_t)seed * 13,
						 opcodes[seed % 2], true };

		world.sends = 0;
		assert_int_equal(run_traffic(seed, &weather, &traffic).placed,
				 2 * traffic.requests);
		/* A slow path gets many of credit.h's marks, which are sends too. */
		if (weather.bytes_per_ns > 1) {
			sends += world.sends;
			messages += 2UL * traffic.requests;
		}
	}
	assert_in_range(sends, 1, messages * 3 / 4);
}

static void a_duplicate_costs_uc_no_other_message(void **state)
{
	const struct traffic traffic = { IBV_QPT_UC, 256, 3000, BIT(RDMA_WRITE), true };
	struct weather weather = flawless(0);

	(void)state;
	world.on_packet = NULL;
	weather.duplication = 0.05;
	for (uint64_t seed = 1; seed <= 50; seed++)
		assert_int_equal(run_traffic(seed, &weather, &traffic).placed,
				 2 * traffic.requests);
}

/* A WRITE of 3,000 B has three packets, and so 94 in 100 have all of theirs. */
static void a_loss_costs_uc_only_its_own_message(void **state)
{
	const struct traffic traffic = { IBV_QPT_UC, 256, 3000, BIT(RDMA_WRITE), true };
	struct weather weather = flawless(0);
	uint32_t placed = 0;

	(void)state;
	world.on_packet = NULL;
	weather.loss = 0.02;
	for (uint64_t seed = 1; seed <= 50; seed++)
		placed += run_traffic(seed, &weather, &traffic).placed;
	assert_in_range(placed / traffic.requests, 92, 97);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_peer_that_does_not_answer_gets_three_queries_and_psn_order),
		TEST(only_the_peers_answer_to_a_query_allows_sorting),
		TEST(a_burst_needs_one_send_for_each_length),
		TEST(responses_share_their_sends_too),
		TEST(an_ack_does_not_delay_the_reply_that_it_goes_with),
		TEST(only_the_peer_may_ask),
		TEST(an_early_request_runs_only_in_its_turn_however_late),
		TEST(a_key_withdrawn_while_a_request_waits_stops_it),
		TEST(an_ack_waits_for_the_response_that_it_has_overtaken),
		TEST(a_loss_gets_one_nak_at_once),
		TEST(a_missing_receive_is_no_loss),
		TEST(a_stray_from_far_ahead_is_not_kept),
		TEST(a_qp_holds_no_more_than_one_flush),
		TEST(what_silent_peers_have_left_makes_room),
		cmocka_unit_test_setup_teardown(uc_takes_sorted_packets_unasked_and_at_any_psn,
						connect_uc, destroy_qp),
		cmocka_unit_test_setup_teardown(uc_never_places_what_a_loss_has_left_behind,
						connect_uc, destroy_qp),
		cmocka_unit_test(sorting_never_looks_like_loss),
		cmocka_unit_test(uc_shares_its_sends_and_loses_nothing_by_it),
		cmocka_unit_test(a_duplicate_costs_uc_no_other_message),
		cmocka_unit_test(a_loss_costs_uc_only_its_own_message),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
