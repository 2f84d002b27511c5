/* SPDX-License-Identifier: BSD-3-Clause */
#include "neighbours.h"

#include "clock.h"

constexpr uint64_t STALE_NS = 10 * NS_PER_S;
constexpr uint64_t REVALIDATE_NS = 100 * NS_PER_MS;
constexpr uint64_t FIRST_PROBE_NS = 10 * NS_PER_MS; /* doubles with each probe */
constexpr uint64_t FAILED_NS = 3 * NS_PER_S;	    /* from the last probe to a new attempt */
constexpr uint64_t PROTECTED_NS = 30 * NS_PER_S;    /* no eviction this long after the last use */

constexpr uint8_t PROBES_MAX = 8;

/* Lanes sample the clock independently, so `then_ns` can be after `now_ns`. */
static uint64_t neighbours_get_elapsed_ns(uint64_t then_ns, uint64_t now_ns)
{
	return now_ns > then_ns ? now_ns - then_ns : 0;
}

void neighbours_init(struct neighbours *table)
{
	memset(table, 0, sizeof(*table));
	table->hash_key = random_get_seed();
	pthread_mutex_init(&table->mutex, nullptr);
}

void neighbours_destroy(struct neighbours *table)
{
	pthread_mutex_destroy(&table->mutex);
}

static struct neighbour *neighbours_get_set(struct neighbours *table, const struct in6_addr *ip)
{
	return table->sets[ip_hash(ip, table->hash_key) % NEIGHBOUR_SETS];
}

static struct neighbour *neighbours_find_in_set(struct neighbour *set, const struct in6_addr *ip)
{
	for (int way = 0; way < NEIGHBOUR_WAYS; way++) {
		if (set[way].is_valid && ip_equal(&set[way].ip, ip))
			return &set[way];
	}
	return nullptr;
}

/*
 * Evicts the least recently used entry. A Tx target is exempt for PROTECTED_NS after its last use,
 * unless it is unresolved and the new entry is also for Tx.
 */
static struct neighbour *neighbours_insert_entry(struct neighbour *set, const struct in6_addr *ip,
						 bool is_for_tx, uint64_t now_ns)
{
	struct neighbour *lru_entry = nullptr;

	for (int way = 0; way < NEIGHBOUR_WAYS; way++) {
		struct neighbour *entry = &set[way];

		if (!entry->is_valid) {
			lru_entry = entry;
			break;
		}
		if (entry->is_tx_target && (entry->is_resolved || !is_for_tx) &&
		    neighbours_get_elapsed_ns(entry->used_ns, now_ns) < PROTECTED_NS)
			continue;
		if (!lru_entry || entry->used_ns < lru_entry->used_ns)
			lru_entry = entry;
	}
	if (lru_entry)
		*lru_entry = (struct neighbour){ .ip = *ip, .is_valid = true, .used_ns = now_ns };
	return lru_entry;
}

/* The release store pairs with the load in ether_queue_receive(), which resolves routes again. */
static void neighbours_invalidate_routes(struct neighbours *table)
{
	store_release(&table->generation, table->generation + 1);
}

static struct neighbour_result neighbours_resolve_entry(struct neighbours *table,
							struct neighbour *entry, bool revalidate,
							uint64_t now_ns)
{
	struct neighbour_result result = { .mac = entry->mac };
	uint64_t elapsed_ns = neighbours_get_elapsed_ns(entry->probed_ns, now_ns);
	bool is_probe_due;

	if (elapsed_ns >= FAILED_NS)
		entry->probe_count = 0;
	if (entry->probe_count)
		is_probe_due = elapsed_ns >= FIRST_PROBE_NS << (entry->probe_count - 1);
	else
		is_probe_due = !entry->is_resolved ||
			       neighbours_get_elapsed_ns(entry->confirmed_ns, now_ns) >=
				       (revalidate ? REVALIDATE_NS : STALE_NS);
	entry->is_tx_target = true;
	entry->used_ns = now_ns;
	if (is_probe_due && entry->probe_count == PROBES_MAX) {
		if (entry->is_resolved)
			neighbours_invalidate_routes(table);
		entry->is_resolved = false;
		result.status = ROUTE_UNREACHABLE;
		return result;
	}
	if (is_probe_due) {
		result.probe =
			entry->is_resolved && !entry->probe_count ? PROBE_UNICAST : PROBE_BROADCAST;
		entry->probe_count++;
		entry->probed_ns = now_ns;
	}
	result.status = entry->is_resolved ? ROUTE_READY : ROUTE_PENDING;
	return result;
}

struct neighbour_result neighbours_find(struct neighbours *table, const struct in6_addr *ip,
					bool revalidate, uint64_t now_ns)
{
	struct neighbour_result result = { .status = ROUTE_UNREACHABLE, .table_full = true };
	struct neighbour *set = neighbours_get_set(table, ip);
	struct neighbour *entry;

	pthread_mutex_lock(&table->mutex);
	entry = neighbours_find_in_set(set, ip);
	if (!entry)
		entry = neighbours_insert_entry(set, ip, true, now_ns);
	if (entry)
		result = neighbours_resolve_entry(table, entry, revalidate, now_ns);
	pthread_mutex_unlock(&table->mutex);
	return result;
}

static void neighbours_update_entry(struct neighbours *table, struct neighbour *entry,
				    const struct rte_ether_addr *mac, enum learn_mode mode,
				    uint64_t now_ns)
{
	if (!mac && !entry->is_resolved)
		return;
	if (mac && entry->is_resolved && !rte_is_same_ether_addr(mac, &entry->mac)) {
		if (mode == LEARN_IF_UNKNOWN)
			return;
		if (entry->is_tx_target)
			neighbours_invalidate_routes(table);
	}
	if (mac)
		entry->mac = *mac;
	entry->is_resolved = true;
	entry->probe_count = 0;
	entry->confirmed_ns = now_ns;
}

bool neighbours_learn(struct neighbours *table, const struct in6_addr *ip,
		      const struct rte_ether_addr *mac, enum learn_mode mode, uint64_t now_ns)
{
	struct neighbour *set = neighbours_get_set(table, ip);
	struct neighbour *entry;

	pthread_mutex_lock(&table->mutex);
	entry = neighbours_find_in_set(set, ip);
	if (!entry && mode == LEARN_CREATE)
		entry = neighbours_insert_entry(set, ip, false, now_ns);
	if (entry)
		neighbours_update_entry(table, entry, mac, mode, now_ns);
	pthread_mutex_unlock(&table->mutex);
	return entry || mode != LEARN_CREATE;
}

uint32_t neighbours_count_resolved(struct neighbours *table)
{
	uint32_t count = 0;

	pthread_mutex_lock(&table->mutex);
	for (int set = 0; set < NEIGHBOUR_SETS; set++) {
		for (int way = 0; way < NEIGHBOUR_WAYS; way++)
			count += table->sets[set][way].is_resolved;
	}
	pthread_mutex_unlock(&table->mutex);
	return count;
}
