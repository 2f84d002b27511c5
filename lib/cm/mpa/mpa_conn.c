/* SPDX-License-Identifier: BSD-3-Clause */
/* The MPA request and reply, on both sides, until the stream passes to the iWARP transport. */
#include "mpa_conn.h"

#include <stdlib.h>

/* MPA allows 512 bytes, but a Linux peer accepts only 256, including the IRD and ORD fields. */
constexpr uint16_t PRIVATE_DATA_MAX = 256 - MPA_IRD_ORD_LEN;

static const struct stream_port *mpa_get_port(const struct rdmanic_lane *lane)
{
	return (const struct stream_port *)to_cm_lane(lane)->port;
}

static bool mpa_has_extensions(const struct rdmanic_lane *lane)
{
	return mpa_get_port(lane)->base.disabled_features != UINT32_MAX;
}

static void mpa_close_stream(struct mpa_conn *conn)
{
	timer_stop(&conn->base.lane->timers, &conn->timer);
	pacer_cancel(&conn->base.pacer_entry);
	if (conn->stream)
		conn->stream->ops->close(conn->stream);
	conn->stream = nullptr;
}

static void mpa_fail_conn(struct mpa_conn *conn, enum rdmanic_event_type event, int error,
			  const char *cause)
{
	mpa_close_stream(conn);
	conn_end(&conn->base, event, error, cause);
}

static void mpa_start_timer(struct mpa_conn *conn, uint64_t timeout_ns)
{
	struct rdmanic_lane *lane = conn->base.lane;

	timer_start(&lane->timers, &conn->timer, lane->now_ns + timeout_ns);
}

/* A request that waits behind others does not time out while those get their replies. */
static void mpa_start_request_timer(struct mpa_conn *conn, uint64_t timeout_ns)
{
	timer_start(&conn->base.lane->timers, &conn->timer,
		    pacer_get_timeout_start_ns(&conn->base.pacer_entry) + timeout_ns);
}

static void mpa_handle_timeout(struct timer *timer, uint64_t now_ns)
{
	struct mpa_conn *conn = container_of(timer, struct mpa_conn, timer);
	const char *cause = "does not answer; check the address, and any firewall on the way";

	if (pacer_is_queued(&conn->base.pacer_entry)) {
		mpa_start_request_timer(conn, MPA_REQUEST_TIMEOUT_NS);
		if (timer->expiry_ns > now_ns)
			return;
	}
	if (conn->base.state == CONN_ACCEPTING)
		cause = "never sent its ready message (RTR)";
	else if (conn->request_sent)
		cause = "accepted the TCP connection, but never answered the MPA request";
	mpa_close_stream(conn);
	conn_handle_peer_loss(&conn->base, ETIMEDOUT, cause);
}

/* Reads no byte beyond the frame: those are FPDUs, which the transport reads. */
int mpa_read_frame(struct stream *stream, struct mpa_frame *frame, bool reply,
		   struct mpa_setup *setup)
{
	int missing;

	while ((missing = mpa_setup_read(frame->bytes, frame->len, reply, setup)) > 0) {
		const struct iovec iov = { frame->bytes + frame->len, (size_t)missing };
		ssize_t len = stream->ops->receive(stream, &iov, 1);

		if (len <= 0)
			return len ? (int)len : -ECONNRESET;
		frame->len += (uint16_t)len;
	}
	return missing ? -EPROTO : 0;
}

static int mpa_send_frame(struct stream *stream, const struct mpa_frame *frame)
{
	const struct iovec iov = { (void *)frame->bytes, frame->len };
	ssize_t len = stream->ops->send(stream, &iov, 1);

	if (len < 0)
		return (int)len;
	return len == frame->len ? 0 : -ENOBUFS;
}

static int mpa_send_reply(struct stream *stream, const struct mpa_setup *reply)
{
	struct mpa_frame frame;

	frame.len = (uint16_t)mpa_setup_write(frame.bytes, true, reply);
	return mpa_send_frame(stream, &frame);
}

/* The reply has the request's revision, because Linux rejects any other. */
static struct mpa_setup mpa_make_reply(const struct rdmanic_lane *lane,
				       const struct mpa_setup *request, const void *data,
				       uint16_t len)
{
	struct mpa_setup reply = {
		.revision = request->revision < 2 ? 1 : 2,
		.crc = request->crc || mpa_get_port(lane)->request_crc,
		.long_fpdus = request->long_fpdus && !mpa_get_port(lane)->request_crc,
		.extensions = request->extensions && mpa_has_extensions(lane),
		.enhanced = request->enhanced,
		.peer_to_peer = request->peer_to_peer,
		.data = data,
		.data_len = len,
	};

	if (request->peer_to_peer)
		reply.rtr = request->rtr == RTR_READ ? RTR_READ : RTR_WRITE;
	return reply;
}

void mpa_send_rejection(struct rdmanic_lane *lane, struct stream *stream,
			const struct mpa_setup *request, const void *data, uint16_t len)
{
	struct mpa_setup reply = mpa_make_reply(lane, request, data, len);

	reply.is_reject = true;
	mpa_send_reply(stream, &reply);
}

/*
 * Only enhanced frames carry IRD and ORD. Otherwise the peer's depths are set to the maximum, so
 * that the local ones apply.
 */
static void mpa_set_peer_param(struct mpa_conn *conn, const struct mpa_setup *setup)
{
	const uint16_t depth_max = READ_DEPTH_MAX;

	conn->base.peer_param = (struct rdmanic_conn_param){
		.data = setup->data,
		.data_len = setup->data_len,
		.initiator_depth =
			(uint8_t)(setup->enhanced ? RTE_MIN(setup->ird, depth_max) : depth_max),
		.responder_resources =
			(uint8_t)(setup->enhanced ? RTE_MIN(setup->ord, depth_max) : depth_max),
	};
}

static int mpa_start_qp(struct mpa_conn *conn, const struct mpa_setup *reply, bool passive)
{
	const struct rdmanic_conn_param *param = &conn->base.param;
	const bool extensions = reply->extensions && conn->request.extensions;
	const struct iwarp_params params = {
		.passive = passive,
		.crc = reply->crc || conn->request.crc,
		.long_fpdus = (reply->long_fpdus && conn->request.long_fpdus) ||
			      (extensions && reply->enhanced),
		.extensions = extensions,
		.rtr = reply->rtr & RTR_WRITE ? RTR_WRITE : reply->rtr,
		.initiator_depth = param->initiator_depth,
		.responder_resources = param->responder_resources,
	};
	int ret = iwarp_qp_start(conn->base.qp, conn->stream, &params);

	if (ret == 0) {
		conn->stream = nullptr;
		timer_stop(&conn->base.lane->timers, &conn->timer);
	}
	return ret;
}

static void mpa_complete_connect(struct mpa_conn *conn, struct mpa_setup *reply)
{
	struct rdmanic_conn *base = &conn->base;
	struct rdmanic_conn_param *param = &base->param;

	if (reply->enhanced) {
		param->initiator_depth =
			RTE_MIN(param->initiator_depth, base->peer_param.initiator_depth);
		if (reply->ord != MPA_DEPTH_NOT_NEGOTIATED)
			param->responder_resources = base->peer_param.responder_resources;
	}
	if (!reply->peer_to_peer)
		reply->rtr = 0;
	if (!base->qp || base->qp->state > RDMANIC_QP_INIT || mpa_start_qp(conn, reply, false) < 0)
		mpa_fail_conn(conn, RDMANIC_EVENT_CONNECT_ERROR, EINVAL, CAUSE_QP_NOT_READY);
	else if (reply->ord > READ_DEPTH_MAX && reply->ord != MPA_DEPTH_NOT_NEGOTIATED)
		iwarp_qp_terminate(base->qp, TERM_INSUFFICIENT_IRD);
	else if (reply->peer_to_peer && !reply->rtr)
		iwarp_qp_terminate(base->qp, TERM_NO_MATCHING_RTR);
	else
		conn_set_established(base);
}

static void mpa_handle_reply(struct stream *stream, unsigned int events)
{
	struct mpa_conn *conn = stream->owner;
	struct mpa_setup reply;
	int ret = mpa_read_frame(stream, &conn->frame, true, &reply);

	if (ret == 0)
		mpa_set_peer_param(conn, &reply);
	if (ret == -EAGAIN)
		return;
	pacer_complete(&conn->base.pacer_entry);
	if (ret == -EPROTO)
		mpa_fail_conn(conn, RDMANIC_EVENT_CONNECT_ERROR, EPROTO, "does not speak iWARP");
	else if (ret < 0)
		mpa_fail_conn(conn,
			      ret == -ECONNRESET ? RDMANIC_EVENT_REJECTED
						 : RDMANIC_EVENT_UNREACHABLE,
			      -ret, "reset or closed the TCP connection before its MPA reply");
	else if (reply.is_reject)
		mpa_fail_conn(conn, RDMANIC_EVENT_REJECTED, ECONNRESET, CAUSE_REJECTED);
	else if (reply.markers)
		mpa_fail_conn(conn, RDMANIC_EVENT_CONNECT_ERROR, EPROTONOSUPPORT,
			      "requires MPA markers, which are not supported");
	else if (reply.revision > conn->request.revision)
		mpa_fail_conn(conn, RDMANIC_EVENT_CONNECT_ERROR, EPROTONOSUPPORT,
			      "replied with a later MPA revision than the request had");
	else
		mpa_complete_connect(conn, &reply);
}

static void mpa_send_request(struct stream *stream, unsigned int events)
{
	struct mpa_conn *conn = stream->owner;
	int ret = mpa_send_frame(stream, &conn->frame);

	if (ret == -ECONNREFUSED)
		pacer_complete(&conn->base.pacer_entry);
	if (ret == 0) {
		pacer_record_ack(&conn->base.pacer_entry);
		conn->request_sent = true;
		conn->frame.len = 0;
		stream_set_owner(stream, conn, mpa_handle_reply, STREAM_READABLE);
		mpa_start_timer(conn, MPA_ACCEPT_TIMEOUT_NS);
	} else if (ret == -ECONNREFUSED && conn_schedule_connect_retry(&conn->base)) {
		mpa_close_stream(conn);
	} else if (ret == -ECONNREFUSED) {
		mpa_fail_conn(conn, RDMANIC_EVENT_REJECTED, ECONNREFUSED, CAUSE_NO_LISTENER);
	} else if (ret != -EAGAIN) {
		struct iwarp_close_reason reason = iwarp_errno_to_close_reason(-ret);

		mpa_fail_conn(conn, RDMANIC_EVENT_UNREACHABLE, reason.error, reason.cause);
	}
}

static int mpa_open_stream(struct mpa_conn *conn, bool shared, bool reserve)
{
	struct stream_set *streams = iwarp_get_stream_set(conn->base.lane);
	struct endpoint *local = &conn->base.local;
	int ret = streams->ops->open(streams, &conn->stream);

	if (ret == 0)
		ret = conn->stream->ops->bind(conn->stream, local->port, shared, reserve);
	if (ret == 0)
		local->port = conn->stream->local.port;
	else
		mpa_close_stream(conn);
	return ret;
}

static void mpa_apply_bind_flags(struct rdmanic_conn *conn)
{
	struct stream *stream = to_mpa_conn(conn)->stream;

	stream->ops->set_address_reuse(stream, conn->bind_flags & RDMANIC_BIND_REUSEADDR);
}

/* The wildcard address binds the device's address, not every address of the host. */
static int mpa_bind_port(struct rdmanic_conn *base, bool shared)
{
	struct mpa_conn *conn = to_mpa_conn(base);
	int ret = mpa_reuse_saved_listener(conn) ? 0 : mpa_open_stream(conn, shared, true);

	if (ret == 0)
		ret = conn_reserve_port(base);
	if (ret != 0)
		mpa_close_stream(conn);
	else if (base->bind_flags & RDMANIC_BIND_REUSEADDR)
		mpa_apply_bind_flags(base);
	return ret;
}

static int mpa_connect_stream(struct mpa_conn *conn)
{
	struct rdmanic_conn *base = &conn->base;
	int ret = conn->stream->ops->connect(conn->stream, &base->peer, base->param.tos);

	if (ret != 0)
		return ret;
	base->local = conn->stream->local;
	stream_set_owner(conn->stream, conn, mpa_send_request, STREAM_WRITABLE);
	return 0;
}

static void mpa_connect_queued(struct pacer_entry *entry)
{
	struct mpa_conn *conn = container_of(entry, struct mpa_conn, base.pacer_entry);
	int ret = mpa_connect_stream(conn);

	if (ret < 0) {
		mpa_fail_conn(conn, RDMANIC_EVENT_UNREACHABLE, -ret, "is unreachable");
		return;
	}
	mpa_start_request_timer(conn, MPA_REQUEST_TIMEOUT_NS);
	mpa_send_request(conn->stream, STREAM_WRITABLE);
}

/* Opens the conn's stream, and connects it unless the pacer queues the request. */
static int mpa_submit_request(struct mpa_conn *conn)
{
	struct rdmanic_conn *base = &conn->base;
	int ret = conn->stream ? 0 : mpa_open_stream(conn, false, base->bound);

	if (ret == 0 && pacer_submit(&to_cm_lane(base->lane)->pacer, &base->pacer_entry,
				     &base->peer.ip, base->peer.port, PACER_WINDOW_INITIAL))
		ret = mpa_connect_stream(conn);
	if (ret == 0)
		mpa_start_timer(conn, MPA_REQUEST_TIMEOUT_NS);
	else
		pacer_cancel(&base->pacer_entry);
	return ret;
}

static void mpa_retry_connect(struct rdmanic_conn *base)
{
	struct mpa_conn *conn = to_mpa_conn(base);

	if (!base->bound)
		base->local.port = 0;
	if (mpa_submit_request(conn) < 0)
		mpa_fail_conn(conn, RDMANIC_EVENT_REJECTED, ECONNREFUSED, CAUSE_NO_LISTENER);
}

static int mpa_start_connect(struct rdmanic_conn *base, const void *data, uint16_t len)
{
	const struct stream_port *port = mpa_get_port(base->lane);
	struct mpa_conn *conn = to_mpa_conn(base);
	bool enhanced = port->mpa_revision >= 2;
	int ret = mpa_submit_request(conn);

	if (ret < 0)
		return ret;
	conn->request = (struct mpa_setup){
		.revision = port->mpa_revision,
		.crc = port->request_crc,
		.long_fpdus = enhanced && !port->request_crc,
		.extensions = mpa_has_extensions(base->lane),
		.enhanced = enhanced,
		.peer_to_peer = enhanced,
		.rtr = RTR_WRITE | RTR_READ,
		.ird = base->param.responder_resources,
		.ord = base->param.initiator_depth,
		.data = data,
		.data_len = len,
	};
	conn->frame.len = (uint16_t)mpa_setup_write(conn->frame.bytes, false, &conn->request);
	qp_apply_modify(base->qp, &(struct rdmanic_qp_attr){ .state = RDMANIC_QP_INIT },
			RDMANIC_QP_ATTR_STATE);
	conn_set_state(base, CONN_CONNECTING);
	if (!pacer_is_queued(&base->pacer_entry))
		mpa_send_request(conn->stream, STREAM_WRITABLE);
	return 0;
}

/* In CONN_REQUESTED: any data before the MPA reply is a protocol error. */
static void mpa_handle_early_input(struct stream *stream, unsigned int events)
{
	uint8_t byte;
	ssize_t len = stream->ops->receive(stream, &(struct iovec){ &byte, 1 }, 1);

	if (len > 0)
		mpa_fail_conn(stream->owner, RDMANIC_EVENT_CONNECT_ERROR, EPROTO,
			      "sent data before it was accepted");
	else if (len != -EAGAIN)
		mpa_fail_conn(stream->owner, RDMANIC_EVENT_REJECTED, ETIMEDOUT, CAUSE_ABORTED);
}

void mpa_attach_request(struct mpa_conn *conn, struct stream *stream, const struct mpa_frame *frame)
{
	conn->stream = stream;
	conn->frame = *frame;
	mpa_setup_read(conn->frame.bytes, conn->frame.len, false, &conn->request);
	mpa_set_peer_param(conn, &conn->request);
	stream_set_owner(stream, conn, mpa_handle_early_input, STREAM_READABLE);
}

static void mpa_set_reply_depths(const struct mpa_conn *conn, struct mpa_setup *reply)
{
	reply->ird = conn->base.param.responder_resources;
	reply->ord = conn->base.param.initiator_depth;
	/* An initiator rejects a READ RTR with IRD 0 (Linux, irdma_negotiate_mpa_v2_ird_ord()). */
	if (reply->rtr == RTR_READ && !reply->ird)
		reply->ird = 1;
	if (conn->request.ord == MPA_DEPTH_NOT_NEGOTIATED)
		reply->ird = MPA_DEPTH_NOT_NEGOTIATED;
	if (conn->request.ird == MPA_DEPTH_NOT_NEGOTIATED)
		reply->ord = MPA_DEPTH_NOT_NEGOTIATED;
}

static int mpa_start_accept(struct rdmanic_conn *base, const void *data, uint16_t len)
{
	struct mpa_conn *conn = to_mpa_conn(base);
	struct mpa_setup reply = mpa_make_reply(base->lane, &conn->request, data, len);
	struct stream *stream = conn->stream;
	int ret;

	mpa_set_reply_depths(conn, &reply);
	ret = mpa_start_qp(conn, &reply, true);
	if (ret < 0)
		return ret;
	conn_set_state(base, CONN_ACCEPTING);
	if (mpa_send_reply(stream, &reply) < 0)
		conn_handle_peer_loss(base, ETIMEDOUT, CAUSE_ABORTED);
	else if (reply.peer_to_peer)
		mpa_start_timer(conn, MPA_ACCEPT_TIMEOUT_NS);
	else
		conn_set_established(base);
	return 0;
}

/* An MPA reply has no field for `reason`. */
static void mpa_reject_conn(struct rdmanic_conn *base, enum conn_reject_reason reason,
			    const void *data, uint16_t len)
{
	struct mpa_conn *conn = to_mpa_conn(base);

	mpa_send_rejection(base->lane, conn->stream, &conn->request, data, len);
	mpa_close_stream(conn);
}

static void mpa_establish_conn(struct rdmanic_conn *base)
{
	timer_stop(&base->lane->timers, &to_mpa_conn(base)->timer);
	conn_set_established(base);
}

static void mpa_transfer_conn(struct rdmanic_conn *from_base, struct rdmanic_conn *to_base)
{
	struct stream_set *streams = iwarp_get_stream_set(to_base->lane);
	struct mpa_conn *from = to_mpa_conn(from_base);
	struct mpa_conn *to = to_mpa_conn(to_base);

	if (!from->stream)
		return;
	stream_set_events(from->stream, 0);
	streams->ops->adopt(streams, from->stream);
	RTE_SWAP(from->stream, to->stream);
	if (to_base->state == CONN_REQUESTED)
		mpa_attach_request(to, to->stream, &from->frame);
}

/* A stream that the transport owns is closed when the caller stops the QP. */
static void mpa_disconnect_conn(struct rdmanic_conn *base)
{
	if (base->state == CONN_REQUESTED)
		mpa_reject_conn(base, CONN_REJECT_CONSUMER, nullptr, 0);
	else
		mpa_close_stream(to_mpa_conn(base));
}

static void mpa_handle_qp_event(struct rdmanic_conn *base, enum qp_cm_event event)
{
	if (event == QP_FIRST_PACKET && base->state == CONN_ACCEPTING) {
		mpa_establish_conn(base);
	} else if (event == QP_STREAM_CLOSED) {
		struct iwarp_close_reason reason = iwarp_qp_get_close_reason(base->qp);

		/* The transport is already changing the QP's state, so conn_end() must not. */
		conn_detach_qp(base);
		if (base->state == CONN_ESTABLISHED)
			mpa_fail_conn(to_mpa_conn(base), RDMANIC_EVENT_DISCONNECTED, reason.error,
				      reason.cause);
		else
			mpa_fail_conn(to_mpa_conn(base), RDMANIC_EVENT_CONNECT_ERROR,
				      reason.error ? reason.error : ECONNRESET,
				      reason.error ? reason.cause : CAUSE_ABORTED);
	}
}

static void mpa_init_conn(struct rdmanic_conn *conn)
{
	timer_init(&to_mpa_conn(conn)->timer, mpa_handle_timeout);
}

static void mpa_release_conn(struct rdmanic_conn *conn)
{
	if (conn->backlog)
		mpa_stop_listening(to_mpa_conn(conn));
	mpa_close_stream(to_mpa_conn(conn));
	free(conn);
}

const struct cm_protocol mpa_protocol = {
	.lane_size = sizeof(struct mpa_lane),
	.conn_size = sizeof(struct mpa_conn),
	.connection_limits = { PRIVATE_DATA_MAX, PRIVATE_DATA_MAX, PRIVATE_DATA_MAX },
	.needs_qp = true,
	.lane_open = mpa_lane_open,
	.lane_close = mpa_lane_close,
	.lane_is_lingering = iwarp_lane_is_lingering,
	.init = mpa_init_conn,
	.bind = mpa_bind_port,
	.apply_bind_flags = mpa_apply_bind_flags,
	.listen = mpa_listen,
	.connect = mpa_start_connect,
	.retry_connect = mpa_retry_connect,
	.send_queued = mpa_connect_queued,
	.accept = mpa_start_accept,
	.reject = mpa_reject_conn,
	.establish = mpa_establish_conn,
	.transfer = mpa_transfer_conn,
	.disconnect = mpa_disconnect_conn,
	.handle_qp_event = mpa_handle_qp_event,
	.release = mpa_release_conn,
};
