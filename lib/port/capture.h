/* SPDX-License-Identifier: BSD-3-Clause */
/* Sends copies of a lane's packets through a shared-memory ring to the capturing process. */
#pragma once

#include "port.h"
#include "shm_lane.h"

/* A capture record is this header and an Ethernet frame, padded to a multiple of 4 bytes. */
struct capture_header {
	uint64_t realtime_ns;
	uint32_t len;
} __rte_packed;

static inline bool capture_is_enabled(const struct shm_lane *lane)
{
	return unlikely(lane->capturer != 0);
}

/* Starts or stops capturing, according to segment->capturer. */
void capture_update(struct shm_lane *lane);

/* Captures whole Ethernet frames, except packed datagrams: the engine captures their packets. */
void capture_frames(struct shm_lane *lane, const struct frame *frames, uint16_t n);

/*
 * Captures a RoCE packet, with synthesized Ethernet, IP and UDP headers and ICRC. `ref_payload` is
 * its payload if that was sent by reference; otherwise `ref_len` is 0.
 */
void capture_packet(struct shm_lane *lane, const struct flow *flow, const uint8_t *packet,
		    uint32_t len, const uint8_t *ref_payload, uint32_t ref_len);
