/* SPDX-License-Identifier: BSD-3-Clause */
/* The side channel: one RC connection per lane, for control messages and keepalive probes. */
#pragma once

#include "worker.h"

enum message_type : uint8_t {
	/* Requests, as "body -> body of the response". A response has its request's type. */
	MESSAGE_LANES,	/* lane count -> the port of each lane */
	MESSAGE_CONFIG, /* struct test_config -> empty */
	MESSAGE_QPNS,	/* first QP index, then UD QPNs -> the same */
	MESSAGE_KEYS,	/* buffer address and rkey -> the same */
	MESSAGE_FILL,	/* first message of a verify batch -> empty */
	MESSAGE_SYNC,	/* first message and limit of a batch -> total receive count */
	MESSAGE_END,
	/* Notifications, which have no response. */
	MESSAGE_CLOSE,
	MESSAGE_FAILED, /* the error message, in `text` */
};

constexpr unsigned int MESSAGE_WORDS = MAX_LANES;
constexpr uint32_t CHANNEL_DEPTH = 8;

/*
 * `words` are little-endian on the wire. `type` is big-endian, because tshark would decode a
 * little-endian one as an EtherType.
 */
struct message {
	uint64_t type;
	union {
		uint64_t words[MESSAGE_WORDS];
		char text[MESSAGE_WORDS * sizeof(uint64_t)];
	};
};

struct channel {
	struct worker *worker;
	bool has_message; /* `rx_message` has not been consumed */
	bool connected;
	struct rdmanic_conn *conn;
	struct rdmanic_qp *qp;
	struct rdmanic_cq *cq;
	struct rdmanic_mr *mr;
	uint64_t posted_count;
	uint64_t completed_count;
	/* The keepalive: a zero-length READ completes only while the peer polls its lane. */
	struct rdmanic_wr probe;
	bool probing;
	uint64_t unresponsive_ns;
	uint64_t last_check_ns;
	struct sockaddr_storage peer;
	struct ip_string peer_name;
	struct message rx_message;
	struct {
		struct message out[CHANNEL_DEPTH];
		struct message in[CHANNEL_DEPTH];
	} buffers;
};

/* Creates the QP, which the caller connects. */
[[nodiscard]] int channel_open(struct channel *channel, struct worker *worker);
void channel_close(struct channel *channel);

/*
 * Call at every tick. Processes completions and posts the keepalive. Fails if the peer has not
 * responded for the pool's `timeout_ns`.
 */
[[nodiscard]] int channel_check_peer(struct channel *channel);

[[nodiscard]] int channel_send(struct channel *channel, enum message_type type, const void *words,
			       unsigned int count);

/* Waits for a message, which stays in `rx_message` until the next one arrives. */
[[nodiscard]] int channel_receive(struct channel *channel);

/* Sends a request and waits for its response. */
[[nodiscard]] int channel_exchange(struct channel *channel, enum message_type type,
				   const void *words, unsigned int count);

/*
 * Sends MESSAGE_CLOSE, or MESSAGE_FAILED with the current error message if `error` is not 0. Waits
 * at most CLOSE_TIMEOUT_NS for the completion.
 */
void channel_send_close(struct channel *channel, int error);
