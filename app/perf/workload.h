/* SPDX-License-Identifier: BSD-3-Clause */
/* The workloads that --op selects, and the control protocols that they use. */
#pragma once

#include "test_config.h"

struct worker_pool;
struct worker;

struct protocol {
	uint16_t default_port;
	/*
	 * Listens, calls worker_pool_announce_address(), and serves one client. `config` comes from
	 * the listener's command line, with the largest --size.
	 */
	int (*serve)(struct worker_pool *pool, const struct test_config *config, uint16_t port);
	/* Called for each lane in order. May set `worker->context` and `worker->periodic_check`. */
	int (*connect)(struct worker *worker, const struct sockaddr_storage *server);
	/* Runs this lane's share of a configuration, through worker_run_measurement(). */
	int (*run)(struct worker *worker, const struct test_config *config);
	/* Also called after a failure, including a failure of connect(). */
	void (*disconnect)(struct worker *worker);
	/* For the prompt's "show qps"; may be nullptr. */
	void (*show_qps)(struct worker *worker);
};

struct workload {
	const char *name;
	const struct protocol *protocol;
	uint64_t default_size; /* 0 for the common default */
	enum rdmanic_op op;
	bool echoed; /* --mode lat times the listener's echo of each message */
	/* Adjusts `config`, or fails if the operation does not support it on `dev`. */
	int (*resolve_config)(struct test_config *config, struct rdmanic_dev *dev);
};

/* Returns nullptr if `index` is out of range. */
const struct workload *workload_get(uint64_t index);

/* A closed loop of echoed messages reports half of the round-trip time. */
static inline bool latency_is_halved(const struct test_config *config)
{
	return config->mode == MODE_LAT && !config->rate && workload_get(config->op)->echoed;
}

/* A stream of WRITEs carries immediate data if the listener has to read the payloads. */
static inline bool workload_notifies_writes(const struct test_config *config)
{
	return workload_get(config->op)->op == RDMANIC_OP_WRITE && config->mode == MODE_BW &&
	       config->data != DATA_STATIC;
}
