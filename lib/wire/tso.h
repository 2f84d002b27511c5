/* SPDX-License-Identifier: BSD-3-Clause */
/* TCP segmentation from a header template: IP over InfiniBand, IP and TCP. */
#pragma once

#include "bytes.h"

struct tso_layout {
	uint32_t tcp_offset;
	uint32_t len;
};

/* Returns false unless `headers` are exactly `len` bytes, of an unfragmented TCP segment. */
[[nodiscard]] bool tso_parse(const uint8_t *headers, uint32_t len, struct tso_layout *layout);

struct tso_segment {
	uint32_t index;
	uint32_t offset; /* of the segment's payload within the request's payload */
	uint32_t payload_len;
	bool is_last;
};

/* Writes one segment's headers at `pos`. Its payload must already follow them. */
void tso_put_headers(uint8_t *pos, const uint8_t *headers, const struct tso_layout *layout,
		     const struct tso_segment *segment);
