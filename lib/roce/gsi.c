/* SPDX-License-Identifier: BSD-3-Clause */
#include "gsi.h"

#include <errno.h>

#include "egress.h"

constexpr uint32_t GSI_PACKET_LEN = BTH_LEN + DETH_LEN + MAD_LEN;

void gsi_listen(struct rdmanic_lane *lane, gsi_receive_fn *receive)
{
	to_roce_lane(lane)->gsi_receive = receive;
}

static void gsi_build_packet(uint8_t *pos, const void *mad)
{
	pos = put_bth(pos, bth_make_template(OPCODE_UD, GSI_QPN), OPCODE_SEND_ONLY, MAD_LEN, 0,
		      false);
	memcpy(put_deth(pos, GSI_QKEY, GSI_QPN), mad, MAD_LEN);
}

static int gsi_write_to_port(struct rdmanic_lane *lane, struct route *route, const void *mad)
{
	struct egress egress;
	uint8_t *packet;

	if (!egress_open(&egress, to_roce_lane(lane), 0, route))
		return -EAGAIN;
	if (egress.kind == EGRESS_DISCARD)
		return -EHOSTUNREACH;
	packet = egress_reserve(&egress, GSI_PACKET_LEN);
	if (!packet)
		return -EAGAIN;
	gsi_build_packet(packet, mad);
	egress_commit(&egress, GSI_PACKET_LEN, 0, false);
	return 0;
}

int gsi_send(struct rdmanic_lane *lane, struct route *route, const void *mad)
{
	int ret = gsi_write_to_port(lane, route, mad);

	egress_flush(to_roce_lane(lane));
	return ret;
}

int gsi_send_padded(struct roce_peer *peer, const void *mad, uint32_t datagram_len)
{
	uint8_t packet[GSI_PACKET_LEN];
	uint8_t *datagram = nullptr;
	struct egress egress;

	if (egress_open(&egress, peer->lane, 0, &peer->route) && egress.kind == EGRESS_PORT)
		datagram = egress_reserve(&egress, datagram_len);
	if (datagram) {
		gsi_build_packet(packet, mad);
		pack_write_padded(peer, packet, sizeof(packet), datagram, datagram_len);
		egress_commit(&egress, datagram_len - PACKED_CRC_LEN, 0, false);
		lane_inc_counter(&peer->lane->base, COUNTER_PACKED_DATAGRAMS_SENT);
	}
	egress_flush(peer->lane);
	return datagram ? 0 : -EAGAIN;
}

int gsi_forward(struct rdmanic_lane *lane, uint8_t slot, const struct flow *flow, const void *mad)
{
	uint8_t packet[GSI_PACKET_LEN];
	int ret;

	gsi_build_packet(packet, mad);
	ret = egress_forward(to_roce_lane(lane), slot, 0, flow, packet, sizeof(packet));
	if (ret == 0) {
		lane_inc_counter(lane, COUNTER_TX_PACKETS);
		counter_add(lane->counters, COUNTER_TX_BYTES, sizeof(packet));
	}
	egress_flush(to_roce_lane(lane));
	return ret;
}
