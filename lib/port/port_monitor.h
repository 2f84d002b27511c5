/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A port's state, addresses and statistics, for callers that must not block. If the port has
 * `operations_can_block`, its worker thread calls the operations and callers read the latest
 * sample.
 */
#pragma once

#include <pthread.h>

#include "port.h"
#include "worker.h"

constexpr size_t PORT_STATISTICS_MAX = 16;

struct port_statistics {
	size_t count;
	const char *names[PORT_STATISTICS_MAX];
	uint64_t values[PORT_STATISTICS_MAX];
};

struct port_monitor {
	struct port *port;
	pthread_mutex_t *operations_lock; /* serializes calls of port_ops */
	struct worker_job state_job;
	struct worker_job statistics_job;
	bool are_statistics_requested;
	int address_fd; /* from netdev_watch_addresses(), or -1 */
	bool is_address_scan_due;
	struct port_state state;	 /* loaded and stored atomically */
	pthread_mutex_t statistics_lock; /* held only to copy `statistics` */
	struct port_statistics statistics;
};

int port_monitor_start(struct port_monitor *monitor, struct port *port,
		       pthread_mutex_t *operations_lock);

/* Also accepts a monitor that is all zeros. */
void port_monitor_stop(struct port_monitor *monitor);

struct port_state port_monitor_get_state(struct port_monitor *monitor);

/* Returns false without calling `report` if the caller must retry at its next tick. */
bool port_monitor_report_statistics(struct port_monitor *monitor, port_number_fn *report,
				    void *arg);
