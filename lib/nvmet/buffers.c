/* SPDX-License-Identifier: BSD-3-Clause */
#include "buffers.h"

#include <sys/mman.h>

/* The padding keeps the chunks' first cache lines from all mapping to the same cache sets. */
constexpr uint32_t CHUNK_STRIDE = CHUNK_BYTES + 512;

int arena_open(struct arena *arena, const struct rdmanic_nvmet *target, size_t length,
	       enum arena_type kind)
{
	void *bytes;
	int ret;

	if (kind == ARENA_SHARED) {
		ret = nvmet_propagate_error(rdmanic_mem_alloc(target->dev, length, &bytes));
		if (ret < 0)
			return ret;
		arena->shared_dev = target->dev;
	} else {
		bytes = mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
			     -1, 0);
		if (bytes == MAP_FAILED)
			return set_error(ENOMEM, "out of memory for %zu bytes of I/O buffers",
					 length);
	}
	arena->bytes = bytes;
	arena->length = length;
	/* Shared memory is sent by reference only if it has its own MR. */
	if (kind == ARENA_PRIVATE &&
	    rdmanic_driver_has(rdmanic_driver_caps(target->dev), RDMANIC_DRIVER_CAP_LOCAL_DMA_LKEY))
		return nvmet_propagate_error(rdmanic_pd_dma_lkey(target->pd, &arena->lkey));
	ret = nvmet_propagate_error(
		rdmanic_mr_reg(target->pd, bytes, length, RDMANIC_ACCESS_LOCAL_WRITE, &arena->mr));
	if (ret == 0)
		arena->lkey = rdmanic_mr_key(arena->mr);
	return ret;
}

void arena_close(struct arena *arena)
{
	if (arena->mr)
		rdmanic_mr_dereg(arena->mr);
	if (arena->shared_dev)
		rdmanic_mem_free(arena->shared_dev, arena->bytes);
	else if (arena->bytes)
		munmap(arena->bytes, arena->length);
}

int capsule_post_buffers(struct arena *arena, const struct rdmanic_nvmet *target,
			 struct rdmanic_rq *rq, uint32_t count)
{
	int ret = arena_open(arena, target, (size_t)count * CAPSULE_BYTES_MAX, ARENA_PRIVATE);

	for (size_t i = 0; ret == 0 && i < count; i++) {
		struct rdmanic_recv_wr wr;

		capsule_prepare_recv(&wr, arena, (uintptr_t)(arena->bytes + i * CAPSULE_BYTES_MAX));
		rdmanic_recv_burst(rq, &wr, 1);
	}
	return ret;
}

int chunk_pool_open(struct chunk_pool *pool, const struct rdmanic_nvmet *target)
{
	int ret =
		arena_open(&pool->arena, target, (size_t)POOL_CHUNKS * CHUNK_STRIDE, ARENA_SHARED);

	for (size_t i = POOL_CHUNKS; ret == 0 && i-- > 0;)
		pool->free_chunks[pool->free_count++] = pool->arena.bytes + i * CHUNK_STRIDE;
	return ret;
}

void pool_alloc_chunks(struct chunk_pool *pool, uint32_t length, struct iovec *iov)
{
	for (; length; length -= (uint32_t)iov++->iov_len)
		*iov = (struct iovec){ pool->free_chunks[--pool->free_count],
				       MIN(length, CHUNK_BYTES) };
}

void pool_free_chunks(struct chunk_pool *pool, const struct iovec *iov, uint32_t count)
{
	while (count--)
		pool->free_chunks[pool->free_count++] = iov[count].iov_base;
}

uint32_t frmr_prepare_wrs(struct frmr_pool *frmr_pool, struct rdmanic_pd *pd,
			  const struct iovec *iov, uint32_t count, struct rdmanic_wr *wrs,
			  uint32_t *key)
{
	struct rdmanic_mr **mr = &frmr_pool->mrs[frmr_pool->valid_count % FRMR_POOL_SIZE];
	uint32_t wr_count = 0;

	if (frmr_pool->busy_count == FRMR_POOL_SIZE ||
	    (!*mr && rdmanic_mr_alloc(pd, CHUNKS_PER_TRANSFER, mr) < 0) ||
	    rdmanic_mr_map(*mr, iov, count) < 0)
		return 0;
	for (; frmr_pool->valid_count == FRMR_POOL_SIZE && wr_count < FRMR_POOL_SIZE; wr_count++)
		wrs[wr_count] = (struct rdmanic_wr){ .op = RDMANIC_OP_LOCAL_INV,
						     .invalidate_key = rdmanic_mr_key(
							     frmr_pool->mrs[wr_count]) };
	*key = rdmanic_mr_key(*mr);
	wrs[wr_count] =
		(struct rdmanic_wr){ .op = RDMANIC_OP_REG_MR,
				     .reg = { .key = *key, .access = RDMANIC_ACCESS_LOCAL_WRITE } };
	frmr_pool->valid_count = frmr_pool->valid_count % FRMR_POOL_SIZE + 1;
	frmr_pool->busy_count++;
	return wr_count + 1;
}

void frmr_pool_close(struct frmr_pool *frmr_pool)
{
	for (size_t i = 0; i < FRMR_POOL_SIZE && frmr_pool->mrs[i]; i++)
		rdmanic_mr_dereg(frmr_pool->mrs[i]);
}
