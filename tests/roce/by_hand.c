#include "roce/by_hand.h"

static const struct weather void_beyond = { .loss = 1 };

uint8_t payload[2 * MTU];
uint8_t memory[4 * MTU];
struct ibv_mr *mr;
struct adv_qp *qp;
uint8_t answer;
size_t answers, acks_asked;

void note_answer(const uint8_t *bytes, uint32_t size)
{
	struct adv_packet packet;

	assert_true(adv_packet_parse(&packet, (uint8_t *)bytes, size));
	answer = packet.syndrome;
	answers++;
	acks_asked += packet.wants_ack;
}

void connect_qp_of(enum ibv_qp_type type)
{
	world_start(1, &void_beyond);
	world.on_packet = note_answer;
	answers = acks_asked = 0;
	memset(payload, 'x', sizeof(payload));
	memset(memory, 0, sizeof(memory));
	mr = world_register(memory + MTU, sizeof(payload), REMOTE_ACCESS);
	qp = world_qp(type, DEPTH);
	world_connect(qp, (struct ibv_qp_attr){ .path_mtu = IBV_MTU_256,
						.rq_psn = PSN,
						.qp_access_flags = REMOTE_ACCESS,
						.max_rd_atomic = 1,
						.max_dest_rd_atomic = 1 });
}

int connect_qp(void **state)
{
	(void)state;
	connect_qp_of(IBV_QPT_RC);
	return 0;
}

int destroy_qp(void **state)
{
	(void)state;
	world_destroy_qp(qp);
	return mr ? adv_dereg_mr(mr) : 0;
}

struct adv_packet request(enum adv_operation operation, uint32_t psn, uint32_t size,
			  uint32_t length)
{
	return (struct adv_packet){ .service = adv_service_of(qp->type),
				    .operation = operation,
				    .wants_ack = true,
				    .qpn = qp->number,
				    .psn = psn,
				    .rkey = mr->rkey,
				    .length = length,
				    .size = size,
				    .address = (uintptr_t)mr->addr,
				    .payload = payload };
}

uint8_t send_from(bool peer, struct adv_packet packet)
{
	uint8_t bytes[ADV_LARGEST_PACKET];

	answer = NO_ANSWER;
	adv_packet_build(&packet, bytes);
	world_inject(bytes, adv_packet_size(&packet), adv_packet_size(&packet), peer);
	world_step(0);
	return answer;
}

void post_receive(void)
{
	struct ibv_sge sge = { (uintptr_t)mr->addr, sizeof(payload), mr->lkey };
	struct ibv_recv_wr wr = { .sg_list = &sge, .num_sge = 1 };

	assert_int_equal(adv_post_recv(qp, &wr, &(struct ibv_recv_wr *){ NULL }), 0);
}

size_t bytes_written(void)
{
	size_t count = 0;

	for (size_t i = 0; i < sizeof(memory); i++)
		count += memory[i] != 0;
	return count;
}

void post_read(const struct ibv_mr *sink, uint32_t length)
{
	struct ibv_sge sge = { (uintptr_t)sink->addr, length, sink->lkey };
	struct ibv_send_wr wr = { .sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_RDMA_READ };

	assert_int_equal(adv_post_send(qp, &wr, &(struct ibv_send_wr *){ NULL }), 0);
}
