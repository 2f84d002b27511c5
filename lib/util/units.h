/* SPDX-License-Identifier: BSD-3-Clause */
/* Human-readable values. A result's `text` is valid until the end of the full expression. */
#pragma once

#include <stdint.h>

struct format_buffer {
	char text[32];
};

struct format_buffer format_bytes(uint64_t bytes);		/* exact: "4 KiB", "4097 B" */
struct format_buffer format_duration(double ns);		/* "1.25 us" */
struct format_buffer format_rate(double per_second);		/* "17.2 M/s" */
struct format_buffer format_bandwidth(double bytes_per_second); /* "9.70 GB/s" */
