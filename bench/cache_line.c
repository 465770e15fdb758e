/*
 * The floor under every message: the time, in microseconds, that one cache line takes from one core
 * to the other. It shows how far apart the cores are, which in a virtual machine can change.
 */
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>

#include "program.h"

static void round_trip(void *line)
{
	atomic_bool *ball_is_away = line;

	atomic_store_explicit(ball_is_away, true, memory_order_release);
	while (atomic_load_explicit(ball_is_away, memory_order_acquire))
		;
}

int main(int argc, char **argv)
{
	atomic_bool *ball_is_away =
		mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

	if (argc != 3)
		errx(EXIT_FAILURE, "usage: cache_line SERVER-CPU CLIENT-CPU");
	REQUIRE(ball_is_away != MAP_FAILED);

	pid_t server = fork_on(argv[1]);

	while (server == 0) { /* NOLINT(bugprone-infinite-loop): until it is killed */
		if (atomic_load_explicit(ball_is_away, memory_order_acquire))
			atomic_store_explicit(ball_is_away, false, memory_order_release);
	}
	pin_to(argv[2]);
	round_trip(ball_is_away); /* The server has started. */
	printf("%f\n", mean_us_over(10 * ADV_MILLISECOND, round_trip, ball_is_away) / 2);
	end_child(server);
	return 0;
}
