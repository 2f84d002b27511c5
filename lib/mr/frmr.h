/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Fast-registration MRs (FRMRs): one key over a fragment list, registered and invalidated by work
 * requests.
 */
#pragma once

#include <rdmanic/work.h>

#include "mkey.h"

[[nodiscard]] bool frmr_register(const struct mkey_access_ctx *ctx, const struct rdmanic_wr *wr);

/* Call within mkey_update(). After it returns, no lane accesses the memory through the key. */
void frmr_invalidate(struct mkey *entry);

/* The slow paths of transfer.h. Each returns false if `key` is not an FRMR's. */
[[nodiscard]] bool frmr_check_access(const struct mkey_access_ctx *ctx, uint32_t key,
				     uint32_t access, uint64_t addr, uint64_t len);
[[nodiscard]] bool frmr_read(const struct mkey_access_ctx *ctx, uint32_t key, uint32_t access,
			     uint64_t addr, uint8_t *dst, uint32_t len);
[[nodiscard]] bool frmr_write(const struct mkey_access_ctx *ctx, uint32_t key, uint32_t access,
			      uint64_t addr, const uint8_t *src, uint32_t len, bool ends_message);

/*
 * Returns null if `key` does not allow the access. The result is valid until this thread calls this
 * function again, or mkey_put().
 */
struct frmr *frmr_acquire(const struct mkey_access_ctx *ctx, uint32_t key, uint32_t access,
			  uint64_t addr, uint32_t len, uint64_t *offset);

/*
 * Returns the address of `len` bytes, or null if they span fragments or have protection
 * information.
 */
uint8_t *frmr_get_host_addr(const struct frmr *frmr, uint64_t offset, uint32_t len);

/* The number of bytes before offset `end` that share a word of memory with the byte at `end`. */
uint32_t frmr_count_partial_bytes(const struct frmr *frmr, uint64_t end);
