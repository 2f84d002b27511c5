/* SPDX-License-Identifier: BSD-3-Clause */
/* Line and bar charts, as inline SVG for the HTML report. */
#pragma once

#include <stdio.h>

#include "units.h"

struct axis {
	const char *title;
	double min;
	double max;
	bool linear; /* otherwise logarithmic */
	struct format_buffer (*format_label)(double value);
};

struct chart {
	FILE *stream;
	struct axis x;
	struct axis y;
	unsigned int line_count;
};

struct point {
	double x;
	double y;
};

/* Extends the range of each axis to round values, and draws the axes. */
void chart_begin(struct chart *chart, const char *caption);
void chart_draw_line(struct chart *chart, const char *name, const struct point *points,
		     unsigned int count, bool dotted);
void chart_draw_bar(const struct chart *chart, double from_x, double to_x, double y);
void chart_end(const struct chart *chart);
