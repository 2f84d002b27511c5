/* SPDX-License-Identifier: BSD-3-Clause */
/* The NIC and queue structures common to all NIC families. */
#pragma once

#include <rte_byteorder.h>

#include "generation.h"
#include "poll_timeout.h"
#include "rx_drain.h"
#include "vfio.h"

constexpr int NIC_QUEUES = VFIO_VECTORS;
constexpr int NIC_DEFAULT_MTU = 1500;
constexpr int NIC_BUFFER_MIN = 2048;
constexpr int NIC_BUFFER_MAX = 16384;
constexpr int NIC_BUFFER_SLACK = 16;	   /* virtio's header, or the PCI-X alignment shift */
constexpr int FRAME_OVERHEAD = 14 + 4 + 4; /* Ethernet header, VLAN tag, FCS */
constexpr int RING_SIZE_MAX = 512;
constexpr int RING_BYTES = 16384; /* descriptors and, for virtio, the other ring areas */

/* The descriptor of every supported ring format: a buffer address and one word of fields. */
struct descriptor {
	rte_le64_t address;
	rte_le64_t word;
};

static inline uint64_t descriptor_get_word(const volatile struct descriptor *descriptor)
{
	return rte_le_to_cpu_64(descriptor->word);
}

/* Has one buffer for each descriptor. The indices are free-running, modulo 65536. */
struct ring {
	struct dma memory;
	struct dma buffers;
	void *doorbell;
	uint16_t number;	/* 2 * queue index for receive, plus 1 for transmit */
	uint16_t size;		/* a power of two */
	uint16_t next_to_use;	/* counts descriptors posted to the NIC */
	uint16_t next_to_clean; /* counts descriptors that the NIC has completed */
	uint8_t buffer_shift;
};

static inline volatile struct descriptor *ring_get_descriptor(const struct ring *ring,
							      uint16_t counter)
{
	return (volatile struct descriptor *)(void *)ring->memory.addr +
	       (counter & (ring->size - 1));
}

static inline struct dma ring_get_buffer(const struct ring *ring, uint16_t counter)
{
	return dma_slice(ring->buffers, (size_t)(counter & (ring->size - 1)) << ring->buffer_shift,
			 (size_t)1 << ring->buffer_shift);
}

#define QUEUE_STATISTICS(X)                                                                        \
	X(PORT_RX_FRAMES, port_rx_frames)                                                          \
	X(PORT_RX_BYTES, port_rx_bytes)                                                            \
	X(PORT_TX_FRAMES, port_tx_frames)                                                          \
	X(PORT_TX_BYTES, port_tx_bytes)                                                            \
	X(PORT_RX_DAMAGED, port_rx_damaged)                                                        \
	X(PORT_RX_OVERSIZE, port_rx_oversize)                                                      \
	X(PORT_BAD_DESCRIPTORS, port_bad_descriptors)

#define QUEUE_STATISTIC_ENUM(id, name) id,
enum queue_statistic : uint8_t {
	QUEUE_STATISTICS(QUEUE_STATISTIC_ENUM) QUEUE_STATISTIC_COUNT
};

struct e1000_queue {
	bool in_long_frame; /* dropping the buffers of an oversize frame */
	bool shift_frame_ends;
};

/* A virtio device may complete buffers in any order, so each buffer has an id. */
struct virtio_queue {
	uint16_t held_ids[PORT_BURST]; /* buffers that the last receive call returned */
	uint16_t held_count;
	uint8_t bursts_until_intr_disable;
	uint16_t free_tx[RING_SIZE_MAX]; /* indexed by the transmit ring's counters */
};

/* One thread may receive and arm while another reserves and transmits. */
struct nic_queue {
	struct port_queue port;
	struct nic *nic;
	uint16_t index;
	bool open;
	struct ring tx __rte_cache_aligned;
	uint64_t statistics[QUEUE_STATISTIC_COUNT];
	struct ring rx __rte_cache_aligned;
	union {
		struct e1000_queue e1000;
		struct virtio_queue virtio;
	};
} __rte_cache_aligned;

static inline void nic_queue_add_statistic(struct nic_queue *queue, enum queue_statistic statistic,
					   uint64_t amount)
{
	/* Atomic, because other threads read the statistics. */
	store_relaxed(&queue->statistics[statistic], queue->statistics[statistic] + amount);
}

static inline struct nic_queue *to_nic_queue(struct port_queue *queue)
{
	return (struct nic_queue *)(void *)queue;
}

/* Each family's own structure begins with this one. */
struct nic {
	struct port port;
	struct nic_tables tables;
	const struct nic_model *model;
	const struct nic_generation *generation;
	struct pci_device pci;
	struct vfio vfio;
	struct dma ring_memory; /* two rings for each queue, then virtio's control ring */
	uint32_t buffer_bytes;
	struct port_queue_ops draining_ops; /* of queue 0 */
	struct rx_drain drain __rte_cache_aligned;
	struct nic_queue queues[NIC_QUEUES];
};

static inline struct nic *to_nic(struct port *port)
{
	return (struct nic *)(void *)port;
}

/* The control operations of a NIC family. Those that return int return 0 or a negative errno. */
struct nic_ops {
	size_t nic_bytes;

	/* Resets the NIC, calls nic_alloc_rings() and starts it with empty rings. `mtu` may be 0.
	 */
	int (*start)(struct nic *nic, uint32_t mtu);

	/* Distributes received frames over queues 0 to `count` - 1. */
	int (*configure_rss)(struct nic *nic, uint16_t count);

	void (*get_state)(struct nic *nic, struct port_state *state);
	int (*set_promiscuous)(struct nic *nic, bool on);

	/* Optional. Reports the hardware counters. */
	void (*get_statistics)(struct nic *nic, port_number_fn *report, void *arg);

	/* Stops all DMA. Also called after start() has failed. */
	void (*stop)(struct nic *nic);
};

/* One device's limits, which may be lower than its generation's. */
struct nic_limits {
	uint32_t mtu;
	uint16_t queues;
	bool msix;
};

/* Sets the MTU, queue count and ring sizes, and allocates the rings and interrupt vectors. */
[[nodiscard]] int nic_alloc_rings(struct nic *nic, uint32_t mtu, struct nic_limits limits);

void nic_set_generation(struct nic *nic, const struct nic_generation *generation);

/* The part of arm() common to all ring formats. Returns the longest sleep, in nanoseconds. */
uint64_t nic_queue_rearm(struct nic_queue *queue);

/* Allocates and posts the queue's buffers. Does nothing if it already has them. */
[[nodiscard]] int nic_queue_alloc_buffers(struct nic_queue *queue);

/* Makes queue 0 also receive from the closed queues below the highest open one. */
void nic_queue_enable_drain(struct nic *nic);

int nic_queue_open(struct port *port, const struct port_queue_config *config,
		   struct port_queue **opened);
void nic_queue_close(struct port_queue *queue);
