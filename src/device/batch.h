/* The ibv_wr_*() API: requests are built apart from the send queue, and then posted all at once. */
#pragma once

#include <stdint.h>

struct adv_batch;
struct adv_qp;

/* Fills in the QP's ibv_qp_ex. @flags are its send_ops_flags. */
int adv_batch_create(struct adv_qp *qp, uint64_t flags);
void adv_batch_free(struct adv_batch *batch);
