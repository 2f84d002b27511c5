/* SPDX-License-Identifier: BSD-3-Clause */
#include "clofork.h"

#include <errno.h>
#include <pthread.h>
#include <sys/stat.h>
#include <unistd.h>

/* fork() is the only writer, so a slow open() on one thread does not delay another thread. */
static pthread_rwlock_t fork_lock = PTHREAD_RWLOCK_INITIALIZER;

/* Taken only while fork() is blocked, so it is unlocked in a child. */
static pthread_mutex_t entries_lock = PTHREAD_MUTEX_INITIALIZER;
static struct list entries = { &entries, &entries };

int clofork_block_fork(void)
{
	int cancel_state;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	pthread_rwlock_rdlock(&fork_lock);
	return cancel_state;
}

void clofork_unblock_fork(int cancel_state)
{
	pthread_rwlock_unlock(&fork_lock);
	pthread_setcancelstate(cancel_state, nullptr);
}

void clofork_track_fd(struct clofork_entry *entry, int *owner, int fd)
{
	struct stat status;

	*owner = fd;
	if (fd < 0 || fstat(fd, &status) < 0)
		return;
	*entry = (struct clofork_entry){ .owner = owner,
					 .device = status.st_dev,
					 .inode = status.st_ino };
	pthread_mutex_lock(&entries_lock);
	list_append(&entries, &entry->node);
	pthread_mutex_unlock(&entries_lock);
}

static void clofork_untrack_fd(struct clofork_entry *entry)
{
	pthread_mutex_lock(&entries_lock);
	list_remove(&entry->node);
	pthread_mutex_unlock(&entries_lock);
	entry->owner = nullptr;
}

void clofork_close_fd(struct clofork_entry *entry, int *owner)
{
	const int cancel_state = clofork_block_fork();

	if (entry->owner)
		clofork_untrack_fd(entry);
	if (*owner >= 0)
		close(*owner);
	*owner = -1;
	clofork_unblock_fork(cancel_state);
}

static void clofork_prepare_fork(void)
{
	pthread_rwlock_wrlock(&fork_lock);
}

static void clofork_resume_parent(void)
{
	pthread_rwlock_unlock(&fork_lock);
}

static void clofork_resume_child(void)
{
	const int saved_errno = errno;

	fork_lock = (pthread_rwlock_t)PTHREAD_RWLOCK_INITIALIZER;
	list_for_each(node, &entries) {
		struct clofork_entry *entry = list_entry(node, struct clofork_entry, node);
		struct stat status;

		if (fstat(*entry->owner, &status) < 0 || status.st_dev != entry->device ||
		    status.st_ino != entry->inode)
			*entry->owner = -1;
		clofork_close_fd(entry, entry->owner);
	}
	errno = saved_errno;
}

[[gnu::constructor]] static void clofork_register_handlers(void)
{
	pthread_atfork(clofork_prepare_fork, clofork_resume_parent, clofork_resume_child);
}
