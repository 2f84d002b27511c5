/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The CM ports of a device. Each lane publishes its bindings in its own slot and then searches the
 * other slots for a conflict, so there is no lock that a stopped process could hold.
 */
#pragma once

#include "ipaddr.h"

constexpr int32_t SHM_PORTS = 1 << 16;
constexpr uint32_t SHM_PORT_ENTRIES = 1024;

enum shm_binding_flag : uint8_t {
	BINDING_SHARED = 1 << 0,    /* compatible with SHARED bindings of other lanes */
	BINDING_REUSEADDR = 1 << 1, /* compatible with other REUSEADDR bindings */
	BINDING_AFONLY = 1 << 2,    /* the IPv6 wildcard does not match IPv4 */
	BINDING_LISTENING = 1 << 3,
};

struct shm_binding {
	struct in6_addr ip;
	uint16_t port;
	uint8_t space;
	uint8_t flags;	/* enum shm_binding_flag */
	uint16_t index; /* of its entry, or SHM_PORT_ENTRIES if it is in `exclusive_ports` */
};

/* Zero-initialized means empty. Only the slot's lane writes it. */
struct shm_port_table {
	uint32_t entry_count; /* no later entry is in use */
	uint32_t exclusive_count;
	struct shm_port_entry {
		uint32_t key; /* the port, the space and the flags; 0 if the entry is free */
		uint32_t ip[4];
	} entries[SHM_PORT_ENTRIES];
	/* Bindings that have no entry. Each holds its port on every address and in every space. */
	uint64_t exclusive_ports[SHM_PORTS / 64];
};

struct shm_lane;

/* As with sockets, the IPv6 wildcard also matches IPv4, unless BINDING_AFONLY is set. */
bool shm_binding_matches(const struct shm_binding *binding, const struct in6_addr *ip);

/* Sets `binding->index`, and replaces a `binding->port` of 0 with an ephemeral port. */
[[nodiscard]] int shm_binding_add(struct shm_lane *lane, struct shm_binding *binding);
void shm_binding_remove(struct shm_lane *lane, const struct shm_binding *binding);

/* Returns -EADDRINUSE, and changes nothing, if the binding would conflict with those `flags`. */
[[nodiscard]] int shm_binding_set_flags(struct shm_lane *lane, struct shm_binding *binding,
					uint8_t flags);

/*
 * Returns the slot of a lane that listens on the address, else of one that has bound it, else 0.
 * `hash` selects among several.
 */
uint8_t shm_binding_find_slot(const struct shm_lane *lane, uint8_t space,
			      const struct endpoint *address, uint32_t hash);

/* Empties the table of a slot whose lane has closed or exited. */
void shm_port_table_reset(struct shm_port_table *table);
