/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Any thread may be waiting for the monitor thread while it holds any lock, malloc()'s included.
 * So that thread, and every holder of a lock that it takes, must neither allocate nor unmap. For
 * the same reason no fork() handler takes such a lock: fork() goes on to take malloc()'s.
 *
 * The kernel's side is fs/userfaultfd.c in Linux 6.1.
 */
#include "unmap_monitor.h"

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <sched.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "cancel.h"
#include "clock.h"
#include "error.h"
#include "fork.h"
#include "thread.h"
#include "vma.h"

/* UFFD_FEATURE_WP_ASYNC of Linux 6.7, with which file mappings can be registered too. */
constexpr uint64_t FEATURE_WP_ASYNC = 1 << 15;
constexpr uint64_t FEATURE_EVENTS =
	UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMAP | UFFD_FEATURE_EVENT_REMOVE;
constexpr uint64_t PENDING_EVENT_TIMEOUT_NS = NS_PER_S;
constexpr uint32_t MAX_VMA_LIMIT = 1 << 20;
constexpr uint32_t VMA_BATCH_SIZE = 64;

/* A VMA that is known to be registered with the userfaultfd. */
struct watched_vma {
	struct range_node node;
	bool is_shared;
	struct watched_vma *next_free;
};

struct unmap_monitor {
	int uffd; /* -1 in a child of fork(), where the monitor is inert */
	int stop_fd;
	pthread_t thread;

	pthread_mutex_t lock; /* protects what follows */
	struct list tables;
	uint64_t event_count;
	struct range_index regions;
	struct range_index vmas;
	uint32_t vma_limit;
	uint32_t vma_count;
	uint32_t alias_count;
	uint32_t deferred_count;
	struct watched_vma *free_vmas;
	struct watched_vma vma_pool[]; /* `vma_limit` entries */
};

/* Serializes starting and stopping. */
static pthread_mutex_t instance_lock = PTHREAD_MUTEX_INITIALIZER;
static struct unmap_monitor *instance;

static void unmap_monitor_reset_in_child(void)
{
	instance_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	instance = nullptr;
}

[[gnu::constructor]] static void unmap_monitor_register_fork_handler(void)
{
	pthread_atfork(nullptr, nullptr, unmap_monitor_reset_in_child);
}

static bool unmap_monitor_is_inherited(const struct unmap_monitor *monitor)
{
	return monitor->uffd < 0;
}

bool mr_watch_has_hole(const struct mr_watch *watch, struct address_range range)
{
	for (uint32_t i = 0; i < watch->hole_count; i++) {
		if (ranges_overlap(watch->holes[i], range))
			return true;
	}
	return false;
}

/* Extends the nearest hole over `range` if they touch, or if `holes` is full. */
static void mr_watch_add_hole(struct mr_watch *watch, struct address_range range)
{
	struct address_range *nearest = nullptr;
	intptr_t nearest_gap = INTPTR_MAX;

	for (auto hole = watch->holes; hole < watch->holes + watch->hole_count; hole++) {
		const intptr_t gap = (intptr_t)RTE_MAX(hole->start, range.start) -
				     (intptr_t)RTE_MIN(hole->end, range.end);

		if (gap < nearest_gap) {
			nearest = hole;
			nearest_gap = gap;
		}
	}
	if (nearest && (nearest_gap <= 0 || watch->hole_count == MR_MAX_HOLES)) {
		nearest->start = RTE_MIN(nearest->start, range.start);
		nearest->end = RTE_MAX(nearest->end, range.end);
	} else {
		watch->holes[watch->hole_count++] = range;
	}
}

struct unmap_event {
	struct address_range range;
	bool keeps_mapping; /* from madvise() */
	bool affects_windows;
};

static bool unmap_monitor_revoke_pages(struct range_node *node, void *arg)
{
	struct mr_watch *watch = container_of(node, struct mr_watch, node);
	struct unmap_event *event = arg;

	/* After MADV_DONTNEED, a shared mapping faults the same pages in again. */
	if (event->keeps_mapping && !watch->has_private_pages)
		return false;
	mr_watch_add_hole(watch, event->range);
	mkey_mark_holes(watch->entry);
	event->affects_windows |= load_relaxed(&watch->entry->mw_count) > 0;
	return false;
}

static bool unmap_monitor_remove_vma(struct range_node *node, void *arg)
{
	struct watched_vma *vma = container_of(node, struct watched_vma, node);
	struct unmap_monitor *monitor = arg;

	range_index_remove(&monitor->vmas, node);
	vma->next_free = monitor->free_vmas;
	monitor->free_vmas = vma;
	monitor->vma_count--;
	return false;
}

static void unmap_monitor_handle_event(struct unmap_monitor *monitor,
				       const struct uffd_msg *message)
{
	struct unmap_event event = { .keeps_mapping = message->event == UFFD_EVENT_REMOVE };

	if (message->event == UFFD_EVENT_REMAP) {
		event.range.start = message->arg.remap.from;
		event.range.end = event.range.start + message->arg.remap.len;
	} else {
		event.range.start = message->arg.remove.start;
		event.range.end = message->arg.remove.end;
	}
	/* Duplicating a shared mapping is a REMAP of 0 bytes. */
	if (event.range.start == event.range.end)
		return;
	if (!event.keeps_mapping) {
		monitor->event_count++;
		range_index_search(&monitor->vmas, event.range, unmap_monitor_remove_vma, monitor);
	}
	range_index_search(&monitor->regions, event.range, unmap_monitor_revoke_pages, &event);
	if (!event.affects_windows)
		return;
	list_for_each(node, &monitor->tables)
		mkey_table_mark_windows(list_entry(node, struct mkey_table, monitor_node));
}

/* Reading an event resumes its thread, so lookups are suspended before the range is known. */
static void unmap_monitor_read_events(struct unmap_monitor *monitor)
{
	struct uffd_msg messages[16];

	pthread_mutex_lock(&monitor->lock);
	list_for_each(node, &monitor->tables)
		mkey_table_suspend(list_entry(node, struct mkey_table, monitor_node));

	// NOLINTNEXTLINE(clang-analyzer-unix.BlockInCriticalSection): uffd is O_NONBLOCK
	const ssize_t byte_count = read(monitor->uffd, messages, sizeof(messages));

	for (ssize_t i = 0; i < byte_count / (ssize_t)sizeof(messages[0]); i++)
		unmap_monitor_handle_event(monitor, &messages[i]);
	list_for_each(node, &monitor->tables)
		mkey_table_resume(list_entry(node, struct mkey_table, monitor_node));
	pthread_mutex_unlock(&monitor->lock);
}

static void *unmap_monitor_run_thread(void *arg)
{
	struct unmap_monitor *monitor = arg;
	struct pollfd fds[] = { { .fd = monitor->uffd, .events = POLLIN },
				{ .fd = monitor->stop_fd, .events = POLLIN } };

	while (!(fds[0].revents & ~POLLIN) && !(fds[1].revents & POLLIN)) {
		if (poll(fds, RTE_DIM(fds), -1) <= 0)
			continue;
		if (fds[0].revents == POLLIN)
			unmap_monitor_read_events(monitor);
		/* The program has closed the descriptor; events must still be read. */
		if (fds[1].revents & POLLNVAL)
			fds[1].fd = -1;
	}
	/*
	 * Releases the userfaultfd, and so its VMAs, before this thread's exit can unmap anything.
	 * fork_close_fd() would wait for a fork(), which may be waiting for an unmapping thread.
	 */
	if (fds[1].revents & POLLIN)
		dup3(monitor->stop_fd, monitor->uffd, O_CLOEXEC);
	return nullptr;
}

static bool uffd_enable_features(int uffd, uint64_t features)
{
	return ioctl(uffd, UFFDIO_API,
		     &(struct uffdio_api){ .api = UFFD_API, .features = features }) == 0;
}

/* Returns 0 or an errno. */
static int unmap_monitor_start(struct unmap_monitor *monitor)
{
	int error;

	/* UFFD_USER_MODE_ONLY needs no privilege, whatever vm.unprivileged_userfaultfd is. */
	if (FORK_OPEN_FD(&monitor->uffd,
			 (int)syscall(SYS_userfaultfd,
				      O_CLOEXEC | O_NONBLOCK | UFFD_USER_MODE_ONLY)) < 0 ||
	    FORK_OPEN_FD(&monitor->stop_fd, eventfd(0, EFD_CLOEXEC)) < 0)
		return errno;
	if (!uffd_enable_features(monitor->uffd, FEATURE_EVENTS | FEATURE_WP_ASYNC) &&
	    !uffd_enable_features(monitor->uffd, FEATURE_EVENTS | UFFD_FEATURE_PAGEFAULT_FLAG_WP))
		return errno;
	error = thread_create_signals_blocked(&monitor->thread, unmap_monitor_run_thread, monitor);
	if (!error)
		pthread_setname_np(monitor->thread, "rdmanic-unmap");
	return error;
}

static size_t unmap_monitor_get_size(uint32_t vma_limit)
{
	return sizeof(struct unmap_monitor) + vma_limit * sizeof(struct watched_vma);
}

static void unmap_monitor_free(struct unmap_monitor *monitor)
{
	fork_close_fd(&monitor->uffd);
	fork_close_fd(&monitor->stop_fd);
	munmap(monitor, unmap_monitor_get_size(monitor->vma_limit));
}

/* Sets `instance`, unless the kernel denies userfaultfd. Returns 0 or a negative errno. */
static int unmap_monitor_create(void)
{
	const uint32_t vma_limit = RTE_MIN(vma_get_max_count() / 2, MAX_VMA_LIMIT);
	struct unmap_monitor *monitor =
		mmap(nullptr, unmap_monitor_get_size(vma_limit), PROT_READ | PROT_WRITE,
		     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	if (monitor == MAP_FAILED)
		return set_error_no_memory("the unmap monitor");
	monitor->uffd = monitor->stop_fd = -1;
	monitor->vma_limit = vma_limit;
	pthread_mutex_init(&monitor->lock, nullptr);
	list_init(&monitor->tables);

	const int error = unmap_monitor_start(monitor);

	if (!error) {
		instance = monitor;
		return 0;
	}
	unmap_monitor_free(monitor);
	if (error == ENOSYS || error == EPERM || error == EACCES || error == EINVAL)
		return 0;
	errno = error;
	return set_error(error, "cannot start the unmap monitor: %m");
}

int unmap_monitor_attach(struct mkey_table *table)
{
	pthread_mutex_lock(&instance_lock);

	const int ret = instance ? 0 : unmap_monitor_create();

	table->monitor = instance;
	if (instance) {
		pthread_mutex_lock(&instance->lock);
		list_append(&instance->tables, &table->monitor_node);
		pthread_mutex_unlock(&instance->lock);
	}
	pthread_mutex_unlock(&instance_lock);
	return ret;
}

void unmap_monitor_detach(struct mkey_table *table)
{
	struct unmap_monitor *monitor = table->monitor;

	if (!monitor || unmap_monitor_is_inherited(monitor))
		return;

	CANCEL_DISABLED();

	pthread_mutex_lock(&instance_lock);
	pthread_mutex_lock(&monitor->lock);
	list_remove(&table->monitor_node);
	pthread_mutex_unlock(&monitor->lock);
	if (list_empty(&monitor->tables) && eventfd_write(monitor->stop_fd, 1) == 0) {
		pthread_join(monitor->thread, nullptr);
		unmap_monitor_free(monitor);
		instance = nullptr;
	}
	pthread_mutex_unlock(&instance_lock);
}

/*
 * The kernel frees an address range before it reports the event, so another thread can map the
 * range and register it meanwhile. That region must not be hit by the earlier event.
 * userfaultfd_writeprotect() fails with EAGAIN from before the range is freed until the event has
 * been read, and otherwise rejects the empty range.
 */
static void unmap_monitor_wait_for_pending_events(const struct unmap_monitor *monitor)
{
	struct uffdio_writeprotect empty = {};
	uint64_t deadline_ns = 0;

	while (ioctl(monitor->uffd, UFFDIO_WRITEPROTECT, &empty) < 0 && errno == EAGAIN) {
		const uint64_t now_ns = clock_get_ns();

		if (!deadline_ns)
			deadline_ns = now_ns + PENDING_EVENT_TIMEOUT_NS;
		/* Other threads' events can overlap without end; the earlier ones have been read.
		 */
		if (now_ns > deadline_ns)
			break;
		sched_yield();
	}
}

/*
 * A registered VMA does not merge with a later neighbour, so a program that registers each of its
 * mappings as it makes them could reach vm.max_map_count. Near `vma_limit`, mappings are left to
 * merge, and every VMA_BATCH_SIZE-th registration covers them all. Needs the monitor's lock.
 */
static bool unmap_monitor_admit_vma(struct unmap_monitor *monitor)
{
	const uint32_t count = monitor->vma_count + monitor->alias_count;

	return count < monitor->vma_limit - monitor->vma_limit / 8 ||
	       (count < monitor->vma_limit && ++monitor->deferred_count % VMA_BATCH_SIZE == 0);
}

/* Needs the monitor's lock. */
static void unmap_monitor_insert_vma(struct unmap_monitor *monitor, const struct vma *vma)
{
	range_index_search(&monitor->vmas, vma->range, unmap_monitor_remove_vma, monitor);
	if (monitor->vma_count == monitor->vma_limit)
		return;

	struct watched_vma *watched = monitor->free_vmas;

	if (watched)
		monitor->free_vmas = watched->next_free;
	else
		watched = &monitor->vma_pool[monitor->vma_count];
	monitor->vma_count++;
	*watched = (struct watched_vma){ .node.range = vma->range, .is_shared = vma->is_shared };
	range_index_insert(&monitor->vmas, &watched->node);
}

/*
 * Registers the whole VMA: a part would split it, which costs two more and makes mremap() of the
 * mapping fail. Write-protect mode with no page protected gives events and no faults.
 */
static bool unmap_monitor_register_vma(const struct unmap_monitor *monitor, const struct vma *vma)
{
	struct uffdio_register request = {
		.range = { vma->range.start, vma->range.end - vma->range.start },
		.mode = UFFDIO_REGISTER_MODE_WP,
	};

	/* shmdt() reports no event. */
	return !vma->is_sysv && ioctl(monitor->uffd, UFFDIO_REGISTER, &request) == 0;
}

enum watch_status : uint8_t {
	WATCH_ACTIVE,
	WATCH_UNSUPPORTED, /* by the kernel, or another userfaultfd has the VMA */
	WATCH_SKIPPED,	   /* `vma` is not set */
};

/* Watches the VMA that contains `address`, and describes it in `vma`. */
static enum watch_status unmap_monitor_watch_vma(struct unmap_monitor *monitor, uintptr_t address,
						 struct vma *vma)
{
	pthread_mutex_lock(&monitor->lock);

	const uint64_t event_count = monitor->event_count;
	struct range_node *node = range_index_search(
		&monitor->vmas, (struct address_range){ address, address + 1 }, nullptr, nullptr);
	const bool is_admitted = !node && unmap_monitor_admit_vma(monitor);

	if (node) {
		*vma = (struct vma){
			.range = node->range,
			.is_shared = container_of(node, struct watched_vma, node)->is_shared,
		};
	}
	pthread_mutex_unlock(&monitor->lock);
	if (node)
		return WATCH_ACTIVE;
	if (!is_admitted || !vma_query(address, vma))
		return WATCH_SKIPPED;
	if (!unmap_monitor_register_vma(monitor, vma))
		return WATCH_UNSUPPORTED;
	/* Other threads may have changed the bounds before the registration, with no event. */
	if (!vma_query(address, vma))
		return WATCH_SKIPPED;
	pthread_mutex_lock(&monitor->lock);
	if (monitor->event_count == event_count)
		unmap_monitor_insert_vma(monitor, vma);
	pthread_mutex_unlock(&monitor->lock);
	return WATCH_ACTIVE;
}

static void unmap_monitor_count_alias(struct unmap_monitor *monitor, int32_t increment)
{
	pthread_mutex_lock(&monitor->lock);
	monitor->alias_count += (uint32_t)increment;
	pthread_mutex_unlock(&monitor->lock);
}

/* Null unless the program has LeakSanitizer's runtime. */
[[gnu::weak]] void lsan_ignore_object(void *object) __asm__("__lsan_ignore_object");

struct mr_watch *mr_watch_create(struct unmap_monitor *monitor, void *address, size_t length)
{
	const uintptr_t page_size = (uintptr_t)getpagesize();
	const struct address_range pages = {
		RTE_ALIGN_FLOOR((uintptr_t)address, page_size),
		RTE_ALIGN_CEIL((uintptr_t)address + length, page_size),
	};
	struct mr_watch *watch = malloc(sizeof(*watch));
	bool needs_alias = false;
	struct vma vma;

	if (!watch)
		return nullptr;
	/* Only memory from mmap() refers to it, which LeakSanitizer does not scan. */
	if (lsan_ignore_object)
		lsan_ignore_object(watch);
	*watch = (struct mr_watch){ .node.range = pages, .address = address };
	if (unmap_monitor_is_inherited(monitor))
		return watch;
	unmap_monitor_wait_for_pending_events(monitor);
	for (uintptr_t pos = pages.start; pos < pages.end; pos = vma.range.end) {
		const enum watch_status status = unmap_monitor_watch_vma(monitor, pos, &vma);

		watch->has_private_pages |= status == WATCH_SKIPPED || !vma.is_shared;
		needs_alias |= status == WATCH_UNSUPPORTED;
		if (status == WATCH_SKIPPED)
			break;
	}
	if (needs_alias && !watch->has_private_pages)
		watch->alias = vma_map_alias(pages);
	if (watch->alias)
		unmap_monitor_count_alias(monitor, 1);
	return watch;
}

void mr_watch_enable(struct unmap_monitor *monitor, struct mkey *entry)
{
	struct mr_watch *watch = entry->watch;

	if (!watch || watch->alias || unmap_monitor_is_inherited(monitor))
		return;
	pthread_mutex_lock(&monitor->lock);
	watch->entry = entry;
	range_index_insert(&monitor->regions, &watch->node);
	pthread_mutex_unlock(&monitor->lock);
}

/* The VMAs stay registered until they are unmapped, so the next region in them is cheap. */
void mr_watch_destroy(struct unmap_monitor *monitor, struct mr_watch *watch)
{
	if (watch && !unmap_monitor_is_inherited(monitor)) {
		if (watch->alias) {
			munmap(watch->alias, watch->node.range.end - watch->node.range.start);
			unmap_monitor_count_alias(monitor, -1);
		} else if (watch->entry) {
			pthread_mutex_lock(&monitor->lock);
			range_index_remove(&monitor->regions, &watch->node);
			pthread_mutex_unlock(&monitor->lock);
		}
	}
	free(watch);
}
