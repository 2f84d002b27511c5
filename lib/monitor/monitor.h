/* SPDX-License-Identifier: BSD-3-Clause */
/* What lib/core uses of the monitor, beyond <rdmanic_monitor.h>. */
#pragma once

#include <rdmanic_monitor.h>

#include "counters.h"

/*
 * Marks every lane that opened the device as `alias` as removed, or with `check_only` changes
 * nothing. Fails with EBUSY at a lane that lacks the user_delete capability.
 */
[[nodiscard]] int monitor_remove_users(struct rdmanic_monitor *monitor, const char *alias,
				       bool check_only);

/* Calls `report` with the name and value of each counter. */
void counters_report(const struct counters *counters, rdmanic_number_fn *report, void *arg);
