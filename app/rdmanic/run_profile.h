/* SPDX-License-Identifier: BSD-3-Clause */
/* rdmanic run --profile: waits for the program, and merges the profiles of its lanes. */
#pragma once

#include "report_files.h"

/* The exit statuses of env(1), which are unlikely to collide with the program's. */
constexpr int EXIT_RUN_FAILED = 125;
constexpr int EXIT_CANNOT_INVOKE = 126;
constexpr int EXIT_NOT_FOUND = 127;

struct profiling {
	bool print;
	const char *json_path;
	struct report_files files;
};

static inline bool profiling_is_requested(const struct profiling *profiling)
{
	return profiling->print || profiling->json_path || profiling->files.hdr_path ||
	       profiling->files.html_path;
}

/*
 * Forks. Returns 0 in the child, which must execute the program, or a negative errno. The parent
 * does not return: it writes the reports when the child terminates, and then terminates with the
 * same exit status or signal.
 */
[[nodiscard]] int profiling_fork(struct profiling *profiling);
