/* SPDX-License-Identifier: BSD-3-Clause */
/* The association of a client's lane with a listener's: the side channel and the current run. */
#pragma once

#include "endpoint.h"
#include "workload.h"

struct session {
	struct worker *worker;
	struct channel channel;
	struct test_endpoint *endpoint;
	struct rdmanic_conn *listener;
	uint64_t token; /* random; identifies the connections of one client */
	uint16_t ports[MAX_LANES];
};

extern const struct protocol session_protocol;

/* Stores the new session in `worker->context`. */
[[nodiscard]] int session_create(struct worker *worker);
void session_destroy(struct worker *worker);

/* Starts to connect `test_qp`, or the side channel if that is nullptr. */
[[nodiscard]] int session_connect(struct session *session, struct test_qp *test_qp,
				  const struct sockaddr_storage *peer);

/* Writes `first`, then as many QPNs from that index on as fit. Returns the word count. */
unsigned int session_get_local_qpns(const struct session *session, uint64_t first,
				    uint64_t words[MESSAGE_WORDS]);
void session_set_remote_qpns(struct session *session, const uint64_t words[MESSAGE_WORDS]);

/* listener.c */
[[nodiscard]] int listener_serve(struct worker_pool *pool, const struct test_config *config,
				 uint16_t port);

/* client.c */
[[nodiscard]] int client_connect(struct worker *worker, const struct sockaddr_storage *server);
[[nodiscard]] int client_run(struct worker *worker, const struct test_config *config);
void client_disconnect(struct worker *worker);
