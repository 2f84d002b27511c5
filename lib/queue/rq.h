/* SPDX-License-Identifier: BSD-3-Clause */
/* Receive queues: a QP's own RQ, and SRQs. */
#pragma once

#include "lane.h"
#include "ring.h"

struct recv_wqe {
	uint64_t id;
	uint32_t length;
	uint16_t sg_count;
	uint8_t status; /* LOCAL_OPERATION if the posted SGE list was invalid */
	struct rdmanic_sge sges[];
};

struct rdmanic_rq {
	struct wqe_ring ring;
	struct mkey_access_ctx access_ctx;
	uint32_t limit;
	uint16_t max_sge;
	struct rdmanic_qp *owner; /* null for an SRQ */
	struct list node;	  /* in the lane's `all_srqs` */
};

static inline uint32_t recv_get_wqe_size(uint32_t max_sge)
{
	return (uint32_t)(sizeof(struct recv_wqe) + max_sge * sizeof(struct rdmanic_sge));
}

/* In error messages, `prefix` precedes the parameter names "depth" and "sge". */
[[nodiscard]] int rq_check_size(const char *prefix, uint32_t depth, uint32_t sge);

/* `slots` must hold `depth` WQEs of recv_get_wqe_size(max_sge) bytes. */
void rq_init(struct rdmanic_rq *rq, struct rdmanic_pd *pd, uint32_t depth, uint32_t max_sge,
	     uint8_t *slots);

struct srq {
	struct rdmanic_rq rq;
	struct rdmanic_lane *lane;
	struct rdmanic_pd *pd;
	struct event_source events;
	uint32_t users;
};

static inline struct srq *to_srq(const struct rdmanic_rq *rq)
{
	return (struct srq *)rq;
}

void srq_handle_limit(struct rdmanic_rq *rq);

static inline void rq_pop(struct rdmanic_rq *rq)
{
	rq->ring.head++;
	if (unlikely(wqe_ring_count(&rq->ring) < rq->limit))
		srq_handle_limit(rq);
}
