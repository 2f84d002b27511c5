/* SPDX-License-Identifier: BSD-3-Clause */
#include "netdev.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <linux/ethtool.h>
#include <linux/rtnetlink.h>
#include <linux/sockios.h>

#include "error.h"
#include "fork.h"

constexpr uint8_t V4_PREFIX_BITS = 96;

static int netdev_send_ioctl(const char *name, unsigned long command, struct ifreq *request)
{
	int ret;
	int fd;

	FORK_OPEN_FD(&fd, socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
	snprintf(request->ifr_name, sizeof(request->ifr_name), "%s", name);
	ret = fd < 0 ? -1 : ioctl(fd, command, request);
	if (ret < 0)
		ret = -errno;
	fork_close_fd(&fd);
	return ret;
}

unsigned int netdev_get_index(const char *name)
{
	struct ifreq request = { 0 };

	return strlen(name) < sizeof(request.ifr_name) &&
			       netdev_send_ioctl(name, SIOCGIFINDEX, &request) == 0
		       ? (unsigned int)request.ifr_ifindex
		       : 0;
}

int netdev_get_addresses(struct ifaddrs **addresses)
{
	int ret;

	fork_block();
	ret = getifaddrs(addresses);
	fork_unblock();
	return ret;
}

int netdev_scan_addresses(struct port *port)
{
	struct ifaddrs *entries;

	if (netdev_get_addresses(&entries) < 0)
		return set_error(errno, "%s: getifaddrs() failed: %m", port->name);
	port->update_addresses(port, entries);
	freeifaddrs(entries);
	return 0;
}

void netdev_watch_addresses(int *fd)
{
	const struct sockaddr_nl groups = { .nl_family = AF_NETLINK,
					    .nl_groups = RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR };

	if (FORK_OPEN_FD(fd, socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE)) >= 0 &&
	    bind(*fd, (const struct sockaddr *)&groups, sizeof(groups)) < 0)
		fork_close_fd(fd);
}

bool netdev_read_address_changes(int fd)
{
	bool has_changed = false;

	/* ENOBUFS means that notifications were dropped (netlink(7)). */
	while (recv(fd, nullptr, 0, MSG_DONTWAIT) >= 0 || errno == ENOBUFS)
		has_changed = true;
	return has_changed;
}

int netdev_query(const char *name, struct port_state *state, uint32_t *mtu)
{
	struct ethtool_cmd settings = { .cmd = ETHTOOL_GSET };
	struct ifreq speed = { .ifr_data = (void *)&settings };
	struct ifreq flags = { 0 };
	struct ifreq mtu_request = { 0 };
	int ret = netdev_send_ioctl(name, SIOCGIFFLAGS, &flags);

	*state = (struct port_state){ 0 };
	if (ret == 0)
		ret = netdev_send_ioctl(name, SIOCGIFMTU, &mtu_request);
	if (ret < 0)
		return ret;
	state->up = flags.ifr_flags & IFF_RUNNING;
	if (netdev_send_ioctl(name, SIOCETHTOOL, &speed) == 0 &&
	    ethtool_cmd_speed(&settings) != (uint32_t)SPEED_UNKNOWN)
		state->speed_mbps = ethtool_cmd_speed(&settings);
	*mtu = (uint32_t)mtu_request.ifr_mtu;
	return 0;
}

void netdev_update_state(struct port *port, struct port_state *state, bool follows_mtu)
{
	uint32_t mtu;

	if (netdev_query(port->netdev, state, &mtu) == 0 && follows_mtu && mtu != port->mtu)
		store_relaxed(&port->mtu, mtu);
}

static bool netdev_get_prefix(const struct ifaddrs *entry, struct ip_prefix *prefix)
{
	const struct sockaddr *addr = entry->ifa_addr;
	struct in6_addr mask;
	uint16_t l4_port;

	if (!addr || (addr->sa_family != AF_INET && addr->sa_family != AF_INET6) ||
	    ip_from_sockaddr(addr, &prefix->ip, &l4_port) < 0 ||
	    ip_from_sockaddr(entry->ifa_netmask, &mask, &l4_port) < 0)
		return false;
	prefix->bits = ip_is_v4(&prefix->ip) ? V4_PREFIX_BITS : 0;
	for (int word = prefix->bits / 32; word < 4; word++)
		prefix->bits += __builtin_popcount(mask.s6_addr32[word]);
	return true;
}

/*
 * Returns 0 if `entry` does not match, and a higher rank for a better match. It matches on the
 * address `requested`, or on the interface `name` if that is null.
 */
static int netdev_rank_address(const struct ifaddrs *entry, const struct ip_prefix *prefix,
			       const struct in6_addr *requested, const char *name)
{
	if (!requested && strcmp(entry->ifa_name, name) != 0)
		return 0;
	if (!requested)
		return ip_is_v4(&prefix->ip) ? 3 : 2 - IN6_IS_ADDR_LINKLOCAL(&prefix->ip);
	if (ip_equal(requested, &prefix->ip))
		return 2;
	/* A loopback interface owns every address in its IPv4 subnet. */
	return entry->ifa_flags & IFF_LOOPBACK && ip_is_v4(requested) &&
	       ip_in_prefix(requested, prefix);
}

static int netdev_find_address(const struct spec *spec, struct port *port, struct ip_prefix *found)
{
	struct in6_addr requested;
	bool by_address = ip_parse(spec->target, &requested) == 0;
	struct ifaddrs *entries;
	int best_rank = 0;

	if (!by_address && !netdev_get_index(spec->target))
		return set_error(EINVAL,
				 "%s=%s: the target is neither an IP address nor a network "
				 "interface; 'rdmanic dev' lists the valid targets",
				 spec->kind, spec->target);
	if (netdev_get_addresses(&entries) < 0)
		return set_error(errno, "%s=%s: getifaddrs() failed: %m", spec->kind, spec->target);
	for (const struct ifaddrs *entry = entries; entry; entry = entry->ifa_next) {
		struct ip_prefix prefix;
		int rank = netdev_get_prefix(entry, &prefix)
				   ? netdev_rank_address(entry, &prefix,
							 by_address ? &requested : nullptr,
							 spec->target)
				   : 0;

		if (rank <= best_rank)
			continue;
		best_rank = rank;
		*found = (struct ip_prefix){ by_address ? requested : prefix.ip, prefix.bits };
		/* Strip the label of an alias such as eth0:1. */
		snprintf(port->netdev, sizeof(port->netdev), "%.*s",
			 (int)strcspn(entry->ifa_name, ":"), entry->ifa_name);
	}
	freeifaddrs(entries);
	if (!best_rank)
		return set_error(EADDRNOTAVAIL, "%s=%s: %s; 'rdmanic dev' lists the valid targets",
				 spec->kind, spec->target,
				 by_address ? "the target is not an address of this host"
					    : "the interface has no IP address");
	return 0;
}

/* The port has one address, which is absent while no interface has it. */
static void netdev_update_address(struct port *port, const struct ifaddrs *entries)
{
	unsigned int index = 0;
	bool is_absent = true;

	while (ip_is_any(&port->addresses[index].ip))
		index++;
	for (const struct ifaddrs *entry = entries; entry && is_absent; entry = entry->ifa_next) {
		struct ip_prefix prefix;

		is_absent =
			!netdev_get_prefix(entry, &prefix) ||
			!netdev_rank_address(entry, &prefix, &port->addresses[index].ip, nullptr);
	}
	port_set_address_absent(port, index, is_absent);
}

int netdev_describe(const struct spec *spec, struct port *port, struct in6_addr *address)
{
	struct ifreq mac_request = { 0 };
	struct ip_prefix prefix = { 0 };
	struct port_state state;
	int ret = netdev_find_address(spec, port, &prefix);
	int gid;

	if (ret < 0)
		return ret;
	ret = netdev_query(port->netdev, &state, &port->mtu);
	if (ret == 0)
		ret = netdev_send_ioctl(port->netdev, SIOCGIFHWADDR, &mac_request);
	if (ret < 0)
		return set_error(-ret, "cannot query interface %s: %s", port->netdev,
				 strerror(-ret));
	port->operations_can_block = true;
	port->update_addresses = netdev_update_address;
	memcpy(port->mac, mac_request.ifr_hwaddr.sa_data, sizeof(port->mac));
	snprintf(port->name, sizeof(port->name), "%s=%s", spec->kind, ip_format(&prefix.ip).text);

	if (ip_is_v4(&prefix.ip))
		gid = GID_IPV4;
	else
		gid = IN6_IS_ADDR_LINKLOCAL(&prefix.ip) ? GID_LINK_LOCAL : GID_OTHERS;
	port->addresses[gid] = prefix;
	port->address_count = (uint8_t)RTE_MAX(gid + 1, (int)GID_OTHERS);
	*address = prefix.ip;
	return 0;
}

void netdev_list(const char *kind, port_text_fn *report, void *arg)
{
	struct ifaddrs *entries;

	if (netdev_get_addresses(&entries) < 0)
		return;
	for (const struct ifaddrs *entry = entries; entry; entry = entry->ifa_next) {
		char spec[PORT_NAME_BYTES];
		char description[64];
		struct ip_prefix prefix;

		if (!netdev_get_prefix(entry, &prefix) || IN6_IS_ADDR_LINKLOCAL(&prefix.ip))
			continue;
		snprintf(spec, sizeof(spec), "%s=%s", kind, ip_format(&prefix.ip).text);
		snprintf(description, sizeof(description), "kernel sockets on %s%s",
			 entry->ifa_name, entry->ifa_flags & IFF_RUNNING ? "" : ", which is down");
		report(arg, spec, description);
	}
	freeifaddrs(entries);
}

socklen_t netdev_make_sockaddr(const struct in6_addr *ip, uint16_t port, unsigned int ifindex,
			       struct sockaddr_in6 *addr)
{
	struct sockaddr_storage storage;
	socklen_t len = ip_to_sockaddr(ip, port, &storage);

	memcpy(addr, &storage, sizeof(*addr));
	addr->sin6_scope_id = ifindex;
	return len;
}
