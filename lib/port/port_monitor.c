/* SPDX-License-Identifier: BSD-3-Clause */
#include "port_monitor.h"

#include "fork.h"
#include "netdev.h"

constexpr uint64_t STATE_PERIOD_NS = 100 * NS_PER_MS;

static void port_monitor_update_state(struct port_monitor *monitor)
{
	struct port_state state = { .up = true };

	if (monitor->port->ops->get_state)
		monitor->port->ops->get_state(monitor->port, &state);
	__atomic_store(&monitor->state, &state, __ATOMIC_RELEASE);
}

/* A scan that fails is repeated in the next period. */
static void port_monitor_update_addresses(struct port_monitor *monitor)
{
	if (monitor->address_fd < 0)
		return;
	monitor->is_address_scan_due |= netdev_read_address_changes(monitor->address_fd);
	if (monitor->is_address_scan_due)
		monitor->is_address_scan_due = netdev_scan_addresses(monitor->port) < 0;
}

static void port_monitor_run_state_job(struct worker_job *job)
{
	struct port_monitor *monitor = container_of(job, struct port_monitor, state_job);
	/*
	 * Only a NIC needs the lock. Holding it delays rdmanic_lane_open() and
	 * rdmanic_lane_close().
	 */
	const bool is_nic = monitor->port->queue_count != 0;

	if (is_nic)
		pthread_mutex_lock(monitor->operations_lock);
	port_monitor_update_state(monitor);
	if (is_nic)
		pthread_mutex_unlock(monitor->operations_lock);
	port_monitor_update_addresses(monitor);
}

static void port_monitor_add_statistic(void *arg, const char *name, uint64_t value)
{
	struct port_statistics *statistics = arg;

	if (statistics->count == PORT_STATISTICS_MAX)
		return;
	statistics->names[statistics->count] = name;
	statistics->values[statistics->count++] = value;
}

static void port_monitor_run_statistics_job(struct worker_job *job)
{
	struct port_monitor *monitor = container_of(job, struct port_monitor, statistics_job);
	struct port_statistics statistics = {};

	pthread_mutex_lock(monitor->operations_lock);
	monitor->port->ops->get_statistics(monitor->port, port_monitor_add_statistic, &statistics);
	pthread_mutex_unlock(monitor->operations_lock);
	pthread_mutex_lock(&monitor->statistics_lock);
	monitor->statistics = statistics;
	pthread_mutex_unlock(&monitor->statistics_lock);
}

int port_monitor_start(struct port_monitor *monitor, struct port *port,
		       pthread_mutex_t *operations_lock)
{
	*monitor = (struct port_monitor){ .port = port,
					  .operations_lock = operations_lock,
					  .state_job.run = port_monitor_run_state_job,
					  .statistics_job.run = port_monitor_run_statistics_job,
					  .address_fd = -1,
					  /* for a change between opening the port and the socket */
					  .is_address_scan_due = true,
					  .statistics_lock = PTHREAD_MUTEX_INITIALIZER };
	list_init(&monitor->statistics_job.node);
	port_monitor_update_state(monitor);
	if (!port->operations_can_block)
		return 0;
	if (port->update_addresses)
		netdev_watch_addresses(&monitor->address_fd);
	port_monitor_update_addresses(monitor);
	if (port->ops->get_statistics)
		port_monitor_run_statistics_job(&monitor->statistics_job);
	return worker_start("rdmanic-link", &monitor->state_job, STATE_PERIOD_NS, &port->worker);
}

void port_monitor_stop(struct port_monitor *monitor)
{
	if (!monitor->port)
		return;
	if (monitor->port->worker)
		worker_stop(monitor->port->worker);
	fork_close_fd(&monitor->address_fd);
}

struct port_state port_monitor_get_state(struct port_monitor *monitor)
{
	struct port_state state;

	if (!monitor->port->worker && pthread_mutex_trylock(monitor->operations_lock) == 0) {
		port_monitor_update_state(monitor);
		pthread_mutex_unlock(monitor->operations_lock);
	}
	__atomic_load(&monitor->state, &state, __ATOMIC_ACQUIRE);
	return state;
}

/* One call requests a sample, and the next reports the latest, even if the worker is blocked. */
static bool port_monitor_report_sample(struct port_monitor *monitor, port_number_fn *report,
				       void *arg)
{
	const bool was_requested = load_relaxed(&monitor->are_statistics_requested);
	struct port_statistics statistics;

	store_relaxed(&monitor->are_statistics_requested, !was_requested);
	if (!was_requested) {
		worker_submit(monitor->port->worker, &monitor->statistics_job);
		return false;
	}
	pthread_mutex_lock(&monitor->statistics_lock);
	statistics = monitor->statistics;
	pthread_mutex_unlock(&monitor->statistics_lock);
	for (size_t i = 0; i < statistics.count; i++)
		report(arg, statistics.names[i], statistics.values[i]);
	return true;
}

bool port_monitor_report_statistics(struct port_monitor *monitor, port_number_fn *report, void *arg)
{
	struct port *port = monitor->port;

	if (!port->ops->get_statistics)
		return true;
	if (port->worker)
		return port_monitor_report_sample(monitor, report, arg);
	if (pthread_mutex_trylock(monitor->operations_lock) != 0)
		return false;
	port->ops->get_statistics(port, report, arg);
	pthread_mutex_unlock(monitor->operations_lock);
	return true;
}
