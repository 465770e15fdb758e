/* This process's directory, and lookups in a peer's. */
#pragma once

#include "link/local/shared.h"

extern struct adv_directory *adv_directory;
extern int adv_directory_fd;

/* Shared memory that nobody can shrink, so that a peer cannot cause SIGBUS. Both return -errno. */
int adv_shared_create(const char *name, size_t size, void **memory); /* Or the descriptor */
int adv_shared_map(int fd, size_t size, void **memory);

int adv_directory_open(void);
void adv_directory_close(void);
/* Maps a peer's, read-only but for the bell. */
int adv_directory_map(int fd, struct adv_directory **directory);

void adv_directory_list_key(uint32_t index, const struct adv_key *key);
void adv_directory_list_qp(const struct adv_qp *qp);
void adv_directory_list_group(uint32_t index, const union ibv_gid *gid);

static inline void adv_directory_list_psn(const struct adv_qp *qp)
{
	adv_directory->qps[qp->number % ADV_INDEXES].gate.psn = qp->attr.rq_psn;
}

/* A copy of a peer's entry. If the QP is disconnected meanwhile, the epoch is the older one. */
void adv_directory_read_qp(const struct adv_directory *directory, uint32_t qpn,
			   struct adv_listed_qp *copy);
/* Whether a peer's key allows the access; if so, sets *@address to where it is in that process. */
bool adv_directory_resolve(const struct adv_directory *directory, const struct adv_accessor *who,
			   const struct ibv_sge *sge, uint64_t *address);
bool adv_directory_has_group(const struct adv_directory *directory, const union ibv_gid *gid);
