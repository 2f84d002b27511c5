/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * rdma_join_multicast() only queues an event with the group's address. The id's QP is attached when
 * the application dequeues that event.
 */
#include <stdlib.h>
#include <string.h>

#include "id.h"

static struct group *multicast_find_group(const struct id *id, const union ibv_gid *gid)
{
	list_for_each(pos, &id->groups) {
		struct group *group = list_entry(pos, struct group, node);

		if (memcmp(&group->gid, gid, sizeof(*gid)) == 0)
			return group;
	}
	return nullptr;
}

static bool multicast_is_receiver(const struct id *id, const union ibv_gid *gid)
{
	SHIM_LOCKED();
	const struct group *group = multicast_find_group(id, gid);

	return group && !group->send_only;
}

int multicast_attach_qp(struct id *id, const union ibv_gid *gid)
{
	return id->cm.qp && multicast_is_receiver(id, gid) ? ibv_attach_mcast(id->cm.qp, gid, 0)
							   : 0;
}

static bool multicast_is_group_address(const struct sockaddr *addr)
{
	if (!sockaddr_get_length(addr))
		return false;
	if (addr->sa_family == AF_INET)
		return IN_MULTICAST(ntohl(((const struct sockaddr_in *)addr)->sin_addr.s_addr));
	return IN6_IS_ADDR_MULTICAST(&((const struct sockaddr_in6 *)addr)->sin6_addr);
}

static int multicast_join_group(struct id *id, const struct sockaddr *addr, bool send_only,
				void *context)
{
	SHIM_LOCKED();
	struct rdma_ud_param ud = { .private_data = context,
				    .qp_num = RDMANIC_MULTICAST_QPN,
				    .qkey = RDMA_UDP_QKEY };
	int error = id_check_state(id, "rdma_join_multicast",
				   STATE_BIT(ID_BOUND) | STATE_BIT(ID_ADDR_RESOLVED));
	struct cm_event_entry *entry;
	struct group *group;

	if (!error && (!id->cm.verbs || !id->is_datagram || !multicast_is_group_address(addr)))
		error = shim_set_error(
			EINVAL, "rdma_join_multicast: %s",
			multicast_is_group_address(addr)
				? "the id must be for UD QPs, and bound to an address of the device"
				: "addr is not an IPv4 or IPv6 multicast address");
	if (!error)
		error = event_set_path("rdma_join_multicast", id, addr, &ud);
	if (error)
		return error;

	EVENTS_LOCKED();

	group = malloc(sizeof(*group));
	entry = group ? event_post(id, RDMA_CM_EVENT_MULTICAST_JOIN, 0) : nullptr;
	if (!entry) {
		free(group);
		return ENOMEM;
	}
	entry->event.param.ud = ud;
	*group = (struct group){ .gid = sockaddr_to_gid(addr), .send_only = send_only };
	list_prepend(&id->groups, &group->node);
	return 0;
}

int rdma_join_multicast(struct rdma_cm_id *id, struct sockaddr *addr, void *context)
{
	return event_finish_call(to_id(id), multicast_join_group(to_id(id), addr, false, context));
}

int rdma_join_multicast_ex(struct rdma_cm_id *id, struct rdma_cm_join_mc_attr_ex *mc_join_attr,
			   void *context)
{
	const uint32_t mask = RDMA_CM_JOIN_MC_ATTR_ADDRESS | RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS;

	if (mc_join_attr->comp_mask & ~mask)
		return errno_to_status(EOPNOTSUPP);
	if (mc_join_attr->comp_mask != mask ||
	    mc_join_attr->join_flags >= RDMA_MC_JOIN_FLAG_RESERVED)
		return errno_to_status(EINVAL);
	return event_finish_call(to_id(id),
				 multicast_join_group(to_id(id), mc_join_attr->addr,
						      mc_join_attr->join_flags ==
							      RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER,
						      context));
}

/* Leaving cancels a join whose event is still queued (rdma_leave_multicast(3)). */
static void multicast_discard_join_event(struct id *id, const union ibv_gid *gid)
{
	EVENTS_LOCKED();

	list_for_each(pos, &id->events.queued_entries) {
		struct cm_event_entry *entry =
			list_entry(pos, struct cm_event_entry, entry.source_node);

		if (entry->event.event == RDMA_CM_EVENT_MULTICAST_JOIN &&
		    memcmp(&entry->event.param.ud.ah_attr.grh.dgid, gid, sizeof(*gid)) == 0) {
			shim_event_queue_remove(&entry->entry);
			free(entry);
			return;
		}
	}
}

int rdma_leave_multicast(struct rdma_cm_id *id, struct sockaddr *addr)
{
	union ibv_gid gid;
	struct group *group;

	if (!sockaddr_get_length(addr))
		return errno_to_status(EINVAL);
	gid = sockaddr_to_gid(addr);
	if (id->qp && multicast_is_receiver(to_id(id), &gid))
		ibv_detach_mcast(id->qp, &gid, 0);
	SHIM_LOCKED();

	group = multicast_find_group(to_id(id), &gid);
	if (!group)
		return errno_to_status(EADDRNOTAVAIL);
	multicast_discard_join_event(to_id(id), &gid);
	list_remove(&group->node);
	free(group);
	return 0;
}
