/* SPDX-License-Identifier: BSD-3-Clause */
/* MPA listeners. An accepted stream is a pending_conn until its MPA request is complete. */
#include <stdlib.h>

#include "mpa_conn.h"

constexpr uint64_t SAVED_LISTENER_TIMEOUT_NS = 5 * NS_PER_S;
constexpr uint64_t ACCEPT_BACKOFF_NS = 10 * NS_PER_MS;
/* At PENDING_CONNS_MAX, a new connection evicts the oldest if it is at least this old. */
constexpr uint64_t EVICTION_AGE_NS = 100 * NS_PER_MS;
constexpr uint32_t PENDING_CONNS_MAX = 256; /* per lane; each holds a descriptor */
constexpr int ACCEPTS_PER_POLL = 16;

struct pending_conn {
	struct mpa_conn *listener;
	struct stream *stream;
	struct list node;
	struct timer timer;
	uint64_t accepted_ns;
	struct mpa_frame frame;
};

static struct mpa_lane *mpa_get_lane(const struct mpa_conn *conn)
{
	return conn->base.lane->cm;
}

static void pending_conn_free(struct pending_conn *pending)
{
	mpa_get_lane(pending->listener)->pending_count--;
	timer_stop(&pending->listener->base.lane->timers, &pending->timer);
	list_remove(&pending->node);
	free(pending);
}

static void pending_conn_close(struct pending_conn *pending)
{
	pending->stream->ops->close(pending->stream);
	pending_conn_free(pending);
}

static void pending_conn_drop(struct pending_conn *pending, enum counter reason)
{
	lane_inc_counter(pending->listener->base.lane, reason);
	pending_conn_close(pending);
}

static void pending_conn_handle_timeout(struct timer *timer, uint64_t now_ns)
{
	pending_conn_drop(container_of(timer, struct pending_conn, timer), COUNTER_CM_BAD_REQUESTS);
}

static void pending_conn_read_request(struct stream *stream, unsigned int events)
{
	struct pending_conn *pending = stream->owner;
	struct rdmanic_conn *listener = &pending->listener->base;
	struct rdmanic_conn *conn = nullptr;
	struct mpa_setup request;
	int ret = mpa_read_frame(stream, &pending->frame, false, &request);

	if (ret == -EAGAIN)
		return;
	if (ret < 0) {
		pending_conn_drop(pending, COUNTER_CM_BAD_REQUESTS);
		return;
	}
	if (request.markers || request.revision > 2)
		lane_inc_counter(listener->lane, COUNTER_CM_BAD_REQUESTS);
	else if (!conn_is_afonly_mismatch(listener, &stream->peer.ip) &&
		 conn_check_backlog(listener, &stream->peer.ip))
		conn = conn_create_child(listener, &stream->local, &stream->peer);
	if (conn) {
		pending->listener->has_remote_client |=
			!port_owns_address(to_cm_lane(listener->lane)->port, &stream->peer.ip);
		mpa_attach_request(to_mpa_conn(conn), stream, &pending->frame);
		pending_conn_free(pending);
	} else {
		mpa_send_rejection(listener->lane, stream, &request, nullptr, 0);
		pending_conn_close(pending);
	}
}

/* Returns whether another pending_conn may be added. */
static bool mpa_evict_if_full(struct mpa_lane *mpa, uint64_t now_ns)
{
	struct pending_conn *oldest;

	if (mpa->pending_count < PENDING_CONNS_MAX)
		return true;
	oldest = list_entry(mpa->pending_conns.next, struct pending_conn, node);
	if (now_ns - oldest->accepted_ns < EVICTION_AGE_NS)
		return false;
	pending_conn_drop(oldest, COUNTER_CM_OVER_LIMIT);
	return true;
}

static int mpa_accept_stream(struct mpa_conn *listener)
{
	struct rdmanic_lane *lane = listener->base.lane;
	struct mpa_lane *mpa = mpa_get_lane(listener);
	struct pending_conn *pending;
	struct stream *stream;
	int ret = listener->stream->ops->accept(listener->stream, &stream);

	if (ret < 0)
		return ret;
	pending = calloc(1, sizeof(*pending));
	if (!pending) {
		stream->ops->close(stream);
		return -ENOMEM;
	}
	pending->listener = listener;
	pending->stream = stream;
	pending->accepted_ns = lane->now_ns;
	list_append(&mpa->pending_conns, &pending->node);
	mpa->pending_count++;
	timer_init(&pending->timer, pending_conn_handle_timeout);
	timer_start(&lane->timers, &pending->timer, lane->now_ns + MPA_REQUEST_TIMEOUT_NS);
	stream_set_owner(stream, pending, pending_conn_read_request, STREAM_READABLE);
	pending_conn_read_request(stream, STREAM_READABLE);
	return 0;
}

static void mpa_handle_listener_event(struct stream *stream, unsigned int events)
{
	struct mpa_conn *listener = stream->owner;
	struct rdmanic_lane *lane = listener->base.lane;
	int ret = 0;

	for (int i = 0; i < ACCEPTS_PER_POLL && ret == 0; i++) {
		/* The event proves only one queued connection, so only the first may evict. */
		if (i && mpa_get_lane(listener)->pending_count == PENDING_CONNS_MAX)
			return;
		ret = mpa_evict_if_full(mpa_get_lane(listener), lane->now_ns)
			      ? mpa_accept_stream(listener)
			      : -EBUSY;
	}
	/*
	 * At the limit, or out of descriptors: leave connections in the kernel's accept queue, and
	 * mask the event so that the lane does not spin.
	 */
	if (ret < 0 && ret != -EAGAIN) {
		stream_set_events(stream, 0);
		timer_start(&lane->timers, &listener->timer, lane->now_ns + ACCEPT_BACKOFF_NS);
	}
}

static void mpa_resume_accepting(struct timer *timer, uint64_t now_ns)
{
	stream_set_events(container_of(timer, struct mpa_conn, timer)->stream, STREAM_READABLE);
}

int mpa_listen(struct rdmanic_conn *conn)
{
	struct mpa_conn *listener = to_mpa_conn(conn);
	int ret = listener->stream->ops->listen(listener->stream);

	if (ret == 0) {
		timer_init(&listener->timer, mpa_resume_accepting);
		stream_set_owner(listener->stream, listener, mpa_handle_listener_event,
				 STREAM_READABLE);
	}
	return ret;
}

static void mpa_close_saved_listener(struct mpa_lane *mpa)
{
	if (mpa->saved_listener)
		mpa->saved_listener->ops->close(mpa->saved_listener);
	mpa->saved_listener = nullptr;
}

static void mpa_expire_saved_listener(struct timer *timer, uint64_t now_ns)
{
	mpa_close_saved_listener(container_of(timer, struct mpa_lane, saved_listener_timer));
}

/* A connection is queued on `saved_listener`. It waits LISTENER_TIMEOUT_NS for a new bind. */
static void mpa_handle_saved_listener_event(struct stream *stream, unsigned int events)
{
	struct rdmanic_lane *lane = stream->owner;
	struct mpa_lane *mpa = lane->cm;

	stream_set_events(stream, 0);
	timer_start(&lane->timers, &mpa->saved_listener_timer, lane->now_ns + LISTENER_TIMEOUT_NS);
}

void mpa_stop_listening(struct mpa_conn *listener)
{
	struct rdmanic_lane *lane = listener->base.lane;
	struct mpa_lane *mpa = mpa_get_lane(listener);

	list_for_each(node, &mpa->pending_conns) {
		struct pending_conn *pending = list_entry(node, struct pending_conn, node);

		if (pending->listener == listener)
			pending_conn_close(pending);
	}
	if (listener->has_remote_client && listener->base.bind_flags & RDMANIC_BIND_REOPENS) {
		mpa_close_saved_listener(mpa);
		stream_set_owner(listener->stream, lane, mpa_handle_saved_listener_event,
				 STREAM_READABLE);
		RTE_SWAP(mpa->saved_listener, listener->stream);
		timer_start(&lane->timers, &mpa->saved_listener_timer,
			    lane->now_ns + SAVED_LISTENER_TIMEOUT_NS);
	}
}

bool mpa_reuse_saved_listener(struct mpa_conn *conn)
{
	struct mpa_lane *mpa = mpa_get_lane(conn);

	if (!mpa->saved_listener || mpa->saved_listener->local.port != conn->base.local.port)
		return false;
	stream_set_events(mpa->saved_listener, 0);
	RTE_SWAP(mpa->saved_listener, conn->stream);
	return true;
}

int mpa_lane_open(struct rdmanic_lane *lane)
{
	struct mpa_lane *mpa = lane->cm;

	list_init(&mpa->pending_conns);
	timer_init(&mpa->saved_listener_timer, mpa_expire_saved_listener);
	return 0;
}

void mpa_lane_close(struct rdmanic_lane *lane)
{
	struct mpa_lane *mpa = lane->cm;

	timer_stop(&lane->timers, &mpa->saved_listener_timer);
	mpa_close_saved_listener(mpa);
}
