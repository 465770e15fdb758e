/* The containers and the lock. */
#include <pthread.h>
#include <stdlib.h>

#include "base/interval_tree.h"
#include "base/lock.h"
#include "base/table.h"
#include "guest/unit.h"

#define INTERVALS 300
#define SPACE 2000

static unsigned seed = 1;

static uint64_t below(uint64_t limit)
{
	return (uint64_t)rand_r(&seed) % limit;
}

static void compare_overlaps(const struct adv_interval_tree *tree, const struct adv_interval *all,
			     const bool *present)
{
	uint64_t start = below(SPACE);
	uint64_t end = start + 1 + below(SPACE / 10);
	uint64_t least = UINT64_MAX;
	const struct adv_interval *found = NULL;
	unsigned expected = 0;

	for (size_t i = 0; i < INTERVALS; i++) {
		expected += present[i] && all[i].start < end && all[i].end > start;
		least = present[i] ? ADV_MIN(least, all[i].start) : least;
	}
	assert_int_equal(tree->root ? adv_interval_first(tree)->start : UINT64_MAX, least);
	for (uint64_t previous = 0; (found = adv_interval_next_overlap(tree, found, start, end));
	     previous = found->start, expected--) {
		assert_true(present[found - all] && found->start < end && found->end > start);
		assert_true(found->start >= previous && expected > 0);
	}
	assert_int_equal(expected, 0);
}

CASE(the_interval_tree_finds_what_a_scan_finds)
{
	static struct adv_interval all[INTERVALS];
	static bool present[INTERVALS];
	struct adv_interval_tree tree = { 0 };

	for (int step = 0; step < 20000; step++) {
		size_t i = below(INTERVALS);

		if (present[i]) {
			adv_interval_remove(&tree, &all[i]);
		} else {
			all[i].start = below(SPACE);
			all[i].end = all[i].start + 1 + below(SPACE / 20);
			adv_interval_insert(&tree, &all[i]);
		}
		present[i] = !present[i];
		compare_overlaps(&tree, all, present);
	}
}

CASE(a_table_fills_to_its_limit_and_then_refuses)
{
	struct adv_table table = { .limit = 1000 };
	static char objects[1000];
	uint32_t number = 0;

	for (int i = 1; i < 1000; i++)
		assert_int_equal(adv_table_insert(&table, &objects[i]), i);
	assert_int_equal(adv_table_insert(&table, objects), -ENOSPC);
	adv_table_remove(&table, 1);
	assert_null(adv_table_find(&table, 1));
	assert_null(adv_table_find(&table, 1000));
	assert_ptr_equal(adv_table_next(&table, &number), &objects[2]);
	assert_int_equal(adv_table_insert(&table, objects), 1);
	free(table.objects);
}

CASE(a_table_neither_repeats_a_number_soon_nor_grows_with_churn)
{
	struct adv_table table = { .limit = 1 << 20 };
	int previous = 0;

	for (int i = 0; i < 100000; i++) {
		int number = adv_table_insert(&table, &table);

		assert_in_range(number, 1, 255);
		assert_int_not_equal(number, previous);
		adv_table_remove(&table, (uint32_t)number);
		previous = number;
	}
	free(table.objects);
}

#define BURSTS 40
#define BURST 5000

static volatile unsigned long counter;
static atomic_uint biased_entries;

/* Bursts are long enough to earn the bias, and each thread exits while it may hold it. */
static void *count_in_bursts(void *unused)
{
	for (int i = 0; i < BURST; i++) {
		ADV_LOCKED();
		counter = counter + 1;
		biased_entries += !adv_lock_self.inside_by_mutex;
	}
	return unused;
}

CASE(the_lock_excludes_while_its_bias_moves_between_threads)
{
	for (int burst = 0; burst < BURSTS; burst++) {
		pthread_t threads[3];

		for (size_t i = 0; i < ADV_COUNT(threads); i++)
			assert_int_equal(pthread_create(&threads[i], NULL, count_in_bursts, NULL),
					 0);
		count_in_bursts(NULL);
		for (size_t i = 0; i < ADV_COUNT(threads); i++)
			pthread_join(threads[i], NULL);
	}
	count_in_bursts(NULL);
	assert_int_equal(counter, (BURSTS * 4UL + 1) * BURST);
	assert_int_not_equal(biased_entries, 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_interval_tree_finds_what_a_scan_finds),
		cmocka_unit_test(a_table_fills_to_its_limit_and_then_refuses),
		cmocka_unit_test(a_table_neither_repeats_a_number_soon_nor_grows_with_churn),
		cmocka_unit_test(the_lock_excludes_while_its_bias_moves_between_threads),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
