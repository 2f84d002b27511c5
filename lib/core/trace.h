/* SPDX-License-Identifier: BSD-3-Clause */
#pragma once

#include <rdmanic.h>

/*
 * If `rdmanic run --profile` set PROFILE_DIRECTORY_VARIABLE, traces `lane` into a new file there.
 */
[[nodiscard]] int trace_start_from_environment(struct rdmanic_lane *lane);
