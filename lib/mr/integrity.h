/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * T10 protection information: generated, verified and stripped during copies through an FRMR.
 * Offsets count bytes on the wire. A packet may begin and end at any offset, and may be
 * retransmitted.
 */
#pragma once

#include <rdmanic/memory.h>

#include "fragments.h"

struct integrity {
	struct rdmanic_pi pi;	  /* type 0 for none */
	uint64_t read_end;	  /* end offset of the last read, in a verified block */
	uint8_t *stripped_tuples; /* with RDMANIC_PI_ABSENT: a tuple may span packets */
	uint32_t max_blocks;
	bool error_locked;
	struct rdmanic_pi_error error; /* field 0 for none */
};

/*
 * Validates `pi` for a list of `length` bytes, and stores its length on the wire. Returns 0 or
 * -EINVAL.
 */
[[nodiscard]] int integrity_check(const struct integrity *integrity, const struct rdmanic_pi *pi,
				  uint64_t length, uint64_t *wire_length);

/* As fragments_count_partial_bytes(), for an `end` that counts bytes on the wire. */
uint32_t integrity_count_partial_bytes(const struct integrity *integrity,
				       const struct fragments *list, uint64_t end);

/* Returns false if a block fails verification and the transfer must fail. Does not catch faults. */
[[nodiscard]] bool integrity_copy(struct integrity *integrity, const struct fragments *list,
				  const struct copy_request *request);

bool integrity_pop_error(struct integrity *integrity, struct rdmanic_pi_error *error);
