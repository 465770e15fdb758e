/* One file, link or stream of bytes on its way into the target. */
#pragma once

#include <limits.h>

#include "copy/batch.h"

enum adv_cp_arrival_kind {
	ADV_CP_ALONE,  /* A file under its partial name */
	ADV_CP_INSIDE, /* A file in a partial directory, under its own name */
	ADV_CP_LINK,
	ADV_CP_STREAM, /* To a pipe or a device, which is written as it is */
};

struct adv_cp_arrival {
	enum adv_cp_arrival_kind kind;
	struct adv_cp_item item;
	uint64_t seed;
	uint64_t position; /* Everything before it has been written or checked */

	/* Until the first DATA, CHECKs are compared with the basis. */
	bool is_checking;
	int basis;	/* The item itself, or the file that it would replace */
	uint64_t limit; /* How much of the basis may still be right */

	uint64_t written_back; /* How much the disk has been told to write */
	bool is_disposable;    /* Its source cannot be read twice, so a part of it is of no use */
	bool is_nameless;      /* So it gets its partial name only once it is whole */
	uint64_t dense_size;   /* The source's size if it has no holes, or else 0 */
	unsigned huge_refusals;
	char link[PATH_MAX];
};

/*
 * The caller has set kind, item, seed, is_disposable and dense_size, and zeroed the rest. @old is
 * what has the name now, or NULL. After any call has failed, only adv_cp_arrival_drop() may follow.
 */
bool adv_cp_arrival_open(struct adv_cp_arrival *arrival, uint64_t size, const struct stat *old,
			 struct adv_cp_batch *batch);

/* The caller has seen that the range does not overflow, and does not start before the position. */
bool adv_cp_arrival_write(struct adv_cp_arrival *arrival, uint64_t offset, const void *bytes,
			  size_t length);
void adv_cp_arrival_check(struct adv_cp_arrival *arrival, uint64_t offset,
			  const struct adv_cp_check *check);
bool adv_cp_arrival_close(struct adv_cp_arrival *arrival, uint64_t size,
			  struct adv_cp_batch *batch);

/* Leaves what has come for the next copy. */
void adv_cp_arrival_drop(struct adv_cp_arrival *arrival);
