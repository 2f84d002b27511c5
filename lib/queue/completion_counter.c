/* SPDX-License-Identifier: BSD-3-Clause */
/* Counters of completed operations, which QPs on any lanes share. */
#include <stdlib.h>

#include "error.h"
#include "qp.h"

constexpr uint32_t ALL_COUNTED_OPS = RDMANIC_COUNT_SEND | RDMANIC_COUNT_RECV | RDMANIC_COUNT_READ |
				     RDMANIC_COUNT_WRITE | RDMANIC_COUNT_REMOTE_WRITE;
constexpr unsigned int COUNTED_OP_BITS = 6;
static_assert(ALL_COUNTED_OPS >> COUNTED_OP_BITS == 0);

struct counter_attachments {
	uint32_t ops;
	struct rdmanic_completion_counter *counters[COUNTED_OP_BITS]; /* by bit number */
};

int rdmanic_qp_attach_counter(struct rdmanic_qp *qp, struct rdmanic_completion_counter *counter,
			      uint32_t ops)
{
	if (!ops || qp->state > RDMANIC_QP_INIT)
		return set_error(EINVAL,
				 "rdmanic_qp_attach_counter: ops is %#x and the QP is in %s; ops "
				 "must not be 0, and the state must be RESET or INIT",
				 ops, qp_state_to_string(qp->state));
	if (ops & ~ALL_COUNTED_OPS || (counter->counts_bytes && ops & RDMANIC_COUNT_REMOTE_WRITE))
		return set_error(EOPNOTSUPP,
				 "rdmanic_qp_attach_counter: ops %#x has bits outside %#x, or "
				 "RDMANIC_COUNT_REMOTE_WRITE for a counter of bytes",
				 ops, ALL_COUNTED_OPS);
	if (!qp->attachments)
		qp->attachments = calloc(1, sizeof(*qp->attachments));
	if (!qp->attachments)
		return set_error_no_memory("a QP's completion counters");
	if (ops & qp->attachments->ops)
		return set_error(
			EBUSY,
			"rdmanic_qp_attach_counter: ops %#x overlaps %#x, which have counters", ops,
			qp->attachments->ops);
	qp->attachments->ops |= ops;
	for (unsigned int bit = 0; bit < COUNTED_OP_BITS; bit++) {
		if (ops & BIT(bit))
			qp->attachments->counters[bit] = counter;
	}
	return 0;
}

void qp_count_completion(const struct rdmanic_qp *qp, enum rdmanic_counted_op op,
			 enum rdmanic_wc_status status, uint32_t length)
{
	struct rdmanic_completion_counter *counter = qp->attachments->counters[mask_to_shift(op)];

	if (!counter)
		return;
	/* Release: the operation's accesses to memory come before the new value. */
	if (status == RDMANIC_WC_OK)
		__atomic_fetch_add(&counter->value, counter->counts_bytes ? length : 1,
				   __ATOMIC_RELEASE);
	else
		__atomic_fetch_add(&counter->error_value, 1, __ATOMIC_RELEASE);
}

void qp_count_send_completion(const struct rdmanic_qp *qp, const struct send_wqe *wqe,
			      enum rdmanic_wc_status status)
{
	static const uint8_t counted_ops[] = {
		[RDMANIC_OP_SEND] = RDMANIC_COUNT_SEND,
		[RDMANIC_OP_SEND_IMM] = RDMANIC_COUNT_SEND,
		[RDMANIC_OP_SEND_INV] = RDMANIC_COUNT_SEND,
		[RDMANIC_OP_TSO] = RDMANIC_COUNT_SEND,
		[RDMANIC_OP_WRITE] = RDMANIC_COUNT_WRITE,
		[RDMANIC_OP_WRITE_IMM] = RDMANIC_COUNT_WRITE,
		[RDMANIC_OP_READ] = RDMANIC_COUNT_READ,
	};

	if (wqe->wr.op < RTE_DIM(counted_ops) && counted_ops[wqe->wr.op])
		qp_count_completion(qp, counted_ops[wqe->wr.op], status, wqe->length);
}
