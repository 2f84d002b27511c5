/* SPDX-License-Identifier: BSD-3-Clause */
/* An Rx and Tx queue pair of a DPDK port. The two directions may run on different threads. */
#include <stdlib.h>

#include <rte_flow.h>

#include "cancel.h"
#include "eal.h"
#include "error.h"
#include "ethdev.h"

/* Few PMDs have Rx interrupts, so a sleeping lane polls. The interval grows with the idle time. */
constexpr uint64_t POLL_INTERVAL_MIN_NS = 10 * NS_PER_US;
constexpr uint64_t POLL_INTERVAL_MAX_NS = 2 * NS_PER_MS;

constexpr uint64_t IDLE_TIME_DIVISOR = 8;

struct ethdev_queue {
	struct port_queue base;
	struct ethdev_port *port;
	struct counters *counters;
	struct rte_flow *flow_rules[2]; /* by IP family */
	uint16_t index;

	uint16_t rx_mbuf_count __rte_cache_aligned;
	bool holds_rx_lock; /* from its first successful rx_drain_trylock() until it is closed */
	uint64_t last_frame_ns;
	struct rte_mbuf *rx_mbufs[PORT_BURST]; /* the last Rx burst, which the lane is reading */

	uint16_t cached_count __rte_cache_aligned;
	uint16_t backlog_count;
	struct rte_mbuf *mbuf_cache[PORT_BURST];
	struct rte_mbuf *backlog[PORT_BURST]; /* not yet accepted by rte_eth_tx_burst() */
};

static struct ethdev_queue *to_ethdev_queue(struct port_queue *queue)
{
	return container_of(queue, struct ethdev_queue, base);
}

static bool ethdev_begin_burst(const struct ethdev_port *port, int *cancel_state)
{
	if (ethdev_is_detached(port))
		return false;
	if (unlikely(rte_lcore_id() == LCORE_ID_ANY))
		eal_register_thread();
	if (port->intr_lock && pthread_rwlock_tryrdlock(port->intr_lock) != 0)
		return false;
	*cancel_state = port->is_virtual ? cancel_disable() : PTHREAD_CANCEL_ENABLE;
	return true;
}

static void ethdev_end_burst(const struct ethdev_port *port, int cancel_state)
{
	if (port->is_virtual)
		cancel_restore(&cancel_state);
	if (port->intr_lock)
		pthread_rwlock_unlock(port->intr_lock);
}

/* Stores the burst in `rx_mbufs`. */
static uint16_t ethdev_rx_burst(struct port_queue *base, uint16_t index, struct frame *unused,
				uint16_t n, uint64_t now_ns)
{
	struct ethdev_queue *queue = to_ethdev_queue(base);

	return rte_eth_rx_burst(queue->port->port_id, index, queue->rx_mbufs, n);
}

static uint16_t ethdev_poll_rx_queues(struct ethdev_queue *queue, uint16_t n, uint64_t now_ns)
{
	struct rx_drain *drain = &queue->port->drain;

	if (!queue->index)
		return rx_drain_receive(drain, ethdev_rx_burst, &queue->base, nullptr, n, now_ns);
	if (unlikely(!queue->holds_rx_lock))
		queue->holds_rx_lock = rx_drain_trylock(drain, queue->index);
	if (unlikely(!queue->holds_rx_lock))
		return 0;
	return ethdev_rx_burst(&queue->base, queue->index, nullptr, n, now_ns);
}

static uint16_t ethdev_receive(struct port_queue *base, struct frame *frames, uint16_t n,
			       uint64_t now_ns)
{
	struct ethdev_queue *queue = to_ethdev_queue(base);
	uint16_t count = 0;
	int cancel_state;

	if (!ethdev_begin_burst(queue->port, &cancel_state))
		return 0;
	if (queue->rx_mbuf_count)
		rte_pktmbuf_free_bulk(queue->rx_mbufs, queue->rx_mbuf_count);
	queue->rx_mbuf_count = ethdev_poll_rx_queues(queue, n, now_ns);
	ethdev_end_burst(queue->port, cancel_state);
	for (uint16_t i = 0; i < queue->rx_mbuf_count; i++) {
		struct rte_mbuf *mbuf = queue->rx_mbufs[i];

		/*
		 * Some NICs fill only part of each segment, so the first can hold the whole frame.
		 */
		if (unlikely(rte_pktmbuf_linearize(mbuf) < 0)) {
			counter_inc(queue->counters, COUNTER_DROP_TOO_LONG);
			continue;
		}
		frames[count].data = rte_pktmbuf_mtod(mbuf, uint8_t *);
		frames[count].len = mbuf->data_len;
		rte_prefetch0(frames[count++].data);
	}
	if (count)
		queue->last_frame_ns = now_ns;
	return count;
}

/* Returns true if the backlog is empty afterwards. */
static bool ethdev_send_backlog(struct ethdev_queue *queue)
{
	int cancel_state;
	uint16_t sent;

	if (!ethdev_begin_burst(queue->port, &cancel_state))
		return false;
	sent = rte_eth_tx_burst(queue->port->port_id, queue->index, queue->backlog,
				queue->backlog_count);
	ethdev_end_burst(queue->port, cancel_state);
	queue->backlog_count -= sent;
	if (unlikely(queue->backlog_count))
		memmove(queue->backlog, queue->backlog + sent,
			queue->backlog_count * sizeof(void *));
	return !queue->backlog_count;
}

static void ethdev_refill_mbufs(struct ethdev_queue *queue, uint16_t n)
{
	struct rte_mempool *pool = queue->port->pool;
	struct rte_mbuf **end = queue->mbuf_cache + queue->cached_count;

	if (likely(rte_pktmbuf_alloc_bulk(pool, end, n - queue->cached_count) == 0)) {
		queue->cached_count = n;
		return;
	}
	/* The Tx ring may still hold mbufs that it has sent. */
	rte_eth_tx_done_cleanup(queue->port->port_id, queue->index, 0);
	if (!queue->cached_count && rte_pktmbuf_alloc_bulk(pool, end, 1) == 0)
		queue->cached_count = 1;
	if (!queue->cached_count)
		counter_inc(queue->counters, COUNTER_MBUF_POOL_EMPTY);
}

static uint16_t ethdev_reserve(struct port_queue *base, struct frame *frames, uint16_t n)
{
	struct ethdev_queue *queue = to_ethdev_queue(base);

	if (ethdev_is_detached(queue->port) ||
	    (unlikely(queue->backlog_count) && !ethdev_send_backlog(queue)))
		return 0;
	if (queue->cached_count < n)
		ethdev_refill_mbufs(queue, n);
	n = RTE_MIN(n, queue->cached_count);
	for (uint16_t i = 0; i < n; i++)
		frames[i].data = rte_pktmbuf_mtod(queue->mbuf_cache[i], uint8_t *);
	return n;
}

static void ethdev_transmit(struct port_queue *base, const struct frame *frames, uint16_t n)
{
	struct ethdev_queue *queue = to_ethdev_queue(base);

	for (uint16_t i = 0; i < n; i++) {
		struct rte_mbuf *mbuf = queue->mbuf_cache[i];

		mbuf->pkt_len = mbuf->data_len = (uint16_t)frames[i].len;
		queue->backlog[queue->backlog_count++] = mbuf;
	}
	/* Move the last cached mbufs to the freed entries; their order is irrelevant. */
	for (uint16_t i = 0; i < n && n + i < queue->cached_count; i++)
		queue->mbuf_cache[i] = queue->mbuf_cache[queue->cached_count - 1 - i];
	queue->cached_count -= n;
	store_relaxed(&base->has_backlog, !ethdev_send_backlog(queue));
}

static void ethdev_flush(struct port_queue *base)
{
	struct ethdev_queue *queue = to_ethdev_queue(base);

	store_relaxed(&base->has_backlog, queue->backlog_count &&
						  !ethdev_is_detached(queue->port) &&
						  !ethdev_send_backlog(queue));
}

static uint64_t ethdev_arm(struct port_queue *base, uint64_t now_ns)
{
	const struct ethdev_queue *queue = to_ethdev_queue(base);
	uint64_t idle_ns = now_ns > queue->last_frame_ns ? now_ns - queue->last_frame_ns : 0;

	if (queue->rx_mbuf_count && !ethdev_is_detached(queue->port))
		return 0;
	return RTE_MIN(POLL_INTERVAL_MIN_NS + idle_ns / IDLE_TIME_DIVISOR, POLL_INTERVAL_MAX_NS);
}

static void ethdev_set_open_queues(struct ethdev_port *port, uint64_t open_mask)
{
	port->open_queue_mask = open_mask;
	rx_drain_update(&port->drain, port->rx_queue_count, open_mask);
}

static void ethdev_free_rules_and_mbufs(struct ethdev_queue *queue)
{
	struct rte_flow_error error;

	for (size_t i = 0; i < RTE_DIM(queue->flow_rules); i++) {
		if (queue->flow_rules[i])
			rte_flow_destroy(queue->port->port_id, queue->flow_rules[i], &error);
	}
	ethdev_flush(&queue->base);
	rte_pktmbuf_free_bulk(queue->rx_mbufs, queue->rx_mbuf_count);
	rte_pktmbuf_free_bulk(queue->mbuf_cache, queue->cached_count);
	rte_pktmbuf_free_bulk(queue->backlog, queue->backlog_count);
}

static void ethdev_queue_close(struct port_queue *base)
{
	struct ethdev_queue *queue = to_ethdev_queue(base);

	if (!ethdev_is_detached(queue->port))
		ethdev_free_rules_and_mbufs(queue);
	if (!queue->index)
		rx_drain_release(&queue->port->drain);
	if (queue->holds_rx_lock)
		rx_drain_unlock(&queue->port->drain, queue->index);
	ethdev_set_open_queues(queue->port, queue->port->open_queue_mask & ~BIT(queue->index));
	free(queue);
}

static const struct port_queue_ops queue_ops = {
	.receive = ethdev_receive,
	.reserve = ethdev_reserve,
	.transmit = ethdev_transmit,
	.flush = ethdev_flush,
	.arm = ethdev_arm,
	.close = ethdev_queue_close,
};

int ethdev_queue_open(struct port *base, const struct port_queue_config *config,
		      struct port_queue **out)
{
	struct ethdev_port *port = to_ethdev_port(base);
	struct ethdev_queue *queue;
	uint16_t index = 0;

	if (ethdev_is_detached(port))
		return set_error(ENODEV, "%s has been detached from DPDK", base->name);
	while (index < base->queue_count && (port->open_queue_mask & BIT(index)))
		index++;
	if (index == base->queue_count)
		return set_error(ENOSPC, "%s: all %u queues are in use", base->name, index);
	queue = aligned_alloc(RTE_CACHE_LINE_SIZE, sizeof(*queue));
	if (!queue)
		return set_error_no_memory("a queue");
	*queue = (struct ethdev_queue){
		.base = { .ops = &queue_ops, .fd = -1, .route_epoch = 1 },
		.port = port,
		.counters = config->counters,
		.index = index,
	};
	ethdev_set_open_queues(port, port->open_queue_mask | BIT(index));
	for (size_t is_v4 = 0; is_v4 < RTE_DIM(queue->flow_rules) && index; is_v4++)
		queue->flow_rules[is_v4] =
			ethdev_create_flow(port->port_id, is_v4, config->slot, index);
	*out = &queue->base;
	return 0;
}
