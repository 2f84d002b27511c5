/* SPDX-License-Identifier: BSD-3-Clause */
/* Memory windows (MWs). A struct rdmanic_mw pointer is a struct mkey pointer. */
#include "mw.h"

#include "frmr.h"

int mw_alloc(struct rdmanic_pd *pd, enum mkey_type type, struct rdmanic_mw **mw)
{
	struct mkey *entry;
	int ret;

	pthread_mutex_lock(&pd->table->lock);
	ret = mkey_alloc(pd, type, &entry);
	pthread_mutex_unlock(&pd->table->lock);
	if (ret == 0)
		*mw = (struct rdmanic_mw *)entry;
	return ret;
}

static void mw_unbind(struct mkey *entry)
{
	__atomic_store_n(&entry->key, 0, __ATOMIC_SEQ_CST);
	if (entry->mr)
		__atomic_fetch_sub(&entry->mr->mw_count, 1, __ATOMIC_RELEASE);
	entry->mr = nullptr;
}

void rdmanic_mw_free(struct rdmanic_mw *mw)
{
	struct mkey *entry = (struct mkey *)mw;
	struct mkey_table *table = entry->pd->table;

	mkey_block_updates(entry);
	mkey_invalidate_sync(entry);
	mw_unbind(entry);
	pthread_mutex_lock(&table->lock);
	mkey_free(entry);
	pthread_mutex_unlock(&table->lock);
}

uint32_t rdmanic_mw_key(const struct rdmanic_mw *mw)
{
	return load_relaxed(&((const struct mkey *)mw)->last_key);
}

static bool mr_try_add_mw(struct mkey *mr)
{
	int32_t mw_count = load_relaxed(&mr->mw_count);

	while (mw_count >= 0 &&
	       !__atomic_compare_exchange_n(&mr->mw_count, &mw_count, mw_count + 1, false,
					    __ATOMIC_ACQUIRE, __ATOMIC_RELAXED))
		;
	return mw_count >= 0;
}

/* The rules are those of rxe_check_bind_mw() in Linux's rxe_mw.c. */
static bool mw_apply_bind(const struct mkey_access_ctx *ctx, struct mkey *entry,
			  const struct rdmanic_wr *wr)
{
	bool is_type_2 = entry->type == MKEY_MW_TYPE_2;
	uint32_t access = wr->bind.access;
	uint32_t required_access =
		RDMANIC_ACCESS_MW_BIND |
		(access & ACCESS_NEEDS_LOCAL_WRITE ? RDMANIC_ACCESS_LOCAL_WRITE : 0);
	struct mkey_range range;

	if ((!is_type_2 && entry->type != MKEY_MW_TYPE_1) || entry->pd != ctx->pd ||
	    (entry->last_key ^ wr->bind.mw_key) & ~MKEY_TAG_MASK ||
	    (is_type_2 ? entry->mr || wr->bind.length == 0 : access & RDMANIC_ACCESS_ZERO_BASED))
		return false;
	/* A bind of length 0 invalidates a type 1 MW. */
	if (wr->bind.length == 0) {
		mw_unbind(entry);
		store_relaxed(&entry->last_key, wr->bind.mw_key);
		return true;
	}
	if (!mkey_resolve(ctx, wr->bind.mr_key, required_access, wr->bind.addr, wr->bind.length,
			  &range) ||
	    range.entry->access & RDMANIC_ACCESS_ZERO_BASED || !mr_try_add_mw(range.entry))
		return false;
	mw_unbind(entry);
	entry->mr = range.entry;
	entry->access = access & ACCESS_REMOTE;
	entry->iova = access & RDMANIC_ACCESS_ZERO_BASED ? 0 : wr->bind.addr;
	entry->length = wr->bind.length;
	entry->host = range.host;
	entry->bound_qpn = is_type_2 ? ctx->qpn : 0;
	store_relaxed(&entry->last_key, wr->bind.mw_key);
	store_release(&entry->key, wr->bind.mw_key);
	return true;
}

bool mw_bind(const struct mkey_access_ctx *ctx, const struct rdmanic_wr *wr)
{
	return mkey_update(ctx, wr->bind.mw_key, mw_apply_bind, wr);
}

static bool mkey_apply_invalidation(const struct mkey_access_ctx *ctx, struct mkey *entry,
				    const struct rdmanic_wr *wr)
{
	/*
	 * The key need not be valid, as in rxe_check_invalidate_mw() and rxe_invalidate_mr(): a
	 * program cannot always know whether the peer has already invalidated it.
	 */
	if (entry->pd != ctx->pd || entry->last_key != wr->invalidate_key)
		return false;
	if (entry->type == MKEY_FRMR)
		frmr_invalidate(entry);
	else if (entry->type == MKEY_MW_TYPE_2)
		mw_unbind(entry);
	else
		return false;
	return true;
}

bool mkey_invalidate(const struct mkey_access_ctx *ctx, uint32_t key)
{
	return mkey_update(ctx, key, mkey_apply_invalidation,
			   &(struct rdmanic_wr){ .invalidate_key = key });
}
