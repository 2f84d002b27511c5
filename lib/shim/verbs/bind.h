/* SPDX-License-Identifier: BSD-3-Clause */
/* Conversion of a bind request, for ibv_post_send(), ibv_bind_mw() and ibv_wr_bind_mw(). */
#pragma once

#include "objects.h"

/*
 * `mw` selects the window, and `rkey` supplies only the low 8 bits of its new key, as in
 * rxe_do_bind_mw() of Linux's rxe_mw.c. Returns 0 or an errno.
 */
static inline int bind_convert_wr(const char *call, struct rdmanic_wr *wr, struct ibv_mw *mw,
				  uint32_t rkey, const struct ibv_mw_bind_info *info)
{
	constexpr uint32_t CONSUMER_KEY_MASK = 0xff;

	if (unlikely(!mw))
		return shim_set_error(EINVAL, "%s: mw is NULL", call);
	wr->bind.addr = info->addr;
	wr->bind.length = info->length;
	wr->bind.mr_key = info->mr ? info->mr->lkey : 0;
	wr->bind.mw_key =
		(rdmanic_mw_key(to_mw(mw)->mw) & ~CONSUMER_KEY_MASK) | (rkey & CONSUMER_KEY_MASK);
	wr->bind.access = info->mw_access_flags;
	return 0;
}
