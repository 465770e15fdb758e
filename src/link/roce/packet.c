#include "link/roce/packet.h"

#include "device/port.h"

#define SERVICE_SHIFT 5
#define SOLICITED 0x80U
#define MIGRATED 0x40U
#define PAD_SHIFT 4
#define VERSION_MASK 0xfU
#define FULL_MEMBER 0x8000U
#define ACK_REQUEST 0x80000000U
#define FETH_WHOLE_REGION 0x10U
#define FETH_PLACEMENT (ADV_FLUSH_GLOBAL | ADV_FLUSH_PERSISTENT)

#define RELIABLE (1 << ADV_SERVICE_RC | 1 << ADV_SERVICE_XRC)
#define CONNECTED (RELIABLE | 1 << ADV_SERVICE_UC)
#define ANY (CONNECTED | 1 << ADV_SERVICE_UD)

#define MIDDLE ADV_HAS_PAYLOAD
#define FIRST (ADV_FIRST | ADV_HAS_PAYLOAD)
#define LAST (ADV_LAST | ADV_HAS_PAYLOAD)
#define BARE (ADV_FIRST | ADV_LAST)
#define ONLY (BARE | ADV_HAS_PAYLOAD)
#define ANSWER (ADV_IS_RESPONSE | ADV_HAS_AETH)

/* ibv_post_send(3) offers SEND_WITH_INV on UC, for which IBA has no opcode: it takes RC's bits. */
const struct adv_operation_facts adv_operations[ADV_OPERATIONS] = {
	[ADV_OP_SEND_FIRST] = { FIRST, CONNECTED, IBV_WR_SEND },
	[ADV_OP_SEND_MIDDLE] = { MIDDLE, CONNECTED, IBV_WR_SEND },
	[ADV_OP_SEND_LAST] = { LAST, CONNECTED, IBV_WR_SEND },
	[ADV_OP_SEND_LAST_IMM] = { LAST | ADV_HAS_IMM_DT, CONNECTED, IBV_WR_SEND_WITH_IMM },
	[ADV_OP_SEND_LAST_INV] = { LAST | ADV_HAS_IETH, CONNECTED, IBV_WR_SEND_WITH_INV },
	[ADV_OP_SEND_ONLY] = { ONLY, ANY, IBV_WR_SEND },
	[ADV_OP_SEND_ONLY_IMM] = { ONLY | ADV_HAS_IMM_DT, ANY, IBV_WR_SEND_WITH_IMM },
	[ADV_OP_SEND_ONLY_INV] = { ONLY | ADV_HAS_IETH, CONNECTED, IBV_WR_SEND_WITH_INV },
	[ADV_OP_WRITE_FIRST] = { FIRST | ADV_HAS_RETH, CONNECTED, IBV_WR_RDMA_WRITE },
	[ADV_OP_WRITE_MIDDLE] = { MIDDLE, CONNECTED, IBV_WR_RDMA_WRITE },
	[ADV_OP_WRITE_LAST] = { LAST, CONNECTED, IBV_WR_RDMA_WRITE },
	[ADV_OP_WRITE_LAST_IMM] = { LAST | ADV_HAS_IMM_DT, CONNECTED, IBV_WR_RDMA_WRITE_WITH_IMM },
	[ADV_OP_WRITE_ONLY] = { ONLY | ADV_HAS_RETH, CONNECTED, IBV_WR_RDMA_WRITE },
	[ADV_OP_WRITE_ONLY_IMM] = { ONLY | ADV_HAS_RETH | ADV_HAS_IMM_DT, CONNECTED,
				    IBV_WR_RDMA_WRITE_WITH_IMM },
	[ADV_OP_READ] = { BARE | ADV_HAS_RETH, RELIABLE, IBV_WR_RDMA_READ },
	[ADV_OP_COMPARE_SWAP] = { BARE | ADV_HAS_ATOMIC_ETH, RELIABLE, IBV_WR_ATOMIC_CMP_AND_SWP },
	[ADV_OP_FETCH_ADD] = { BARE | ADV_HAS_ATOMIC_ETH, RELIABLE, IBV_WR_ATOMIC_FETCH_AND_ADD },
	[ADV_OP_FLUSH] = { BARE | ADV_HAS_FETH | ADV_HAS_RETH, RELIABLE, ADV_WR_FLUSH },
	[ADV_OP_ATOMIC_WRITE] = { ONLY | ADV_HAS_RETH, RELIABLE, IBV_WR_ATOMIC_WRITE },
	[ADV_OP_RESPONSE_FIRST] = { FIRST | ANSWER, RELIABLE },
	[ADV_OP_RESPONSE_MIDDLE] = { MIDDLE | ADV_IS_RESPONSE, RELIABLE },
	[ADV_OP_RESPONSE_LAST] = { LAST | ANSWER, RELIABLE },
	[ADV_OP_RESPONSE_ONLY] = { ONLY | ANSWER, RELIABLE },
	[ADV_OP_ACK] = { BARE | ANSWER, RELIABLE },
	[ADV_OP_ATOMIC_ACK] = { BARE | ANSWER | ADV_HAS_ATOMIC_ACK_ETH, RELIABLE },
};

/* By enum ibv_wr_opcode, and then by place: middle, first, last, only. */
#define WHOLE(operation)                                   \
	{                                                  \
		operation, operation, operation, operation \
	}
#define SEND(last, only)                                          \
	{                                                         \
		ADV_OP_SEND_MIDDLE, ADV_OP_SEND_FIRST, last, only \
	}
#define WRITE(last, only)                                           \
	{                                                           \
		ADV_OP_WRITE_MIDDLE, ADV_OP_WRITE_FIRST, last, only \
	}
static const uint8_t request_operations[ADV_OPCODES][BARE + 1] = {
	[IBV_WR_SEND] = SEND(ADV_OP_SEND_LAST, ADV_OP_SEND_ONLY),
	[IBV_WR_SEND_WITH_IMM] = SEND(ADV_OP_SEND_LAST_IMM, ADV_OP_SEND_ONLY_IMM),
	[IBV_WR_SEND_WITH_INV] = SEND(ADV_OP_SEND_LAST_INV, ADV_OP_SEND_ONLY_INV),
	[IBV_WR_RDMA_WRITE] = WRITE(ADV_OP_WRITE_LAST, ADV_OP_WRITE_ONLY),
	[IBV_WR_RDMA_WRITE_WITH_IMM] = WRITE(ADV_OP_WRITE_LAST_IMM, ADV_OP_WRITE_ONLY_IMM),
	[IBV_WR_RDMA_READ] = WHOLE(ADV_OP_READ),
	[IBV_WR_ATOMIC_CMP_AND_SWP] = WHOLE(ADV_OP_COMPARE_SWAP),
	[IBV_WR_ATOMIC_FETCH_AND_ADD] = WHOLE(ADV_OP_FETCH_ADD),
	[ADV_WR_FLUSH] = WHOLE(ADV_OP_FLUSH),
	[IBV_WR_ATOMIC_WRITE] = WHOLE(ADV_OP_ATOMIC_WRITE),
};

enum adv_operation adv_request_operation(const struct adv_request *request, unsigned place)
{
	return request_operations[request->opcode][place];
}

enum adv_operation adv_response_operation(unsigned place)
{
	static const uint8_t operations[] = { ADV_OP_RESPONSE_MIDDLE, ADV_OP_RESPONSE_FIRST,
					      ADV_OP_RESPONSE_LAST, ADV_OP_RESPONSE_ONLY };

	return operations[place];
}

enum adv_service adv_service_of(enum ibv_qp_type type)
{
	if (type == IBV_QPT_RC)
		return ADV_SERVICE_RC;
	if (type == IBV_QPT_UC)
		return ADV_SERVICE_UC;
	return type == IBV_QPT_UD ? ADV_SERVICE_UD : ADV_SERVICE_XRC;
}

struct adv_packet adv_packet_for(const struct adv_request *request, enum adv_service service,
				 uint32_t qpn)
{
	return (struct adv_packet){ .service = service,
				    .flush_flags = request->flush_flags,
				    .qpn = qpn,
				    .psn = request->psn,
				    .srqn = request->srqn,
				    .qkey = request->qkey,
				    .imm = request->imm,
				    .rkey = request->rkey,
				    .length = adv_request_target(request).length,
				    .address = request->remote_addr };
}

struct adv_request adv_packet_request(const struct adv_packet *packet, enum ibv_mtu mtu)
{
	struct adv_request request = { .opcode = adv_operations[packet->operation].opcode,
				       .solicited = packet->solicited,
				       .mtu = mtu,
				       .in_flight = 1,
				       .psn = packet->psn,
				       .length = packet->size,
				       .imm = packet->imm,
				       .rkey = packet->service == ADV_SERVICE_UD ? packet->qkey
										 : packet->rkey,
				       .srqn = packet->srqn,
				       .remote_addr = packet->address };

	if (packet->operation == ADV_OP_FLUSH) {
		request.flush_flags = packet->flush_flags;
		request.flush_length =
			(packet->flush_flags & ADV_FLUSH_WHOLE_REGION) ? 0 : packet->length;
	} else if (adv_packet_has(packet, ADV_HAS_RETH)) {
		request.length = packet->length;
	} else if (adv_packet_has(packet, ADV_HAS_ATOMIC_ETH)) {
		request.length = ADV_ATOMIC_SIZE;
	}
	return request;
}

static bool has_xrceth(const struct adv_packet *packet)
{
	return packet->service == ADV_SERVICE_XRC && !adv_packet_has(packet, ADV_IS_RESPONSE);
}

static uint32_t headers_size(const struct adv_packet *packet)
{
	unsigned traits = adv_operations[packet->operation].traits;

	return ADV_BTH_SIZE + (packet->service == ADV_SERVICE_UD ? ADV_DETH_SIZE : 0) +
	       (has_xrceth(packet) ? 4 : 0) + ((traits & ADV_HAS_FETH) ? 4 : 0) +
	       ((traits & ADV_HAS_RETH) ? 16 : 0) + ((traits & ADV_HAS_ATOMIC_ETH) ? 28 : 0) +
	       ((traits & ADV_HAS_ATOMIC_ACK_ETH) ? 8 : 0) +
	       ((traits & (ADV_HAS_AETH | ADV_HAS_IMM_DT | ADV_HAS_IETH)) ? 4 : 0);
}

uint32_t adv_packet_size(const struct adv_packet *packet)
{
	return headers_size(packet) + (uint32_t)adv_align_up(packet->size, 4) + ADV_ICRC_SIZE;
}

static uint32_t take32(uint8_t **at)
{
	uint32_t value;

	memcpy(&value, *at, sizeof(value));
	*at += sizeof(value);
	return be32toh(value);
}

static uint64_t take64(uint8_t **at)
{
	uint64_t high = take32(at);

	return high << 32 | take32(at);
}

/* The caller has checked that they are all there. */
static void parse_extended_headers(struct adv_packet *packet, uint8_t *at)
{
	if (packet->service == ADV_SERVICE_UD) {
		packet->qkey = take32(&at);
		packet->from_qpn = take32(&at) & ADV_NUMBER_MASK;
	}
	if (has_xrceth(packet))
		packet->srqn = take32(&at) & ADV_NUMBER_MASK;
	if (adv_packet_has(packet, ADV_HAS_FETH)) {
		uint32_t feth = take32(&at);

		packet->flush_flags = (feth & FETH_PLACEMENT) |
				      ((feth & FETH_WHOLE_REGION) ? ADV_FLUSH_WHOLE_REGION : 0);
	}
	if (adv_packet_has(packet, ADV_HAS_RETH | ADV_HAS_ATOMIC_ETH)) {
		packet->address = take64(&at);
		packet->rkey = take32(&at);
	}
	if (adv_packet_has(packet, ADV_HAS_RETH))
		packet->length = take32(&at);
	if (adv_packet_has(packet, ADV_HAS_ATOMIC_ETH)) {
		uint64_t swap_or_add = take64(&at);
		uint64_t compare = take64(&at);

		packet->operands = packet->operation == ADV_OP_FETCH_ADD
					   ? (struct adv_operands){ swap_or_add, 0 }
					   : (struct adv_operands){ compare, swap_or_add };
	}
	if (adv_packet_has(packet, ADV_HAS_AETH)) {
		uint32_t aeth = take32(&at);

		packet->syndrome = aeth >> 24;
		packet->msn = aeth & ADV_PSN_MASK;
	}
	if (adv_packet_has(packet, ADV_HAS_ATOMIC_ACK_ETH))
		packet->original = take64(&at);
	if (adv_packet_has(packet, ADV_HAS_IMM_DT))
		packet->imm = htobe32(take32(&at));
	if (adv_packet_has(packet, ADV_HAS_IETH))
		packet->imm = take32(&at);
}

bool adv_packet_parse(struct adv_packet *packet, uint8_t *bytes, size_t size)
{
	if (size < ADV_BTH_SIZE + ADV_ICRC_SIZE || size > ADV_LARGEST_PACKET || size % 4)
		return false;

	uint8_t *at = bytes;
	uint16_t pkey = (uint16_t)take32(&at);
	uint32_t qpn = take32(&at) & ADV_NUMBER_MASK;
	uint32_t sequence = take32(&at);
	uint32_t pad = bytes[1] >> PAD_SHIFT & 3;

	*packet = (struct adv_packet){ .service = bytes[0] >> SERVICE_SHIFT,
				       .operation = bytes[0] % ADV_OPERATIONS,
				       .solicited = bytes[1] & SOLICITED,
				       .overtakes = !(bytes[1] & MIGRATED),
				       .wants_ack = sequence & ACK_REQUEST,
				       .qpn = qpn,
				       .psn = sequence & ADV_PSN_MASK };

	uint32_t headers = headers_size(packet);

	if (!(adv_operations[packet->operation].services & 1U << packet->service) ||
	    (bytes[1] & VERSION_MASK) || (pkey | FULL_MEMBER) != ADV_DEFAULT_PKEY ||
	    size < headers + pad + ADV_ICRC_SIZE)
		return false;
	parse_extended_headers(packet, at);
	packet->payload = bytes + headers;
	packet->size = (uint32_t)size - headers - pad - ADV_ICRC_SIZE;
	return !packet->size || adv_packet_has(packet, ADV_HAS_PAYLOAD);
}

static void put32(uint8_t **at, uint32_t value)
{
	value = htobe32(value);
	memcpy(*at, &value, sizeof(value));
	*at += sizeof(value);
}

static void put64(uint8_t **at, uint64_t value)
{
	put32(at, value >> 32);
	put32(at, (uint32_t)value);
}

static uint8_t *build_extended_headers(const struct adv_packet *packet, uint8_t *at)
{
	bool adds = packet->operation == ADV_OP_FETCH_ADD;

	if (packet->service == ADV_SERVICE_UD) {
		put32(&at, packet->qkey);
		put32(&at, packet->from_qpn);
	}
	if (has_xrceth(packet))
		put32(&at, packet->srqn & ADV_NUMBER_MASK);
	if (adv_packet_has(packet, ADV_HAS_FETH))
		put32(&at,
		      (packet->flush_flags & FETH_PLACEMENT) |
			      ((packet->flush_flags & ADV_FLUSH_WHOLE_REGION) ? FETH_WHOLE_REGION
									      : 0));
	if (adv_packet_has(packet, ADV_HAS_RETH | ADV_HAS_ATOMIC_ETH)) {
		put64(&at, packet->address);
		put32(&at, packet->rkey);
	}
	if (adv_packet_has(packet, ADV_HAS_RETH))
		put32(&at, packet->length);
	if (adv_packet_has(packet, ADV_HAS_ATOMIC_ETH)) {
		put64(&at, adds ? packet->operands.compare_add : packet->operands.swap);
		put64(&at, adds ? 0 : packet->operands.compare_add);
	}
	if (adv_packet_has(packet, ADV_HAS_AETH))
		put32(&at, (uint32_t)packet->syndrome << 24 | (packet->msn & ADV_PSN_MASK));
	if (adv_packet_has(packet, ADV_HAS_ATOMIC_ACK_ETH))
		put64(&at, packet->original);
	if (adv_packet_has(packet, ADV_HAS_IMM_DT))
		put32(&at, be32toh(packet->imm));
	if (adv_packet_has(packet, ADV_HAS_IETH))
		put32(&at, packet->imm);
	return at;
}

void adv_packet_build(const struct adv_packet *packet, uint8_t *bytes)
{
	uint32_t pad = -packet->size & 3;
	uint32_t opcode = (uint32_t)packet->service << SERVICE_SHIFT | packet->operation;
	uint32_t flags = (packet->solicited ? SOLICITED : 0) | (packet->overtakes ? 0 : MIGRATED) |
			 pad << PAD_SHIFT;
	uint8_t *at = bytes;

	put32(&at, opcode << 24 | flags << 16 | ADV_DEFAULT_PKEY);
	put32(&at, packet->qpn);
	put32(&at, (packet->wants_ack ? ACK_REQUEST : 0) | packet->psn);
	at = build_extended_headers(packet, at);
	adv_copy(at, packet->payload, packet->size);
	memset(at + packet->size, 0, 3); /* What is not padding belongs to the ICRC. */
}

void adv_packet_mark_overtaking(uint8_t *bytes)
{
	bytes[1] &= ~MIGRATED;
}
