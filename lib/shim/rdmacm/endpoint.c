/* SPDX-License-Identifier: BSD-3-Clause */
/* Calls built on the others: an id's QP, CQs and SRQ, and synchronous endpoints. */
#include <rdma/rdma_verbs.h>

#include "id.h"

constexpr int RESOLVE_TIMEOUT_MS = 2000;
constexpr char NO_DEVICE_MESSAGE[] =
	"id->verbs is NULL; call rdma_bind_addr() or rdma_resolve_addr() first";

static void endpoint_destroy_cq(struct ibv_cq **cq, struct ibv_comp_channel **channel)
{
	if (*cq)
		ibv_destroy_cq(*cq);
	if (*channel)
		ibv_destroy_comp_channel(*channel);
	*cq = nullptr;
	*channel = nullptr;
}

static void endpoint_destroy_cqs(struct rdma_cm_id *id)
{
	endpoint_destroy_cq(&id->send_cq, &id->send_cq_channel);
	endpoint_destroy_cq(&id->recv_cq, &id->recv_cq_channel);
}

/* If `*attr_cq` is null, creates a CQ and a completion channel that the id owns. */
static int endpoint_create_cq(struct rdma_cm_id *id, struct ibv_cq **attr_cq, uint32_t depth,
			      struct ibv_cq **cq, struct ibv_comp_channel **channel)
{
	if (*attr_cq)
		return 0;
	*channel = ibv_create_comp_channel(id->verbs);
	*cq = *channel ? ibv_create_cq(id->verbs, depth ? (int)depth : 1, id, *channel, 0)
		       : nullptr;
	*attr_cq = *cq;
	return *cq ? 0 : errno;
}

/* Moves a UD QP to RTS, and any other to INIT, from which the connection manager continues. */
static int endpoint_init_qp(struct rdma_cm_id *id, struct ibv_qp *qp)
{
	const enum ibv_qp_state final_state =
		qp->qp_type == IBV_QPT_UD ? IBV_QPS_RTS : IBV_QPS_INIT;
	int error = 0;

	for (enum ibv_qp_state state = IBV_QPS_INIT; state <= final_state && !error; state++) {
		/* NOLINTNEXTLINE(bugprone-invalid-enum-default-initialization): set below */
		struct ibv_qp_attr attr = { .qp_state = state };
		int mask;

		error = rdma_init_qp_attr(id, &attr, &mask) ? errno
							    : ibv_modify_qp(qp, &attr, mask);
	}
	return error;
}

int rdma_create_qp_ex(struct rdma_cm_id *id, struct ibv_qp_init_attr_ex *qp_init_attr)
{
	struct ibv_qp_init_attr_ex *attr = qp_init_attr;
	struct ibv_qp *qp = nullptr;
	int error;

	if (!(attr->comp_mask & IBV_QP_INIT_ATTR_PD) || !attr->pd)
		attr->pd = id->pd;
	attr->comp_mask |= IBV_QP_INIT_ATTR_PD;
	if (id->qp || !id->verbs || attr->pd->context != id->verbs)
		return errno_to_status(shim_set_error(EINVAL, "rdma_create_qp: %s",
						      id->qp ? "id->qp is already set"
						      : id->verbs
							      ? "pd does not belong to id->verbs"
							      : NO_DEVICE_MESSAGE));
	if (!attr->srq)
		attr->srq = id->srq;
	error = endpoint_create_cq(id, &attr->send_cq, attr->cap.max_send_wr, &id->send_cq,
				   &id->send_cq_channel);
	if (!error)
		error = endpoint_create_cq(id, &attr->recv_cq, attr->cap.max_recv_wr, &id->recv_cq,
					   &id->recv_cq_channel);
	if (!error) {
		qp = ibv_create_qp_ex(id->verbs, attr);
		error = qp ? endpoint_init_qp(id, qp) : errno;
	}
	if (error) {
		if (qp)
			ibv_destroy_qp(qp);
		endpoint_destroy_cqs(id);
		return errno_to_status(error);
	}
	id->pd = attr->pd;
	id->qp = qp;
	return 0;
}

int rdma_create_qp(struct rdma_cm_id *id, struct ibv_pd *pd, struct ibv_qp_init_attr *qp_init_attr)
{
	struct ibv_qp_init_attr_ex attr = qp_init_attr_extend(qp_init_attr, pd);

	if (rdma_create_qp_ex(id, &attr))
		return -1;
	qp_init_attr->send_cq = attr.send_cq;
	qp_init_attr->recv_cq = attr.recv_cq;
	qp_init_attr->srq = attr.srq;
	qp_init_attr->cap = attr.cap;
	return 0;
}

void rdma_destroy_qp(struct rdma_cm_id *id)
{
	if (id->qp) {
		/* This call cannot return EBUSY, so detach the QP from its multicast groups. */
		SHIM_LOCKED();

		if (!context_is_inherited(to_id(id)->context))
			shim_qp_leave_groups(to_qp(id->qp));
	}
	if (id->qp)
		ibv_destroy_qp(id->qp);
	id->qp = nullptr;
	endpoint_destroy_cqs(id);
}

int rdma_create_srq(struct rdma_cm_id *id, struct ibv_pd *pd, struct ibv_srq_init_attr *attr)
{
	if (id->srq || !id->verbs)
		return errno_to_status(
			shim_set_error(EINVAL, "rdma_create_srq: %s",
				       id->srq ? "id->srq is already set" : NO_DEVICE_MESSAGE));
	id->srq = ibv_create_srq(pd ? pd : id->pd, attr);
	return id->srq ? 0 : -1;
}

int rdma_create_srq_ex(struct rdma_cm_id *id, struct ibv_srq_init_attr_ex *attr)
{
	struct ibv_srq_init_attr basic = { .srq_context = attr->srq_context, .attr = attr->attr };
	int ret;

	if (!(attr->comp_mask & IBV_SRQ_INIT_ATTR_TYPE))
		return errno_to_status(EINVAL);
	if (attr->srq_type != IBV_SRQT_BASIC)
		return errno_to_status(EOPNOTSUPP);
	ret = rdma_create_srq(id, attr->comp_mask & IBV_SRQ_INIT_ATTR_PD ? attr->pd : nullptr,
			      &basic);
	attr->attr = basic.attr;
	return ret;
}

void rdma_destroy_srq(struct rdma_cm_id *id)
{
	if (id->srq)
		ibv_destroy_srq(id->srq);
	id->srq = nullptr;
}

static int endpoint_bind_or_resolve(struct rdma_cm_id *id, const struct rdma_addrinfo *res,
				    struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
	if (res->ai_qp_type)
		id->qp_type = res->ai_qp_type;
	if (attr)
		attr->qp_type = id->qp_type;
	if (res->ai_flags & RAI_PASSIVE) {
		id->pd = pd;
		to_id(id)->has_qp_template = attr != nullptr;
		if (attr)
			to_id(id)->qp_template = *attr;
		return rdma_bind_addr(id, res->ai_src_addr);
	}
	if (rdma_resolve_addr(id, res->ai_src_addr, res->ai_dst_addr, RESOLVE_TIMEOUT_MS) ||
	    rdma_resolve_route(id, RESOLVE_TIMEOUT_MS))
		return -1;
	return attr ? rdma_create_qp(id, pd, attr) : 0;
}

static int endpoint_destroy_on_error(struct rdma_cm_id *id)
{
	const int error = errno;

	rdma_destroy_ep(id);
	errno = error;
	return -1;
}

int rdma_create_ep(struct rdma_cm_id **id, struct rdma_addrinfo *res, struct ibv_pd *pd,
		   struct ibv_qp_init_attr *qp_init_attr)
{
	struct rdma_cm_id *created;

	if (id_create(nullptr, res->ai_port_space, res->ai_qp_type == IBV_QPT_UD, &created))
		return -1;
	if (endpoint_bind_or_resolve(created, res, pd, qp_init_attr))
		return endpoint_destroy_on_error(created);
	*id = created;
	return 0;
}

void rdma_destroy_ep(struct rdma_cm_id *id)
{
	rdma_destroy_qp(id);
	rdma_destroy_srq(id);
	rdma_destroy_id(id);
}

int rdma_get_request(struct rdma_cm_id *listen, struct rdma_cm_id **id)
{
	struct id *listener = to_id(listen);
	struct ibv_qp_init_attr attr = listener->qp_template;
	struct rdma_cm_event *event;

	if (!listener->synchronous || listener->state != ID_LISTENING)
		return errno_to_status(shim_set_error(
			EINVAL,
			"rdma_get_request: the id must be listening and have no event channel"));
	if (rdma_get_cm_event(listen->channel, &event))
		return -1;
	event_transfer_to_new_id(event);
	if (listener->has_qp_template && rdma_create_qp(event->id, listen->pd, &attr))
		return endpoint_destroy_on_error(event->id);
	*id = event->id;
	return 0;
}
