/* SPDX-License-Identifier: BSD-3-Clause */
/* rdmanic-perf -i */
#pragma once

#include "report.h"

/* Executes commands until `quit`, end of file, a stop signal or a worker's error. */
[[nodiscard]] int prompt_run(struct worker_pool *pool, struct report *report,
			     const struct test_config *config);
