/* Gives finished files and directories their names, many for each wait on the disk. */
#pragma once

#include <sys/stat.h>

#include "copy/record.h"

/* An open file or directory of the target. */
struct adv_cp_item {
	int fd;
	int parent;	  /* The directory that holds it, which outlives it */
	char *path;	  /* For messages */
	const char *name; /* Its last component, in the same memory */
	bool is_partial;  /* It is locked, and still has its partial name */
	bool has_attributes;
	mode_t mode;
	struct timespec times[2];
	bool takes_owner; /* From the file that it replaces */
	uid_t owner;
	gid_t group;
};

struct adv_cp_batch {
	struct adv_cp_item *items;
	size_t count, capacity;
	uint64_t bytes;
};

void adv_cp_batch_init(struct adv_cp_batch *batch);
void adv_cp_batch_destroy(struct adv_cp_batch *batch);

/* Takes over @item, which is complete, even if it fails. A directory comes after all that it holds.
 */
bool adv_cp_batch_add(struct adv_cp_batch *batch, struct adv_cp_item *item, uint64_t size);

/* If this succeeds, each item is on the disk under its name, or reported. It empties the batch. */
bool adv_cp_batch_commit(struct adv_cp_batch *batch);

/* For what lies in a partial directory, and is synced and named with it: sets attributes, closes.
 */
bool adv_cp_item_finish(struct adv_cp_item *item);

/* Reports that a mode or time could not be set. Returns whether errno excuses that. */
bool adv_cp_excuse_attributes(const struct adv_cp_item *item);

/* Closes it, and leaves on the disk whatever is there. */
void adv_cp_item_drop(struct adv_cp_item *item);
