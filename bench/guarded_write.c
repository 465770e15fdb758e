/*
 * The floor under a direct WRITE or READ: the time, in microseconds, of one process_vm_writev()
 * call that writes a guard byte and then 8 bytes on another page. The target sleeps, so the figure
 * holds no cache line's journey between cores.
 */
#include <stdio.h>
#include <sys/uio.h>

#include "program.h"

#define PAYLOAD 8

struct copy {
	pid_t target;
	struct iovec parts[2]; /* fork() gives both processes the same addresses */
};

static void write_once(void *state)
{
	const struct copy *copy = state;

	REQUIRE(process_vm_writev(copy->target, copy->parts, 2, copy->parts, 2, 0) == 1 + PAYLOAD);
}

int main(int argc, char **argv)
{
	struct copy copy = { .parts = { { map_pages(1), 1 }, { map_pages(PAYLOAD), PAYLOAD } } };

	if (argc != 3)
		errx(EXIT_FAILURE, "usage: guarded_write TARGET-CPU WRITER-CPU");
	copy.target = fork_on(argv[1]);
	while (copy.target == 0)
		pause();
	pin_to(argv[2]);
	printf("%f\n", mean_us(write_once, &copy));
	end_child(copy.target);
	return 0;
}
