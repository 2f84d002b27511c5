/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Builds packed datagrams. Packets are staged as records until the egress is flushed. The records
 * for one peer, a train, are then cut into datagrams, which are all full except the last.
 */
#pragma once

#include "peer.h"

constexpr uint16_t PACK_RUNS_MAX = 256;
constexpr uint16_t PACK_TRAINS_MAX = PORT_BURST;

/* Consecutive records of one train in pack_stage.bytes. */
struct pack_run {
	uint32_t offset;
	uint32_t end;
	struct pack_run *next;
};

struct pack_train {
	struct roce_peer *peer;
	struct pack_run *first_run; /* that has unsent bytes */
	struct pack_run *last_run;
	uint32_t body_len;	   /* of a full datagram */
	uint32_t continuation_len; /* the unsent bytes of a record that is partly sent */
};

struct pack_stage {
	struct roce_peer *current_peer; /* the owner of runs[run_count], which may grow; or null */
	uint32_t len;
	uint16_t run_count;
	uint16_t train_count;
	uint16_t sent_train_count;
	bool is_sealed; /* sending has begun, so no record may be added */
	struct pack_train trains[PACK_TRAINS_MAX];
	struct pack_run runs[PACK_RUNS_MAX];
	uint8_t bytes[GSO_MESSAGE_BYTES_MAX];
};

static inline bool pack_is_empty(const struct pack_stage *stage)
{
	return !stage->len;
}

static inline bool pack_has_space(const struct pack_stage *stage, const struct roce_peer *peer,
				  uint32_t packet_len)
{
	return stage->len + PACKED_RECORD_HEADER_LEN + packet_len <= peer->train_bytes_max;
}

/* Makes `peer` the current peer. Returns false if the stage must be sent first. */
[[nodiscard]] bool pack_begin_run(struct pack_stage *stage, struct roce_peer *peer,
				  uint32_t packet_len);

/* The buffer for the current peer's next packet. */
static inline uint8_t *pack_get_buffer(struct pack_stage *stage)
{
	return stage->bytes + stage->len + PACKED_RECORD_HEADER_LEN;
}

static inline void pack_commit_record(struct pack_stage *stage, uint32_t packet_len)
{
	put_packed_record_header(stage->bytes + stage->len, packet_len);
	stage->len += PACKED_RECORD_HEADER_LEN + packet_len;
}

/* Returns whether there is a datagram to write. The stage stays sealed until it is empty. */
bool pack_seal(struct pack_stage *stage);

/* Writes the next datagram of a sealed stage at `frame->data`, and sets the other fields. */
void pack_write_datagram(struct pack_stage *stage, struct frame *frame);

/* Writes a datagram of `datagram_len` bytes that holds `packet` and padding. */
void pack_write_padded(struct roce_peer *peer, const uint8_t *packet, uint32_t packet_len,
		       uint8_t *datagram, uint32_t datagram_len);
