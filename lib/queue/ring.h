/* SPDX-License-Identifier: BSD-3-Clause */
/* A ring of fixed-size slots for send or receive WQEs. The indices are free-running. */
#pragma once

#include <rdmanic/work.h>

#include "bits.h"

struct wqe_ring {
	uint8_t *slots;
	uint32_t head; /* the oldest WQE that has not completed */
	uint32_t tail;
	uint32_t mask;
	uint32_t stride;
};

static inline uint32_t wqe_ring_round_depth(uint32_t requested_depth)
{
	return rte_align32pow2(RTE_MAX(requested_depth, 1U));
}

static inline void *wqe_ring_get_slot(const struct wqe_ring *ring, uint32_t index)
{
	return ring->slots + (size_t)(index & ring->mask) * ring->stride;
}

static inline uint32_t wqe_ring_count(const struct wqe_ring *ring)
{
	return ring->tail - ring->head;
}

static inline uint32_t wqe_ring_free_count(const struct wqe_ring *ring)
{
	return ring->mask + 1 - wqe_ring_count(ring);
}

/* Copies `count` SGEs. Returns the sum of their lengths. */
static inline uint64_t sges_copy(struct rdmanic_sge *dst, const struct rdmanic_sge *src,
				 uint32_t count)
{
	uint64_t length = 0;

	for (uint32_t i = 0; i < count; i++) {
		dst[i] = src[i];
		length += src[i].length;
	}
	return length;
}
