/*
 * Two MPI patterns. Rank 0 prints the mean time in microseconds, after a warm-up.
 *
 *   mpi pingpong BYTES SECONDS   half a round trip between two ranks
 *   mpi stencil BYTES SECONDS    every rank swaps BYTES with both neighbours, then all reduce;
 *                                each step needs every rank to get a turn on a core
 */
#include <mpi.h>
#include <stdio.h>
#include <string.h>

#include "program.h"

struct job {
	int rank, ranks, size;
	char *out, *in;
};

static void pingpong(const struct job *job)
{
	int peer = 1 - job->rank;

	if (job->rank == 0)
		MPI_Send(job->out, job->size, MPI_BYTE, peer, 0, MPI_COMM_WORLD);
	MPI_Recv(job->in, job->size, MPI_BYTE, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	if (job->rank == 1)
		MPI_Send(job->out, job->size, MPI_BYTE, peer, 0, MPI_COMM_WORLD);
}

static void stencil(const struct job *job)
{
	int neighbours[] = { (job->rank + 1) % job->ranks,
			     (job->rank + job->ranks - 1) % job->ranks };
	double residual = 1;

	for (int i = 0; i < 2; i++)
		MPI_Sendrecv(job->out, job->size, MPI_BYTE, neighbours[i], i, job->in, job->size,
			     MPI_BYTE, neighbours[1 - i], i, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	MPI_Allreduce(MPI_IN_PLACE, &residual, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
}

/* Rank 0's clock decides when to stop. Its broadcasts, between batches, are not timed. */
static double mean_step_us(double seconds, void (*step)(const struct job *), const struct job *job)
{
	double elapsed = 0;
	long steps = 0;

	while (elapsed < seconds) {
		double start = MPI_Wtime();

		for (long end = steps + (steps / 8) + 4; steps < end; steps++)
			step(job);
		elapsed += MPI_Wtime() - start;
		MPI_Bcast(&elapsed, 1, MPI_DOUBLE, 0, MPI_COMM_WORLD);
	}
	return elapsed * 1e6 / (double)steps;
}

int main(int argc, char **argv)
{
	void (*step)(const struct job *);
	struct job job;
	double seconds, us;

	if (argc != 4 || (strcmp(argv[1], "pingpong") != 0 && strcmp(argv[1], "stencil") != 0))
		errx(EXIT_FAILURE, "usage: mpi pingpong|stencil BYTES SECONDS");
	step = strcmp(argv[1], "pingpong") == 0 ? pingpong : stencil;
	job.size = (int)number_of(argv[2]);
	job.out = map_pages((size_t)job.size);
	job.in = map_pages((size_t)job.size);
	seconds = (double)number_of(argv[3]);

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &job.rank);
	MPI_Comm_size(MPI_COMM_WORLD, &job.ranks);
	if (step == pingpong && job.ranks != 2)
		errx(EXIT_FAILURE, "pingpong needs 2 ranks, not %d", job.ranks);
	mean_step_us(seconds / 4, step, &job);
	us = mean_step_us(seconds, step, &job);
	if (job.rank == 0)
		printf("%f\n", step == pingpong ? us / 2 : us);
	return MPI_Finalize();
}
