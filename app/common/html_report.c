/* SPDX-License-Identifier: BSD-3-Clause */
#include "html_report.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "chart.h"
#include "error.h"

constexpr unsigned int HTML_BIN_COUNT = 60;
constexpr unsigned int CURVE_POINTS = 120;

static const char html_header[] =
	"<!DOCTYPE html>\n<html lang='en'><meta charset='utf-8'>\n"
	"<meta name='viewport' content='width=device-width,initial-scale=1'>\n"
	"<title>rdmanic latency report</title>\n<style>\n"
	":root{color-scheme:light dark}\n"
	"body{font:15px/1.45 system-ui,sans-serif;max-width:70em;margin:2em auto;padding:0 1em}\n"
	"h2{margin:2em 0 .2em;padding-top:.8em;border-top:1px solid #8886}\n"
	"code{overflow-wrap:anywhere}.wide{overflow-x:auto}\n"
	"table{border-collapse:collapse;margin:.6em 0;font-variant-numeric:tabular-nums}\n"
	"td,th{padding:.2em .8em;text-align:right;white-space:nowrap;"
	"border-bottom:1px solid #8884}\n"
	"th:first-child{text-align:left;padding-left:0}\n"
	".charts{display:flex;flex-wrap:wrap;gap:1em}\n"
	"figure{margin:1em 0;flex:1 1 22em;max-width:34.5em}figcaption{font-weight:600}\n"
	"svg{font-size:11px;fill:currentColor}.grid{stroke:#8884}\n"
	"svg *{fill:currentColor}svg polyline{fill:none;stroke:currentColor;stroke-width:2}\n"
	".c0{color:#2b7bba}.c1{color:#d1603d}.c2{color:#2f9e66}.c3{color:#a05fc0}.c4{color:#b8901c}"
	"\n"
	"</style>\n<h1>Latency report</h1>\n";

static void html_write_escaped(FILE *stream, const char *text)
{
	for (; *text; text++) {
		if (strchr("<>&'\"", *text))
			fprintf(stream, "&#%d;", *text);
		else
			fputc(*text, stream);
	}
}

static struct format_buffer html_format_count(double count)
{
	struct format_buffer label = { "" };

	if (count >= 0.5)
		snprintf(label.text, sizeof(label.text), "%.0f", count);
	return label;
}

/* Percentile p is plotted at 1 / (1 - p) on a logarithmic axis, which expands the tail. */
static struct format_buffer html_format_percentile(double inverse_tail)
{
	struct format_buffer label;

	snprintf(label.text, sizeof(label.text), "%.10g%%", 100 - 100 / inverse_tail);
	return label;
}

static struct axis html_make_latency_axis(double min_ns, double max_ns)
{
	return (struct axis){ "latency", fmax(min_ns, 1), max_ns, false, format_duration };
}

static void html_draw_percentile_curve(struct chart *chart, const char *name,
				       const struct histogram *histogram)
{
	struct point points[CURVE_POINTS];

	for (unsigned int i = 0; i < CURVE_POINTS; i++) {
		double inverse_tail = pow((double)histogram->count, (double)i / (CURVE_POINTS - 1));
		double percent = i == CURVE_POINTS - 1 ? 100 : 100 - 100 / inverse_tail;

		points[i] = (struct point){ inverse_tail,
					    (double)histogram_get_percentile(histogram, percent) };
	}
	chart_draw_line(chart, name, points, CURVE_POINTS, false);
}

static struct chart html_make_percentile_chart(FILE *stream, const struct histogram *histogram,
					       double min_ns)
{
	return (struct chart){ .stream = stream,
			       .x = { "percentile", 1, (double)histogram->count, false,
				      html_format_percentile },
			       .y = html_make_latency_axis(min_ns, (double)histogram->max) };
}

static void html_draw_distribution(FILE *stream, const struct histogram *histogram)
{
	const struct bins bins = histogram_to_bins(histogram, HTML_BIN_COUNT);
	struct chart curve = html_make_percentile_chart(stream, histogram, (double)histogram->min);
	struct chart bars = { .stream = stream,
			      .x = curve.y,
			      .y = { "samples", 0.1, (double)bins.max_sample_count, false,
				     html_format_count } };

	fputs("<div class='charts'>", stream);
	chart_begin(&curve, "Latency by percentile");
	html_draw_percentile_curve(&curve, nullptr, histogram);
	chart_end(&curve);
	chart_begin(&bars, "Histogram");
	for (unsigned int i = 0; i < bins.count; i++)
		if (bins.samples[i])
			chart_draw_bar(&bars, bins.edge_ns[i], bins.edge_ns[i + 1],
				       (double)bins.samples[i]);
	chart_end(&bars);
	fputs("</div>\n", stream);
}

static void html_begin_table(FILE *stream)
{
	fputs("<div class='wide'><table><tr><th><th>mean", stream);
	for (unsigned int i = 0; i < PERCENTILE_COUNT; i++)
		fprintf(stream, "<th>%s", percentiles[i].name);
}

static void html_write_row(FILE *stream, const char *name, const struct histogram *histogram)
{
	fprintf(stream, "\n<tr><th>%s<td>%s", name,
		format_duration(histogram_get_mean(histogram)).text);
	for (unsigned int i = 0; i < PERCENTILE_COUNT; i++)
		fprintf(stream, "<td>%s",
			format_duration(
				(double)histogram_get_percentile(histogram, percentiles[i].percent))
				.text);
}

static void html_write_outliers(FILE *stream, const struct profile *profile)
{
	const struct outliers outliers = profile_count_outliers(profile);

	fprintf(stream,
		"<figure><figcaption>Outliers, above %s</figcaption>"
		"<table><tr><th>cause<th>requests<th>longest",
		format_duration((double)outliers.threshold_ns).text);
	for (unsigned int cause = 0; cause < PROFILE_CAUSES; cause++)
		fprintf(stream, "\n<tr><th>%s<td>%" PRIu64 "<td>%s", cause_names[cause],
			outliers.count[cause],
			outliers.count[cause]
				? format_duration((double)profile->by_cause[cause].max).text
				: "");
	fputs("</table></figure>\n", stream);
}

static void html_write_profile(FILE *stream, const struct profile *profile)
{
	struct chart chart = html_make_percentile_chart(stream, &profile->total, 10);

	fprintf(stream,
		"<h3>Latency by stage</h3><p>%" PRIu64
		" requests, each traced from its post until its completion was collected.\n",
		profile->total.count);
	html_begin_table(stream);
	for (unsigned int stage = 0; stage < PROFILE_STAGES; stage++)
		html_write_row(stream, stage_names[stage], &profile->stage[stage]);
	html_write_row(stream, "total", &profile->total);
	fputs("</table></div>\n<div class='charts'>", stream);
	chart_begin(&chart, "Each stage by percentile");
	for (unsigned int stage = 0; stage < PROFILE_STAGES; stage++)
		html_draw_percentile_curve(&chart, stage_names[stage], &profile->stage[stage]);
	chart_end(&chart);
	html_write_outliers(stream, profile);
	fputs("</div>\n", stream);
}

int html_report_open(struct html_report *report)
{
	report->load_count = 0;
	report->curves = open_memstream(&report->curves_text, &report->curves_length);
	report->sections = open_memstream(&report->sections_text, &report->sections_length);
	return report->curves && report->sections ? 0 : set_error_no_memory("the report");
}

void html_report_add_result(struct html_report *report, const struct latency_result *result)
{
	FILE *stream = report->sections;

	fputs("<h2>", stream);
	html_write_escaped(stream, result->title);
	fprintf(stream, "</h2>\n<p>%" PRIu64 " samples, each %s.", result->histogram->count,
		result->sample_description);
	if (result->achieved_rate > 0)
		fprintf(stream, " Messages completed at %s.",
			format_rate(result->achieved_rate).text);
	if (!result->histogram->count)
		return;
	html_begin_table(stream);
	html_write_row(stream, "latency", result->histogram);
	fputs("</table></div>\n", stream);
	html_draw_distribution(stream, result->histogram);
	if (result->profile && result->profile->total.count)
		html_write_profile(stream, result->profile);
	if (result->offered_rate == 0 || report->load_count == HTML_MAX_LOAD_POINTS)
		return;
	report->loads[report->load_count].achieved_rate = result->achieved_rate;
	for (unsigned int i = 0; i < PERCENTILE_COUNT; i++)
		report->loads[report->load_count].ns[i] =
			(double)histogram_get_percentile(result->histogram, percentiles[i].percent);
	report->load_count++;
}

void html_report_end_series(struct html_report *report, const char *title)
{
	static const unsigned int plotted[] = { 1, 2, 3, 4 }; /* p50 to p99.9 */
	struct chart chart = { .stream = report->curves,
			       .x = { "messages completed", 0, 0, true, format_rate },
			       .y = html_make_latency_axis(INFINITY, 0) };
	struct point points[HTML_MAX_LOAD_POINTS];
	unsigned int count = report->load_count;
	char caption[128];

	report->load_count = 0;
	if (count < 2)
		return;
	for (unsigned int i = 0; i < count; i++) {
		chart.x.max = fmax(chart.x.max, report->loads[i].achieved_rate);
		chart.y.min = fmin(chart.y.min, report->loads[i].ns[plotted[0]]);
		chart.y.max = fmax(chart.y.max, report->loads[i].ns[plotted[3]]);
	}
	snprintf(caption, sizeof(caption), "Latency against load, %s", title);
	chart_begin(&chart, caption);
	for (unsigned int line = 0; line < sizeof(plotted) / sizeof(*plotted); line++) {
		for (unsigned int i = 0; i < count; i++)
			points[i] = (struct point){ report->loads[i].achieved_rate,
						    report->loads[i].ns[plotted[line]] };
		chart_draw_line(&chart, percentiles[plotted[line]].name, points, count, true);
	}
	chart_end(&chart);
}

void html_report_write(struct html_report *report, FILE *stream, char *const *command)
{
	fflush(report->curves);
	fflush(report->sections);
	fprintf(stream, "%s<p><code>", html_header);
	for (; *command; command++) {
		html_write_escaped(stream, *command);
		fputc(' ', stream);
	}
	fprintf(stream, "</code>\n<div class='charts'>%s</div>\n%s</html>\n", report->curves_text,
		report->sections_text);
}

void html_report_close(struct html_report *report)
{
	if (report->curves)
		fclose(report->curves);
	if (report->sections)
		fclose(report->sections);
	free(report->curves_text);
	free(report->sections_text);
}
