/* SPDX-License-Identifier: BSD-3-Clause */
/* The lane counters. Only the lane's thread writes them. */
#pragma once

#include <stdint.h>

#define COUNTERS(X)                                                                                \
	X(TX_PACKETS, tx_packets)                                                                  \
	X(TX_BYTES, tx_bytes)                                                                      \
	X(RX_PACKETS, rx_packets)                                                                  \
	X(RX_BYTES, rx_bytes)                                                                      \
	X(HANDED_OFF, handed_off)                                                                  \
	X(SENT_BY_REFERENCE, sent_by_reference)                                                    \
	X(WAKEUPS_SENT, wakeups_sent)                                                              \
	X(PROBES_SENT, probes_sent)                                                                \
	X(PEER_PROBES_SENT, peer_probes_sent)                                                      \
	X(PEERS_NEGOTIATED, peers_negotiated)                                                      \
	X(PEER_RESTARTS, peer_restarts)                                                            \
	X(RENEGOTIATIONS, renegotiations)                                                          \
	X(PACKED_DATAGRAMS_SENT, packed_datagrams_sent)                                            \
	X(PACKED_DATAGRAMS_RECEIVED, packed_datagrams_received)                                    \
	X(SOCKET_SENDS, socket_sends)                                                              \
	X(DROP_PEER_PROBE, drop_peer_probe)                                                        \
	X(DROP_BAD_PACKING, drop_bad_packing)                                                      \
	X(DROP_PARTIAL_PACKET, drop_partial_packet)                                                \
	X(RETRANSMITS, retransmits)                                                                \
	X(EARLY_TIMEOUTS, early_timeouts)                                                          \
	X(ACK_TIMEOUTS, ack_timeouts)                                                              \
	X(LOSS_PROBES_SENT, loss_probes_sent)                                                      \
	X(DUPLICATE_REQUESTS, duplicate_requests)                                                  \
	X(OUT_OF_SEQUENCE, out_of_sequence)                                                        \
	X(SEQUENCE_NAKS_RECEIVED, sequence_naks_received)                                          \
	X(SACKS_SENT, sacks_sent)                                                                  \
	X(SACKS_RECEIVED, sacks_received)                                                          \
	X(HELD_OUT_OF_ORDER, held_out_of_order)                                                    \
	X(REORDER_POOL_FULL, reorder_pool_full)                                                    \
	X(SPURIOUS_RETRANSMITS, spurious_retransmits)                                              \
	X(READ_REPAIRS_REJECTED, read_repairs_rejected)                                            \
	X(ECN_MARKS, ecn_marks)                                                                    \
	X(CNPS_SENT, cnps_sent)                                                                    \
	X(CNPS_RECEIVED, cnps_received)                                                            \
	X(RNR_NAKS_SENT, rnr_naks_sent)                                                            \
	X(RNR_NAKS_RECEIVED, rnr_naks_received)                                                    \
	X(INVALID_REQUESTS, invalid_requests)                                                      \
	X(ACCESS_ERRORS, access_errors)                                                            \
	X(CQ_OVERFLOWS, cq_overflows)                                                              \
	X(CAPTURE_MISSED, capture_missed)                                                          \
	X(CONNECTIONS, connections)                                                                \
	X(CM_RETRIES, cm_retries)                                                                  \
	X(CM_DUPLICATES, cm_duplicates)                                                            \
	X(CM_OVER_LIMIT, cm_over_limit)                                                            \
	X(CM_BAD_REQUESTS, cm_bad_requests)                                                        \
	X(RECEIVE_WAITS, receive_waits)                                                            \
	X(TERMINATES_SENT, terminates_sent)                                                        \
	X(TERMINATES_RECEIVED, terminates_received)                                                \
	X(BAD_FPDU_CRCS, bad_fpdu_crcs)                                                            \
	X(DROP_BAD_MAD, drop_bad_mad)                                                              \
	X(DROP_INJECTED, drop_injected)                                                            \
	X(DROP_TRUNCATED, drop_truncated)                                                          \
	X(DROP_BAD_HEADER, drop_bad_header)                                                        \
	X(DROP_BAD_ICRC, drop_bad_icrc)                                                            \
	X(DROP_BAD_PKEY, drop_bad_pkey)                                                            \
	X(DROP_BAD_QKEY, drop_bad_qkey)                                                            \
	X(DROP_BAD_RING, drop_bad_ring)                                                            \
	X(DROP_BAD_REFERENCE, drop_bad_reference)                                                  \
	X(DROP_NO_QP, drop_no_qp)                                                                  \
	X(DROP_QP_STATE, drop_qp_state)                                                            \
	X(DROP_WRONG_PEER, drop_wrong_peer)                                                        \
	X(DROP_STALE_RESPONSE, drop_stale_response)                                                \
	X(DROP_NO_RECEIVE, drop_no_receive)                                                        \
	X(DROP_NOT_OURS, drop_not_ours)                                                            \
	X(DROP_WRONG_VLAN, drop_wrong_vlan)                                                        \
	X(DROP_TOO_LONG, drop_too_long)                                                            \
	X(DROP_BAD_IP, drop_bad_ip)                                                                \
	X(DROP_BAD_SOURCE, drop_bad_source)                                                        \
	X(DROP_FRAGMENT, drop_fragment)                                                            \
	X(DROP_OTHER_PROTOCOL, drop_other_protocol)                                                \
	X(DROP_BAD_ICMP, drop_bad_icmp)                                                            \
	X(DROP_BAD_DISCOVERY, drop_bad_discovery)                                                  \
	X(DROP_CONTROL_BUSY, drop_control_busy)                                                    \
	X(NEIGHBOUR_PROBES, neighbour_probes)                                                      \
	X(NEIGHBOURS_FULL, neighbours_full)                                                        \
	X(ADDRESS_CONFLICTS, address_conflicts)                                                    \
	X(ECHO_REPLIES, echo_replies)                                                              \
	X(ICMP_UNREACHABLE, icmp_unreachable)                                                      \
	X(PATH_MTU_EXCEEDED, path_mtu_exceeded)                                                    \
	X(MULTICAST_JOIN_ERRORS, multicast_join_errors)                                            \
	X(DROP_IN_SOCKET, drop_in_socket)                                                          \
	X(MBUF_POOL_EMPTY, mbuf_pool_empty)                                                        \
	X(DROP_HAND_OFF, drop_hand_off)                                                            \
	X(DROP_UNREACHABLE, drop_unreachable)

#define COUNTER_ENUM(id, name) COUNTER_##id,
enum counter : uint8_t {
	COUNTERS(COUNTER_ENUM) COUNTER_COUNT
};

struct counters {
	uint64_t value[COUNTER_COUNT];
};

static inline void counter_add(struct counters *counters, enum counter counter, uint64_t amount)
{
	/* Atomic, because other threads and processes read the counters. */
	__atomic_store_n(&counters->value[counter], counters->value[counter] + amount,
			 __ATOMIC_RELAXED);
}

static inline void counter_inc(struct counters *counters, enum counter counter)
{
	counter_add(counters, counter, 1);
}

const char *counter_get_name(enum counter counter);
