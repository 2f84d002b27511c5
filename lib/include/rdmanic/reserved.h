/* SPDX-License-Identifier: BSD-3-Clause */
/**
 * @file
 * Reserved space, from which later releases take new fields without changing a structure's size.
 *
 * The space consists of unnamed bit-fields. They take no part in initialization, so a positional
 * initializer that lists every named field is complete, also for -Wmissing-field-initializers.
 *
 * @par Input structures
 * The library ignores the reserved space, so the application need not zero it. A later release
 * reads a new field only if the application selects it with one of these:
 * - a new bit in the `mask` parameter, for rdmanic_qp_attr and rdmanic_roce_qp_attr;
 * - a new bit in rdmanic_mr_attr::access or rdmanic_pi::flags;
 * - a new value of rdmanic_wr::op;
 * - for every other structure, a new function that takes the same structure and a mask of the new
 *   fields that are set, like `comp_mask` in verbs.
 *
 * This release rejects unknown bits with -EINVAL and completes an unknown opcode in error, so it
 * never silently ignores a field that it predates.
 *
 * @par Output structures
 * The library zeroes the reserved space. In a new field, 0 therefore means "not reported".
 *
 * @par Structures without reserved space
 * The library allocates rdmanic_dev_info, rdmanic_trace and rdmanic_nvmet_io and passes them singly
 * by pointer, so fields can be appended. rdmanic_sge has the layout of `struct ibv_sge`, and the
 * two capability sets have unused bits.
 */
#ifndef RDMANIC_RESERVED_H
#define RDMANIC_RESERVED_H

/* clang-format off */
/** Reserves 1 byte. */
#define RDMANIC_RESERVED_1 unsigned int : 8
/** Reserves 2 bytes. */
#define RDMANIC_RESERVED_2 unsigned int : 16
/** Reserves 4 bytes, aligned to 4. */
#define RDMANIC_RESERVED_4 unsigned int : 32
/** Reserves 16 bytes, aligned to 4. */
#define RDMANIC_RESERVED_16 unsigned int : 32, : 32, : 32, : 32
/** Reserves 32 bytes, aligned to 4. */
#define RDMANIC_RESERVED_32 RDMANIC_RESERVED_16; RDMANIC_RESERVED_16
/** Reserves 64 bytes, aligned to 4. */
#define RDMANIC_RESERVED_64 RDMANIC_RESERVED_32; RDMANIC_RESERVED_32
/* clang-format on */

#endif
