/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Maps any number of lanes to the Ethernet port's queues. Queue 0 is shared: a lane locks one
 * direction for one poll, and retries at its next poll if the trylock fails. A lane therefore never
 * depends on one that sleeps or has closed. Each other queue is dedicated to one lane.
 */
#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "capture.h"
#include "error.h"
#include "ether_private.h"
#include "fork.h"

constexpr uint64_t PERIODIC_INTERVAL_NS = NS_PER_MS;
constexpr uint64_t ROUTE_REFRESH_NS = NS_PER_S; /* interval at which routes are resolved again */
/*
 * A limit, since another lane's poll can disarm the shared queue and that lane can then stop
 * polling.
 */
constexpr uint64_t SHARED_SLEEP_NS = 10 * NS_PER_MS;
constexpr uint64_t BUSY_SLEEP_NS = 50 * NS_PER_US;

constexpr uint32_t SHARED_POLL_PERIOD = 8; /* for lanes that have a dedicated queue */

/* Acquire and release order the ring accesses of successive owners. */
static bool ether_trylock_queue(struct queue_trylock *lock, const void *owner)
{
	const void *expected = nullptr;

	return !load_relaxed(&lock->owner) &&
	       __atomic_compare_exchange_n(&lock->owner, &expected, owner, false, __ATOMIC_ACQUIRE,
					   __ATOMIC_RELAXED);
}

static void ether_unlock_queue(struct queue_trylock *lock)
{
	store_release(&lock->owner, nullptr);
}

static bool ether_trylock_rx(struct ether_queue *queue)
{
	if (!queue->holds_rx_lock)
		queue->holds_rx_lock = ether_trylock_queue(&queue->port->rx_lock, queue);
	return queue->holds_rx_lock;
}

static void ether_unlock_rx(struct ether_queue *queue)
{
	if (queue->holds_rx_lock)
		ether_unlock_queue(&queue->port->rx_lock);
	queue->holds_rx_lock = false;
}

static bool ether_trylock_tx(struct ether_queue *queue)
{
	if (!queue->dedicated.queue && !queue->holds_tx_lock)
		queue->holds_tx_lock = ether_trylock_queue(&queue->port->tx_lock, queue);
	return queue->dedicated.queue || queue->holds_tx_lock;
}

static uint16_t ether_begin_tx(struct ether_queue *queue, uint16_t n)
{
	return ether_trylock_tx(queue)
		       ? queue->tx_queue->ops->reserve(queue->tx_queue, queue->reserved, n)
		       : 0;
}

static void ether_end_tx(struct ether_queue *queue, uint16_t n)
{
	if (n && capture_is_enabled(queue->shm))
		capture_frames(queue->shm, queue->reserved, n);
	if (n)
		queue->tx_queue->ops->transmit(queue->tx_queue, queue->reserved, n);
	if (queue->holds_tx_lock)
		ether_unlock_queue(&queue->port->tx_lock);
	queue->holds_tx_lock = false;
}

static void ether_copy_frame(struct frame *dst, const uint8_t *data, uint32_t len)
{
	memcpy(dst->data, data, len);
	dst->len = ether_pad_frame(dst->data, len);
}

struct control_frame *ether_alloc_ctrl_frame(struct ether_queue *queue)
{
	if (queue->ctrl_txq_count == CTRL_TXQ_FRAMES) {
		counter_inc(queue->counters, COUNTER_DROP_CONTROL_BUSY);
		return nullptr;
	}
	return memset(&queue->ctrl_txq[queue->ctrl_txq_count++], 0, sizeof(struct control_frame));
}

static void ether_flush_ctrl_txq(struct ether_queue *queue)
{
	uint16_t n = ether_begin_tx(queue, (uint16_t)queue->ctrl_txq_count);

	for (uint16_t i = 0; i < n; i++)
		ether_copy_frame(&queue->reserved[i], queue->ctrl_txq[i].data,
				 queue->ctrl_txq[i].len);
	ether_end_tx(queue, n);
	queue->ctrl_txq_count -= n;
	memmove(queue->ctrl_txq, queue->ctrl_txq + n,
		queue->ctrl_txq_count * sizeof(queue->ctrl_txq[0]));
}

uint8_t *ether_reserve_frame(struct ether_queue *queue)
{
	if (ether_begin_tx(queue, 1))
		return queue->reserved[0].data;
	ether_end_tx(queue, 0);
	counter_inc(queue->counters, COUNTER_DROP_CONTROL_BUSY);
	return nullptr;
}

void ether_send_reserved_frame(struct ether_queue *queue, const uint8_t *end)
{
	struct frame *frame = &queue->reserved[0];

	frame->len = ether_pad_frame(frame->data, (uint32_t)(end - frame->data));
	ether_end_tx(queue, 1);
}

static void ether_forward_counters(struct lower_queue *lower, struct counters *counters)
{
	for (int i = 0; i < COUNTER_COUNT; i++) {
		uint64_t value = load_relaxed(&lower->counters.value[i]);

		if (value != lower->reported.value[i])
			counter_add(counters, i, value - lower->reported.value[i]);
		lower->reported.value[i] = value;
	}
}

static void ether_collect_counters(struct ether_queue *queue)
{
	if (queue->dedicated.queue)
		ether_forward_counters(&queue->dedicated, queue->counters);
	if (ether_trylock_rx(queue))
		ether_forward_counters(&queue->port->shared, queue->counters);
	ether_unlock_rx(queue);
}

static void ether_run_periodic(struct ether_queue *queue, uint64_t now_ns)
{
	struct ether_port *port = queue->port;

	queue->next_periodic_ns = now_ns + PERIODIC_INTERVAL_NS;
	if (now_ns >= queue->next_refresh_ns) {
		queue->next_refresh_ns = now_ns + ROUTE_REFRESH_NS;
		queue->base.route_epoch++;
	}
	if (load_relaxed(&port->must_announce) &&
	    __atomic_exchange_n(&port->must_announce, false, __ATOMIC_RELAXED)) {
		discovery_announce_addresses(queue);
		groups_schedule_reports(port);
	}
	groups_send_reports(queue);
	ether_collect_counters(queue);
}

static uint16_t ether_receive_frames(struct ether_queue *queue, struct frame *frames, uint16_t n,
				     uint64_t now_ns)
{
	struct port_queue *shared = queue->port->shared.queue;
	struct port_queue *dedicated = queue->dedicated.queue;
	uint16_t count = 0;

	if ((!dedicated || queue->poll_count++ % SHARED_POLL_PERIOD == 0) &&
	    ether_trylock_rx(queue))
		count = shared->ops->receive(shared, frames, n, now_ns);
	if (count)
		return count;
	ether_unlock_rx(queue);
	return dedicated ? dedicated->ops->receive(dedicated, frames, n, now_ns) : 0;
}

static uint16_t ether_queue_receive(struct port_queue *base, struct frame *frames, uint16_t n,
				    uint64_t now_ns)
{
	struct ether_queue *queue = to_ether_queue(base);
	uint64_t generation;
	uint16_t count;

	if (unlikely(now_ns >= queue->next_periodic_ns))
		ether_run_periodic(queue, now_ns);
	count = ether_receive_frames(queue, frames, n, now_ns);
	if (count && capture_is_enabled(queue->shm))
		capture_frames(queue->shm, frames, count);
	if (count)
		count = ether_decapsulate(queue, frames, count, now_ns);
	if (unlikely(queue->ctrl_txq_count))
		ether_flush_ctrl_txq(queue);
	generation = load_acquire(&queue->port->neighbours.generation);
	if (unlikely(generation != queue->seen_generation)) {
		queue->seen_generation = generation;
		base->route_epoch++;
	}
	return count;
}

static uint16_t ether_queue_reserve(struct port_queue *base, struct frame *frames, uint16_t n)
{
	struct ether_queue *queue = to_ether_queue(base);
	uint16_t count = ether_begin_tx(queue, n);

	for (uint16_t i = 0; i < count; i++)
		frames[i].data = queue->reserved[i].data + queue->headroom;
	return count;
}

static void ether_queue_transmit(struct port_queue *base, const struct frame *frames, uint16_t n)
{
	struct ether_queue *queue = to_ether_queue(base);

	ether_encapsulate(queue, frames, n);
	ether_end_tx(queue, n);
}

static void ether_queue_release(struct port_queue *base)
{
	struct ether_queue *queue = to_ether_queue(base);

	ether_unlock_rx(queue);
	if (unlikely(queue->ctrl_txq_count))
		ether_flush_ctrl_txq(queue);
	if (unlikely(load_relaxed(&queue->tx_queue->has_backlog)) && ether_trylock_tx(queue))
		queue->tx_queue->ops->flush(queue->tx_queue);
	ether_end_tx(queue, 0);
}

static uint64_t ether_queue_arm(struct port_queue *base, uint64_t now_ns)
{
	struct ether_queue *queue = to_ether_queue(base);
	struct ether_port *port = queue->port;
	struct port_queue *dedicated = queue->dedicated.queue;
	uint64_t sleep_ns = BUSY_SLEEP_NS;

	if (ether_trylock_rx(queue))
		sleep_ns = port->shared.queue->ops->arm(port->shared.queue, now_ns);
	ether_queue_release(base);
	queue->poll_count = 0;
	if (dedicated)
		sleep_ns = RTE_MIN(sleep_ns, dedicated->ops->arm(dedicated, now_ns));
	if (load_relaxed(&port->lane_count) > 1)
		sleep_ns = RTE_MIN(sleep_ns, SHARED_SLEEP_NS);
	if (queue->ctrl_txq_count || load_relaxed(&queue->tx_queue->has_backlog) ||
	    load_relaxed(&port->must_announce) || load_relaxed(&port->pending_report_count))
		sleep_ns = RTE_MIN(sleep_ns, PERIODIC_INTERVAL_NS);
	return sleep_ns;
}

static void ether_queue_close(struct port_queue *base)
{
	struct ether_queue *queue = to_ether_queue(base);
	struct ether_port *port = queue->port;

	ether_queue_release(base);
	ether_collect_counters(queue);
	if (queue->dedicated.queue) {
		fork_close_fd(&base->fd);
		queue->dedicated.queue->ops->close(queue->dedicated.queue);
		port->open_queue_count--;
	}
	store_relaxed(&port->lane_count, port->lane_count - 1);
	free(queue);
}

static const struct port_queue_ops queue_ops = {
	.receive = ether_queue_receive,
	.reserve = ether_queue_reserve,
	.transmit = ether_queue_transmit,
	.release = ether_queue_release,
	.arm = ether_queue_arm,
	.resolve = ether_resolve,
	.join = groups_update_membership,
	.close = ether_queue_close,
};

static int ether_open_lower_queue(struct ether_port *port, struct lower_queue *lower, uint8_t slot)
{
	const struct port_queue_config config = { .slot = slot, .counters = &lower->counters };
	struct port_queue *opened;
	int ret = port->lower->ops->queue_open(port->lower, &config, &opened);

	if (ret < 0)
		return ret;
	store_release(&lower->queue, opened); /* publishes the queue to ether_port_send() */
	port->open_queue_count++;
	return 0;
}

static int ether_create_epoll_set(struct ether_queue *queue)
{
	const int fds[] = { queue->dedicated.queue->fd, queue->port->shared.queue->fd };
	struct epoll_event event = { .events = EPOLLIN };

	if (FORK_OPEN_FD(&queue->base.fd, epoll_create1(EPOLL_CLOEXEC)) < 0)
		return set_error(errno, "%s: epoll_create1() failed for a lane: %m",
				 queue->port->base.name);
	for (size_t i = 0; i < RTE_DIM(fds); i++) {
		if (fds[i] >= 0 && epoll_ctl(queue->base.fd, EPOLL_CTL_ADD, fds[i], &event) < 0)
			return set_error(errno,
					 "%s: epoll_ctl() failed to add a queue's descriptor: %m",
					 queue->port->base.name);
	}
	return 0;
}

int ether_queue_open(struct port *base, const struct port_queue_config *config,
		     struct port_queue **out)
{
	struct ether_port *port = to_ether_port(base);
	struct ether_queue *queue = calloc(1, sizeof(*queue));
	int ret = 0;

	if (!queue)
		return set_error_no_memory("a lane");
	if (!port->shared.queue)
		ret = ether_open_lower_queue(port, &port->shared, config->slot);
	else if (port->lane_count && port->open_queue_count < port->lower->queue_count)
		ether_open_lower_queue(port, &queue->dedicated,
				       config->slot); /* on failure, it shares */
	if (ret < 0) {
		free(queue);
		return ret;
	}
	queue->port = port;
	queue->counters = config->counters;
	queue->shm = config->shm;
	queue->tx_queue = queue->dedicated.queue ? queue->dedicated.queue : port->shared.queue;
	queue->headroom = RTE_ETHER_HDR_LEN + IPV4_HEADER_LEN + UDP_HEADER_LEN;
	queue->base = (struct port_queue){ .ops = &queue_ops,
					   .fd = queue->tx_queue->fd,
					   .route_epoch = 1 };
	store_relaxed(&port->lane_count, port->lane_count + 1);
	if (queue->dedicated.queue)
		ret = ether_create_epoll_set(queue);
	if (ret < 0)
		ether_queue_close(&queue->base);
	else
		*out = &queue->base;
	return ret;
}

uint16_t ether_port_send(struct port *packet, const struct frame *frames, uint16_t n)
{
	struct ether_port *port = to_ether_port(packet);
	struct port_queue *out = load_acquire(&port->shared.queue);
	struct frame reserved[PORT_BURST];
	uint16_t count = 0;

	if (!out || !ether_trylock_queue(&port->tx_lock, port))
		return 0;
	n = out->ops->reserve(out, reserved, RTE_MIN(n, PORT_BURST));
	for (; count < n && frames[count].len >= RTE_ETHER_HDR_LEN &&
	       frames[count].len <= packet->mtu + ETHER_HEADER_MAX;
	     count++)
		ether_copy_frame(&reserved[count], frames[count].data, frames[count].len);
	if (count)
		out->ops->transmit(out, reserved, count);
	ether_unlock_queue(&port->tx_lock);
	return count;
}
