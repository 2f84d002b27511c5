/* SPDX-License-Identifier: BSD-3-Clause */
/* ARP (RFC 826) and IPv6 neighbour discovery (RFC 4861). */
#include <netinet/icmp6.h>

#include <rte_arp.h>

#include "ether_private.h"

constexpr uint8_t ND_HOP_LIMIT = 255; /* proves that no router forwarded it */
constexpr uint8_t ND_OPTION_UNIT = 8;
constexpr uint8_t ND_FLAG_SOLICITED = 0x40;
constexpr uint8_t ND_FLAG_OVERRIDE = 0x20;

/* A neighbour solicitation or advertisement with a link-layer address option. */
struct nd_message {
	uint8_t type;
	uint8_t code;
	uint16_t checksum;
	uint8_t flags;
	uint8_t reserved[3];
	struct in6_addr target;
	uint8_t option;
	uint8_t option_units;
	struct rte_ether_addr mac;
};

static_assert(sizeof(struct nd_message) == 32, "24 bytes and one option");

constexpr size_t ND_FIXED_LEN = offsetof(struct nd_message, option);

static const struct rte_ether_addr broadcast = { { 0xff, 0xff, 0xff, 0xff, 0xff, 0xff } };
static const struct in6_addr all_nodes = { .s6_addr = { 0xff, 0x02, [15] = 1 } };

struct in6_addr discovery_get_solicited_node_group(const struct in6_addr *ip)
{
	struct in6_addr group = { .s6_addr = { 0xff, 0x02, [11] = 1, 0xff } };

	memcpy(&group.s6_addr[13], &ip->s6_addr[13], 3);
	return group;
}

static void discovery_send_arp(struct ether_queue *queue, uint16_t opcode,
			       const struct in6_addr *local_ip, const struct in6_addr *remote_ip,
			       const struct rte_ether_addr *dst_mac)
{
	struct control_frame *frame = ether_alloc_ctrl_frame(queue);
	struct rte_arp_hdr arp = {
		.arp_hardware = RTE_BE16(RTE_ARP_HRD_ETHER),
		.arp_protocol = RTE_BE16(RTE_ETHER_TYPE_IPV4),
		.arp_hlen = RTE_ETHER_ADDR_LEN,
		.arp_plen = sizeof(struct in_addr),
		.arp_opcode = rte_cpu_to_be_16(opcode),
		.arp_data.arp_sha = queue->port->mac,
		.arp_data.arp_sip = ip_to_v4(local_ip),
		.arp_data.arp_tip = ip_to_v4(remote_ip),
	};
	uint8_t *pos;

	if (!frame)
		return;
	if (opcode == RTE_ARP_OP_REPLY)
		arp.arp_data.arp_tha = *dst_mac;
	pos = ether_put_header(frame->data, queue->port, dst_mac ? dst_mac : &broadcast,
			       RTE_ETHER_TYPE_ARP, 0);
	pos = mempcpy(pos, &arp, sizeof(arp));
	frame->len = (uint32_t)(pos - frame->data);
}

/* `dst_mac` is null if `dst` is a multicast group. */
static void discovery_send_nd(struct ether_queue *queue, struct nd_message message,
			      const struct in6_addr *src, const struct in6_addr *dst,
			      const struct rte_ether_addr *dst_mac)
{
	const struct flow flow = { .src = *src, .dst = *dst, .ttl = ND_HOP_LIMIT };
	const struct rte_ether_addr mac = dst_mac ? *dst_mac : ether_map_multicast_address(dst);
	struct control_frame *frame = ether_alloc_ctrl_frame(queue);
	uint8_t *pos;

	if (!frame)
		return;
	message.option = message.type == ND_NEIGHBOR_SOLICIT ? ND_OPT_SOURCE_LINKADDR
							     : ND_OPT_TARGET_LINKADDR;
	message.option_units = 1;
	message.mac = queue->port->mac;
	message.checksum = icmp_compute_checksum(&flow, &message, sizeof(message));
	pos = ether_put_ip_headers(frame->data, queue->port, &mac, &flow, IPPROTO_ICMPV6,
				   sizeof(message));
	pos = mempcpy(pos, &message, sizeof(message));
	frame->len = (uint32_t)(pos - frame->data);
}

/* Sends to `solicitor`, or unsolicited to all nodes if that is null. */
static void discovery_send_advert(struct ether_queue *queue, const struct in6_addr *local_ip,
				  const struct in6_addr *solicitor,
				  const struct rte_ether_addr *dst_mac)
{
	const struct nd_message advert = {
		.type = ND_NEIGHBOR_ADVERT,
		.flags = ND_FLAG_OVERRIDE | (solicitor ? ND_FLAG_SOLICITED : 0),
		.target = *local_ip,
	};

	discovery_send_nd(queue, advert, local_ip, solicitor ? solicitor : &all_nodes, dst_mac);
}

void discovery_send_probe(struct ether_queue *queue, const struct in6_addr *target,
			  const struct rte_ether_addr *cached_mac)
{
	const struct port *port = &queue->port->base;
	const struct nd_message solicit = { .type = ND_NEIGHBOR_SOLICIT, .target = *target };
	const struct in6_addr group = discovery_get_solicited_node_group(target);
	/* `target` is in a local subnet, so source selection cannot fail. */
	const struct in6_addr *local_ip =
		&port->addresses[port_select_source_index(port, target)].ip;

	counter_inc(queue->counters, COUNTER_NEIGHBOUR_PROBES);
	if (ip_is_v4(target))
		discovery_send_arp(queue, RTE_ARP_OP_REQUEST, local_ip, target, cached_mac);
	else
		discovery_send_nd(queue, solicit, local_ip, cached_mac ? target : &group,
				  cached_mac);
}

void discovery_announce_addresses(struct ether_queue *queue)
{
	const struct port *port = &queue->port->base;

	for (int i = 0; i < port->address_count; i++) {
		const struct in6_addr *local_ip = &port->addresses[i].ip;

		if (ip_is_v4(local_ip))
			discovery_send_arp(queue, RTE_ARP_OP_REQUEST, local_ip, local_ip, nullptr);
		else if (!ip_is_any(local_ip))
			discovery_send_advert(queue, local_ip, nullptr, nullptr);
	}
}

static void discovery_learn_neighbour(struct ether_queue *queue, const struct in6_addr *ip,
				      const struct rte_ether_addr *mac, enum learn_mode mode,
				      uint64_t now_ns)
{
	struct ether_port *port = queue->port;

	if (port_owns_address(&port->base, ip)) {
		if (mac && !rte_is_same_ether_addr(mac, &port->mac))
			counter_inc(queue->counters, COUNTER_ADDRESS_CONFLICTS);
	} else if (inet_is_unicast(ip) && port_is_on_subnet(&port->base, ip) &&
		   !neighbours_learn(&port->neighbours, ip, mac, mode, now_ns)) {
		counter_inc(queue->counters, COUNTER_NEIGHBOURS_FULL);
	}
}

void discovery_receive_arp(struct ether_queue *queue, const uint8_t *bytes, uint32_t len,
			   uint64_t now_ns)
{
	const struct port *port = &queue->port->base;
	struct rte_arp_hdr arp = { 0 };
	struct in6_addr sender, target;
	struct rte_ether_addr mac;
	bool is_local_request;

	if (len >= sizeof(arp))
		memcpy(&arp, bytes, sizeof(arp));
	mac = arp.arp_data.arp_sha;
	if (arp.arp_hardware != RTE_BE16(RTE_ARP_HRD_ETHER) ||
	    arp.arp_protocol != RTE_BE16(RTE_ETHER_TYPE_IPV4) ||
	    arp.arp_hlen != RTE_ETHER_ADDR_LEN || arp.arp_plen != sizeof(struct in_addr) ||
	    !rte_is_valid_assigned_ether_addr(&mac)) {
		counter_inc(queue->counters, COUNTER_DROP_BAD_DISCOVERY);
		return;
	}
	sender = ip_from_v4(arp.arp_data.arp_sip);
	target = ip_from_v4(arp.arp_data.arp_tip);
	is_local_request =
		arp.arp_opcode == RTE_BE16(RTE_ARP_OP_REQUEST) && port_owns_address(port, &target);
	discovery_learn_neighbour(queue, &sender, &mac,
				  is_local_request ? LEARN_CREATE : LEARN_UPDATE, now_ns);
	if (is_local_request)
		discovery_send_arp(queue, RTE_ARP_OP_REPLY, &target, &sender, &mac);
}

/* Leaves message->option 0 unless the message has the link-layer address option of its type. */
static bool discovery_parse_nd(const struct inet_packet *ip, struct nd_message *message)
{
	uint32_t pos = ND_FIXED_LEN;
	uint8_t expected_option;

	if (ip->payload_len < ND_FIXED_LEN || ip->payload_len % ND_OPTION_UNIT ||
	    ip->flow->ttl != ND_HOP_LIMIT)
		return false;
	memcpy(message, ip->payload, ND_FIXED_LEN);
	expected_option = message->type == ND_NEIGHBOR_SOLICIT ? ND_OPT_SOURCE_LINKADDR
							       : ND_OPT_TARGET_LINKADDR;
	while (pos < ip->payload_len) {
		const uint8_t *option = ip->payload + pos;
		uint8_t units = load_relaxed(option + 1);

		if (units == 0)
			return false;
		if (option[0] == expected_option && units == 1)
			memcpy((uint8_t *)message + ND_FIXED_LEN, option, ND_OPTION_UNIT);
		pos += units * ND_OPTION_UNIT;
	}
	return pos == ip->payload_len && message->code == 0 && !ip_is_v4(&message->target) &&
	       inet_is_unicast(&message->target) &&
	       (!message->option || rte_is_valid_assigned_ether_addr(&message->mac));
}

void discovery_receive_icmp(struct ether_queue *queue, const struct rx_frame *rx)
{
	const struct in6_addr *sender = &rx->ip.flow->src;
	struct nd_message message = { 0 };
	const struct rte_ether_addr *mac;

	if (!discovery_parse_nd(&rx->ip, &message) || ip_is_multicast(sender)) {
		counter_inc(queue->counters, COUNTER_DROP_BAD_DISCOVERY);
		return;
	}
	mac = message.option ? &message.mac : nullptr;
	if (message.type == ND_NEIGHBOR_ADVERT) {
		if (mac || message.flags & ND_FLAG_SOLICITED)
			discovery_learn_neighbour(
				queue, &message.target, mac,
				message.flags & ND_FLAG_OVERRIDE ? LEARN_UPDATE : LEARN_IF_UNKNOWN,
				rx->now_ns);
	} else if (!port_owns_address(&queue->port->base, &message.target)) {
		return;
	} else if (ip_is_any(sender)) {
		/* Another node is running duplicate address detection for a local address. */
		discovery_send_advert(queue, &message.target, nullptr, nullptr);
	} else {
		if (mac)
			discovery_learn_neighbour(queue, sender, mac, LEARN_CREATE, rx->now_ns);
		discovery_send_advert(queue, &message.target, sender, mac ? mac : &rx->src_mac);
	}
}
