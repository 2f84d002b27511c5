/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A growing intrusive hash table that allows duplicate keys. rte_hash needs EAL and a fixed size.
 */
#pragma once

#include "compiler.h"
#include "error.h"

struct hash_node {
	struct hash_node *next;
	struct hash_node **pprev; /* the pointer to this node; null while unlinked */
	uint64_t key;
};

/* Inserts `node` at the head of the chain in `*bucket`. */
static inline void hash_node_link(struct hash_node **bucket, struct hash_node *node)
{
	node->pprev = bucket;
	node->next = *bucket;
	if (node->next)
		node->next->pprev = &node->next;
	*bucket = node;
}

static inline void hash_node_unlink(struct hash_node *node)
{
	*node->pprev = node->next;
	if (node->next)
		node->next->pprev = node->pprev;
	node->pprev = nullptr;
}

struct hash_table {
	struct hash_node **buckets;
	uint32_t mask;
	uint32_t count;
};

/* Returns false if out of memory. Sets no error message, so the caller need not link error.c. */
[[nodiscard]] bool hash_table_try_init(struct hash_table *table);

/* Returns 0 or -ENOMEM. */
[[nodiscard]] static inline int hash_table_init(struct hash_table *table)
{
	return hash_table_try_init(table) ? 0 : set_error_no_memory("a hash table");
}

void hash_table_fini(struct hash_table *table);

/* The low bits of `key` select the bucket, so hash any key that a peer controls. */
void hash_table_add(struct hash_table *table, struct hash_node *node, uint64_t key);

/* Does nothing if `node` is unlinked. */
void hash_table_remove(struct hash_table *table, struct hash_node *node);

static inline struct hash_node *hash_node_find_match(struct hash_node *node, uint64_t key)
{
	while (node && node->key != key)
		node = node->next;
	return node;
}

static inline struct hash_node *hash_table_find(const struct hash_table *table, uint64_t key)
{
	return hash_node_find_match(table->buckets[key & table->mask], key);
}

/* Calls `visit` for each node, in no particular order. `visit` must not add or remove nodes. */
void hash_table_visit(const struct hash_table *table, void (*visit)(struct hash_node *node));

#define hash_table_for_each_match(node, table, search_key)                                         \
	for (struct hash_node *node = hash_table_find(table, search_key); node;                    \
	     (node) = hash_node_find_match((node)->next, (node)->key))
