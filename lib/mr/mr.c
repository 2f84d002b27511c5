/* SPDX-License-Identifier: BSD-3-Clause */
/* Memory regions (MRs). A struct rdmanic_mr pointer is a struct mkey pointer. */
#include <inttypes.h>
#include <stdlib.h>

#include "error.h"
#include "fault_guard.h"
#include "mkey.h"
#include "padding.h"
#include "shared_block.h"
#include "unmap_monitor.h"
#include "vma.h"

constexpr uint32_t MR_ACCESS_MASK = RDMANIC_ACCESS_LOCAL_WRITE | ACCESS_REMOTE |
				    RDMANIC_ACCESS_MW_BIND | RDMANIC_ACCESS_ZERO_BASED |
				    RDMANIC_ACCESS_ON_DEMAND;

static int mr_populate_pages(const char *action, void *addr, size_t length, bool writable)
{
	if (!vma_populate(addr, length, writable))
		return set_error(EFAULT,
				 "cannot %s %zu bytes at %p: not all of them are mapped and %s",
				 action, length, addr, writable ? "writable" : "readable");
	return 0;
}

static int mr_check_attr(const struct rdmanic_mr_attr *attr)
{
	if (!attr->pd)
		return set_error(EINVAL, "cannot register an MR: pd is NULL");
	if (attr->access & ~MR_ACCESS_MASK)
		return set_error(EINVAL, "cannot register an MR: unknown access flags %#x",
				 attr->access & ~MR_ACCESS_MASK);
	if (access_lacks_local_write(attr->access))
		return set_error(
			EINVAL,
			"cannot register an MR: access %#x has REMOTE_WRITE or REMOTE_ATOMIC "
			"without LOCAL_WRITE",
			attr->access);
	if (attr->length > UINTPTR_MAX - (uintptr_t)attr->addr ||
	    attr->length > UINT64_MAX - attr->iova)
		return set_error(EINVAL,
				 "cannot register an MR: length %zu from addr %p or iova %#" PRIx64
				 " wraps around the address space",
				 attr->length, attr->addr, attr->iova);
	if (attr->access & RDMANIC_ACCESS_ON_DEMAND)
		return driver_cap_require(attr->pd->table->driver_caps, RDMANIC_DRIVER_CAP_ODP,
					  "on-demand paging");
	return 0;
}

/*
 * An MR's resources other than its key. They are slow to acquire and release, so callers hold no
 * lock.
 */
struct mr_backing {
	struct shared_block *block;
	struct mr_watch *watch;
};

static struct mr_backing mr_get_backing(const struct mkey *entry)
{
	return (struct mr_backing){ entry->block, entry->watch };
}

static void mr_release_backing(struct mkey_table *table, struct mr_backing backing)
{
	shared_block_put(backing.block);
	mr_watch_destroy(table->monitor, backing.watch);
}

static int mr_acquire_backing(const struct rdmanic_mr_attr *attr, struct mr_backing *backing)
{
	/*
	 * As Linux does when it pins pages. An MW can grant writes only if its MR has LOCAL_WRITE.
	 */
	const bool writable = attr->access & RDMANIC_ACCESS_LOCAL_WRITE;
	struct mkey_table *table = attr->pd->table;
	int ret = 0;

	*backing =
		(struct mr_backing){ .block = shared_block_get(table, attr->addr, attr->length) };
	if (attr->access & RDMANIC_ACCESS_ON_DEMAND) {
		/*
		 * Faults are expected in ODP memory, so the handler is installed now, not at the
		 * next check.
		 */
		fault_guard_install();
		return 0;
	}
	/* rdmanic_mem_free() fails while a block has regions, so a block needs no watch. */
	if (table->monitor && attr->length && !backing->block) {
		backing->watch = mr_watch_create(table->monitor, attr->addr, attr->length);
		if (!backing->watch)
			return set_error_no_memory("an MR");
	}
	ret = mr_populate_pages("register", attr->addr, attr->length, writable);
	if (ret == 0 && backing->watch && backing->watch->alias)
		ret = mr_populate_pages("register", mr_watch_get_host(backing->watch), attr->length,
					writable);
	if (ret < 0)
		mr_release_backing(table, *backing);
	return ret;
}

static void mr_publish(struct mkey *entry, const struct rdmanic_mr_attr *attr,
		       struct mr_backing backing)
{
	entry->access = attr->access | ACCESS_LOCAL_READ;
	entry->iova = attr->access & RDMANIC_ACCESS_ZERO_BASED ? 0 : attr->iova;
	entry->length = attr->length;
	entry->host = backing.watch ? mr_watch_get_host(backing.watch) : attr->addr;
	entry->block = backing.block;
	entry->watch = backing.watch;
	store_release(&entry->mw_count, 0);
	store_release(&entry->key, entry->last_key);
}

/* Waits for the polls in progress, so call it without the table's lock. */
static int mr_invalidate(struct mkey *entry)
{
	int32_t mw_count = 0;

	if (!__atomic_compare_exchange_n(&entry->mw_count, &mw_count, -1, false, __ATOMIC_ACQUIRE,
					 __ATOMIC_RELAXED))
		return set_error(
			EBUSY, "MR %#x still has %d memory windows bound to it; unbind them first",
			entry->last_key, mw_count);
	mkey_invalidate_sync(entry);
	return 0;
}

int rdmanic_mr_create(const struct rdmanic_mr_attr *attr, struct rdmanic_mr **mr)
{
	struct mr_backing backing;
	struct mkey *entry;
	int ret = mr_check_attr(attr);

	if (ret == 0)
		ret = mr_acquire_backing(attr, &backing);
	if (ret != 0)
		return ret;

	struct mkey_table *table = attr->pd->table;

	pthread_mutex_lock(&table->lock);
	ret = mkey_alloc(attr->pd, MKEY_MR, &entry);
	if (ret == 0)
		mr_publish(entry, attr, backing);
	pthread_mutex_unlock(&table->lock);
	if (ret != 0) {
		mr_release_backing(table, backing);
		return ret;
	}
	mr_watch_enable(table->monitor, entry);
	*mr = (struct rdmanic_mr *)entry;
	return 0;
}

int rdmanic_mr_reg(struct rdmanic_pd *pd, void *addr, size_t length, uint32_t access,
		   struct rdmanic_mr **mr)
{
	const struct rdmanic_mr_attr attr = {
		.pd = pd, .addr = addr, .length = length, .iova = (uintptr_t)addr, .access = access
	};

	return rdmanic_mr_create(&attr, mr);
}

void rdmanic_mr_query(const struct rdmanic_mr *mr, struct rdmanic_mr_attr *attr)
{
	const struct mkey *entry = (const struct mkey *)mr;

	*attr = (struct rdmanic_mr_attr){
		.pd = entry->pd,
		.addr = entry->watch ? entry->watch->address : entry->host,
		.length = entry->length,
		.iova = entry->iova,
		.access = entry->access & MR_ACCESS_MASK,
	};
	clear_trailing_padding(attr, access);
}

int rdmanic_mr_rereg(struct rdmanic_mr *mr, const struct rdmanic_mr_attr *attr)
{
	struct mkey *entry = (struct mkey *)mr;
	struct mkey_table *table = entry->pd->table;
	struct mr_backing backing;
	int ret = mr_check_attr(attr);

	if (ret < 0)
		return ret;
	if (entry->frmr)
		return set_error(EINVAL,
				 "rdmanic_mr_rereg: MR %#x is a fast-registration MR; "
				 "use RDMANIC_OP_REG_MR",
				 entry->last_key);
	if (attr->pd->table != table)
		return set_error(EINVAL, "rdmanic_mr_rereg: pd %p is of another device than MR %#x",
				 (void *)attr->pd, entry->last_key);
	ret = mr_acquire_backing(attr, &backing);
	if (ret < 0)
		return ret;
	ret = mr_invalidate(entry);
	if (ret < 0) {
		mr_release_backing(table, backing);
		return ret;
	}

	const struct mr_backing old_backing = mr_get_backing(entry);

	pthread_mutex_lock(&table->lock);
	pd_get(attr->pd);
	pd_put(entry->pd);
	entry->pd = attr->pd;
	mr_publish(entry, attr, backing);
	pthread_mutex_unlock(&table->lock);
	mr_watch_enable(table->monitor, entry);
	mr_release_backing(table, old_backing);
	return 0;
}

int rdmanic_mr_dereg(struct rdmanic_mr *mr)
{
	struct mkey *entry = (struct mkey *)mr;
	struct mkey_table *table = entry->pd->table;
	struct frmr *frmr = entry->frmr;
	int ret;

	if (frmr)
		mkey_block_updates(entry);
	ret = mr_invalidate(entry);
	if (ret < 0)
		return ret;
	mr_release_backing(table, mr_get_backing(entry));
	pthread_mutex_lock(&table->lock);
	mkey_free(entry);
	pthread_mutex_unlock(&table->lock);
	free(frmr);
	return 0;
}

uint32_t rdmanic_mr_key(const struct rdmanic_mr *mr)
{
	return load_relaxed(&((const struct mkey *)mr)->last_key);
}

int rdmanic_pd_dma_lkey(struct rdmanic_pd *pd, uint32_t *lkey)
{
	const struct rdmanic_mr_attr attr = { .pd = pd,
					      .length = SIZE_MAX,
					      .access = RDMANIC_ACCESS_LOCAL_WRITE };
	int ret = driver_cap_require(pd->table->driver_caps, RDMANIC_DRIVER_CAP_LOCAL_DMA_LKEY,
				     "the local DMA lkey");

	pthread_mutex_lock(&pd->table->lock);
	if (ret == 0 && !pd->dma_key) {
		struct mkey *entry;

		ret = mkey_alloc(pd, MKEY_MR, &entry);
		/*
		 * Another thread may have allocated the key while mkey_alloc() had released the
		 * lock.
		 */
		if (ret == 0 && pd->dma_key) {
			mkey_free(entry);
		} else if (ret == 0) {
			mr_publish(entry, &attr, (struct mr_backing){});
			pd->dma_key = entry;
			pd_put(pd);
		}
	}
	if (ret == 0)
		*lkey = pd->dma_key->last_key;
	pthread_mutex_unlock(&pd->table->lock);
	return ret;
}

/* Needs the table's lock. The errnos are those of ibv_advise_mr(3). */
static int mr_resolve_advised_sge(const struct rdmanic_pd *pd, const struct rdmanic_sge *sge,
				  bool writable, struct mkey_range *range)
{
	const struct mkey *entry = mkey_lookup(pd->table, sge->lkey);
	const struct mkey_access_ctx ctx = { .table = pd->table, .pd = pd };

	if (!entry || entry->key != sge->lkey)
		return set_error(ENOENT, "rdmanic_mr_advise: lkey %#x is not a valid key",
				 sge->lkey);
	if (entry->pd != pd || (writable && !(entry->access & RDMANIC_ACCESS_LOCAL_WRITE)))
		return set_error(EPERM, "rdmanic_mr_advise: MR %#x %s", sge->lkey,
				 entry->pd != pd ? "is of another protection domain"
						 : "lacks LOCAL_WRITE access");
	if (!mkey_resolve(&ctx, sge->lkey, RDMANIC_ACCESS_ON_DEMAND, sge->addr, sge->length, range))
		return entry->access & RDMANIC_ACCESS_ON_DEMAND
			       ? set_error(EFAULT,
					   "rdmanic_mr_advise: length %u at addr %#" PRIx64
					   " is outside MR %#x",
					   sge->length, sge->addr, sge->lkey)
			       : set_error(EINVAL,
					   "rdmanic_mr_advise: MR %#x lacks ON_DEMAND access",
					   sge->lkey);
	return 0;
}

int rdmanic_mr_advise(struct rdmanic_pd *pd, enum rdmanic_advice advice,
		      const struct rdmanic_sge *ranges, uint32_t count)
{
	bool writable = advice == RDMANIC_ADVISE_PREFETCH_WRITE;
	int ret = driver_cap_require(pd->table->driver_caps, RDMANIC_DRIVER_CAP_ODP, "prefetching");

	if (ret == 0 && (unsigned int)advice > RDMANIC_ADVISE_PREFETCH_NO_FAULT)
		ret = set_error(EOPNOTSUPP, "rdmanic_mr_advise: advice %d is outside 0 to %d",
				advice, RDMANIC_ADVISE_PREFETCH_NO_FAULT);
	for (uint32_t i = 0; i < count && ret == 0; i++) {
		struct mkey_range range;

		pthread_mutex_lock(&pd->table->lock);
		ret = mr_resolve_advised_sge(pd, &ranges[i], writable, &range);
		pthread_mutex_unlock(&pd->table->lock);
		/* Lanes use the process's own page table, so present pages need nothing more. */
		if (ret == 0 && advice != RDMANIC_ADVISE_PREFETCH_NO_FAULT)
			ret = mr_populate_pages("prefetch", range.host, ranges[i].length, writable);
	}
	return ret;
}
