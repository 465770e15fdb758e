/* Packets sorted by length: who gets them, what that saves, and how they are put back in order. */
#include <inttypes.h>

#include "base/clock.h"
#include "link/roce/counters.h"
#include "link/roce/early.h"
#include "link/roce/outbox.h"
#include "link/roce/query.h"
#include "roce/by_hand.h"
#include "roce/traffic.h"

#define SCHEDULES 300
#define STATUS_AT 4
#define UNSUPPORTED 0x0c /* A MAD status, IBA 13.4.7 */
#define MOST_HELD (ADV_PILES * ADV_BATCH_PACKETS)

static const struct weather flawless = { .delay_ns = 5 * ADV_MICROSECOND,
					 .bytes_per_ns = 10,
					 .queue_bytes = 16 * ADV_MIB,
					 .polled = true };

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

static void only_the_peer_may_ask(void **state)
{
	(void)state;
	assert_false(hears(false, (struct adv_query){ 0 }));
	assert_false(hears(true, (struct adv_query){ .from = 9 }));
	assert_int_equal(send_from(true, request(ADV_OP_WRITE_ONLY, PSN + 1, 8, 8)),
			 ADV_NAK_SEQUENCE);
}

static void an_early_request_runs_only_in_its_turn(void **state)
{
	(void)state;
	let_peer_sort();
	payload[0] = 'c';
	assert_int_equal(send_from(true, request(ADV_OP_WRITE_ONLY, PSN + 2, 1, 1)), NO_ANSWER);
	payload[0] = payload[1] = 'b';
	assert_int_equal(send_from(true, request(ADV_OP_WRITE_ONLY, PSN + 1, 2, 2)), NO_ANSWER);
	assert_int_equal(bytes_written(), 0);
	memset(payload, 'a', 3);
	assert_int_equal(send_from(true, request(ADV_OP_WRITE_ONLY, PSN, 3, 3)), ACK);
	assert_string_equal(mr->addr, "cba");
	assert_int_equal(adv_early_deadline_ns(), ADV_NEVER);
}

static void a_key_withdrawn_while_a_request_waits_stops_it(void **state)
{
	struct adv_packet first = request(ADV_OP_WRITE_ONLY, PSN, 0, 0);

	(void)state;
	let_peer_sort();
	send_from(true, request(ADV_OP_WRITE_ONLY, PSN + 1, 8, 8));
	assert_int_equal(adv_dereg_mr(mr), 0);
	mr = NULL;
	assert_int_equal(send_from(true, first), ADV_NAK_ACCESS);
	assert_int_equal(bytes_written(), 0);
}

static void an_ack_waits_for_the_response_that_it_has_overtaken(void **state)
{
	struct ibv_wc wc;

	(void)state;
	let_peer_sort();
	post_read(mr, MTU + 8);
	answers = 0;
	send_from(true, request(ADV_OP_ACK, 1, 0, 0));
	send_from(true, request(ADV_OP_RESPONSE_LAST, 1, 8, 0));
	assert_int_equal(bytes_written(), 0);
	send_from(true, request(ADV_OP_RESPONSE_FIRST, 0, MTU, 0));
	assert_int_equal(bytes_written(), MTU + 8);
	world_step(ADV_SECOND);
	assert_int_equal(answers, 0);
	assert_false(world_poll(qp, &wc));
}

static void a_gap_that_lasts_gets_its_nak(void **state)
{
	const uint64_t start_ns = world.now_ns;

	(void)state;
	let_peer_sort();
	assert_int_equal(send_from(true, request(ADV_OP_WRITE_ONLY, PSN + 1, 8, 8)), NO_ANSWER);
	world_step(ADV_SECOND);
	assert_int_equal(answer, ADV_NAK_SEQUENCE);
	assert_true(world.now_ns - start_ns < ADV_MILLISECOND);
	assert_int_equal(bytes_written(), 0);
}

static void what_sorting_cannot_explain_gets_a_nak_at_once(void **state)
{
	const struct {
		enum adv_operation operation;
		uint32_t ahead, before;
	} cases[] = { { ADV_OP_WRITE_MIDDLE, 1, 0 },
		      { ADV_OP_WRITE_ONLY, 1U << 20, 0 },
		      { ADV_OP_WRITE_ONLY, MOST_HELD + 1, MOST_HELD } };

	for (size_t i = 0; i < ADV_COUNT(cases); i++) {
		assert_int_equal(destroy_qp(state) + connect_qp(state), 0);
		let_peer_sort();
		for (uint32_t psn = PSN + 1; psn <= PSN + cases[i].before; psn++)
			send_from(true, request(ADV_OP_WRITE_ONLY, psn, 8, 8));
		assert_int_equal(answers, 0);
		assert_int_equal(send_from(true, request(cases[i].operation, PSN + cases[i].ahead,
							 MTU, MTU)),
				 ADV_NAK_SEQUENCE);
		assert_int_equal(adv_early_deadline_ns(), ADV_NEVER);
	}
}

static void a_qp_takes_its_early_packets_with_it(void **state)
{
	let_peer_sort();
	send_from(true, request(ADV_OP_WRITE_ONLY, PSN + 1, 8, 8));
	assert_int_not_equal(adv_early_deadline_ns(), ADV_NEVER);
	assert_int_equal(destroy_qp(state) + connect_qp(state), 0);
	assert_int_equal(adv_early_deadline_ns(), ADV_NEVER);
}

static void sorting_never_looks_like_loss(void **state)
{
	(void)state;
	world.on_packet = NULL;
	for (uint64_t seed = 1; seed <= SCHEDULES; seed++) {
		const struct traffic traffic = { IBV_QPT_RC, 100, ADV_KIB << seed % 9,
						 EVERY_OPCODE };

		run_traffic(seed, &flawless, &traffic);
		if (adv_roce_counters[ADV_ROCE_OUT_OF_ORDER])
			fail_msg("seed %" PRIu64 ": a packet was taken for lost", seed);
	}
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
		TEST(an_early_request_runs_only_in_its_turn),
		TEST(a_key_withdrawn_while_a_request_waits_stops_it),
		TEST(an_ack_waits_for_the_response_that_it_has_overtaken),
		TEST(a_gap_that_lasts_gets_its_nak),
		TEST(what_sorting_cannot_explain_gets_a_nak_at_once),
		TEST(a_qp_takes_its_early_packets_with_it),
		cmocka_unit_test(sorting_never_looks_like_loss),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
