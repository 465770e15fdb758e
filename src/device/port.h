/*
 * The device's one port: its identity and its GID table. Every process in a network namespace sees
 * the same port. Any thread, with or without the device lock.
 *
 * GID 0 is link-local and made from the GUID. On RoCE the namespace's IP addresses follow: IPv4,
 * with loopback last, then IPv6. Entries are only ever appended.
 */
#pragma once

#include <infiniband/verbs.h>
#include <net/if.h>
#include <stdbool.h>
#include <sys/socket.h>

#define ADV_PORT_NUMBER 1
#define ADV_PORT_MTU IBV_MTU_4096
#define ADV_PORT_LID 1 /* With --as ib */
#define ADV_GID_TABLE_SIZE 128
#define ADV_DEFAULT_PKEY 0xffff

struct adv_gid {
	union ibv_gid gid;
	unsigned ifindex; /* 0 on InfiniBand */
	char ifname[IF_NAMESIZE];
};

__be64 adv_port_guid(void);
bool adv_port_is_infiniband(void);
void adv_port_query(struct ibv_port_attr *attr);

/* NULL for an empty entry. */
const struct adv_gid *adv_port_gid(unsigned index);

/* The index of @gid, or -1 if it is not this host's. All of 127/8 counts as 127.0.0.1. */
int adv_port_find_gid(const union ibv_gid *gid);

/* The index of the GID that serves an AF_INET or AF_INET6 address, or -1 if it is not this host's. */
int adv_port_find_address(const struct sockaddr *address);
