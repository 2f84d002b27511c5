/* SPDX-License-Identifier: BSD-3-Clause */
/* The MR types that --region selects. */
#pragma once

#include "buffer.h"

struct mr_type {
	const char *name;
	/* Sets `buffer->mr`. `qp` must be connected, and its CQ empty. */
	int (*create_mr)(struct worker *worker, struct rdmanic_qp *qp, struct buffer *buffer,
			 uint32_t access);
	bool needs_reg_wr;
	uint32_t block_bytes; /* the block size of T10 protection information, or 0 */
};

/* Returns nullptr if `index` is out of range. */
const struct mr_type *mr_type_get(uint64_t index);

/* Fails if `config->mr_type` does not support the rest of `config`. */
[[nodiscard]] int mr_type_check_config(const struct test_config *config);

/* Returns the length in a work request for `bytes` of memory, with protection information. */
uint64_t mr_type_get_wire_bytes(const struct test_config *config, uint64_t bytes);
