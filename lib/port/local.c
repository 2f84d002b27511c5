/* SPDX-License-Identifier: BSD-3-Clause */
/* The `local` driver: no network attachment. It owns all of the host's IP addresses. */
#include <ctype.h>
#include <ifaddrs.h>
#include <stdio.h>
#include <stdlib.h>

#include "error.h"
#include "netdev.h"
#include "port.h"

constexpr int NAME_MAX_CHARS = 64;
constexpr uint32_t DEFAULT_MTU = 9000;

static void local_close(struct port *port)
{
	free(port);
}

static const struct port_ops local_ops = { .close = local_close };

struct address_list {
	struct in6_addr ips[PORT_ADDRESSES];
	unsigned int count;
};

static bool address_list_contains(const struct address_list *list, const struct in6_addr *ip)
{
	for (unsigned int i = 0; i < list->count; i++) {
		if (ip_equal(&list->ips[i], ip))
			return true;
	}
	return false;
}

static void address_list_add_entries(struct address_list *list, const struct ifaddrs *entries,
				     bool is_link_local)
{
	for (const struct ifaddrs *entry = entries; entry && list->count < PORT_ADDRESSES;
	     entry = entry->ifa_next) {
		struct in6_addr ip;
		uint16_t l4_port;

		if (entry->ifa_addr && ip_from_sockaddr(entry->ifa_addr, &ip, &l4_port) == 0 &&
		    IN6_IS_ADDR_LINKLOCAL(&ip) == is_link_local && !ip_is_loopback(&ip) &&
		    !address_list_contains(list, &ip))
			list->ips[list->count++] = ip;
	}
}

/* Returns the index that `ip` has or last had, else an unused one, else that of an absent address.
 */
static unsigned int local_select_index(const struct port *port, const struct in6_addr *ip)
{
	unsigned int absent_index = 0;

	for (unsigned int i = 0; i < PORT_ADDRESSES; i++) {
		if (ip_equal(&port->addresses[i].ip, ip) || ip_is_any(&port->addresses[i].ip))
			return i;
		if (port_is_address_absent(port, i))
			absent_index = i;
	}
	return absent_index;
}

/* An address keeps its GID index for as long as the host has it. */
static void local_update_addresses(struct port *port, const struct ifaddrs *entries)
{
	struct address_list list = {
		.ips = { [GID_LINK_LOCAL].s6_addr = { 0xfe, 0x80, [15] = 1 },
			 [GID_IPV4] = ip_from_v4(htonl(INADDR_LOOPBACK)),
			 [GID_OTHERS] = in6addr_loopback },
		.count = GID_OTHERS + 1,
	};

	/* Every interface has a link-local address. Those must not displace the others. */
	address_list_add_entries(&list, entries, false);
	address_list_add_entries(&list, entries, true);
	for (unsigned int i = 0; i < PORT_ADDRESSES; i++)
		port_set_address_absent(port, i,
					!address_list_contains(&list, &port->addresses[i].ip));
	for (unsigned int i = 0; i < list.count; i++) {
		const unsigned int index = local_select_index(port, &list.ips[i]);

		if (port_is_address_absent(port, index))
			port->addresses[index] = (struct ip_prefix){ list.ips[i], 128 };
		port_set_address_absent(port, index, false);
	}
}

static bool local_is_valid_name(const char *name)
{
	size_t len = 0;

	while (isalnum((unsigned char)name[len]) || (name[len] && strchr("_-.", name[len])))
		len++;
	return !name[len] && len <= NAME_MAX_CHARS;
}

static int local_open(const struct spec *spec, uint32_t mtu, struct port **out)
{
	struct port *port;
	int ret;

	if (!local_is_valid_name(spec->target))
		return set_error(EINVAL,
				 "local=%s: the name must be at most %d characters from A-Z, a-z, "
				 "0-9, '_', '-' and '.'",
				 spec->target, NAME_MAX_CHARS);
	port = malloc(sizeof(*port));
	if (!port)
		return set_error_no_memory("a device");
	*port = (struct port){
		.ops = &local_ops,
		.kind = PORT_ABSENT,
		.netdev = "lo",
		.mac = { 0x02, [5] = 1 },
		.mtu = mtu ? mtu : DEFAULT_MTU,
		.operations_can_block = true,
		.address_count = PORT_ADDRESSES,
		.update_addresses = local_update_addresses,
	};
	snprintf(port->name, sizeof(port->name), "local%s%s", spec->target[0] ? "=" : "",
		 spec->target);
	ret = netdev_scan_addresses(port);
	if (ret < 0)
		free(port);
	else
		*out = port;
	return ret;
}

static void local_list(port_text_fn *report, void *arg)
{
	report(arg, "local", "shared memory between this user's processes");
}

static struct port_driver local_driver = {
	.kind = "local",
	.usage = "local[=NAME]",
	.open = local_open,
	.list = local_list,
};

PORT_REGISTER_DRIVER(local_driver)
