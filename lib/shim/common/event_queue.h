/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A queue of events with a descriptor that is readable while the queue is not empty. Completion
 * channels, asynchronous events and CM event channels use it. Each function acquires the
 * event lock that it needs.
 */
#pragma once

#include "core.h"
#include "event_lock.h"
#include "list.h"

/* The first member of an event, which is allocated with malloc(). */
struct event_entry {
	struct list queue_node;
	struct event_source *source;
	struct list source_node;
	struct event_queue *queue;
};

/*
 * The object that events refer to. It cannot be destroyed until the application has acknowledged
 * every event of it that was dequeued.
 */
struct event_source {
	struct event_lock *lock;    /* that of the queues that its events go to */
	struct list queued_entries; /* its queued events, newest first */
	uint32_t unacked_count;
	bool has_waiter;
	bool is_closed; /* its new events are discarded */
};

struct event_queue {
	struct event_lock *lock; /* the first event lock, unless it is replaced before use */
	int fd;			 /* the application may set O_NONBLOCK on it */
	bool closed;
	struct list entries;
};

static inline void event_source_init(struct event_source *source)
{
	source->lock = shim_event_locks;
	list_init(&source->queued_entries);
}

[[nodiscard]] int shim_event_queue_open(const char *call, struct event_queue *queue);

/* Frees the events that are still queued. */
void shim_event_queue_close(struct event_queue *queue);

void shim_event_queue_push(struct event_queue *queue, struct event_source *source,
			   struct event_entry *entry);
void shim_event_queue_remove(struct event_entry *entry);

/*
 * Call it without a lock. Blocks as read() does, and on failure returns null with read()'s errno.
 * It is a cancellation point only while it blocks, when it has dequeued nothing.
 */
struct event_entry *shim_event_queue_pop(const char *call, struct event_queue *queue);

void shim_event_source_ack(struct event_source *source, uint32_t count);

/* Call it without a lock. */
void shim_event_source_wait_for_acks(struct event_source *source);

/* Removes and frees the queued events of `source`. */
void shim_event_source_discard(struct event_source *source);

/* Discards the queued and all later events. Returns whether any are unacknowledged. */
bool event_source_close(struct event_source *source);
