/*
 * An RC QP connected to itself, made as NCCL makes its own: the program is not linked against
 * libibverbs, but opens it and takes each function from the handle with dlvsym().
 */
#pragma once

#include <infiniband/verbs.h>

/* A function of libibverbs, with its type: VERB(ibv_alloc_pd)(context). */
#define VERB(name) ((__typeof__(&(name)))loopback_verb(#name))

struct loopback {
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_cq *cq;
	struct ibv_qp *qp;
};

void *loopback_library(void);
void *loopback_verb(const char *name);

/* cmocka fixtures: *state is the struct loopback. */
int loopback_open(void **state);
int loopback_close(void **state);

struct ibv_mr *loopback_register(const struct loopback *loopback, void *address, size_t length);

/* WRITEs all of @source to @offset in @target, and returns the completion's status. */
enum ibv_wc_status loopback_write(const struct loopback *loopback, const struct ibv_mr *source,
				  const struct ibv_mr *target, size_t offset);
