/*
 * Objects by small number. A freed number is not given out again soon, so that a late request for
 * an old object rarely meets a new one; yet the numbers stay within twice the live count or so.
 */
#pragma once

#include "base/util.h"

struct adv_table {
	uint32_t limit; /* Set by the owner. Numbers are 1 to limit - 1. */
	uint32_t size, used, cursor;
	void **objects;
};

/* Returns the object's number, -ENOSPC at the limit, or -ENOMEM. */
int adv_table_insert(struct adv_table *table, void *object);
void adv_table_remove(struct adv_table *table, uint32_t number);

static inline void *adv_table_find(const struct adv_table *table, uint32_t number)
{
	return adv_likely(number < table->size) ? table->objects[number] : NULL;
}

/* The first object whose number is above *@number, which it updates; NULL at the end. */
void *adv_table_next(const struct adv_table *table, uint32_t *number);
