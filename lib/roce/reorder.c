/* SPDX-License-Identifier: BSD-3-Clause */
#include "reorder.h"

#include "roce_qp.h"

/* Unique in the lane. A buffer's PSNs have distinct buckets, so a peer cannot lengthen a chain. */
static uint64_t reorder_get_key(const struct roce_lane *lane, const struct reorder_buffer *buffer,
				uint32_t psn)
{
	constexpr uint32_t GOLDEN_RATIO = 0x9e3779b1;
	const uint32_t offset =
		(uint32_t)((uintptr_t)buffer -
			   (uintptr_t)lane->recovery_pools->pools[POOL_PACKETS].memory);

	return (uint64_t)offset << 32 | (uint32_t)(psn + (offset * GOLDEN_RATIO >> 16));
}

static struct hash_node **reorder_get_bucket(const struct roce_lane *lane, uint64_t key)
{
	return &lane->recovery_pools->held_packets[key % HELD_PACKET_BUCKETS];
}

/* Removes `psn` from the buffer. Returns its packet, or null for the later PSNs of a READ. */
static struct held_packet *reorder_remove(const struct roce_lane *lane,
					  struct reorder_buffer *buffer, uint32_t psn)
{
	const uint64_t key = reorder_get_key(lane, buffer, psn);
	struct hash_node *node = hash_node_find_match(*reorder_get_bucket(lane, key), key);

	buffer->psns.words[psn_set_get_index(psn)] &= ~psn_set_get_bit(psn);
	if (!node)
		return nullptr;
	hash_node_unlink(node);
	buffer->packet_count--;
	return container_of(node, struct held_packet, node);
}

static void reorder_discard_before(struct roce_qp *qp, struct reorder_buffer *buffer,
				   uint32_t end_psn)
{
	struct psn_set *psns = &buffer->psns;

	for (uint32_t psn = psns->first_psn;
	     (psn = psn_set_find(psns, psn, end_psn, true)) != end_psn; psn++) {
		struct held_packet *held = reorder_remove(roce_qp_get_lane(qp), buffer, psn);

		if (held)
			pool_free(qp->peer_link.peer, POOL_PACKETS, held);
	}
	psns->first_psn = end_psn;
	if (serial_is_before(psns->end_psn, end_psn))
		psns->end_psn = end_psn;
}

static void reorder_free_if_empty(struct roce_qp *qp, struct reorder_buffer **buffer)
{
	if ((*buffer)->packet_count)
		return;
	pool_free(qp->peer_link.peer, POOL_PACKETS, *buffer);
	*buffer = nullptr;
}

enum reorder_status reorder_insert(struct roce_qp *qp, struct reorder_buffer **buffer,
				   uint32_t expected_psn, uint32_t psn, uint32_t psn_count,
				   const struct packet *packet)
{
	const struct roce_lane *lane = roce_qp_get_lane(qp);
	const uint32_t end_psn = psn + psn_count;
	struct held_packet *held;
	struct psn_set *psns;

	if (psn_set_contains(reorder_get_psns(*buffer), psn))
		return REORDER_DUPLICATE;
	if (end_psn - expected_psn > psn_set_get_capacity(roce_qp_get_mtu(qp)) ||
	    packet->payload_len > roce_qp_get_mtu(qp))
		return REORDER_DROPPED;
	if (!*buffer) {
		*buffer = pool_alloc(qp->peer_link.peer, POOL_PACKETS);
		if (!*buffer)
			return REORDER_DROPPED;
		**buffer = (struct reorder_buffer){ .psns = { expected_psn, expected_psn } };
	}
	psns = &(*buffer)->psns;
	if (psns->first_psn != expected_psn)
		reorder_discard_before(qp, *buffer, expected_psn);
	held = pool_alloc(qp->peer_link.peer, POOL_PACKETS);
	if (!held) {
		reorder_free_if_empty(qp, buffer);
		return REORDER_DROPPED;
	}
	held->node.key = reorder_get_key(lane, *buffer, psn);
	held->packet = *packet;
	held->packet.payload = memcpy(held->payload, packet->payload, packet->payload_len);
	hash_node_link(reorder_get_bucket(lane, held->node.key), &held->node);
	(*buffer)->packet_count++;
	for (; psn != end_psn; psn++)
		psns->words[psn_set_get_index(psn)] |= psn_set_get_bit(psn);
	if (serial_is_before(psns->end_psn, end_psn))
		psns->end_psn = end_psn;
	roce_qp_inc_counter(qp, COUNTER_HELD_OUT_OF_ORDER);
	return REORDER_HELD;
}

struct held_packet *reorder_pop(struct roce_qp *qp, struct reorder_buffer **buffer, uint32_t psn)
{
	struct held_packet *held = nullptr;

	if (!*buffer)
		return nullptr;
	reorder_discard_before(qp, *buffer, psn);
	if (psn_set_contains(&(*buffer)->psns, psn))
		held = reorder_remove(roce_qp_get_lane(qp), *buffer, psn);
	reorder_free_if_empty(qp, buffer);
	return held;
}

void reorder_clear(struct roce_qp *qp, struct reorder_buffer **buffer)
{
	if (!*buffer)
		return;
	reorder_discard_before(qp, *buffer, (*buffer)->psns.end_psn);
	reorder_free_if_empty(qp, buffer);
}
