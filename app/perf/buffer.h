/* SPDX-License-Identifier: BSD-3-Clause */
/* A registered buffer, divided into slots of one message each. */
#pragma once

#include "worker.h"

struct slot_layout {
	uint64_t count;
	uint64_t stride;
	uint64_t headroom; /* bytes from the start of a slot to its message */
	uint64_t size;
};

struct buffer {
	uint8_t *memory; /* nullptr if the endpoint does not need this buffer */
	uint64_t length;
	struct slot_layout layout;
	const struct mr_type *mr_type;
	bool shared;
	struct rdmanic_mr *mr;
	uint64_t addr; /* the address of `memory` in work requests */
	uint32_t key;
};

/*
 * Allocates, zeroes and registers the buffer. `qp` posts the REG_MR request if the MR type needs
 * one. Call buffer_free() after a failure too.
 */
[[nodiscard]] int buffer_create(struct buffer *buffer, struct worker *worker,
				const struct test_config *config, const struct slot_layout *layout,
				struct rdmanic_qp *qp);
void buffer_free(struct buffer *buffer, struct rdmanic_dev *dev);
