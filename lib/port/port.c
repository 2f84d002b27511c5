/* SPDX-License-Identifier: BSD-3-Clause */
#include "port.h"

#include <stdio.h>

#include "error.h"
#include "text.h"

/* IPv6, UDP, BTH, RETH, immediate and ICRC. */
constexpr uint32_t ROCE_OVERHEAD = 40 + 8 + 12 + 16 + 4 + 4;
constexpr uint32_t PATH_MTU_MAX = 4096;
constexpr uint64_t MTU_MAX = 65536;

static const char *const common_options[] = { "mtu", "caps", "drop", "extensions", nullptr };
static const char *const ethernet_options[] = { "ip", "gw", "vlan", nullptr };

static struct port_driver *drivers;

void port_register_driver(struct port_driver *driver)
{
	struct port_driver **pos = &drivers;

	while (*pos && strcmp((*pos)->kind, driver->kind) < 0)
		pos = &(*pos)->next;
	driver->next = *pos;
	*pos = driver;
}

struct name_list {
	char text[256];
};

static void name_list_append(struct name_list *list, const char *separator, const char *name)
{
	size_t len = strlen(list->text);

	snprintf(list->text + len, sizeof(list->text) - len, "%s%s", len ? separator : "", name);
}

static int port_check_option(const struct port_driver *driver, const char *key)
{
	const char *const *lists[] = { driver->options,
				       driver->ethernet ? ethernet_options : nullptr,
				       common_options };
	struct name_list valid_names = { "" };

	for (size_t i = 0; i < RTE_DIM(lists); i++) {
		for (const char *const *option = lists[i]; option && *option; option++) {
			if (strcmp(*option, key) == 0)
				return 0;
			name_list_append(&valid_names, ", ", *option);
		}
	}
	return set_error(EINVAL, "a %s device has no option '%s'; valid options: %s", driver->kind,
			 key, valid_names.text);
}

static const struct port_driver *port_find_driver(const char *kind)
{
	const struct port_driver *driver = drivers;

	while (driver && strcasecmp(driver->kind, kind) != 0)
		driver = driver->next;
	return driver;
}

bool port_is_known_kind(const char *kind)
{
	return port_find_driver(kind);
}

static int port_set_unknown_kind_error(const char *kind)
{
	struct name_list valid_names = { "" };

	for (const struct port_driver *driver = drivers; driver; driver = driver->next)
		name_list_append(&valid_names, " | ", driver->usage);
	return set_error(EINVAL, "'%s' is not a kind of device; use one of: %s", kind,
			 valid_names.text);
}

static int port_check_options(const struct port_driver *driver, const struct spec *spec,
			      uint64_t *mtu)
{
	const char *mtu_text = spec_get(spec, "mtu");
	int ret = 0;

	*mtu = 0;
	if (!driver)
		return port_set_unknown_kind_error(spec->kind);
	for (size_t i = 0; i < spec->option_count && ret == 0; i++)
		ret = port_check_option(driver, spec->options[i].key);
	if (ret == 0 && mtu_text)
		ret = text_parse_size("mtu", mtu_text, PATH_MTU_MIN + ROCE_OVERHEAD, MTU_MAX, mtu);
	return ret;
}

int port_check_spec(const struct spec *spec)
{
	uint64_t mtu;

	return port_check_options(port_find_driver(spec->kind), spec, &mtu);
}

int port_open(const struct spec *spec, struct port **port)
{
	const struct port_driver *driver = port_find_driver(spec->kind);
	uint64_t mtu;
	int ret = port_check_options(driver, spec, &mtu);

	if (ret < 0 || !driver)
		return ret;
	for (const struct port_driver *other = drivers; other; other = other->next) {
		if (other->on_any_open)
			other->on_any_open();
	}
	return driver->open(spec, (uint32_t)mtu, port);
}

void port_list_devices(port_text_fn *report, void *arg)
{
	for (const struct port_driver *driver = drivers; driver; driver = driver->next) {
		if (driver->list)
			driver->list(report, arg);
	}
}

/* A socket's address identifies its device, whose lanes keep reaching each other without it. */
static bool port_is_address_usable(const struct port *port, int index)
{
	return port->kind != PORT_ABSENT || !port_is_address_absent(port, (unsigned int)index);
}

static int port_find_address(const struct port *port, const struct in6_addr *ip)
{
	for (int i = 0; i < port->address_count && !ip_is_any(ip); i++) {
		if (port_is_address_usable(port, i) && ip_equal(&port->addresses[i].ip, ip))
			return i;
	}
	return -1;
}

bool port_owns_address(const struct port *port, const struct in6_addr *ip)
{
	return port_find_address(port, ip) >= 0 ||
	       (port->kind == PORT_ABSENT && ip_is_loopback(ip));
}

bool port_is_on_subnet(const struct port *port, const struct in6_addr *ip)
{
	for (int i = 0; i < port->address_count; i++) {
		if (!ip_is_any(&port->addresses[i].ip) && ip_in_prefix(ip, &port->addresses[i]))
			return true;
	}
	return false;
}

struct ip_prefix port_make_link_local_address(const uint8_t mac[6])
{
	return (struct ip_prefix){
		.ip.s6_addr = { 0xfe, 0x80, [8] = mac[0] ^ 2, mac[1], mac[2], 0xff, 0xfe, mac[3],
				mac[4], mac[5] },
		.bits = 64,
	};
}

int port_select_source_index(const struct port *port, const struct in6_addr *dst)
{
	int best_index = port_find_address(port, dst);

	if (best_index >= 0)
		return best_index;
	if (port->kind == PORT_ABSENT && !ip_is_loopback(dst) && !ip_is_multicast(dst) &&
	    !ip_is_any(dst))
		return set_error(ENETUNREACH,
				 "%s reaches only this host, and destination %s is not a local "
				 "address; use a udp=, pci= or port= device for other hosts",
				 port->name, ip_format(dst).text);
	for (int i = 0; i < port->address_count; i++) {
		const struct ip_prefix *local = &port->addresses[i];

		if (!port_is_address_usable(port, i) || ip_is_any(&local->ip) ||
		    ip_is_v4(&local->ip) != ip_is_v4(dst))
			continue;
		if (ip_in_prefix(dst, local))
			return i;
		if (best_index < 0 || IN6_IS_ADDR_LINKLOCAL(&port->addresses[best_index].ip))
			best_index = i;
	}
	if (best_index < 0)
		return set_error(ENETUNREACH, "%s has no IPv%d source address for destination %s",
				 port->name, ip_is_v4(dst) ? 4 : 6, ip_format(dst).text);
	return best_index;
}

uint32_t port_get_path_mtu(const struct port *port)
{
	uint32_t path_mtu = PATH_MTU_MAX;

	while (path_mtu > PATH_MTU_MIN && path_mtu + ROCE_OVERHEAD > port->mtu)
		path_mtu /= 2;
	return path_mtu;
}
