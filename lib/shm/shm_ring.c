/* SPDX-License-Identifier: BSD-3-Clause */
#include "shm_ring.h"

#include "clock.h"

static_assert(EXTENT_COUNT <= 64, "ring_reader.freed_extents has a bit for each extent");

/*
 * A ring that is back in its mailbox needs a free cache line there to leave it again, so records
 * leave this many.
 */
constexpr ptrdiff_t MAILBOX_JUMP_COUNT = 4;

static uint64_t ring_get_salt(const struct shm_pool *pool, uint8_t mailbox)
{
	uint64_t state =
		load_relaxed(&pool->sequence_seed) + load_relaxed(&pool->states[mailbox].sender);

	return random_next(&state);
}

/* Returns the start of `extent`. */
static uint8_t *cursor_enter_extent(struct ring_cursor *cursor, uint8_t extent)
{
	uint8_t *start = shm_pool_get_extent(cursor->pool, extent, cursor->mailbox);

	cursor->extent = extent;
	cursor->last_line = start + extent_get_size(extent) - BURST_ALIGN;
	return start;
}

/* Passes the jump to `extent` at `burst`, and advances `*position`. Returns the next burst. */
static uint8_t *cursor_jump(struct ring_cursor *cursor, uint8_t *burst, uint8_t extent,
			    uint64_t *position)
{
	uint8_t *start;

	*position += BURST_ALIGN;
	if (extent == cursor->extent) {
		*position += (uint64_t)(cursor->last_line - burst);
		return cursor_enter_extent(cursor, extent);
	}
	if (cursor->extent == MAILBOX_EXTENT)
		cursor->mailbox_resume = burst == cursor->last_line
						 ? cursor->pool->mailboxes[cursor->mailbox].data
						 : burst + BURST_ALIGN;
	start = cursor_enter_extent(cursor, extent);
	return extent == MAILBOX_EXTENT ? cursor->mailbox_resume : start;
}

/* Returns an upper bound for the bytes of the current extent that the receiver has not read. */
static uint64_t ring_get_unread_bytes(const struct ring_writer *writer)
{
	if (writer->consumed >= writer->entry_position)
		return writer->position - writer->consumed;
	return writer->position - writer->entry_position + writer->entry_unread_bytes;
}

/* Excludes the cache lines for jumps, so the result can be negative. */
static ptrdiff_t ring_get_free_bytes(const struct ring_writer *writer)
{
	const ptrdiff_t jump_count =
		writer->cursor.extent == MAILBOX_EXTENT ? MAILBOX_JUMP_COUNT : 1;

	return (ptrdiff_t)extent_get_size(writer->cursor.extent) - jump_count * BURST_ALIGN -
	       (ptrdiff_t)ring_get_unread_bytes(writer);
}

static ptrdiff_t ring_get_bytes_before_wrap(const struct ring_writer *writer)
{
	return writer->cursor.last_line - (uint8_t *)writer->burst;
}

static void ring_update_limit(struct ring_writer *writer)
{
	writer->limit = (uint8_t *)writer->burst +
			RTE_MIN(ring_get_bytes_before_wrap(writer), ring_get_free_bytes(writer));
}

static void ring_start_burst(struct ring_writer *writer, uint8_t *burst)
{
	writer->burst = (struct burst_header *)burst;
	writer->next = (uint8_t *)(writer->burst + 1);
	ring_update_limit(writer);
}

void ring_writer_init(struct ring_writer *writer, struct shm_pool *pool, uint8_t mailbox)
{
	*writer = (struct ring_writer){ .sequence_salt = ring_get_salt(pool, mailbox),
					.ring = &pool->mailboxes[mailbox],
					.cursor = { .pool = pool, .mailbox = mailbox } };
	ring_start_burst(writer, cursor_enter_extent(&writer->cursor, MAILBOX_EXTENT));
	if (!mailbox)
		writer->limit = writer->next;
}

bool ring_writer_refresh(struct ring_writer *writer)
{
	const uint64_t advance = load_acquire(&writer->ring->consumed) - writer->consumed;

	if (advance == 0 || advance > writer->position - writer->consumed || advance % BURST_ALIGN)
		return false;
	writer->consumed += advance;
	ring_update_limit(writer);
	return true;
}

bool ring_can_wrap(const struct ring_writer *writer, uint32_t len)
{
	return ring_get_free_bytes(writer) - ring_get_bytes_before_wrap(writer) - BURST_ALIGN >=
	       (ptrdiff_t)burst_get_size(RECORD_HEADER_LEN + len);
}

bool ring_can_jump(const struct ring_writer *writer)
{
	return ring_get_unread_bytes(writer) < extent_get_size(writer->cursor.extent);
}

void ring_jump(struct ring_writer *writer, uint8_t extent)
{
	const uint8_t old_extent = writer->cursor.extent;
	uint8_t *burst;

	writer->burst->bytes = BURST_JUMP | extent;
	store_release(&writer->burst->sequence, writer->sequence_salt + writer->position);
	burst = cursor_jump(&writer->cursor, (uint8_t *)writer->burst, extent, &writer->position);
	if (extent != old_extent) {
		if (old_extent == MAILBOX_EXTENT) {
			writer->exit_unread_bytes = ring_get_unread_bytes(writer);
			writer->exit_position = writer->position;
		}
		writer->entry_position = writer->position;
		writer->entry_unread_bytes =
			extent == MAILBOX_EXTENT && writer->consumed < writer->exit_position
				? writer->exit_unread_bytes
				: 0;
	}
	ring_start_burst(writer, burst);
}

void ring_reader_init(struct ring_reader *reader, struct shm_pool *pool, uint8_t mailbox)
{
	*reader = (struct ring_reader){ .sequence_salt = ring_get_salt(pool, mailbox),
					.ring = &pool->mailboxes[mailbox],
					.cursor = { .pool = pool, .mailbox = mailbox } };
	reader->burst = cursor_enter_extent(&reader->cursor, MAILBOX_EXTENT);
}

struct burst ring_follow_jump(struct ring_reader *reader, uint32_t bytes)
{
	struct ring_cursor *cursor = &reader->cursor;
	const uint32_t extent = bytes ^ BURST_JUMP;
	const uint8_t old_extent = cursor->extent;

	if (extent > MAILBOX_EXTENT ||
	    (extent != MAILBOX_EXTENT &&
	     load_relaxed(&cursor->pool->owners[extent]) != cursor->mailbox)) {
		reader->position += BURST_ALIGN; /* so that ring_has_burst() is false */
		return (struct burst){ reader->burst, reader->burst + 1 };
	}
	reader->burst = cursor_jump(cursor, reader->burst, (uint8_t)extent, &reader->position);
	if (old_extent != extent && old_extent != MAILBOX_EXTENT) {
		/* Release: the loads from the extent before its next owner's stores. */
		store_release(&cursor->pool->owners[old_extent], 0);
		reader->freed_extents |= BIT(old_extent);
	}
	return (struct burst){ reader->burst, reader->burst };
}
