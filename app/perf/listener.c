/* SPDX-License-Identifier: BSD-3-Clause */
/* The listener endpoint, which executes the requests of one client. */
#include <inttypes.h>
#include <netinet/in.h>
#include <string.h>

#include "session.h"

static int listener_run_lane(struct worker *worker);

/* Adds a worker that listens on `*port`, or on a free port if that is 0. Updates `*port`. */
static int listener_add_lane(struct worker_pool *pool, uint16_t *port, uint64_t token)
{
	struct sockaddr_in6 any_address = { .sin6_family = AF_INET6, .sin6_port = htons(*port) };
	struct rdmanic_conn_info info;
	struct session *session;
	struct worker *worker;
	int ret = worker_pool_add_worker(pool, &worker);

	if (ret < 0)
		return ret;
	ret = session_create(worker);
	session = worker->context;
	if (ret == 0)
		ret = propagate_rdmanic_error(rdmanic_conn_create(worker->lane, RDMANIC_PS_TCP,
								  nullptr, &session->listener));
	if (ret == 0)
		ret = propagate_rdmanic_error(
			rdmanic_bind(session->listener, (struct sockaddr *)&any_address, 0));
	if (ret == 0)
		ret = propagate_rdmanic_error(rdmanic_listen(session->listener, 0));
	if (ret == 0) {
		rdmanic_conn_info(session->listener, &info);
		*port = ntohs(((struct sockaddr_in6 *)&info.local)->sin6_port);
		session->token = token;
		ret = worker_start_thread(worker, listener_run_lane);
	}
	if (ret < 0)
		session_destroy(worker);
	return ret;
}

static int listener_handle_lanes(struct session *session, uint64_t lane_count)
{
	struct worker_pool *pool = session->worker->pool;
	uint64_t ports[MAX_LANES] = {};
	int ret = 0;

	if (pool->worker_count > 1 || lane_count < 1 || lane_count > MAX_LANES)
		return set_error(EPROTO,
				 "the client's request for %" PRIu64
				 " lanes is repeated or outside 1 to %u",
				 lane_count, MAX_LANES);
	pool->lane_count = lane_count;
	for (unsigned int i = 1; ret == 0 && i < lane_count; i++) {
		uint16_t port = 0;

		ret = listener_add_lane(pool, &port, session->token);
		ports[i] = port;
	}
	return ret < 0 ? ret : channel_send(&session->channel, MESSAGE_LANES, ports, lane_count);
}

static int listener_handle_config(struct session *session, const uint64_t *words)
{
	struct test_config config;
	int ret;

	memcpy(&config, words, sizeof(config));
	ret = test_config_resolve(&config, session->worker->pool->dev, 1);
	if (ret == 0 && workload_get(config.op)->protocol != &session_protocol)
		ret = set_error(EPROTO, "--op %s needs a listener that was started with that --op",
				test_config_get_choice(&config, "op"));
	if (ret == 0)
		ret = endpoint_create(&session->endpoint, &session->channel, &config, false);
	return ret < 0 ? ret : channel_send(&session->channel, MESSAGE_CONFIG, nullptr, 0);
}

static int listener_handle_qpns(struct session *session, const uint64_t *words)
{
	uint64_t response[MESSAGE_WORDS];

	session_set_remote_qpns(session, words);
	return channel_send(&session->channel, MESSAGE_QPNS, response,
			    session_get_local_qpns(session, words[0], response));
}

static int listener_handle_keys(struct test_endpoint *endpoint, const uint64_t *words)
{
	uint64_t response[2];
	int ret = 0;

	while (ret == 0 && !endpoint->ah && endpoint->established_count < endpoint->total_qp_count)
		ret = worker_poll(endpoint->worker);
	if (ret == 0)
		ret = endpoint_prepare_buffers(endpoint, response);
	if (ret < 0)
		return ret;
	endpoint_set_target(endpoint, words);
	return channel_send(endpoint->channel, MESSAGE_KEYS, response, 2);
}

static bool endpoint_is_prepared(const struct test_endpoint *endpoint)
{
	return endpoint && (endpoint->source.memory || endpoint->sink.memory);
}

static inline int listener_poll_data(struct test_endpoint *endpoint)
{
	return endpoint->echoed ? latency_poll_server(endpoint) : bandwidth_poll_server(endpoint);
}

static int listener_handle_sync(struct test_endpoint *endpoint, uint64_t first, uint64_t limit)
{
	/* MESSAGE_SYNC may have overtaken messages on the data QPs. */
	uint64_t expected_count = endpoint->reliable && endpoint->rq ? limit : 0;
	int ret;

	do
		ret = listener_poll_data(endpoint);
	while (ret == 0 && endpoint->received_count < expected_count);
	if (ret == 0 && endpoint->rq && endpoint->received_count > limit)
		ret = set_error(EBADMSG,
				"wrong data: %" PRIu64 " messages were received, but %" PRIu64
				" were sent",
				endpoint->received_count, limit);
	if (ret == 0 && endpoint->config.verify)
		ret = verify_check_batch(endpoint, first, limit);
	return ret < 0 ? ret
		       : channel_send(endpoint->channel, MESSAGE_SYNC, &endpoint->received_count,
				      1);
}

static int listener_handle_request(struct session *session, const struct message *request)
{
	struct test_endpoint *endpoint = session->endpoint;

	if (request->type == MESSAGE_LANES)
		return listener_handle_lanes(session, request->words[0]);
	if (request->type == MESSAGE_CONFIG && !endpoint)
		return listener_handle_config(session, request->words);
	if (request->type == MESSAGE_QPNS && endpoint)
		return listener_handle_qpns(session, request->words);
	if (request->type == MESSAGE_KEYS && endpoint && !endpoint_is_prepared(endpoint))
		return listener_handle_keys(endpoint, request->words);
	if (request->type == MESSAGE_SYNC && endpoint_is_prepared(endpoint))
		return listener_handle_sync(endpoint, request->words[0], request->words[1]);
	if (request->type == MESSAGE_FILL && endpoint_is_prepared(endpoint)) {
		verify_fill_batch(endpoint, request->words[0]);
	} else if (request->type == MESSAGE_END) {
		session->endpoint = nullptr;
		endpoint_destroy(endpoint);
	} else {
		return set_error(EPROTO, "%s sent a request of type %" PRIu64 " out of sequence",
				 session->channel.peer_name.text, request->type);
	}
	return channel_send(&session->channel, request->type, nullptr, 0);
}

static int listener_run_lane(struct worker *worker)
{
	struct session *session = worker->context;
	struct channel *channel = &session->channel;
	int ret = 0;

	while (ret == 0) {
		struct message request;

		if (endpoint_is_prepared(session->endpoint))
			while (likely(ret == 0) && !channel->has_message)
				ret = listener_poll_data(session->endpoint);
		if (ret == 0)
			ret = channel_receive(channel);
		request = channel->rx_message;
		if (ret < 0 || request.type == MESSAGE_CLOSE)
			break;
		ret = listener_handle_request(session, &request);
	}
	if (ret < 0)
		worker_pool_set_error(worker->pool, ret);
	channel_send_close(channel, worker_pool_get_error(worker->pool));
	session_destroy(worker);
	return ret;
}

int listener_serve(struct worker_pool *pool, const struct test_config *config, uint16_t port)
{
	int ret = listener_add_lane(pool, &port, 0);

	return ret < 0 ? ret : worker_pool_announce_address(pool, port);
}
