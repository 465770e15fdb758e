/* Protection, parent, thread and XRC domains. */
#pragma once

#include <infiniband/verbs.h>

#include "base/util.h"

enum adv_pd_user {
	ADV_PD_REGIONS,
	ADV_PD_WINDOWS,
	ADV_PD_QPS,
	ADV_PD_SRQS,
	ADV_PD_AHS,
	ADV_PD_PARENTS,
	ADV_PD_USER_KINDS,
};

struct adv_td {
	struct ibv_td ibv;
	unsigned users;
};

/* ibv.handle identifies the protection; a parent domain has the handle of the PD that it extends.
 */
struct adv_pd {
	struct ibv_pd ibv;
	unsigned users[ADV_PD_USER_KINDS];
	struct adv_pd *base;
	struct adv_td *td;
};

struct adv_xrcd {
	struct ibv_xrcd ibv;
	uint64_t id; /* The same in every process that opens the same file. */
	int hold;    /* A descriptor from the link, or -1 if there is no file */
	unsigned users;
};

static inline struct adv_pd *adv_pd_of(struct ibv_pd *pd)
{
	return (struct adv_pd *)pd;
}

static inline struct adv_xrcd *adv_xrcd_of(struct ibv_xrcd *xrcd)
{
	return (struct adv_xrcd *)xrcd;
}

int adv_alloc_pd(struct ibv_context *context, struct ibv_pd **pd);
int adv_alloc_parent_domain(struct ibv_context *context,
			    const struct ibv_parent_domain_init_attr *attr, struct ibv_pd **pd);
int adv_dealloc_pd(struct ibv_pd *pd);

int adv_alloc_td(struct ibv_context *context, const struct ibv_td_init_attr *attr,
		 struct ibv_td **td);
int adv_dealloc_td(struct ibv_td *td);

int adv_open_xrcd(struct ibv_context *context, const struct ibv_xrcd_init_attr *attr,
		  struct ibv_xrcd **xrcd);
int adv_close_xrcd(struct ibv_xrcd *xrcd);
