/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The path between a connected QP and its peer. The requester, completer and responder test its
 * properties; only egress, ingress, scheduling and keepalive depend on its kind.
 */
#pragma once

#include "bits.h"

enum roce_path_kind : uint8_t {
	ROCE_PATH_PORT, /* through the device's port */
	ROCE_PATH_SHM,	/* through a shared-memory ring, to a lane of this device */
};

struct roce_path {
	enum roce_path_kind kind;
	uint8_t peer_slot; /* the peer lane's slot; 0 for ROCE_PATH_PORT */
	uint8_t mtu_shift; /* log2 of the payload bytes in a full packet */
	uint8_t tailroom;  /* bytes that the path appends to each packet: the ICRC */
	/*
	 * Packets are neither dropped nor reordered. The requester then needs no congestion window
	 * and no RTT samples, and the responder may delay ACKs (shared_ack.c).
	 */
	bool lossless;
	bool by_reference; /* a struct buffer_ref may replace a payload */
	uint32_t features; /* enum peer_feature: the extensions that the QP may send (peer.h) */
};
