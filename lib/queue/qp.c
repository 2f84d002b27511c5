/* SPDX-License-Identifier: BSD-3-Clause */
/* Creating and destroying QPs. */
#include "qp.h"

#include <stdlib.h>

#include "error.h"
#include "padding.h"

#define OP_BIT(name) (1U << RDMANIC_OP_##name)

static uint32_t qp_get_allowed_ops(const struct rdmanic_lane *lane,
				   const struct rdmanic_qp_config *config)
{
	static const uint32_t ops_by_type[] = {
		[RDMANIC_QP_RC] = OP_BIT(TSO) - 1,
		[RDMANIC_QP_UC] = OP_BIT(SEND) | OP_BIT(SEND_IMM) | OP_BIT(WRITE) |
				  OP_BIT(WRITE_IMM) | OP_BIT(BIND_MW) | OP_BIT(LOCAL_INV) |
				  OP_BIT(REG_MR),
		[RDMANIC_QP_UD] = OP_BIT(SEND) | OP_BIT(SEND_IMM),
	};
	uint32_t ops = ops_by_type[config->type] | (config->tso_header_bytes ? OP_BIT(TSO) : 0);

	for (unsigned int op = 0; ops >> op; op++) {
		if (cap_get_missing_for_op(lane->verbs_caps, lane->driver_caps, op))
			ops &= ~(1U << op);
	}
	return ops;
}

static int qp_check_ud_config(const struct rdmanic_lane *lane,
			      const struct rdmanic_qp_config *config)
{
	int ret = 0;

	if (config->tso_header_bytes)
		ret = driver_cap_require(lane->driver_caps, RDMANIC_DRIVER_CAP_UD_TSO,
					 "rdmanic_qp_create: tso_header_bytes");
	if (ret == 0 && config->block_multicast_loopback)
		ret = driver_cap_require(lane->driver_caps,
					 RDMANIC_DRIVER_CAP_BLOCK_MULTICAST_LOOPBACK,
					 "rdmanic_qp_create: block_multicast_loopback");
	if (ret < 0)
		return ret;
	if (config->type != RDMANIC_QP_UD &&
	    (config->tso_header_bytes || config->block_multicast_loopback))
		return set_error(EINVAL, "rdmanic_qp_create: %s requires type RDMANIC_QP_UD",
				 config->tso_header_bytes ? "tso_header_bytes"
							  : "block_multicast_loopback");
	if (config->tso_header_bytes > RDMANIC_TSO_HEADER_MAX)
		return set_error(EINVAL,
				 "rdmanic_qp_create: tso_header_bytes %u exceeds the limit of %d",
				 config->tso_header_bytes, RDMANIC_TSO_HEADER_MAX);
	return 0;
}

static int qp_check_config(const struct rdmanic_lane *lane, const struct rdmanic_qp_config *config)
{
	int ret = rq_check_size("rdmanic_qp_create: send_", config->send_depth, config->send_sge);

	if (ret == 0 && !config->srq)
		ret = rq_check_size("rdmanic_qp_create: recv_", config->recv_depth,
				    config->recv_sge);
	if (ret < 0)
		return ret;
	if (lane->removed)
		return set_error(ENODEV, "rdmanic_qp_create: the device has been deleted");
	if (config->inline_bytes > INLINE_MAX)
		return set_error(EINVAL,
				 "rdmanic_qp_create: inline_bytes %u exceeds the limit of %u",
				 config->inline_bytes, (uint32_t)INLINE_MAX);
	if (!config->pd || config->pd->table != lane->keys)
		return set_error(
			EINVAL,
			"rdmanic_qp_create: pd is NULL or does not belong to the lane's device");
	if (!config->send_cq || !config->recv_cq || config->send_cq->lane != lane ||
	    config->recv_cq->lane != lane)
		return set_error(EINVAL, "rdmanic_qp_create: %s is NULL or belongs to another lane",
				 config->send_cq && config->send_cq->lane == lane ? "recv_cq"
										  : "send_cq");
	if (config->srq && (config->srq->owner || to_srq(config->srq)->lane != lane))
		return set_error(EINVAL, "rdmanic_qp_create: srq is not an SRQ of this lane");
	if (lane->qp_count == LANE_QPS)
		return set_error(ENOMEM,
				 "rdmanic_qp_create: the lane has reached its limit of %u QPs; "
				 "open another lane",
				 (uint32_t)LANE_QPS);
	if ((unsigned int)config->type > RDMANIC_QP_UD)
		return set_error(EINVAL,
				 "rdmanic_qp_create: type %d is not RDMANIC_QP_RC, _UC or _UD",
				 config->type);
	if (config->type != RDMANIC_QP_RC)
		ret = driver_cap_require(lane->driver_caps, RDMANIC_DRIVER_CAP_UNRELIABLE,
					 "rdmanic_qp_create: a UC or UD QP");
	return ret < 0 ? ret : qp_check_ud_config(lane, config);
}

/* One allocation holds the engine's QP, the send ring, `held_wqe` and the receive ring. */
static struct rdmanic_qp *qp_alloc_queues(const struct rdmanic_lane *lane,
					  const struct rdmanic_qp_config *config)
{
	uint32_t send_sge = RTE_MAX(config->send_sge, 1U);
	uint32_t recv_sge = config->srq ? config->srq->max_sge : RTE_MAX(config->recv_sge, 1U);
	uint32_t sgl_bytes = send_sge > 1 ? send_sge * (uint32_t)sizeof(struct rdmanic_sge) : 0;
	uint32_t stride =
		(uint32_t)sizeof(struct send_wqe) +
		RTE_ALIGN(RTE_MAX(sgl_bytes, config->inline_bytes) + config->tso_header_bytes, 16);
	uint32_t send_depth = wqe_ring_round_depth(config->send_depth);
	uint32_t recv_depth = config->srq ? 0 : wqe_ring_round_depth(config->recv_depth);
	size_t sq_offset = RTE_ALIGN(lane->transport->qp_size, 16);
	size_t held_offset = sq_offset + (size_t)send_depth * stride;
	size_t rq_offset = held_offset + recv_get_wqe_size(recv_sge);
	uint8_t *memory = calloc(1, rq_offset + (size_t)recv_depth * recv_get_wqe_size(recv_sge));
	struct rdmanic_qp *qp = (struct rdmanic_qp *)memory;

	if (!qp)
		return nullptr;
	qp->sq = (struct wqe_ring){ .slots = memory + sq_offset,
				    .mask = send_depth - 1,
				    .stride = stride };
	qp->max_send_sge = (uint16_t)send_sge;
	qp->max_inline = (uint16_t)config->inline_bytes;
	qp->max_tso_header = (uint16_t)config->tso_header_bytes;
	qp->held_wqe = (struct recv_wqe *)(memory + held_offset);
	qp->rq = config->srq ? config->srq : &qp->own_rq;
	if (!config->srq) {
		rq_init(qp->rq, config->pd, recv_depth, recv_sge, memory + rq_offset);
		qp->rq->owner = qp;
	}
	return qp;
}

/* Allocates cyclically, so that late packets for a destroyed QP do not match a new one. */
static uint32_t qp_alloc_qpn(struct rdmanic_lane *lane, struct rdmanic_qp *qp)
{
	uint32_t index;

	do {
		index = lane->next_qp_index++ % LANE_QPS;
	} while (lane->qps[index]);
	lane->qps[index] = qp;
	lane->qp_count++;
	return (uint32_t)lane->slot << QPN_SLOT_SHIFT | index;
}

int rdmanic_qp_create(struct rdmanic_lane *lane, const struct rdmanic_qp_config *config,
		      struct rdmanic_qp **out)
{
	struct rdmanic_qp *qp;
	int ret = qp_check_config(lane, config);

	if (ret < 0)
		return ret;
	qp = qp_alloc_queues(lane, config);
	if (!qp)
		return set_error_no_memory("a QP");
	qp->lane = lane;
	qp->qpn = qp_alloc_qpn(lane, qp);
	qp->type = config->type;
	qp->forced_flags = config->signal_all ? RDMANIC_WR_SIGNALED : 0;
	qp->allowed_ops = qp_get_allowed_ops(lane, config);
	qp->blocks_loopback = config->block_multicast_loopback;
	qp->pd = config->pd;
	qp->access_ctx = (struct mkey_access_ctx){ lane->keys, qp->pd, qp->qpn };
	qp->send_cq = config->send_cq;
	qp->recv_cq = config->recv_cq;
	pd_get(qp->pd);
	qp->send_cq->users++;
	qp->recv_cq->users++;
	if (config->srq)
		to_srq(config->srq)->users++;
	list_init(&qp->ready_node);
	list_append(&lane->all_qps, &qp->node);
	event_source_init(&qp->events, qp, config->context);
	lane->transport->qp_init(qp);
	*out = qp;
	return 0;
}

void qp_destroy(struct rdmanic_qp *qp)
{
	const struct rdmanic_qp_attr reset = { .state = RDMANIC_QP_RESET };
	struct rdmanic_lane *lane = qp->lane;

	lane->qps[qp->qpn % LANE_QPS] = nullptr;
	qp_apply_modify(qp, &reset, RDMANIC_QP_ATTR_STATE);
	if (qp->conn)
		lane->notify_cm(qp, QP_DESTROYED);
	lane->qp_count--;
	list_remove(&qp->node);
	event_source_fini(&qp->events);
	if (!qp->rq->owner)
		to_srq(qp->rq)->users--;
	qp->send_cq->users--;
	qp->recv_cq->users--;
	pd_put(qp->pd);
	free(qp->attachments);
	free(qp);
}

int rdmanic_qp_destroy(struct rdmanic_qp *qp)
{
	if (qp->multicast_groups)
		return set_error(EBUSY,
				 "rdmanic_qp_destroy: QP %#x is attached to %u multicast groups; "
				 "detach it first",
				 qp->qpn, qp->multicast_groups);
	qp_destroy(qp);
	return 0;
}

void rdmanic_qp_config(const struct rdmanic_qp *qp, struct rdmanic_qp_config *config)
{
	bool has_own_rq = qp->rq->owner;

	*config = (struct rdmanic_qp_config){
		.type = qp->type,
		.pd = qp->pd,
		.send_cq = qp->send_cq,
		.recv_cq = qp->recv_cq,
		.srq = has_own_rq ? nullptr : qp->rq,
		.send_depth = qp->sq.mask + 1,
		.recv_depth = has_own_rq ? qp->rq->ring.mask + 1 : 0,
		.send_sge = qp->max_send_sge,
		.recv_sge = has_own_rq ? qp->rq->max_sge : 0,
		.inline_bytes = qp->max_inline,
		.signal_all = qp->forced_flags,
		.context = qp->events.context,
		.tso_header_bytes = qp->max_tso_header,
		.block_multicast_loopback = qp->blocks_loopback,
	};
	clear_trailing_padding(config, block_multicast_loopback);
}

uint32_t rdmanic_qp_number(const struct rdmanic_qp *qp)
{
	return qp->qpn;
}

struct rdmanic_rq *rdmanic_qp_rq(struct rdmanic_qp *qp)
{
	return qp->rq;
}
