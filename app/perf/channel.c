/* SPDX-License-Identifier: BSD-3-Clause */
#include "channel.h"

#include <endian.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "clock.h"

constexpr uint64_t CLOSE_TIMEOUT_NS = 500 * NS_PER_MS;
constexpr uint64_t MAX_CHECK_INTERVAL_NS = 100 * NS_PER_MS;

static struct rdmanic_sge channel_make_sge(const struct channel *channel,
					   const struct message *message, size_t length)
{
	return (struct rdmanic_sge){ (uintptr_t)message, length, rdmanic_mr_key(channel->mr) };
}

static void channel_post_receive(struct channel *channel, uint64_t slot)
{
	const struct rdmanic_recv_wr wr = {
		.id = slot,
		.sge = channel_make_sge(channel, &channel->buffers.in[slot],
					sizeof(struct message)),
	};

	rdmanic_recv_burst(rdmanic_qp_rq(channel->qp), &wr, 1);
}

int channel_open(struct channel *channel, struct worker *worker)
{
	struct rdmanic_qp_config qp_config = {
		.pd = worker->pool->pd,
		.send_depth = 2 * CHANNEL_DEPTH,
		.recv_depth = CHANNEL_DEPTH,
		.signal_all = true,
	};
	int ret;

	*channel = (struct channel){ .worker = worker, .probe.op = RDMANIC_OP_READ };
	ret = rdmanic_mr_reg(qp_config.pd, &channel->buffers, sizeof(channel->buffers),
			     RDMANIC_ACCESS_LOCAL_WRITE | RDMANIC_ACCESS_REMOTE_READ, &channel->mr);
	if (ret == 0)
		ret = rdmanic_cq_create(worker->lane, 4 * CHANNEL_DEPTH, nullptr, &channel->cq);
	qp_config.send_cq = qp_config.recv_cq = channel->cq;
	if (ret == 0)
		ret = rdmanic_qp_create(worker->lane, &qp_config, &channel->qp);
	if (ret < 0)
		return propagate_rdmanic_error(ret);
	worker->side_qpn = rdmanic_qp_number(channel->qp);
	channel->probe.sge = channel_make_sge(channel, channel->buffers.in, 0);
	for (uint64_t slot = 0; slot < CHANNEL_DEPTH; slot++)
		channel_post_receive(channel, slot);
	return 0;
}

void channel_close(struct channel *channel)
{
	if (channel->conn)
		rdmanic_conn_destroy(channel->conn);
	if (channel->qp)
		rdmanic_qp_destroy(channel->qp);
	if (channel->cq)
		rdmanic_cq_destroy(channel->cq);
	if (channel->mr)
		rdmanic_mr_dereg(channel->mr);
	*channel = (struct channel){};
}

static int channel_handle_message(struct channel *channel, struct message *message, uint32_t length)
{
	uint64_t type = be64toh(message->type);

	memset((char *)message + length, 0, sizeof(*message) - length);
	if (type == MESSAGE_FAILED) {
		channel->connected = false;
		for (char *pos = message->text; pos < message->text + sizeof(message->text) && *pos;
		     pos++)
			if ((unsigned char)*pos < ' ')
				*pos = ' ';
		return set_error(EREMOTEIO, "the peer at %s failed: %.400s",
				 channel->peer_name.text, message->text);
	}
	if (type == MESSAGE_CLOSE)
		channel->connected = false;
	channel->rx_message.type = type;
	for (unsigned int i = 0; i < MESSAGE_WORDS; i++)
		channel->rx_message.words[i] = le64toh(message->words[i]);
	channel->has_message = true;
	return 0;
}

static int channel_poll_cq(struct channel *channel)
{
	struct rdmanic_wc wc;
	int ret = 0;

	while (ret == 0 && rdmanic_cq_burst(channel->cq, &wc, 1)) {
		if (wc.status == RDMANIC_WC_FLUSHED || (wc.status && !channel->connected))
			continue; /* a connection event reports the cause */
		if (wc.status) {
			channel->connected = false;
			return set_error(ECONNRESET, "lost the peer at %s: %s",
					 channel->peer_name.text,
					 rdmanic_wc_status_text(wc.status));
		}
		if (wc.op == RDMANIC_OP_SEND) {
			channel->completed_count++;
			continue;
		}
		channel->unresponsive_ns = 0;
		if (wc.op == RDMANIC_OP_READ) {
			channel->probing = false;
		} else {
			ret = channel_handle_message(channel, &channel->buffers.in[wc.id],
						     wc.length);
			channel_post_receive(channel, wc.id);
		}
	}
	return ret;
}

int channel_check_peer(struct channel *channel)
{
	const struct worker *worker = channel->worker;
	uint64_t timeout_ns = worker->pool->timeout_ns;
	int ret = channel_poll_cq(channel);

	if (ret < 0 || !channel->connected)
		return ret;
	/* The cap keeps a stall of this thread from counting toward the peer's timeout. */
	channel->unresponsive_ns +=
		RTE_MIN(worker->now_ns - channel->last_check_ns, MAX_CHECK_INTERVAL_NS);
	channel->last_check_ns = worker->now_ns;
	if (channel->unresponsive_ns > timeout_ns) {
		channel->connected = false;
		return set_error(ETIMEDOUT,
				 "lost the peer at %s: no response within --timeout %g s",
				 channel->peer_name.text, (double)timeout_ns / NS_PER_S);
	}
	if (!channel->probing && channel->unresponsive_ns > timeout_ns / 8)
		channel->probing = rdmanic_send_burst(channel->qp, &channel->probe, 1);
	return 0;
}

static struct message *channel_get_tx_slot(struct channel *channel)
{
	return &channel->buffers.out[channel->posted_count % CHANNEL_DEPTH];
}

static void channel_post_send(struct channel *channel, enum message_type type, size_t body_length)
{
	const struct rdmanic_wr wr = {
		.op = RDMANIC_OP_SEND,
		.sge = channel_make_sge(channel, channel_get_tx_slot(channel),
					sizeof(uint64_t) + body_length),
	};

	channel_get_tx_slot(channel)->type = htobe64(type);
	channel->posted_count += rdmanic_send_burst(channel->qp, &wr, 1);
}

int channel_send(struct channel *channel, enum message_type type, const void *words,
		 unsigned int count)
{
	/* One Tx slot is reserved for channel_send_close(). */
	while (channel->posted_count - channel->completed_count >= CHANNEL_DEPTH - 1) {
		int ret = worker_poll(channel->worker);

		if (ret == 0)
			ret = channel_poll_cq(channel);
		if (ret < 0)
			return ret;
	}
	for (unsigned int i = 0; i < count; i++)
		channel_get_tx_slot(channel)->words[i] = htole64(((const uint64_t *)words)[i]);
	channel_post_send(channel, type, count * sizeof(uint64_t));
	return 0;
}

int channel_receive(struct channel *channel)
{
	int ret = 0;

	while (ret == 0 && !channel->has_message) {
		ret = worker_poll(channel->worker);
		if (ret == 0)
			ret = channel_poll_cq(channel);
	}
	channel->has_message = false;
	return ret;
}

int channel_exchange(struct channel *channel, enum message_type type, const void *words,
		     unsigned int count)
{
	int ret = channel_send(channel, type, words, count);

	if (ret == 0)
		ret = channel_receive(channel);
	if (ret == 0 && channel->rx_message.type != type)
		return set_error(EPROTO,
				 "%s sent a response of type %" PRIu64 " to a request of type %u",
				 channel->peer_name.text, channel->rx_message.type, type);
	return ret;
}

void channel_send_close(struct channel *channel, int error)
{
	uint64_t deadline_ns = clock_get_ns() + CLOSE_TIMEOUT_NS;
	struct rdmanic_wc wc;

	if (!channel->connected)
		return;
	channel->connected = false;
	if (error) {
		snprintf(channel_get_tx_slot(channel)->text, sizeof(channel->rx_message.text), "%s",
			 error_get_message());
		channel_post_send(channel, MESSAGE_FAILED,
				  strlen(channel_get_tx_slot(channel)->text));
	} else {
		channel_post_send(channel, MESSAGE_CLOSE, 0);
	}
	while (channel->completed_count < channel->posted_count && clock_get_ns() < deadline_ns) {
		rdmanic_lane_wait(channel->worker->lane, NS_PER_MS);
		while (rdmanic_cq_burst(channel->cq, &wc, 1)) {
			if (wc.status)
				return;
			channel->completed_count += wc.op == RDMANIC_OP_SEND;
		}
	}
}
