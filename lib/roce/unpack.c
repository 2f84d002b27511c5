/* SPDX-License-Identifier: BSD-3-Clause */
#include "unpack.h"

#include <stdlib.h>

#include "clock.h"
#include "hash_table.h"
#include "icrc.h"
#include "list.h"

/*
 * The oldest fragment is evicted, so a sender loses one only if this many others are stored before
 * its counterpart arrives.
 */
constexpr uint32_t FRAGMENTS_MAX = 256;
/* A body starts within this many bytes, which keeps the buffer in the L1 cache. */
constexpr uint32_t BODY_WINDOW_BYTES = 6144;

/* Identifies a divided record by the datagram that holds its tail. */
struct fragment_id {
	struct in6_addr src;
	uint64_t sequence;
};

struct fragment {
	struct hash_node by_id;
	struct list node;
	struct fragment_id id;
	uint32_t len;
	bool is_head;
	uint8_t bytes[PACKED_RECORD_MAX];
};

struct unpacker {
	struct counters *counters;
	uint64_t hash_seed;
	/* The latest datagram's successor. The head of its first record is at `head`, if any. */
	struct fragment_id next_id;
	uint8_t *head;
	uint32_t head_len;
	uint32_t touched_count;	 /* later entries of `fragments` have never been used */
	struct list stored_list; /* by `node`, the oldest first */
	struct list free_list;
	struct hash_node *buckets[FRAGMENTS_MAX];
	/* Space for a stored head, the bodies, and a stored tail. */
	uint8_t buffer[PACKED_RECORD_MAX + BODY_WINDOW_BYTES + PACKED_MTU_MAX + PACKED_RECORD_MAX];
	struct fragment fragments[FRAGMENTS_MAX];
};

struct unpacker *unpacker_create(struct counters *counters, uint64_t hash_seed)
{
	struct unpacker *unpacker = malloc(sizeof(*unpacker));

	if (!unpacker)
		return nullptr;
	memset(unpacker, 0, offsetof(struct unpacker, buffer));
	unpacker->counters = counters;
	unpacker->hash_seed = hash_seed;
	list_init(&unpacker->stored_list);
	list_init(&unpacker->free_list);
	return unpacker;
}

static bool fragment_id_equal(const struct fragment_id *a, const struct fragment_id *b)
{
	return a->sequence == b->sequence && ip_equal(&a->src, &b->src);
}

static struct hash_node **unpack_get_bucket(struct unpacker *unpacker, const struct fragment_id *id)
{
	uint64_t state = unpacker->hash_seed ^ id->sequence;

	return &unpacker->buckets[random_next(&state) % FRAGMENTS_MAX];
}

static void unpack_free_fragment(struct unpacker *unpacker, struct fragment *fragment)
{
	hash_node_unlink(&fragment->by_id);
	list_remove(&fragment->node);
	list_prepend(&unpacker->free_list, &fragment->node);
}

/* Removes a fragment and returns it, or null. It is valid until the next one is stored. */
static const struct fragment *unpack_take_fragment(struct unpacker *unpacker,
						   const struct fragment_id *id, bool is_head)
{
	if (likely(list_empty(&unpacker->stored_list)))
		return nullptr;
	for (struct hash_node *node = *unpack_get_bucket(unpacker, id); node; node = node->next) {
		struct fragment *fragment = container_of(node, struct fragment, by_id);

		if (fragment->is_head == is_head && fragment_id_equal(&fragment->id, id)) {
			unpack_free_fragment(unpacker, fragment);
			return fragment;
		}
	}
	return nullptr;
}

static struct fragment *unpack_alloc_fragment(struct unpacker *unpacker)
{
	struct fragment *fragment;

	if (list_empty(&unpacker->free_list)) {
		if (unpacker->touched_count < FRAGMENTS_MAX)
			return &unpacker->fragments[unpacker->touched_count++];
		counter_inc(unpacker->counters, COUNTER_DROP_PARTIAL_PACKET);
		unpack_free_fragment(unpacker,
				     list_entry(unpacker->stored_list.next, struct fragment, node));
	}
	fragment = list_entry(unpacker->free_list.next, struct fragment, node);
	list_remove(&fragment->node);
	return fragment;
}

static void unpack_store_fragment(struct unpacker *unpacker, const struct fragment_id *id,
				  bool is_head, const uint8_t *bytes, uint32_t len)
{
	struct fragment *fragment = unpack_alloc_fragment(unpacker);

	fragment->id = *id;
	fragment->len = len;
	fragment->is_head = is_head;
	memcpy(fragment->bytes, bytes, len);
	hash_node_link(unpack_get_bucket(unpacker, id), &fragment->by_id);
	list_append(&unpacker->stored_list, &fragment->node);
}

/* Returns where the body of datagram `id` goes: directly after `head`, if it continues that. */
static uint8_t *unpack_place_body(struct unpacker *unpacker, const struct fragment_id *id)
{
	uint8_t *window = unpacker->buffer + PACKED_RECORD_MAX;

	if (unpacker->head_len && unlikely(!fragment_id_equal(id, &unpacker->next_id))) {
		unpack_store_fragment(unpacker, &unpacker->next_id, true, unpacker->head,
				      unpacker->head_len);
		unpacker->head_len = 0;
	}
	if (!unpacker->head_len)
		unpacker->head = window;
	else if (unpacker->head + unpacker->head_len > window + BODY_WINDOW_BYTES)
		unpacker->head =
			memmove(window - unpacker->head_len, unpacker->head, unpacker->head_len);
	return unpacker->head + unpacker->head_len;
}

/* Returns the datagram's first complete record. The body begins with a tail of `tail_len`. */
static uint8_t *unpack_join_head(struct unpacker *unpacker, const struct fragment_id *id,
				 uint8_t *body, uint32_t tail_len)
{
	uint32_t head_len = unpacker->head_len;

	if (unlikely(!head_len)) {
		const struct fragment *head = unpack_take_fragment(unpacker, id, true);

		if (!head) {
			unpack_store_fragment(unpacker, id, false, body, tail_len);
			return body + tail_len;
		}
		head_len = head->len;
		memcpy(body - head_len, head->bytes, head_len);
	}
	if (likely(packed_record_get_len(body - head_len) == head_len + tail_len))
		return body - head_len;
	counter_inc(unpacker->counters, COUNTER_DROP_BAD_PACKING);
	return body + tail_len;
}

static bool unpack_drop_datagram(struct unpacker *unpacker, enum counter reason)
{
	counter_inc(unpacker->counters, reason);
	return false;
}

bool unpack_begin_datagram(struct unpacker *unpacker, const struct in6_addr *src,
			   const uint8_t *datagram, uint32_t len, struct unpack_cursor *cursor)
{
	const uint32_t body_len = len - PACKED_OVERHEAD;
	uint8_t header[PACKED_HEADER_LEN];
	struct fragment_id id;
	uint32_t tail_len;
	uint32_t crc;
	uint8_t *body;

	if (unlikely(len <= PACKED_OVERHEAD || len > PACKED_MTU_MAX || len % 4))
		return unpack_drop_datagram(unpacker, COUNTER_DROP_BAD_PACKING);
	memcpy(header, datagram, sizeof(header));
	id = (struct fragment_id){ *src, get_be64(header + PACKED_SEQUENCE_OFFSET) };
	tail_len = get_be16(header + PACKED_CONTINUATION_OFFSET);
	body = unpack_place_body(unpacker, &id);
	crc = crc32_copy(crc32_update(UINT32_MAX, header, sizeof(header), 0), body,
			 datagram + sizeof(header), body_len);
	if (unlikely(~crc != icrc_get(datagram + len - PACKED_CRC_LEN)))
		return unpack_drop_datagram(unpacker, COUNTER_DROP_BAD_ICRC);
	if (unlikely(tail_len > body_len || tail_len >= PACKED_RECORD_MAX || tail_len % 4))
		return unpack_drop_datagram(unpacker, COUNTER_DROP_BAD_PACKING);
	cursor->pos = tail_len ? unpack_join_head(unpacker, &id, body, tail_len) : body;
	cursor->end = body + body_len;
	unpacker->head_len = 0;
	unpacker->next_id = id;
	unpacker->next_id.sequence++;
	counter_inc(unpacker->counters, COUNTER_PACKED_DATAGRAMS_RECEIVED);
	return true;
}

bool unpack_end_datagram(struct unpacker *unpacker, struct unpack_cursor *cursor)
{
	const uint32_t record_len = packed_record_get_len(cursor->pos);
	const uint32_t head_len = (uint32_t)(cursor->end - cursor->pos);
	const struct fragment *tail;

	if (record_len == PACKED_RECORD_HEADER_LEN)
		return false; /* the rest is padding */
	if (!packed_record_len_is_valid(record_len))
		return unpack_drop_datagram(unpacker, COUNTER_DROP_BAD_PACKING);
	tail = unpack_take_fragment(unpacker, &unpacker->next_id, false);
	if (likely(!tail)) {
		unpacker->head = cursor->pos;
		unpacker->head_len = head_len;
		return false;
	}
	if (head_len + tail->len != record_len)
		return unpack_drop_datagram(unpacker, COUNTER_DROP_BAD_PACKING);
	cursor->end = mempcpy(cursor->end, tail->bytes, tail->len);
	return true;
}
