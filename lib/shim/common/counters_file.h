/* SPDX-License-Identifier: BSD-3-Clause */
/* The file of `rdmanic run --counters`. */
#pragma once

#include "core.h"

/*
 * If $RDMANIC_COUNTERS is set, appends to it one line of JSON with the counters of `device`, summed
 * over this process's lanes. Requires the control mutex.
 */
void counters_file_append(const struct shim_device *device);
