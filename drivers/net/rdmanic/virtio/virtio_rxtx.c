/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Split and packed virtqueues. Each burst function is written once and compiled twice, with
 * `packed` a constant.
 */
#include <rte_io.h>
#include <rte_prefetch.h>

#include "virtio.h"

/* Suppresses notifications. The flag has this value in both areas of both ring formats. */
constexpr int VRING_NO_NOTIFY = 1;
/* A device interrupts after it uses a buffer, so the first burst may be received before its
 * interrupt. */
constexpr int BURSTS_WHILE_ARMED = 2;

static_assert(VRING_DRIVER_AREA + sizeof(struct split_driver_area) < VRING_DEVICE_AREA &&
		      VRING_DEVICE_AREA + sizeof(struct split_device_area) < VRING_COMMAND_AREA,
	      "a ring's areas do not overlap");

struct used_entry {
	uint32_t id;
	uint32_t len;
};

static volatile struct split_driver_area *vring_get_avail(const struct ring *ring)
{
	return (void *)(ring->memory.addr + VRING_DRIVER_AREA);
}

static volatile struct split_device_area *vring_get_used(const struct ring *ring)
{
	return (void *)(ring->memory.addr + VRING_DEVICE_AREA);
}

static volatile rte_le16_t *vring_get_flags(const struct ring *ring, size_t area, bool packed)
{
	size_t offset = packed ? offsetof(struct packed_event_area, flags) : 0;

	return (void *)(ring->memory.addr + area + offset);
}

static bool vring_is_packed(const struct nic *nic)
{
	return nic->tables.mask[VRING_AVAILABLE];
}

/* A packed ring's wrap counter starts at 1, and flips with each round. */
static bool vring_get_wrap_counter(const struct ring *ring, uint16_t counter)
{
	return !(counter & ring->size);
}

static __rte_always_inline void vring_write_packed_desc(const struct nic_tables *tables,
							const struct ring *ring, uint16_t counter,
							uint64_t iova, uint64_t word)
{
	volatile struct descriptor *descriptor = ring_get_descriptor(ring, counter);

	descriptor->address = rte_cpu_to_le_64(iova);
	rte_io_wmb(); /* the address store before the flags that make the descriptor available */
	descriptor->word = rte_cpu_to_le_64(
		word |
		tables->mask[vring_get_wrap_counter(ring, counter) ? VRING_AVAILABLE : VRING_USED]);
}

static __rte_always_inline void vring_write_split_desc(const struct ring *ring, uint16_t id,
						       uint64_t iova, uint64_t word)
{
	volatile struct descriptor *descriptor = ring_get_descriptor(ring, id);

	descriptor->address = rte_cpu_to_le_64(iova);
	descriptor->word = rte_cpu_to_le_64(word);
}

/* `word` has the length and flags. */
static __rte_always_inline void vring_add_buffer(const struct nic_tables *tables, struct ring *ring,
						 uint16_t id, uint64_t iova, uint64_t word,
						 bool packed)
{
	if (packed) {
		vring_write_packed_desc(tables, ring, ring->next_to_use, iova,
					word | nic_field_prep(tables, VRING_ID, id));
	} else {
		vring_write_split_desc(ring, id, iova, word);
		vring_get_avail(ring)->ids[ring->next_to_use & (ring->size - 1)] =
			rte_cpu_to_le_16(id);
	}
	ring->next_to_use++;
}

static __rte_always_inline void vring_kick(const struct ring *ring, bool packed)
{
	if (!packed) {
		rte_io_wmb(); /* descriptor stores before the available index store */
		vring_get_avail(ring)->index = rte_cpu_to_le_16(ring->next_to_use);
	}
	rte_smp_mb(); /* the stores above before the load of the device's flags, as in
			 virtqueue_kick_prepare_split() in Linux's virtio/virtio_ring.c */
	if (!(rte_le_to_cpu_16(*vring_get_flags(ring, VRING_DEVICE_AREA, packed)) &
	      VRING_NO_NOTIFY))
		rte_write16(rte_cpu_to_le_16(ring->number), ring->doorbell);
}

static __rte_always_inline bool vring_has_used(const struct nic_tables *tables,
					       const struct ring *ring, bool packed)
{
	uint64_t both = tables->mask[VRING_AVAILABLE] | tables->mask[VRING_USED];

	if (ring->next_to_clean == ring->next_to_use)
		return false;
	if (!packed)
		return rte_le_to_cpu_16(vring_get_used(ring)->index) != ring->next_to_clean;
	return (descriptor_get_word(ring_get_descriptor(ring, ring->next_to_clean)) & both) ==
	       (vring_get_wrap_counter(ring, ring->next_to_clean) ? both : 0);
}

static __rte_always_inline struct used_entry vring_pop_used(const struct nic_tables *tables,
							    struct ring *ring, bool packed)
{
	uint16_t slot = ring->next_to_clean++ & (ring->size - 1);
	uint64_t word;

	rte_io_rmb(); /* the load in vring_has_used() before loads of the entry and the buffer */
	if (!packed)
		return (struct used_entry){ rte_le_to_cpu_32(vring_get_used(ring)->used[slot].id),
					    rte_le_to_cpu_32(
						    vring_get_used(ring)->used[slot].len) };
	word = descriptor_get_word(ring_get_descriptor(ring, slot));
	return (struct used_entry){ nic_field_get(tables, VRING_ID, word),
				    nic_field_get(tables, VRING_LENGTH, word) };
}

void vring_set_interrupts(const struct nic *nic, const struct ring *ring, bool on)
{
	*vring_get_flags(ring, VRING_DRIVER_AREA, vring_is_packed(nic)) =
		rte_cpu_to_le_16(on ? 0 : VRING_NO_NOTIFY);
}

void vring_post_command(const struct nic *nic, struct ring *ring, struct dma request,
			struct dma reply)
{
	const struct nic_tables *tables = &nic->tables;
	uint64_t first =
		request.len | tables->mask[VRING_CHAINED] | nic_field_prep(tables, VRING_NEXT, 1);
	uint64_t second = reply.len | tables->mask[VRING_WRITABLE];
	bool packed = vring_is_packed(nic);

	/* The head goes last, since it makes the whole chain available. */
	if (packed)
		vring_write_packed_desc(tables, ring, ring->next_to_use + 1, reply.iova, second);
	else
		vring_write_split_desc(ring, 1, reply.iova, second);
	vring_add_buffer(tables, ring, 0, request.iova, first, packed);
	ring->next_to_use += packed;
	vring_kick(ring, packed);
}

bool vring_is_command_done(const struct nic *nic, struct ring *ring)
{
	if (vring_has_used(&nic->tables, ring, vring_is_packed(nic))) {
		vring_pop_used(&nic->tables, ring, vring_is_packed(nic));
		ring->next_to_clean = ring->next_to_use;
	}
	return ring->next_to_clean == ring->next_to_use;
}

static __rte_always_inline void virtio_add_rx_buffer(const struct nic_tables *tables,
						     struct ring *rx, uint16_t id, bool packed)
{
	struct dma buffer = ring_get_buffer(rx, id);

	vring_add_buffer(tables, rx, id, buffer.iova, buffer.len | tables->mask[VRING_WRITABLE],
			 packed);
}

static void virtio_refill_rx(struct nic_queue *queue)
{
	bool packed = vring_is_packed(queue->nic);

	for (uint16_t id = 0; id < queue->tx.size; id++)
		queue->virtio.free_tx[id] = id;
	for (uint16_t id = 0; id < queue->rx.size; id++)
		virtio_add_rx_buffer(&queue->nic->tables, &queue->rx, id, packed);
	vring_kick(&queue->rx, packed);
}

static __rte_always_inline uint16_t virtio_recv_frames(struct nic_queue *queue,
						       struct frame *frames, uint16_t n,
						       bool packed)
{
	const struct nic_tables *tables = &queue->nic->tables;
	struct virtio_queue *state = &queue->virtio;
	struct ring *rx = &queue->rx;
	uint16_t count = 0, held_count = 0;
	uint64_t bytes = 0;

	if (state->held_count) {
		for (uint16_t i = 0; i < state->held_count; i++)
			virtio_add_rx_buffer(tables, rx, state->held_ids[i], packed);
		vring_kick(rx, packed);
	}
	while (held_count < n && held_count < PORT_BURST && vring_has_used(tables, rx, packed)) {
		struct used_entry used = vring_pop_used(tables, rx, packed);
		struct dma buffer = ring_get_buffer(rx, used.id);

		if (likely(used.id < rx->size))
			state->held_ids[held_count++] = used.id;
		if (unlikely(used.id >= rx->size || used.len <= VIRTIO_HEADER_BYTES ||
			     used.len > buffer.len)) {
			nic_queue_add_statistic(queue, PORT_BAD_DESCRIPTORS, 1);
			continue;
		}
		rte_prefetch0(buffer.addr);
		frames[count].data = buffer.addr + VIRTIO_HEADER_BYTES;
		frames[count++].len = used.len - VIRTIO_HEADER_BYTES;
		bytes += used.len - VIRTIO_HEADER_BYTES;
	}
	state->held_count = held_count;
	if (count) {
		nic_queue_add_statistic(queue, PORT_RX_FRAMES, count);
		nic_queue_add_statistic(queue, PORT_RX_BYTES, bytes);
		if (state->bursts_until_intr_disable == 1)
			vring_set_interrupts(queue->nic, rx, false);
		if (state->bursts_until_intr_disable)
			state->bursts_until_intr_disable--;
	}
	return count;
}

/* The free buffer ids are free_tx[next_to_use] to free_tx[next_to_clean + size - 1], modulo size.
 */
static __rte_always_inline void virtio_clean_tx(struct nic_queue *queue, bool packed)
{
	const struct nic_tables *tables = &queue->nic->tables;
	struct ring *tx = &queue->tx;

	while (vring_has_used(tables, tx, packed)) {
		uint16_t *free_id = &queue->virtio.free_tx[tx->next_to_clean & (tx->size - 1)];
		struct used_entry used = vring_pop_used(tables, tx, packed);

		if (likely(used.id < tx->size))
			*free_id = used.id;
		else
			nic_queue_add_statistic(queue, PORT_BAD_DESCRIPTORS, 1);
	}
}

static uint16_t virtio_tx_free_count(const struct ring *tx)
{
	return (uint16_t)(tx->size - (uint16_t)(tx->next_to_use - tx->next_to_clean));
}

static uint16_t virtio_get_free_tx_id(const struct nic_queue *queue, uint16_t counter)
{
	return queue->virtio.free_tx[counter & (queue->tx.size - 1)];
}

static __rte_always_inline uint16_t virtio_reserve_tx(struct nic_queue *queue, struct frame *frames,
						      uint16_t n, bool packed)
{
	const struct ring *tx = &queue->tx;

	if (virtio_tx_free_count(tx) < n)
		virtio_clean_tx(queue, packed);
	n = RTE_MIN(n, virtio_tx_free_count(tx));
	/* The header before each frame stays all zeros: no offloads. */
	for (uint16_t i = 0; i < n; i++)
		frames[i].data =
			ring_get_buffer(tx, virtio_get_free_tx_id(queue, tx->next_to_use + i))
				.addr +
			VIRTIO_HEADER_BYTES;
	return n;
}

static __rte_always_inline void
virtio_xmit_frames(struct nic_queue *queue, const struct frame *frames, uint16_t n, bool packed)
{
	struct ring *tx = &queue->tx;
	uint64_t bytes = 0;

	if (!n)
		return;
	for (uint16_t i = 0; i < n; i++) {
		uint16_t id = virtio_get_free_tx_id(queue, tx->next_to_use);

		vring_add_buffer(&queue->nic->tables, tx, id, ring_get_buffer(tx, id).iova,
				 VIRTIO_HEADER_BYTES + frames[i].len, packed);
		bytes += frames[i].len;
	}
	vring_kick(tx, packed);
	nic_queue_add_statistic(queue, PORT_TX_FRAMES, n);
	nic_queue_add_statistic(queue, PORT_TX_BYTES, bytes);
}

static uint64_t virtio_arm_rx_interrupt(struct port_queue *port_queue, uint64_t now_ns)
{
	struct nic_queue *queue = to_nic_queue(port_queue);
	const struct nic *nic = queue->nic;
	uint64_t sleep_ns;

	/* If the last burst holds every buffer, no further frame could raise an interrupt. */
	if (vring_has_used(&nic->tables, &queue->rx, vring_is_packed(nic)) ||
	    queue->rx.next_to_clean == queue->rx.next_to_use)
		return 0;
	sleep_ns = nic_queue_rearm(queue);
	queue->virtio.bursts_until_intr_disable = BURSTS_WHILE_ARMED;
	vring_set_interrupts(nic, &queue->rx, true);
	rte_smp_mb(); /* the store that enables interrupts before the load of the used ring */
	return vring_has_used(&nic->tables, &queue->rx, vring_is_packed(nic)) ? 0 : sleep_ns;
}

static bool virtio_is_tx_complete(struct nic_queue *queue)
{
	virtio_clean_tx(queue, vring_is_packed(queue->nic));
	return queue->tx.next_to_clean == queue->tx.next_to_use;
}

#define DEFINE_FORMAT(name, packed)                                                                \
	static uint16_t virtio_##name##_receive(struct port_queue *queue, struct frame *frames,    \
						uint16_t n, uint64_t now_ns)                       \
	{                                                                                          \
		return virtio_recv_frames(to_nic_queue(queue), frames, n, packed);                 \
	}                                                                                          \
	static uint16_t virtio_##name##_reserve(struct port_queue *queue, struct frame *frames,    \
						uint16_t n)                                        \
	{                                                                                          \
		return virtio_reserve_tx(to_nic_queue(queue), frames, n, packed);                  \
	}                                                                                          \
	static void virtio_##name##_transmit(struct port_queue *queue, const struct frame *frames, \
					     uint16_t n)                                           \
	{                                                                                          \
		virtio_xmit_frames(to_nic_queue(queue), frames, n, packed);                        \
	}                                                                                          \
	const struct ring_format virtio_##name##_format = {                                        \
		.ops = { .receive = virtio_##name##_receive,                                       \
			 .reserve = virtio_##name##_reserve,                                       \
			 .transmit = virtio_##name##_transmit,                                     \
			 .arm = virtio_arm_rx_interrupt,                                           \
			 .close = nic_queue_close },                                               \
		.refill_rx = virtio_refill_rx,                                                     \
		.is_tx_complete = virtio_is_tx_complete,                                           \
	}

DEFINE_FORMAT(split, false);
DEFINE_FORMAT(packed, true);
