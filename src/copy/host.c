#include "copy/host.h"

#include <ifaddrs.h>
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/ip.h"
#include "copy/tell.h"
#include "remote/hardware.h"
#include "remote/ssh.h"

static bool is_usable(const struct ifaddrs *entry)
{
	const struct sockaddr *address = entry->ifa_addr;

	if (!address || (address->sa_family != AF_INET && address->sa_family != AF_INET6) ||
	    !(entry->ifa_flags & IFF_RUNNING) || entry->ifa_flags & IFF_LOOPBACK)
		return false;

	struct in6_addr ip = adv_ip_of(address);

	return !IN6_IS_ADDR_LINKLOCAL(&ip);
}

static uint8_t prefix_of(const struct sockaddr *netmask)
{
	struct in6_addr mask = adv_ip_of(netmask);
	int first = netmask->sa_family == AF_INET ? ADV_IPV4_AT : 0, bits = 8 * first;

	for (size_t i = (size_t)first; i < sizeof(mask.s6_addr); i++)
		bits += __builtin_popcount(mask.s6_addr[i]);
	return (uint8_t)bits;
}

/* By ioctl, because /sys may show another network namespace. */
static void describe_interface(struct adv_cp_address *address, const char *name, int fd)
{
	struct ethtool_cmd settings = { .cmd = ETHTOOL_GSET };
	struct ifreq request = { 0 };

	snprintf(request.ifr_name, sizeof(request.ifr_name), "%s", name);
	if (ioctl(fd, SIOCGIFINDEX, &request) == 0)
		address->interface = (uint32_t)request.ifr_ifindex;
	if (ioctl(fd, SIOCGIFMTU, &request) == 0)
		address->mtu = (uint32_t)request.ifr_mtu;
	request.ifr_data = (char *)&settings;
	if (ioctl(fd, SIOCETHTOOL, &request) == 0 &&
	    ethtool_cmd_speed(&settings) != (uint32_t)SPEED_UNKNOWN)
		address->megabits = ethtool_cmd_speed(&settings);
}

static bool carries_ssh(const struct in6_addr *ip)
{
	char text[INET6_ADDRSTRLEN];

	adv_ip_text(ip, text);
	return adv_remote_came_to(text);
}

static void list_addresses(struct adv_cp_host *host, bool looks_for_hardware)
{
	struct ifaddrs *list;

	if (!adv_cp_answered(getifaddrs(&list) == 0))
		return;

	int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);

	adv_cp_answered(fd >= 0);
	for (const struct ifaddrs *entry = list; entry; entry = entry->ifa_next) {
		if (!is_usable(entry) || host->count == ADV_CP_MAX_ADDRESSES)
			continue;

		struct adv_cp_address *address = &host->addresses[host->count++];

		address->ip = adv_ip_of(entry->ifa_addr);
		address->prefix = prefix_of(entry->ifa_netmask);
		address->has_hardware = looks_for_hardware && adv_hardware_has(entry->ifa_addr);
		address->carries_ssh = carries_ssh(&address->ip);
		describe_interface(address, entry->ifa_name, fd);
	}
	if (fd >= 0)
		close(fd);
	freeifaddrs(list);
}

static void read_boot_id(struct adv_cp_host *host)
{
	FILE *file = fopen("/proc/sys/kernel/random/boot_id", "re");

	if (!adv_cp_answered(file))
		return;
	if (!fgets(host->boot_id, sizeof(host->boot_id), file))
		host->boot_id[0] = '\0';
	fclose(file);
}

void adv_cp_describe_host(struct adv_cp_host *host, bool looks_for_hardware,
			  const char *only_interface)
{
	struct stat namespace;

	memset(host, 0, sizeof(*host));
	read_boot_id(host);
	if (adv_cp_answered(stat("/proc/self/ns/net", &namespace) == 0))
		host->network_namespace = namespace.st_ino;
	host->user = geteuid();
	if (only_interface) {
		unsigned index = if_nametoindex(only_interface);

		host->only_interface = adv_cp_answered(index) ? index : UINT32_MAX;
	}
	list_addresses(host, looks_for_hardware);
}
