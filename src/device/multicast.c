#include "device/multicast.h"

#include <stdlib.h>
#include <string.h>

#include "base/lock.h"
#include "device/link.h"
#include "device/qp.h"
#include "explain/explain.h"

/* A group with no members is a free entry. */
static struct group {
	union ibv_gid gid;
	LIST_HEAD(, adv_member) members;
} groups[ADV_MAX_GROUPS];
static uint32_t groups_ever_used;

static struct group *find_group(const union ibv_gid *gid)
{
	for (struct group *group = groups; group < groups + groups_ever_used; group++) {
		if (!LIST_EMPTY(&group->members) && memcmp(&group->gid, gid, sizeof(*gid)) == 0)
			return group;
	}
	return NULL;
}

static struct adv_member *find_member(const struct group *group, const struct adv_qp *qp)
{
	struct adv_member *member = group ? LIST_FIRST(&group->members) : NULL;

	while (member && member->qp != qp)
		member = LIST_NEXT(member, group);
	return member;
}

static struct group *free_group(void)
{
	for (uint32_t index = 0; index < ADV_MAX_GROUPS; index++) {
		if (LIST_EMPTY(&groups[index].members)) {
			groups_ever_used = ADV_MAX(groups_ever_used, index + 1);
			return &groups[index];
		}
	}
	return NULL;
}

int adv_attach_mcast(struct adv_qp *qp, const union ibv_gid *gid)
{
	if (qp->type != IBV_QPT_UD || !adv_gid_is_multicast(gid))
		return adv_refuse(
			EINVAL, ADV_WHY_BAD_ARGUMENT,
			"%s QP %#x cannot be attached: that needs a UD QP and a multicast GID.",
			adv_qp_type_name(qp->type), qp->number);

	ADV_LOCKED();
	int error = adv_link_open_multicast();
	struct group *group = find_group(gid);

	if (error || find_member(group, qp))
		return error;
	if (!group && !(group = free_group()))
		return adv_refuse(ENOMEM, ADV_WHY_NO_RESOURCES,
				  "the process is in %u multicast groups, which is the limit.",
				  ADV_MAX_GROUPS);

	struct adv_member *member = malloc(sizeof(*member));

	if (!member)
		return adv_refuse_resource(-ENOMEM, "a multicast membership");
	member->qp = qp;
	group->gid = *gid;
	LIST_INSERT_HEAD(&group->members, member, group);
	qp->groups++;
	adv_link->publish_group((uint32_t)(group - groups), gid);
	return 0;
}

static bool leave(struct group *group, struct adv_qp *qp)
{
	struct adv_member *member = find_member(group, qp);

	if (!member)
		return false;
	LIST_REMOVE(member, group);
	free(member);
	qp->groups--;
	if (LIST_EMPTY(&group->members) && adv_link)
		adv_link->publish_group((uint32_t)(group - groups), NULL);
	return true;
}

int adv_detach_mcast(struct adv_qp *qp, const union ibv_gid *gid)
{
	ADV_LOCKED();
	if (leave(find_group(gid), qp))
		return 0;
	return adv_refuse(EINVAL, ADV_WHY_BAD_ARGUMENT, "QP %#x is not attached to that group.",
			  qp->number);
}

const struct adv_member *adv_multicast_members(const union ibv_gid *gid)
{
	const struct group *group = find_group(gid);

	return group ? LIST_FIRST(&group->members) : NULL;
}

void adv_multicast_leave_all(struct adv_qp *qp)
{
	for (struct group *group = groups; qp->groups; group++)
		leave(group, qp);
}
