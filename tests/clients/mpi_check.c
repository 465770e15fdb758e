/*
 * Moves data through Open MPI's point-to-point, collective and one-sided operations, and checks
 * every word. The counts reach the inline, eager and rendezvous protocols.
 */
#include <err.h>
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/util.h"

#define WORLD MPI_COMM_WORLD
#define WORD MPI_UINT32_T
#define MAX_COUNT 300007
#define INCREMENTS 25

static const int counts[] = { 1, 250, 3001, 20011, MAX_COUNT };

static int rank, ranks;
static uint32_t *outgoing, *incoming; /* One block of the current count for each rank */

/* Differs for every sender, receiver, count and position, so stale or misplaced data shows. */
static uint32_t word(int from, int to, int count, int index)
{
	return (((uint32_t)index + 1) * 2654435761U) ^
	       (uint32_t)((from << 28) ^ (to << 24) ^ count);
}

static uint32_t *block(uint32_t *buffer, int peer, int count)
{
	return buffer + ((size_t)peer * (size_t)count);
}

static void prepare(int count)
{
	for (int peer = 0; peer < ranks; peer++) {
		for (int i = 0; i < count; i++) {
			block(outgoing, peer, count)[i] = word(rank, peer, count, i);
			block(incoming, peer, count)[i] = 0;
		}
	}
}

static void expect(const char *operation, int index, uint64_t found, uint64_t expected)
{
	if (found == expected)
		return;
	warnx("%s: rank %d has %#lx at %d, not %#lx", operation, rank, found, index, expected);
	MPI_Abort(WORLD, EXIT_FAILURE);
}

static void expect_block(const char *operation, const uint32_t *words, int from, int to, int count)
{
	for (int i = 0; i < count; i++)
		expect(operation, i, words[i], word(from, to, count, i));
}

static void expect_block_from_each(const char *operation, int count)
{
	for (int peer = 0; peer < ranks; peer++)
		expect_block(operation, block(incoming, peer, count), peer, rank, count);
}

static void expect_sums(const char *operation, int count)
{
	for (int i = 0; i < count; i++) {
		uint32_t sum = 0;

		for (int peer = 0; peer < ranks; peer++)
			sum += word(peer, 0, count, i);
		expect(operation, i, incoming[i], sum);
	}
}

static void point_to_point(int count)
{
	int next = (rank + 1) % ranks, previous = (rank + ranks - 1) % ranks;
	MPI_Request *sends = calloc((size_t)ranks, sizeof(MPI_Request));

	if (!sends)
		err(EXIT_FAILURE, "calloc");
	prepare(count);
	MPI_Sendrecv(block(outgoing, next, count), count, WORD, next, 0, incoming, count, WORD,
		     previous, 0, WORLD, MPI_STATUS_IGNORE);
	expect_block("MPI_Sendrecv", incoming, previous, rank, count);

	/* These arrive before their receives are posted. */
	prepare(count);
	for (int peer = 0; peer < ranks; peer++)
		MPI_Issend(block(outgoing, peer, count), count, WORD, peer, 1, WORLD, &sends[peer]);
	for (int i = 0; i < ranks; i++) {
		MPI_Status found;

		MPI_Probe(MPI_ANY_SOURCE, 1, WORLD, &found);
		MPI_Recv(block(incoming, found.MPI_SOURCE, count), count, WORD, found.MPI_SOURCE, 1,
			 WORLD, MPI_STATUS_IGNORE);
	}
	MPI_Waitall(ranks, sends, MPI_STATUSES_IGNORE);
	expect_block_from_each("MPI_Issend", count);
	MPI_Barrier(WORLD);
	free(sends);
}

static void collectives(int count)
{
	int root = count % ranks;

	prepare(count);
	MPI_Alltoall(outgoing, count, WORD, incoming, count, WORD, WORLD);
	expect_block_from_each("MPI_Alltoall", count);

	prepare(count);
	MPI_Allgather(outgoing, count, WORD, incoming, count, WORD, WORLD);
	for (int peer = 0; peer < ranks; peer++)
		expect_block("MPI_Allgather", block(incoming, peer, count), peer, 0, count);

	MPI_Allreduce(outgoing, incoming, count, WORD, MPI_SUM, WORLD);
	expect_sums("MPI_Allreduce", count);

	MPI_Bcast(outgoing, count, WORD, root, WORLD);
	expect_block("MPI_Bcast", outgoing, root, 0, count);
}

static MPI_Win expose(uint32_t *buffer, int count)
{
	MPI_Aint size = (MPI_Aint)sizeof(*buffer) * ranks * count;
	MPI_Win window;

	prepare(count);
	MPI_Win_create(buffer, size, sizeof(*buffer), MPI_INFO_NULL, WORLD, &window);
	MPI_Win_fence(0, window);
	return window;
}

static void withdraw(MPI_Win window)
{
	MPI_Win_fence(0, window);
	MPI_Win_free(&window);
}

static void one_sided(int count)
{
	MPI_Aint mine = (MPI_Aint)rank * count;
	MPI_Win window = expose(incoming, count);

	for (int peer = 0; peer < ranks; peer++)
		MPI_Put(block(outgoing, peer, count), count, WORD, peer, mine, count, WORD, window);
	withdraw(window);
	expect_block_from_each("MPI_Put", count);

	window = expose(outgoing, count);
	for (int peer = 0; peer < ranks; peer++)
		MPI_Get(block(incoming, peer, count), count, WORD, peer, mine, count, WORD, window);
	withdraw(window);
	expect_block_from_each("MPI_Get", count);

	window = expose(incoming, count);
	MPI_Accumulate(outgoing, count, WORD, 0, 0, count, WORD, MPI_SUM, window);
	withdraw(window);
	if (rank == 0)
		expect_sums("MPI_Accumulate", count);
}

/* All ranks draw tickets from a counter on rank 0, then race to swap its last value. */
static void atomics(void)
{
	const uint64_t one = 1, total = (uint64_t)ranks * INCREMENTS, zero = 0;
	uint64_t counter = 0, ticket, sum = 0, won;
	MPI_Win window;

	MPI_Win_create(&counter, sizeof(counter), 1, MPI_INFO_NULL, WORLD, &window);
	MPI_Win_lock_all(0, window);
	for (int i = 0; i < INCREMENTS; i++) {
		MPI_Fetch_and_op(&one, &ticket, MPI_UINT64_T, 0, 0, MPI_SUM, window);
		MPI_Win_flush(0, window);
		sum += ticket;
	}
	MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_UINT64_T, MPI_SUM, WORLD);
	expect("MPI_Fetch_and_op", 0, sum, total * (total - 1) / 2);

	MPI_Compare_and_swap(&zero, &total, &ticket, MPI_UINT64_T, 0, 0, window);
	MPI_Win_unlock_all(window);
	won = ticket == total;
	MPI_Allreduce(MPI_IN_PLACE, &won, 1, MPI_UINT64_T, MPI_SUM, WORLD);
	expect("MPI_Compare_and_swap", 0, won, 1);
	MPI_Win_free(&window);
}

static void announce(const char *group)
{
	MPI_Barrier(WORLD);
	if (rank == 0 && (printf("%s verified on %d ranks\n", group, ranks) < 0 || fflush(stdout)))
		err(EXIT_FAILURE, "stdout");
}

static void at_every_count(const char *group, void (*run)(int count))
{
	for (size_t i = 0; i < ADV_COUNT(counts); i++)
		run(counts[i]);
	announce(group);
}

int main(int argc, char **argv)
{
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(WORLD, &rank);
	MPI_Comm_size(WORLD, &ranks);
	outgoing = calloc((size_t)ranks * MAX_COUNT, sizeof(*outgoing));
	incoming = calloc((size_t)ranks * MAX_COUNT, sizeof(*incoming));
	if (!outgoing || !incoming)
		err(EXIT_FAILURE, "calloc");

	at_every_count("point-to-point", point_to_point);
	at_every_count("collectives", collectives);
	at_every_count("one-sided", one_sided);
	atomics();
	announce("atomics");

	free(outgoing);
	free(incoming);
	return MPI_Finalize();
}
