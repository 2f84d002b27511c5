/* SPDX-License-Identifier: BSD-3-Clause */
/* Address handles and multicast attachments. */
#include <arpa/inet.h>
#include <stdlib.h>
#include <string.h>

#include "objects.h"
#include "progress.h"

int ah_attr_to_rdmanic(const char *call, const struct context *context,
		       const struct ibv_ah_attr *attr, struct rdmanic_ah_attr *out)
{
	*out = (struct rdmanic_ah_attr){ 0 };
	if (attr->port_num != PORT_NUM)
		return shim_set_error(EINVAL,
				      "%s: ah_attr.port_num is %u, but the device has only port 1",
				      call, attr->port_num);
	if (!attr->is_global) {
		if (attr->dlid && attr->dlid == device_get_lid(context->dev))
			return 0;
		return shim_log_error(
			EINVAL,
			"%s: ah_attr.is_global is 0, but RoCE needs a GID: give the program a GID "
			"index (often -g 1 or -x 1), or have it use the connection manager",
			call);
	}
	memcpy(&out->dgid, &attr->grh.dgid, sizeof(out->dgid));
	out->flow_label = attr->grh.flow_label;
	out->sgid_index = (uint8_t)device_map_gid_index(context->dev, attr->grh.sgid_index);
	out->hop_limit = attr->grh.hop_limit;
	out->traffic_class = attr->grh.traffic_class;
	return 0;
}

void shim_ah_attr_to_verbs(const struct rdmanic_ah_attr *attr, struct ibv_ah_attr *out)
{
	*out = (struct ibv_ah_attr){
		.grh = { .flow_label = attr->flow_label,
			 .sgid_index = attr->sgid_index,
			 .hop_limit = attr->hop_limit,
			 .traffic_class = attr->traffic_class },
		.is_global = 1,
		.port_num = PORT_NUM,
	};
	memcpy(&out->grh.dgid, &attr->dgid, sizeof(attr->dgid));
}

static int ah_release(struct object *object)
{
	struct ah *ah = (struct ah *)object;

	to_pd(ah->ibv.pd)->object.refcount--;
	for (struct ah_copy *copy = &ah->copy, *next; copy; copy = next) {
		next = load_acquire(&copy->next);
		shim_hold_lane(copy->lane);
		rdmanic_ah_destroy(copy->ah);
		if (copy != &ah->copy)
			free(copy);
	}
	return 0;
}

/* Requires the lane's lock. */
static int ah_init_copy(const char *call, struct ah *ah, struct shim_lane *lane,
			struct ah_copy *copy)
{
	if (lane_is_inherited(lane))
		return shim_set_inherited_error(call);
	copy->lane = lane;
	return shim_convert_result(
		call, rdmanic_ah_create(lane->lane, to_pd(ah->ibv.pd)->pd, &ah->attr, &copy->ah));
}

struct rdmanic_ah *ah_create_copy(const char *call, struct ah *ah, struct shim_lane *lane)
{
	struct ah_copy *copy = calloc(1, sizeof(*copy));
	const int error = copy ? ah_init_copy(call, ah, lane, copy) : ENOMEM;

	if (error) {
		free(copy);
		return errno_to_null(error);
	}
	/* Other lanes may add their copies concurrently. A failed exchange reloads `copy->next`. */
	while (!__atomic_compare_exchange_n(&ah->copy.next, &copy->next, copy, true,
					    __ATOMIC_RELEASE, __ATOMIC_RELAXED))
		continue;
	return copy->ah;
}

struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
	SHIM_LOCKED();
	struct rdmanic_ah_attr path;
	const int error = ah_attr_to_rdmanic(__func__, to_context(pd->context), attr, &path);
	struct ah *ah =
		error ? errno_to_null(error) : object_new(__func__, pd->context, sizeof(*ah));
	struct shim_lane *lane;

	if (!ah)
		return nullptr;
	ah->attr = path;
	ah->ibv = (struct ibv_ah){ .context = pd->context, .pd = pd };
	lane = placement_get_thread_lane(to_context(pd->context)->device);
	shim_hold_lane(lane);
	if (!object_register(&ah->object, OBJECT_AH, ah_release,
			     ah_init_copy(__func__, ah, lane, &ah->copy)))
		return nullptr;
	to_pd(pd)->object.refcount++;
	return &ah->ibv;
}

int ibv_init_ah_from_wc(struct ibv_context *context, uint8_t port_num, struct ibv_wc *wc,
			struct ibv_grh *grh, struct ibv_ah_attr *ah_attr)
{
	struct rdmanic_ah_attr path;

	if (port_num != PORT_NUM || !(wc->wc_flags & IBV_WC_GRH) || !grh)
		return errno_to_status(
			shim_set_error(EINVAL,
				       "ibv_init_ah_from_wc: needs port_num 1, IBV_WC_GRH and a "
				       "grh; got port_num %u, wc_flags %#x and grh %p",
				       port_num, wc->wc_flags, (void *)grh));
	if (shim_convert_result(__func__,
				rdmanic_ah_attr_from_grh(to_context(context)->dev, grh, &path)))
		return -1;
	shim_ah_attr_to_verbs(&path, ah_attr);
	return 0;
}

struct ibv_ah *ibv_create_ah_from_wc(struct ibv_pd *pd, struct ibv_wc *wc, struct ibv_grh *grh,
				     uint8_t port_num)
{
	struct ibv_ah_attr attr;

	return ibv_init_ah_from_wc(pd->context, port_num, wc, grh, &attr)
		       ? nullptr
		       : ibv_create_ah(pd, &attr);
}

int ibv_destroy_ah(struct ibv_ah *ah)
{
	return object_destroy(__func__, &to_ah(ah)->object);
}

static struct membership *qp_find_group(const struct qp *qp, const union ibv_gid *gid)
{
	list_for_each(pos, &qp->groups) {
		struct membership *membership = list_entry(pos, struct membership, node);

		if (memcmp(&membership->group->gid, gid, sizeof(*gid)) == 0)
			return membership;
	}
	return nullptr;
}

/* Enforces max_mcast_grp, which the burst API applies to each lane. */
static struct context_group *context_get_group(struct context *context, const union ibv_gid *gid)
{
	const uint32_t limit = rdmanic_dev_info(context->dev)->limits.multicast_groups;
	struct context_group *group;

	list_for_each(pos, &context->groups) {
		group = list_entry(pos, struct context_group, node);
		if (memcmp(&group->gid, gid, sizeof(*gid)) == 0) {
			group->refcount++;
			return group;
		}
	}
	/* Without multicast the limit is 0, and the burst API names the missing capability. */
	if (limit && context->group_count == limit)
		return errno_to_null(shim_set_error(
			ENOMEM, "ibv_attach_mcast: the context has reached max_mcast_grp, %u",
			limit));
	group = malloc(sizeof(*group));
	if (!group)
		return nullptr;
	memcpy(&group->gid, gid, sizeof(*gid));
	group->refcount = 1;
	list_prepend(&context->groups, &group->node);
	context->group_count++;
	return group;
}

static void context_put_group(struct context *context, struct context_group *group)
{
	if (--group->refcount)
		return;
	context->group_count--;
	list_remove(&group->node);
	free(group);
}

int ibv_attach_mcast(struct ibv_qp *ibv, const union ibv_gid *gid, uint16_t lid)
{
	SHIM_LOCKED();
	struct qp *qp = to_qp(ibv);
	struct membership *membership;
	struct context_group *group;
	int error;

	if (context_is_inherited(qp->object.context))
		return shim_set_inherited_error(__func__);
	if (qp_find_group(qp, gid))
		return 0;
	group = context_get_group(qp->object.context, gid);
	if (!group)
		return ENOMEM;
	membership = malloc(sizeof(*membership));
	shim_hold_lane(qp->lane);
	error = membership ? shim_convert_result(__func__,
						 rdmanic_multicast_attach(qp->qp, &group->gid))
			   : ENOMEM;
	if (error) {
		context_put_group(qp->object.context, group);
		free(membership);
		return error;
	}
	membership->group = group;
	list_prepend(&qp->groups, &membership->node);
	shim_flush_and_arm();
	return 0;
}

static void qp_leave_group(struct qp *qp, struct membership *membership)
{
	shim_hold_lane(qp->lane);
	rdmanic_multicast_detach(qp->qp, &membership->group->gid);
	context_put_group(qp->object.context, membership->group);
	list_remove(&membership->node);
	free(membership);
}

int ibv_detach_mcast(struct ibv_qp *ibv, const union ibv_gid *gid, uint16_t lid)
{
	SHIM_LOCKED();
	struct qp *qp = to_qp(ibv);
	struct membership *group = qp_find_group(qp, gid);

	if (context_is_inherited(qp->object.context))
		return shim_set_inherited_error(__func__);
	if (!group)
		return shim_set_error(
			EINVAL, "ibv_detach_mcast: QP %u is not attached to gid %s", ibv->qp_num,
			inet_ntop(AF_INET6, gid, (char[INET6_ADDRSTRLEN]){}, INET6_ADDRSTRLEN));
	qp_leave_group(qp, group);
	shim_flush_and_arm();
	return 0;
}

void shim_qp_leave_groups(struct qp *qp)
{
	list_for_each(pos, &qp->groups)
		qp_leave_group(qp, list_entry(pos, struct membership, node));
}
