/* Single packets, built by hand: what the wire must believe, and what it must not. */
#include "base/clock.h"
#include "base/settings.h"
#include "link/crc.h"
#include "link/roce/connection.h"
#include "link/roce/fault.h"
#include "link/roce/icrc.h"
#include "link/roce/outbox.h"
#include "link/roce/roce.h"
#include "roce/by_hand.h"

#define PLENTY 16384 /* Packets */

static uint8_t plenty[PLENTY * MTU];
static uint32_t digest;

static void only_the_peers_address_is_heard(void **state)
{
	(void)state;
	assert_int_equal(send_from(false, request(ADV_OP_WRITE_ONLY, PSN, 8, 8)), NO_ANSWER);
	assert_int_equal(send_from(false, request(ADV_OP_READ, PSN, 0, 8)), NO_ANSWER);
	assert_int_equal(bytes_written(), 0);
	assert_int_equal(send_from(true, request(ADV_OP_WRITE_ONLY, PSN, 8, 8)), ACK);
	assert_int_equal(bytes_written(), 8);
}

static void a_write_cannot_carry_more_than_its_header_says(void **state)
{
	(void)state;
	assert_int_equal(send_from(true, request(ADV_OP_WRITE_FIRST, PSN, MTU, 2 * MTU)), ACK);
	assert_int_equal(send_from(true, request(ADV_OP_WRITE_MIDDLE, PSN + 1, MTU, 0)),
			 ADV_NAK_INVALID);
	assert_int_equal(bytes_written(), MTU);
	assert_int_equal(qp->state, IBV_QPS_ERR);
}

static void a_later_packet_needs_a_first(void **state)
{
	(void)state;
	assert_int_equal(send_from(true, request(ADV_OP_WRITE_ONLY, PSN, 0, 0)), ACK);
	assert_int_equal(send_from(true, request(ADV_OP_WRITE_LAST, PSN + 1, 8, 0)),
			 ADV_NAK_INVALID);
	assert_int_equal(bytes_written(), 0);
}

static void a_key_withdrawn_in_mid_message_stops_it(void **state)
{
	struct adv_packet last = request(ADV_OP_WRITE_LAST, PSN + 1, MTU, 0);

	(void)state;
	assert_int_equal(send_from(true, request(ADV_OP_WRITE_FIRST, PSN, MTU, 2 * MTU)), ACK);
	assert_int_equal(adv_dereg_mr(mr), 0);
	mr = NULL;
	assert_int_equal(send_from(true, last), ADV_NAK_ACCESS);
	assert_int_equal(bytes_written(), MTU);
}

static void a_duplicate_read_is_checked_again_and_breaks_nothing(void **state)
{
	struct adv_packet read = request(ADV_OP_READ, PSN, 0, 8);

	(void)state;
	assert_int_equal(send_from(true, read), ACK);
	assert_int_equal(send_from(true, read), ACK);
	read.address--;
	assert_int_equal(send_from(true, read), NO_ANSWER);
	assert_int_equal(qp->state, IBV_QPS_RTS);
}

static void a_nak_that_ends_the_connection_is_repeated(void **state)
{
	struct adv_packet write = request(ADV_OP_WRITE_ONLY, PSN, 8, 8);

	(void)state;
	write.address--;
	assert_int_equal(send_from(true, write), ADV_NAK_ACCESS);
	write.address++;
	assert_int_equal(send_from(true, write), ADV_NAK_ACCESS);
	assert_int_equal(bytes_written(), 0);
}

static void a_gap_gets_one_nak(void **state)
{
	(void)state;
	assert_int_equal(send_from(true, request(ADV_OP_WRITE_ONLY, PSN + 1, 8, 8)),
			 ADV_NAK_SEQUENCE);
	assert_int_equal(send_from(true, request(ADV_OP_WRITE_ONLY, PSN + 2, 8, 8)), NO_ANSWER);
	assert_int_equal(bytes_written(), 0);
}

static void a_last_packet_cannot_be_empty(void **state)
{
	(void)state;
	post_receive();
	assert_int_equal(send_from(true, request(ADV_OP_SEND_FIRST, PSN, MTU, 0)), ACK);
	assert_int_equal(send_from(true, request(ADV_OP_SEND_LAST, PSN + 1, 0, 0)),
			 ADV_NAK_INVALID);
}

static void a_message_cannot_be_interrupted_or_change_its_kind(void **state)
{
	const uint8_t intruders[] = { ADV_OP_WRITE_FIRST, ADV_OP_SEND_MIDDLE, ADV_OP_SEND_LAST };

	for (size_t i = 0; i < ADV_COUNT(intruders); i++) {
		uint32_t length = intruders[i] == ADV_OP_SEND_MIDDLE ? 3 * MTU : 2 * MTU;

		assert_int_equal(destroy_qp(state) + connect_qp(state), 0);
		assert_int_equal(adv_dereg_mr(mr), 0);
		mr = world_register(memory, sizeof(memory), REMOTE_ACCESS);
		post_receive();
		assert_int_equal(send_from(true, request(ADV_OP_WRITE_FIRST, PSN, MTU, length)),
				 ACK);
		assert_int_equal(send_from(true, request(intruders[i], PSN + 1, MTU, length)),
				 ADV_NAK_INVALID);
		assert_int_equal(bytes_written(), MTU);
	}
}

static void another_service_partition_or_mtu_is_not_heard(void **state)
{
	struct adv_packet write = request(ADV_OP_WRITE_ONLY, PSN, 8, 8);
	uint32_t size = adv_packet_size(&write);
	uint8_t bytes[ADV_LARGEST_PACKET];

	(void)state;
	adv_packet_build(&write, bytes);
	bytes[3] ^= 1; /* In the P_Key */
	world_inject(bytes, size, size, true);
	world_step(0);
	write.service = ADV_SERVICE_UC;
	send_from(true, write);
	assert_int_equal(bytes_written() + answers, 0);
	assert_int_equal(send_from(true, request(ADV_OP_WRITE_FIRST, PSN, MTU, 2 * MTU)), ACK);
	assert_int_equal(send_from(true, request(ADV_OP_WRITE_MIDDLE, PSN + 1, 2 * MTU, 0)),
			 NO_ANSWER);
}

static void a_duplicate_read_cannot_reach_past_what_has_run(void **state)
{
	(void)state;
	assert_int_equal(send_from(true, request(ADV_OP_READ, PSN, 0, MTU)), ACK);
	assert_int_equal(send_from(true, request(ADV_OP_READ, PSN, 0, MTU + 1)), NO_ANSWER);
}

static void a_response_of_the_wrong_length_fails_the_read(void **state)
{
	struct ibv_wc wc;

	(void)state;
	post_read(mr, 8);
	send_from(true, request(ADV_OP_RESPONSE_ONLY, 0, 4, 0));
	assert_true(world_poll(qp, &wc));
	assert_int_equal(wc.status, IBV_WC_BAD_RESP_ERR);
	assert_int_equal(bytes_written(), 0);
}

/* The window would let two go. */
static void the_parts_of_a_read_keep_to_the_read_depth(void **state)
{
	struct ibv_mr *sink = world_register(plenty, sizeof(plenty), REMOTE_ACCESS);
	struct adv_connection *connection = qp->wire;

	(void)state;
	connection->out.window.packets = PLENTY;
	post_read(sink, 2 * ADV_SPAN);
	assert_int_equal(answers, 1);
	assert_int_equal(adv_dereg_mr(sink), 0);
}

/* An RNR NAK rewinds the queue, and nothing is in flight until its timer expires. */
static void sqd_waits_for_a_request_that_is_to_be_sent_again(void **state)
{
	struct ibv_send_wr wr = { .opcode = IBV_WR_SEND };
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_SQD };
	struct adv_packet response = request(ADV_OP_ACK, 0, 0, 0);

	(void)state;
	assert_int_equal(adv_post_send(qp, &wr, &(struct ibv_send_wr *){ NULL }), 0);
	response.syndrome = ADV_SYNDROME_RNR;
	send_from(true, response);
	assert_int_equal(adv_modify_qp(qp, &attr, IBV_QP_STATE), 0);
	assert_int_equal(adv_post_send(qp, &wr, &(struct ibv_send_wr *){ NULL }), 0);
	assert_true(qp->sq.draining);
	while (answers < 2)
		world_step(ADV_MILLISECOND);
	response.syndrome = ACK;
	send_from(true, response);
	assert_false(qp->sq.draining);
	assert_int_equal(answers, 2);
}

/* As a NIC asks for it: whole, and so answered over several polls. */
static struct adv_packet long_read(struct ibv_mr **region)
{
	struct adv_packet read = request(ADV_OP_READ, PSN, 0, sizeof(plenty));

	for (size_t i = 0; i < sizeof(plenty); i++)
		plenty[i] = (uint8_t)(i % 251);
	*region = world_register(plenty, sizeof(plenty), REMOTE_ACCESS);
	read.address = (uintptr_t)plenty;
	read.rkey = (*region)->rkey;
	return read;
}

static void check_long_response(const uint8_t *bytes, uint32_t size)
{
	unsigned place = (answers ? 0 : ADV_FIRST) | (answers == PLENTY - 1 ? ADV_LAST : 0);
	struct adv_packet packet;

	if (answers < PLENTY) {
		assert_true(adv_packet_parse(&packet, (uint8_t *)bytes, size));
		assert_int_equal(packet.operation, adv_response_operation(place));
		assert_int_equal(packet.psn, PSN + answers);
		assert_memory_equal(packet.payload, plenty + answers * MTU, MTU);
	}
	note_answer(bytes, size);
}

static void a_long_read_is_answered_before_the_write_behind_it_is_asked_for(void **state)
{
	const struct adv_packet write = request(ADV_OP_WRITE_ONLY, PSN + PLENTY, 8, 8);
	struct ibv_mr *region;

	(void)state;
	world.on_packet = check_long_response;
	send_from(true, long_read(&region));
	send_from(true, write);
	assert_in_range(answers, 1, PLENTY - 1);
	while (adv_roce_wire.deadline_ns() != ADV_NEVER)
		world_step(0);
	assert_int_equal(answers, PLENTY + 1);
	assert_int_equal(answer, ADV_NAK_SEQUENCE);
	assert_int_equal(bytes_written(), 0);
	assert_int_equal(send_from(true, write), ACK);
	assert_int_equal(adv_dereg_mr(region), 0);
}

static void a_resumed_read_also_ends_with_asking_for_what_was_dropped(void **state)
{
	struct ibv_mr *region;
	struct adv_packet read = long_read(&region);

	(void)state;
	send_from(true, read);
	send_from(true, request(ADV_OP_WRITE_ONLY, PSN + PLENTY, 8, 8));
	read.psn += PLENTY - 1;
	read.address += read.length - MTU;
	read.length = MTU;
	assert_int_equal(send_from(true, read), ADV_NAK_SEQUENCE);
	assert_int_equal(adv_dereg_mr(region), 0);
}

static void a_key_withdrawn_during_a_long_read_stops_it(void **state)
{
	struct ibv_mr *region;

	(void)state;
	send_from(true, long_read(&region));
	assert_int_equal(adv_dereg_mr(region), 0);
	world_step(0);
	assert_int_equal(answer, ADV_NAK_ACCESS);
	assert_int_equal(qp->state, IBV_QPS_ERR);
}

static void post_empty_write(void)
{
	struct ibv_send_wr wr = { .opcode = IBV_WR_RDMA_WRITE };

	assert_int_equal(adv_post_send(qp, &wr, &(struct ibv_send_wr *){ NULL }), 0);
}

static void time_spent_stopped_is_not_taken_for_the_round_trip(void **state)
{
	struct adv_packet ack = request(ADV_OP_ACK, 0, 0, 0);

	(void)state;
	post_empty_write();
	world.now_ns += 600 * ADV_SECOND;
	send_from(true, ack);
	post_empty_write();
	answers = 0;
	for (int ms = 0; ms < 1000; ms++)
		world_step(ADV_MILLISECOND);
	assert_true(answers > 0);
}

/* A UC or UD packet may wait for a receive, with all behind it. One that is refused must not. */
static void a_packet_that_nobody_takes_holds_up_no_other(void **state)
{
	struct adv_packet stray = request(ADV_OP_SEND_ONLY, 0, 0, 0);

	(void)state;
	post_receive();
	assert_int_equal(send_from(true, request(ADV_OP_SEND_ONLY, PSN, 0, 0)), ACK);
	stray.service = ADV_SERVICE_UC;
	send_from(false, stray);
	assert_int_equal(send_from(true, request(ADV_OP_WRITE_ONLY, PSN + 1, 0, 0)), ACK);
	stray.service = ADV_SERVICE_UD;
	send_from(false, stray);
	assert_int_equal(send_from(true, request(ADV_OP_WRITE_ONLY, PSN + 2, 0, 0)), ACK);
}

static void post_two_writes(uint32_t second_lkey)
{
	struct ibv_sge sge = { (uintptr_t)mr->addr, 8, second_lkey };
	struct ibv_send_wr second = { .opcode = IBV_WR_RDMA_WRITE, .sg_list = &sge, .num_sge = 1 };
	struct ibv_send_wr first = { .opcode = IBV_WR_RDMA_WRITE, .next = &second };

	assert_int_equal(adv_post_send(qp, &first, &(struct ibv_send_wr *){ NULL }), 0);
}

static void only_the_end_of_a_burst_asks_for_an_ack(void **state)
{
	(void)state;
	post_two_writes(mr->lkey);
	assert_int_equal(answers, 2);
	assert_int_equal(acks_asked, 1);
}

static void a_burst_that_breaks_off_asks_when_it_is_sent_again(void **state)
{
	(void)state;
	post_two_writes(~mr->lkey);
	assert_int_equal(answers, 1);
	while (answers == 1)
		world_step(ADV_SECOND);
	assert_int_equal(acks_asked, 1);
}

static void a_fork_child_does_not_send_its_parents_datagrams(void **state)
{
	struct ibv_ah_attr mirror = world_mirror();
	struct adv_route route;

	(void)state;
	assert_int_equal(adv_route_resolve(&mirror, &route), 0);
	adv_outbox_put(&route, &(struct adv_packet){ .service = ADV_SERVICE_UD,
						     .operation = ADV_OP_SEND_ONLY,
						     .payload = payload });
	adv_roce_wire.close_in_child();
	assert_int_equal(adv_roce_wire.open(&(int){ 0 }), 0);
	world_step(0);
	assert_int_equal(answers, 0);
}

static void digest_packet(const uint8_t *bytes, uint32_t size)
{
	digest = adv_crc32(digest, bytes, size);
}

/* Of what leaves when packets are sent @apart_ns apart. */
static uint32_t digest_under_faults(uint64_t seed, uint64_t apart_ns)
{
	struct adv_settings *settings = (struct adv_settings *)adv_settings();
	const struct adv_connection *connection = qp->wire;

	settings->seed = seed;
	settings->fault = (struct adv_faults){ .loss = 0.3, .corrupt = 0.3, .delay_ns = 1 };
	adv_fault_start();
	world.on_packet = digest_packet;
	digest = 0;
	for (uint32_t psn = 0; psn < 100; psn++) {
		struct adv_packet packet = request(ADV_OP_SEND_ONLY, psn, 0, 0);

		packet.qpn = psn << ADV_INDEX_BITS; /* No two share a batch, so all have id 0. */
		adv_outbox_put(&connection->route, &packet);
		if (apart_ns)
			world_step(apart_ns);
	}
	adv_roce_wire.before_exit();
	settings->fault = (struct adv_faults){ 0 };
	adv_fault_start();
	return digest;
}

static void a_packets_fate_depends_on_the_seed_and_not_on_time(void **state)
{
	uint32_t in_a_burst = digest_under_faults(1, 0);

	(void)state;
	assert_int_equal(digest_under_faults(1, ADV_MILLISECOND), in_a_burst);
	assert_int_not_equal(digest_under_faults(2, 0), in_a_burst);
}

/* A packet of @size bytes, from a flow that nothing else uses. */
static bool icrc_passes(uint16_t port, uint16_t id, uint32_t size, int flipped_bit)
{
	static uint8_t bytes[ADV_LARGEST_PACKET];
	struct ibv_ah_attr mirror = world_mirror();
	struct adv_envelope envelope = { .source_port = port };
	uint16_t found = 0;

	assert_int_equal(adv_route_resolve(&mirror, &envelope.route), 0);
	memset(bytes, 0, size);
	adv_icrc_seal(&envelope, id, bytes, size);
	if (flipped_bit >= 0)
		bytes[flipped_bit / 8] ^= 1U << flipped_bit % 8;
	return adv_icrc_check(&envelope, &found, bytes, size, world.now_ns) && found == id;
}

static void the_icrc_gives_away_any_id(void **state)
{
	(void)state;
	for (uint32_t size = 16; size <= ADV_LARGEST_PACKET; size += 4)
		assert_true(
			icrc_passes((uint16_t)size, (uint16_t)world_random(UINT16_MAX), size, -1));
}

static void the_icrc_notices_any_bit_that_it_covers(void **state)
{
	(void)state;
	for (int bit = 0; bit < 8 * MTU; bit++)
		assert_int_equal(icrc_passes(1, 0, MTU, bit), bit / 8 == ADV_BTH_QPN_AT);
}

static void an_unlikely_id_is_believed_only_the_second_time(void **state)
{
	(void)state;
	assert_true(icrc_passes(2, 0, 20, -1));
	assert_true(icrc_passes(2, 127, 20, -1));
	assert_false(icrc_passes(2, 5000, 24, -1));
	assert_true(icrc_passes(2, 6000, 24, -1));
	assert_true(icrc_passes(2, 6100, 28, -1));
	assert_false(icrc_passes(2, 9000, 32, -1));
	world.now_ns += 10 * ADV_SECOND;
	assert_true(icrc_passes(2, 15000, 36, -1));
}

/* rxe gives each QP its own port, and takes all their ids from one counter. */
static void a_hosts_flows_may_share_their_ids(void **state)
{
	(void)state;
	assert_true(icrc_passes(3, 20000, 20, -1));
	for (uint16_t id = 20001; id < 22000; id++)
		assert_true(icrc_passes(4, id, 20, -1));
	assert_true(icrc_passes(3, 22000, 24, -1));
	assert_false(icrc_passes(4, 40000, 28, -1));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(only_the_peers_address_is_heard),
		TEST(a_write_cannot_carry_more_than_its_header_says),
		TEST(a_later_packet_needs_a_first),
		TEST(a_key_withdrawn_in_mid_message_stops_it),
		TEST(a_duplicate_read_is_checked_again_and_breaks_nothing),
		TEST(a_nak_that_ends_the_connection_is_repeated),
		TEST(a_gap_gets_one_nak),
		TEST(a_last_packet_cannot_be_empty),
		TEST(a_message_cannot_be_interrupted_or_change_its_kind),
		TEST(another_service_partition_or_mtu_is_not_heard),
		TEST(a_duplicate_read_cannot_reach_past_what_has_run),
		TEST(a_response_of_the_wrong_length_fails_the_read),
		TEST(the_parts_of_a_read_keep_to_the_read_depth),
		TEST(sqd_waits_for_a_request_that_is_to_be_sent_again),
		TEST(a_long_read_is_answered_before_the_write_behind_it_is_asked_for),
		TEST(a_resumed_read_also_ends_with_asking_for_what_was_dropped),
		TEST(a_key_withdrawn_during_a_long_read_stops_it),
		TEST(time_spent_stopped_is_not_taken_for_the_round_trip),
		TEST(a_packet_that_nobody_takes_holds_up_no_other),
		TEST(only_the_end_of_a_burst_asks_for_an_ack),
		TEST(a_burst_that_breaks_off_asks_when_it_is_sent_again),
		TEST(a_fork_child_does_not_send_its_parents_datagrams),
		TEST(a_packets_fate_depends_on_the_seed_and_not_on_time),
		TEST(the_icrc_gives_away_any_id),
		TEST(the_icrc_notices_any_bit_that_it_covers),
		TEST(an_unlikely_id_is_believed_only_the_second_time),
		TEST(a_hosts_flows_may_share_their_ids),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
