/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The interface between librdmanic and librdmanic-dpdk, the module that holds all code that links
 * to DPDK: the port= backend and the telemetry commands. The file name of the module contains the
 * version, so this interface can change in any release.
 */
#pragma once

#include <rdmanic_monitor.h>

#include "error.h"
#include "fork.h"
#include "port.h"

/* The functions that use librdmanic's state. The module links its own copy of stateless ones. */
#define DPDK_MODULE_IMPORTS(X)                                                                     \
	X(error_format_message)                                                                    \
	X(error_get_message)                                                                       \
	X(fork_block)                                                                              \
	X(fork_unblock)                                                                            \
	X(fork_track_fd)                                                                           \
	X(fork_close_fd)                                                                           \
	X(rdmanic_monitor_list)                                                                    \
	X(rdmanic_monitor_open)                                                                    \
	X(rdmanic_monitor_counters)                                                                \
	X(rdmanic_monitor_close)

/* NOLINTNEXTLINE(bugprone-macro-parentheses): a declarator */
#define DPDK_MODULE_DECLARE_IMPORT(name) typeof(name) *name;

struct dpdk_module_imports {
	DPDK_MODULE_IMPORTS(DPDK_MODULE_DECLARE_IMPORT)
};

/* The module's only export. Thread-safe and idempotent. Returns the port= backend. */
const struct port_driver *rdmanic_dpdk_module_init(const struct dpdk_module_imports *imports);
