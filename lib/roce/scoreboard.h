/* SPDX-License-Identifier: BSD-3-Clause */
/* The state of selective repeat in a QP. Its lists and buffers come from the lane's pools. */
#pragma once

#include "reorder.h"

enum hole_state : uint8_t {
	HOLE_OVERTAKEN, /* a packet that was sent later has arrived */
	HOLE_LOST,
	HOLE_RESENT,
};

struct hole {
	enum hole_state state;
	uint32_t time_ns;  /* when it was overtaken or resent */
	uint32_t next_psn; /* the requester's, when it was last sent */
};

/* The PSNs [first_psn, end_psn), in a singly linked list. */
struct psn_range {
	struct psn_range *next;
	uint32_t first_psn;
	uint32_t end_psn;
	union {
		struct hole hole; /* in a scoreboard */
		struct {
			uint64_t addr;
			uint32_t rkey;
			uint32_t remaining;
		} repair; /* the source of READ responses to repeat */
	};
};

/* A requester's. The PSNs are valid while `has_holes` is set. */
struct scoreboard {
	struct psn_range *response_holes;
	struct psn_range *request_holes;
	struct reorder_buffer *responses;
	uint32_t executed_psn; /* the responder has answered every earlier request */
	uint32_t reported_psn; /* each earlier PSN has arrived or is in a hole */
	uint32_t
		reorder_extra_ns; /* what spurious retransmissions added to the reordering window */
	bool has_resent;	  /* since the last spurious retransmission */
};

/* A responder's. */
struct sack_state {
	struct reorder_buffer *requests;
	struct psn_range *repairs;
	/* For the pending SACK. */
	uint32_t seen_end_psn;
	uint32_t timestamp;
	uint8_t flags;
	bool is_pending;
	/* Digests recorded since the last repair. At the maximum, the path is taken to be lossless.
	 */
	uint16_t digest_count;
	uint32_t digest_salt;
};
