/* SPDX-License-Identifier: BSD-3-Clause */
/* Fuzzes IB CM MADs, against listeners and conns in every state. */
#include "bth.h"
#include "fuzz_target.h"
#include "gsi.h"
#include "mad.h"

constexpr uint32_t CONNS_MAX = 32;
constexpr uint16_t CM_PORT = 7471;

static struct rdmanic_conn *conns[CONNS_MAX];
static struct rdmanic_qp *qps[CONNS_MAX];
static uint32_t conn_count;

static uint32_t fuzz_add_conn(struct rdmanic_conn *conn, enum rdmanic_qp_type type)
{
	const struct rdmanic_qp_config config = { .type = type,
						  .pd = fuzz_target.pd,
						  .send_cq = fuzz_target.cq,
						  .recv_cq = fuzz_target.cq };

	conns[conn_count] = conn;
	REQUIRE(rdmanic_qp_create(fuzz_target.lane, &config, &qps[conn_count]) == 0);
	return conn_count++;
}

static void fuzz_listen_and_connect(enum rdmanic_port_space space, const struct flow *flow,
				    bool with_qp)
{
	enum rdmanic_qp_type type = space == RDMANIC_PS_TCP ? RDMANIC_QP_RC : RDMANIC_QP_UD;
	struct sockaddr_storage address;
	struct rdmanic_conn *conn;
	uint32_t index;

	ip_to_sockaddr(&flow->dst, CM_PORT, &address);
	REQUIRE(rdmanic_conn_create(fuzz_target.lane, space, nullptr, &conn) == 0);
	REQUIRE(rdmanic_bind(conn, (struct sockaddr *)&address, 0) == 0 &&
		rdmanic_listen(conn, 4) == 0);
	fuzz_add_conn(conn, type);
	ip_to_sockaddr(&flow->src, CM_PORT, &address);
	REQUIRE(rdmanic_conn_create(fuzz_target.lane, space, nullptr, &conn) == 0);
	index = fuzz_add_conn(conn, type);
	rdmanic_connect(conn, with_qp ? qps[index] : nullptr, (struct sockaddr *)&address,
			&(struct rdmanic_conn_param){ .qpn = 2 });
}

/* Responds to each event as `selector` says. The calls may fail. */
static void fuzz_handle_events(uint8_t selector)
{
	struct rdmanic_event event;

	while (rdmanic_event_burst(fuzz_target.lane, &event, 1)) {
		struct rdmanic_conn_info info;

		if (event.type > RDMANIC_EVENT_DISCONNECTED)
			continue;
		rdmanic_conn_info(event.conn, &info);
		REQUIRE(!canary_is_present(info.peer_param.data, info.peer_param.data_len) &&
			strlen(info.message) < 512);
		if (event.type == RDMANIC_EVENT_CONNECT_REQUEST && conn_count == CONNS_MAX) {
			rdmanic_conn_destroy(event.conn);
		} else if (event.type == RDMANIC_EVENT_CONNECT_REQUEST) {
			uint32_t index = fuzz_add_conn(event.conn, info.qp_type);

			if (selector % 4 == 1)
				rdmanic_reject(event.conn, "no", 2);
			else if (selector % 4)
				rdmanic_accept(event.conn, qps[index], nullptr);
		} else if (event.type == RDMANIC_EVENT_CONNECT_RESPONSE) {
			rdmanic_establish(event.conn);
		} else if (selector % 4 == 1) {
			rdmanic_disconnect(event.conn);
		}
	}
}

/* Builds a valid MAD, then mutates up to 15 of its bytes. */
static void fuzz_build_mad(struct input *input, const struct flow *flow, uint8_t *mad)
{
	uint8_t selector = input_read_byte(input);
	enum cm_message message = CM_REQ + selector % 16;
	uint8_t *ip_cm_header = mad + (message == CM_REQ ? REQ_DATA_OFFSET : SIDR_REQ_DATA_OFFSET);
	uint64_t target_id = mad_get(wire_last_mad, CM_SENDER_ID);

	memset(mad, 0, MAD_LEN);
	put_be32(mad, MAD_BASE_VERSION << 24 | MAD_CLASS_CM << 16 | MAD_CM_VERSION << 8 |
			      MAD_METHOD_SEND);
	mad_put(mad, MAD_ATTRIBUTE, message);
	mad_put(mad, MAD_TRANSACTION, mad_get(wire_last_mad, MAD_TRANSACTION));
	mad_put(mad, CM_SENDER_ID, message == CM_SIDR_REP ? target_id : selector / 16 + 1U);
	if (message == CM_REQ || message == CM_SIDR_REQ) {
		mad_put(mad, CM_SERVICE_ID,
			field_prep(SERVICE_ID_SPACE,
				   message == CM_REQ ? RDMANIC_PS_TCP : RDMANIC_PS_UDP) |
				CM_PORT);
		mad_put(ip_cm_header, IP_CM_IP_VERSION, ip_is_v4(&flow->dst) ? 4 : 6);
		memcpy(ip_cm_header + IP_CM_SOURCE_OFFSET, &flow->src, sizeof(flow->src));
		memcpy(ip_cm_header + IP_CM_DESTINATION_OFFSET, &flow->dst, sizeof(flow->dst));
	} else if (message != CM_SIDR_REP) {
		mad_put(mad, CM_RECEIVER_ID, target_id);
	}
	if (message == CM_REQ) {
		mad_put(mad, REQ_MTU, 1);
		memcpy(mad + REQ_SENDER_GID_OFFSET, &flow->src, sizeof(flow->src));
		memcpy(mad + REQ_RECEIVER_GID_OFFSET, &flow->dst, sizeof(flow->dst));
	}
	for (uint8_t changes = input_read_byte(input) % 16; changes; changes--) {
		uint8_t offset = input_read_byte(input);

		mad[offset] ^= input_read_byte(input);
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	uint8_t packet[BTH_LEN + DETH_LEN + MAD_LEN];
	uint8_t *mad = put_deth(put_bth(packet, bth_make_template(OPCODE_UD, GSI_QPN),
					OPCODE_SEND_ONLY, 0, 0, false),
				GSI_QKEY, GSI_QPN);
	struct input input = { data, size };
	uint8_t selector = input_read_byte(&input);
	const struct flow flow = wire_get_flow(selector & 1);

	fuzz_target_open(WIRE_SPEC);
	wire_announce_peer();
	fuzz_listen_and_connect(selector & 2 ? RDMANIC_PS_UDP : RDMANIC_PS_TCP, &flow,
				selector & 4);
	while (input.left) {
		selector = input_read_byte(&input);
		fuzz_target_poll(selector);
		fuzz_build_mad(&input, &flow, mad);
		wire_feed_packet(&flow, packet, sizeof(packet));
		fuzz_handle_events(selector >> 5);
	}
	while (conn_count--) {
		rdmanic_conn_destroy(conns[conn_count]);
		REQUIRE(rdmanic_qp_destroy(qps[conn_count]) == 0);
	}
	conn_count = 0;
	/* Lets the retransmission and timewait timers of the released conns expire. */
	for (int i = 0; i < 8; i++)
		fuzz_target_poll(31);
	return 0;
}
