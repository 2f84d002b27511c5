/* SPDX-License-Identifier: BSD-3-Clause */
#include "egress.h"

#include <errno.h>

/* Most polls send one or two packets, and each reserved buffer has a cost. */
constexpr uint16_t INITIAL_RESERVE_COUNT = 4;

/* A peer's datagrams take the next of these UDP source ports after each flowlet. */
constexpr uint8_t ECMP_PATH_COUNT = 4;
constexpr uint32_t FLOWLET_BYTES = 1 << 20;

static void egress_flush_port(struct roce_lane *lane)
{
	if (capture_is_enabled(lane->shm) && !lane->port->captures_frames) {
		for (const struct frame *frame = lane->tx_frames;
		     frame < lane->tx_frames + lane->tx_frame_count; frame++) {
			if (!packet_is_packed(frame->data))
				capture_packet(lane->shm, &frame->route->flow, frame->data,
					       frame->len, nullptr, 0);
		}
	}
	if (lane->tx_frame_count) {
		lane->port_queue->ops->transmit(lane->port_queue, lane->tx_frames,
						lane->tx_frame_count);
		lane->port_burst_count += pack_is_empty(&lane->stage);
	}
	lane->tx_frame_count = 0;
	lane->tx_reserved_count = 0;
}

/* Moves the staged records to Tx buffers, as far as the port has them. */
static void egress_drain_stage(struct roce_lane *lane)
{
	if (!pack_seal(&lane->stage))
		return;
	while (!pack_is_empty(&lane->stage) && egress_get_port_buffer(lane)) {
		pack_write_datagram(&lane->stage, &lane->tx_frames[lane->tx_frame_count++]);
		lane_inc_counter(&lane->base, COUNTER_PACKED_DATAGRAMS_SENT);
	}
}

void egress_flush(struct roce_lane *lane)
{
	if (lane->stage.current_peer || lane->stage.len)
		egress_drain_stage(lane);
	egress_flush_port(lane);
	shm_flush_tx_rings(lane->shm);
	if (lane->port_queue && !lane->holds_rx_frames && lane->port_queue->ops->release)
		lane->port_queue->ops->release(lane->port_queue);
}

uint8_t *egress_reserve_port(struct roce_lane *lane)
{
	uint16_t requested_count = lane->tx_reserved_count ? PORT_BURST : INITIAL_RESERVE_COUNT;

	if (lane->tx_frame_count == PORT_BURST)
		egress_flush_port(lane);
	lane->tx_reserved_count =
		lane->port_queue->ops->reserve(lane->port_queue, lane->tx_buffers, requested_count);
	/* A port provides buffers only when its backlog is empty. */
	if (lane->tx_reserved_count)
		lane->port_sent_count = lane->port_burst_count;
	if (lane->tx_frame_count < lane->tx_reserved_count)
		return egress_assign_port_buffer(lane);
	egress_flush_port(lane);
	return nullptr;
}

uint8_t *egress_reserve_packed(struct roce_lane *lane, struct roce_peer *peer, uint32_t len)
{
	struct pack_stage *stage = &lane->stage;

	if (!pack_is_empty(stage)) {
		if (pack_begin_run(stage, peer, len))
			return pack_get_buffer(stage);
		egress_drain_stage(lane);
		egress_flush_port(lane);
	}
	/* A port without a free buffer blocks the QP, so that packets do not age in the stage. */
	return egress_get_port_buffer(lane) && pack_begin_run(stage, peer, len)
		       ? pack_get_buffer(stage)
		       : nullptr;
}

bool egress_is_port_sent(struct roce_lane *lane, uint64_t position)
{
	if (lane->port_sent_count < position) {
		egress_reserve_port(lane);
		egress_flush(lane);
	}
	return lane->port_sent_count >= position;
}

bool egress_is_ring_consumed(struct roce_lane *lane, uint8_t slot, uint64_t position)
{
	struct shm_tx_ring *tx_ring = shm_get_tx_ring(lane->shm, slot);
	struct ring_writer *writer = tx_ring ? &tx_ring->writer : nullptr;

	if (!writer || writer->consumed >= position)
		return true;
	ring_writer_refresh(writer);
	/* If the ring is empty, `position` refers to the ring of the slot's previous owner. */
	if (writer->consumed >= position ||
	    (writer->consumed == writer->position && !ring_get_unpublished_bytes(writer)))
		return true;
	if (!load_relaxed(&writer->ring->is_sender_waiting))
		store_relaxed(&writer->ring->is_sender_waiting, true);
	return false;
}

bool egress_open_port(struct egress *egress, struct route *route)
{
	struct roce_lane *lane = egress->lane;
	enum route_status status = ROUTE_UNREACHABLE;

	if (lane->port_queue) {
		egress_flush_port(lane); /* resolve() may transmit frames of its own */
		status = lane->port_queue->ops->resolve(lane->port_queue, route, lane->base.now_ns);
	}
	if (status == ROUTE_UNREACHABLE)
		egress->kind = EGRESS_DISCARD;
	return status != ROUTE_PENDING;
}

/* Changes the UDP source port, which switches hash to select one of several equal-cost paths. */
static void egress_start_flowlet(struct roce_peer *peer)
{
	struct flow *flow = &peer->route.flow;
	const uint16_t index = (flow->src_port + 1) % ECMP_PATH_COUNT;

	flow->src_port = flow->src_port / ECMP_PATH_COUNT * ECMP_PATH_COUNT + index;
	peer->route.epoch = UINT64_MAX; /* stale, but the next hop is not in doubt */
	peer->flowlet_bytes = 0;
}

bool egress_open_packed(struct egress *egress, struct roce_lane *lane, struct roce_peer *peer)
{
	if (unlikely(peer->flowlet_bytes >= FLOWLET_BYTES) &&
	    peer->features & PEER_FEATURE_SELECTIVE_REPEAT && pack_is_empty(&lane->stage) &&
	    !lane->tx_frame_count)
		egress_start_flowlet(peer);
	if (!egress_open(egress, lane, 0, &peer->route))
		return false;
	if (likely(egress->kind == EGRESS_PORT))
		egress->packed_peer = peer;
	return true;
}

int egress_forward(struct roce_lane *lane, uint8_t slot, uint8_t type, const struct flow *flow,
		   const uint8_t *packet, uint32_t len)
{
	struct shm_tx_ring *tx_ring = shm_get_tx_ring(lane->shm, slot);
	uint8_t kind = opcode_table[packet[0]].kind;
	uint8_t *pos;

	if (!tx_ring)
		return -EHOSTUNREACH;
	pos = ring_reserve(&tx_ring->writer, sizeof(*flow) + len);
	if (!pos)
		return -EAGAIN;
	memcpy(mempcpy(pos, flow, sizeof(*flow)), packet, len);
	shm_commit_record(lane->shm, tx_ring, sizeof(*flow) + len, type | RECORD_FLOW,
			  packet_kind_is_one_sided(kind) || packet_is_packed(packet));
	return 0;
}
