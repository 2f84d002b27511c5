/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The remote lanes that a lane's RC QPs are connected to, and the extensions that each accepts.
 *
 * A QP sends standard packets until the peer answers a probe that was sent after the QP was
 * connected, so a peer that restarts as another implementation sees only the probe. Answering
 * takes no state.
 */
#pragma once

#include "extension.h"
#include "hash_table.h"
#include "keepalive.h"
#include "list.h"
#include "port.h"
#include "timer.h"

struct roce_lane;
struct roce_qp;

/* QPs share a peer if they have the same destination slot, addresses, traffic class and TTL. */
struct roce_peer {
	/* Read for each burst. */
	uint32_t packed_path_mtu; /* the largest path MTU that may be packed; 0 for none */
	uint32_t datagram_len;	  /* of a full packed datagram, as a UDP payload */
	uint32_t train_bytes_max; /* the record bytes that fit in one UDP GSO message */
	uint16_t train_number;	  /* 1 + its index in pack_stage.trains, or 0 */
	uint8_t slot;
	uint32_t flowlet_bytes; /* sent since the UDP source port changed */
	uint64_t next_sequence;
	struct route route;

	uint32_t features;	   /* enum peer_feature: those that both ends support */
	uint32_t rx_buffer_bytes;  /* what the peer's port can queue; 0 if unknown */
	uint64_t incarnation;	   /* changes when the lane restarts; 0 before the first answer */
	uint16_t max_mtu;	   /* the smaller of the two ports' IP MTUs */
	uint16_t confirmed_mtu;	   /* the largest IP packet known to reach the peer */
	uint32_t pool_usage[2];	   /* entries that its QPs hold, by enum pool_kind */
	uint64_t checked_sequence; /* `next_sequence` after the last check of `confirmed_mtu` */
	uint8_t mtu_check_count;   /* unanswered checks in a row */
	uint8_t attempt_count;
	bool awaits_answer;
	uint32_t first_serial; /* answers to earlier probes are stale */
	uint32_t next_serial;
	struct timer timer;
	/* By `peer_link.node`: the QPs that an answer has confirmed, and the others. */
	struct list qps;
	struct list pending_qps;
	struct keepalive keepalive;

	struct roce_lane *lane;
	struct hash_node by_key;
	struct list node;
	struct list idle_node; /* linked while it has no QP */
};

/* A QP's membership of a peer. It is valid when zeroed. */
struct peer_link {
	struct roce_peer *peer; /* null unless the QP is an RC QP that is connected by the port */
	struct list node;
	uint32_t serial; /* of the first probe whose answer can confirm the QP */
};

struct peer_table {
	uint32_t features; /* enum peer_feature: those that this lane accepts and offers */
	uint64_t incarnation;
	uint64_t hash_seed;
	uint64_t seen_retransmit_count;
	bool is_checking_mtu; /* a peer may have an unanswered check */
	struct hash_table by_key;
	struct list list;      /* by `node` */
	struct list idle_list; /* by `idle_node` */
};

[[nodiscard]] int peer_table_init(struct roce_lane *lane);
void peer_table_fini(struct roce_lane *lane);

/* Frees the peers that have no QP. No other call frees one, so a poll may fail a peer's QPs. */
void peer_table_run_periodic(struct roce_lane *lane);

/* Attaches `qp` to the peer that `flow` and `dest_qpn` lead to. Returns 0 or -ENOMEM. */
[[nodiscard]] int peer_attach(struct roce_qp *qp, const struct flow *flow, uint32_t dest_qpn);

/* Does nothing if `qp` has no peer. */
void peer_detach(struct roce_qp *qp);

/*
 * Returns `qp` to standard packets until the peer answers again. Call when its packets go
 * unacknowledged: the peer may have been replaced, or the path's MTU may have fallen.
 */
void peer_renegotiate(struct roce_qp *qp);

/* Processes a MAD for which mad_is_probe() is true. `forwarded` is as for gsi_receive_fn. */
void peer_receive_probe(struct roce_lane *lane, const struct flow *flow, const uint8_t *mad,
			bool forwarded);
