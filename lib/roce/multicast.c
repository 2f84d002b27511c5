/* SPDX-License-Identifier: BSD-3-Clause */
#include <stdlib.h>

#include "clock.h"
#include "datagram.h"
#include "error.h"
#include "shm_directory.h"

struct multicast_group {
	struct hash_node table_node;
	struct in6_addr gid;
	struct list node; /* in the lane's `groups` */
	struct list members;
};

struct multicast_member {
	struct list node;
	struct roce_qp *qp;
};

static uint64_t multicast_hash_gid(const struct in6_addr *gid)
{
	uint64_t words[2];

	memcpy(words, gid, sizeof(words));
	words[1] ^= random_next(&words[0]);
	return random_next(&words[1]);
}

static struct multicast_group *multicast_find_group(struct roce_lane *lane,
						    const struct in6_addr *gid)
{
	hash_table_for_each_match(node, &lane->group_table, multicast_hash_gid(gid)) {
		struct multicast_group *group =
			container_of(node, struct multicast_group, table_node);

		if (ip_equal(&group->gid, gid))
			return group;
	}
	return nullptr;
}

static struct multicast_member *multicast_find_member(const struct multicast_group *group,
						      const struct rdmanic_qp *qp)
{
	list_for_each(node, &group->members) {
		if (&list_entry(node, struct multicast_member, node)->qp->base == qp)
			return list_entry(node, struct multicast_member, node);
	}
	return nullptr;
}

static void multicast_destroy_group(struct roce_lane *lane, struct multicast_group *group)
{
	if (lane->port_queue)
		lane->port_queue->ops->join(lane->port_queue, &group->gid, false);
	shm_group_set_membership(lane->shm, &group->gid, false);
	hash_table_remove(&lane->group_table, &group->table_node);
	list_remove(&group->node);
	free(group);
}

static int multicast_create_group(struct roce_lane *lane, const struct in6_addr *gid,
				  struct multicast_group **out)
{
	struct multicast_group *group;
	int ret;

	if (lane->group_table.count == MULTICAST_GROUPS_MAX)
		return set_error(ENOMEM,
				 "rdmanic_multicast_attach: the lane has reached its limit of %d "
				 "multicast groups",
				 MULTICAST_GROUPS_MAX);
	group = malloc(sizeof(*group));
	if (!group)
		return set_error_no_memory("a multicast group");
	group->gid = *gid;
	list_init(&group->members);
	ret = lane->port_queue ? lane->port_queue->ops->join(lane->port_queue, gid, true) : 0;
	if (ret < 0) {
		free(group);
		return ret;
	}
	shm_group_set_membership(lane->shm, gid, true);
	hash_table_add(&lane->group_table, &group->table_node, multicast_hash_gid(gid));
	list_append(&lane->groups, &group->node);
	*out = group;
	return 0;
}

static int multicast_check_args(const char *call, const struct rdmanic_qp *qp,
				const struct in6_addr *gid)
{
	int ret = driver_cap_require(qp->lane->driver_caps, RDMANIC_DRIVER_CAP_MULTICAST, call);

	if (ret == 0 && qp->type != RDMANIC_QP_UD)
		ret = set_error(EINVAL, "%s: QP %#x is not of type RDMANIC_QP_UD", call, qp->qpn);
	if (ret == 0 && !ip_is_multicast(gid))
		ret = set_error(EINVAL, "%s: gid %s is not a multicast address", call,
				ip_format(gid).text);
	return ret;
}

int rdmanic_multicast_attach(struct rdmanic_qp *qp, const struct in6_addr *gid)
{
	struct roce_lane *lane = to_roce_lane(qp->lane);
	struct multicast_group *group;
	struct multicast_member *member;
	int ret = multicast_check_args(__func__, qp, gid);

	if (ret < 0)
		return ret;
	group = multicast_find_group(lane, gid);
	if (group && multicast_find_member(group, qp))
		return 0;
	member = malloc(sizeof(*member));
	if (!member)
		return set_error_no_memory("a multicast group");
	ret = group ? 0 : multicast_create_group(lane, gid, &group);
	if (ret < 0) {
		free(member);
		return ret;
	}
	member->qp = to_roce_qp(qp);
	list_append(&group->members, &member->node);
	qp->multicast_groups++;
	return 0;
}

int rdmanic_multicast_detach(struct rdmanic_qp *qp, const struct in6_addr *gid)
{
	struct roce_lane *lane = to_roce_lane(qp->lane);
	struct multicast_group *group;
	struct multicast_member *member;
	int ret = multicast_check_args(__func__, qp, gid);

	if (ret < 0)
		return ret;
	group = multicast_find_group(lane, gid);
	member = group ? multicast_find_member(group, qp) : nullptr;
	if (!member)
		return set_error(EINVAL,
				 "rdmanic_multicast_detach: QP %#x is not attached to gid %s",
				 qp->qpn, ip_format(gid).text);
	list_remove(&member->node);
	free(member);
	qp->multicast_groups--;
	if (list_empty(&group->members))
		multicast_destroy_group(lane, group);
	return 0;
}

void multicast_detach_all(struct roce_lane *lane)
{
	list_for_each(group_node, &lane->groups) {
		struct multicast_group *group =
			list_entry(group_node, struct multicast_group, node);

		list_for_each(node, &group->members)
			free(list_entry(node, struct multicast_member, node));
		multicast_destroy_group(lane, group);
	}
	hash_table_fini(&lane->group_table);
}

void multicast_forward(struct roce_lane *lane, uint8_t type, const struct flow *flow,
		       const uint8_t *packet, uint32_t len)
{
	struct slot_set lanes = shm_group_get_lanes(lane->shm, &flow->dst);

	if (!(type & RECORD_FROM_PORT) && !lane->port_queue) {
		lane_inc_counter(&lane->base, COUNTER_TX_PACKETS);
		counter_add(lane->base.counters, COUNTER_TX_BYTES, len);
	}
	slot_set_for_each(slot, &lanes) {
		if (type & RECORD_FROM_PORT && slot == lane->base.slot)
			continue;
		/*
		 * Drop the packet if the ring is full, so that a slow member cannot block the
		 * group.
		 */
		if (egress_forward(lane, slot, type, flow, packet, len) < 0)
			lane_inc_counter(&lane->base, COUNTER_DROP_HAND_OFF);
	}
}

void multicast_deliver(struct roce_lane *lane, const struct rx_packet *rx)
{
	struct multicast_group *group = multicast_find_group(lane, &rx->flow->dst);

	if (!group) {
		lane_inc_counter(&lane->base, COUNTER_DROP_NO_QP);
		return;
	}
	list_for_each(node, &group->members) {
		struct roce_qp *qp = list_entry(node, struct multicast_member, node)->qp;
		bool is_loopback = rx->src_slot && rx->packet.src_qpn == qp->base.qpn;

		if (qp_can_receive(&qp->base) && !(is_loopback && qp->base.blocks_loopback))
			datagram_receive(qp, rx);
	}
}
