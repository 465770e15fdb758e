/* The multicast groups that this process's UD QPs are attached to. */
#pragma once

#include <infiniband/verbs.h>
#include <sys/queue.h>

struct adv_qp;

struct adv_member {
	struct adv_qp *qp;
	LIST_ENTRY(adv_member) group;
};

int adv_attach_mcast(struct adv_qp *qp, const union ibv_gid *gid);
int adv_detach_mcast(struct adv_qp *qp, const union ibv_gid *gid);

/* The first member, or NULL. */
const struct adv_member *adv_multicast_members(const union ibv_gid *gid);
void adv_multicast_leave_all(struct adv_qp *qp);
