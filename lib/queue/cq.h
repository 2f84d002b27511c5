/* SPDX-License-Identifier: BSD-3-Clause */
/* Completion queues. */
#pragma once

#include "lane.h"

enum cq_notify : uint8_t {
	NOTIFY_NONE,
	NOTIFY_SOLICITED,
	NOTIFY_ANY,
};

struct rdmanic_cq {
	struct rdmanic_wc *entries;
	uint32_t head;
	uint32_t tail;
	uint32_t mask;
	enum cq_notify notify;
	bool overflowed;	/* since the CQ was last empty */
	uint32_t held_count;	/* entries that cq_hold_receives() hides from the application */
	uint32_t purged_count;	/* entries that cq_purge() has marked: at most half of all */
	uint32_t indexed_count; /* entries from `head` that are in the hash chains of cq_purge() */
	uint32_t users;		/* send and receive queues that complete to this CQ */
	struct rdmanic_lane *lane;
	struct event_source events;
	struct list node;
	struct rdmanic_wc discarded; /* what cq_push() returns when the CQ is full */
};

struct rdmanic_wc *cq_handle_overflow(struct rdmanic_cq *cq, struct rdmanic_qp *qp, bool solicited);
void cq_notify(struct rdmanic_cq *cq, bool solicited);

/* cq_push() for a CQ that is not full. */
static __rte_always_inline struct rdmanic_wc *cq_append(struct rdmanic_cq *cq, bool solicited)
{
	if (unlikely(cq->notify))
		cq_notify(cq, solicited);
	return &cq->entries[cq->tail++ & cq->mask];
}

/*
 * Appends an entry and returns it for the caller to fill. `solicited` is true for a solicited
 * receive and for an error completion: both trigger NOTIFY_SOLICITED.
 */
static __rte_always_inline struct rdmanic_wc *cq_push(struct rdmanic_cq *cq, struct rdmanic_qp *qp,
						      bool solicited)
{
	if (unlikely(cq->tail - cq->head > cq->mask))
		return cq_handle_overflow(cq, qp, solicited);
	return cq_append(cq, solicited);
}

/*
 * Of the newest `count` receive completions of QP `qpn`, hides the newest `held_count` from the
 * application and makes the others visible. Other entries may overtake the hidden ones.
 */
void cq_hold_receives(struct rdmanic_cq *cq, uint32_t qpn, uint32_t count, uint32_t held_count);

/* Removes every completion of QP `qpn`, in amortized time proportional to their number. */
void cq_purge(struct rdmanic_cq *cq, uint32_t qpn);
