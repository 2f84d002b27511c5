/* SPDX-License-Identifier: BSD-3-Clause */
/* Code that ibv_post_send() and the ibv_wr_*() calls share. */
#pragma once

#include "objects.h"
#include "progress.h"

/* These flags have the same values in both APIs. */
constexpr uint32_t SEND_FLAGS =
	IBV_SEND_FENCE | IBV_SEND_SIGNALED | IBV_SEND_SOLICITED | IBV_SEND_INLINE;

extern const uint8_t ops_by_opcode[IBV_WR_ATOMIC_WRITE + 1];

int post_refresh_qp_state(const char *call, struct qp *qp);
int post_set_opcode_error(const char *call, const struct qp *qp, enum ibv_wr_opcode opcode);
int post_set_tso_header(const char *call, const struct qp *qp, struct rdmanic_wr *wr,
			const void *header, uint16_t bytes, uint16_t mss);

/* Requires the lock of the QP's lane. */
static inline int post_check_qp_state(const char *call, struct qp *qp)
{
	if (unlikely(qp->ibv.state < IBV_QPS_RTS || lane_is_inherited(qp->lane)))
		return post_refresh_qp_state(call, qp);
	return 0;
}

static inline void post_end_send(const struct qp *qp, bool is_single_wr)
{
	progress_end_post(qp->lane, qp->qp, qp->cap.max_send_wr, is_single_wr);
}

static inline bool post_is_opcode_supported(const struct qp *qp, enum ibv_wr_opcode opcode)
{
	return (uint32_t)opcode <= IBV_WR_ATOMIC_WRITE && (qp->opcodes >> opcode & 1);
}
