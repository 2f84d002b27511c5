/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The packet port: address configuration, and the port_ops that it forwards to the Ethernet port.
 */
#include <stdlib.h>

#include "error.h"
#include "ether_private.h"

static void ether_get_state(struct port *port, struct port_state *state)
{
	struct ether_port *ether = to_ether_port(port);

	ether->lower->ops->get_state(ether->lower, state);
	/* The link may have come up on another switch port. */
	if (state->up && ether->was_down)
		store_relaxed(&ether->must_announce, true);
	ether->was_down = !state->up;
}

static int ether_set_promiscuous(struct port *port, bool on)
{
	struct port *lower = to_ether_port(port)->lower;

	return lower->ops->set_promiscuous(lower, on);
}

static void ether_get_statistics(struct port *port, port_number_fn *report, void *arg)
{
	struct ether_port *ether = to_ether_port(port);

	if (ether->lower->ops->get_statistics)
		ether->lower->ops->get_statistics(ether->lower, report, arg);
	report(arg, "neighbours", neighbours_count_resolved(&ether->neighbours));
}

static void ether_dump_tables(const struct port *port, port_text_fn *report, void *arg)
{
	const struct port *lower = to_ether_port(port)->lower;

	lower->ops->dump_tables(lower, report, arg);
}

static void ether_close(struct port *port)
{
	struct ether_port *ether = to_ether_port(port);

	if (ether->shared.queue)
		ether->shared.queue->ops->close(ether->shared.queue);
	ether->lower->ops->close(ether->lower);
	neighbours_destroy(&ether->neighbours);
	pthread_mutex_destroy(&ether->groups_mutex);
	free(ether);
}

static int ether_check_unicast(const char *key, const char *text, const struct in6_addr *ip)
{
	if (!inet_is_unicast(ip))
		return set_error(EINVAL,
				 "%s=%s cannot be the address of a host; give a unicast address",
				 key, text);
	return 0;
}

static int ether_add_address(struct port *port, const char *text)
{
	struct ip_prefix address;
	int ret = ip_parse_prefix(text, &address);

	if (ret < 0)
		return set_error(-ret, "ip=%s: %s", text, error_get_message());
	ret = ether_check_unicast("ip", text, &address.ip);
	if (ret < 0 || port_owns_address(port, &address.ip))
		return ret;
	if (ip_is_v4(&address.ip) && ip_is_any(&port->addresses[GID_IPV4].ip))
		port->addresses[GID_IPV4] = address;
	else if (port->address_count < PORT_ADDRESSES)
		port->addresses[port->address_count++] = address;
	else
		return set_error(E2BIG, "ip=%s exceeds the limit of %d addresses", text,
				 PORT_ADDRESSES);
	return 0;
}

static int ether_set_gateway(struct ether_port *ether, const char *text)
{
	int ret = ip_parse(text, &ether->gateway);

	if (ret < 0)
		return set_error(-ret, "gw=%s: %s", text, error_get_message());
	if (port_owns_address(&ether->base, &ether->gateway))
		return set_error(EINVAL, "gw=%s is the device's own address; give the router's",
				 text);
	if (!port_is_on_subnet(&ether->base, &ether->gateway))
		return set_error(ENETUNREACH, "gw=%s is not in the subnet of any ip=", text);
	return ether_check_unicast("gw", text, &ether->gateway);
}

static int ether_configure_port(struct ether_port *ether, const struct spec *spec)
{
	const char *gateway = spec_get(spec, "gw");
	struct port *port = &ether->base;
	int ret = 0;

	port->addresses[GID_LINK_LOCAL] = port_make_link_local_address(port->mac);
	port->address_count = GID_OTHERS;
	for (size_t i = 0; i < spec->option_count && ret == 0; i++) {
		if (strcmp(spec->options[i].key, "ip") == 0)
			ret = ether_add_address(port, spec->options[i].value);
	}
	if (ret == 0 && gateway)
		ret = ether_set_gateway(ether, gateway);
	if (ret == 0)
		ret = spec_parse_vlan(spec, &ether->vlan);

	/* Without this, a switch with MLD snooping would filter neighbour solicitations. */
	for (int i = 0; i < port->address_count && ret == 0; i++) {
		const struct in6_addr *ip = &port->addresses[i].ip;
		struct in6_addr group = discovery_get_solicited_node_group(ip);

		if (!ip_is_v4(ip) && !ip_is_any(ip))
			ret = groups_join(ether, &group);
	}
	return ret;
}

int ether_port_open(struct port *ethernet, const struct spec *spec, struct port **packet)
{
	struct ether_port *ether = aligned_alloc(RTE_CACHE_LINE_SIZE, sizeof(*ether));
	const struct port_ops *lower = ethernet->ops;
	int ret;

	if (!ether) {
		lower->close(ethernet);
		return set_error_no_memory("a device");
	}
	memset(ether, 0, sizeof(*ether));
	ether->ops = (struct port_ops){
		.queue_open = ether_queue_open,
		.get_state = lower->get_state ? ether_get_state : nullptr,
		.set_promiscuous = lower->set_promiscuous ? ether_set_promiscuous : nullptr,
		.get_statistics = ether_get_statistics,
		.dump_tables = lower->dump_tables ? ether_dump_tables : nullptr,
		.close = ether_close,
	};
	ether->base = *ethernet;
	ether->base.ops = &ether->ops;
	ether->base.kind = PORT_PACKET;
	ether->base.captures_frames = true;
	ether->lower = ethernet;
	ether->must_announce = true;
	ether->fork_generation = fork_get_generation();
	memcpy(&ether->mac, ethernet->mac, sizeof(ether->mac));
	pthread_mutex_init(&ether->groups_mutex, nullptr);
	neighbours_init(&ether->neighbours);

	ret = ether_configure_port(ether, spec);
	if (ret < 0)
		ether_close(&ether->base);
	else
		*packet = &ether->base;
	return ret;
}

bool ether_port_has_gateway(struct port *packet)
{
	return !ip_is_any(&to_ether_port(packet)->gateway);
}

struct port *ether_port_get_lower(struct port *packet)
{
	return packet->ops->close == ether_close ? to_ether_port(packet)->lower : nullptr;
}

void ether_port_set_host(struct port *packet, ether_host_fn *receive, void *arg)
{
	to_ether_port(packet)->host = receive;
	to_ether_port(packet)->host_arg = arg;
}
