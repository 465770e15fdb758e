#include "link/roce/query.h"

#include "link/roce/outbox.h"

#define MAD_CLASS 0x2a
#define METHOD_GET 0x01
#define METHOD_GET_RESPONSE 0x81
#define ID_SHIFT (ADV_CM_ID_SLOT_SHIFT - ADV_INDEX_BITS)

struct layout {
	uint8_t base_version, class, class_version, method;
	__be16 status, class_specific;
	__be64 transaction;
	__be16 attribute, reserved;
	__be32 modifier;
	__be32 from, to; /* Where a CM message has its two ids */
	__be32 value, unused;
};

void adv_query_put(const struct adv_route *route, const struct adv_query *query)
{
	const struct layout fields = {
		.base_version = 1,
		.class = MAD_CLASS,
		.class_version = 1,
		.method = query->is_answer ? METHOD_GET_RESPONSE : METHOD_GET,
		.transaction = htobe64(query->transaction),
		.attribute = htobe16(query->subject),
		.from = htobe32(query->from << ID_SHIFT),
		.to = htobe32(query->to << ID_SHIFT),
		.value = htobe32(query->value),
	};
	uint8_t mad[ADV_MAD_SIZE] = { 0 };

	adv_outbox_put_mad(route, memcpy(mad, &fields, sizeof(fields)));
}

void adv_query_answer(const struct adv_route *route, const struct adv_query *query, uint32_t value)
{
	adv_query_put(route, &(struct adv_query){ .subject = query->subject,
						  .is_answer = true,
						  .transaction = query->transaction,
						  .from = query->to,
						  .to = query->from,
						  .value = value });
}

bool adv_query_parse(struct adv_query *query, const uint8_t mad[ADV_MAD_SIZE])
{
	struct layout fields;

	memcpy(&fields, mad, sizeof(fields));
	*query = (struct adv_query){ .subject = be16toh(fields.attribute),
				     .is_answer = fields.method == METHOD_GET_RESPONSE,
				     .refused = fields.status,
				     .transaction = be64toh(fields.transaction),
				     .from = be32toh(fields.from) >> ID_SHIFT,
				     .to = be32toh(fields.to) >> ID_SHIFT,
				     .value = be32toh(fields.value) };
	return fields.class == MAD_CLASS && (query->is_answer || fields.method == METHOD_GET);
}
