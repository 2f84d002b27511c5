/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A single-producer, single-consumer ring between two lanes, which holds bursts of records.
 *
 * A burst starts on a cache line with `sequence`, which is stored last and is all that the receiver
 * polls, so a small message needs no second cache line for a head index. `sequence` is the burst's
 * position plus the random `sequence_salt`, so neither an old burst nor old payload matches it.
 *
 * The ring occupies one extent of the receiver's pool at a time. A jump is an empty burst that
 * names the extent of the next one. A jump to the same extent wraps to its start, and a jump back
 * to the mailbox continues where the ring left it. Other bursts always leave a cache line for a
 * jump.
 */
#pragma once

#include <string.h>

#include "shm_pool.h"

constexpr uint16_t BURST_ALIGN = 64;
/* A burst is published at this length, so that the receiver reads it while the next is written. */
constexpr uint16_t BURST_BYTES = 4096;
constexpr uint32_t BURST_JUMP = BIT(31);

struct burst_header {
	uint64_t sequence;
	uint32_t bytes; /* of the records that follow; or BURST_JUMP plus an extent number */
	uint32_t unused;
};

/* A record starts with one 32-bit word. Its length is a multiple of 4. */
constexpr uint64_t RECORD_LEN = BITS(23, 0);
constexpr uint64_t RECORD_TYPE = BITS(31, 24);

constexpr uint16_t RECORD_HEADER_LEN = 4;
constexpr uint32_t RECORD_BYTES_MAX =
	BUFFER_BYTES - BURST_ALIGN - sizeof(struct burst_header) - RECORD_HEADER_LEN;

/* Where one end of a ring is in the pool. Both ends take the same path. */
struct ring_cursor {
	uint8_t *last_line; /* of `extent` */
	uint8_t *mailbox_resume;
	struct shm_pool *pool;
	uint8_t extent;
	uint8_t mailbox; /* 0 until the sender has claimed one */
};

/* The sender's end. */
struct ring_writer {
	uint8_t *next;	/* where the next record goes */
	uint8_t *limit; /* the end of the free space, as of `consumed` */
	struct burst_header *burst;
	uint64_t position; /* of `burst`: the bytes of all earlier bursts, and those skipped to wrap
			    */
	uint64_t sequence_salt;
	uint64_t consumed;
	struct shm_ring *ring;
	struct ring_cursor cursor;
	/* When the ring entered its extent, and at most how many bytes of that were unread. */
	uint64_t entry_position;
	uint64_t entry_unread_bytes;
	/* The same for the mailbox, when the ring last left it. */
	uint64_t exit_position;
	uint64_t exit_unread_bytes;
};

/* With a `mailbox` of 0, the writer has no space. */
void ring_writer_init(struct ring_writer *writer, struct shm_pool *pool, uint8_t mailbox);

/* Reloads the receiver's `consumed`. Returns whether it advanced by a valid amount. */
bool ring_writer_refresh(struct ring_writer *writer);

/* These need a writer with nothing unpublished. A `len` is that of the next record. */
bool ring_can_wrap(const struct ring_writer *writer, uint32_t len);
bool ring_can_jump(const struct ring_writer *writer);
void ring_jump(struct ring_writer *writer, uint8_t extent);

static __rte_always_inline bool ring_has_space(const struct ring_writer *writer, uint32_t len)
{
	return writer->next + RECORD_HEADER_LEN + len <= writer->limit;
}

/* The slow path of ring_reserve(), in shm_tx_ring.c: wraps, or moves to another extent. */
bool ring_make_space(struct ring_writer *writer, uint32_t len);

/* Returns space for a record of up to `len` bytes, or null if the ring is full. */
static __rte_always_inline uint8_t *ring_reserve(struct ring_writer *writer, uint32_t len)
{
	if (unlikely(!ring_has_space(writer, len)) && !ring_make_space(writer, len))
		return nullptr;
	return writer->next + RECORD_HEADER_LEN;
}

static inline uint32_t ring_get_unpublished_bytes(const struct ring_writer *writer)
{
	return (uint32_t)(writer->next - (uint8_t *)(writer->burst + 1));
}

static inline size_t burst_get_size(uint32_t record_bytes)
{
	return RTE_ALIGN(sizeof(struct burst_header) + record_bytes, BURST_ALIGN);
}

static inline void ring_publish(struct ring_writer *writer)
{
	const uint32_t bytes = ring_get_unpublished_bytes(writer);
	struct burst_header *burst = writer->burst;

	burst->bytes = bytes;
	store_release(&burst->sequence, writer->sequence_salt + writer->position);
	writer->position += burst_get_size(bytes);
	writer->burst = (struct burst_header *)((uint8_t *)burst + burst_get_size(bytes));
	writer->next = (uint8_t *)(writer->burst + 1);
}

static __rte_always_inline void ring_commit(struct ring_writer *writer, uint32_t len, uint8_t type)
{
	uint32_t header = len | (uint32_t)field_prep(RECORD_TYPE, type);
	uint8_t *next = writer->next;

	memcpy(next, &header, sizeof(header));
	writer->next = next + RECORD_HEADER_LEN + len;
	if (unlikely(ring_get_unpublished_bytes(writer) >= BURST_BYTES))
		ring_publish(writer);
}

/* The receiver's end. */
struct ring_reader {
	uint8_t *burst;
	uint64_t position;
	uint64_t sequence_salt;
	struct shm_ring *ring;
	struct ring_cursor cursor;
	uint64_t freed_extents; /* a bit for each; the caller clears it */
};

/* The unread part of a burst. */
struct burst {
	const uint8_t *next;
	const uint8_t *end;
};

struct record {
	const uint8_t *bytes;
	uint32_t len;
	uint8_t type;
};

void ring_reader_init(struct ring_reader *reader, struct shm_pool *pool, uint8_t mailbox);

static inline bool ring_has_burst(const struct ring_reader *reader)
{
	return load_acquire(&((const struct burst_header *)reader->burst)->sequence) ==
	       reader->sequence_salt + reader->position;
}

/* The slow path of ring_open_burst(). */
struct burst ring_follow_jump(struct ring_reader *reader, uint32_t bytes);

/*
 * Call after ring_has_burst(). It invalidates the records of earlier bursts. An invalid length or
 * jump gives a burst that burst_next() rejects, and ends the ring.
 */
static inline struct burst ring_open_burst(struct ring_reader *reader)
{
	const struct burst_header *header = (const struct burst_header *)reader->burst;
	const uint32_t bytes = load_relaxed(&header->bytes);
	const size_t size = burst_get_size(bytes);
	struct burst burst;

	if (unlikely(size > (size_t)(reader->cursor.last_line - reader->burst)))
		return ring_follow_jump(reader, bytes);
	burst.next = (const uint8_t *)(header + 1);
	burst.end = burst.next + bytes;
	reader->burst += size;
	reader->position += size;
	return burst;
}

/* Returns false at the end of the burst, or with `next` before `end` if a record is malformed. */
static __rte_always_inline bool burst_next(struct burst *burst, struct record *record)
{
	uint32_t header;

	if (burst->end - burst->next < RECORD_HEADER_LEN)
		return false;
	header = *(const volatile unaligned_u32 *)burst->next;
	record->bytes = burst->next + RECORD_HEADER_LEN;
	record->len = (uint32_t)field_get(RECORD_LEN, header);
	record->type = (uint8_t)field_get(RECORD_TYPE, header);
	if (unlikely(record->len > burst->end - record->bytes))
		return false;
	burst->next = record->bytes + record->len;
	return true;
}

/* Returns the space of the bursts read so far to the sender. */
static inline void ring_release(struct ring_reader *reader)
{
	store_release(&reader->ring->consumed, reader->position);
}
