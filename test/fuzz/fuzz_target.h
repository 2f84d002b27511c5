/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The lane that the fuzzers feed. It has QPs of each type with outstanding requests, and memory
 * regions surrounded by canary bytes. No input may modify the canary or cause it to be sent.
 */
#pragma once

#include <rdmanic_roce.h>

#include "clock_source.h"
#include "input.h"
#include "ipaddr.h"

constexpr int TARGET_QP_COUNT = 4;
constexpr int TARGET_KEY_COUNT = 4;
constexpr uint32_t TARGET_MTU = 256;
constexpr size_t FUZZ_PACKET_BYTES = 1024;
constexpr uint32_t ETHER_LEN = 14;

struct fuzz_target {
	struct rdmanic_dev *dev;
	struct rdmanic_lane *lane;
	struct rdmanic_pd *pd;
	struct rdmanic_cq *cq;
	struct rdmanic_qp *qps[TARGET_QP_COUNT];
	uint32_t keys[TARGET_KEY_COUNT];
	uint8_t *base_addrs[TARGET_KEY_COUNT]; /* the first address that each key covers */
};

extern struct fuzz_target fuzz_target;

/* Opens the device once; later calls do nothing. */
void fuzz_target_open(const char *spec);

/* Create the QPs, connected to `peer_qpn` at `peer`; and destroy them and check the canary. */
void fuzz_target_begin_input(const struct in6_addr *peer, uint32_t peer_qpn);
void fuzz_target_end_input(void);

/* The steps of fuzz_target_begin_input(), for a fuzzer that connects the QPs itself. */
struct rdmanic_qp *fuzz_target_create_qp(enum rdmanic_qp_type type);
void fuzz_target_start_work(void);

/* Advances the clock by 2^(`delay_log2` % 32) ns, then polls. */
void fuzz_target_poll(uint8_t delay_log2);

/* Builds a packet from `input`, with its QPN, PSN, key and address relative to valid values. */
uint32_t fuzz_target_build_packet(struct input *input, uint8_t packet[FUZZ_PACKET_BYTES]);

/* Checks a packet that the lane sent. */
void fuzz_target_check_packet(const uint8_t *packet, uint32_t len);

/* wire.c: the "fuzz" port, an Ethernet port that receives what wire_feed_frame() is given. */
#define WIRE_SPEC "fuzz,ip=10.0.0.1/24,ip=fd00::1/64"

extern uint64_t wire_now_ns;
extern const struct clock_source wire_clock; /* reads `wire_now_ns` */
extern uint8_t wire_last_mad[256];

struct flow wire_get_flow(bool v6); /* from the peer to the lane */
void wire_put_ether(uint8_t *frame, uint16_t type);
void wire_feed_frame(const uint8_t *frame, uint32_t len);

/* Feeds `packet` in a frame with valid headers and a valid ICRC. */
void wire_feed_packet(const struct flow *flow, const uint8_t *packet, uint32_t len);

/* Feeds an ARP request and a neighbour solicitation, which resolve the peer's addresses. */
void wire_announce_peer(void);

/* Fill `bytes` with the canary; and search for it at every offset. */
void canary_fill(uint8_t *bytes, size_t len);
bool canary_is_present(const uint8_t *bytes, size_t len);
