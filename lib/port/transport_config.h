/* SPDX-License-Identifier: BSD-3-Clause */
/* The parameters that lib/core passes to a lane's transport and connection manager. */
#pragma once

#include <stdint.h>

struct port;
struct shm_lane;

struct transport_config {
	struct port *port;
	struct shm_lane *shm;
	uint64_t guid;
	double drop_probability; /* the SPEC option drop= */
};
