/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * All accesses of the transports to registered memory. Each call checks the key again, so a request
 * that outlives its MR fails. A range of length 0 needs no valid key. A call also fails if the
 * memory faults, or if protection information does not verify.
 */
#pragma once

#include <rdmanic/work.h>

#include "copy.h"
#include "fault_guard.h"
#include "frmr.h"
#include "shared_block.h"

static __rte_always_inline bool mkey_check_access(const struct mkey_access_ctx *ctx, uint32_t key,
						  uint32_t access, uint64_t addr, uint64_t len)
{
	struct mkey_range range;

	return len == 0 || likely(mkey_resolve(ctx, key, access, addr, len, &range)) ||
	       frmr_check_access(ctx, key, access, addr, len);
}

static __rte_always_inline bool mkey_read(const struct mkey_access_ctx *ctx, uint32_t key,
					  uint32_t access, uint64_t addr, uint8_t *dst,
					  uint32_t len)
{
	struct mkey_range range;

	if (unlikely(len == 0))
		return true;
	if (unlikely(!mkey_resolve(ctx, key, access, addr, len, &range)))
		return frmr_read(ctx, key, access, addr, dst, len);
	/* The application must not change a posted buffer, but it may change a READ's source. */
	return access == RDMANIC_ACCESS_REMOTE_READ ? fault_guard_load_words(dst, range.host, len)
						    : fault_guard_copy(dst, range.host, len);
}

/*
 * Tears no word, and stores the last word last. With `ends_message`, the range must not end inside
 * a protected block.
 */
static __rte_always_inline bool mkey_write(const struct mkey_access_ctx *ctx, uint32_t key,
					   uint32_t access, uint64_t addr, const uint8_t *src,
					   uint32_t len, bool ends_message)
{
	struct mkey_range range;

	if (unlikely(len == 0))
		return true;
	if (unlikely(!mkey_resolve(ctx, key, access, addr, len, &range)))
		return frmr_write(ctx, key, access, addr, src, len, ends_message);
	return fault_guard_store_words(range.host, src, len);
}

/* On the wire, a protection tuple can lie between the bytes of a word that spans two blocks. */
constexpr uint32_t WORD_CARRY_MAX_BYTES = WORD_BYTES - 1 + RDMANIC_PI_TUPLE_BYTES;

/*
 * Where a packet ends inside a word of registered memory, the bytes that are kept for the next
 * packet, so that the word is accessed once. `len` must be 0 at a message's first packet.
 */
struct word_carry {
	uint8_t len;
	uint8_t bytes[WORD_CARRY_MAX_BYTES];
};

[[nodiscard]] bool mkey_write_with_carry(const struct mkey_access_ctx *ctx, uint32_t key,
					 uint64_t addr, const uint8_t *src, uint32_t len,
					 bool ends_message, struct word_carry *carry);
[[nodiscard]] bool mkey_read_with_carry(const struct mkey_access_ctx *ctx, uint32_t key,
					uint64_t addr, uint8_t *dst, uint32_t len,
					uint32_t following_len, struct word_carry *carry);

/* Places one packet of a WRITE. `carry` holds the bytes just before `addr`. */
static __rte_always_inline bool mkey_write_packet(const struct mkey_access_ctx *ctx, uint32_t key,
						  uint64_t addr, const uint8_t *src, uint32_t len,
						  bool ends_message, struct word_carry *carry)
{
	if (likely(ends_message && !carry->len))
		return mkey_write(ctx, key, RDMANIC_ACCESS_REMOTE_WRITE, addr, src, len, true);
	return mkey_write_with_carry(ctx, key, addr, src, len, ends_message, carry);
}

/*
 * Fills one packet of a READ response, which has `following_len` bytes after it. `carry` holds the
 * bytes from `addr` on.
 */
static __rte_always_inline bool mkey_read_packet(const struct mkey_access_ctx *ctx, uint32_t key,
						 uint64_t addr, uint8_t *dst, uint32_t len,
						 uint32_t following_len, struct word_carry *carry)
{
	if (likely(!following_len && !carry->len))
		return mkey_read(ctx, key, RDMANIC_ACCESS_REMOTE_READ, addr, dst, len);
	return mkey_read_with_carry(ctx, key, addr, dst, len, following_len, carry);
}

/* Returns false unless the range is in a shared block; the caller then uses mkey_read(). */
static inline bool mkey_make_ref(const struct mkey_access_ctx *ctx, uint32_t key, uint32_t access,
				 uint64_t addr, uint32_t len, struct buffer_ref *ref)
{
	struct mkey_range range;

	if (!mkey_resolve(ctx, key, access, addr, len, &range) || !range.entry->block)
		return false;
	*ref = buffer_ref_make(&range, len);
	return true;
}

enum mkey_fault : uint8_t {
	MKEY_FAULT_INVALID,
	MKEY_FAULT_FOREIGN,
	MKEY_FAULT_BOUNDS,
	MKEY_FAULT_OTHER, /* access flags, or a memory fault */
};

/*
 * Returns the reason for a failed access. The key may have changed since, so use it for reports
 * only.
 */
enum mkey_fault mkey_diagnose_fault(const struct mkey_access_ctx *ctx, uint32_t key, uint64_t addr,
				    uint32_t len);

void mkey_revoke_refs(const struct mkey_access_ctx *ctx, uint32_t key);

enum atomic_status : uint8_t {
	ATOMIC_DONE,
	ATOMIC_DENIED,
	ATOMIC_MISALIGNED,
};

/*
 * `op` is CMP_SWAP, FETCH_ADD or ATOMIC_WRITE. `*value` is the operand, and the first two replace
 * it with the original value.
 */
[[nodiscard]] enum atomic_status mkey_execute_atomic(const struct mkey_access_ctx *ctx,
						     uint32_t key, uint64_t addr,
						     enum rdmanic_op op, uint64_t compare,
						     uint64_t *value);

/* A work request's scatter/gather list, addressed as one contiguous range. */
struct sgl {
	const struct rdmanic_sge *sges;
	uint32_t count;
};

[[nodiscard]] bool sgl_read_many(const struct mkey_access_ctx *ctx, struct sgl sgl, uint32_t offset,
				 uint8_t *dst, uint32_t len);
[[nodiscard]] bool sgl_write_many(const struct mkey_access_ctx *ctx, struct sgl sgl,
				  uint32_t offset, const uint8_t *src, uint32_t len,
				  bool ends_message);
/* As sgl_write(), from another process's registered memory, whose words must not tear either. */
[[nodiscard]] bool sgl_write_from_ref(const struct mkey_access_ctx *ctx, struct sgl sgl,
				      uint32_t offset, const uint8_t *src, uint32_t len,
				      bool ends_message);
[[nodiscard]] bool sgl_check_access(const struct mkey_access_ctx *ctx, struct sgl sgl,
				    uint32_t access);

/*
 * Returns the address of the range for a system call in this poll, or null if the caller must use
 * sgl_read(). The pages were readable during the call, but another thread may unmap them later.
 */
const uint8_t *sgl_get_host_addr(const struct mkey_access_ctx *ctx, struct sgl sgl, uint32_t offset,
				 uint32_t len);

[[nodiscard]] bool sgl_make_ref(const struct mkey_access_ctx *ctx, struct sgl sgl, uint32_t offset,
				uint32_t len, struct buffer_ref *ref);

/* The caller has checked that `offset` and `len` lie within the list's total length. */
static __rte_always_inline bool sgl_read(const struct mkey_access_ctx *ctx, struct sgl sgl,
					 uint32_t offset, uint8_t *dst, uint32_t len)
{
	if (unlikely(sgl.count != 1))
		return sgl_read_many(ctx, sgl, offset, dst, len);
	return mkey_read(ctx, sgl.sges->lkey, ACCESS_LOCAL_READ, sgl.sges->addr + offset, dst, len);
}

static __rte_always_inline bool sgl_write(const struct mkey_access_ctx *ctx, struct sgl sgl,
					  uint32_t offset, const uint8_t *src, uint32_t len,
					  bool ends_message)
{
	if (unlikely(sgl.count != 1))
		return sgl_write_many(ctx, sgl, offset, src, len, ends_message);
	return mkey_write(ctx, sgl.sges->lkey, RDMANIC_ACCESS_LOCAL_WRITE, sgl.sges->addr + offset,
			  src, len, ends_message);
}
