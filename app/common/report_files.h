/* SPDX-License-Identifier: BSD-3-Clause */
/* The outputs of --hdr and --report. Neither file is modified until there is a result. */
#pragma once

#include "html_report.h"

struct report_files {
	const char *hdr_path; /* either path may be nullptr */
	const char *html_path;
	char *const *command;
	struct html_report html;
};

/* Checks that both paths are writable, so that an error is reported before a long run. */
[[nodiscard]] int report_files_open(struct report_files *files);
[[nodiscard]] int report_files_add_result(struct report_files *files,
					  const struct latency_result *result);

/* Writes the HTML report if a result was added, and frees the resources. */
[[nodiscard]] int report_files_close(struct report_files *files);

/* Leaves an existing file unchanged, and no new one. A null `path` succeeds. */
[[nodiscard]] int file_check_writable(const char *path);

/* Closes `file` and reports any write error. If `file` is nullptr, reports fopen()'s errno. */
[[nodiscard]] int file_close_output(FILE *file, const char *path);
