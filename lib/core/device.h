/* SPDX-License-Identifier: BSD-3-Clause */
/* A device: a port, the shared memory between its lanes, and its memory keys. */
#pragma once

#include <rdmanic_monitor.h>

#include "core_lane.h"
#include "dev_alias.h"
#include "port_monitor.h"
#include "shm.h"

struct rdmanic_dev {
	struct mkey_table keys;
	struct port *port;
	struct shm *shm;
	const struct transport_ops *transport;
	struct rdmanic_verbs_caps verbs_caps;
	struct rdmanic_driver_caps driver_caps;
	double drop_probability;
	char kind[16];
	char alias[ALIAS_BYTES];
	struct rdmanic_dev_info info;
	pthread_mutex_t lock; /* serializes the port's operations, which can block */
	struct port_monitor port_monitor;
	int reservation_fd; /* see shm_reserve_address(); or -1 */
	pthread_mutex_t lanes_lock;
	struct list lanes;
};

/* Sets `verbs_caps` and `driver_caps` from the transport and the SPEC's `caps=` options. */
[[nodiscard]] int caps_compute(struct rdmanic_dev *dev, const struct spec *spec);

struct rdmanic_port_info device_get_port_info(const struct rdmanic_dev *dev,
					      const struct port_state *state);
