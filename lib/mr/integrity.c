/* SPDX-License-Identifier: BSD-3-Clause */
#include "integrity.h"

#include <inttypes.h>
#include <string.h>

#include <isa-l/crc.h>
#include <rte_byteorder.h>
#include <rte_pause.h>

#include "crc16.h"
#include "error.h"
#include "padding.h"

/* A tuple, read as one big-endian word. */
constexpr uint64_t TUPLE_GUARD = BITS(63, 48);
constexpr uint64_t TUPLE_APP_TAG = BITS(47, 32);
constexpr uint64_t TUPLE_REF_TAG = BITS(31, 0);

constexpr uint16_t TUPLE_LEN = RDMANIC_PI_TUPLE_BYTES;
constexpr uint16_t BATCH_BLOCKS_MAX = 32;
constexpr uint32_t KNOWN_FLAGS = RDMANIC_PI_IGNORE_GUARD | RDMANIC_PI_IGNORE_REF_TAG |
				 RDMANIC_PI_ESCAPE | RDMANIC_PI_CONTINUE;

static uint32_t pi_get_memory_stride(const struct rdmanic_pi *pi)
{
	return pi->block_bytes + (pi->in_memory == RDMANIC_PI_INTERLEAVED ? TUPLE_LEN : 0);
}

static uint32_t pi_get_wire_stride(const struct rdmanic_pi *pi)
{
	return pi->block_bytes + (pi->on_wire ? TUPLE_LEN : 0);
}

int integrity_check(const struct integrity *integrity, const struct rdmanic_pi *pi, uint64_t length,
		    uint64_t *wire_length)
{
	uint64_t blocks;

	if (pi->type < 1 || pi->type > 3)
		return set_error(EINVAL, "rdmanic_mr_map_pi: type %u is not 1, 2 or 3", pi->type);
	if (pi->block_bytes != 512 && pi->block_bytes != 4096)
		return set_error(EINVAL, "rdmanic_mr_map_pi: block_bytes %u is not 512 or 4096",
				 pi->block_bytes);
	if (pi->flags & ~KNOWN_FLAGS)
		return set_error(EINVAL, "rdmanic_mr_map_pi: unknown flags %#x",
				 pi->flags & ~KNOWN_FLAGS);
	if ((unsigned int)pi->in_memory > RDMANIC_PI_SEPARATE ||
	    (pi->in_memory == RDMANIC_PI_ABSENT && !pi->on_wire))
		return set_error(
			EINVAL,
			"rdmanic_mr_map_pi: in_memory %d with on_wire %d is invalid; tuples "
			"must be in memory, on the wire or both",
			pi->in_memory, pi->on_wire);
	if ((pi->in_memory == RDMANIC_PI_SEPARATE) != (pi->tuples != nullptr))
		return set_error(
			EINVAL,
			"rdmanic_mr_map_pi: 'tuples' is %p with in_memory %d; set it if and "
			"only if in_memory is RDMANIC_PI_SEPARATE",
			pi->tuples, pi->in_memory);
	if (length % pi_get_memory_stride(pi))
		return set_error(EINVAL,
				 "rdmanic_mr_map_pi: the total length %" PRIu64
				 " is not a whole number of %u-byte blocks",
				 length, pi_get_memory_stride(pi));
	blocks = length / pi_get_memory_stride(pi);
	if (blocks > integrity->max_blocks)
		return set_error(EINVAL,
				 "rdmanic_mr_map_pi: %" PRIu64
				 " blocks exceed the MR's max_blocks %u",
				 blocks, integrity->max_blocks);
	*wire_length = blocks * pi_get_wire_stride(pi);
	return 0;
}

static void integrity_lock_error(struct integrity *integrity)
{
	while (__atomic_exchange_n(&integrity->error_locked, true, __ATOMIC_ACQUIRE))
		rte_pause();
}

/* Records `error` unless one is pending. Returns whether the transfer continues. */
static bool integrity_record_error(struct integrity *integrity, struct rdmanic_pi_error error)
{
	integrity_lock_error(integrity);
	if (!integrity->error.field)
		integrity->error = error;
	store_release(&integrity->error_locked, false);
	return integrity->pi.flags & RDMANIC_PI_CONTINUE;
}

bool integrity_pop_error(struct integrity *integrity, struct rdmanic_pi_error *error)
{
	integrity_lock_error(integrity);
	*error = integrity->error;
	clear_trailing_padding(error, block);
	integrity->error = (struct rdmanic_pi_error){ 0 };
	store_release(&integrity->error_locked, false);
	return error->field;
}

struct block {
	uint64_t index;
	struct fragment_iter start;
};

static __rte_always_inline struct fragment_iter block_make_iter(const struct block *block,
								uint32_t offset)
{
	return (struct fragment_iter){ block->start.fragment, block->start.offset + offset };
}

static __rte_always_inline uint64_t pi_make_tuple(const struct rdmanic_pi *pi, uint64_t block,
						  uint16_t crc)
{
	return field_prep(TUPLE_GUARD, crc) | field_prep(TUPLE_APP_TAG, pi->app_tag) |
	       field_prep(TUPLE_REF_TAG, pi->ref_tag + (pi->type == 3 ? 0 : block));
}

/* Returns the expected tuple for the block's current data in memory. */
static __rte_always_inline uint64_t pi_compute_tuple(const struct rdmanic_pi *pi,
						     const struct block *block)
{
	struct fragment_iter iter = block->start;
	uint16_t crc = 0;

	for (uint32_t remaining = pi->block_bytes, segment_len; remaining;
	     remaining -= segment_len) {
		uint8_t *host;

		segment_len = fragment_iter_next(&iter, remaining, &host);
		crc = crc16_t10dif(crc, host, segment_len);
	}
	return pi_make_tuple(pi, block->index, crc);
}

static __rte_always_inline void pi_copy_tuple(uint8_t *dst, const uint8_t *src, uint32_t len)
{
	if (likely(len == TUPLE_LEN))
		memcpy(dst, src, TUPLE_LEN);
	else
		memcpy(dst, src, len % TUPLE_LEN);
}

static __rte_always_inline uint8_t *integrity_get_separate_tuple(const struct integrity *integrity,
								 const struct block *block)
{
	uint8_t *tuples = integrity->pi.tuples ? integrity->pi.tuples : integrity->stripped_tuples;

	return tuples + block->index * TUPLE_LEN;
}

static __rte_always_inline rte_be64_t integrity_load_tuple(const struct integrity *integrity,
							   const struct block *block)
{
	struct fragment_iter iter = block_make_iter(block, integrity->pi.block_bytes);
	rte_be64_t tuple;

	if (integrity->pi.in_memory == RDMANIC_PI_INTERLEAVED)
		fragment_iter_read(&iter, (uint8_t *)&tuple, TUPLE_LEN);
	else
		memcpy(&tuple, integrity_get_separate_tuple(integrity, block), TUPLE_LEN);
	return tuple;
}

static __rte_always_inline void integrity_store_tuple(const struct integrity *integrity,
						      const struct block *block, uint32_t offset,
						      const uint8_t *src, uint32_t len)
{
	struct fragment_iter iter = block_make_iter(block, integrity->pi.block_bytes + offset);

	if (integrity->pi.in_memory == RDMANIC_PI_INTERLEAVED)
		fragment_iter_write(&iter, src, len);
	else
		word_copy_in(integrity_get_separate_tuple(integrity, block) + offset, src, len);
}

static bool integrity_check_mismatch(struct integrity *integrity, uint64_t block, uint64_t expected,
				     uint64_t actual)
{
	const struct rdmanic_pi *pi = &integrity->pi;
	const uint64_t escape_mask = TUPLE_APP_TAG | (pi->type == 3 ? TUPLE_REF_TAG : 0);
	const struct {
		enum rdmanic_pi_field field;
		uint64_t mask;
		uint64_t ignored;
	} checks[] = {
		{ RDMANIC_PI_GUARD, TUPLE_GUARD,
		  pi->flags & RDMANIC_PI_IGNORE_GUARD ? UINT64_MAX : 0 },
		{ RDMANIC_PI_APP_TAG, TUPLE_APP_TAG, pi->app_tag_ignored },
		{ RDMANIC_PI_REF_TAG, TUPLE_REF_TAG,
		  pi->flags & RDMANIC_PI_IGNORE_REF_TAG || pi->type == 3 ? UINT64_MAX : 0 },
	};

	if (pi->flags & RDMANIC_PI_ESCAPE && (actual & escape_mask) == escape_mask)
		return true;
	for (size_t i = 0; i < RTE_DIM(checks); i++) {
		if (field_get(checks[i].mask, expected ^ actual) & ~checks[i].ignored)
			return integrity_record_error(
				integrity,
				(struct rdmanic_pi_error){
					.field = checks[i].field,
					.block = block,
					.expected = (uint32_t)field_get(checks[i].mask, expected),
					.actual = (uint32_t)field_get(checks[i].mask, actual),
				});
	}
	return true;
}

static __rte_always_inline bool integrity_verify_block(struct integrity *integrity,
						       const struct block *block)
{
	uint64_t expected = pi_compute_tuple(&integrity->pi, block);
	rte_be64_t stored = integrity_load_tuple(integrity, block);
	uint64_t actual = rte_be_to_cpu_64(stored);

	return likely(expected == actual) ||
	       integrity_check_mismatch(integrity, block->index, expected, actual);
}

/* The bytes of one block that a packet carries: data, followed by tuple bytes. */
struct block_segment {
	uint32_t offset;
	uint32_t data_len;
	uint32_t tuple_offset;
	uint32_t tuple_len;
	bool ends_block;
	/* For the words that span two blocks, each of which is copied with the first block. */
	uint32_t head_len;	/* leading data bytes that share a word with the previous block */
	uint32_t tail_len;	/* trailing data bytes that share a word with the next block */
	uint32_t next_head_len; /* the next segment's `head_len` */
};

/* Whether the wire carries the bytes of memory unchanged. Tuples are then copied as data. */
static __rte_always_inline bool pi_has_same_layouts(const struct rdmanic_pi *pi)
{
	return pi_get_wire_stride(pi) == pi_get_memory_stride(pi);
}

static __rte_always_inline struct block_segment pi_make_block_segment(const struct rdmanic_pi *pi,
								      uint32_t offset, uint32_t len)
{
	struct block_segment segment = { .offset = offset,
					 .ends_block = offset + len == pi_get_wire_stride(pi) };

	if (pi_has_same_layouts(pi)) {
		segment.data_len = len;
		return segment;
	}
	segment.data_len = offset < pi->block_bytes ? RTE_MIN(len, pi->block_bytes - offset) : 0;
	segment.tuple_offset = offset + segment.data_len - pi->block_bytes;
	segment.tuple_len = len - segment.data_len;
	return segment;
}

/* Sets `tail_len` and `next_head_len`. The packet has `following_len` bytes after `segment`. */
static void block_segment_find_tail(struct block_segment *segment, const struct fragments *list,
				    uint64_t next_block_offset, uint32_t following_len)
{
	const struct fragment_iter next = fragment_iter_seek(list, next_block_offset);
	const uint32_t word_offset = word_get_offset(fragment_iter_get_address(&next));

	if (likely(!word_offset))
		return;
	segment->tail_len = RTE_MIN(segment->data_len - segment->head_len,
				    fragments_count_partial_bytes(list, next_block_offset));
	if (segment->tail_len)
		segment->next_head_len = (uint32_t)RTE_MIN(
			(uint64_t)RTE_MIN(following_len, WORD_BYTES - word_offset),
			next.fragment->end - next_block_offset);
}

static __rte_always_inline void block_read_data(const struct block *block,
						const struct block_segment *segment, uint8_t *dst)
{
	struct fragment_iter iter = block_make_iter(block, segment->offset + segment->head_len);
	const uint32_t tail_offset = segment->data_len - segment->tail_len;
	uint8_t word[WORD_BYTES];

	fragment_iter_read(&iter, dst + segment->head_len, tail_offset - segment->head_len);
	if (likely(!segment->tail_len))
		return;
	fragment_iter_read(&iter, word, segment->tail_len + segment->next_head_len);
	memcpy(dst + tail_offset, word, segment->tail_len);
	memcpy(dst + segment->data_len + segment->tuple_len, word + segment->tail_len,
	       segment->next_head_len);
}

static __rte_always_inline void
block_write_data(const struct block *block, const struct block_segment *segment, const uint8_t *src)
{
	struct fragment_iter iter = block_make_iter(block, segment->offset + segment->head_len);
	const uint32_t tail_offset = segment->data_len - segment->tail_len;
	uint8_t word[WORD_BYTES];

	fragment_iter_write(&iter, src + segment->head_len, tail_offset - segment->head_len);
	if (likely(!segment->tail_len))
		return;
	memcpy(word, src + tail_offset, segment->tail_len);
	memcpy(word + segment->tail_len, src + segment->data_len + segment->tuple_len,
	       segment->next_head_len);
	fragment_iter_write(&iter, word, segment->tail_len + segment->next_head_len);
}

static __rte_always_inline bool integrity_read_segment(struct integrity *integrity,
						       const struct block *block,
						       const struct block_segment *segment,
						       uint8_t *dst, bool verified)
{
	bool stored = integrity->pi.in_memory != RDMANIC_PI_ABSENT;

	if (stored && !verified && !integrity_verify_block(integrity, block))
		return false;
	block_read_data(block, segment, dst);
	if (segment->tuple_len) {
		rte_be64_t tuple =
			stored ? integrity_load_tuple(integrity, block)
			       : __builtin_bswap64(pi_compute_tuple(&integrity->pi, block));

		pi_copy_tuple(dst + segment->data_len, (uint8_t *)&tuple + segment->tuple_offset,
			      segment->tuple_len);
	}
	return true;
}

/* Packets are placed in order, so the block is complete in memory after its last byte. */
static __rte_always_inline bool integrity_write_segment(struct integrity *integrity,
							const struct block *block,
							const struct block_segment *segment,
							const uint8_t *src, bool ends_message)
{
	rte_be64_t tuple;

	block_write_data(block, segment, src);
	if (segment->tuple_len)
		integrity_store_tuple(integrity, block, segment->tuple_offset,
				      src + segment->data_len, segment->tuple_len);
	if (unlikely(!segment->ends_block))
		return !ends_message ||
		       integrity_record_error(
			       integrity, (struct rdmanic_pi_error){
						  .field = RDMANIC_PI_LENGTH,
						  .block = block->index,
						  .expected = pi_get_wire_stride(&integrity->pi),
						  .actual = segment->offset + segment->data_len +
							    segment->tuple_len,
					  });
	if (integrity->pi.on_wire)
		return integrity_verify_block(integrity, block);
	tuple = __builtin_bswap64(pi_compute_tuple(&integrity->pi, block));
	integrity_store_tuple(integrity, block, 0, (uint8_t *)&tuple, TUPLE_LEN);
	return true;
}

/*
 * Consecutive whole blocks, in memory or in a packet. `tuples.first` is null if they have no
 * tuples.
 */
struct block_batch {
	struct strided_array data;
	struct strided_array tuples;
};

static struct block_batch block_batch_make(uint8_t *first, uint32_t stride, uint32_t block_bytes)
{
	return (struct block_batch){
		{ first, stride }, { stride > block_bytes ? first + block_bytes : nullptr, stride }
	};
}

static bool integrity_copy_batch(struct integrity *integrity, uint64_t first, size_t count,
				 const struct block_batch *src, const struct block_batch *dst)
{
	const struct rdmanic_pi pi = integrity->pi;
	uint16_t crcs[BATCH_BLOCKS_MAX];

	crc16_copy_blocks(dst->data, src->data, pi.block_bytes, count, crcs);
	for (size_t i = 0; i < count; i++) {
		uint64_t expected = pi_make_tuple(&pi, first + i, crcs[i]);
		uint64_t actual =
			src->tuples.first
				? __builtin_bswap64(
					  *(const unaligned_u64 *)strided_array_get(src->tuples, i))
				: expected;

		if (dst->tuples.first)
			*(unaligned_u64 *)strided_array_get(dst->tuples, i) =
				__builtin_bswap64(actual);
		if (unlikely(actual != expected) &&
		    !integrity_check_mismatch(integrity, first + i, expected, actual))
			return false;
	}
	return true;
}

/* For whole blocks within one fragment: copies them and computes their CRCs in one pass. */
static bool integrity_transfer_batch(struct integrity *integrity, const struct block *block,
				     uint32_t count, const struct copy_request *request,
				     uint32_t done)
{
	const struct rdmanic_pi *pi = &integrity->pi;
	uint8_t *packet = request->dst ? request->dst : (uint8_t *)request->src;
	struct block_batch wire =
		block_batch_make(packet + done, pi_get_wire_stride(pi), pi->block_bytes);
	struct block_batch memory = block_batch_make(fragment_iter_get_address(&block->start),
						     pi_get_memory_stride(pi), pi->block_bytes);

	if (pi->in_memory == RDMANIC_PI_SEPARATE)
		memory.tuples =
			(struct strided_array){ integrity_get_separate_tuple(integrity, block),
						TUPLE_LEN };
	return request->dst ? integrity_copy_batch(integrity, block->index, count, &memory, &wire)
			    : integrity_copy_batch(integrity, block->index, count, &wire, &memory);
}

uint32_t integrity_count_partial_bytes(const struct integrity *integrity,
				       const struct fragments *list, uint64_t end)
{
	const struct rdmanic_pi *pi = &integrity->pi;
	const uint64_t block_offset = end / pi_get_wire_stride(pi) * pi_get_memory_stride(pi);
	const uint32_t offset = (uint32_t)(end % pi_get_wire_stride(pi));
	const uint32_t data_len = RTE_MIN(offset, pi_get_memory_stride(pi));
	const uint32_t count = fragments_count_partial_bytes(list, block_offset + data_len);

	if (pi_has_same_layouts(pi))
		return count;
	if (!pi->on_wire)
		return RTE_MIN(offset, count);
	/* A tuple that is only on the wire belongs to the word that surrounds it. */
	return count + (count > data_len ? TUPLE_LEN : offset - data_len);
}

bool integrity_copy(struct integrity *integrity, const struct fragments *list,
		    const struct copy_request *request)
{
	const uint32_t wire_stride = pi_get_wire_stride(&integrity->pi);
	const uint32_t memory_stride = pi_get_memory_stride(&integrity->pi);
	struct block block = { .index = request->offset / wire_stride };
	uint32_t offset = (uint32_t)(request->offset % wire_stride);
	/* A block that is read in several packets is verified once, before the first. */
	bool verified = offset && load_relaxed(&integrity->read_end) == request->offset;
	uint32_t head_len = 0;

	block.start = fragment_iter_seek(list, block.index * memory_stride);
	for (uint32_t done = 0; done < request->len; offset = 0, verified = false) {
		uint32_t remaining = request->len - done;
		uint32_t len = RTE_MIN(remaining, wire_stride - offset);
		uint32_t blocks = 0;
		bool is_ok;

		while (block.start.offset >= block.start.fragment->end)
			block.start.fragment++;
		/*
		 * A batch copies words atomically only in aligned blocks. A write leaves the
		 * packet's last block to integrity_write_segment(), which stores the last word
		 * last.
		 */
		if (!offset && word_get_offset(fragment_iter_get_address(&block.start)) == 0)
			blocks = RTE_MIN((remaining - !request->dst) / wire_stride,
					 (block.start.fragment->end - block.start.offset) /
						 memory_stride);
		if (blocks) {
			blocks = RTE_MIN(blocks, (uint32_t)BATCH_BLOCKS_MAX);
			len = blocks * wire_stride;
			is_ok = integrity_transfer_batch(integrity, &block, blocks, request, done);
		} else {
			struct block_segment segment =
				pi_make_block_segment(&integrity->pi, offset, len);

			segment.head_len = head_len;
			/* No word spans blocks if their tuples are interleaved only in memory. */
			if (len < remaining && wire_stride >= memory_stride)
				block_segment_find_tail(&segment, list,
							block.start.offset + memory_stride,
							remaining - len);
			head_len = segment.next_head_len;
			blocks = 1;
			is_ok = request->dst
					? integrity_read_segment(integrity, &block, &segment,
								 request->dst + done, verified)
					: integrity_write_segment(
						  integrity, &block, &segment, request->src + done,
						  len == remaining && request->ends_message);
		}
		if (!is_ok)
			return false;
		done += len;
		block.index += blocks;
		block.start.offset += (uint64_t)blocks * memory_stride;
	}
	if (request->dst)
		store_relaxed(&integrity->read_end, request->offset + request->len);
	return true;
}
