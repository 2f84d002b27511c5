/* SPDX-License-Identifier: BSD-3-Clause */
#pragma once

/* Registers /rdmanic/list and /rdmanic/counters with DPDK's telemetry library. Call it once. */
void telemetry_register_commands(void);
