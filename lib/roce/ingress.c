/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Receives packets from the port and from other lanes, validates them, and dispatches them to QPs.
 */
#include <errno.h>

#include "capture.h"
#include "clock.h"
#include "datagram.h"
#include "inet.h"
#include "reference.h"
#include "unpack.h"

constexpr budget_t RX_RING_BUDGET = 64 * 1024; /* for one ring in one poll */
constexpr uint32_t PORT_READS_MAX = 3;	       /* in one poll */
constexpr uint32_t REF_PREFETCH_COUNT = 4;
constexpr uint32_t DRAIN_ROUNDS_MAX = 4 * RING_BYTES / RX_RING_BUDGET;

static void ingress_count_drop(struct roce_lane *lane, enum counter reason)
{
	lane_inc_counter(&lane->base, reason);
}

static __rte_always_inline bool ingress_inject_drop(struct roce_lane *lane)
{
	if (likely(lane->drop_probability == 0) ||
	    (double)(random_next(&lane->base.random) >> 11) * 0x1p-53 >= lane->drop_probability)
		return false;
	ingress_count_drop(lane, COUNTER_DROP_INJECTED);
	return true;
}

static void ingress_deliver_mad(struct roce_lane *lane, const struct rx_packet *rx)
{
	const struct packet *packet = &rx->packet;
	uint8_t mad[MAD_LEN];

	if (packet->qkey != GSI_QKEY) {
		ingress_count_drop(lane, COUNTER_DROP_BAD_QKEY);
	} else if (packet->payload_len != MAD_LEN || !lane->gsi_receive) {
		ingress_count_drop(lane, COUNTER_DROP_BAD_HEADER);
	} else {
		memcpy(mad, packet->payload, MAD_LEN);
		if (mad_is_probe(mad))
			peer_receive_probe(lane, rx->flow, mad, rx->src_slot != 0);
		else
			lane->gsi_receive(&lane->base, rx->flow, mad, rx->src_slot != 0);
	}
}

static void ingress_deliver_datagram(struct roce_lane *lane, const struct rx_packet *rx)
{
	uint32_t qpn = packet_get_qpn(&rx->packet);
	struct rdmanic_qp *qp = lane_find_qp(&lane->base, qpn);

	if (!rx->flow || rx->ref.generation)
		ingress_count_drop(lane, COUNTER_DROP_BAD_RING);
	else if (ip_is_multicast(&rx->flow->dst))
		multicast_deliver(lane, rx);
	else if (qpn == GSI_QPN)
		ingress_deliver_mad(lane, rx);
	else if (!qp || qp->type != RDMANIC_QP_UD)
		ingress_count_drop(lane, COUNTER_DROP_NO_QP);
	else if (!qp_can_receive(qp))
		ingress_count_drop(lane, COUNTER_DROP_QP_STATE);
	else
		datagram_receive(to_roce_qp(qp), rx);
}

static __rte_always_inline bool ingress_is_from_peer(const struct roce_qp *qp,
						     const struct rx_packet *rx)
{
	if (rx->src_slot)
		return rx->src_slot == qp->path.peer_slot;
	return roce_qp_uses_port(qp) && rx->flow &&
	       ip_equal(&rx->flow->src, &qp->lossy->route.flow.dst);
}

static __rte_always_inline void ingress_deliver_connected(struct roce_lane *lane,
							  const struct rx_packet *rx)
{
	const struct packet *packet = &rx->packet;
	struct rdmanic_qp *base = lane_find_qp(&lane->base, packet_get_qpn(packet));
	struct roce_qp *qp = to_roce_qp(base);

	if (unlikely(!base || base->type == RDMANIC_QP_UD)) {
		ingress_count_drop(lane, COUNTER_DROP_NO_QP);
	} else if (unlikely(!qp_can_receive(base))) {
		ingress_count_drop(lane, COUNTER_DROP_QP_STATE);
	} else if (unlikely(!ingress_is_from_peer(qp, rx))) {
		ingress_count_drop(lane, COUNTER_DROP_WRONG_PEER);
	} else if (unlikely((packet->bth ^ qp->bth) & field_prep(BTH_OPCODE, OPCODE_SERVICE)) &&
		   !roce_qp_accepts_selective(qp, packet)) {
		if (packet->op.kind == PACKET_CNP)
			congestion_receive_cnp(qp);
		else
			ingress_count_drop(lane, COUNTER_DROP_BAD_HEADER);
	} else {
		qp->idle_check_count = 0;
		if (rx->flow && unlikely((rx->flow->tos & TOS_ECN) == ECN_CONGESTED))
			congestion_on_ecn_mark(qp);
		if (unlikely(base->awaits_first_packet))
			qp_handle_first_packet(base);
		if (packet_is_response(packet))
			completer_receive(qp, rx);
		else if (likely(base->type == RDMANIC_QP_RC))
			responder_receive(qp, rx);
		else
			responder_receive_unreliable(qp, rx);
	}
}

static __rte_always_inline void ingress_deliver_packet(struct roce_lane *lane,
						       const struct rx_packet *rx)
{
	lane_inc_counter(&lane->base, COUNTER_RX_PACKETS);
	counter_add(lane->base.counters, COUNTER_RX_BYTES, rx->len);
	if (unlikely(rx->packet.op.flags & HAS_DETH))
		ingress_deliver_datagram(lane, rx);
	else
		ingress_deliver_connected(lane, rx);
}

static __rte_always_inline bool ingress_parse_packet(struct roce_lane *lane, const uint8_t *bytes,
						     uint32_t len, struct rx_packet *rx)
{
	static const uint8_t drop_counters[] = {
		[PACKET_TRUNCATED] = COUNTER_DROP_TRUNCATED,
		[PACKET_BAD_HEADER] = COUNTER_DROP_BAD_HEADER,
		[PACKET_BAD_PKEY] = COUNTER_DROP_BAD_PKEY,
	};
	enum packet_status status = packet_parse(bytes, len, &rx->packet);

	rx->len = len;
	if (unlikely(status != PACKET_OK))
		ingress_count_drop(lane, drop_counters[status]);
	return status == PACKET_OK;
}

/* `len` includes the datagram's CRC. */
static void ingress_receive_packed(struct roce_lane *lane, const struct flow *flow,
				   const uint8_t *datagram, uint32_t len)
{
	struct rx_packet rx = { .flow = flow };
	struct unpack_cursor cursor;
	const uint8_t *packet;

	if (unlikely(!lane->unpacker || ip_is_multicast(&flow->dst))) {
		ingress_count_drop(lane, COUNTER_DROP_BAD_PACKING);
		return;
	}
	if (!unpack_begin_datagram(lane->unpacker, &flow->src, datagram, len, &cursor))
		return;
	while ((packet = unpack_next_packet(lane->unpacker, &cursor, &len))) {
		if (capture_is_enabled(lane->shm))
			capture_packet(lane->shm, flow, packet, len, nullptr, 0);
		if (!ingress_parse_packet(lane, packet, len, &rx))
			continue;
		if (packet_kind_is_one_sided(rx.packet.op.kind))
			lane->one_sided_ns = lane->base.now_ns;
		ingress_deliver_packet(lane, &rx);
	}
}

static void ingress_forward_frame(struct roce_lane *lane, uint8_t slot, const struct frame *frame,
				  uint32_t len)
{
	int ret = egress_forward(lane, slot, RECORD_FROM_PORT, frame->flow, frame->data, len);

	if (ret == 0)
		lane_inc_counter(&lane->base, COUNTER_HANDED_OFF);
	else
		ingress_count_drop(lane,
				   ret == -EAGAIN ? COUNTER_DROP_HAND_OFF : COUNTER_DROP_NO_QP);
}

static void ingress_receive_packed_frame(struct roce_lane *lane, const struct frame *frame)
{
	const uint8_t slot = frame->data[BTH_SLOT_OFFSET];
	const uint32_t len = frame->len + PACKED_CRC_LEN;

	if (ingress_inject_drop(lane))
		return;
	if (likely(slot == lane->base.slot))
		ingress_receive_packed(lane, frame->flow, frame->data, len);
	else if (slot && len <= PACKED_MTU_MAX && len % 4 == 0)
		ingress_forward_frame(lane, slot, frame, len);
	else
		ingress_count_drop(lane, COUNTER_DROP_BAD_PACKING);
}

static void ingress_receive_frames(struct roce_lane *lane, const struct frame *frames,
				   uint16_t count)
{
	struct rx_packet rx = { 0 };

	for (const struct frame *frame = frames; frame < frames + count; frame++) {
		uint8_t slot;

		if (packet_is_packed(frame->data)) {
			ingress_receive_packed_frame(lane, frame);
			continue;
		}
		if (capture_is_enabled(lane->shm) && !lane->port->captures_frames)
			capture_packet(lane->shm, frame->flow, frame->data, frame->len, nullptr, 0);
		if (ingress_inject_drop(lane) ||
		    !ingress_parse_packet(lane, frame->data, frame->len, &rx))
			continue;
		rx.flow = frame->flow;
		if (packet_kind_is_one_sided(rx.packet.op.kind))
			lane->one_sided_ns = lane->base.now_ns;
		slot = qpn_get_slot(packet_get_qpn(&rx.packet));
		if (unlikely(ip_is_multicast(&frame->flow->dst))) {
			if (!lane->port->copies_multicast)
				multicast_forward(lane, RECORD_FROM_PORT, frame->flow, frame->data,
						  frame->len);
		} else if (unlikely(slot != lane->base.slot) && slot) {
			ingress_forward_frame(lane, slot, frame, frame->len);
			continue;
		}
		ingress_deliver_packet(lane, &rx);
	}
}

/*
 * Shared-memory packets are captured on receive. A connected QP's have no flow, so one is
 * synthesized.
 */
static void ingress_capture_shm_packet(struct roce_lane *lane, const uint8_t *packet, uint32_t len,
				       const struct rx_packet *rx)
{
	const struct in6_addr *ipv4 = &lane->port->addresses[GID_IPV4].ip;
	struct in6_addr ip = ip_is_any(ipv4) ? lane->port->addresses[GID_LINK_LOCAL].ip : *ipv4;
	const struct flow synthetic_flow = { .src = ip,
					     .dst = ip,
					     .src_port = SOURCE_PORT_FIRST + rx->src_slot,
					     .ttl = DEFAULT_TTL };

	capture_packet(lane->shm, rx->flow ? rx->flow : &synthetic_flow, packet, len, rx->ref.bytes,
		       rx->len - len);
}

/*
 * Prefetches the next reference's payload, and one byte of each later one to start its page walk.
 */
static void ingress_prefetch_refs(const struct roce_lane *lane, struct burst remaining)
{
	struct record record;
	struct buffer_ref ref;

	for (uint32_t ref_count = 0;
	     ref_count < REF_PREFETCH_COUNT && burst_next(&remaining, &record);) {
		if (record.type == RECORD_BUFFER_REF && record.len >= sizeof(ref)) {
			memcpy(&ref, record.bytes, sizeof(ref));
			shm_map_cache_prefetch(&lane->map_cache, &ref,
					       ref_count++ ? 1 : REF_PREFETCH_BYTES);
		}
	}
}

/*
 * The slow path, for records with a prefix and for capture and drop injection. Returns the number
 * of payload bytes that were read by reference.
 */
static uint32_t ingress_receive_record(struct roce_lane *lane, struct record record,
				       uint8_t src_slot, struct burst remaining)
{
	struct rx_packet rx = { .src_slot = record.type & RECORD_FROM_PORT ? 0 : src_slot };
	uint32_t prefix_len = (record.type & RECORD_FLOW ? sizeof(struct flow) : 0) +
			      (record.type & RECORD_BUFFER_REF ? sizeof(struct buffer_ref) : 0);
	struct flow flow;
	struct buffer_ref ref;

	if (record.len < prefix_len ||
	    (record.type > RECORD_BUFFER_REF && record.type != (RECORD_FLOW | RECORD_FROM_PORT))) {
		ingress_count_drop(lane, COUNTER_DROP_BAD_RING);
		return 0;
	}
	if (record.type & RECORD_FLOW) {
		memcpy(&flow, record.bytes, sizeof(flow));
		rx.flow = &flow;
		lane->has_forwarded_frames |= record.type & RECORD_FROM_PORT;
	}
	if (record.type & RECORD_FROM_PORT && record.len > prefix_len &&
	    packet_is_packed(record.bytes + prefix_len)) {
		ingress_receive_packed(lane, &flow, record.bytes + prefix_len,
				       record.len - prefix_len);
		return 0;
	}
	if ((rx.src_slot && ingress_inject_drop(lane)) ||
	    !ingress_parse_packet(lane, record.bytes + prefix_len, record.len - prefix_len, &rx))
		return 0;
	if (record.type & RECORD_BUFFER_REF) {
		memcpy(&ref, record.bytes, sizeof(ref));
		if (ref.length > SHM_PATH_MTU || !reference_resolve(lane, &ref, &rx.ref)) {
			ingress_count_drop(lane, COUNTER_DROP_BAD_REFERENCE);
			return 0;
		}
		if (shm_map_cache_detect_jump(&lane->map_cache, &ref))
			ingress_prefetch_refs(lane, remaining);
		rx.packet.payload = rx.ref.bytes;
		rx.packet.payload_len = ref.length;
		rx.len += ref.length;
	}
	if (capture_is_enabled(lane->shm) && rx.src_slot)
		ingress_capture_shm_packet(lane, record.bytes + prefix_len, record.len - prefix_len,
					   &rx);
	ingress_deliver_packet(lane, &rx);
	return rx.ref.generation ? rx.packet.payload_len : 0;
}

static uint32_t ingress_poll_rx_ring(struct roce_lane *lane, struct shm_rx_ring *rx_ring)
{
	const bool force_slow_path = lane->drop_probability > 0 || capture_is_enabled(lane->shm);
	budget_t budget = RX_RING_BUDGET;
	struct rx_packet rx = { .src_slot = rx_ring->slot };
	uint32_t count = 0;

	do {
		struct burst burst = ring_open_burst(&rx_ring->reader);
		struct record record;

		for (budget -= BURST_ALIGN; burst_next(&burst, &record); count++) {
			budget -= (budget_t)(PACKET_COST + record.len);
			if (unlikely(record.type || force_slow_path))
				budget -= (budget_t)ingress_receive_record(lane, record,
									   rx_ring->slot, burst);
			else if (ingress_parse_packet(lane, record.bytes, record.len, &rx))
				ingress_deliver_packet(lane, &rx);
		}
		if (unlikely(burst.next != burst.end))
			ingress_count_drop(lane, COUNTER_DROP_BAD_RING);
	} while (budget > 0 && ring_has_burst(&rx_ring->reader));
	shm_release_rx_ring(lane->shm, rx_ring);
	return count;
}

static __rte_always_inline uint32_t ingress_poll_shm(struct roce_lane *lane)
{
	struct shm_lane *shm = lane->shm;
	uint32_t count = 0;

	if (unlikely(shm_has_pending_senders(shm)))
		shm_activate_pending_rings(shm);
	list_for_each(node, &shm->active) {
		struct shm_rx_ring *rx_ring = list_entry(node, struct shm_rx_ring, node);

		if (ring_has_burst(&rx_ring->reader))
			count += ingress_poll_rx_ring(lane, rx_ring);
	}
	return count;
}

static uint32_t ingress_poll_port_and_shm(struct roce_lane *lane)
{
	struct frame frames[PORT_BURST];
	uint16_t count = lane->port_queue->ops->receive(lane->port_queue, frames, PORT_BURST,
							lane->base.now_ns);
	uint32_t shm_count = 0;
	uint32_t rounds = 0;

	lane->holds_rx_frames = true;
	/*
	 * To keep packet order, first process the frames that other lanes received earlier and
	 * forwarded.
	 */
	do {
		lane->has_forwarded_frames = false;
		shm_count += ingress_poll_shm(lane);
	} while (count && lane->has_forwarded_frames && ++rounds < DRAIN_ROUNDS_MAX);
	ingress_receive_frames(lane, frames, count);
	lane->holds_rx_frames = false;
	egress_flush(lane);
	return count + shm_count;
}

/* Each ACK costs a socket a system call, so a poll that is behind reads on before it sends one. */
static uint32_t ingress_drain_port(struct roce_lane *lane)
{
	uint32_t read_count = 0;
	uint32_t count = 0;

	do {
		count += ingress_poll_port_and_shm(lane);
	} while (lane->port_queue->is_rx_busy && ++read_count < PORT_READS_MAX);
	return count;
}

uint32_t ingress_poll(struct rdmanic_lane *base)
{
	struct roce_lane *lane = to_roce_lane(base);
	const uint32_t count = lane->port_queue ? ingress_drain_port(lane) : ingress_poll_shm(lane);

	return list_empty(&lane->delivery_list) ? count : count + delivery_finish_receive(lane);
}
