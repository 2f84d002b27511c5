/* SPDX-License-Identifier: BSD-3-Clause */
/* The work requests that change keys: binding an MW, and invalidation. */
#pragma once

#include <rdmanic/work.h>

#include "mkey.h"

[[nodiscard]] int mw_alloc(struct rdmanic_pd *pd, enum mkey_type type, struct rdmanic_mw **mw);

[[nodiscard]] bool mw_bind(const struct mkey_access_ctx *ctx, const struct rdmanic_wr *wr);

/* Returns false unless `key` is the latest key of an FRMR or a type 2 MW. */
[[nodiscard]] bool mkey_invalidate(const struct mkey_access_ctx *ctx, uint32_t key);
