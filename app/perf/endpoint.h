/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The QPs, queues and buffers of one lane of the client or the listener, for one run.
 *
 * Messages are numbered from 0. Message m occupies slot m % slot_count at both endpoints and is
 * sent on QP (m / quantum) % qp_count, so the receiver can compute the number of each message. Only
 * on UC and UD QPs is the number transmitted, as immediate data.
 */
#pragma once

#include <string.h>

#include <rdmanic_roce.h>

#include "buffer.h"
#include "channel.h"
#include "pattern.h"

constexpr uint16_t COMPLETION_BURST = 64;
constexpr uint64_t ATOMIC_ADDEND = 0x10001;

/* A data QP and its association with the peer's QP. */
struct test_qp {
	struct rdmanic_qp *qp;
	uint32_t outstanding_count; /* requests that no completion has covered yet */
	uint32_t remote_qpn;
	uint64_t received_count; /* for endpoint_get_message_number() only */
	struct rdmanic_conn *conn;
};

struct test_endpoint {
	struct worker *worker;
	struct channel *channel;
	struct rdmanic_cq *cq;
	struct rdmanic_rq *rq; /* nullptr if this endpoint posts no receives */
	struct test_qp *qps;   /* the active QPs, then the idle ones */
	struct rdmanic_ah *ah;
	uint64_t next_message; /* the next to post, or to expect as a WRITE */
	uint64_t received_count;
	uint64_t bytes_unpolled;   /* filled or checked since the last poll */
	uint64_t last_imm_message; /* the last message number received as immediate data */
	uint64_t checksum;	   /* of the payloads read; keeps the loads from being removed */

	struct test_config config;
	enum rdmanic_op op;
	bool is_client;
	bool reliable;
	bool echoed;	    /* the listener echoes each message with the same operation */
	bool uses_receives; /* each message consumes a receive */
	bool closing;
	uint32_t total_qp_count;
	uint32_t established_count;
	uint32_t quantum;    /* see test_config_get_quantum() */
	uint32_t send_depth; /* of one QP */
	uint32_t recv_depth;

	struct buffer source;
	struct buffer sink;
	uint64_t slot_count;
	uint64_t stride;
	uint64_t headroom;    /* bytes from the start of a slot to its message */
	uint64_t wire_stride; /* `stride` plus protection information */
	uint64_t wire_size;   /* `config.size` plus protection information */
	uint64_t recv_slot;
	uint64_t remote_addr;
	uint32_t remote_key;

	struct rdmanic_wr *wrs;	 /* `quantum` entries */
	uint64_t *post_times_ns; /* indexed by message % config.depth; 0 once retired */
	struct rdmanic_recv_wr recv_wrs[COMPLETION_BURST];
};

/* Creates the QPs. Call endpoint_destroy() after a failure too. */
[[nodiscard]] int endpoint_create(struct test_endpoint **endpoint, struct channel *channel,
				  const struct test_config *config, bool is_client);
void endpoint_destroy(struct test_endpoint *endpoint);

/*
 * Call once the QPs are connected. Creates the buffers, posts the receives, and writes the address
 * and rkey of the buffer that the peer may access to `addr_and_key`.
 */
[[nodiscard]] int endpoint_prepare_buffers(struct test_endpoint *endpoint,
					   uint64_t addr_and_key[2]);

/* Builds `wrs` from the peer's buffer address and rkey. */
void endpoint_set_target(struct test_endpoint *endpoint, const uint64_t addr_and_key[2]);

/* Reposts the `count` receives that completed in `wcs`. `count` is at most COMPLETION_BURST. */
[[nodiscard]] int endpoint_repost_receives(struct test_endpoint *endpoint,
					   const struct rdmanic_wc *wcs, unsigned int count);

/* Sets the error message for a failed completion, and returns a negative errno. */
[[nodiscard]] int endpoint_set_wc_error(struct test_endpoint *endpoint,
					const struct rdmanic_wc *wc);

/* Returns the message number of a receive completion. Call it once per completion, in order. */
uint64_t endpoint_get_message_number(struct test_endpoint *endpoint, const struct rdmanic_wc *wc);

static inline bool endpoint_is_atomic(const struct test_endpoint *endpoint)
{
	return endpoint->op == RDMANIC_OP_FETCH_ADD || endpoint->op == RDMANIC_OP_CMP_SWAP;
}

/* True for READ and atomics, whose data arrives in the response. */
static inline bool endpoint_is_rd_atomic(const struct test_endpoint *endpoint)
{
	return endpoint->op == RDMANIC_OP_READ || endpoint_is_atomic(endpoint);
}

static inline uint64_t endpoint_get_offset(const struct test_endpoint *endpoint, uint64_t slot)
{
	return slot * endpoint->stride + endpoint->headroom;
}

static inline uint64_t endpoint_get_wire_offset(const struct test_endpoint *endpoint, uint64_t slot)
{
	return slot * endpoint->wire_stride + endpoint->headroom;
}

static inline uint8_t *endpoint_get_message(const struct test_endpoint *endpoint,
					    const struct buffer *buffer, uint64_t message)
{
	return buffer->memory + endpoint_get_offset(endpoint, message % endpoint->slot_count);
}

/* With --data fresh, the sender calls this before it posts `message`. */
static inline void endpoint_write_payload(const struct test_endpoint *endpoint, uint64_t message)
{
	memset(endpoint_get_message(endpoint, &endpoint->source, message), (uint8_t)message,
	       endpoint->config.size);
}

/* `message` may also be a slot index. */
static inline void endpoint_read_payload(struct test_endpoint *endpoint, uint64_t message)
{
	endpoint->checksum += pattern_read_bytes(
		endpoint_get_message(endpoint, &endpoint->sink, message), endpoint->config.size);
}

/*
 * The value of a message's last byte, which the receiver of a WRITE polls. It is never 0, and
 * differs from the tag of the previous message in the slot.
 */
static inline uint8_t endpoint_get_tag(const struct test_endpoint *endpoint, uint64_t message)
{
	return (uint8_t)(message / endpoint->slot_count % UINT8_MAX + 1);
}

/* With --verify: the value of the target word before atomic number `message` executes. */
uint64_t verify_get_atomic_initial_value(const struct test_endpoint *endpoint, uint64_t message);

/* Sets the local and remote addresses of `wr`, and its immediate data, for `message` in `slot`. */
static inline void endpoint_set_wr_address(const struct test_endpoint *endpoint,
					   struct rdmanic_wr *wr, const struct test_qp *test_qp,
					   uint64_t message, uint64_t slot)
{
	uint64_t offset = endpoint_get_wire_offset(endpoint, slot);

	wr->sge.addr =
		(endpoint_is_rd_atomic(endpoint) ? endpoint->sink.addr : endpoint->source.addr) +
		offset;
	wr->imm = htole32((uint32_t)message);
	if (endpoint->ah)
		wr->ud.qpn = test_qp->remote_qpn;
	else
		wr->remote.addr = endpoint->remote_addr + offset;
	if (unlikely(endpoint->config.verify) && endpoint->op == RDMANIC_OP_CMP_SWAP) {
		wr->remote.compare = verify_get_atomic_initial_value(endpoint, message);
		wr->remote.operand = wr->remote.compare + ATOMIC_ADDEND;
	}
}

/*
 * verify.c. With --verify, a run consists of batches of at most `slot_count` messages, from `first`
 * up to but excluding `limit`. Both endpoints fill their source buffers before a batch. Messages
 * that consume a receive are checked on completion, and the others after the batch.
 */
void verify_fill_batch(struct test_endpoint *endpoint, uint64_t first);
[[nodiscard]] int verify_check_batch(struct test_endpoint *endpoint, uint64_t first,
				     uint64_t limit);
[[nodiscard]] int verify_check_receive(struct test_endpoint *endpoint, const struct rdmanic_wc *wc,
				       uint64_t message);

/*
 * The client's loops. Each posts until message `limit` or the deadline, then waits until no message
 * is in flight.
 */
[[nodiscard]] int bandwidth_run_client(struct test_endpoint *endpoint, uint64_t limit);
[[nodiscard]] int latency_run_closed_loop(struct test_endpoint *endpoint, uint64_t limit);
[[nodiscard]] int latency_run_open_loop(struct test_endpoint *endpoint, uint64_t limit);

/* The listener's counterparts. Each polls the lane once. */
[[nodiscard]] int bandwidth_poll_server(struct test_endpoint *endpoint);
[[nodiscard]] int latency_poll_server(struct test_endpoint *endpoint);
