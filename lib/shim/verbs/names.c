/* SPDX-License-Identifier: BSD-3-Clause */
/* String and unit conversions for the enums of verbs. */
#include "additions.h"
#include "objects.h"

#define LOOKUP_NAME(names, value)                                                                  \
	((size_t)(value) < ARRAY_SIZE(names) && (names)[value] ? (names)[value] : "unknown")

const char *ibv_node_type_str(enum ibv_node_type node_type)
{
	static const char *const names[] = {
		[IBV_NODE_CA] = "channel adapter",
		[IBV_NODE_SWITCH] = "switch",
		[IBV_NODE_ROUTER] = "router",
		[IBV_NODE_RNIC] = "iWARP NIC",
	};

	return LOOKUP_NAME(names, node_type);
}

const char *ibv_port_state_str(enum ibv_port_state port_state)
{
	static const char *const names[] = {
		[IBV_PORT_DOWN] = "down",
		[IBV_PORT_INIT] = "init",
		[IBV_PORT_ARMED] = "armed",
		[IBV_PORT_ACTIVE] = "active",
	};

	return LOOKUP_NAME(names, port_state);
}

const char *ibv_event_type_str(enum ibv_event_type event)
{
	static const char *const names[] = {
		[IBV_EVENT_CQ_ERR] = "CQ error",
		[IBV_EVENT_QP_FATAL] = "fatal QP error",
		[IBV_EVENT_QP_REQ_ERR] = "invalid request from the peer",
		[IBV_EVENT_QP_ACCESS_ERR] = "access violation by the peer",
		[IBV_EVENT_COMM_EST] = "communication established",
		[IBV_EVENT_SQ_DRAINED] = "send queue drained",
		[IBV_EVENT_DEVICE_FATAL] = "fatal device error",
		[IBV_EVENT_PORT_ACTIVE] = "port active",
		[IBV_EVENT_PORT_ERR] = "port error",
		[IBV_EVENT_SRQ_LIMIT_REACHED] = "SRQ limit reached",
		[IBV_EVENT_QP_LAST_WQE_REACHED] = "last WQE reached",
		[IBV_EVENT_GID_CHANGE] = "GID table change",
	};

	return LOOKUP_NAME(names, event);
}

const char *verbs_get_opcode_name(enum ibv_wr_opcode opcode)
{
	static const char *const names[] = {
		[IBV_WR_RDMA_WRITE] = "rdma-write",
		[IBV_WR_RDMA_WRITE_WITH_IMM] = "rdma-write-with-imm",
		[IBV_WR_SEND] = "send",
		[IBV_WR_SEND_WITH_IMM] = "send-with-imm",
		[IBV_WR_RDMA_READ] = "rdma-read",
		[IBV_WR_ATOMIC_CMP_AND_SWP] = "atomic-cmp-and-swp",
		[IBV_WR_ATOMIC_FETCH_AND_ADD] = "atomic-fetch-and-add",
		[IBV_WR_LOCAL_INV] = "local-inv",
		[IBV_WR_BIND_MW] = "bind-mw",
		[IBV_WR_SEND_WITH_INV] = "send-with-inv",
		[IBV_WR_TSO] = "tso",
		[IBV_WR_DRIVER1] = "driver1",
		[IBV_WR_ATOMIC_WRITE] = "atomic-write",
		[WR_OPCODE_FLUSH] = "flush",
	};

	return LOOKUP_NAME(names, opcode);
}

const char *ibv_wc_status_str(enum ibv_wc_status status)
{
	return rdmanic_wc_status_text((enum rdmanic_wc_status)status);
}

/* `mult` is in units of 2.5 Gb/s, or -1 where libibverbs gives none. */
static const struct rate {
	enum ibv_rate rate;
	int mbps;
	int mult;
} rates[] = {
	{ IBV_RATE_2_5_GBPS, 2500, 1 },	      { IBV_RATE_5_GBPS, 5000, 2 },
	{ IBV_RATE_10_GBPS, 10000, 4 },	      { IBV_RATE_14_GBPS, 14062, -1 },
	{ IBV_RATE_20_GBPS, 20000, 8 },	      { IBV_RATE_25_GBPS, 25781, -1 },
	{ IBV_RATE_28_GBPS, 28125, 11 },      { IBV_RATE_30_GBPS, 30000, 12 },
	{ IBV_RATE_40_GBPS, 40000, 16 },      { IBV_RATE_50_GBPS, 53125, 20 },
	{ IBV_RATE_56_GBPS, 56250, -1 },      { IBV_RATE_60_GBPS, 60000, 24 },
	{ IBV_RATE_80_GBPS, 80000, 32 },      { IBV_RATE_100_GBPS, 103125, -1 },
	{ IBV_RATE_112_GBPS, 112500, -1 },    { IBV_RATE_120_GBPS, 120000, 48 },
	{ IBV_RATE_168_GBPS, 168750, -1 },    { IBV_RATE_200_GBPS, 206250, -1 },
	{ IBV_RATE_300_GBPS, 309375, -1 },    { IBV_RATE_400_GBPS, 425000, 160 },
	{ IBV_RATE_600_GBPS, 637500, 240 },   { IBV_RATE_800_GBPS, 850000, 320 },
	{ IBV_RATE_1200_GBPS, 1275000, 480 },
};

#define DEFINE_RATE_LOOKUP(function, key, result, default_value)                                   \
	typeof(((struct rate *)0)->result) function(typeof(((struct rate *)0)->key) key)           \
	{                                                                                          \
		for (size_t i = 0; i < ARRAY_SIZE(rates); i++) {                                   \
			if ((int)(key) > 0 && rates[i].key == (key))                               \
				return rates[i].result;                                            \
		}                                                                                  \
		return default_value;                                                              \
	}

DEFINE_RATE_LOOKUP(ibv_rate_to_mult, rate, mult, -1)
DEFINE_RATE_LOOKUP(ibv_rate_to_mbps, rate, mbps, -1)
DEFINE_RATE_LOOKUP(mult_to_ibv_rate, mult, rate, IBV_RATE_MAX)
DEFINE_RATE_LOOKUP(mbps_to_ibv_rate, mbps, rate, IBV_RATE_MAX)
