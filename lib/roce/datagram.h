/* SPDX-License-Identifier: BSD-3-Clause */
/* UD QPs and multicast groups. */
#pragma once

#include "roce_qp.h"

enum tx_status datagram_transmit(struct roce_qp *qp, budget_t *budget);
void datagram_receive(struct roce_qp *qp, const struct rx_packet *rx);

/* Copies a packet to each lane in its group, except this lane if `type` has RECORD_FROM_PORT. */
void multicast_forward(struct roce_lane *lane, uint8_t type, const struct flow *flow,
		       const uint8_t *packet, uint32_t len);

/* Delivers a packet to each of this lane's QPs that is attached to its group. */
void multicast_deliver(struct roce_lane *lane, const struct rx_packet *rx);

/* Detaches all QPs and frees the group table. Called when the lane closes. */
void multicast_detach_all(struct roce_lane *lane);
