/* SPDX-License-Identifier: BSD-3-Clause */
#include "cq.h"

#include <stdlib.h>
#include <string.h>

#include "error.h"
#include "qp.h"

/* In rdmanic_wc.flags, beside enum rdmanic_wc_flag. The application never sees them. */
constexpr uint8_t WC_HELD = 1 << 7;
constexpr uint8_t WC_PURGED = 1 << 6;

/* The index by QPN. One for each entry follows `entries`; only cq_purge() touches them. */
struct cq_hash_link {
	uint32_t newest;   /* the position of this bucket's newest entry */
	uint32_t previous; /* the position of the previous entry in this entry's bucket */
};

/* Removes the purged entries. */
static void cq_compact(struct rdmanic_cq *cq)
{
	uint32_t write_index = cq->head;

	for (uint32_t i = cq->head; i != cq->tail; i++) {
		if (!(cq->entries[i & cq->mask].flags & WC_PURGED))
			cq->entries[write_index++ & cq->mask] = cq->entries[i & cq->mask];
	}
	cq->tail = write_index;
	cq->purged_count = cq->indexed_count = 0;
}

static void cq_compact_if_sparse(struct rdmanic_cq *cq)
{
	if (2 * cq->purged_count > cq->tail - cq->head)
		cq_compact(cq);
}

[[nodiscard]] static int cq_set_depth(const char *call, struct rdmanic_cq *cq, uint32_t depth)
{
	uint32_t entry_count = cq->tail - cq->head - cq->purged_count;
	struct rdmanic_wc *entries;

	if (depth == 0 || depth > CQ_DEPTH_MAX)
		return set_error(EINVAL, "%s: depth %u is outside the range 1 to %u", call, depth,
				 (uint32_t)CQ_DEPTH_MAX);
	if (depth < entry_count)
		return set_error(EINVAL, "%s: depth %u is less than the %u completions in the CQ",
				 call, depth, entry_count);
	depth = rte_align32pow2(depth);
	/* Zeroes the reserved space of each completion, which the data path does not write. */
	entries = calloc(depth, sizeof(*entries) + sizeof(struct cq_hash_link));
	if (!entries)
		return set_error_no_memory("a completion queue");
	cq_compact(cq);
	for (uint32_t i = 0; i < entry_count; i++)
		entries[i] = cq->entries[(cq->head + i) & cq->mask];
	free(cq->entries);
	cq->entries = entries;
	cq->head = 0;
	cq->tail = entry_count;
	cq->mask = depth - 1;
	return 0;
}

int rdmanic_cq_resize(struct rdmanic_cq *cq, uint32_t depth)
{
	return cq_set_depth(__func__, cq, depth);
}

int rdmanic_cq_create(struct rdmanic_lane *lane, uint32_t depth, void *context,
		      struct rdmanic_cq **out)
{
	struct rdmanic_cq *cq = calloc(1, sizeof(*cq));
	int ret =
		cq ? cq_set_depth(__func__, cq, depth) : set_error_no_memory("a completion queue");

	if (ret < 0) {
		free(cq);
		return ret;
	}
	cq->lane = lane;
	event_source_init(&cq->events, cq, context);
	list_append(&lane->all_cqs, &cq->node);
	*out = cq;
	return 0;
}

int rdmanic_cq_destroy(struct rdmanic_cq *cq)
{
	if (cq->users)
		return set_error(EBUSY,
				 "rdmanic_cq_destroy: the CQ is in use by %u work queues; destroy "
				 "their QPs first",
				 cq->users);
	event_source_fini(&cq->events);
	list_remove(&cq->node);
	free(cq->entries);
	free(cq);
	return 0;
}

uint32_t rdmanic_cq_depth(const struct rdmanic_cq *cq)
{
	return cq->mask + 1;
}

void rdmanic_cq_notify(struct rdmanic_cq *cq, bool solicited_only)
{
	cq->notify = RTE_MAX(cq->notify, solicited_only ? NOTIFY_SOLICITED : NOTIFY_ANY);
}

void cq_notify(struct rdmanic_cq *cq, bool solicited)
{
	if (cq->notify == NOTIFY_SOLICITED && !solicited)
		return;
	cq->notify = NOTIFY_NONE;
	event_raise(cq->lane, &cq->events, RDMANIC_EVENT_CQ_NOTIFY);
}

struct rdmanic_wc *cq_handle_overflow(struct rdmanic_cq *cq, struct rdmanic_qp *qp, bool solicited)
{
	if (cq->purged_count) {
		cq_compact(cq);
		return cq_append(cq, solicited);
	}
	lane_inc_counter(cq->lane, COUNTER_CQ_OVERFLOWS);
	if (!cq->overflowed)
		event_raise(cq->lane, &cq->events, RDMANIC_EVENT_CQ_OVERFLOW);
	cq->overflowed = true;
	qp->lost_completion = true;
	timer_reduce(&cq->lane->timers, &cq->lane->overflow_timer, cq->lane->now_ns);
	return &cq->discarded;
}

void cq_hold_receives(struct rdmanic_cq *cq, uint32_t qpn, uint32_t count, uint32_t held_count)
{
	for (uint32_t index = cq->tail, age = 0; index != cq->head && age < count;) {
		struct rdmanic_wc *wc = &cq->entries[--index & cq->mask];
		bool hold;

		if (wc->qpn != qpn || wc->op < RDMANIC_OP_RECV || wc->flags & WC_PURGED)
			continue;
		hold = age++ < held_count;
		if (hold == !!(wc->flags & WC_HELD))
			continue;
		wc->flags ^= WC_HELD;
		cq->held_count += hold ? 1 : -1;
		if (!hold && cq->notify)
			cq_notify(cq,
				  wc->status != RDMANIC_WC_OK || wc->flags & RDMANIC_WC_SOLICITED);
	}
}

/*
 * Moves up to `max_count` visible entries to `wcs`, and returns their number. Of the entries among
 * them, the held ones move towards the tail and the purged ones are dropped.
 */
static __rte_noinline uint32_t cq_dequeue_visible(struct rdmanic_cq *cq, struct rdmanic_wc *wcs,
						  uint32_t max_count)
{
	const uint32_t count = RTE_MIN(max_count, rdmanic_cq_waiting(cq));
	uint32_t end = cq->head;

	for (uint32_t copied = 0; copied < count; end++) {
		const struct rdmanic_wc *wc = &cq->entries[end & cq->mask];

		if (wc->flags & WC_PURGED)
			cq->purged_count--;
		else if (!(wc->flags & WC_HELD))
			memcpy(&wcs[copied++], wc, sizeof(*wcs));
	}
	cq->indexed_count -= RTE_MIN(cq->indexed_count, end - cq->head);
	for (uint32_t index = end; index != cq->head;) {
		if (cq->entries[--index & cq->mask].flags & WC_HELD) {
			cq->entries[--end & cq->mask] = cq->entries[index & cq->mask];
			cq->indexed_count = 0;
		}
	}
	cq->head = end;
	cq_compact_if_sparse(cq);
	return count;
}

uint16_t rdmanic_cq_burst(struct rdmanic_cq *cq, struct rdmanic_wc *wcs, uint16_t n)
{
	const struct rdmanic_wc *entries = cq->entries;
	uint32_t count = RTE_MIN((uint32_t)n, cq->tail - cq->head);
	uint32_t head = cq->head;
	uint32_t mask = cq->mask;

	if (unlikely(cq->held_count | cq->purged_count | cq->indexed_count)) {
		count = cq_dequeue_visible(cq, wcs, n);
	} else {
		/* Unlike an assignment, memcpy() must also copy the zeroed reserved space. */
		for (uint32_t i = 0; i < count; i++)
			memcpy(&wcs[i], &entries[(head + i) & mask], sizeof(*wcs));
		cq->head = head + count;
	}
	if (cq->head == cq->tail) {
		/* Resetting the indices keeps a deep, mostly empty CQ within a few cache lines. */
		cq->head = cq->tail = 0;
		cq->overflowed = false;
	}
	if (count && unlikely(cq->lane->trace_hooks))
		cq->lane->trace_hooks->on_cq_burst(cq->lane, wcs, count);
	return (uint16_t)count;
}

uint32_t rdmanic_cq_waiting(const struct rdmanic_cq *cq)
{
	return cq->tail - cq->head - cq->held_count - cq->purged_count;
}

/*
 * Links are never cleared. Every entry is indexed before the walk, so a link is stale exactly if it
 * does not lead to an older entry of the same bucket.
 */
void cq_purge(struct rdmanic_cq *cq, uint32_t qpn)
{
	struct cq_hash_link *links = (struct cq_hash_link *)(cq->entries + cq->mask + 1);
	uint32_t end = cq->tail;

	for (; cq->indexed_count != cq->tail - cq->head; cq->indexed_count++) {
		const uint32_t position = cq->head + cq->indexed_count;
		uint32_t *newest = &links[cq->entries[position & cq->mask].qpn & cq->mask].newest;

		links[position & cq->mask].previous = *newest;
		*newest = position;
	}
	for (uint32_t position = links[qpn & cq->mask].newest; position - cq->head < end - cq->head;
	     end = position, position = links[position & cq->mask].previous) {
		struct rdmanic_wc *wc = &cq->entries[position & cq->mask];

		if ((wc->qpn ^ qpn) & cq->mask || (wc->qpn == qpn && wc->flags & WC_PURGED))
			break;
		if (wc->qpn == qpn) {
			wc->flags |= WC_PURGED;
			cq->purged_count++;
		}
	}
	cq_compact_if_sparse(cq);
}

const char *rdmanic_wc_status_text(enum rdmanic_wc_status status)
{
	switch (status) {
	case RDMANIC_WC_OK:
		return "success";
	case RDMANIC_WC_LOCAL_LENGTH:
		return "local length error: the message is too long, or the receive buffer too "
		       "short";
	case RDMANIC_WC_LOCAL_OPERATION:
		return "local operation error: the QP does not support the work request's opcode "
		       "or parameters";
	case RDMANIC_WC_LOCAL_PROTECTION:
		return "local protection error: a buffer's key, bounds or access rights are wrong";
	case RDMANIC_WC_FLUSHED:
		return "flushed: the QP failed or was disconnected before the work request "
		       "completed";
	case RDMANIC_WC_BIND_ERROR:
		return "bind error: a memory window bind, fast registration or local invalidation "
		       "failed";
	case RDMANIC_WC_BAD_RESPONSE:
		return "bad response: the peer's response did not match the request";
	case RDMANIC_WC_LOCAL_ACCESS:
		return "local access error: the peer's request named a key that does not permit it";
	case RDMANIC_WC_REMOTE_INVALID_REQUEST:
		return "remote invalid request: too long for the peer's buffer, misaligned, or not "
		       "enabled on its QP";
	case RDMANIC_WC_REMOTE_ACCESS:
		return "remote access error: the remote key, bounds or access rights are wrong";
	case RDMANIC_WC_REMOTE_OPERATION:
		return "remote operation error: the peer's receive buffer is invalid";
	case RDMANIC_WC_RETRY_EXCEEDED:
		return "transport retries exceeded: the peer has exited, or the path to it is "
		       "down";
	case RDMANIC_WC_RNR_RETRY_EXCEEDED:
		return "RNR retries exceeded: the peer posted no receive in time";
	}
	return "unknown status";
}
