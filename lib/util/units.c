/* SPDX-License-Identifier: BSD-3-Clause */
#include "units.h"

#include <inttypes.h>
#include <stdio.h>

struct format_buffer format_bytes(uint64_t bytes)
{
	static const char *const units[] = { "B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB" };
	struct format_buffer buffer;
	unsigned int unit = 0;

	for (; bytes && bytes % 1024 == 0; unit++)
		bytes /= 1024;
	snprintf(buffer.text, sizeof(buffer.text), "%" PRIu64 " %s", bytes, units[unit]);
	return buffer;
}

/* Formats three significant digits. Consecutive `units` differ by a factor of 1000. */
static struct format_buffer format_scaled(double value, const char *const units[4])
{
	struct format_buffer buffer;
	unsigned int unit = 0;
	int decimals;

	for (; value >= 999.5 && unit < 3; unit++)
		value /= 1000;
	decimals = (value < 9.995) + (value < 99.95);
	snprintf(buffer.text, sizeof(buffer.text), "%.*f %s", unit ? decimals : 0, value,
		 units[unit]);
	return buffer;
}

struct format_buffer format_duration(double ns)
{
	return format_scaled(ns, (const char *const[]){ "ns", "us", "ms", "s" });
}

struct format_buffer format_rate(double per_second)
{
	return format_scaled(per_second, (const char *const[]){ "/s", "k/s", "M/s", "G/s" });
}

struct format_buffer format_bandwidth(double bytes_per_second)
{
	return format_scaled(bytes_per_second,
			     (const char *const[]){ "B/s", "kB/s", "MB/s", "GB/s" });
}
