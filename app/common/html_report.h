/* SPDX-License-Identifier: BSD-3-Clause */
/* --report: a self-contained HTML page with no scripts. */
#pragma once

#include "latency_result.h"

constexpr unsigned int HTML_MAX_LOAD_POINTS = 128;

struct html_report {
	FILE *curves;
	FILE *sections;
	char *curves_text;
	char *sections_text;
	size_t curves_length;
	size_t sections_length;
	unsigned int load_count;
	struct {
		double achieved_rate;
		double ns[PERCENTILE_COUNT];
	} loads[HTML_MAX_LOAD_POINTS];
};

[[nodiscard]] int html_report_open(struct html_report *report);
void html_report_add_result(struct html_report *report, const struct latency_result *result);

/* Plots latency against load for the open-loop results added since the previous call. */
void html_report_end_series(struct html_report *report, const char *title);

/* `command` is a null-terminated argv, which the page quotes. */
void html_report_write(struct html_report *report, FILE *stream, char *const *command);
void html_report_close(struct html_report *report);
