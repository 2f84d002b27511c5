/* SPDX-License-Identifier: BSD-3-Clause */
/* The rings of Intel's gigabit NICs. Legacy and extended descriptors differ only in the tables. */
#include <rte_prefetch.h>

#include "e1000.h"

/* Descriptors for each write of the receive tail, and for each transmit report. */
constexpr int DESCRIPTOR_BATCH = 32;

static void e1000_write_tail(const struct ring *ring)
{
	rte_io_wmb(); /* descriptor stores before the tail register write */
	rte_write32_relaxed(rte_cpu_to_le_32(ring->next_to_use & (ring->size - 1)), ring->doorbell);
}

/* One descriptor stays unused, since the NIC treats head == tail as an empty ring. */
static uint16_t e1000_ring_free_count(const struct ring *ring)
{
	return (uint16_t)(ring->size - 1 - (uint16_t)(ring->next_to_use - ring->next_to_clean));
}

static void e1000_refill_rx(struct nic_queue *queue)
{
	struct ring *rx = &queue->rx;

	for (uint16_t free_count = e1000_ring_free_count(rx); free_count;
	     free_count--, rx->next_to_use++) {
		volatile struct descriptor *descriptor = ring_get_descriptor(rx, rx->next_to_use);

		/* An extended write-back has overwritten the address. */
		descriptor->address = rte_cpu_to_le_64(ring_get_buffer(rx, rx->next_to_use).iova);
		descriptor->word = 0;
	}
	e1000_write_tail(rx);
}

/* The next received descriptor's second word, or 0. */
static uint64_t e1000_peek_rx_descriptor(const struct nic_queue *queue,
					 const struct nic_tables *tables)
{
	const struct ring *rx = &queue->rx;
	uint64_t word = descriptor_get_word(ring_get_descriptor(rx, rx->next_to_clean));

	/* A descriptor that has not been reposted still has RXD_DONE set from its previous use. */
	return (word & tables->mask[RXD_DONE]) && rx->next_to_clean != rx->next_to_use ? word : 0;
}

static __rte_noinline void e1000_drop_rx_buffer(struct nic_queue *queue, bool ends_frame)
{
	if (ends_frame)
		nic_queue_add_statistic(
			queue, queue->e1000.in_long_frame ? PORT_RX_OVERSIZE : PORT_RX_DAMAGED, 1);
	queue->e1000.in_long_frame = !ends_frame;
}

static uint16_t e1000_recv_frames(struct port_queue *port_queue, struct frame *frames, uint16_t n,
				  uint64_t now_ns)
{
	struct nic_queue *queue = to_nic_queue(port_queue);
	const struct nic_tables *tables = &queue->nic->tables;
	struct ring *rx = &queue->rx;
	uint16_t count = 0;
	uint64_t bytes = 0;
	uint64_t word;

	if (e1000_ring_free_count(rx) >= DESCRIPTOR_BATCH)
		e1000_refill_rx(queue);
	while (count < n && (word = e1000_peek_rx_descriptor(queue, tables))) {
		struct dma buffer = ring_get_buffer(rx, rx->next_to_clean++);
		uint32_t len = (uint32_t)nic_field_get(tables, RXD_LENGTH, word);
		bool ends_frame = word & tables->mask[RXD_END_OF_FRAME];

		if (unlikely(!ends_frame || queue->e1000.in_long_frame ||
			     (word & tables->mask[RXD_FRAME_ERRORS]) || len > buffer.len)) {
			e1000_drop_rx_buffer(queue, ends_frame);
			continue;
		}
		rte_prefetch0(buffer.addr);
		frames[count].data = buffer.addr;
		frames[count++].len = len;
		bytes += len;
	}
	if (count) {
		rte_io_rmb(); /* descriptor loads before the caller's loads of frame data */
		nic_queue_add_statistic(queue, PORT_RX_FRAMES, count);
		nic_queue_add_statistic(queue, PORT_RX_BYTES, bytes);
	}
	return count;
}

static uint16_t e1000_reserve_tx(struct port_queue *port_queue, struct frame *frames, uint16_t n)
{
	struct ring *tx = &to_nic_queue(port_queue)->tx;

	while (e1000_ring_free_count(tx) < n &&
	       (uint16_t)(tx->next_to_use - tx->next_to_clean) >= DESCRIPTOR_BATCH &&
	       (descriptor_get_word(
			ring_get_descriptor(tx, tx->next_to_clean + DESCRIPTOR_BATCH - 1)) &
		TXD_DONE))
		tx->next_to_clean += DESCRIPTOR_BATCH;
	n = RTE_MIN(n, e1000_ring_free_count(tx));
	for (uint16_t i = 0; i < n; i++)
		frames[i].data = ring_get_buffer(tx, tx->next_to_use + i).addr;
	return n;
}

static void e1000_xmit_frames(struct port_queue *port_queue, const struct frame *frames, uint16_t n)
{
	struct nic_queue *queue = to_nic_queue(port_queue);
	struct ring *tx = &queue->tx;
	uint64_t bytes = 0;

	if (!n)
		return;
	for (uint16_t i = 0; i < n; i++, tx->next_to_use++) {
		volatile struct descriptor *descriptor = ring_get_descriptor(tx, tx->next_to_use);
		uint64_t report =
			tx->next_to_use % DESCRIPTOR_BATCH == DESCRIPTOR_BATCH - 1 ? TXD_REPORT : 0;
		struct dma buffer = ring_get_buffer(tx, tx->next_to_use);
		uint32_t len = frames[i].len;

		if (unlikely(queue->e1000.shift_frame_ends) && !((len - 1) & 4)) {
			memmove(buffer.addr + 4, buffer.addr, len);
			buffer.iova += 4;
		}
		descriptor->address = rte_cpu_to_le_64(buffer.iova);
		descriptor->word =
			rte_cpu_to_le_64(len | TXD_END_OF_FRAME | TXD_APPEND_FCS | report);
		bytes += len;
	}
	e1000_write_tail(tx);
	nic_queue_add_statistic(queue, PORT_TX_FRAMES, n);
	nic_queue_add_statistic(queue, PORT_TX_BYTES, bytes);
}

static uint64_t e1000_arm_rx_interrupt(struct port_queue *port_queue, uint64_t now_ns)
{
	struct nic_queue *queue = to_nic_queue(port_queue);
	const struct nic_tables *tables = &queue->nic->tables;
	const struct e1000_nic *hw = to_e1000_nic(queue->nic);
	uint64_t cause = nic_field_prep(tables, ICR_RX_QUEUES, BIT(queue->index));
	uint64_t sleep_ns;

	/* If dropped frames consumed every descriptor, no further frame could raise an interrupt.
	 */
	if (e1000_peek_rx_descriptor(queue, tables) ||
	    queue->rx.next_to_clean == queue->rx.next_to_use)
		return 0;
	/* Reading ICR clears every cause, so with several queues only this queue's bit is cleared,
	 * by a write. */
	if (tables->reg[REG_IVAR])
		e1000_write_reg(hw, REG_ICR, cause);
	else
		e1000_read_reg(hw, REG_ICR);
	sleep_ns = nic_queue_rearm(queue);
	e1000_write_reg(hw, REG_IMS, cause);
	/* The read flushes those writes, and its completion is ordered after the write-back of any
	 * descriptor whose cause they cleared. */
	e1000_read_reg(hw, REG_STATUS);
	return e1000_peek_rx_descriptor(queue, tables) ? 0 : sleep_ns;
}

static bool e1000_is_tx_complete(struct nic_queue *queue)
{
	const struct e1000_nic *hw = to_e1000_nic(queue->nic);

	return e1000_read_reg(hw, REG_TX_RING + queue->index * QUEUE_STRIDE + RING_HEAD) ==
	       (queue->tx.next_to_use & (queue->tx.size - 1U));
}

const struct ring_format e1000_ring_format = {
	.ops = { .receive = e1000_recv_frames,
		 .reserve = e1000_reserve_tx,
		 .transmit = e1000_xmit_frames,
		 .arm = e1000_arm_rx_interrupt,
		 .close = nic_queue_close },
	.refill_rx = e1000_refill_rx,
	.is_tx_complete = e1000_is_tx_complete,
};
