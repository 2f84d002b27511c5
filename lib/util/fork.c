/* SPDX-License-Identifier: BSD-3-Clause */
#include "fork.h"

#include <errno.h>
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "clock.h"
#include "hash_table.h"

struct resource {
	struct hash_node node;
	void *key;     /* a mapping's address, or that of the variable that holds a descriptor */
	size_t length; /* of a mapping; 0 for a descriptor */
	int fd;
	/* Identify the file, in case the program closes the descriptor and reuses its number. */
	dev_t device;
	ino_t inode;
	bool is_inherited;
};

/* fork() is the only writer. glibc prefers readers, so one that waits delays no reader. */
static pthread_rwlock_t fork_lock = PTHREAD_RWLOCK_INITIALIZER;
static thread_local unsigned int block_depth;
static thread_local int saved_cancel_state;

/* Taken only inside fork_block(), so it is free in a child. */
static pthread_mutex_t resources_lock = PTHREAD_MUTEX_INITIALIZER;
static struct hash_table resources; /* initialized by the first insertion */

static uint32_t generation;

uint32_t fork_get_generation(void)
{
	return generation;
}

void fork_block(void)
{
	if (block_depth++)
		return;
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &saved_cancel_state);
	pthread_rwlock_rdlock(&fork_lock);
}

void fork_unblock(void)
{
	if (--block_depth)
		return;
	pthread_rwlock_unlock(&fork_lock);
	pthread_setcancelstate(saved_cancel_state, nullptr);
}

/* A bijection, so equal hashes imply equal keys. */
static uint64_t fork_hash_key(const void *key)
{
	uint64_t state = (uintptr_t)key;

	return random_next(&state);
}

static void fork_remove_resource(const void *key)
{
	struct hash_node *node;

	pthread_mutex_lock(&resources_lock);
	node = resources.count ? hash_table_find(&resources, fork_hash_key(key)) : nullptr;
	if (node)
		hash_table_remove(&resources, node);
	pthread_mutex_unlock(&resources_lock);
	if (node)
		free(container_of(node, struct resource, node));
}

static bool fork_add_resource(struct resource resource)
{
	struct resource *copy = malloc(sizeof(*copy));
	bool is_added;

	if (!copy)
		return false;
	*copy = resource;
	/* An inherited entry has the same key if it was on the stack of a thread of the parent. */
	fork_remove_resource(resource.key);
	pthread_mutex_lock(&resources_lock);
	is_added = resources.buckets || hash_table_try_init(&resources);
	if (is_added)
		hash_table_add(&resources, &copy->node, fork_hash_key(resource.key));
	pthread_mutex_unlock(&resources_lock);
	if (!is_added)
		free(copy);
	return is_added;
}

int fork_track_fd(int *owner, int fd)
{
	struct stat file;

	*owner = fd;
	if (fd < 0)
		return -1;
	if (fstat(fd, &file) < 0 ||
	    !fork_add_resource((struct resource){
		    .key = owner, .fd = fd, .device = file.st_dev, .inode = file.st_ino }))
		fork_close_fd(owner);
	return *owner;
}

void fork_close_fd(int *owner)
{
	const int saved_errno = errno;

	fork_block();
	fork_remove_resource(owner);
	if (*owner >= 0)
		close(*owner);
	*owner = -1;
	fork_unblock();
	errno = saved_errno;
}

void *fork_track_mapping(void *address, size_t length)
{
	if (address == MAP_FAILED)
		return MAP_FAILED;
	if (madvise(address, length, MADV_DONTFORK) == 0 &&
	    fork_add_resource((struct resource){ .key = address, .length = length }))
		return address;
	munmap(address, length);
	errno = ENOMEM;
	return MAP_FAILED;
}

void fork_untrack_mapping(void *address)
{
	fork_block();
	fork_remove_resource(address);
	fork_unblock();
}

void fork_unmap(void *address, size_t length)
{
	fork_untrack_mapping(address);
	munmap(address, length);
}

/* Entries stay allocated: another allocator's fork handler may not have run yet. */
static void fork_release_in_child(struct hash_node *node)
{
	struct resource *resource = container_of(node, struct resource, node);
	struct stat file;

	if (resource->is_inherited)
		return;
	resource->is_inherited = true;
	if (resource->length) {
		/* NOLINTNEXTLINE(bugprone-unused-return-value): a fork handler cannot fail */
		(void)mmap(resource->key, resource->length, PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED_NOREPLACE, -1,
			   0);
		return;
	}
	*(int *)resource->key = -1;
	if (fstat(resource->fd, &file) == 0 && file.st_dev == resource->device &&
	    file.st_ino == resource->inode)
		close(resource->fd);
}

static void fork_prepare(void)
{
	pthread_rwlock_wrlock(&fork_lock);
}

static void fork_resume_parent(void)
{
	pthread_rwlock_unlock(&fork_lock);
}

static void fork_resume_child(void)
{
	const int saved_errno = errno;

	generation++;
	fork_lock = (pthread_rwlock_t)PTHREAD_RWLOCK_INITIALIZER;
	fork_block();
	hash_table_visit(&resources, fork_release_in_child);
	fork_unblock();
	errno = saved_errno;
}

/*
 * Registered first, so fork_prepare() runs after the other modules have taken their locks, and
 * fork_resume_child() before their handlers (pthread_atfork(3)).
 */
[[gnu::constructor(101)]] static void fork_register_handlers(void)
{
	pthread_atfork(fork_prepare, fork_resume_parent, fork_resume_child);
}
