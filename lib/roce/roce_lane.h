/* SPDX-License-Identifier: BSD-3-Clause */
/* A RoCEv2 lane. It reaches its device's lanes by shared memory, and other peers by the port. */
#pragma once

#include <rdmanic_roce.h>

#include "bth.h"
#include "gsi.h"
#include "hash_table.h"
#include "lossy_state.h"
#include "pack.h"
#include "path.h"
#include "shared_block.h"
#include "shm_lane.h"

/* Shared memory needs no framing and no ICRC, so connected QPs use larger packets there. */
constexpr uint32_t SHM_PATH_MTU = 16384;
constexpr uint32_t PACKET_BYTES_MAX = TRANSPORT_HEADERS_MAX + SHM_PATH_MTU;
constexpr uint16_t MULTICAST_GROUPS_MAX = 1024;
constexpr uint16_t SOURCE_PORT_FIRST = 0xc000;

/* The bytes that may still be processed in a poll or a quantum. */
typedef int32_t budget_t;

/* Charged to a budget for each packet, in addition to its payload. */
constexpr budget_t PACKET_COST = 512;

/* A shared-memory record is one packet, preceded by the prefixes that its type selects. */
enum record_type : uint8_t {
	RECORD_FLOW = 1 << 0,	    /* a struct flow */
	RECORD_BUFFER_REF = 1 << 1, /* a struct buffer_ref, which replaces the payload */
	RECORD_FROM_PORT = 1 << 2,  /* no prefix: another lane received it from the port */
};

struct roce_lane {
	struct rdmanic_lane base;
	struct shm_lane *shm;
	struct port *port;
	double drop_probability;
	struct port_queue *port_queue; /* null if the device has none */
	uint32_t path_mtu;	       /* the port's */
	budget_t port_quantum; /* what a QP on the port may transmit before the next QP is served */
	struct roce_path port_path; /* the initial path of each QP */
	uint16_t tx_reserved_count; /* valid entries in `tx_buffers` */
	uint16_t tx_frame_count;    /* committed entries in `tx_frames` */
	bool holds_rx_frames; /* received frames are in use, so the port must not release them */
	bool has_forwarded_frames; /* another lane has forwarded a frame from the port */
	uint32_t stall_count;	   /* consecutive transmit rounds in which every QP was blocked */
	uint64_t one_sided_ns;	   /* when a WRITE, READ or atomic last arrived on the port */

	uint64_t port_burst_count; /* bursts given to the port that left `stage` empty */
	uint64_t port_sent_count;  /* of those, the ones known to have left its backlog */
	/* By `delivery.node`: QPs that received a message in this poll, or hold a completion. */
	struct list delivery_list;
	uint64_t delivery_progress_ns; /* when a completion was last held or released */
	/* By `resp.delayed_ack_node`: QPs with unacknowledged packets that had no AckReq. */
	struct list delayed_ack_list;
	struct timer delayed_ack_timer;
	/*
	 * By `keepalive_node`: connected QPs with a peer on this device; those with a remote peer,
	 * until keepalive_run_periodic() hands them to that peer's struct keepalive;
	 * and UD QPs, whose WQEs refer to address handles.
	 */
	struct list local_keepalive_qps;
	struct list remote_keepalive_qps;
	struct list datagram_qps;
	uint32_t seen_peer_exit_count;
	struct timer periodic_timer;

	int sleep_fd; /* epoll: the shared-memory doorbell and the port's descriptor */
	bool port_armed;
	gsi_receive_fn *gsi_receive;
	struct hash_table group_table; /* struct multicast_group, by the hash of its GID */
	struct list groups;
	struct list address_handles;
	struct list retired_handles; /* destroyed, but a WQE may still refer to them */

	struct recovery_pools *recovery_pools; /* null without selective repeat */
	struct lossy_state default_lossy_state;
	struct peer_table peers;
	struct unpacker *unpacker; /* null unless `peers` has PEER_FEATURE_PACKING */

	struct frame tx_buffers[PORT_BURST];
	struct frame tx_frames[PORT_BURST];
	struct shm_map_cache map_cache;
	uint8_t scratch[PACKET_BYTES_MAX + sizeof(struct flow)]; /* for EGRESS_DISCARD */
	struct pack_stage stage;
};

static inline struct roce_lane *to_roce_lane(const struct rdmanic_lane *lane)
{
	return (struct roce_lane *)lane;
}

/* A parsed packet and its source. */
struct rx_packet {
	struct packet packet;
	const struct flow *flow; /* null for a connected QP's packet from another lane */
	struct mapped_ref ref;	 /* `generation` is null unless the payload is by reference */
	uint32_t len;
	uint8_t src_slot; /* the sending lane, or 0 if the packet came from the port */
};

/*
 * Call after copying the payload. Returns false if the sender revoked the reference during the
 * copy; the caller must then drop the packet.
 */
static inline bool rx_packet_ref_is_valid(const struct rx_packet *rx)
{
	return likely(!rx->ref.generation) || mapped_ref_is_valid(&rx->ref);
}

uint32_t ingress_poll(struct rdmanic_lane *lane);

/* Why a QP stopped transmitting. RTE_MAX() combines two values, so their order matters. */
enum tx_status : uint32_t {
	TX_DONE,	     /* nothing more to send for now */
	TX_BUDGET_EXHAUSTED, /* more to send: reschedule the QP */
	TX_BLOCKED,	     /* no free buffer, or the next hop is unresolved */
};
