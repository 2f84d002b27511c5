/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A reorder buffer holds the requests or the responses that a QP received after a PSN gap. It
 * exists only while it holds a packet, and its memory is charged to the QP's peer.
 */
#pragma once

#include "pools.h"
#include "sack.h"

struct roce_qp;

struct held_packet {
	struct hash_node node;
	struct packet packet;
	uint8_t payload[];
};

struct reorder_buffer {
	struct psn_set psns; /* with every PSN that a READ request occupies */
	uint32_t packet_count;
};

enum reorder_status : uint8_t {
	REORDER_HELD,
	REORDER_DUPLICATE,
	REORDER_DROPPED,
};

static inline const struct psn_set *reorder_get_psns(const struct reorder_buffer *buffer)
{
	return buffer ? &buffer->psns : nullptr;
}

/* Copies `packet`, which occupies `psn_count` PSNs from `psn`. The gap is at `expected_psn`. */
enum reorder_status reorder_insert(struct roce_qp *qp, struct reorder_buffer **buffer,
				   uint32_t expected_psn, uint32_t psn, uint32_t psn_count,
				   const struct packet *packet);

/*
 * Discards the packets before `psn`, and returns the one at `psn` or null. The caller frees it with
 * pool_free().
 */
struct held_packet *reorder_pop(struct roce_qp *qp, struct reorder_buffer **buffer, uint32_t psn);
void reorder_clear(struct roce_qp *qp, struct reorder_buffer **buffer);
