/* SPDX-License-Identifier: BSD-3-Clause */
/* The masked atomic operations of RFC 7306, section 5.1. */
#include "rdmap_stream.h"

struct rdmap_atomic rdmap_make_atomic(const struct rdmanic_wr *wr, uint32_t id)
{
	struct rdmap_atomic atomic = { .id = id,
				       .key = wr->remote.rkey,
				       .addr = wr->remote.addr,
				       .operand = wr->remote.operand,
				       .operand_mask = UINT64_MAX,
				       .compare_mask = UINT64_MAX };

	if (wr->op == RDMANIC_OP_FETCH_ADD) {
		atomic.opcode = RDMAP_ATOMIC_FETCH_ADD;
		atomic.operand_mask = 0;
	} else if (wr->op == RDMANIC_OP_CMP_SWAP) {
		atomic.opcode = RDMAP_ATOMIC_CMP_SWAP;
		atomic.compare = wr->remote.compare;
	} else {
		atomic.opcode = RDMAP_ATOMIC_WRITE;
	}
	return atomic;
}

static uint64_t atomic_compute_result(const struct rdmap_atomic *atomic, uint64_t original)
{
	const uint64_t mask = atomic->operand_mask;

	/* The top bit of each field is added by XOR, which discards its carry. */
	if (atomic->opcode == RDMAP_ATOMIC_FETCH_ADD)
		return ((original & ~mask) + (atomic->operand & ~mask)) ^
		       ((original ^ atomic->operand) & mask);
	return (original ^ atomic->compare) & atomic->compare_mask
		       ? original
		       : (original & ~mask) | (atomic->operand & mask);
}

static enum atomic_status atomic_execute_masked(const struct mkey_access_ctx *ctx,
						const struct rdmap_atomic *atomic, uint64_t *value)
{
	enum atomic_status status;
	uint64_t expected;

	*value = atomic->compare;
	do {
		expected = *value;
		*value = atomic_compute_result(atomic, expected);
		status = mkey_execute_atomic(ctx, atomic->key, atomic->addr, RDMANIC_OP_CMP_SWAP,
					     expected, value);
	} while (status == ATOMIC_DONE && *value != expected);
	return status;
}

bool rdmap_execute_atomic(const struct rdmap_stream *rdmap, const struct rdmap_atomic *atomic,
			  uint64_t *original_value, enum terminate_cause *cause)
{
	const struct rdmanic_qp *qp = rdmap->qp;
	const bool is_write = atomic->opcode == RDMAP_ATOMIC_WRITE && rdmap->extensions;
	const bool is_add = atomic->opcode == RDMAP_ATOMIC_FETCH_ADD;
	const uint32_t access =
		is_write ? RDMANIC_ACCESS_REMOTE_WRITE : RDMANIC_ACCESS_REMOTE_ATOMIC;
	enum atomic_status status;

	if (!(is_write || is_add || atomic->opcode == RDMAP_ATOMIC_CMP_SWAP) ||
	    !rdmanic_driver_has(qp->lane->driver_caps, RDMANIC_DRIVER_CAP_ATOMICS)) {
		*cause = TERM_OPCODE;
		return false;
	}
	*original_value = atomic->operand;
	if (!(qp->access & access))
		status = ATOMIC_DENIED;
	else if (is_write || (is_add && !atomic->operand_mask))
		status = mkey_execute_atomic(&qp->access_ctx, atomic->key, atomic->addr,
					     is_write ? RDMANIC_OP_ATOMIC_WRITE
						      : RDMANIC_OP_FETCH_ADD,
					     0, original_value);
	else
		status = atomic_execute_masked(&qp->access_ctx, atomic, original_value);
	if (status == ATOMIC_MISALIGNED)
		*cause = TERM_MISALIGNED;
	else if (status == ATOMIC_DENIED)
		*cause = rdmap_get_mkey_fault_cause(qp, atomic->key, RDMANIC_ACCESS_REMOTE_ATOMIC,
						    atomic->addr, sizeof(*original_value));
	return status == ATOMIC_DONE;
}
