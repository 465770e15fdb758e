/*
 * For a bet that usually pays but is costly to lose, such as spinning. Each loss in a row doubles
 * the number of chances that are passed up.
 */
#pragma once

#include "base/util.h"

struct adv_backoff {
	uint32_t penalty, skips_left;
};

/* Whether to bet this time. */
static inline bool adv_backoff_allows(struct adv_backoff *backoff)
{
	if (backoff->skips_left == 0)
		return true;
	backoff->skips_left--;
	return false;
}

static inline void adv_backoff_won(struct adv_backoff *backoff)
{
	backoff->penalty = 0;
}

/* The first loss is forgiven. */
static inline void adv_backoff_lost(struct adv_backoff *backoff, uint32_t most_skips)
{
	backoff->skips_left = backoff->penalty;
	backoff->penalty = ADV_MIN(backoff->penalty * 2 + 1, most_skips);
}
