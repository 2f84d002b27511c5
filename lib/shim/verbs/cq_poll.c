/* SPDX-License-Identifier: BSD-3-Clause */
/* Polling classic and extended completion queues. Polling an empty CQ polls its lane. */
#include <sched.h>
#include <time.h>

#include "objects.h"
#include "progress.h"

constexpr int POLL_BURST = 32;
constexpr uint8_t SL_IPV6 = 1;
constexpr uint8_t SL_IPV4 = 2;
/* Yield periodically: with more polling threads than cores, the peer may need this core. */
constexpr uint32_t EMPTY_POLLS_PER_YIELD = 1024;
constexpr uint64_t WALLCLOCK_TOLERANCE_NS = 10 * NS_PER_US;
/* These flags have the same values in both APIs. */
constexpr uint32_t WC_FLAGS = RDMANIC_WC_GRH | RDMANIC_WC_WITH_IMM | RDMANIC_WC_WITH_INV;

/* The work that a poll leaves until it holds no lock that another thread needs. */
enum poll_followup : uint8_t {
	FOLLOWUP_WAIT_FOR_REPLY = 1 << 0,
	FOLLOWUP_POLL_SIBLING = 1 << 1,
	FOLLOWUP_YIELD = 1 << 2,
	FOLLOWUP_FLUSH_SIBLINGS = 1 << 3,
};

static const uint8_t wc_opcodes[UINT8_MAX + 1] = {
	[RDMANIC_OP_SEND] = IBV_WC_SEND,
	[RDMANIC_OP_SEND_IMM] = IBV_WC_SEND,
	[RDMANIC_OP_SEND_INV] = IBV_WC_SEND,
	[RDMANIC_OP_WRITE] = IBV_WC_RDMA_WRITE,
	[RDMANIC_OP_WRITE_IMM] = IBV_WC_RDMA_WRITE,
	[RDMANIC_OP_READ] = IBV_WC_RDMA_READ,
	[RDMANIC_OP_CMP_SWAP] = IBV_WC_COMP_SWAP,
	[RDMANIC_OP_FETCH_ADD] = IBV_WC_FETCH_ADD,
	[RDMANIC_OP_ATOMIC_WRITE] = IBV_WC_ATOMIC_WRITE,
	[RDMANIC_OP_BIND_MW] = IBV_WC_BIND_MW,
	[RDMANIC_OP_LOCAL_INV] = IBV_WC_LOCAL_INV,
	[RDMANIC_OP_TSO] = IBV_WC_TSO,
	[RDMANIC_OP_RECV] = IBV_WC_RECV,
	[RDMANIC_OP_RECV_WRITE_IMM] = IBV_WC_RECV_RDMA_WITH_IMM,
};

/* RoCE has no service level. Adapters report a datagram's IP version in `sl`, and UCX reads it. */
static inline uint8_t cq_get_service_level(const struct rdmanic_wc *wc)
{
	if (!(wc->flags & RDMANIC_WC_GRH))
		return 0;
	return wc->flags & RDMANIC_WC_IPV4 ? SL_IPV4 : SL_IPV6;
}

static int cq_set_inherited_error(void)
{
	shim_set_inherited_error("ibv_poll_cq");
	return -EIO;
}

/* Returns what cq_dequeue_completions() does. */
static ALWAYS_INLINE int cq_dequeue_from_ring(const struct cq_ring *ring, struct rdmanic_wc *wcs,
					      uint16_t max_count, unsigned int *followups)
{
	struct shim_lane *lane = ring->lane;
	LANE_LOCKED(lane);
	uint16_t count;

	if (unlikely(lane_is_inherited(lane)))
		return cq_set_inherited_error();
	progress_begin_cq_poll(lane);
	count = rdmanic_cq_burst(ring->cq, wcs, max_count);
	if (unlikely(progress_has_deferred_sibling(lane)) && !rdmanic_cq_waiting(ring->cq))
		*followups |= FOLLOWUP_FLUSH_SIBLINGS;
	if (count) {
		if (lane->deferred_count && !rdmanic_cq_waiting(ring->cq))
			progress_flush_lane(lane);
	} else if (unlikely(ring->overflowed)) {
		return -EOVERFLOW;
	} else if (*followups & FOLLOWUP_FLUSH_SIBLINGS) {
		return 0; /* a poll of this lane could outlast the flush timer of the other */
	} else if (progress_poll_from_app(lane)) {
		count = rdmanic_cq_burst(ring->cq, wcs, max_count);
	} else if (lane->empty_poll_count % EMPTY_POLLS_PER_YIELD == 0 ||
		   lock_is_contended(&lane->lock)) {
		*followups |= FOLLOWUP_YIELD;
	}
	if (!count && progress_has_siblings() && !progress_app_may_sleep(lane))
		*followups |= FOLLOWUP_POLL_SIBLING;
	if (count == 1 && wcs->op == RDMANIC_OP_WRITE && progress_expects_reply(lane))
		*followups |= FOLLOWUP_WAIT_FOR_REPLY;
	return count;
}

static struct cq_ring *cq_get_next_ring(struct cq *cq, const struct cq_ring *ring)
{
	struct cq_ring *next = load_acquire(&ring->next);

	return next ? next : &cq->ring;
}

/* Starts at another ring each time, so that a busy one does not starve the others. */
[[gnu::noinline]] static int cq_dequeue_from_all_rings(struct cq *cq, struct rdmanic_wc *wcs,
						       uint16_t max_count, unsigned int *followups)
{
	struct cq_ring *first = load_acquire(&cq->next_ring);
	const struct cq_ring *ring = first;
	int total = 0;

	store_release(&cq->next_ring, cq_get_next_ring(cq, first));
	do {
		const int count =
			cq_dequeue_from_ring(ring, wcs + total, max_count - total, followups);

		if (count < 0)
			return total ? total : count;
		total += count;
		ring = cq_get_next_ring(cq, ring);
	} while (total < max_count && ring != first);
	if (total)
		*followups &= FOLLOWUP_FLUSH_SIBLINGS;
	return total;
}

/* The CQ has had no QP, so it is empty. It takes no lock, since its lane is another thread's. */
[[gnu::noinline]] static int cq_poll_unplaced(const struct cq *cq, unsigned int *followups)
{
	static thread_local uint32_t poll_count;

	if (context_is_inherited(cq->object.context))
		return cq_set_inherited_error();
	if (++poll_count % EMPTY_POLLS_PER_YIELD == 0)
		*followups = FOLLOWUP_YIELD;
	return 0;
}

/*
 * Returns the number of completions, -EIO in a forked child, or -EOVERFLOW once a CQ that
 * overflowed is empty. Adds enum poll_followup bits to `*followups`.
 */
static ALWAYS_INLINE int cq_dequeue_completions(struct cq *cq, struct rdmanic_wc *wcs,
						uint16_t max_count, unsigned int *followups)
{
	if (unlikely(!load_acquire(&cq->is_placed)))
		return cq_poll_unplaced(cq, followups);
	if (unlikely(load_relaxed(&cq->ring.next)))
		return cq_dequeue_from_all_rings(cq, wcs, max_count, followups);
	return cq_dequeue_from_ring(&cq->ring, wcs, max_count, followups);
}

static inline void cq_run_followups(const struct cq *cq, unsigned int followups)
{
	if (likely(!followups))
		return;
	if (followups & FOLLOWUP_FLUSH_SIBLINGS)
		sibling_flush_deferred();
	if (followups & FOLLOWUP_WAIT_FOR_REPLY)
		progress_wait_for_reply(cq->ring.lane, &cq->waiter_count);
	if (followups & FOLLOWUP_POLL_SIBLING)
		sibling_poll_next(cq->ring.lane);
	if (followups & FOLLOWUP_YIELD)
		sched_yield();
}

int cq_poll_completions(struct ibv_cq *ibv, int max_count, struct ibv_wc *out)
{
	struct rdmanic_wc wcs[POLL_BURST];
	unsigned int followups = 0;
	int total = 0;

	while (total < max_count) {
		const int count = cq_dequeue_completions(
			to_cq(ibv), wcs,
			max_count - total < POLL_BURST ? max_count - total : POLL_BURST,
			&followups);

		if (unlikely(count < 0))
			return total ? total : count;
		for (const struct rdmanic_wc *wc = wcs; wc < wcs + count; wc++)
			out[total++] = (struct ibv_wc){
				.wr_id = wc->id,
				.status = wc->status,
				.opcode = wc_opcodes[wc->op],
				.byte_len = wc->length,
				.imm_data = wc->imm,
				.qp_num = wc->qpn,
				.src_qp = wc->src_qpn,
				.wc_flags = wc->flags & WC_FLAGS,
				.sl = cq_get_service_level(wc),
			};
		if (count < POLL_BURST)
			break;
	}
	cq_run_followups(to_cq(ibv), followups);
	return total;
}

static ALWAYS_INLINE int cq_dequeue_current(struct cq *cq, unsigned int *followups)
{
	const int count = cq_dequeue_completions(cq, &cq->current, 1, followups);

	if (count <= 0)
		return count ? -count : ENOENT;
	cq->has_read_wallclock = false;
	cq->ex.wr_id = cq->current.id;
	cq->ex.status = cq->current.status;
	return 0;
}

/* It does not yield, because the caller holds the CQ's mutex. */
static int cq_next_poll(struct ibv_cq_ex *ex)
{
	unsigned int followups = 0;
	const int error = cq_dequeue_current(ex_to_cq(ex), &followups);

	cq_run_followups(ex_to_cq(ex), followups & ~FOLLOWUP_YIELD);
	return error;
}

static void cq_end_poll(struct ibv_cq_ex *ex)
{
	if (!ex_to_cq(ex)->single_threaded)
		pthread_mutex_unlock(&ex->mutex);
}

/*
 * The CQ's mutex protects `current`. The lane's lock is not held between calls, so the application
 * may post before ibv_end_poll().
 */
static int cq_start_poll(struct ibv_cq_ex *ex, struct ibv_poll_cq_attr *attr)
{
	struct cq *cq = ex_to_cq(ex);
	unsigned int followups = 0;
	int error;

	if (attr && attr->comp_mask)
		return EINVAL;
	if (!cq->single_threaded && pthread_mutex_trylock(&ex->mutex)) {
		__atomic_add_fetch(&cq->waiter_count, 1, __ATOMIC_RELAXED);
		pthread_mutex_lock(&ex->mutex);
		__atomic_sub_fetch(&cq->waiter_count, 1, __ATOMIC_RELAXED);
	}
	error = cq_dequeue_current(cq, &followups);
	if (error)
		cq_end_poll(ex);
	cq_run_followups(cq, followups);
	return error;
}

#define DEFINE_READER(type, name, value)                                                           \
	static type cq_read_##name(struct ibv_cq_ex *ex)                                           \
	{                                                                                          \
		return value;                                                                      \
	}

DEFINE_READER(enum ibv_wc_opcode, opcode, wc_opcodes[ex_to_cq(ex)->current.op])
DEFINE_READER(uint32_t, byte_len, ex_to_cq(ex)->current.length)
DEFINE_READER(__be32, imm_data, ex_to_cq(ex)->current.imm)
DEFINE_READER(uint32_t, qp_num, ex_to_cq(ex)->current.qpn)
DEFINE_READER(uint32_t, src_qp, ex_to_cq(ex)->current.src_qpn)
DEFINE_READER(unsigned int, wc_flags, (ex_to_cq(ex)->current.flags & WC_FLAGS))
DEFINE_READER(uint64_t, completion_ts, ex_to_cq(ex)->current.timestamp_ns)
DEFINE_READER(uint8_t, sl, cq_get_service_level(&ex_to_cq(ex)->current))
DEFINE_READER(uint32_t, zero_word, 0)
DEFINE_READER(uint8_t, zero_byte, 0)

/*
 * The offset between the two clocks changes only when the time is set. It is kept while a new
 * sample agrees with it, so that timestamps keep their order and their distances.
 */
static void cq_update_wallclock_offset(struct cq *cq)
{
	const uint64_t before_ns = clock_get_ns();
	const uint64_t wallclock_ns = clock_read_ns(CLOCK_REALTIME);
	const uint64_t interval_ns = clock_get_ns() - before_ns;

	if (wallclock_ns - cq->wallclock_offset_ns - before_ns + WALLCLOCK_TOLERANCE_NS >
	    interval_ns + 2 * WALLCLOCK_TOLERANCE_NS)
		cq->wallclock_offset_ns = wallclock_ns - before_ns - interval_ns / 2;
}

static uint64_t cq_read_wallclock_ns(struct ibv_cq_ex *ex)
{
	struct cq *cq = ex_to_cq(ex);

	if (!cq->has_read_wallclock)
		cq_update_wallclock_offset(cq);
	cq->has_read_wallclock = true;
	return cq->current.timestamp_ns + cq->wallclock_offset_ns;
}

void cq_install_poll_ops(struct ibv_cq_ex *ex)
{
	ex->start_poll = cq_start_poll;
	ex->next_poll = cq_next_poll;
	ex->end_poll = cq_end_poll;
	ex->read_opcode = cq_read_opcode;
	ex->read_vendor_err = cq_read_zero_word;
	ex->read_byte_len = cq_read_byte_len;
	ex->read_imm_data = cq_read_imm_data;
	ex->read_qp_num = cq_read_qp_num;
	ex->read_src_qp = cq_read_src_qp;
	ex->read_wc_flags = cq_read_wc_flags;
	ex->read_slid = cq_read_zero_word;
	ex->read_sl = cq_read_sl;
	ex->read_dlid_path_bits = cq_read_zero_byte;
	ex->read_completion_ts = cq_read_completion_ts;
	ex->read_completion_wallclock_ns = cq_read_wallclock_ns;
}
