/* SPDX-License-Identifier: BSD-3-Clause */
#include "chart.h"

#include <math.h>

constexpr int WIDTH = 520;
constexpr int HEIGHT = 310;
constexpr int LEFT = 74;
constexpr int RIGHT = WIDTH - 28;
constexpr int TOP = 26;
constexpr int BOTTOM = HEIGHT - 44;
constexpr int MAX_TICKS = 7;
constexpr int LEGEND_STEP = 90;

static double axis_normalize(const struct axis *axis, double value)
{
	value = fmax(value, axis->min);
	if (axis->linear)
		return (value - axis->min) / (axis->max - axis->min);
	return log(value / axis->min) / log(axis->max / axis->min);
}

static double chart_to_svg_x(const struct chart *chart, double value)
{
	return LEFT + axis_normalize(&chart->x, value) * (RIGHT - LEFT);
}

static double chart_to_svg_y(const struct chart *chart, double value)
{
	return BOTTOM - axis_normalize(&chart->y, value) * (BOTTOM - TOP);
}

/* Rounds the range outward. Returns the number of equal intervals between the ticks. */
static int axis_round_range(struct axis *axis)
{
	double min_exponent = floor(log10(fmax(axis->min, 0.1)));
	double decades = fmax(ceil(log10(fmax(axis->max, 1))) - min_exponent, 1);
	double step = ceil(decades / MAX_TICKS);
	int step_count = (int)ceil(decades / step);

	if (axis->linear) {
		step = pow(10, floor(log10(fmax(axis->max, 10))));
		step /= axis->max < 2.5 * step ? 2 : 1;
		step *= axis->max > MAX_TICKS * step ? 2 : 1;
		step_count = (int)fmax(ceil(axis->max / step), 1);
		axis->min = 0;
		axis->max = step_count * step;
	} else {
		axis->min = pow(10, min_exponent);
		axis->max = pow(10, min_exponent + step_count * step);
	}
	return step_count;
}

static double axis_get_tick(const struct axis *axis, int step, int step_count)
{
	if (axis->linear)
		return axis->max * step / step_count;
	return axis->min * pow(axis->max / axis->min, (double)step / step_count);
}

void chart_begin(struct chart *chart, const char *caption)
{
	int column_count = axis_round_range(&chart->x);
	int row_count = axis_round_range(&chart->y);
	FILE *stream = chart->stream;

	fprintf(stream,
		"<figure><figcaption>%s</figcaption><svg viewBox='0 0 %d %d' role='img' "
		"aria-label='%s'>\n",
		caption, WIDTH, HEIGHT, caption);
	for (int i = 0; i <= column_count; i++) {
		double x = chart_to_svg_x(chart, axis_get_tick(&chart->x, i, column_count));

		fprintf(stream,
			"<path class='grid' d='M%.1f %dV%d'/>"
			"<text x='%.1f' y='%d' text-anchor='middle'>%s</text>\n",
			x, TOP, BOTTOM, x, BOTTOM + 16,
			chart->x.format_label(axis_get_tick(&chart->x, i, column_count)).text);
	}
	for (int i = 0; i <= row_count; i++) {
		double y = chart_to_svg_y(chart, axis_get_tick(&chart->y, i, row_count));

		fprintf(stream,
			"<path class='grid' d='M%d %.1fH%d'/>"
			"<text x='%d' y='%.1f' text-anchor='end'>%s</text>\n",
			LEFT, y, RIGHT, LEFT - 6, y + 4,
			chart->y.format_label(axis_get_tick(&chart->y, i, row_count)).text);
	}
	fprintf(stream, "<text x='%d' y='%d' text-anchor='middle'>%s</text>\n", (LEFT + RIGHT) / 2,
		HEIGHT - 8, chart->x.title);
	fprintf(stream,
		"<text transform='translate(12 %d) rotate(-90)' text-anchor='middle'>%s</text>\n",
		(TOP + BOTTOM) / 2, chart->y.title);
}

void chart_draw_line(struct chart *chart, const char *name, const struct point *points,
		     unsigned int count, bool dotted)
{
	FILE *stream = chart->stream;

	fprintf(stream, "<g class='c%u'><polyline points='", chart->line_count);
	for (const struct point *point = points; point < points + count; point++)
		fprintf(stream, "%.1f,%.1f ", chart_to_svg_x(chart, point->x),
			chart_to_svg_y(chart, point->y));
	fputs("'/>", stream);
	for (const struct point *point = points; dotted && point < points + count; point++)
		fprintf(stream, "<circle cx='%.1f' cy='%.1f' r='3'><title>%s: %s</title></circle>",
			chart_to_svg_x(chart, point->x), chart_to_svg_y(chart, point->y),
			chart->x.format_label(point->x).text, chart->y.format_label(point->y).text);
	if (name)
		fprintf(stream, "<text x='%u' y='%d'>&#9632; %s</text>",
			LEFT + chart->line_count * LEGEND_STEP, TOP - 10, name);
	fputs("</g>\n", stream);
	chart->line_count++;
}

void chart_draw_bar(const struct chart *chart, double from_x, double to_x, double y)
{
	fprintf(chart->stream,
		"<rect class='c0' x='%.1f' y='%.1f' width='%.1f' height='%.1f'>"
		"<title>from %s: %s</title></rect>\n",
		chart_to_svg_x(chart, from_x), chart_to_svg_y(chart, y),
		fmax(chart_to_svg_x(chart, to_x) - chart_to_svg_x(chart, from_x) - 0.5, 1),
		BOTTOM - chart_to_svg_y(chart, y), chart->x.format_label(from_x).text,
		chart->y.format_label(y).text);
}

void chart_end(const struct chart *chart)
{
	fputs("</svg></figure>\n", chart->stream);
}
