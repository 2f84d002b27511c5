/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The state that only a QP on a lossy path needs. It is allocated when the QP gets its peer. The
 * lane's other QPs share one default instance, which has no RTT sample and no hole.
 */
#pragma once

#include "cwnd.h"
#include "port.h"
#include "scoreboard.h"

struct lossy_state {
	struct rtt_estimator rtt;
	struct cwnd cwnd;
	struct route route; /* for ROCE_PATH_PORT */
	struct scoreboard scoreboard;
};
