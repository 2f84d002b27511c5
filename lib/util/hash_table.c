/* SPDX-License-Identifier: BSD-3-Clause */
#include "hash_table.h"

#include <stdlib.h>

constexpr uint32_t INITIAL_BUCKET_COUNT = 64;

bool hash_table_try_init(struct hash_table *table)
{
	*table = (struct hash_table){ .buckets = calloc(INITIAL_BUCKET_COUNT,
							sizeof(struct hash_node *)),
				      .mask = INITIAL_BUCKET_COUNT - 1 };
	return table->buckets;
}

void hash_table_fini(struct hash_table *table)
{
	free(table->buckets);
}

static void hash_table_link_node(struct hash_table *table, struct hash_node *node)
{
	hash_node_link(&table->buckets[node->key & table->mask], node);
}

/* Doubles the bucket count. If allocation fails, the table stays valid with longer chains. */
static void hash_table_grow(struct hash_table *table)
{
	struct hash_node **old_buckets = table->buckets;
	uint32_t old_size = table->mask + 1;
	struct hash_node **buckets = calloc((size_t)old_size * 2, sizeof(struct hash_node *));

	if (!buckets)
		return;
	table->buckets = buckets;
	table->mask = old_size * 2 - 1;
	for (uint32_t i = 0; i < old_size; i++) {
		for (struct hash_node *node = old_buckets[i], *next; node; node = next) {
			next = node->next;
			hash_table_link_node(table, node);
		}
	}
	free(old_buckets);
}

void hash_table_add(struct hash_table *table, struct hash_node *node, uint64_t key)
{
	if (table->count++ > table->mask)
		hash_table_grow(table);
	node->key = key;
	hash_table_link_node(table, node);
}

void hash_table_remove(struct hash_table *table, struct hash_node *node)
{
	if (!node->pprev)
		return;
	hash_node_unlink(node);
	table->count--;
}

void hash_table_visit(const struct hash_table *table, void (*visit)(struct hash_node *node))
{
	for (uint32_t i = 0; table->count && i <= table->mask; i++) {
		for (struct hash_node *node = table->buckets[i]; node; node = node->next)
			visit(node);
	}
}
