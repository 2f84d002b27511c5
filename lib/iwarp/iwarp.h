/* SPDX-License-Identifier: BSD-3-Clause */
/* The iWARP engine's interface. The engine takes over a TCP stream after MPA negotiation. */
#pragma once

#include "ddp.h"
#include "qp.h"
#include "stream.h"

extern const struct transport_ops iwarp_transport;

/* The result of MPA negotiation. */
struct iwarp_params {
	bool passive; /* must not send before it has received an FPDU */
	bool crc;
	bool long_fpdus; /* FPDUs may span TCP segments */
	bool extensions; /* both ends are rdmanic, and neither has extensions=off */
	uint8_t rtr;	 /* enum mpa_rtr: one RTR message type, or 0 */
	uint8_t initiator_depth;
	uint8_t responder_resources;
};

/*
 * Why a QP's stream closed. `cause` follows the peer's address in the connection's error message.
 * After a graceful close, `error` is 0 and `cause` is null.
 */
struct iwarp_close_reason {
	int error;
	const char *cause;
};

struct stream_set *iwarp_get_stream_set(const struct rdmanic_lane *lane);

/*
 * Moves a QP from INIT to RTS. On success the engine owns `stream`, and reports QP_STREAM_CLOSED to
 * the QP's connection when it closes.
 */
int iwarp_qp_start(struct rdmanic_qp *qp, struct stream *stream, const struct iwarp_params *params);

/* Closes a started QP's stream with a TERMINATE. */
void iwarp_qp_terminate(struct rdmanic_qp *qp, enum terminate_cause cause);

struct iwarp_close_reason iwarp_qp_get_close_reason(const struct rdmanic_qp *qp);
struct iwarp_close_reason iwarp_errno_to_close_reason(int error);

/* Whether a closing stream still has unsent or unacknowledged bytes. */
bool iwarp_lane_is_lingering(const struct rdmanic_lane *lane);
