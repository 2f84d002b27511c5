/* SPDX-License-Identifier: BSD-3-Clause */
#include "capture.h"

#include <time.h>

#include <rte_ether.h>

#include "extension.h"
#include "icrc.h"

void capture_update(struct shm_lane *lane)
{
	uint8_t slot = (uint8_t)load_acquire(&lane->segment->capturer);

	lane->capturer = slot && shm_get_tx_ring(lane, slot) ? slot : 0;
	store_release(&lane->self->capturing, lane->capturer);
}

static uint8_t *capture_reserve_record(struct shm_lane *lane, uint32_t len)
{
	struct shm_tx_ring *tx_ring = &lane->tx_rings[lane->capturer];
	struct capture_header header = { .len = len };
	uint8_t *pos = tx_ring->peer
			       ? ring_reserve(&tx_ring->writer, sizeof(header) + RTE_ALIGN(len, 4))
			       : nullptr;
	struct timespec now;

	if (!pos) {
		/*
		 * The ring is full: drop the copy, so that a slow reader does not stall the lane.
		 */
		counter_inc(&lane->self->counters, COUNTER_CAPTURE_MISSED);
		return nullptr;
	}
	clock_gettime(CLOCK_REALTIME, &now);
	header.realtime_ns = (uint64_t)now.tv_sec * NS_PER_S + (uint64_t)now.tv_nsec;
	return mempcpy(pos, &header, sizeof(header));
}

static void capture_commit_record(struct shm_lane *lane, uint32_t len)
{
	shm_commit_record(lane, &lane->tx_rings[lane->capturer],
			  sizeof(struct capture_header) + RTE_ALIGN(len, 4), MONITOR_FRAME, false);
}

static bool capture_is_packed_frame(const struct frame *frame)
{
	const uint8_t *type = frame->data + offsetof(struct rte_ether_hdr, ether_type);
	const uint8_t *end = frame->data + frame->len;
	struct flow flow;
	struct inet_packet ip = { .flow = &flow };

	if (frame->len < RTE_ETHER_HDR_LEN + RTE_VLAN_HLEN)
		return false;
	if (get_be16(type) == RTE_ETHER_TYPE_VLAN)
		type += RTE_VLAN_HLEN;
	return inet_parse(type + RTE_ETHER_TYPE_LEN, (uint32_t)(end - type - RTE_ETHER_TYPE_LEN),
			  get_be16(type) == RTE_ETHER_TYPE_IPV4, &ip) &&
	       !ip.is_fragment && ip.protocol == IPPROTO_UDP && ip.payload_len > UDP_HEADER_LEN &&
	       get_be16(ip.payload + UDP_DST_PORT_OFFSET) == ROCE_UDP_PORT &&
	       packet_is_packed(ip.payload + UDP_HEADER_LEN);
}

void capture_frames(struct shm_lane *lane, const struct frame *frames, uint16_t n)
{
	for (const struct frame *frame = frames; frame < frames + n; frame++) {
		uint8_t *pos = capture_is_packed_frame(frame)
				       ? nullptr
				       : capture_reserve_record(lane, frame->len);

		if (pos) {
			memcpy(pos, frame->data, frame->len);
			capture_commit_record(lane, frame->len);
		}
	}
	shm_flush_tx_rings(lane);
}

void capture_packet(struct shm_lane *lane, const struct flow *flow, const uint8_t *packet,
		    uint32_t len, const uint8_t *ref_payload, uint32_t ref_len)
{
	const struct rte_ether_hdr ether = { .ether_type = rte_cpu_to_be_16(
						     ip_is_v4(&flow->dst) ? RTE_ETHER_TYPE_IPV4
									  : RTE_ETHER_TYPE_IPV6) };
	uint32_t packet_len = len + ref_len + bth_get_pad_len(ref_len);
	uint32_t frame_len =
		(uint32_t)sizeof(ether) + inet_get_header_len(flow) + packet_len + ICRC_LEN;
	uint8_t *ip = len >= BTH_LEN ? capture_reserve_record(lane, frame_len) : nullptr;
	uint8_t *bth;

	if (!ip)
		return;
	ip = mempcpy(ip, &ether, sizeof(ether));
	bth = ip + inet_put_headers(ip, flow, packet_len, 0);
	memcpy(bth, packet, len);
	if (ref_len) {
		memset(mempcpy(bth + len, ref_payload, ref_len), 0, bth_get_pad_len(ref_len));
		put_be64(bth, get_be64(bth) | field_prep(BTH_PAD, bth_get_pad_len(ref_len)));
	}
	put_raw32(bth + packet_len, rte_cpu_to_le_32(icrc_compute(ip, bth, packet_len)));
	capture_commit_record(lane, frame_len);
	shm_flush_tx_rings(lane);
}
