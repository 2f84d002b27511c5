/* SPDX-License-Identifier: BSD-3-Clause */
/* iWARP connection setup: an MPA request and reply over a byte stream. */
#pragma once

#include "conn.h"
#include "iwarp.h"

/* The timeout for the TCP handshake, and on the passive side for the MPA request. */
constexpr uint64_t MPA_REQUEST_TIMEOUT_NS = 5 * NS_PER_S;
/* The timeout for the MPA reply, and on the passive side for the RTR message. */
constexpr uint64_t MPA_ACCEPT_TIMEOUT_NS = 10 * NS_PER_S;

/* An MPA request or reply, of which `len` bytes are present. */
struct mpa_frame {
	uint16_t len;
	uint8_t bytes[MPA_SETUP_MAX];
};

struct mpa_conn {
	struct rdmanic_conn base;
	struct stream *stream; /* until iwarp_qp_start() takes ownership */
	struct timer timer;
	struct mpa_setup request;
	struct mpa_frame frame; /* the unsent request, then the peer's frame */
	bool request_sent;
	bool has_remote_client; /* this listener has had a request from another host */
};

struct mpa_lane {
	struct cm_lane base;
	struct list pending_conns; /* accepted streams without an MPA request, oldest first */
	uint32_t pending_count;
	/* The stream of a destroyed RDMANIC_BIND_REOPENS listener, kept open for the next bind. */
	struct stream *saved_listener;
	struct timer saved_listener_timer;
};

static inline struct mpa_conn *to_mpa_conn(struct rdmanic_conn *conn)
{
	return (struct mpa_conn *)conn;
}

/*
 * mpa_conn.c. mpa_read_frame() returns 0 when `frame` is complete; otherwise -EAGAIN, -EPROTO or
 * the stream's error.
 */
[[nodiscard]] int mpa_read_frame(struct stream *stream, struct mpa_frame *frame, bool reply,
				 struct mpa_setup *setup);
void mpa_send_rejection(struct rdmanic_lane *lane, struct stream *stream,
			const struct mpa_setup *request, const void *data, uint16_t len);
void mpa_attach_request(struct mpa_conn *conn, struct stream *stream,
			const struct mpa_frame *frame);

/* mpa_listen.c */
int mpa_lane_open(struct rdmanic_lane *lane);
void mpa_lane_close(struct rdmanic_lane *lane);
int mpa_listen(struct rdmanic_conn *conn);
void mpa_stop_listening(struct mpa_conn *listener);

/* Moves `saved_listener` to `conn` if their ports match, and returns whether it did. */
bool mpa_reuse_saved_listener(struct mpa_conn *conn);
