/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Keepalive for the connections to one remote lane. Each second it checks a sample of their QPs,
 * and all of them only if part of a sample does not answer.
 *
 * A sample is the QPs that were verified least recently. After the peer has restarted, its dead
 * QPs therefore come before every new one.
 */
#pragma once

#include "lane.h"

struct keepalive {
	struct rdmanic_lane *lane;
	/* By `keepalive_node`. */
	struct list watched_qps;  /* checked in every round: new, sampled or not answering */
	struct list verified_qps; /* least recently verified first */
	struct list round_end;	  /* in `watched_qps`, after the last QP of this round */
	struct timer timer;
	uint64_t next_round_ns;
	/* In this round. */
	uint32_t kept_count;	/* QPs that may stay in `watched_qps` although they answer */
	uint32_t suspect_count; /* QPs that have just missed their second probe */
	uint32_t sampled_count;
};

void keepalive_init(struct keepalive *keepalive, struct rdmanic_lane *lane);

/* Its QPs must have been stopped. */
void keepalive_fini(struct keepalive *keepalive);
