/* Opening and removing things below the target, never through a symbolic link. */
#pragma once

#include "copy/batch.h"

/* Opens a directory, and lets its owner fill it even if an earlier copy made it read-only. */
int adv_cp_open_folder(int parent, const char *name);

/* Removes a file or a whole tree. Sets errno if it fails. */
bool adv_cp_remove(int parent, const char *name);

/*
 * Opens and locks the partial file or directory of @item, which it makes unless an earlier copy
 * left one. If another copy is at work on it, commits @batch and waits. Gives its size in @size.
 */
bool adv_cp_claim(struct adv_cp_item *item, struct adv_cp_batch *batch, uint64_t *size);

/* Removes what adv_cp_claim() gave, and closes it. */
void adv_cp_disclaim(struct adv_cp_item *item);

/*
 * Trades what adv_cp_claim() gave for an empty file that has no name, and so dies with the process.
 * Returns false, and changes nothing, if the file system has no such files.
 */
bool adv_cp_go_nameless(struct adv_cp_item *item);

/* Gives that file the partial name, as if it had been claimed. */
bool adv_cp_claim_nameless(struct adv_cp_item *item, struct adv_cp_batch *batch);
