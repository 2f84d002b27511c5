/* SPDX-License-Identifier: BSD-3-Clause */
#include "transfer.h"

static bool mkey_probe_pages(void *arg)
{
	const uintptr_t page_bytes = 4096;
	const struct iovec *range = arg;
	uintptr_t end = (uintptr_t)range->iov_base + range->iov_len;

	for (uintptr_t pos = (uintptr_t)range->iov_base; pos < end;
	     pos = (pos | (page_bytes - 1)) + 1)
		(void)*(const volatile uint8_t *)pos;
	return true;
}

static const uint8_t *mkey_get_host_addr(const struct mkey_access_ctx *ctx, uint32_t key,
					 uint32_t access, uint64_t addr, uint32_t len)
{
	struct mkey_range range;

	if (!mkey_resolve(ctx, key, access, addr, len, &range))
		return nullptr;
	return fault_guard_call(mkey_probe_pages, &(struct iovec){ range.host, len }) ? range.host
										      : nullptr;
}

/* The number of bytes before `end` that share a word of registered memory with the byte at `end`.
 */
static uint32_t mkey_count_partial_bytes(const struct mkey_access_ctx *ctx, uint32_t key,
					 uint32_t access, uint64_t end)
{
	const struct frmr *frmr;
	struct mkey_range range;
	uint64_t offset;

	if (likely(mkey_resolve(ctx, key, access, end, 1, &range)))
		return word_get_offset(range.host);
	frmr = frmr_acquire(ctx, key, access, end, 1, &offset);
	return frmr ? frmr_count_partial_bytes(frmr, offset) : 0;
}

/* A count of the `len` bytes from `addr` that completes the word at `addr` and divides no other. */
static uint32_t mkey_count_head_bytes(const struct mkey_access_ctx *ctx, uint32_t key,
				      uint32_t access, uint64_t addr, uint32_t len)
{
	constexpr uint32_t MAX_BYTES = WORD_CARRY_MAX_BYTES;

	return len <= MAX_BYTES
		       ? len
		       : MAX_BYTES - mkey_count_partial_bytes(ctx, key, access, addr + MAX_BYTES);
}

bool mkey_write_with_carry(const struct mkey_access_ctx *ctx, uint32_t key, uint64_t addr,
			   const uint8_t *src, uint32_t len, bool ends_message,
			   struct word_carry *carry)
{
	constexpr uint32_t ACCESS = RDMANIC_ACCESS_REMOTE_WRITE;
	uint8_t joined[2 * WORD_CARRY_MAX_BYTES];
	uint32_t tail_len;

	if (unlikely(carry->len)) {
		const uint32_t head_len = mkey_count_head_bytes(ctx, key, ACCESS, addr, len);
		const uint32_t joined_len = carry->len + head_len;

		memcpy(mempcpy(joined, carry->bytes, carry->len), src, head_len);
		addr -= carry->len;
		carry->len = 0;
		if (head_len == len) {
			src = joined;
			len = joined_len;
		} else if (mkey_write(ctx, key, ACCESS, addr, joined, joined_len, false)) {
			addr += joined_len;
			src += head_len;
			len -= head_len;
		} else {
			return false;
		}
	}
	tail_len = ends_message
			   ? 0
			   : RTE_MIN(len, mkey_count_partial_bytes(ctx, key, ACCESS, addr + len));
	if (!mkey_write(ctx, key, ACCESS, addr, src, len - tail_len, ends_message))
		return false;
	if (unlikely(tail_len)) {
		memcpy(carry->bytes, src + len - tail_len, tail_len);
		carry->len = (uint8_t)tail_len;
	}
	return true;
}

bool mkey_read_with_carry(const struct mkey_access_ctx *ctx, uint32_t key, uint64_t addr,
			  uint8_t *dst, uint32_t len, uint32_t following_len,
			  struct word_carry *carry)
{
	constexpr uint32_t ACCESS = RDMANIC_ACCESS_REMOTE_READ;
	const uint64_t end = addr + len;
	uint8_t joined[2 * WORD_CARRY_MAX_BYTES];
	uint32_t tail_len;
	uint32_t head_len;

	if (unlikely(carry->len)) {
		const uint32_t carried_len = RTE_MIN(len, (uint32_t)carry->len);

		dst = mempcpy(dst, carry->bytes, carried_len);
		carry->len -= carried_len;
		memmove(carry->bytes, carry->bytes + carried_len, carry->len);
		len -= carried_len;
	}
	tail_len =
		following_len ? RTE_MIN(len, mkey_count_partial_bytes(ctx, key, ACCESS, end)) : 0;
	if (!mkey_read(ctx, key, ACCESS, end - len, dst, len - tail_len))
		return false;
	if (likely(!tail_len))
		return true;
	head_len = mkey_count_head_bytes(ctx, key, ACCESS, end, following_len);
	if (!mkey_read(ctx, key, ACCESS, end - tail_len, joined, tail_len + head_len))
		return false;
	memcpy(dst + len - tail_len, joined, tail_len);
	memcpy(carry->bytes, joined + tail_len, head_len);
	carry->len = (uint8_t)head_len;
	return true;
}

enum mkey_fault mkey_diagnose_fault(const struct mkey_access_ctx *ctx, uint32_t key, uint64_t addr,
				    uint32_t len)
{
	const struct mkey *entry = mkey_lookup(ctx->table, key);
	uint64_t offset;

	if (!entry || load_acquire(&entry->key) != key)
		return MKEY_FAULT_INVALID;
	if (entry->pd != ctx->pd || (entry->bound_qpn && entry->bound_qpn != ctx->qpn))
		return MKEY_FAULT_FOREIGN;
	offset = addr - entry->iova;
	return offset > entry->length || len > entry->length - offset ? MKEY_FAULT_BOUNDS
								      : MKEY_FAULT_OTHER;
}

void mkey_revoke_refs(const struct mkey_access_ctx *ctx, uint32_t key)
{
	const struct mkey *entry = mkey_lookup(ctx->table, key);

	if (entry && load_acquire(&entry->key) == key)
		shared_block_revoke_refs(entry);
}

struct atomic_request {
	enum rdmanic_op op;
	uint64_t compare;
	uint64_t *value;
	uint64_t *word;
};

static bool atomic_request_apply(void *arg)
{
	struct atomic_request *atomic = arg;

	if (atomic->op == RDMANIC_OP_FETCH_ADD) {
		*atomic->value = __atomic_fetch_add(atomic->word, *atomic->value, __ATOMIC_SEQ_CST);
	} else if (atomic->op == RDMANIC_OP_CMP_SWAP) {
		__atomic_compare_exchange_n(atomic->word, &atomic->compare, *atomic->value, false,
					    __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
		*atomic->value = atomic->compare;
	} else {
		store_release(atomic->word, *atomic->value);
	}
	return true;
}

static enum atomic_status atomic_request_execute(struct atomic_request *atomic, uint64_t addr,
						 uint8_t *host)
{
	if ((addr | (uintptr_t)host) % sizeof(uint64_t))
		return ATOMIC_MISALIGNED;
	atomic->word = (uint64_t *)host;
	return fault_guard_call(atomic_request_apply, atomic) ? ATOMIC_DONE : ATOMIC_DENIED;
}

enum atomic_status mkey_execute_atomic(const struct mkey_access_ctx *ctx, uint32_t key,
				       uint64_t addr, enum rdmanic_op op, uint64_t compare,
				       uint64_t *value)
{
	uint32_t access = op == RDMANIC_OP_ATOMIC_WRITE ? RDMANIC_ACCESS_REMOTE_WRITE
							: RDMANIC_ACCESS_REMOTE_ATOMIC;
	struct atomic_request atomic = { .op = op, .compare = compare, .value = value };
	struct frmr *frmr;
	struct mkey_range range;
	uint64_t offset;
	uint8_t *host;

	if (likely(mkey_resolve(ctx, key, access, addr, sizeof(*value), &range)))
		return atomic_request_execute(&atomic, addr, range.host);
	frmr = frmr_acquire(ctx, key, access, addr, sizeof(*value), &offset);
	if (!frmr)
		return ATOMIC_DENIED;
	host = frmr_get_host_addr(frmr, offset, sizeof(*value));
	return host ? atomic_request_execute(&atomic, addr, host) : ATOMIC_MISALIGNED;
}

/*
 * Returns at most `len` bytes of one SGE, from `offset` in `sgl`, and advances `sgl` past that SGE.
 */
static struct rdmanic_sge sgl_pop_segment(struct sgl *sgl, uint32_t offset, uint32_t len)
{
	struct rdmanic_sge segment;

	for (; offset >= sgl->sges->length; sgl->sges++)
		offset -= sgl->sges->length;
	segment = *sgl->sges++;
	segment.addr += offset;
	segment.length = RTE_MIN(len, segment.length - offset);
	return segment;
}

bool sgl_read_many(const struct mkey_access_ctx *ctx, struct sgl sgl, uint32_t offset, uint8_t *dst,
		   uint32_t len)
{
	for (; len; offset = 0) {
		struct rdmanic_sge segment = sgl_pop_segment(&sgl, offset, len);

		if (!mkey_read(ctx, segment.lkey, ACCESS_LOCAL_READ, segment.addr, dst,
			       segment.length))
			return false;
		dst += segment.length;
		len -= segment.length;
	}
	return true;
}

bool sgl_write_many(const struct mkey_access_ctx *ctx, struct sgl sgl, uint32_t offset,
		    const uint8_t *src, uint32_t len, bool ends_message)
{
	for (; len; offset = 0) {
		struct rdmanic_sge segment = sgl_pop_segment(&sgl, offset, len);

		len -= segment.length;
		if (!mkey_write(ctx, segment.lkey, RDMANIC_ACCESS_LOCAL_WRITE, segment.addr, src,
				segment.length, ends_message && !len))
			return false;
		src += segment.length;
	}
	return true;
}

static __rte_noinline bool sgl_write_through_bounce_buffer(const struct mkey_access_ctx *ctx,
							   struct sgl sgl, uint32_t offset,
							   const uint8_t *src, uint32_t len,
							   bool ends_message)
{
	alignas(RTE_CACHE_LINE_SIZE) uint8_t buffer[16384];

	for (uint32_t done = 0, segment_len; done < len; done += segment_len) {
		uint8_t *bounce = buffer + word_get_offset(src + done);

		segment_len = RTE_MIN(len - done, (uint32_t)(buffer + sizeof(buffer) - bounce));
		if (!fault_guard_load_words(bounce, src + done, segment_len) ||
		    !sgl_write(ctx, sgl, offset + done, bounce, segment_len,
			       ends_message && done + segment_len == len))
			return false;
	}
	return true;
}

bool sgl_write_from_ref(const struct mkey_access_ctx *ctx, struct sgl sgl, uint32_t offset,
			const uint8_t *src, uint32_t len, bool ends_message)
{
	struct mkey_range range;

	/* One copy is word-atomic on both sides only if they have the same alignment. */
	if (likely(sgl.count == 1 &&
		   mkey_resolve(ctx, sgl.sges->lkey, RDMANIC_ACCESS_LOCAL_WRITE,
				sgl.sges->addr + offset, len, &range) &&
		   word_get_offset(range.host) == word_get_offset(src)))
		return fault_guard_store_words(range.host, src, len);
	return sgl_write_through_bounce_buffer(ctx, sgl, offset, src, len, ends_message);
}

bool sgl_check_access(const struct mkey_access_ctx *ctx, struct sgl sgl, uint32_t access)
{
	for (const struct rdmanic_sge *sge = sgl.sges; sge < sgl.sges + sgl.count; sge++) {
		if (!mkey_check_access(ctx, sge->lkey, access, sge->addr, sge->length))
			return false;
	}
	return true;
}

const uint8_t *sgl_get_host_addr(const struct mkey_access_ctx *ctx, struct sgl sgl, uint32_t offset,
				 uint32_t len)
{
	struct rdmanic_sge segment = sgl_pop_segment(&sgl, offset, len);

	return segment.length == len
		       ? mkey_get_host_addr(ctx, segment.lkey, ACCESS_LOCAL_READ, segment.addr, len)
		       : nullptr;
}

bool sgl_make_ref(const struct mkey_access_ctx *ctx, struct sgl sgl, uint32_t offset, uint32_t len,
		  struct buffer_ref *ref)
{
	struct rdmanic_sge segment = sgl_pop_segment(&sgl, offset, len);

	return segment.length == len &&
	       mkey_make_ref(ctx, segment.lkey, ACCESS_LOCAL_READ, segment.addr, len, ref);
}
