/* SPDX-License-Identifier: BSD-3-Clause */
/* The neighbour cache: a set-associative map from next-hop IP to MAC, shared by a port's lanes. */
#pragma once

#include <pthread.h>

#include <rte_ether.h>

#include "port.h"

constexpr int NEIGHBOUR_SETS = 512;
constexpr int NEIGHBOUR_WAYS = 8;

struct neighbour {
	struct in6_addr ip;
	struct rte_ether_addr mac;
	bool is_valid;
	bool is_resolved;    /* `mac` is valid */
	bool is_tx_target;   /* looked up for Tx, not only learned from its requests */
	uint8_t probe_count; /* unanswered so far */
	uint64_t confirmed_ns;
	uint64_t probed_ns;
	uint64_t used_ns;
};

/* Each route caches its MAC, so sending a packet does not take `mutex`. */
struct neighbours {
	uint64_t generation; /* incremented when a MAC in use changes or expires */
	uint64_t hash_key;
	pthread_mutex_t mutex;
	struct neighbour sets[NEIGHBOUR_SETS][NEIGHBOUR_WAYS];
};

enum probe_type : uint8_t {
	PROBE_NONE,
	PROBE_UNICAST,
	PROBE_BROADCAST,
};

struct neighbour_result {
	enum route_status status;
	enum probe_type probe; /* for the caller to send */
	bool table_full;
	struct rte_ether_addr mac;
};

void neighbours_init(struct neighbours *table);
void neighbours_destroy(struct neighbours *table);

/* With `revalidate`, a MAC is probed after 100 ms instead of 10 s. It stays usable meanwhile. */
struct neighbour_result neighbours_find(struct neighbours *table, const struct in6_addr *ip,
					bool revalidate, uint64_t now_ns);

enum learn_mode : uint8_t {
	LEARN_IF_UNKNOWN, /* resolves an entry, but does not replace its MAC */
	LEARN_UPDATE,
	LEARN_CREATE,
};

/* Returns false if the set is full. A null `mac` confirms the cached address. */
bool neighbours_learn(struct neighbours *table, const struct in6_addr *ip,
		      const struct rte_ether_addr *mac, enum learn_mode mode, uint64_t now_ns);

uint32_t neighbours_count_resolved(struct neighbours *table);
