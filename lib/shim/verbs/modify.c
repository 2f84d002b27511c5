/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * ibv_modify_qp() and ibv_query_qp(), with the required and optional attributes of each transition.
 */
#include "objects.h"
#include "progress.h"

constexpr uint32_t PSN_MASK = 0xffffff;
constexpr uint32_t REMOTE_ACCESS =
	IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
constexpr int UNSUPPORTED_ATTRS =
	IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE | IBV_QP_CAP | IBV_QP_RATE_LIMIT;

/* `transitions` lists the attributes of all QP types; these masks select those of one type. */
constexpr int COMMON_ATTRS = IBV_QP_STATE | IBV_QP_CUR_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY |
			     IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_SQ_PSN;
constexpr int UD_ATTRS = COMMON_ATTRS | IBV_QP_QKEY;
constexpr int UC_ATTRS = COMMON_ATTRS | IBV_QP_ACCESS_FLAGS | IBV_QP_AV | IBV_QP_PATH_MTU |
			 IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
constexpr int RETRY_ATTRS = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY;
constexpr int RC_ATTRS = UC_ATTRS | RETRY_ATTRS | IBV_QP_MIN_RNR_TIMER | IBV_QP_MAX_QP_RD_ATOMIC |
			 IBV_QP_MAX_DEST_RD_ATOMIC;

/* Attributes that most transitions accept. */
constexpr int ACCESS_ATTRS = IBV_QP_ACCESS_FLAGS | IBV_QP_QKEY;
constexpr int RTS_OPTIONAL_ATTRS = IBV_QP_CUR_STATE | ACCESS_ATTRS | IBV_QP_MIN_RNR_TIMER;

static const struct transition {
	enum ibv_qp_state from;
	enum ibv_qp_state to;
	int required;
	int optional;
} transitions[] = {
	{ IBV_QPS_RESET, IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | ACCESS_ATTRS, 0 },
	{ IBV_QPS_INIT, IBV_QPS_RTR,
	  IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
		  IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
	  IBV_QP_PKEY_INDEX | ACCESS_ATTRS },
	{ IBV_QPS_RTR, IBV_QPS_RTS, IBV_QP_SQ_PSN | RETRY_ATTRS | IBV_QP_MAX_QP_RD_ATOMIC,
	  RTS_OPTIONAL_ATTRS },
	{ IBV_QPS_INIT, IBV_QPS_INIT, 0, IBV_QP_PKEY_INDEX | IBV_QP_PORT | ACCESS_ATTRS },
	{ IBV_QPS_RTS, IBV_QPS_RTS, 0, RTS_OPTIONAL_ATTRS },
	{ IBV_QPS_RTS, IBV_QPS_SQD, 0, IBV_QP_EN_SQD_ASYNC_NOTIFY },
	{ IBV_QPS_SQD, IBV_QPS_RTS, 0, RTS_OPTIONAL_ATTRS },
	{ IBV_QPS_SQD, IBV_QPS_SQD, 0,
	  IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_AV | ACCESS_ATTRS | RETRY_ATTRS |
		  IBV_QP_MIN_RNR_TIMER | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_MAX_DEST_RD_ATOMIC },
	{ IBV_QPS_SQE, IBV_QPS_RTS, 0, IBV_QP_CUR_STATE | ACCESS_ATTRS },
};

static const struct {
	int verbs;
	uint32_t rdmanic;
} mask_bits[] = {
	{ IBV_QP_STATE, RDMANIC_QP_ATTR_STATE },
	{ IBV_QP_ACCESS_FLAGS, RDMANIC_QP_ATTR_ACCESS },
	{ IBV_QP_MAX_QP_RD_ATOMIC, RDMANIC_QP_ATTR_INITIATOR_DEPTH },
	{ IBV_QP_MAX_DEST_RD_ATOMIC, RDMANIC_QP_ATTR_RESPONDER_RESOURCES },
	{ IBV_QP_AV, RDMANIC_QP_ATTR_PEER },
	{ IBV_QP_PATH_MTU, RDMANIC_QP_ATTR_PATH_MTU },
	{ IBV_QP_RQ_PSN, RDMANIC_QP_ATTR_RQ_PSN },
	{ IBV_QP_SQ_PSN, RDMANIC_QP_ATTR_SQ_PSN },
	{ IBV_QP_QKEY, RDMANIC_QP_ATTR_QKEY },
	{ IBV_QP_TIMEOUT, RDMANIC_QP_ATTR_TIMEOUT },
	{ IBV_QP_RETRY_CNT, RDMANIC_QP_ATTR_RETRY_COUNT },
	{ IBV_QP_RNR_RETRY, RDMANIC_QP_ATTR_RNR_RETRY_COUNT },
	{ IBV_QP_MIN_RNR_TIMER, RDMANIC_QP_ATTR_MIN_RNR_TIMER },
};

static int qp_get_type_attrs(enum ibv_qp_type type)
{
	if (type == IBV_QPT_UD)
		return UD_ATTRS;
	return type == IBV_QPT_UC ? UC_ATTRS : RC_ATTRS;
}

int shim_get_required_qp_attrs(enum ibv_qp_type type, enum ibv_qp_state next)
{
	for (size_t i = 0; i < ARRAY_SIZE(transitions); i++) {
		if (transitions[i].to == next)
			return IBV_QP_STATE | (transitions[i].required & qp_get_type_attrs(type));
	}
	return IBV_QP_STATE;
}

static const struct transition *qp_find_transition(enum ibv_qp_state from, enum ibv_qp_state to)
{
	static const struct transition no_attrs;

	if (to == IBV_QPS_RESET || (to == IBV_QPS_ERR && from != IBV_QPS_RESET))
		return &no_attrs;
	for (size_t i = 0; i < ARRAY_SIZE(transitions); i++) {
		if (transitions[i].from == from && transitions[i].to == to)
			return &transitions[i];
	}
	return nullptr;
}

static int qp_check_transition(const struct qp *qp, const struct ibv_qp_attr *attr, int mask)
{
	const enum ibv_qp_state from = (enum ibv_qp_state)rdmanic_qp_state(qp->qp);
	const enum ibv_qp_state to = mask & IBV_QP_STATE ? attr->qp_state : from;
	const struct transition *transition = qp_find_transition(from, to);
	const int type_attrs = qp_get_type_attrs(qp->ibv.qp_type);
	int missing;
	int extra;

	if (mask & UNSUPPORTED_ATTRS)
		return shim_set_error(EOPNOTSUPP,
				      "ibv_modify_qp: attr_mask bits %#x are not supported",
				      mask & UNSUPPORTED_ATTRS);
	if ((mask & IBV_QP_CUR_STATE) &&
	    !rdmanic_verbs_has(rdmanic_verbs_caps(qp->object.context->dev),
			       RDMANIC_VERBS_CAP_CURRENT_QP_STATE))
		return device_set_capability_error(
			"ibv_modify_qp", "IBV_QP_CUR_STATE",
			rdmanic_verbs_cap_name(RDMANIC_VERBS_CAP_CURRENT_QP_STATE));
	if ((mask & IBV_QP_CUR_STATE) && attr->cur_qp_state != from)
		return shim_set_error(EINVAL,
				      "ibv_modify_qp: cur_qp_state is %d, but QP %u is in state %d",
				      attr->cur_qp_state, qp->ibv.qp_num, from);
	if (!transition)
		return shim_set_error(
			EINVAL,
			"ibv_modify_qp: QP %u has no transition from state %d to qp_state %d",
			qp->ibv.qp_num, from, to);
	missing = transition->required & type_attrs & ~mask;
	extra = mask &
		~(IBV_QP_STATE | ((transition->required | transition->optional) & type_attrs));
	if (missing || extra)
		return shim_set_error(EINVAL,
				      "ibv_modify_qp: from state %d to %d, attr_mask %#x lacks "
				      "required bits %#x and has invalid bits %#x",
				      from, to, mask, missing, extra);
	if (((mask & IBV_QP_PORT) && attr->port_num != PORT_NUM) ||
	    ((mask & IBV_QP_PKEY_INDEX) && attr->pkey_index))
		return shim_set_error(
			EINVAL, "ibv_modify_qp: needs port_num 1 and pkey_index 0; got %u and %u",
			mask & IBV_QP_PORT ? attr->port_num : PORT_NUM,
			mask & IBV_QP_PKEY_INDEX ? attr->pkey_index : 0);
	if ((mask & IBV_QP_PATH_MTU) &&
	    (attr->path_mtu < IBV_MTU_256 || attr->path_mtu > IBV_MTU_4096))
		return shim_set_error(
			EINVAL,
			"ibv_modify_qp: path_mtu %d is outside IBV_MTU_256 (1) to IBV_MTU_4096 (5)",
			attr->path_mtu);
	return 0;
}

/* retry_cnt and rnr_retry are 3-bit fields. Some applications pass more, and adapters accept it. */
static uint8_t qp_clamp_retry_count(uint8_t count)
{
	return count < 7 ? count : 7;
}

static uint32_t qp_convert_attr_mask(const struct ibv_qp_attr *attr, int mask)
{
	uint32_t bits = 0;

	for (size_t i = 0; i < ARRAY_SIZE(mask_bits); i++) {
		if (mask & mask_bits[i].verbs)
			bits |= mask_bits[i].rdmanic;
	}
	if ((mask & IBV_QP_EN_SQD_ASYNC_NOTIFY) && attr->en_sqd_async_notify)
		bits |= RDMANIC_QP_ATTR_NOTIFY_DRAINED;
	return bits;
}

static struct rdmanic_qp_attr qp_convert_base_attr(const struct ibv_qp_attr *attr)
{
	return (struct rdmanic_qp_attr){
		.state = (enum rdmanic_qp_state)attr->qp_state,
		.access = attr->qp_access_flags & REMOTE_ACCESS,
		.initiator_depth = attr->max_rd_atomic,
		.responder_resources = attr->max_dest_rd_atomic,
	};
}

static int qp_modify_roce(struct qp *qp, const struct ibv_qp_attr *attr, int mask)
{
	struct rdmanic_roce_qp_attr roce;
	int error = qp_check_transition(qp, attr, mask);

	if (error)
		return error;
	rdmanic_roce_qp_query(qp->qp, &roce);
	roce = (struct rdmanic_roce_qp_attr){
		.base = qp_convert_base_attr(attr),
		.dest_qpn = mask & IBV_QP_DEST_QPN ? attr->dest_qp_num : roce.dest_qpn,
		.path_mtu = mask & IBV_QP_PATH_MTU ? mtu_to_bytes(attr->path_mtu) : 0,
		.rq_psn = attr->rq_psn & PSN_MASK,
		.sq_psn = attr->sq_psn & PSN_MASK,
		.qkey = attr->qkey,
		.timeout = attr->timeout,
		.retry_count = qp_clamp_retry_count(attr->retry_cnt),
		.rnr_retry_count = qp_clamp_retry_count(attr->rnr_retry),
		.min_rnr_timer = attr->min_rnr_timer,
	};
	if (mask & IBV_QP_AV)
		error = ah_attr_to_rdmanic("ibv_modify_qp", qp->object.context, &attr->ah_attr,
					   &roce.ah);
	return error ? error
		     : shim_convert_result(
			       "ibv_modify_qp",
			       rdmanic_roce_qp_modify(qp->qp, &roce,
						      qp_convert_attr_mask(attr, mask)));
}

/* On iWARP only the connection manager connects QPs, so paths and PSNs are ignored. */
static int qp_modify_iwarp(struct qp *qp, const struct ibv_qp_attr *attr, int mask)
{
	const struct rdmanic_qp_attr base = qp_convert_base_attr(attr);

	return shim_convert_result(
		"ibv_modify_qp",
		rdmanic_qp_modify(qp->qp, &base,
				  qp_convert_attr_mask(attr, mask) & (RDMANIC_QP_ATTR_PEER - 1)));
}

int ibv_modify_qp(struct ibv_qp *ibv, struct ibv_qp_attr *attr, int attr_mask)
{
	SHIM_LOCKED();
	struct qp *qp = to_qp(ibv);
	int error;

	if (context_is_inherited(qp->object.context))
		return shim_set_inherited_error(__func__);
	shim_hold_lane(qp->lane);
	/*
	 * Applications post a last message and then disconnect, by which time an adapter has
	 * transmitted it.
	 */
	shim_flush_deferred();
	if (rdmanic_cap_ib_cm(qp->object.context->dev))
		error = qp_modify_roce(qp, attr, attr_mask);
	else
		error = qp_modify_iwarp(qp, attr, attr_mask);
	if (error)
		return error;
	if (attr_mask & IBV_QP_STATE)
		ibv->state = attr->qp_state;
	if (attr_mask & IBV_QP_AV)
		qp->ah_attr = attr->ah_attr;
	else if (ibv->state == IBV_QPS_RESET)
		qp->ah_attr.port_num = 0;
	if (attr_mask & IBV_QP_DEST_QPN)
		lane_record_peer(qp->lane, attr->dest_qp_num);
	shim_flush_and_arm();
	return 0;
}

void shim_qp_attr_to_verbs(const struct rdmanic_roce_qp_attr *attr, struct ibv_qp_attr *out)
{
	*out = (struct ibv_qp_attr){
		.qp_state = (enum ibv_qp_state)attr->base.state,
		.cur_qp_state = (enum ibv_qp_state)attr->base.state,
		.path_mtu = mtu_from_bytes(attr->path_mtu),
		.qkey = attr->qkey,
		.rq_psn = attr->rq_psn,
		.sq_psn = attr->sq_psn,
		.dest_qp_num = attr->dest_qpn,
		.qp_access_flags = attr->base.access,
		.sq_draining = attr->base.draining,
		.max_rd_atomic = attr->base.initiator_depth,
		.max_dest_rd_atomic = attr->base.responder_resources,
		.min_rnr_timer = attr->min_rnr_timer,
		.port_num = PORT_NUM,
		.timeout = attr->timeout,
		.retry_cnt = attr->retry_count,
		.rnr_retry = attr->rnr_retry_count,
	};
	shim_ah_attr_to_verbs(&attr->ah, &out->ah_attr);
}

int ibv_query_qp(struct ibv_qp *ibv, struct ibv_qp_attr *attr, int attr_mask,
		 struct ibv_qp_init_attr *init_attr)
{
	struct qp *qp = to_qp(ibv);
	LANE_LOCKED(qp->lane);
	struct rdmanic_roce_qp_attr roce = { 0 };
	struct rdmanic_qp_config config;

	if (rdmanic_cap_ib_cm(qp->object.context->dev))
		rdmanic_roce_qp_query(qp->qp, &roce);
	else
		rdmanic_qp_query(qp->qp, &roce.base);
	shim_qp_attr_to_verbs(&roce, attr);
	if (qp->ah_attr.port_num)
		attr->ah_attr = qp->ah_attr;
	attr->cap = qp->cap;
	if ((attr_mask & IBV_QP_STATE) && attr->qp_state >= IBV_QPS_RTS)
		ibv->state = attr->qp_state;
	rdmanic_qp_config(qp->qp, &config);
	*init_attr = (struct ibv_qp_init_attr){
		.qp_context = ibv->qp_context,
		.send_cq = ibv->send_cq,
		.recv_cq = ibv->recv_cq,
		.srq = ibv->srq,
		.cap = qp->cap,
		.qp_type = ibv->qp_type,
		.sq_sig_all = config.signal_all,
	};
	return 0;
}
