/* SPDX-License-Identifier: BSD-3-Clause */
#include "frmr.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "error.h"
#include "fault_guard.h"
#include "integrity.h"

constexpr uint32_t FRMR_ACCESS_MASK = RDMANIC_ACCESS_LOCAL_WRITE | ACCESS_REMOTE;
constexpr uint32_t BOUNCE_MIN_BYTES = 2048; /* near memcpy()'s threshold for string instructions */
constexpr uint32_t BOUNCE_BUFFER_BYTES = 16384;

/* One allocation holds this structure, the items of both lists, and the stripped tuples. */
struct frmr {
	uint32_t refcount; /* polls that have called frmr_acquire() */
	struct fragments list;
	struct integrity integrity;

	/* The next registration's mapping, which can be prepared while the current one is valid. */
	struct fragments next_list;
	struct rdmanic_pi next_pi;
	uint64_t next_length; /* 0 if nothing is mapped */
	uint32_t max_fragments;
	struct fragment storage[];
};

static int frmr_alloc(struct rdmanic_pd *pd, uint32_t max_fragments, uint32_t max_blocks,
		      struct rdmanic_mr **mr)
{
	struct frmr *frmr;
	struct mkey *entry;
	int ret = verbs_cap_require(pd->table->verbs_caps, RDMANIC_VERBS_CAP_MEM_EXTENSIONS,
				    "fast registration");

	if (ret < 0)
		return ret;
	if (max_fragments == 0 || max_fragments > RDMANIC_FRAGMENTS_MAX)
		return set_error(EINVAL,
				 "cannot allocate an MR: max_fragments %u is outside 1 to %d",
				 max_fragments, RDMANIC_FRAGMENTS_MAX);
	frmr = calloc(1, sizeof(*frmr) + 2 * max_fragments * sizeof(struct fragment) +
				 (size_t)max_blocks * RDMANIC_PI_TUPLE_BYTES);
	if (!frmr)
		return set_error_no_memory("a fast-registration MR");
	frmr->max_fragments = max_fragments;
	frmr->list.items = frmr->storage;
	frmr->next_list.items = frmr->storage + max_fragments;
	frmr->integrity.stripped_tuples = (uint8_t *)(frmr->storage + 2 * max_fragments);
	frmr->integrity.max_blocks = max_blocks;
	pthread_mutex_lock(&pd->table->lock);
	ret = mkey_alloc(pd, MKEY_FRMR, &entry);
	if (ret == 0) {
		entry->frmr = frmr;
		*mr = (struct rdmanic_mr *)entry;
	}
	pthread_mutex_unlock(&pd->table->lock);
	if (ret < 0)
		free(frmr);
	return ret;
}

int rdmanic_mr_alloc(struct rdmanic_pd *pd, uint32_t max_fragments, struct rdmanic_mr **mr)
{
	return frmr_alloc(pd, max_fragments, 0, mr);
}

int rdmanic_mr_alloc_pi(struct rdmanic_pd *pd, uint32_t max_fragments, uint32_t max_blocks,
			struct rdmanic_mr **mr)
{
	int ret = driver_cap_require(pd->table->driver_caps, RDMANIC_DRIVER_CAP_INTEGRITY,
				     "protection information");

	if (ret == 0 && (max_blocks == 0 || max_blocks > RDMANIC_PI_BLOCKS_MAX))
		ret = set_error(EINVAL, "rdmanic_mr_alloc_pi: max_blocks %u is outside 1 to %d",
				max_blocks, RDMANIC_PI_BLOCKS_MAX);
	return ret < 0 ? ret : frmr_alloc(pd, max_fragments, max_blocks, mr);
}

/* Fills `next_list` from `iov`, and merges adjacent fragments. */
static int frmr_build_next_list(const struct mkey *entry, const struct iovec *iov, uint32_t count)
{
	struct fragments *list = &entry->frmr->next_list;
	uintptr_t last_end = 0;
	uintptr_t boundary_bits = 0;
	uint64_t length = 0;

	if (count > entry->frmr->max_fragments)
		return set_error(EINVAL,
				 "rdmanic_mr_map: count %u exceeds the MR's max_fragments %u",
				 count, entry->frmr->max_fragments);
	list->count = 0;
	for (uint32_t i = 0; i < count; i++) {
		uintptr_t begin = (uintptr_t)iov[i].iov_base;

		if (iov[i].iov_len == 0)
			continue;
		if (iov[i].iov_len > UINTPTR_MAX - RTE_MAX(begin, length))
			return set_error(EINVAL,
					 "rdmanic_mr_map: fragments[%u].iov_len %zu wraps around "
					 "the address space",
					 i, iov[i].iov_len);
		if (list->count == 0 || begin != last_end) {
			boundary_bits |= list->count ? begin | last_end : 0;
			list->items[list->count++] =
				(struct fragment){ .host = iov[i].iov_base, .begin = length };
		}
		length += iov[i].iov_len;
		list->items[list->count - 1].end = length;
		last_end = begin + iov[i].iov_len;
	}
	if (length == 0)
		return set_error(EINVAL,
				 "rdmanic_mr_map: the %u fragments have a total length of 0; "
				 "at least one byte is required",
				 count);
	if (boundary_bits % (uintptr_t)getpagesize())
		return driver_cap_require(entry->pd->table->driver_caps, RDMANIC_DRIVER_CAP_SG_GAPS,
					  "a list whose fragments do not meet at page boundaries");
	return 0;
}

int rdmanic_mr_map(struct rdmanic_mr *mr, const struct iovec *fragments, uint32_t count)
{
	return rdmanic_mr_map_pi(mr, fragments, count, nullptr);
}

int rdmanic_mr_map_pi(struct rdmanic_mr *mr, const struct iovec *fragments, uint32_t count,
		      const struct rdmanic_pi *pi)
{
	const struct mkey *entry = (struct mkey *)mr;
	struct frmr *frmr = entry->frmr;
	uint64_t length;
	int ret;

	if (!frmr)
		return set_error(EINVAL, "rdmanic_mr_map: MR %#x is not from rdmanic_mr_alloc()",
				 entry->last_key);
	frmr->next_length = 0;
	ret = frmr_build_next_list(entry, fragments, count);
	if (ret < 0)
		return ret;
	length = fragments_get_length(&frmr->next_list);
	if (pi)
		ret = integrity_check(&frmr->integrity, pi, length, &length);
	if (ret == 0) {
		frmr->next_pi = pi ? *pi : (struct rdmanic_pi){ 0 };
		frmr->next_length = length;
	}
	return ret;
}

bool rdmanic_mr_pi_error(struct rdmanic_mr *mr, struct rdmanic_pi_error *error)
{
	struct frmr *frmr = ((struct mkey *)mr)->frmr;

	return frmr && integrity_pop_error(&frmr->integrity, error);
}

static bool frmr_apply_registration(const struct mkey_access_ctx *ctx, struct mkey *entry,
				    const struct rdmanic_wr *wr)
{
	struct frmr *frmr = entry->frmr;

	if (entry->type != MKEY_FRMR || entry->pd != ctx->pd || entry->key ||
	    frmr->next_length == 0 || frmr->next_length > UINT64_MAX - wr->reg.addr ||
	    wr->reg.access & ~FRMR_ACCESS_MASK || access_lacks_local_write(wr->reg.access))
		return false;
	frmr->list.count = frmr->next_list.count;
	memcpy(frmr->list.items, frmr->next_list.items, frmr->list.count * sizeof(struct fragment));
	frmr->integrity.pi = frmr->next_pi;
	frmr->integrity.read_end = 0;
	entry->access = wr->reg.access | ACCESS_LOCAL_READ | ACCESS_FRMR;
	if (frmr->next_pi.type)
		entry->access &= ~RDMANIC_ACCESS_REMOTE_ATOMIC;
	entry->iova = wr->reg.addr;
	entry->length = frmr->next_length;
	store_relaxed(&entry->last_key, wr->reg.key);
	store_release(&entry->key, wr->reg.key);
	return true;
}

bool frmr_register(const struct mkey_access_ctx *ctx, const struct rdmanic_wr *wr)
{
	return mkey_update(ctx, wr->reg.key, frmr_apply_registration, wr);
}

void frmr_invalidate(struct mkey *entry)
{
	__atomic_store_n(&entry->key, 0, __ATOMIC_SEQ_CST);
	/*
	 * Every other thread drops its reference by the end of its poll. This thread drops its own
	 * first, so that two invalidations cannot wait for each other.
	 */
	mkey_put();
	while (__atomic_load_n(&entry->frmr->refcount, __ATOMIC_SEQ_CST))
		sched_yield();
}

bool frmr_check_access(const struct mkey_access_ctx *ctx, uint32_t key, uint32_t access,
		       uint64_t addr, uint64_t len)
{
	struct mkey_range range;

	return mkey_resolve(ctx, key, access | ACCESS_FRMR, addr, len, &range);
}

struct frmr *frmr_acquire(const struct mkey_access_ctx *ctx, uint32_t key, uint32_t access,
			  uint64_t addr, uint32_t len, uint64_t *offset)
{
	const struct mkey *entry = mkey_lookup(ctx->table, key);

	if (!entry || load_acquire(&entry->key) != key || !entry->frmr)
		return nullptr;
	if (mkey_held_refcount != &entry->frmr->refcount) {
		mkey_put();
		mkey_held_refcount = &entry->frmr->refcount;
		__atomic_fetch_add(mkey_held_refcount, 1, __ATOMIC_SEQ_CST);
	}
	if (!frmr_check_access(ctx, key, access, addr, len))
		return nullptr;
	*offset = addr - entry->iova;
	return entry->frmr;
}

uint8_t *frmr_get_host_addr(const struct frmr *frmr, uint64_t offset, uint32_t len)
{
	struct fragment_iter iter = fragment_iter_seek(&frmr->list, offset);
	uint8_t *host;

	return !frmr->integrity.pi.type && fragment_iter_next(&iter, len, &host) == len ? host
											: nullptr;
}

uint32_t frmr_count_partial_bytes(const struct frmr *frmr, uint64_t end)
{
	return frmr->integrity.pi.type
		       ? integrity_count_partial_bytes(&frmr->integrity, &frmr->list, end)
		       : fragments_count_partial_bytes(&frmr->list, end);
}

struct frmr_access {
	struct frmr *frmr;
	bool is_remote_read;
	struct copy_request request;
};

static bool frmr_copy_direct(struct frmr *frmr, const struct copy_request *request)
{
	struct fragment_iter iter;

	if (frmr->integrity.pi.type)
		return integrity_copy(&frmr->integrity, &frmr->list, request);
	iter = fragment_iter_seek(&frmr->list, request->offset);
	if (request->dst)
		fragment_iter_read(&iter, request->dst, request->len);
	else
		fragment_iter_write(&iter, request->src, request->len);
	return true;
}

/*
 * The destination may be another core's ring. One long copy acquires whole cache lines from that
 * core without reading them, whereas each short copy waits for them. So the segments are first
 * gathered in a local buffer.
 */
static __rte_noinline bool frmr_read_through_bounce_buffer(struct frmr *frmr,
							   const struct copy_request *request)
{
	uint8_t buffer[BOUNCE_BUFFER_BYTES + RTE_CACHE_LINE_SIZE] __rte_cache_aligned;
	struct copy_request part = { .dst = buffer +
					    (uintptr_t)request->dst % RTE_CACHE_LINE_SIZE };

	for (uint32_t done = 0; done < request->len; done += part.len) {
		part.offset = request->offset + done;
		part.len = RTE_MIN(request->len - done, (uint32_t)BOUNCE_BUFFER_BYTES);
		if (done + part.len < request->len)
			part.len -= frmr_count_partial_bytes(frmr, part.offset + part.len);
		if (!frmr_copy_direct(frmr, &part))
			return false;
		memcpy(request->dst + done, part.dst, part.len);
	}
	return true;
}

static bool frmr_copy(void *arg)
{
	const struct copy_request *request = &((struct frmr_access *)arg)->request;
	struct frmr *frmr = ((struct frmr_access *)arg)->frmr;
	const uint8_t *contiguous;

	if (!request->dst || request->len < BOUNCE_MIN_BYTES)
		return frmr_copy_direct(frmr, request);
	contiguous = frmr_get_host_addr(frmr, request->offset, request->len);
	if (contiguous && ((struct frmr_access *)arg)->is_remote_read)
		word_copy_to_packet(request->dst, contiguous, request->len);
	else if (contiguous)
		memcpy(request->dst, contiguous, request->len);
	return contiguous || frmr_read_through_bounce_buffer(frmr, request);
}

static bool frmr_execute_access(const struct mkey_access_ctx *ctx, uint32_t key, uint32_t access,
				uint64_t addr, struct frmr_access *operation)
{
	operation->frmr = frmr_acquire(ctx, key, access, addr, operation->request.len,
				       &operation->request.offset);
	return operation->frmr && fault_guard_call(frmr_copy, operation);
}

bool frmr_read(const struct mkey_access_ctx *ctx, uint32_t key, uint32_t access, uint64_t addr,
	       uint8_t *dst, uint32_t len)
{
	struct frmr_access operation = { .is_remote_read = access == RDMANIC_ACCESS_REMOTE_READ,
					 .request = { .dst = dst, .len = len } };

	return frmr_execute_access(ctx, key, access, addr, &operation);
}

bool frmr_write(const struct mkey_access_ctx *ctx, uint32_t key, uint32_t access, uint64_t addr,
		const uint8_t *src, uint32_t len, bool ends_message)
{
	struct frmr_access operation = {
		.request = { .src = src, .len = len, .ends_message = ends_message }
	};

	return frmr_execute_access(ctx, key, access, addr, &operation);
}
