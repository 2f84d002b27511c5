/* SPDX-License-Identifier: BSD-3-Clause */
/* The rules for sharing a port follow cma_check_port() in Linux's drivers/infiniband/core/cma.c. */
#include "shm_ports.h"

#include <sched.h>

#include "bitfield.h"
#include "clock.h"
#include "error.h"
#include "shm_lane.h"

/* Linux's default ip_local_port_range. */
constexpr uint16_t EPHEMERAL_FIRST = 32768;
constexpr uint16_t EPHEMERAL_COUNT = 28232;
/* The other entries are left to ports that the application chooses. */
constexpr uint32_t EPHEMERAL_ENTRIES = SHM_PORT_ENTRIES / 2;
/* Two lanes that publish conflicting bindings at once may both withdraw, and then retry. */
constexpr int BIND_ATTEMPTS = 64;

constexpr uint64_t KEY_PORT = BITS(15, 0);
constexpr uint64_t KEY_SPACE = BITS(23, 16);
constexpr uint64_t KEY_FLAGS = BITS(31, 24);
/* In KEY_FLAGS: the lane has not finished its search for a conflict. */
constexpr uint8_t BINDING_TENTATIVE = 1 << 7;

struct conflict {
	uint8_t slot; /* 0 if there is no conflict */
	bool is_tentative;
};

bool shm_binding_matches(const struct shm_binding *binding, const struct in6_addr *ip)
{
	if (!ip_is_any(&binding->ip))
		return ip_equal(&binding->ip, ip);
	return ip_is_v4(&binding->ip) == ip_is_v4(ip) ||
	       (ip_is_v4(ip) && !(binding->flags & BINDING_AFONLY));
}

static uint32_t binding_make_key(uint8_t space, uint16_t port, uint8_t flags)
{
	return (uint32_t)(field_prep(KEY_PORT, port) | field_prep(KEY_SPACE, space) |
			  field_prep(KEY_FLAGS, flags));
}

static uint16_t table_get_entry_count(const struct shm_port_table *table)
{
	const uint32_t count = load_acquire(&table->entry_count);

	return (uint16_t)RTE_MIN(count, SHM_PORT_ENTRIES);
}

static bool table_has_exclusive_port(const struct shm_port_table *table, uint16_t port)
{
	return load_acquire(&table->exclusive_count) && shm_test_bit(table->exclusive_ports, port);
}

/* Copies the first entry of `port` at or after `found->index`. Returns false if there is none. */
static bool table_find_entry(const struct shm_port_table *table, uint8_t space, uint16_t port,
			     struct shm_binding *found)
{
	for (const uint16_t count = table_get_entry_count(table); found->index < count;
	     found->index++) {
		const struct shm_port_entry *entry = &table->entries[found->index];
		const uint32_t key = load_acquire(&entry->key);

		if ((key & ~KEY_FLAGS) != binding_make_key(space, port, 0))
			continue;
		for (size_t i = 0; i < RTE_DIM(entry->ip); i++)
			found->ip.s6_addr32[i] = load_relaxed(&entry->ip[i]);
		found->flags = (uint8_t)field_get(KEY_FLAGS, key);
		return true;
	}
	return false;
}

static bool bindings_conflict(const struct shm_binding *a, const struct shm_binding *b,
			      bool is_same_lane)
{
	const uint8_t compatible_flags = BINDING_REUSEADDR | (is_same_lane ? 0 : BINDING_SHARED);

	return !(a->flags & b->flags & compatible_flags) &&
	       (shm_binding_matches(a, &b->ip) || shm_binding_matches(b, &a->ip));
}

/*
 * If `needs_unused_port`, every binding of the port conflicts. Also frees the slots of dead lanes
 * that have the port, so that no request is forwarded to them.
 */
static struct conflict shm_find_conflict(struct shm_lane *lane, const struct shm_binding *binding,
					 bool needs_unused_port, bool is_published)
{
	struct conflict conflict = {};

	slot_set_for_each(slot, &lane->segment->held) {
		const struct shm_port_table *table = &lane->segment->slots[slot].ports;
		const bool is_self = table == &lane->self->ports;
		const uint32_t own_index = is_self && is_published ? binding->index : UINT32_MAX;

		if (own_index != SHM_PORT_ENTRIES &&
		    table_has_exclusive_port(table, binding->port) &&
		    (is_self || shm_slot_check_alive(lane->shm, slot)))
			return (struct conflict){ slot };
		for (struct shm_binding other = {};
		     table_find_entry(table, binding->space, binding->port, &other);
		     other.index++) {
			if (!is_self && !shm_slot_check_alive(lane->shm, slot))
				break;
			if (other.index == own_index ||
			    !(needs_unused_port || bindings_conflict(binding, &other, is_self)))
				continue;
			conflict = (struct conflict){ slot, other.flags & BINDING_TENTATIVE };
			if (!conflict.is_tentative)
				return conflict;
		}
	}
	return conflict;
}

static void table_store_key(struct shm_port_table *table, const struct shm_binding *binding,
			    uint8_t flags)
{
	if (binding->index != SHM_PORT_ENTRIES)
		store_release(&table->entries[binding->index].key,
			      binding_make_key(binding->space, binding->port, flags));
}

/* Of two lanes that publish and then search, at least one finds the other's binding. */
static void table_publish_binding(struct shm_port_table *table, const struct shm_binding *binding)
{
	if (binding->index == SHM_PORT_ENTRIES) {
		store_release(&table->exclusive_count, table->exclusive_count + 1);
		shm_assign_bit(table->exclusive_ports, binding->port, true);
	} else {
		for (size_t i = 0; i < RTE_DIM(binding->ip.s6_addr32); i++)
			store_relaxed(&table->entries[binding->index].ip[i],
				      binding->ip.s6_addr32[i]);
		table_store_key(table, binding, binding->flags | BINDING_TENTATIVE);
		store_release(&table->entry_count,
			      RTE_MAX(table_get_entry_count(table), binding->index + 1));
	}
	full_barrier(); /* the stores above before the loads of shm_find_conflict() */
}

void shm_binding_remove(struct shm_lane *lane, const struct shm_binding *binding)
{
	struct shm_port_table *table = &lane->self->ports;
	uint32_t count = table_get_entry_count(table);

	if (binding->index == SHM_PORT_ENTRIES) {
		shm_assign_bit(table->exclusive_ports, binding->port, false);
		store_release(&table->exclusive_count, table->exclusive_count - 1);
		return;
	}
	store_release(&table->entries[binding->index].key, 0);
	while (count && !table->entries[count - 1].key)
		count--;
	store_release(&table->entry_count, count);
}

static struct conflict shm_try_bind_port(struct shm_lane *lane, const struct shm_binding *binding,
					 bool is_ephemeral)
{
	const bool needs_unused_port = is_ephemeral || binding->index == SHM_PORT_ENTRIES;
	/* A bind that is certain to fail must not make a concurrent one fail. */
	struct conflict conflict = shm_find_conflict(lane, binding, needs_unused_port, false);

	if (conflict.slot)
		return conflict;
	table_publish_binding(&lane->self->ports, binding);
	conflict = shm_find_conflict(lane, binding, needs_unused_port, true);
	if (conflict.slot)
		shm_binding_remove(lane, binding);
	else
		table_store_key(&lane->self->ports, binding, binding->flags);
	return conflict;
}

static int shm_set_conflict_error(const struct shm_lane *lane, const struct shm_binding *binding,
				  uint8_t slot)
{
	return set_error(EADDRINUSE, "port %u is in use on %.96s, by process %d", binding->port,
			 lane->segment->name, lane->segment->slots[slot].pid);
}

static int shm_bind_given_port(struct shm_lane *lane, const struct shm_binding *binding)
{
	struct conflict conflict = shm_try_bind_port(lane, binding, false);

	for (int attempt = 1; attempt < BIND_ATTEMPTS && conflict.is_tentative; attempt++) {
		sched_yield();
		conflict = shm_try_bind_port(lane, binding, false);
	}
	return conflict.slot ? shm_set_conflict_error(lane, binding, conflict.slot) : 0;
}

static int shm_bind_ephemeral_port(struct shm_lane *lane, struct shm_binding *binding)
{
	const uint64_t start = random_get_seed() % EPHEMERAL_COUNT;

	for (uint32_t i = 0; i < EPHEMERAL_COUNT; i++) {
		binding->port = (uint16_t)(EPHEMERAL_FIRST + (start + i) % EPHEMERAL_COUNT);
		if (!shm_try_bind_port(lane, binding, true).slot)
			return 0;
	}
	return set_error(EADDRNOTAVAIL, "all %d ephemeral ports of %.96s are in use",
			 EPHEMERAL_COUNT, lane->segment->name);
}

/* Returns SHM_PORT_ENTRIES if no entry below `limit` is free. */
static uint16_t table_find_free_index(const struct shm_port_table *table, uint32_t limit)
{
	for (uint32_t index = 0; index < limit; index++) {
		if (!table->entries[index].key)
			return (uint16_t)index;
	}
	return SHM_PORT_ENTRIES;
}

int shm_binding_add(struct shm_lane *lane, struct shm_binding *binding)
{
	binding->index = table_find_free_index(
		&lane->self->ports, binding->port ? SHM_PORT_ENTRIES : EPHEMERAL_ENTRIES);
	return binding->port ? shm_bind_given_port(lane, binding)
			     : shm_bind_ephemeral_port(lane, binding);
}

int shm_binding_set_flags(struct shm_lane *lane, struct shm_binding *binding, uint8_t flags)
{
	const uint8_t old_flags = binding->flags;
	uint8_t slot = 0;

	binding->flags = flags;
	if (old_flags & ~flags) {
		table_store_key(&lane->self->ports, binding,
				(flags & old_flags) | BINDING_TENTATIVE);
		full_barrier(); /* the store above before the loads of shm_find_conflict() */
		slot = shm_find_conflict(lane, binding, false, true).slot;
	}
	if (slot)
		binding->flags = old_flags;
	table_store_key(&lane->self->ports, binding, binding->flags);
	return slot ? shm_set_conflict_error(lane, binding, slot) : 0;
}

/* How well a lane's bindings match the destination of a request. */
enum port_match : uint8_t {
	MATCH_NONE,
	MATCH_BOUND,
	MATCH_LISTENING
};

static enum port_match table_match_address(const struct shm_port_table *table, uint8_t space,
					   const struct endpoint *address)
{
	enum port_match match =
		table_has_exclusive_port(table, address->port) ? MATCH_BOUND : MATCH_NONE;

	for (struct shm_binding binding = {};
	     table_find_entry(table, space, address->port, &binding); binding.index++) {
		if (!shm_binding_matches(&binding, &address->ip))
			continue;
		if (binding.flags & BINDING_LISTENING)
			return MATCH_LISTENING;
		match = MATCH_BOUND;
	}
	return match;
}

uint8_t shm_binding_find_slot(const struct shm_lane *lane, uint8_t space,
			      const struct endpoint *address, uint32_t hash)
{
	enum port_match best_match = MATCH_BOUND;
	uint8_t slots[SHM_SLOTS];
	uint32_t count = 0;

	slot_set_for_each(slot, &lane->segment->held) {
		const enum port_match match =
			table_match_address(&lane->segment->slots[slot].ports, space, address);

		if (match == MATCH_NONE || shm_get_slot_epoch(lane, slot) % 2 == 0)
			continue;
		if (match > best_match) {
			best_match = match;
			count = 0;
		}
		if (match == best_match)
			slots[count++] = slot;
	}
	return count ? slots[hash % count] : 0;
}

/* Writes only the pages that were used, since the others have no memory. */
void shm_port_table_reset(struct shm_port_table *table)
{
	for (uint32_t i = 0; i < table_get_entry_count(table); i++)
		store_relaxed(&table->entries[i].key, 0);
	store_release(&table->entry_count, 0);
	for (size_t i = 0; load_relaxed(&table->exclusive_count) && i < SHM_PORTS / 64; i++)
		store_relaxed(&table->exclusive_ports[i], 0);
	store_release(&table->exclusive_count, 0);
}
