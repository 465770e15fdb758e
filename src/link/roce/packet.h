/* The transport headers of IBA chapter 9, to and from bytes. It keeps no state. */
#pragma once

#include "device/limits.h"
#include "device/request.h"

#define ADV_ROCE_PORT 4791
#define ADV_BTH_SIZE 12U
#define ADV_DETH_SIZE 8U
#define ADV_ICRC_SIZE 4U
#define ADV_BTH_QPN_AT 4 /* The word whose low 24 bits are the destination */
#define ADV_GSI_QPN 1U
/* BTH, XRCETH, RETH, immediate data, the largest MTU, ICRC */
#define ADV_LARGEST_PACKET (12U + 4 + 16 + 4 + 4096 + 4)

/* The top three bits of an opcode */
enum adv_service {
	ADV_SERVICE_RC = 0,
	ADV_SERVICE_UC = 1,
	ADV_SERVICE_UD = 3,
	ADV_SERVICE_XRC = 5,
};

/* The other five (IBA table 38, and annex A19) */
enum adv_operation {
	ADV_OP_SEND_FIRST,
	ADV_OP_SEND_MIDDLE,
	ADV_OP_SEND_LAST,
	ADV_OP_SEND_LAST_IMM,
	ADV_OP_SEND_ONLY,
	ADV_OP_SEND_ONLY_IMM,
	ADV_OP_WRITE_FIRST,
	ADV_OP_WRITE_MIDDLE,
	ADV_OP_WRITE_LAST,
	ADV_OP_WRITE_LAST_IMM,
	ADV_OP_WRITE_ONLY,
	ADV_OP_WRITE_ONLY_IMM,
	ADV_OP_READ,
	ADV_OP_RESPONSE_FIRST,
	ADV_OP_RESPONSE_MIDDLE,
	ADV_OP_RESPONSE_LAST,
	ADV_OP_RESPONSE_ONLY,
	ADV_OP_ACK,
	ADV_OP_ATOMIC_ACK,
	ADV_OP_COMPARE_SWAP,
	ADV_OP_FETCH_ADD,
	ADV_OP_SEND_LAST_INV = 0x16,
	ADV_OP_SEND_ONLY_INV,
	ADV_OP_FLUSH = 0x1c,
	ADV_OP_ATOMIC_WRITE,
	ADV_OPERATIONS = 0x20,
};

enum adv_packet_trait {
	ADV_FIRST = 1 << 0,
	ADV_LAST = 1 << 1,
	ADV_IS_RESPONSE = 1 << 2,
	ADV_HAS_PAYLOAD = 1 << 3,
	/* The extended headers, in the order in which they come */
	ADV_HAS_FETH = 1 << 4,
	ADV_HAS_RETH = 1 << 5,
	ADV_HAS_ATOMIC_ETH = 1 << 6,
	ADV_HAS_AETH = 1 << 7,
	ADV_HAS_ATOMIC_ACK_ETH = 1 << 8,
	ADV_HAS_IMM_DT = 1 << 9,
	ADV_HAS_IETH = 1 << 10,
};

struct adv_operation_facts {
	uint16_t traits;
	uint8_t services; /* A bit for each enum adv_service that has it */
	uint8_t opcode;	  /* The enum ibv_wr_opcode, as far as this packet shows it */
};

extern const struct adv_operation_facts adv_operations[ADV_OPERATIONS];

/* The AETH's syndrome (IBA 9.7.5.2): a kind, and five bits that depend on it */
#define ADV_SYNDROME_KIND 0xe0U
#define ADV_SYNDROME_ACK 0x00U
#define ADV_SYNDROME_RNR 0x20U
#define ADV_NO_CREDIT_COUNT 0x1fU
enum adv_nak {
	ADV_NAK_SEQUENCE = 0x60,
	ADV_NAK_INVALID,
	ADV_NAK_ACCESS,
	ADV_NAK_OPERATION,
};

/* Only the fields of the headers that its operation has mean anything. */
struct adv_packet {
	uint8_t service, operation;
	bool solicited, wants_ack;
	bool overtakes; /* MigReq is clear, which from another device means nothing. */
	uint8_t syndrome;
	uint8_t flush_flags; /* enum adv_flush_flag */
	uint32_t qpn, psn;
	uint32_t msn;
	uint32_t srqn;
	uint32_t qkey, from_qpn;
	uint32_t imm; /* As in struct adv_request */
	uint32_t rkey, length;
	uint32_t size; /* Of the payload */
	uint64_t address;
	union {
		struct adv_operands operands;
		uint64_t original; /* What an atomic found */
	};
	uint8_t *payload;
};

static inline bool adv_packet_has(const struct adv_packet *packet, enum adv_packet_trait trait)
{
	return adv_operations[packet->operation].traits & trait;
}

static inline bool adv_packet_is_middle(const struct adv_packet *packet)
{
	return !adv_packet_has(packet, ADV_FIRST | ADV_LAST);
}

/* @bytes hold a BTH. */
static inline uint32_t adv_packet_destination(const uint8_t *bytes)
{
	uint32_t word;

	memcpy(&word, bytes + ADV_BTH_QPN_AT, sizeof(word));
	return be32toh(word) & ADV_NUMBER_MASK;
}

/* @size includes the ICRC, which is not checked. The payload stays where it is. */
bool adv_packet_parse(struct adv_packet *packet, uint8_t *bytes, size_t size);
/* With padding and the ICRC. */
uint32_t adv_packet_size(const struct adv_packet *packet);
/* Writes all but the ICRC. */
void adv_packet_build(const struct adv_packet *packet, uint8_t *bytes);
/* Clears MigReq, which is otherwise set, and which a QP with no alternate path ignores. */
void adv_packet_mark_overtaking(uint8_t *bytes);

/* The fields that all of a request's packets take from it. */
struct adv_packet adv_packet_for(const struct adv_request *request, enum adv_service service,
				 uint32_t qpn);
/* The operation for a packet of a request; @place holds ADV_FIRST and ADV_LAST as they apply. */
enum adv_operation adv_request_operation(const struct adv_request *request, unsigned place);
enum adv_operation adv_response_operation(unsigned place);
/* The request that a first packet shows. A SEND is as long as that packet, so far. */
struct adv_request adv_packet_request(const struct adv_packet *packet, enum ibv_mtu mtu);

enum adv_service adv_service_of(enum ibv_qp_type type);

/* How far @to is ahead of @from. From ADV_PSN_BEHIND up it counts as behind (IBA 9.7.1). */
#define ADV_PSN_BEHIND (1U << 23)
static inline uint32_t adv_psn_distance(uint32_t from, uint32_t to)
{
	return (to - from) & ADV_PSN_MASK;
}

static inline uint32_t adv_psn_add(uint32_t psn, uint32_t count)
{
	return (psn + count) & ADV_PSN_MASK;
}

/* The PSN before which everything precedes @packet. An ACK's own PSN is among those. */
static inline uint32_t adv_packet_place(const struct adv_packet *packet)
{
	return adv_psn_add(packet->psn,
			   packet->operation == ADV_OP_ACK && packet->syndrome < ADV_SYNDROME_RNR);
}
