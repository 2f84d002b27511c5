/* SPDX-License-Identifier: BSD-3-Clause */
/* The destination of transmitted packets: another lane's ring, or the port's Tx buffers. */
#pragma once

#include "capture.h"
#include "inet.h"
#include "roce_lane.h"

enum egress_kind : uint8_t {
	EGRESS_SHM,
	EGRESS_PORT,
	EGRESS_DISCARD, /* the peer is unreachable: packets are dropped and counted */
};

struct egress {
	struct roce_lane *lane;
	struct shm_tx_ring *tx_ring;
	const struct route *route;
	struct roce_peer *packed_peer; /* for EGRESS_PORT: packets are packed for it, unless null */
	enum egress_kind kind;
};

bool egress_open_port(struct egress *egress, struct route *route);
bool egress_open_packed(struct egress *egress, struct roce_lane *lane, struct roce_peer *peer);
uint8_t *egress_reserve_port(struct roce_lane *lane);
uint8_t *egress_reserve_packed(struct roce_lane *lane, struct roce_peer *peer, uint32_t len);

/*
 * `slot` is the destination lane, or 0 to send through the port by `route`. Returns false while the
 * next hop is being resolved.
 */
[[nodiscard]] static __rte_always_inline bool
egress_open(struct egress *egress, struct roce_lane *lane, uint8_t slot, struct route *route)
{
	*egress = (struct egress){ .lane = lane, .route = route, .kind = EGRESS_PORT };
	if (slot) {
		egress->tx_ring = shm_get_tx_ring(lane->shm, slot);
		egress->kind = egress->tx_ring ? EGRESS_SHM : EGRESS_DISCARD;
		return true;
	}
	return likely(lane->port_queue && route->epoch == lane->port_queue->route_epoch) ||
	       egress_open_port(egress, route);
}

/* egress_open() for a connected QP, whose packets are packed if its peer accepts that. */
[[nodiscard]] static __rte_always_inline bool
egress_open_path(struct egress *egress, struct roce_lane *lane, const struct roce_path *path,
		 const struct peer_link *link, struct route *route)
{
	if (path->features & PEER_FEATURE_PACKING && link->peer->packed_path_mtu >> path->mtu_shift)
		return egress_open_packed(egress, lane, link->peer);
	return egress_open(egress, lane, path->peer_slot, route);
}

/* Sets and returns the `data` of the next frame of the burst. */
static __rte_always_inline uint8_t *egress_assign_port_buffer(struct roce_lane *lane)
{
	struct frame *next = &lane->tx_frames[lane->tx_frame_count];

	if (lane->port_queue->has_contiguous_tx && lane->tx_frame_count)
		next->data = next[-1].data + next[-1].len + lane->port_path.tailroom;
	else
		next->data = lane->tx_buffers[lane->tx_frame_count].data;
	return next->data;
}

static __rte_always_inline uint8_t *egress_get_port_buffer(struct roce_lane *lane)
{
	return likely(lane->tx_frame_count < lane->tx_reserved_count)
		       ? egress_assign_port_buffer(lane)
		       : egress_reserve_port(lane);
}

/* Returns a buffer for a packet of up to `len` bytes, or null. Committing it is optional. */
static __rte_always_inline uint8_t *egress_reserve(const struct egress *egress, uint32_t len)
{
	struct roce_lane *lane = egress->lane;

	if (egress->kind == EGRESS_SHM)
		return ring_reserve(&egress->tx_ring->writer, len);
	if (unlikely(egress->kind == EGRESS_DISCARD))
		return lane->scratch;
	if (!egress->packed_peer)
		return egress_get_port_buffer(lane);
	return likely(lane->stage.current_peer == egress->packed_peer &&
		      pack_has_space(&lane->stage, egress->packed_peer, len))
		       ? pack_get_buffer(&lane->stage)
		       : egress_reserve_packed(lane, egress->packed_peer, len);
}

/* Commits the packet in the last reserved buffer. `type` must be 0 except for EGRESS_SHM. */
static __rte_always_inline void egress_commit(const struct egress *egress, uint32_t len,
					      uint8_t type, bool one_sided)
{
	struct roce_lane *lane = egress->lane;

	if (egress->kind == EGRESS_SHM) {
		shm_commit_record(lane->shm, egress->tx_ring, len, type, one_sided);
	} else if (egress->packed_peer) {
		if (capture_is_enabled(lane->shm))
			capture_packet(lane->shm, &egress->route->flow,
				       pack_get_buffer(&lane->stage), len, nullptr, 0);
		pack_commit_record(&lane->stage, len);
	} else if (likely(egress->kind == EGRESS_PORT)) {
		struct frame *frame = &lane->tx_frames[lane->tx_frame_count++];

		frame->len = len;
		frame->route = egress->route;
	} else {
		lane_inc_counter(&lane->base, COUNTER_DROP_UNREACHABLE);
		return;
	}
	lane_inc_counter(&lane->base, COUNTER_TX_PACKETS);
	counter_add(lane->base.counters, COUNTER_TX_BYTES, len);
}

/* Below this length, a reference's cache misses cost more than the copy that it saves. */
constexpr uint32_t REF_BYTES_MIN = 1024;

static inline bool egress_can_send_by_ref(const struct egress *egress, uint32_t len)
{
	return len >= REF_BYTES_MIN && egress->kind == EGRESS_SHM;
}

/* Writes `ref` and returns a buffer for the headers, or null. The BTH's pad count must be 0. */
static inline uint8_t *egress_reserve_by_ref(const struct egress *egress,
					     const struct buffer_ref *ref)
{
	uint8_t *pos = ring_reserve(&egress->tx_ring->writer, sizeof(*ref) + TRANSPORT_HEADERS_MAX);

	return pos ? (uint8_t *)mempcpy(pos, ref, sizeof(*ref)) : nullptr;
}

static inline void egress_commit_by_ref(const struct egress *egress, uint32_t headers_len,
					uint32_t payload_len, bool one_sided)
{
	egress_commit(egress, sizeof(struct buffer_ref) + headers_len, RECORD_BUFFER_REF,
		      one_sided);
	lane_inc_counter(&egress->lane->base, COUNTER_SENT_BY_REFERENCE);
	counter_add(egress->lane->base.counters, COUNTER_TX_BYTES,
		    payload_len - sizeof(struct buffer_ref));
}

/*
 * A position identifies the packet that is being written, and is never 0. On a ring it is a byte
 * within the packet's burst; on a port, the number of its burst.
 */
static inline uint64_t egress_get_ring_position(const struct egress *egress)
{
	return egress->tx_ring->writer.position + 1;
}

static inline uint64_t egress_get_port_position(const struct roce_lane *lane)
{
	return lane->port_burst_count + 1;
}

/*
 * Returns true if the lane in `slot` has processed the packet at `position` or has exited.
 * Otherwise requests a wake-up.
 */
bool egress_is_ring_consumed(struct roce_lane *lane, uint8_t slot, uint64_t position);

/* Returns true if the kernel or the NIC has the packet. Call only after egress_flush(). */
bool egress_is_port_sent(struct roce_lane *lane, uint64_t position);

/*
 * Returns true if the packet at `position` reaches the peer's side of `path` even if this process
 * exits or blocks.
 */
static inline bool egress_is_position_reached(struct roce_lane *lane, const struct roce_path *path,
					      uint64_t position)
{
	return path->kind == ROCE_PATH_SHM
		       ? egress_is_ring_consumed(lane, path->peer_slot, position)
		       : egress_is_port_sent(lane, position);
}

/* Returns true if the peer is known to be alive and has yet to read packets sent on `path`. */
static inline bool egress_has_backlog(const struct roce_lane *lane, const struct roce_path *path)
{
	return path->kind == ROCE_PATH_SHM && shm_has_backlog(lane->shm, path->peer_slot);
}

/*
 * Zeroes the pad bytes of a payload that is about to be written at `pos`, so that no stale bytes
 * are sent. Returns the padded length.
 */
static __rte_always_inline uint32_t egress_put_pad(uint8_t *pos, uint32_t payload_len)
{
	if (unlikely(bth_get_pad_len(payload_len)))
		put_raw32(pos + RTE_ALIGN_FLOOR(payload_len, 4), 0);
	return payload_len + bth_get_pad_len(payload_len);
}

/* Copies a packet and its flow to the lane in `slot`. Returns 0, -EAGAIN or -EHOSTUNREACH. */
int egress_forward(struct roce_lane *lane, uint8_t slot, uint8_t type, const struct flow *flow,
		   const uint8_t *packet, uint32_t len);

/* Sends all committed packets, with one doorbell for the port and one for each sleeping lane. */
void egress_flush(struct roce_lane *lane);
