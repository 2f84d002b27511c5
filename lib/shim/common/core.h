/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * State that libibverbs and librdmacm share: the process's devices and their lanes. libibverbs
 * exports the symbols that begin with shim_, for librdmacm.
 *
 * The locks, in the order of acquisition:
 *
 * 1. The control mutex, SHIM_LOCKED(), protects the creation and destruction of objects, their
 *    reference counts and their assignment to lanes. Posting and polling never acquire it.
 * 2. A lane's lock protects its burst API objects (lane.h). Only the holder of the control mutex
 *    may hold more than one, so they need no order among themselves.
 * 3. An event lock protects event queues, and what event handlers share between lanes
 *    (event_lock.h).
 */
#pragma once

#include <errno.h>
#include <stddef.h>
#include <stdint.h>
#include <time.h>

#include <rdmanic.h>

#include "cancel.h"
#include "clock.h"
#include "compiler.h"
#include "device_specs.h"

struct shim_lane;

/* Called with the lock of `lane`. */
typedef void shim_event_fn(struct shim_lane *lane, const struct rdmanic_event *event);

struct shim_device {
	struct rdmanic_dev *dev; /* null while the device is closed */
	/* The first lane. It has the listeners, and the CQs and SRQs that have had no QP yet. */
	struct shim_lane *lane;
	unsigned int index;
	unsigned int open_count;
};

struct shim_core {
	/* Of all devices. The list only grows, so it can be read without a lock. */
	struct shim_lane *lanes;
	uint32_t lane_count;
	uint32_t used_lane_count; /* those with a CQ that has had a QP */
	uint32_t fork_generation; /* increases in a child */

	shim_event_fn *on_verbs_event;
	shim_event_fn *on_conn_event;
	/* Called with the lock of the first lane of `device`. */
	void (*on_device_removal)(const struct shim_device *device);
	/* Disconnects the ids of `device`. Called with the locks of shim_lock_at_exit(). */
	void (*disconnect_ids)(const struct shim_device *device);
	/* Called without a lock by each progress thread, at least every 100 ms. */
	void (*run_periodic_work)(uint64_t now_ns);
};

extern struct shim_core shim_core;
extern struct shim_device shim_devices[MAX_DEVICES];

/* Opens no device. */
static inline unsigned int shim_get_device_count(void)
{
	return device_specs_count();
}

/*
 * Reference-counted: the first shim_open() opens device `index` and its first lane, and the last
 * shim_close() closes it and all its lanes. Call them without a lock. Here and throughout the shim,
 * `call` is the name of the verbs function, for error messages.
 */
[[nodiscard]] int shim_open(const char *call, unsigned int index);
void shim_close(unsigned int index);

/* shim_unlock() also releases the locks of shim_hold_lane(). */
int shim_lock(void);
void shim_unlock(const int *guard);

/* Holds the control mutex to the end of the block, which must contain no cancellation point. */
#define SHIM_LOCKED() [[gnu::cleanup(shim_unlock), maybe_unused]] const int lock_guard = shim_lock()

/*
 * Acquires the control mutex and holds every lane. Returns false after a timeout of 1 s, because
 * exit() in a signal handler may have interrupted the holder of a lock.
 */
[[nodiscard]] bool shim_lock_at_exit(void);

/*
 * Frees `memory` after 1,024 further calls. For objects that existing programs access just after
 * destroying them, without failing on rdma-core: rping's event thread waits on a destroyed channel,
 * and pyverbs destroys a CQ after its context.
 */
void shim_defer_free(void *memory);

/*
 * Prints a message according to $RDMANIC_EXPLAIN, which `rdmanic run` sets, and sets errno to
 * `error` unless that is 0. Verbs has no call that returns the reason for an errno.
 */
[[gnu::format(printf, 3, 4), gnu::cold]]
void shim_log_message(bool is_always_shown, int error, const char *format, ...);

/*
 * Both error macros set errno to `error`, a positive errno, and evaluate to it. `rdmanic run`
 * always prints the message of shim_log_error(), and the other two only with --verbose.
 */
#define SHIM_FAIL(is_always_shown, error, ...)                                                     \
	({                                                                                         \
		const int failure_errno = (error);                                                 \
		shim_log_message(is_always_shown, failure_errno, __VA_ARGS__);                     \
		failure_errno;                                                                     \
	})
#define shim_log_error(error, ...) SHIM_FAIL(true, error, __VA_ARGS__)
#define shim_set_error(error, ...) SHIM_FAIL(false, error, __VA_ARGS__)
#define shim_log_verbose(...) shim_log_message(false, 0, __VA_ARGS__)

/* Converts a burst API return value to 0 or a positive errno. */
static inline int shim_convert_result(const char *call, int ret)
{
	return ret < 0 ? shim_set_error(-ret, "%s: %s", call, rdmanic_error()) : 0;
}

static inline void *errno_to_null(int error)
{
	errno = error;
	return nullptr;
}

static inline int errno_to_status(int error)
{
	if (!error)
		return 0;
	errno = error;
	return -1;
}
