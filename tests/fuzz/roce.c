/*
 * Hostile packets, through the parser to live RC, UC and UD QPs. Each region is an allocation of
 * its own, so the sanitizer sees any access beyond a key; the rights are checked here.
 *
 * An input is a series of records: a size in words, a count of copies, and a packet. One that
 * parses has its QP, key and address turned into real ones, since no fuzzer could guess those.
 */
#include <stdlib.h>

#include "base/clock.h"
#include "fuzz/fuzz.h"
#include "link/roce/early.h"
#include "roce/world.h"

#define REGION 2048
#define MOST_COPIES 4
#define CONSTANT 0xc5
#define SECRET "not for any peer"
#define QP_ACCESS (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC)

enum {
	OPEN,
	ON_DEMAND,
	READ_ONLY,
	PRIVATE,
	REGIONS
};

static struct ibv_mr *regions[REGIONS];
static struct adv_qp *qps[ADV_SERVICE_UD + 1];

static void check_output(const uint8_t *bytes, uint32_t size)
{
	assert(adv_packet_parse(&(struct adv_packet){ 0 }, (uint8_t *)bytes, size));
	assert(!memmem(bytes, size, SECRET, strlen(SECRET)));
}

static void make_regions(void)
{
	const unsigned open = QP_ACCESS | IBV_ACCESS_LOCAL_WRITE | ADV_ACCESS_FLUSH_GLOBAL;
	const unsigned access[] = { open, open | IBV_ACCESS_ON_DEMAND, IBV_ACCESS_REMOTE_READ,
				    IBV_ACCESS_LOCAL_WRITE };

	for (int i = 0; i < REGIONS; i++)
		regions[i] = world_register(calloc(1, REGION), REGION, access[i]);
	memset(regions[READ_ONLY]->addr, CONSTANT, REGION);
	for (size_t at = 0; at < REGION; at++)
		((char *)regions[PRIVATE]->addr)[at] = SECRET[at % strlen(SECRET)];
}

static void check_regions(void)
{
	for (size_t at = 0; at < REGION; at++) {
		assert(((uint8_t *)regions[READ_ONLY]->addr)[at] == CONSTANT);
		assert(((char *)regions[PRIVATE]->addr)[at] == SECRET[at % strlen(SECRET)]);
	}
}

/* Receives wait, and on RC so do requests, which the input may answer. */
static struct adv_qp *busy_qp(enum ibv_qp_type type)
{
	static const enum ibv_wr_opcode opcodes[] = { IBV_WR_SEND, IBV_WR_RDMA_READ,
						      IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_WR_RDMA_READ,
						      IBV_WR_ATOMIC_WRITE };
	struct adv_qp *qp = world_qp(type, ADV_COUNT(opcodes));

	world_connect(qp, (struct ibv_qp_attr){ .path_mtu = IBV_MTU_256,
						.qp_access_flags = QP_ACCESS,
						.max_rd_atomic = 2,
						.max_dest_rd_atomic = 2 });
	for (size_t i = 0; i < ADV_COUNT(opcodes); i++) {
		const struct ibv_mr *mr = regions[i / 2 % 2];
		uint32_t length = (adv_opcodes[opcodes[i]].traits & ADV_IS_ATOMIC) ? 8 : 1000;
		struct ibv_sge sge = { (uintptr_t)mr->addr + REGION - length, length, mr->lkey };
		struct ibv_recv_wr receive = { .sg_list = &sge, .num_sge = 1 };
		struct ibv_send_wr request = { .sg_list = &sge,
					       .num_sge = 1,
					       .opcode = opcodes[i] };

		assert(adv_post_recv(qp, &receive, &(struct ibv_recv_wr *){ NULL }) == 0);
		assert(type != IBV_QPT_RC ||
		       adv_post_send(qp, &request, &(struct ibv_send_wr *){ NULL }) == 0);
	}
	return qp;
}

static void inject(const uint8_t *bytes, uint32_t size, uint32_t copies)
{
	static uint8_t batch[MOST_COPIES * 4 * UINT8_MAX];
	struct adv_packet packet;

	if (!adv_packet_parse(&packet, (uint8_t *)bytes, size)) {
		world_inject(bytes, size, size, true);
		return;
	}

	const struct ibv_mr *mr = regions[packet.rkey % REGIONS];
	const struct adv_qp *qp = qps[packet.qpn % ADV_COUNT(qps)];

	assert(adv_packet_size(&packet) == size);
	packet.qpn = qp ? qp->number : ADV_GSI_QPN;
	packet.address += (uintptr_t)mr->addr;
	packet.rkey = mr->rkey ^ packet.rkey / REGIONS;
	for (size_t copy = 0; copy < copies; copy++, packet.psn = adv_psn_add(packet.psn, 1))
		adv_packet_build(&packet, batch + copy * size);
	world_inject(batch, copies * size, size, true);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	/* The input cannot leak what it brought itself. */
	if (memmem(data, size, SECRET, strlen(SECRET) / 4))
		return 0;
	world_start(0, &(struct weather){ .loss = 1, .polled = size % 2 });
	world.on_packet = check_output;
	if (!regions[0])
		make_regions();
	qps[ADV_SERVICE_RC] = busy_qp(IBV_QPT_RC);
	qps[ADV_SERVICE_UC] = busy_qp(IBV_QPT_UC);
	qps[ADV_SERVICE_UD] = busy_qp(IBV_QPT_UD);
	for (size_t i = ADV_SERVICE_RC; (size & 2) && i <= ADV_SERVICE_UC; i++)
		((struct adv_connection *)qps[i]->wire)->sorting =
			(struct adv_sorting){ .may_sort = true, .peer_sorts = adv_early_open() };
	for (size_t record; size > 2 && (record = 2 + 4 * (size_t)data[0]) <= size;
	     size -= record) {
		struct ibv_wc wc;

		inject(data + 2, (uint32_t)record - 2, 1 + data[1] % MOST_COPIES);
		world_step(0);
		world_step(data[1] / MOST_COPIES * ADV_MILLISECOND);
		for (size_t i = 0; i < ADV_COUNT(qps); i++)
			while (qps[i] && world_poll(qps[i], &wc))
				;
		data += record;
	}
	for (size_t i = 0; i < ADV_COUNT(qps); i++) {
		if (qps[i])
			world_destroy_qp(qps[i]);
	}
	check_regions();
	return 0;
}

/* Each operation alone, and followed by the two after it, which often complete its message. */
void fuzz_make_seeds(void)
{
	static uint8_t payload[256];
	uint8_t input[3 * (2 + ADV_LARGEST_PACKET)];

	for (unsigned opcode = 0; opcode < ADV_COUNT(qps) * ADV_OPERATIONS; opcode++) {
		size_t size = 0;

		for (uint32_t psn = 0; psn < 3; psn++) {
			struct adv_packet packet = { .service = opcode / ADV_OPERATIONS,
						     .operation = (opcode + psn) % ADV_OPERATIONS,
						     .qpn = opcode / ADV_OPERATIONS,
						     .psn = psn,
						     .length = 3 * sizeof(payload),
						     .payload = payload };

			packet.size =
				adv_packet_has(&packet, ADV_HAS_PAYLOAD) ? sizeof(payload) : 0;
			input[size] = (uint8_t)(adv_packet_size(&packet) / 4);
			input[size + 1] = 0;
			adv_packet_build(&packet, input + size + 2);
			size += 2 + adv_packet_size(&packet);
			fuzz_seed(input, size);
		}
	}
}
