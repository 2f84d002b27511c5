/* SPDX-License-Identifier: BSD-3-Clause */
/* Creating and destroying queue pairs. */
#include <inttypes.h>

#include <stdlib.h>

#include "post.h"
#include "progress.h"

/* Providers round max_inline_data up, and programs such as rdma_xclient rely on that. */
constexpr uint32_t MIN_INLINE_BYTES = 64;

#define OPCODE_BIT(name) (1U << IBV_WR_##name)

static uint16_t qp_get_max_tso_header(const struct ibv_qp_init_attr_ex *attr)
{
	return attr->comp_mask & IBV_QP_INIT_ATTR_MAX_TSO_HEADER ? attr->max_tso_header : 0;
}

static uint32_t qp_get_create_flags(const struct ibv_qp_init_attr_ex *attr)
{
	return attr->comp_mask & IBV_QP_INIT_ATTR_CREATE_FLAGS ? attr->create_flags : 0;
}

static uint32_t qp_get_supported_opcodes(const struct rdmanic_dev *dev,
					 const struct ibv_qp_init_attr_ex *attr)
{
	uint32_t opcodes = OPCODE_BIT(SEND) | OPCODE_BIT(SEND_WITH_IMM) |
			   (qp_get_max_tso_header(attr) ? OPCODE_BIT(TSO) : 0);

	if (attr->qp_type != IBV_QPT_UD)
		opcodes |= OPCODE_BIT(RDMA_WRITE) | OPCODE_BIT(RDMA_WRITE_WITH_IMM) |
			   OPCODE_BIT(BIND_MW) | OPCODE_BIT(LOCAL_INV);
	if (attr->qp_type == IBV_QPT_RC)
		opcodes |= OPCODE_BIT(RDMA_READ) | OPCODE_BIT(SEND_WITH_INV) |
			   OPCODE_BIT(ATOMIC_CMP_AND_SWP) | OPCODE_BIT(ATOMIC_FETCH_AND_ADD) |
			   OPCODE_BIT(ATOMIC_WRITE);
	for (unsigned int opcode = 0; opcode <= IBV_WR_ATOMIC_WRITE; opcode++) {
		if (rdmanic_op_lacks(dev, ops_by_opcode[opcode]))
			opcodes &= ~(1U << opcode);
	}
	return opcodes;
}

/* Each IBV_QP_EX_WITH_* flag is 1 << opcode, except IBV_QP_EX_WITH_ATOMIC_WRITE. */
static uint64_t qp_opcodes_to_send_ops_flags(uint32_t opcodes)
{
	return (opcodes & ~OPCODE_BIT(ATOMIC_WRITE)) |
	       (opcodes & OPCODE_BIT(ATOMIC_WRITE) ? IBV_QP_EX_WITH_ATOMIC_WRITE : 0);
}

static int qp_check_init_attr(const char *call, struct ibv_context *context,
			      const struct ibv_qp_init_attr_ex *attr)
{
	const uint32_t supported_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_CREATE_FLAGS |
					IBV_QP_INIT_ATTR_SEND_OPS_FLAGS |
					IBV_QP_INIT_ATTR_MAX_TSO_HEADER;
	const uint32_t opcodes = qp_get_supported_opcodes(to_context(context)->dev, attr);

	if (attr->qp_type < IBV_QPT_RC || attr->qp_type > IBV_QPT_UD)
		return shim_set_error(attr->qp_type < IBV_QPT_RC ? EINVAL : EOPNOTSUPP,
				      "%s: qp_type %d is not IBV_QPT_RC, IBV_QPT_UC or IBV_QPT_UD",
				      call, attr->qp_type);
	if ((attr->comp_mask & ~supported_mask) ||
	    (qp_get_create_flags(attr) & ~IBV_QP_CREATE_BLOCK_SELF_MCAST_LB))
		return shim_set_error(
			EOPNOTSUPP,
			"%s: comp_mask %#x or create_flags %#x exceed the supported %#x and %#x",
			call, attr->comp_mask, qp_get_create_flags(attr), supported_mask,
			IBV_QP_CREATE_BLOCK_SELF_MCAST_LB);
	if ((attr->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) &&
	    (attr->send_ops_flags & ~qp_opcodes_to_send_ops_flags(opcodes)))
		return shim_set_error(
			EOPNOTSUPP,
			"%s: send_ops_flags %#" PRIx64 " are not supported on qp_type %d", call,
			attr->send_ops_flags & ~qp_opcodes_to_send_ops_flags(opcodes),
			attr->qp_type);
	if (!(attr->comp_mask & IBV_QP_INIT_ATTR_PD) || !attr->pd || !attr->send_cq ||
	    !attr->recv_cq)
		return shim_set_error(EINVAL, "%s: pd, send_cq or recv_cq is not set", call);
	if (attr->pd->context != context || attr->send_cq->context != context ||
	    attr->recv_cq->context != context || (attr->srq && attr->srq->context != context))
		return shim_set_error(
			EINVAL, "%s: pd, send_cq, recv_cq or srq belongs to another context", call);
	return 0;
}

static void qp_adjust_refcounts(const struct ibv_qp *qp, int delta)
{
	to_pd(qp->pd)->object.refcount += delta;
	to_cq(qp->send_cq)->object.refcount += delta;
	to_cq(qp->recv_cq)->object.refcount += delta;
	if (qp->srq)
		to_srq(qp->srq)->object.refcount += delta;
}

/* Also transmits any delayed ACK, which the peer needs to complete its last request. */
static void qp_flush_lane(const struct qp *qp)
{
	shim_hold_lane(qp->lane);
	shim_flush_deferred();
	rdmanic_lane_flush(qp->lane->lane);
}

/* Linux destroys the device's QP before the wait, so the peer gets no response during it. */
static int qp_stop(struct object *object)
{
	const struct rdmanic_qp_attr reset = { .state = RDMANIC_QP_RESET };
	struct qp *qp = (struct qp *)object;

	qp_flush_lane(qp);
	return shim_convert_result("ibv_destroy_qp",
				   rdmanic_qp_modify(qp->qp, &reset, RDMANIC_QP_ATTR_STATE));
}

static void qp_release_counters(struct qp *qp)
{
	while (qp->counters) {
		struct counter_reference *reference = qp->counters;

		qp->counters = reference->next;
		reference->counter->refcount--;
		free(reference);
	}
}

static int qp_release(struct object *object)
{
	struct qp *qp = (struct qp *)object;
	int error;

	qp_flush_lane(qp);
	error = shim_convert_result("ibv_destroy_qp", rdmanic_qp_destroy(qp->qp));
	if (error)
		return error;
	batch_destroy(qp->batch);
	qp_release_counters(qp);
	qp_adjust_refcounts(&qp->ibv, -1);
	return 0;
}

/* An SRQ cannot span lanes, and a CQ that does is slower to poll. */
static struct shim_lane *qp_select_lane(const struct ibv_qp_init_attr_ex *attr,
					enum cq_class cq_class)
{
	const struct cq *send_cq = to_cq(attr->send_cq);
	const struct cq *recv_cq = to_cq(attr->recv_cq);
	struct td *td = to_pd(attr->pd)->td;
	struct shim_lane *lane;

	if (attr->srq && to_srq(attr->srq)->is_placed)
		return to_srq(attr->srq)->lane;
	if (send_cq->is_placed || recv_cq->is_placed)
		return send_cq->is_placed ? send_cq->ring.lane : recv_cq->ring.lane;
	if (td && td->lane)
		return td->lane;
	lane = placement_select_lane(to_context(attr->pd->context)->device,
				     send_cq->creating_thread, cq_class, td != nullptr);
	if (td)
		td->lane = lane;
	return lane;
}

/* Sets `qp->lane` and the CQs of `config`, and holds that lane. */
static int qp_place_queues(const char *call, struct qp *qp, const struct ibv_qp_init_attr_ex *attr,
			   struct rdmanic_qp_config *config)
{
	const enum cq_class cq_class = attr->qp_type == IBV_QPT_UD ? CQ_DATAGRAM : CQ_CONNECTED;
	int error;

	qp->lane = qp_select_lane(attr, cq_class);
	error = cq_place_on_lane(call, to_cq(attr->send_cq), qp->lane, cq_class, &config->send_cq);
	if (!error)
		error = cq_place_on_lane(call, to_cq(attr->recv_cq), qp->lane, cq_class,
					 &config->recv_cq);
	return error || !attr->srq ? error : srq_place_on_lane(call, to_srq(attr->srq), qp->lane);
}

static int qp_init_object(const char *call, struct qp *qp, const struct ibv_qp_init_attr_ex *attr)
{
	struct rdmanic_qp_config config = {
		.type = (enum rdmanic_qp_type)(attr->qp_type - IBV_QPT_RC),
		.pd = to_pd(attr->pd)->pd,
		.srq = attr->srq ? to_srq(attr->srq)->rq : nullptr,
		.send_depth = attr->cap.max_send_wr,
		.recv_depth = attr->srq ? 0 : attr->cap.max_recv_wr,
		.send_sge = attr->cap.max_send_sge,
		.recv_sge = attr->srq ? 0 : attr->cap.max_recv_sge,
		.inline_bytes = attr->cap.max_inline_data > MIN_INLINE_BYTES
					? attr->cap.max_inline_data
					: MIN_INLINE_BYTES,
		.signal_all = attr->sq_sig_all,
		.context = &qp->ibv,
		.tso_header_bytes = qp_get_max_tso_header(attr),
		.block_multicast_loopback =
			qp_get_create_flags(attr) & IBV_QP_CREATE_BLOCK_SELF_MCAST_LB,
	};
	int error = qp_place_queues(call, qp, attr, &config);

	if (!error)
		error = shim_convert_result(call,
					    rdmanic_qp_create(qp->lane->lane, &config, &qp->qp));
	if (error)
		return error;
	placement_record_qp(qp->lane, rdmanic_qp_number(qp->qp));
	rdmanic_qp_config(qp->qp, &config);
	list_init(&qp->groups);
	qp->rq = rdmanic_qp_rq(qp->qp);
	qp->opcodes = qp_get_supported_opcodes(qp->object.context->dev, attr);
	qp->max_tso_header = qp_get_max_tso_header(attr);
	qp->cap = (struct ibv_qp_cap){
		.max_send_wr = config.send_depth,
		.max_recv_wr = attr->srq ? 0 : config.recv_depth,
		.max_send_sge = config.send_sge,
		.max_recv_sge = attr->srq ? 0 : config.recv_sge,
		.max_inline_data = config.inline_bytes,
	};
	qp->ibv = (struct ibv_qp){
		.context = attr->pd->context,
		.qp_context = attr->qp_context,
		.pd = attr->pd,
		.send_cq = attr->send_cq,
		.recv_cq = attr->recv_cq,
		.srq = attr->srq,
		.qp_num = rdmanic_qp_number(qp->qp),
		.state = IBV_QPS_RESET,
		.qp_type = attr->qp_type,
		.mutex = PTHREAD_MUTEX_INITIALIZER,
	};
	if (attr->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS)
		error = batch_create(qp);
	if (error)
		rdmanic_qp_destroy(qp->qp);
	return error;
}

static struct ibv_qp *qp_create_object(const char *call, struct ibv_context *context,
				       struct ibv_qp_init_attr_ex *attr)
{
	SHIM_LOCKED();
	const int error = qp_check_init_attr(call, context, attr);
	struct qp *qp = error ? errno_to_null(error)
			      : object_new_limited(call, context, OBJECT_QP, sizeof(*qp));

	if (!qp ||
	    !object_register(&qp->object, OBJECT_QP, qp_release, qp_init_object(call, qp, attr)))
		return nullptr;
	qp->object.stop = qp_stop;
	qp_adjust_refcounts(&qp->ibv, 1);
	attr->cap = qp->cap;
	return &qp->ibv;
}

static struct ibv_qp *qp_create_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr)
{
	return qp_create_object("ibv_create_qp_ex", context, attr);
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *qp_init_attr)
{
	struct ibv_qp_init_attr_ex attr = qp_init_attr_extend(qp_init_attr, pd);
	struct ibv_qp *qp = qp_create_object(__func__, pd->context, &attr);

	qp_init_attr->cap = attr.cap;
	return qp;
}

int ibv_destroy_qp(struct ibv_qp *qp)
{
	const struct context *context = to_qp(qp)->object.context;

	if (context && !context_is_inherited(context) && !list_empty(&to_qp(qp)->groups))
		return shim_set_error(EBUSY,
				      "ibv_destroy_qp: QP %u is attached to a multicast group",
				      qp->qp_num);
	return object_destroy(__func__, &to_qp(qp)->object);
}

struct ibv_qp_ex *ibv_qp_to_qp_ex(struct ibv_qp *qp)
{
	return to_qp(qp)->batch ? &to_qp(qp)->ex : nullptr;
}

/*
 * Returns 0: only the last byte of a message is ordered after the others, which are stored in any
 * order.
 */
int ibv_query_qp_data_in_order(struct ibv_qp *qp, enum ibv_wr_opcode op, uint32_t flags)
{
	return 0;
}

void qp_install_ops(struct verbs_context *verbs)
{
	verbs->create_qp_ex = qp_create_ex;
}
