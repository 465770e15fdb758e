#include "base/table.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define FIRST_SIZE 256U

static int grow(struct adv_table *table)
{
	uint32_t size = ADV_MIN(ADV_MAX(table->size * 2, FIRST_SIZE), table->limit);
	void **objects = realloc(table->objects, size * sizeof(*objects));

	if (!objects)
		return -ENOMEM;
	memset(objects + table->size, 0, (size - table->size) * sizeof(*objects));
	table->objects = objects;
	table->size = size;
	return 0;
}

int adv_table_insert(struct adv_table *table, void *object)
{
	if (table->used + 1 >= table->limit)
		return -ENOSPC;
	if (table->used * 2 >= table->size && table->size < table->limit && grow(table))
		return -ENOMEM;
	do
		table->cursor = table->cursor + 1 < table->size ? table->cursor + 1 : 1;
	while (table->objects[table->cursor]);
	table->objects[table->cursor] = object;
	table->used++;
	return (int)table->cursor;
}

void adv_table_remove(struct adv_table *table, uint32_t number)
{
	table->objects[number] = NULL;
	table->used--;
}

void *adv_table_next(const struct adv_table *table, uint32_t *number)
{
	while (++*number < table->size) {
		if (table->objects[*number])
			return table->objects[*number];
	}
	return NULL;
}
