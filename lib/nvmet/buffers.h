/* SPDX-License-Identifier: BSD-3-Clause */
/* The target's registered memory. None of it has remote access. */
#pragma once

#include "target.h"

enum arena_type : uint8_t {
	ARENA_PRIVATE,
	ARENA_SHARED, /* from rdmanic_mem_alloc(), so it can be sent by reference */
};

/* Zero-filled memory and its lkey. Zero-initialize it; it may be closed after a failed open. */
struct arena {
	uint8_t *bytes;
	size_t length;
	uint32_t lkey;
	struct rdmanic_mr *mr;
	struct rdmanic_dev *shared_dev;
};

[[nodiscard]] int arena_open(struct arena *arena, const struct rdmanic_nvmet *target, size_t length,
			     enum arena_type kind);
void arena_close(struct arena *arena);

constexpr uint32_t CAPSULE_BYTES_MAX = sizeof(struct nvme_command) + IN_CAPSULE_BYTES_MAX;
constexpr uint32_t CHUNK_BYTES = 64 * 1024;
constexpr uint32_t CHUNKS_PER_TRANSFER = TRANSFER_BYTES_MAX / CHUNK_BYTES;
constexpr uint32_t POOL_CHUNKS = 512;

/* Prepares a receive for the buffer at `addr`, which is also its `id`. */
static inline void capsule_prepare_recv(struct rdmanic_recv_wr *wr, const struct arena *arena,
					uint64_t addr)
{
	wr->id = wr->sge.addr = addr;
	wr->sg_count = 0;
	wr->sge.length = CAPSULE_BYTES_MAX;
	wr->sge.lkey = arena->lkey;
}

/* Allocates `count` capsule buffers, and posts them to `rq`. */
[[nodiscard]] int capsule_post_buffers(struct arena *arena, const struct rdmanic_nvmet *target,
				       struct rdmanic_rq *rq, uint32_t count);

/* A lane's buffers for transfers of more than a page. */
struct chunk_pool {
	struct arena arena;
	uint32_t free_count;
	uint8_t *free_chunks[POOL_CHUNKS];
};

[[nodiscard]] int chunk_pool_open(struct chunk_pool *pool, const struct rdmanic_nvmet *target);

static inline uint32_t pool_count_chunks(uint32_t length)
{
	return (length + CHUNK_BYTES - 1) / CHUNK_BYTES;
}

/* `pool->free_count` must be at least pool_count_chunks(length). */
void pool_alloc_chunks(struct chunk_pool *pool, uint32_t length, struct iovec *iov);
void pool_free_chunks(struct chunk_pool *pool, const struct iovec *iov, uint32_t count);

constexpr uint32_t FRMR_POOL_SIZE = 16;
constexpr uint32_t FRMR_WRS_MAX = FRMR_POOL_SIZE + 1;

/*
 * A queue pair's fast-registration MRs, each of which lets one RDMA READ fill all chunks of a
 * transfer. A LOCAL_INV waits for the send queue to drain, so the MRs are used round-robin and
 * invalidated together. Zero-initialize it.
 */
struct frmr_pool {
	struct rdmanic_mr *mrs[FRMR_POOL_SIZE];
	uint32_t valid_count;
	uint32_t busy_count; /* decremented by the caller as each READ completes */
};

/*
 * Fills `wrs` with the WRs that register `iov` at address 0 under `*key`, and returns their number,
 * or 0 if no MR is available.
 */
uint32_t frmr_prepare_wrs(struct frmr_pool *frmr_pool, struct rdmanic_pd *pd,
			  const struct iovec *iov, uint32_t count, struct rdmanic_wr *wrs,
			  uint32_t *key);
void frmr_pool_close(struct frmr_pool *frmr_pool);
