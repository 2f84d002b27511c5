/* SPDX-License-Identifier: BSD-3-Clause */
/* Results, as a table or as JSON. */
#pragma once

#include "options.h"
#include "report_files.h"
#include "runner.h"

struct report {
	const struct options *options;
	const struct rdmanic_dev_info *dev;
	bool has_heading;
	struct report_files files;
};

[[nodiscard]] int report_add_result(struct report *report, const struct run_result *result);
