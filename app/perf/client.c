/* SPDX-License-Identifier: BSD-3-Clause */
/* The client endpoint, which chooses the configuration and takes the measurements. */
#include <inttypes.h>
#include <netinet/in.h>
#include <unistd.h>

#include "clock.h"
#include "session.h"

constexpr uint32_t MAX_PENDING_CONNECTS = 64;
constexpr useconds_t CONNECT_RETRY_INTERVAL_US = 50000;

/* A refused connection is retried for this long, in case the listener is still starting. */
constexpr uint64_t CONNECT_RETRY_TIMEOUT_NS = NS_PER_S;

static int client_open_channel(struct worker *worker, const struct sockaddr_storage *peer,
			       uint64_t token)
{
	uint64_t deadline_ns = clock_get_ns() + worker->pool->timeout_ns;
	int ret = session_create(worker);
	struct session *session = worker->context;

	if (ret < 0)
		return ret;
	session->token = token;
	ret = session_connect(session, nullptr, peer);
	while (ret == 0 && !session->channel.connected) {
		ret = worker_poll(worker);
		if (ret == 0 && worker->now_ns > deadline_ns)
			ret = set_error(ETIMEDOUT, "no response from %s within --timeout %g s",
					format_sockaddr(peer).text,
					(double)worker->pool->timeout_ns / NS_PER_S);
	}
	return ret;
}

static int client_connect_first_lane(struct worker *worker, const struct sockaddr_storage *server)
{
	uint64_t deadline_ns = clock_get_ns() + CONNECT_RETRY_TIMEOUT_NS;
	uint64_t lane_count = worker->pool->lane_count;
	struct session *session;
	int ret;

	while ((ret = client_open_channel(worker, server, random_get_seed() | 1)) ==
	       -ECONNREFUSED) {
		if (clock_get_ns() > deadline_ns)
			return set_error(ECONNREFUSED, "%s; start rdmanic-perf --listen there",
					 error_get_message());
		session_destroy(worker);
		usleep(CONNECT_RETRY_INTERVAL_US);
	}
	session = worker->context;
	if (ret == 0)
		ret = channel_exchange(&session->channel, MESSAGE_LANES, &lane_count, 1);
	for (unsigned int i = 0; ret == 0 && i < lane_count; i++)
		session->ports[i] = (uint16_t)session->channel.rx_message.words[i];
	return ret;
}

int client_connect(struct worker *worker, const struct sockaddr_storage *server)
{
	const struct session *first = worker->pool->workers[0]->context;
	struct sockaddr_storage peer = *server;

	if (worker->index == 0)
		return client_connect_first_lane(worker, server);
	((struct sockaddr_in *)&peer)->sin_port = htons(first->ports[worker->index]);
	return client_open_channel(worker, &peer, first->token);
}

void client_disconnect(struct worker *worker)
{
	struct session *session = worker->context;

	if (session)
		channel_send_close(&session->channel, worker_pool_get_error(worker->pool));
	session_destroy(worker);
}

static int client_connect_qps(struct session *session)
{
	struct test_endpoint *endpoint = session->endpoint;
	uint32_t started_count = 0;
	int ret = 0;

	while (ret == 0 && endpoint->established_count < endpoint->total_qp_count) {
		if (started_count < endpoint->total_qp_count &&
		    started_count - endpoint->established_count < MAX_PENDING_CONNECTS)
			ret = session_connect(session, &endpoint->qps[started_count++],
					      &session->channel.peer);
		else
			ret = worker_poll(session->worker);
	}
	return ret;
}

static int client_exchange_qpns(struct session *session)
{
	uint64_t words[MESSAGE_WORDS];
	int ret = 0;

	for (uint64_t i = 0; ret == 0 && i < session->endpoint->config.qp_count;
	     i += MESSAGE_WORDS - 1) {
		ret = channel_exchange(&session->channel, MESSAGE_QPNS, words,
				       session_get_local_qpns(session, i, words));
		if (ret == 0)
			session_set_remote_qpns(session, session->channel.rx_message.words);
	}
	return ret;
}

static int client_set_up_run(struct session *session, const struct test_config *config)
{
	struct channel *channel = &session->channel;
	uint64_t addr_and_key[2];
	int ret = endpoint_create(&session->endpoint, channel, config, true);

	if (ret == 0)
		ret = channel_exchange(channel, MESSAGE_CONFIG, config, TEST_CONFIG_WORDS);
	if (ret == 0)
		ret = session->endpoint->ah ? client_exchange_qpns(session)
					    : client_connect_qps(session);
	if (ret == 0)
		ret = endpoint_prepare_buffers(session->endpoint, addr_and_key);
	if (ret == 0)
		ret = channel_exchange(channel, MESSAGE_KEYS, addr_and_key, 2);
	if (ret == 0)
		endpoint_set_target(session->endpoint, channel->rx_message.words);
	return ret;
}

/*
 * Runs one verify batch, or without --verify the whole period. On return, the listener has received
 * every message that was not lost, and has checked it if --verify is set.
 */
static int client_run_batch(struct test_endpoint *endpoint)
{
	const struct test_config *config = &endpoint->config;
	uint64_t batch_range[2] = { endpoint->next_message };
	uint64_t limit =
		config->verify ? endpoint->next_message + endpoint->slot_count : UINT64_MAX;
	int ret = 0;

	if (config->verify) {
		verify_fill_batch(endpoint, endpoint->next_message);
		if (endpoint->sink.memory)
			ret = channel_exchange(endpoint->channel, MESSAGE_FILL, batch_range, 1);
	}
	if (ret < 0)
		return ret;
	if (config->mode == MODE_BW)
		ret = bandwidth_run_client(endpoint, limit);
	else
		ret = config->rate ? latency_run_open_loop(endpoint, limit)
				   : latency_run_closed_loop(endpoint, limit);
	batch_range[1] = endpoint->next_message;
	if (ret == 0)
		ret = channel_exchange(endpoint->channel, MESSAGE_SYNC, batch_range, 2);
	if (ret == 0 && config->verify)
		ret = verify_check_batch(endpoint, batch_range[0], batch_range[1]);
	return ret;
}

static int client_run_period(void *arg)
{
	struct test_endpoint *endpoint = arg;
	struct run_stats *stats = &endpoint->worker->stats;
	const uint64_t first = endpoint->next_message;
	int ret;

	do {
		ret = client_run_batch(endpoint);
		endpoint->worker->now_ns = clock_get_ns();
	} while (ret == 0 && !worker_deadline_passed(endpoint->worker));
	if (ret == 0 && !endpoint->reliable && !endpoint->echoed) {
		uint64_t delivered =
			endpoint->channel->rx_message.words[0] - endpoint->received_count;

		stats->lost_count = endpoint->next_message - first -
				    RTE_MIN(delivered, endpoint->next_message - first);
		endpoint->received_count += delivered;
	}
	stats->message_count = endpoint->next_message - first - stats->lost_count;
	return ret;
}

int client_run(struct worker *worker, const struct test_config *config)
{
	struct session *session = worker->context;
	int ret = client_set_up_run(session, config);

	if (ret == 0)
		ret = worker_run_measurement(worker, client_run_period, session->endpoint);
	if (ret < 0)
		return ret;
	session->endpoint->closing = true;
	ret = channel_exchange(&session->channel, MESSAGE_END, nullptr, 0);
	endpoint_destroy(session->endpoint);
	session->endpoint = nullptr;
	return ret;
}
