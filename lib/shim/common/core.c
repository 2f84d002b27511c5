/* SPDX-License-Identifier: BSD-3-Clause */
/* Opens and closes the process's devices, and handles fork() and exit(). */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <rdmanic_dpdk.h>

#include <rdmanic_roce.h>

#include "counters_file.h"
#include "event_lock.h"
#include "exit_hook.h"
#include "progress.h"

alignas(128) struct shim_core shim_core;
alignas(128) struct shim_device shim_devices[MAX_DEVICES];

/*
 * Protects each `open_count`. Acquired before the control mutex, so that opening and closing a
 * device, which can take seconds, delays no call on another.
 */
static pthread_mutex_t open_mutex = PTHREAD_MUTEX_INITIALIZER;
alignas(128) static pthread_mutex_t control_mutex = PTHREAD_MUTEX_INITIALIZER;

void shim_log_message(bool is_always_shown, int error, const char *format, ...)
{
	const char *log_level = getenv("RDMANIC_EXPLAIN");

	if (log_level && (strcmp(log_level, "all") == 0 ||
			  (is_always_shown && strcmp(log_level, "hints") == 0))) {
		CANCEL_DISABLED();
		char text[512];
		va_list args;

		va_start(args, format);
		vsnprintf(text, sizeof(text), format, args);
		va_end(args);
		dprintf(STDERR_FILENO, "rdmanic: %s\n", text);
	}
	if (error)
		errno = error;
}

void shim_defer_free(void *memory)
{
	static void *quarantine[1024];
	static unsigned int next_index;
	const unsigned int index = __atomic_fetch_add(&next_index, 1, __ATOMIC_RELAXED);

	free(__atomic_exchange_n(&quarantine[index % ARRAY_SIZE(quarantine)], memory,
				 __ATOMIC_ACQ_REL));
}

int shim_lock(void)
{
	return pthread_mutex_lock(&control_mutex);
}

void shim_unlock(const int *guard)
{
	lane_release_held();
	pthread_mutex_unlock(&control_mutex);
}

bool shim_lock_at_exit(void)
{
	struct timespec deadline;

	clock_gettime(CLOCK_REALTIME, &deadline);
	deadline.tv_sec++;
	if (pthread_mutex_timedlock(&control_mutex, &deadline))
		return false;
	shim_for_each_lane(lane)
	{
		if (!lane_hold_until(lane, &deadline)) {
			shim_unlock(nullptr);
			return false;
		}
	}
	return true;
}

static int core_open_first_lane(const char *call, struct shim_device *device,
				struct rdmanic_dev *dev)
{
	SHIM_LOCKED();

	device->dev = dev;
	device->index = (unsigned int)(device - shim_devices);

	const int error = lane_open(call, device, &device->lane);

	if (error) {
		device->dev = nullptr;
		return error;
	}
	shim_hold_lane(device->lane);
	rdmanic_gid_subscribe(device->lane->lane);
	return 0;
}

static int core_open_device(const char *call, unsigned int index)
{
	struct rdmanic_dev *dev = nullptr;
	size_t length;
	const char *entry = device_specs_get(index, &length);
	char *spec;
	int error;

	if (index && !length)
		return shim_log_error(ENODEV, "%s: $RDMANIC_DEV has no SPEC for rdmanic%u", call,
				      index);
	spec = strndup(entry, length);
	if (!spec)
		return ENOMEM;
	error = -rdmanic_dev_open(spec, &dev);
	free(spec);
	if (error)
		return shim_log_error(error, "%s: %s", call, rdmanic_error());
	error = core_open_first_lane(call, &shim_devices[index], dev);
	if (error)
		rdmanic_dev_close(dev);
	return error;
}

static void core_close_device(struct shim_device *device)
{
	struct rdmanic_dev *dev = device->dev;

	shim_for_each_lane(lane)
	{
		if (load_relaxed(&lane->device) == device)
			progress_stop(lane);
	}
	{
		SHIM_LOCKED();

		counters_file_append(device);
		shim_for_each_lane(lane)
		{
			if (lane->device == device)
				lane_close(lane);
		}
		device->dev = nullptr;
		device->lane = nullptr;
	}
	rdmanic_dev_close(dev);
}

int shim_open(const char *call, unsigned int index)
{
	CANCEL_DISABLED();
	int error = 0;

	pthread_mutex_lock(&open_mutex);
	if (!shim_devices[index].open_count)
		error = core_open_device(call, index);
	if (!error)
		shim_devices[index].open_count++;
	pthread_mutex_unlock(&open_mutex);
	return error;
}

void shim_close(unsigned int index)
{
	CANCEL_DISABLED();

	pthread_mutex_lock(&open_mutex);
	if (--shim_devices[index].open_count == 0)
		core_close_device(&shim_devices[index]);
	pthread_mutex_unlock(&open_mutex);
}

static void core_prepare_fork(void)
{
	pthread_mutex_lock(&open_mutex);
	shim_lock();
	shim_for_each_lane(lane) shim_hold_lane(lane);
	event_lock_prepare_fork();
}

static void core_resume_parent(void)
{
	event_lock_resume_parent();
	shim_unlock(nullptr);
	pthread_mutex_unlock(&open_mutex);
}

/* The lanes belong to the parent. Closing the child's copies would disconnect the parent's peers.
 */
static void core_resume_child(void)
{
	for (unsigned int index = 0; index < MAX_DEVICES; index++)
		shim_devices[index] = (struct shim_device){ .index = index };
	shim_core.fork_generation++;
	event_lock_init_all();
	lane_reset_in_child();
	shim_unlock(nullptr);
	pthread_mutex_unlock(&open_mutex);
}

/* Requires the locks of shim_lock_at_exit(). */
static void core_flush_all_lanes(void)
{
	shim_flush_deferred();
	shim_for_each_lane(lane)
	{
		if (lane->lane) {
			rdmanic_lane_flush(lane->lane);
			rdmanic_lane_drain(lane->lane);
		}
	}
}

/*
 * The shim_eal_cleanup_hook. The application cannot close the devices first, because librdmacm's
 * contexts stay open.
 */
static void core_detach_dpdk_ports(void)
{
	if (!shim_lock_at_exit())
		return;
	shim_flush_deferred();
	for (const struct shim_device *device = shim_devices; device < shim_devices + MAX_DEVICES;
	     device++) {
		if (!device->dev || strcasecmp(rdmanic_dev_info(device->dev)->link, "port") != 0)
			continue;
		shim_core.disconnect_ids(device);
		core_flush_all_lanes();
		rdmanic_dev_detach_port(device->dev);
	}
	shim_unlock(nullptr);
}

[[gnu::constructor]] static void core_register_handlers(void)
{
	pthread_atfork(core_prepare_fork, core_resume_parent, core_resume_child);
	if (&shim_eal_cleanup_hook)
		store_release(&shim_eal_cleanup_hook, core_detach_dpdk_ports);
}

/* Transmits what is queued. The devices stay open, because other threads may still use them. */
[[gnu::destructor]] static void core_flush_at_exit(void)
{
	if (!shim_lock_at_exit())
		return;
	core_flush_all_lanes();
	for (unsigned int index = 0; index < MAX_DEVICES; index++) {
		if (shim_devices[index].dev)
			counters_file_append(&shim_devices[index]);
	}
	shim_unlock(nullptr);
}
