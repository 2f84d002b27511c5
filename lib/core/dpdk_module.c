/* SPDX-License-Identifier: BSD-3-Clause */
/* librdmanic-dpdk's entry point, and stubs that forward DPDK_MODULE_IMPORTS to librdmanic. */
#include "dpdk_module.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>

#include "telemetry.h"

constexpr size_t ERROR_MESSAGE_BYTES = 512;

static const struct dpdk_module_imports *library;
static const struct port_driver *backend;

/* Called by the backend's constructor. */
void port_register_driver(struct port_driver *driver)
{
	backend = driver;
}

const struct port_driver *rdmanic_dpdk_module_init(const struct dpdk_module_imports *imports)
{
	static pthread_once_t telemetry_once = PTHREAD_ONCE_INIT;
	const struct dpdk_module_imports *expected = nullptr;

	__atomic_compare_exchange_n(&library, &expected, imports, false, __ATOMIC_ACQ_REL,
				    __ATOMIC_ACQUIRE);
	pthread_once(&telemetry_once, telemetry_register_commands);
	return backend;
}

void error_format_message(const char *format, ...)
{
	char message[ERROR_MESSAGE_BYTES];
	va_list args;

	va_start(args, format);
	vsnprintf(message, sizeof(message), format, args);
	va_end(args);
	library->error_format_message("%s", message);
}

const char *error_get_message(void)
{
	return library->error_get_message();
}

void fork_block(void)
{
	library->fork_block();
}

void fork_unblock(void)
{
	library->fork_unblock();
}

int fork_track_fd(int *owner, int fd)
{
	return library->fork_track_fd(owner, fd);
}

void fork_close_fd(int *owner)
{
	library->fork_close_fd(owner);
}

void rdmanic_monitor_list(rdmanic_text_fn *report, void *arg)
{
	library->rdmanic_monitor_list(report, arg);
}

int rdmanic_monitor_open(const char *name, struct rdmanic_monitor **monitor)
{
	return library->rdmanic_monitor_open(name, monitor);
}

void rdmanic_monitor_counters(const struct rdmanic_monitor *monitor, rdmanic_number_fn *report,
			      void *arg)
{
	library->rdmanic_monitor_counters(monitor, report, arg);
}

void rdmanic_monitor_close(struct rdmanic_monitor *monitor)
{
	library->rdmanic_monitor_close(monitor);
}
