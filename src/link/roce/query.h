/*
 * What one adverb process asks of another: a Get MAD of an application-specific class
 * (IBA 13.4.4), and its response. Any other device ignores or refuses it.
 */
#pragma once

#include "link/roce/gsi.h"

enum adv_query_subject {
	ADV_QUERY_MARK = 0xad01, /* credit.h */
	ADV_QUERY_SORTING,	 /* sorting.h */
};

struct adv_query {
	uint16_t subject;
	bool is_answer;
	bool refused; /* Then it has come back as it went, and from and to are not swapped. */
	uint64_t transaction;
	uint32_t from, to; /* QP numbers, of which the slots steer it */
	uint32_t value;
};

void adv_query_put(const struct adv_route *route, const struct adv_query *query);
void adv_query_answer(const struct adv_route *route, const struct adv_query *query, uint32_t value);
/* False for any other kind of MAD. */
bool adv_query_parse(struct adv_query *query, const uint8_t mad[ADV_MAD_SIZE]);
