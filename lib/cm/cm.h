/* SPDX-License-Identifier: BSD-3-Clause */
/* The connection manager's interface to the lane. Applications use <rdmanic/cm.h>. */
#pragma once

#include "pacer.h"

struct port;

/* Call after transport_ops.lane_open(). */
[[nodiscard]] int cm_lane_open(struct rdmanic_lane *lane, const struct transport_config *config);

/*
 * Destroys every conn. While cm_lane_is_lingering() returns true, a peer has not acknowledged its
 * disconnect, and the caller should keep polling.
 */
void cm_lane_disconnect_all(struct rdmanic_lane *lane);
bool cm_lane_is_lingering(const struct rdmanic_lane *lane);

struct pacer *cm_lane_get_pacer(const struct rdmanic_lane *lane);

/* Call before the lane's QPs are destroyed. */
void cm_lane_close(struct rdmanic_lane *lane);

void cm_for_each_conn(struct rdmanic_lane *lane,
		      void (*callback)(void *arg, struct rdmanic_conn *conn, const char *state),
		      void *arg);

/* Sets `connect_data`, `accept_data` and `reject_data` of `limits`. */
void cm_get_limits(const struct port *port, struct rdmanic_limits *limits);
