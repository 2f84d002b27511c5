/* SPDX-License-Identifier: BSD-3-Clause */
/* Serialization of a conn's fields to and from CM MADs. */
#include "ib.h"

/* In a REQ: the peer is to wait 4.096 us * 2^17 = 0.54 s for a response, and retry 15 times. */
constexpr uint8_t CM_RESPONSE_TIMEOUT = 17;
constexpr uint8_t CM_RETRIES = 15;
constexpr unsigned int MTU_CODE_SHIFT = 7; /* code 1 is 256 bytes */

static void ib_write_mad_header(uint8_t *mad, enum cm_message message, uint64_t transaction_id,
				uint64_t id)
{
	memset(mad, 0, MAD_LEN);
	mad_put(mad, MAD_BASE, MAD_BASE_VERSION);
	mad_put(mad, MAD_CLASS, MAD_CLASS_CM);
	mad_put(mad, MAD_CLASS_VERSION, MAD_CM_VERSION);
	mad_put(mad, MAD_METHOD, MAD_METHOD_SEND);
	mad_put(mad, MAD_TRANSACTION, transaction_id);
	mad_put(mad, MAD_ATTRIBUTE, message);
	mad_put(mad, CM_SENDER_ID, id);
}

static void ib_write_private_data(uint8_t *pos, const void *data, uint16_t len)
{
	if (len)
		memmove(pos, data, len);
}

void ib_write_message(struct ib_conn *conn, enum cm_message message)
{
	ib_write_mad_header(conn->tx_mad, message, conn->transaction_id, conn->id);
	mad_put(conn->tx_mad, CM_RECEIVER_ID, conn->peer_id);
}

void ib_write_response(uint8_t *mad, enum cm_message message, const uint8_t *request_mad,
		       uint32_t id)
{
	ib_write_mad_header(mad, message, mad_get(request_mad, MAD_TRANSACTION), id);
	mad_put(mad, CM_RECEIVER_ID, mad_get(request_mad, CM_SENDER_ID));
	if (message != CM_DREP && ib_get_message_type(request_mad) == CM_REP)
		mad_put(mad, CM_MSG_RESPONSE, CM_MSG_RESPONSE_REP);
}

static uint64_t ib_get_guid(const struct ib_conn *conn)
{
	return to_cm_lane(conn->base.lane)->guid;
}

static void ib_write_ip_address(uint8_t *pos, const struct in6_addr *ip)
{
	size_t offset = ip_is_v4(ip) ? sizeof(*ip) - sizeof(uint32_t) : 0;

	memcpy(pos + offset, ip->s6_addr + offset, sizeof(*ip) - offset);
}

static void ib_write_req_fields(struct ib_conn *conn)
{
	const struct rdmanic_conn *base = &conn->base;
	uint8_t *mad = conn->tx_mad;

	mad_put(mad, MAD_MODIFIER, base->ece.options);
	mad_put(mad, REQ_VENDOR_ID, base->ece.vendor_id);
	mad_put(mad, REQ_GUID, ib_get_guid(conn));
	mad_put(mad, REQ_QPN, base->param.qpn);
	mad_put(mad, REQ_RESPONDER_RESOURCES, base->param.responder_resources);
	mad_put(mad, REQ_INITIATOR_DEPTH, base->param.initiator_depth);
	mad_put(mad, REQ_RECEIVER_TIMEOUT, CM_RESPONSE_TIMEOUT);
	mad_put(mad, REQ_SERVICE_TYPE, base->qp_type == RDMANIC_QP_UC ? SERVICE_UC : SERVICE_RC);
	mad_put(mad, REQ_FLOW_CONTROL, base->flow_control);
	mad_put(mad, REQ_PSN, conn->rq_psn);
	mad_put(mad, REQ_SENDER_TIMEOUT, CM_RESPONSE_TIMEOUT);
	mad_put(mad, REQ_RETRY_COUNT, base->param.retry_count);
	mad_put(mad, REQ_PKEY, PKEY_DEFAULT);
	mad_put(mad, REQ_MTU, mask_to_shift(conn->path_mtu) - MTU_CODE_SHIFT);
	mad_put(mad, REQ_RNR_RETRY_COUNT, base->param.rnr_retry_count);
	mad_put(mad, REQ_CM_RETRIES, CM_RETRIES);
	mad_put(mad, REQ_SRQ, base->param.srq);
	mad_put(mad, REQ_SENDER_LID, LID_PERMISSIVE);
	mad_put(mad, REQ_RECEIVER_LID, LID_PERMISSIVE);
	memcpy(mad + REQ_SENDER_GID_OFFSET, &base->local.ip, sizeof(base->local.ip));
	memcpy(mad + REQ_RECEIVER_GID_OFFSET, &base->peer.ip, sizeof(base->peer.ip));
	mad_put(mad, REQ_FLOW_LABEL, conn->route.flow.label);
	mad_put(mad, REQ_TRAFFIC_CLASS, base->param.tos);
	mad_put(mad, REQ_HOP_LIMIT, DEFAULT_TTL);
	mad_put(mad, REQ_ACK_TIMEOUT, conn->ack_timeout);
}

static size_t ib_get_request_data_offset(const uint8_t *request)
{
	return ib_get_message_type(request) == CM_REQ ? REQ_DATA_OFFSET : SIDR_REQ_DATA_OFFSET;
}

const uint8_t *ib_get_ip_cm_header(const uint8_t *request)
{
	return request + ib_get_request_data_offset(request);
}

void ib_write_request(struct ib_conn *conn, const void *data, uint16_t len)
{
	const struct rdmanic_conn *base = &conn->base;
	uint8_t *mad = conn->tx_mad;
	uint8_t *ip_header;

	ib_write_mad_header(mad, ib_is_sidr(conn) ? CM_SIDR_REQ : CM_REQ, conn->transaction_id,
			    conn->id);
	mad_put(mad, CM_SERVICE_ID, field_prep(SERVICE_ID_SPACE, base->space) | base->peer.port);
	if (ib_is_sidr(conn))
		mad_put(mad, SIDR_REQ_PKEY, PKEY_DEFAULT);
	else
		ib_write_req_fields(conn);
	ip_header = mad + ib_get_request_data_offset(mad);
	mad_put(ip_header, IP_CM_IP_VERSION, ip_is_v4(&base->peer.ip) ? 4 : 6);
	mad_put(ip_header, IP_CM_SOURCE_PORT, base->local.port);
	ib_write_ip_address(ip_header + IP_CM_SOURCE_OFFSET, &base->local.ip);
	ib_write_ip_address(ip_header + IP_CM_DESTINATION_OFFSET, &base->peer.ip);
	ib_write_private_data(ip_header + IP_CM_LEN, data, len);
}

static void ib_write_sidr_rep(struct ib_conn *conn, enum cm_sidr_status status, const void *data,
			      uint16_t len)
{
	const struct rdmanic_conn *base = &conn->base;
	uint8_t *mad = conn->tx_mad;

	ib_write_mad_header(mad, CM_SIDR_REP, conn->transaction_id, conn->peer_id);
	mad_put(mad, SIDR_REP_STATUS, status);
	mad_put(mad, SIDR_REP_SERVICE_ID,
		field_prep(SERVICE_ID_SPACE, base->space) | base->local.port);
	if (status == SIDR_FOUND) {
		mad_put(mad, SIDR_REP_QPN, base->param.qpn);
		mad_put(mad, SIDR_REP_QKEY, base->qkey);
	}
	ib_write_private_data(mad + SIDR_REP_DATA_OFFSET, data, len);
}

/* The REP repeats the REQ's vendor ID: ucma_copy_ece_param_to_kern_rep() in librdmacm. */
static void ib_write_reply_ece(struct ib_conn *conn)
{
	const uint32_t vendor_id = conn->base.peer_ece.vendor_id;

	mad_put(conn->tx_mad, MAD_MODIFIER, conn->base.ece.options);
	mad_put(conn->tx_mad, REP_VENDOR_ID_HIGH, field_get(BITS(23, 16), vendor_id));
	mad_put(conn->tx_mad, REP_VENDOR_ID_MIDDLE, field_get(BITS(15, 8), vendor_id));
	mad_put(conn->tx_mad, REP_VENDOR_ID_LOW, field_get(BITS(7, 0), vendor_id));
}

void ib_write_reply(struct ib_conn *conn, const void *data, uint16_t len)
{
	const struct rdmanic_conn_param *param = &conn->base.param;
	uint8_t *mad = conn->tx_mad;

	if (ib_is_sidr(conn)) {
		ib_write_sidr_rep(conn, SIDR_FOUND, data, len);
		return;
	}
	ib_write_message(conn, CM_REP);
	ib_write_reply_ece(conn);
	mad_put(mad, REP_QPN, param->qpn);
	mad_put(mad, REP_PSN, conn->rq_psn);
	mad_put(mad, REP_RESPONDER_RESOURCES, param->responder_resources);
	mad_put(mad, REP_INITIATOR_DEPTH, param->initiator_depth);
	mad_put(mad, REP_FAILOVER, FAILOVER_UNSUPPORTED);
	mad_put(mad, REP_FLOW_CONTROL, conn->base.flow_control);
	mad_put(mad, REP_RNR_RETRY_COUNT, param->rnr_retry_count);
	mad_put(mad, REP_SRQ, param->srq);
	mad_put(mad, REP_GUID, ib_get_guid(conn));
	ib_write_private_data(mad + REP_DATA_OFFSET, data, len);
}

void ib_write_rej(struct ib_conn *conn, enum cm_reject_reason reason, const void *data,
		  uint16_t len)
{
	uint8_t *mad = conn->tx_mad;

	if (ib_is_sidr(conn)) {
		ib_write_sidr_rep(conn, SIDR_REJECTED, data, len);
		return;
	}
	ib_write_message(conn, CM_REJ);
	mad_put(mad, REJ_REASON, reason);
	if (reason == REJECT_TIMEOUT) {
		/* `peer_id` may be unknown: the peer finds the conn by the local GUID and ID. */
		mad_put(mad, CM_MSG_RESPONSE, CM_MSG_RESPONSE_OTHER);
		mad_put(mad, REJ_INFO_LEN, sizeof(uint64_t));
		mad_put(mad, REJ_INFO_GUID, ib_get_guid(conn));
	} else {
		mad_put(mad, CM_MSG_RESPONSE,
			conn->passive ? CM_MSG_RESPONSE_REQ : CM_MSG_RESPONSE_REP);
	}
	ib_write_private_data(mad + REJ_DATA_OFFSET, data, len);
}

void ib_write_stateless_rej(uint8_t *mad, const uint8_t *request_mad, enum cm_reject_reason reason)
{
	enum cm_message request_type = ib_get_message_type(request_mad);

	if (request_type == CM_SIDR_REQ) {
		ib_write_mad_header(mad, CM_SIDR_REP, mad_get(request_mad, MAD_TRANSACTION),
				    mad_get(request_mad, CM_SENDER_ID));
		mad_put(mad, SIDR_REP_STATUS,
			reason == REJECT_NO_RESOURCES ? SIDR_NO_QP : SIDR_NO_LISTENER);
		mad_put(mad, SIDR_REP_SERVICE_ID, mad_get(request_mad, CM_SERVICE_ID));
	} else {
		ib_write_response(mad, CM_REJ, request_mad,
				  request_type == CM_REQ
					  ? 0
					  : (uint32_t)mad_get(request_mad, CM_RECEIVER_ID));
		mad_put(mad, REJ_REASON, reason);
	}
}

void ib_read_private_data(struct ib_conn *conn, const uint8_t *mad, size_t offset)
{
	memcpy(conn->peer_data, mad + offset, MAD_LEN - offset);
	conn->base.peer_param.data = conn->peer_data;
	conn->base.peer_param.data_len = (uint16_t)(MAD_LEN - offset);
}

static uint8_t ib_read_depth(const uint8_t *mad, enum mad_field field)
{
	return (uint8_t)RTE_MIN(mad_get(mad, field), (uint64_t)READ_DEPTH_MAX);
}

void ib_read_request(struct ib_conn *conn, const uint8_t *mad)
{
	struct rdmanic_conn *base = &conn->base;

	conn->transaction_id = mad_get(mad, MAD_TRANSACTION);
	conn->peer_id = (uint32_t)mad_get(mad, CM_SENDER_ID);
	if (!ib_is_sidr(conn)) {
		base->peer_param = (struct rdmanic_conn_param){
			.initiator_depth = ib_read_depth(mad, REQ_RESPONDER_RESOURCES),
			.responder_resources = ib_read_depth(mad, REQ_INITIATOR_DEPTH),
			.retry_count = (uint8_t)mad_get(mad, REQ_RETRY_COUNT),
			.rnr_retry_count = (uint8_t)mad_get(mad, REQ_RNR_RETRY_COUNT),
			.ack_timeout = (uint8_t)mad_get(mad, REQ_ACK_TIMEOUT),
			.tos = (uint8_t)mad_get(mad, REQ_TRAFFIC_CLASS),
			.qpn = (uint32_t)mad_get(mad, REQ_QPN),
			.srq = mad_get(mad, REQ_SRQ),
		};
		/* Until rdmanic_accept(), rdmanic_conn_qp_attr() reports the peer's values. */
		base->param = base->peer_param;
		base->qp_type = mad_get(mad, REQ_SERVICE_TYPE) == SERVICE_UC ? RDMANIC_QP_UC
									     : RDMANIC_QP_RC;
		base->peer_ece = (struct conn_ece){ (uint32_t)mad_get(mad, REQ_VENDOR_ID),
						    (uint32_t)mad_get(mad, MAD_MODIFIER) };
		base->peer_flow_control = mad_get(mad, REQ_FLOW_CONTROL);
		conn->peer_guid = mad_get(mad, REQ_GUID);
		conn->peer_qpn = base->peer_param.qpn;
		conn->sq_psn = (uint32_t)mad_get(mad, REQ_PSN);
		conn->path_mtu = 1U << (mad_get(mad, REQ_MTU) + MTU_CODE_SHIFT);
		conn->retry_count = base->peer_param.retry_count;
		conn->rnr_retry_count = base->peer_param.rnr_retry_count;
		conn->ack_timeout = base->peer_param.ack_timeout;
		conn->route.flow.label = (uint32_t)mad_get(mad, REQ_FLOW_LABEL);
		conn->rep_timeout_ns = ib_timeout_to_ns(mad_get(mad, REQ_SENDER_TIMEOUT)) *
				       (mad_get(mad, REQ_CM_RETRIES) + 1);
	}
	ib_read_private_data(conn, mad, ib_get_request_data_offset(mad) + IP_CM_LEN);
}

void ib_read_reply(struct ib_conn *conn, const uint8_t *mad)
{
	struct rdmanic_conn *base = &conn->base;
	struct rdmanic_conn_param *peer = &base->peer_param;

	*peer = (struct rdmanic_conn_param){
		.initiator_depth = ib_read_depth(mad, REP_RESPONDER_RESOURCES),
		.responder_resources = ib_read_depth(mad, REP_INITIATOR_DEPTH),
		.rnr_retry_count = (uint8_t)mad_get(mad, REP_RNR_RETRY_COUNT),
		.qpn = (uint32_t)mad_get(mad, REP_QPN),
		.srq = mad_get(mad, REP_SRQ),
	};
	ib_read_private_data(conn, mad, REP_DATA_OFFSET);
	base->param.initiator_depth = peer->initiator_depth;
	base->param.responder_resources = peer->responder_resources;
	conn->peer_id = (uint32_t)mad_get(mad, CM_SENDER_ID);
	base->peer_ece = (struct conn_ece){
		.vendor_id = (uint32_t)(mad_get(mad, REP_VENDOR_ID_HIGH) << 16 |
					mad_get(mad, REP_VENDOR_ID_MIDDLE) << 8 |
					mad_get(mad, REP_VENDOR_ID_LOW)),
		.options = (uint32_t)mad_get(mad, MAD_MODIFIER),
	};
	base->peer_flow_control = mad_get(mad, REP_FLOW_CONTROL);
	conn->peer_guid = mad_get(mad, REP_GUID);
	conn->peer_qpn = peer->qpn;
	conn->sq_psn = (uint32_t)mad_get(mad, REP_PSN);
	conn->rnr_retry_count = peer->rnr_retry_count;
}
