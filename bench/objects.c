/*
 * What verbs objects cost, on the first device.
 *
 *   objects register BYTES   microseconds for ibv_reg_mr() and ibv_dereg_mr() together
 *   objects qp               bytes of memory for an unused RC QP, with its one-entry queues
 */
#include <stdio.h>
#include <string.h>

#include "verbs.h"

#define QP_COUNT 2000

struct region {
	struct ibv_pd *pd;
	void *start;
	size_t size;
};

static void register_once(void *state)
{
	const struct region *region = state;
	struct ibv_mr *mr = ibv_reg_mr(region->pd, region->start, region->size,
				       IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);

	REQUIRE(mr);
	errno = ibv_dereg_mr(mr);
	REQUIRE(errno == 0);
}

static double registration_us(size_t size)
{
	struct region region = { open_pd(), map_pages(size), size };

	return mean_us(register_once, &region);
}

/* From the page tables: the counters behind /proc/self/statm are only approximate. */
static double resident_bytes(void)
{
	FILE *file = fopen("/proc/self/smaps_rollup", "re");
	char line[256];

	REQUIRE(file);
	do
		REQUIRE(fgets(line, sizeof(line), file));
	while (strncmp(line, "Rss:", 4) != 0);
	REQUIRE(fclose(file) == 0);
	return strtod(line + 4, NULL) * 1024;
}

static double bytes_per_qp(void)
{
	struct ibv_pd *pd = open_pd();
	struct ibv_cq *cq = ibv_create_cq(pd->context, 1, NULL, NULL, 0);
	struct ibv_qp_init_attr attr = {
		.send_cq = cq,
		.recv_cq = cq,
		.qp_type = IBV_QPT_RC,
		.cap = { .max_send_wr = 1, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1 },
	};
	double before;

	REQUIRE(cq);
	/* The first QP pays for what a process needs only once. */
	REQUIRE(ibv_create_qp(pd, &attr));
	before = resident_bytes();
	for (int i = 0; i < QP_COUNT; i++)
		REQUIRE(ibv_create_qp(pd, &attr));
	return (resident_bytes() - before) / QP_COUNT;
}

int main(int argc, char **argv)
{
	if (argc == 3 && strcmp(argv[1], "register") == 0)
		printf("%f\n", registration_us(number_of(argv[2])));
	else if (argc == 2 && strcmp(argv[1], "qp") == 0)
		printf("%f\n", bytes_per_qp());
	else
		errx(EXIT_FAILURE, "usage: objects register BYTES | objects qp");
	return 0;
}
