/* SPDX-License-Identifier: BSD-3-Clause */
/* QP 1, the general services interface: how the connection manager sends and receives MADs. */
#pragma once

#include "lane.h"
#include "port.h"

constexpr uint16_t MAD_LEN = 256;

struct roce_peer;

/*
 * Called during a poll, on the lane that received the MAD, with a private copy of it. If
 * `forwarded` is true, a lane of this device selected this lane, and the MAD must not be forwarded
 * again.
 */
typedef void gsi_receive_fn(struct rdmanic_lane *lane, const struct flow *flow, const uint8_t *mad,
			    bool forwarded);

void gsi_listen(struct rdmanic_lane *lane, gsi_receive_fn *receive);

/*
 * gsi_send() and gsi_forward() transmit immediately, inside or outside a poll. They return 0;
 * -EAGAIN if no buffer is free or the next hop is unresolved; or -EHOSTUNREACH.
 */

/* Sends through the port. Before its first use, `route` must be zero except for `flow`. */
int gsi_send(struct rdmanic_lane *lane, struct route *route, const void *mad);

/* Sends through the port, in a packed datagram that is padded to `datagram_len` bytes. */
int gsi_send_padded(struct roce_peer *peer, const void *mad, uint32_t datagram_len);

/* Sends a local MAD, or one received from the port, to the lane in `slot`, which may be `lane`. */
int gsi_forward(struct rdmanic_lane *lane, uint8_t slot, const struct flow *flow, const void *mad);
