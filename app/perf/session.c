/* SPDX-License-Identifier: BSD-3-Clause */
#include "session.h"

#include <endian.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

constexpr uint64_t PRIVATE_DATA_MAGIC = 0x3166726570636972;
constexpr uint32_t SIDE_CHANNEL_INDEX = UINT32_MAX;

constexpr uint16_t DEFAULT_PORT = 18515;
/* 4.096 us * 2^18, about 1 s per retry, so that --timeout detects a dead peer first. */
constexpr uint8_t ACK_TIMEOUT = 18;

/* The private data of every connect request and accept. All fields are little-endian. */
struct private_data {
	uint64_t magic;
	uint64_t token;
	uint64_t probe_addr;
	uint32_t probe_key;
	uint32_t qp_index;
};

static void session_init_conn_param(const struct session *session, const struct test_qp *test_qp,
				    struct private_data *private_data,
				    struct rdmanic_conn_param *param)
{
	const struct rdmanic_limits *limits = &rdmanic_dev_info(session->worker->pool->dev)->limits;

	*private_data = (struct private_data){
		.magic = htole64(PRIVATE_DATA_MAGIC + TEST_CONFIG_WORDS),
		.token = htole64(session->token),
		.probe_addr = htole64(session->channel.probe.sge.addr),
		.probe_key = htole32(session->channel.probe.sge.lkey),
		.qp_index = htole32(test_qp ? (uint32_t)(test_qp - session->endpoint->qps)
					    : SIDE_CHANNEL_INDEX),
	};
	rdmanic_conn_param_init(param);
	param->data = private_data;
	param->data_len = sizeof(*private_data);
	param->ack_timeout = ACK_TIMEOUT;
	param->initiator_depth = 1;
	if (test_qp && endpoint_is_rd_atomic(session->endpoint))
		param->initiator_depth = RTE_MIN(limits->read_depth, (uint32_t)UINT8_MAX);
	param->responder_resources = param->initiator_depth;
}

static bool session_parse_private_data(const struct rdmanic_conn_info *info,
				       struct private_data *private_data)
{
	if (info->peer_param.data_len < sizeof(*private_data))
		return false;
	memcpy(private_data, info->peer_param.data, sizeof(*private_data));
	return le64toh(private_data->magic) == PRIVATE_DATA_MAGIC + TEST_CONFIG_WORDS;
}

static void channel_set_peer(struct channel *channel, const struct sockaddr_storage *peer,
			     const struct private_data *private_data)
{
	channel->peer = *peer;
	channel->peer_name = format_sockaddr(peer);
	channel->probe.remote.addr = le64toh(private_data->probe_addr);
	channel->probe.remote.rkey = le32toh(private_data->probe_key);
}

int session_connect(struct session *session, struct test_qp *test_qp,
		    const struct sockaddr_storage *peer)
{
	struct rdmanic_conn **conn = test_qp ? &test_qp->conn : &session->channel.conn;
	struct rdmanic_conn_param param;
	struct private_data private_data;
	int ret = rdmanic_conn_create(session->worker->lane, RDMANIC_PS_TCP, test_qp, conn);

	session_init_conn_param(session, test_qp, &private_data, &param);
	if (ret == 0)
		ret = rdmanic_connect(*conn, test_qp ? test_qp->qp : session->channel.qp,
				      (const struct sockaddr *)peer, &param);
	return propagate_rdmanic_error(ret);
}

/*
 * Returns the field in which to store the requested connection. Returns nullptr if the request is
 * from another client, or if its QP does not exist or is already connected.
 */
static struct rdmanic_conn **session_find_conn_slot(struct session *session,
						    const struct private_data *private_data,
						    struct test_qp **test_qp)
{
	uint32_t index = le32toh(private_data->qp_index);

	if (session->token && session->token != le64toh(private_data->token))
		return nullptr;
	if (index == SIDE_CHANNEL_INDEX)
		return session->channel.conn ? nullptr : &session->channel.conn;
	if (!session->endpoint || index >= session->endpoint->total_qp_count)
		return nullptr;
	*test_qp = &session->endpoint->qps[index];
	return (*test_qp)->conn ? nullptr : &(*test_qp)->conn;
}

static int session_handle_connect_request(struct session *session, struct rdmanic_conn *conn,
					  const struct rdmanic_conn_info *info)
{
	struct rdmanic_conn **conn_slot = nullptr;
	struct rdmanic_conn_param param;
	struct private_data private_data;
	struct test_qp *test_qp = nullptr;

	if (session_parse_private_data(info, &private_data))
		conn_slot = session_find_conn_slot(session, &private_data, &test_qp);
	if (!conn_slot) {
		rdmanic_conn_destroy(conn);
		return 0;
	}
	*conn_slot = conn;
	if (!test_qp) {
		session->token = le64toh(private_data.token);
		channel_set_peer(&session->channel, &info->peer, &private_data);
	}
	rdmanic_conn_set_context(conn, test_qp);
	session_init_conn_param(session, test_qp, &private_data, &param);
	return propagate_rdmanic_error(
		rdmanic_accept(conn, test_qp ? test_qp->qp : session->channel.qp, &param));
}

static int session_establish_channel(struct session *session, const struct rdmanic_conn_info *info)
{
	struct private_data private_data;

	if (!session->listener) {
		if (!session_parse_private_data(info, &private_data))
			return set_error(EPROTO,
					 "the listener at %s is not this version of rdmanic-perf",
					 format_sockaddr(&info->peer).text);
		channel_set_peer(&session->channel, &info->peer, &private_data);
	}
	session->channel.connected = true;
	return 0;
}

static int session_handle_connection_loss(struct session *session,
					  const struct rdmanic_event *event,
					  const struct rdmanic_conn_info *info)
{
	struct channel *channel = &session->channel;

	if (event->type != RDMANIC_EVENT_DISCONNECTED) {
		if (info->error == ECONNRESET && !event->context)
			return set_error(
				EBUSY,
				"%s: the listener already has a client, or is not rdmanic-perf",
				info->message);
		return set_error(info->error, "%s", info->message);
	}
	if (!channel->connected || (event->context && session->endpoint->closing))
		return 0;
	channel->connected = event->context != nullptr;
	return set_error(ECONNRESET, "lost the peer at %s: %s", channel->peer_name.text,
			 info->message[0] ? info->message : "it disconnected");
}

static int session_handle_event(struct session *session, const struct rdmanic_event *event)
{
	struct rdmanic_conn_info info;

	if (event->type == RDMANIC_EVENT_DEVICE_REMOVED)
		return set_error(ENODEV, "the device was removed");
	if (event->type > RDMANIC_EVENT_DISCONNECTED)
		return 0; /* a fatal asynchronous event also fails a work request */
	rdmanic_conn_info(event->conn, &info);
	if (event->type == RDMANIC_EVENT_CONNECT_REQUEST)
		return session_handle_connect_request(session, event->conn, &info);
	if (event->type != RDMANIC_EVENT_ESTABLISHED)
		return session_handle_connection_loss(session, event, &info);
	if (!event->context)
		return session_establish_channel(session, &info);
	session->endpoint->established_count++;
	return 0;
}

static int session_poll_events(struct worker *worker)
{
	struct session *session = worker->context;
	struct rdmanic_event event;
	/* Before the events, because MESSAGE_FAILED gives the cause of a disconnect. */
	int ret = channel_check_peer(&session->channel);

	while (ret == 0 && rdmanic_event_burst(worker->lane, &event, 1))
		ret = session_handle_event(session, &event);
	return ret;
}

int session_create(struct worker *worker)
{
	struct session *session = calloc(1, sizeof(*session));

	if (!session)
		return set_error_no_memory("a connection");
	session->worker = worker;
	worker->context = session;
	worker->periodic_check = session_poll_events;
	return channel_open(&session->channel, worker);
}

void session_destroy(struct worker *worker)
{
	struct session *session = worker->context;

	if (!session)
		return;
	channel_close(&session->channel);
	endpoint_destroy(session->endpoint);
	if (session->listener)
		rdmanic_conn_destroy(session->listener);
	free(session);
	worker->context = nullptr;
	worker->periodic_check = nullptr;
}

unsigned int session_get_local_qpns(const struct session *session, uint64_t first,
				    uint64_t words[MESSAGE_WORDS])
{
	unsigned int count = 1;

	words[0] = first;
	for (uint64_t i = first; i < session->endpoint->config.qp_count && count < MESSAGE_WORDS;
	     i++)
		words[count++] = rdmanic_qp_number(session->endpoint->qps[i].qp);
	return count;
}

void session_set_remote_qpns(struct session *session, const uint64_t words[MESSAGE_WORDS])
{
	unsigned int count = 1;

	for (uint64_t i = words[0]; i < session->endpoint->config.qp_count && count < MESSAGE_WORDS;
	     i++)
		session->endpoint->qps[i].remote_qpn = (uint32_t)words[count++];
}

static void session_show_qp(const struct worker *worker, const struct rdmanic_qp *qp,
			    const char *type, const char *purpose)
{
	static const char *const states[] = {
		"reset", "init", "rtr", "rts", "sqd", "sqe", "error"
	};

	printf("lane %u  qp %#08x  %s  %-5s  %s\n", worker->index, rdmanic_qp_number(qp), type,
	       states[rdmanic_qp_state(qp)], purpose);
}

static void session_show_qps(struct worker *worker)
{
	const struct session *session = worker->context;
	const struct test_endpoint *endpoint = session->endpoint;

	session_show_qp(worker, session->channel.qp, "rc", "side channel");
	for (uint32_t i = 0; endpoint && i < endpoint->total_qp_count; i++)
		session_show_qp(worker, endpoint->qps[i].qp,
				test_config_get_choice(&endpoint->config, "qp"),
				i < endpoint->config.qp_count
					? test_config_get_choice(&endpoint->config, "op")
					: "idle");
}

const struct protocol session_protocol = {
	.default_port = DEFAULT_PORT,
	.serve = listener_serve,
	.connect = client_connect,
	.run = client_run,
	.disconnect = client_disconnect,
	.show_qps = session_show_qps,
};
