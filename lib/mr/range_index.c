/* SPDX-License-Identifier: BSD-3-Clause */
#include "range_index.h"

constexpr uint32_t MIN_ORDER = 12;
/* Keeps the cells of different orders in different buckets. */
constexpr uint32_t ORDER_STRIDE = 2477;

static uint32_t range_get_order(struct address_range range)
{
	return RTE_MAX(MIN_ORDER, rte_log2_u64(range.end - range.start));
}

/* Consecutive cells have consecutive buckets, so a search visits no bucket twice for one order. */
static uint32_t range_get_bucket(uint32_t order, uintptr_t cell)
{
	return (cell + order * ORDER_STRIDE) % RANGE_BUCKET_COUNT;
}

void range_index_insert(struct range_index *index, struct range_node *node)
{
	const uint32_t order = range_get_order(node->range);
	const uint32_t bucket = range_get_bucket(order, node->range.start >> order);

	node->link.key = order;
	hash_node_link(&index->buckets[bucket], &node->link);
	index->order_counts[order]++;
	index->order_mask |= BIT(order);
}

void range_index_remove(struct range_index *index, struct range_node *node)
{
	const uint64_t order = node->link.key;

	hash_node_unlink(&node->link);
	if (--index->order_counts[order] == 0)
		index->order_mask &= ~BIT(order);
}

struct range_node *range_index_search(struct range_index *index, struct address_range range,
				      range_visit_fn *visit, void *arg)
{
	for (uint64_t orders = index->order_mask; orders; orders &= orders - 1) {
		const uint32_t order = mask_to_shift(orders);
		const uintptr_t first_cell = (range.start >> order) - 1;
		const uintptr_t cell_count =
			RTE_MIN(((range.end - 1) >> order) - first_cell + 1, RANGE_BUCKET_COUNT);

		for (uintptr_t i = 0; i < cell_count; i++) {
			const uint32_t bucket = range_get_bucket(order, first_cell + i);
			struct hash_node *next;

			for (auto link = index->buckets[bucket]; link; link = next) {
				struct range_node *node =
					container_of(link, struct range_node, link);

				next = link->next;
				if (link->key == order && ranges_overlap(node->range, range) &&
				    (!visit || visit(node, arg)))
					return node;
			}
		}
	}
	return nullptr;
}
