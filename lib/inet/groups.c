/* SPDX-License-Identifier: BSD-3-Clause */
/* Multicast membership reports: IGMPv2 (RFC 2236) and MLDv1 (RFC 2710). */
#include <netinet/icmp6.h>
#include <netinet/igmp.h>
#include <netinet/ip.h>
#include <netinet/ip6.h>

#include <rte_ip.h>

#include "error.h"
#include "ether_private.h"

/* What follows the fixed IP header: the Router Alert option and the message. */
struct igmp_tail {
	uint8_t alert[4];
	struct igmp igmp;
};

struct mld_tail {
	uint8_t hop_by_hop[8];
	struct mld_hdr mld;
};

static uint8_t *groups_put_igmp(uint8_t *pos, const struct flow *flow, const struct in6_addr *group,
				bool member)
{
	struct igmp_tail tail = {
		.alert = { IPOPT_RA, sizeof(tail.alert) },
		.igmp.igmp_type = member ? IGMP_V2_MEMBERSHIP_REPORT : IGMP_V2_LEAVE_GROUP,
		.igmp.igmp_group.s_addr = ip_to_v4(group),
	};
	struct rte_ipv4_hdr *ip = (struct rte_ipv4_hdr *)(pos - IPV4_HEADER_LEN);

	tail.igmp.igmp_cksum = icmp_compute_checksum(flow, &tail.igmp, sizeof(tail.igmp));
	pos = mempcpy(pos, &tail, sizeof(tail));
	ip->version_ihl += sizeof(tail.alert) / RTE_IPV4_IHL_MULTIPLIER;
	ip->hdr_checksum = 0;
	ip->hdr_checksum = rte_ipv4_cksum(ip);
	return pos;
}

static uint8_t *groups_put_mld(uint8_t *pos, const struct flow *flow, const struct in6_addr *group,
			       bool member)
{
	struct mld_tail tail = {
		.hop_by_hop = { IPPROTO_ICMPV6, 0, IP6OPT_ROUTER_ALERT, 2, 0, 0, IP6OPT_PADN, 0 },
		.mld.mld_type = member ? MLD_LISTENER_REPORT : MLD_LISTENER_REDUCTION,
		.mld.mld_addr = *group,
	};

	tail.mld.mld_cksum = icmp_compute_checksum(flow, &tail.mld, sizeof(tail.mld));
	return mempcpy(pos, &tail, sizeof(tail));
}

static void groups_send_report(struct ether_queue *queue, const struct in6_addr *group, bool member)
{
	static const struct in6_addr all_routers = { .s6_addr = { 0xff, 0x02, [15] = 2 } };
	const struct ether_port *port = queue->port;
	struct control_frame *frame = ether_alloc_ctrl_frame(queue);
	bool is_v4 = ip_is_v4(group);
	struct flow flow = {
		.src = port->base.addresses[is_v4 ? GID_IPV4 : GID_LINK_LOCAL].ip,
		.dst = *group,
		.ttl = 1,
	};
	struct rte_ether_addr mac;
	uint8_t *pos;

	if (!frame)
		return;
	if (!member)
		flow.dst = is_v4 ? ip_from_v4(htonl(INADDR_ALLRTRS_GROUP)) : all_routers;
	mac = ether_map_multicast_address(&flow.dst);
	pos = ether_put_ip_headers(frame->data, port, &mac, &flow,
				   is_v4 ? IPPROTO_IGMP : IPPROTO_HOPOPTS,
				   is_v4 ? sizeof(struct igmp_tail) : sizeof(struct mld_tail));
	pos = is_v4 ? groups_put_igmp(pos, &flow, group, member)
		    : groups_put_mld(pos, &flow, group, member);
	frame->len = (uint32_t)(pos - frame->data);
}

static struct multicast_group *groups_find_entry(struct ether_port *port, const struct in6_addr *ip)
{
	for (uint32_t i = 0; i < port->group_count; i++) {
		if (ip_equal(&port->groups[i].ip, ip))
			return &port->groups[i];
	}
	return nullptr;
}

int groups_join(struct ether_port *port, const struct in6_addr *ip)
{
	struct multicast_group *group = groups_find_entry(port, ip);

	if (group)
		group->member_count++;
	else if (port->group_count < ETHER_MAX_GROUPS)
		port->groups[port->group_count++] = (struct multicast_group){ *ip, 1 };
	else
		return set_error(
			ENOSPC,
			"%s cannot join multicast group %s: it has reached the limit of %d groups",
			port->base.name, ip_format(ip).text, ETHER_MAX_GROUPS);
	return 0;
}

/* Returns true if the last member left. */
static bool groups_leave(struct ether_port *port, const struct in6_addr *ip)
{
	struct multicast_group *group = groups_find_entry(port, ip);

	if (!group || --group->member_count)
		return false;
	*group = port->groups[--port->group_count];
	store_relaxed(&port->pending_report_count,
		      RTE_MIN(port->pending_report_count, port->group_count));
	return true;
}

int groups_update_membership(struct port_queue *base, const struct in6_addr *group, bool member)
{
	struct ether_queue *queue = to_ether_queue(base);
	struct ether_port *port = queue->port;
	int ret = 0;

	if (ether_is_inherited(port))
		return 0;
	/* No buffer is reserved during a control call, so release() can flush `ctrl_txq`. */
	base->ops->release(base);
	pthread_mutex_lock(&port->groups_mutex);
	if (member)
		ret = groups_join(port, group);
	if (member ? ret == 0 : groups_leave(port, group))
		groups_send_report(queue, group, member);
	pthread_mutex_unlock(&port->groups_mutex);
	base->ops->release(base);
	return ret;
}

/* A query is ignored while reports for the previous one are pending. */
void groups_schedule_reports(struct ether_port *port)
{
	pthread_mutex_lock(&port->groups_mutex);
	if (!port->pending_report_count)
		store_relaxed(&port->pending_report_count, port->group_count);
	pthread_mutex_unlock(&port->groups_mutex);
}

void groups_send_reports(struct ether_queue *queue)
{
	struct ether_port *port = queue->port;

	if (!load_relaxed(&port->pending_report_count))
		return;
	pthread_mutex_lock(&port->groups_mutex);
	while (port->pending_report_count && queue->ctrl_txq_count < CTRL_TXQ_FRAMES / 2) {
		store_relaxed(&port->pending_report_count, port->pending_report_count - 1);
		groups_send_report(queue, &port->groups[port->pending_report_count].ip, true);
	}
	pthread_mutex_unlock(&port->groups_mutex);
}
