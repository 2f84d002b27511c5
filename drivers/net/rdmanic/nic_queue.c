/* SPDX-License-Identifier: BSD-3-Clause */
/* Opening and closing queues. Every queue that can receive frames is polled. */
#include "error.h"
#include "nic.h"

constexpr uint32_t TX_COMPLETE_TIMEOUT_MS = 100;
constexpr uint32_t POLL_INTERVAL_US = 500; /* the longest sleep of a lane that has no interrupt */

int nic_queue_alloc_buffers(struct nic_queue *queue)
{
	struct nic *nic = queue->nic;
	size_t rx_bytes = (size_t)queue->rx.size * nic->buffer_bytes;
	size_t tx_bytes = (size_t)queue->tx.size * nic->buffer_bytes;
	struct dma buffers;
	int ret;

	if (queue->rx.buffers.addr)
		return 0;
	ret = vfio_dma_alloc(&nic->vfio, rx_bytes + tx_bytes, &buffers);
	if (ret < 0)
		return ret;
	queue->rx.buffers = dma_slice(buffers, 0, rx_bytes);
	queue->tx.buffers = dma_slice(buffers, rx_bytes, tx_bytes);
	nic->generation->ring->refill_rx(queue);
	return 0;
}

/* virtio enables only queues 0 to N - 1, so a closed queue below an open one still receives frames,
 * which queue 0 drains. */
static int nic_update_rss(struct nic *nic)
{
	uint16_t count = nic->port.queue_count;
	uint64_t open_mask = 0;

	if (count == 1)
		return 0;
	while (count > 1 && !nic->queues[count - 1].open)
		count--;
	for (uint16_t i = 1; i < count; i++)
		open_mask |= (uint64_t)nic->queues[i].open << i;
	rx_drain_update(&nic->drain, count, open_mask);
	return nic->model->ops->configure_rss(nic, count);
}

static uint16_t nic_queue_receive_by_index(struct port_queue *first, uint16_t index,
					   struct frame *frames, uint16_t n, uint64_t now_ns)
{
	struct nic *nic = to_nic_queue(first)->nic;

	return nic->generation->ring->ops.receive(&nic->queues[index].port, frames, n, now_ns);
}

static uint16_t nic_queue_receive_draining(struct port_queue *first, struct frame *frames,
					   uint16_t n, uint64_t now_ns)
{
	return rx_drain_receive(&to_nic_queue(first)->nic->drain, nic_queue_receive_by_index, first,
				frames, n, now_ns);
}

static uint64_t nic_queue_arm_draining(struct port_queue *first, uint64_t now_ns)
{
	const struct nic *nic = to_nic_queue(first)->nic;
	uint64_t sleep_ns = nic->generation->ring->ops.arm(first, now_ns);

	return rx_drain_is_active(&nic->drain) ? RTE_MIN(sleep_ns, POLL_INTERVAL_US * NS_PER_US)
					       : sleep_ns;
}

void nic_queue_enable_drain(struct nic *nic)
{
	nic->draining_ops = nic->generation->ring->ops;
	nic->draining_ops.receive = nic_queue_receive_draining;
	nic->draining_ops.arm = nic_queue_arm_draining;
	nic->queues[0].port.ops = &nic->draining_ops;
}

int nic_queue_open(struct port *port, const struct port_queue_config *config,
		   struct port_queue **opened)
{
	struct nic *nic = to_nic(port);

	for (uint16_t i = 0; i < port->queue_count; i++) {
		struct nic_queue *queue = &nic->queues[i];
		int ret;

		if (!rx_drain_trylock(&nic->drain, i))
			continue;
		queue->open = true;
		ret = nic_queue_alloc_buffers(queue);
		if (ret == 0)
			ret = nic_update_rss(nic);
		if (ret < 0) {
			queue->open = false;
			rx_drain_unlock(&nic->drain, i);
			return ret;
		}
		*opened = &queue->port;
		return 0;
	}
	return set_error(EBUSY, "all %u queues of %s are in use", port->queue_count,
			 nic->pci.address);
}

void nic_queue_close(struct port_queue *port_queue)
{
	struct nic_queue *queue = to_nic_queue(port_queue);
	struct poll_timeout timeout = poll_timeout_start(TX_COMPLETE_TIMEOUT_MS);

	if (!vfio_is_owner_process(&queue->nic->vfio))
		return;
	/* The last frames are often a DREQ, without which the peer waits for a timeout. */
	while (!queue->nic->generation->ring->is_tx_complete(queue) && poll_timeout_sleep(&timeout))
		;
	queue->open = false;
	if (!queue->index)
		rx_drain_release(&queue->nic->drain);
	rx_drain_unlock(&queue->nic->drain, queue->index);
	nic_update_rss(queue->nic);
}

uint64_t nic_queue_rearm(struct nic_queue *queue)
{
	if (queue->port.fd < 0)
		return POLL_INTERVAL_US * NS_PER_US;
	vfio_rearm_interrupt(&queue->nic->vfio, queue->index);
	return TIMEOUT_INFINITE;
}
