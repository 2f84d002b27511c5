/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * `fd` is a socket that is connected to itself, and holds one datagram while the queue is not
 * empty. recv(MSG_PEEK) on it blocks, honours O_NONBLOCK and restarts after a signal as read() on
 * the kernel's event files does. Closing it, like closing those files, wakes no blocked reader.
 */
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "event_queue.h"
#include "fork.h"

/* A connected socket accepts datagrams only from its peer: unix_may_send() in af_unix.c. */
static bool event_queue_connect_socket(int fd)
{
	CANCEL_DISABLED();
	struct sockaddr_un name = { .sun_family = AF_UNIX };
	socklen_t length = sizeof(name);
	char byte;

	/* An address of only the family selects a free abstract name (unix(7), "Autobind"). */
	if (bind(fd, (struct sockaddr *)&name, sizeof(name.sun_family)) < 0 ||
	    getsockname(fd, (struct sockaddr *)&name, &length) < 0 ||
	    connect(fd, (struct sockaddr *)&name, length) < 0)
		return false;
	/* Another process may have sent to it before connect(). */
	while (recv(fd, &byte, 1, MSG_DONTWAIT) >= 0)
		continue;
	return true;
}

int shim_event_queue_open(const char *call, struct event_queue *queue)
{
	queue->lock = shim_event_locks;
	if (FORK_OPEN_FD(&queue->fd, socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0)) < 0 ||
	    !event_queue_connect_socket(queue->fd)) {
		fork_close_fd(&queue->fd);
		return shim_set_error(errno, "%s: cannot create the event descriptor: %m", call);
	}
	list_init(&queue->entries);
	return 0;
}

void shim_event_queue_close(struct event_queue *queue)
{
	EVENT_LOCK_HELD(queue->lock);

	list_for_each(pos, &queue->entries) {
		struct event_entry *entry = list_entry(pos, struct event_entry, queue_node);

		list_remove(&entry->source_node);
		free(entry);
	}
	list_init(&queue->entries);
	fork_close_fd(&queue->fd);
	queue->closed = true;
}

static void event_queue_remove_datagram(const struct event_queue *queue)
{
	CANCEL_DISABLED();
	char byte;

	/* NOLINTNEXTLINE(clang-analyzer-unix.BlockInCriticalSection): MSG_DONTWAIT */
	recv(queue->fd, &byte, 1, MSG_DONTWAIT);
}

/* Each event sends a datagram, which is an edge for EPOLLET and wakes one more blocked reader. */
static void event_queue_signal_event(const struct event_queue *queue)
{
	CANCEL_DISABLED();

	if (send(queue->fd, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL) > 0 && !list_empty(&queue->entries))
		event_queue_remove_datagram(queue);
}

void shim_event_queue_push(struct event_queue *queue, struct event_source *source,
			   struct event_entry *entry)
{
	EVENT_LOCK_HELD(queue->lock);

	if (source->is_closed) {
		free(entry);
		return;
	}
	event_queue_signal_event(queue);
	entry->queue = queue;
	entry->source = source;
	list_append(&queue->entries, &entry->queue_node);
	list_prepend(&source->queued_entries, &entry->source_node);
}

void shim_event_queue_remove(struct event_entry *entry)
{
	struct event_queue *queue = entry->queue;
	EVENT_LOCK_HELD(queue->lock);

	list_remove(&entry->queue_node);
	list_remove(&entry->source_node);
	if (list_empty(&queue->entries))
		event_queue_remove_datagram(queue);
}

struct event_entry *shim_event_queue_pop(const char *call, struct event_queue *queue)
{
	for (bool was_closed = false;;) {
		char byte;
		int fd;

		{
			EVENT_LOCK_HELD(queue->lock);

			if (!list_empty(&queue->entries)) {
				struct event_entry *entry = list_entry(
					queue->entries.next, struct event_entry, queue_node);

				shim_event_queue_remove(entry);
				entry->source->unacked_count++;
				return entry;
			}
			if (queue->closed)
				break;
			fd = queue->fd;
		}
		if (fd < 0)
			return errno_to_null(shim_log_error(EIO,
							    "%s: the channel was created before "
							    "fork(); create another in the child",
							    call));
		if (was_closed)
			return errno_to_null(EBADF);
		if (recv(fd, &byte, 1, MSG_PEEK) >= 0)
			continue;
		was_closed = errno == EBADF;
		if (!was_closed)
			return nullptr;
	}
	/* The queue is closed: block until a signal, as a wait that began before the close does. */
	pause();
	return nullptr;
}

void shim_event_source_ack(struct event_source *source, uint32_t count)
{
	EVENT_LOCK_HELD(source->lock);

	source->unacked_count -= count < source->unacked_count ? count : source->unacked_count;
	if (source->has_waiter)
		pthread_cond_broadcast(&source->lock->acknowledged);
}

void shim_event_source_wait_for_acks(struct event_source *source)
{
	CANCEL_DISABLED();
	EVENT_LOCK_HELD(source->lock);

	source->has_waiter = true;
	while (source->unacked_count)
		pthread_cond_wait(&source->lock->acknowledged, &source->lock->mutex);
	source->has_waiter = false;
}

void shim_event_source_discard(struct event_source *source)
{
	EVENT_LOCK_HELD(source->lock);

	list_for_each(pos, &source->queued_entries) {
		struct event_entry *entry = list_entry(pos, struct event_entry, source_node);

		shim_event_queue_remove(entry);
		free(entry);
	}
}

bool event_source_close(struct event_source *source)
{
	EVENT_LOCK_HELD(source->lock);

	source->is_closed = true;
	shim_event_source_discard(source);
	return source->unacked_count != 0;
}
