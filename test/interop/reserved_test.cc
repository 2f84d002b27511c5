// SPDX-License-Identifier: BSD-3-Clause
// The reserved space of the public structures is ignored in inputs and zeroed in outputs.
#include <gmock/gmock.h>
#include <malloc.h>
#include <rdmanic_monitor.h>
#include <rdmanic_nvmet.h>
#include <rdmanic_roce.h>
#include <unistd.h>

#include <cstring>
#include <string>
#include <vector>

namespace
{

constexpr uint8_t kPoison = 0xa5;
constexpr uint64_t kWaitTimeoutNs = 1'000'000;

template <typename T> void Poison(T &object)
{
	memset(&object, kPoison, sizeof(object));
}

template <typename T, typename Member>
std::vector<uint8_t> GetBytesAfter(const T &object, const Member &last_member)
{
	return { reinterpret_cast<const uint8_t *>(&last_member + 1),
		 reinterpret_cast<const uint8_t *>(&object + 1) };
}

#define EXPECT_ZERO_AFTER(object, last_member)                                                     \
	EXPECT_THAT(GetBytesAfter(object, (object).last_member), testing::Each(0))
#define ASSERT_SUCCESS(call) ASSERT_EQ(call, 0) << rdmanic_error()

// Connects a QP to another, from poisoned input structures that are filled field by field.
class ReservedSpace : public testing::Test
{
protected:
	void SetUp() override
	{
		const std::string spec = "local=reserved" + std::to_string(getpid());
		rdmanic_conn_param param;
		struct rdmanic_qp_config config;
		rdmanic_qp *responder;
		rdmanic_conn *listener;
		struct rdmanic_conn_info info;

		mallopt(M_PERTURB, kPoison); // malloc() then returns non-zero bytes
		ASSERT_SUCCESS(rdmanic_dev_open(spec.c_str(), &dev));
		ASSERT_SUCCESS(rdmanic_lane_open(dev, &lane));
		ASSERT_SUCCESS(rdmanic_pd_alloc(dev, &pd));
		ASSERT_SUCCESS(rdmanic_cq_create(lane, 4, nullptr, &cq));
		Poison(config);
		config.type = RDMANIC_QP_RC;
		config.pd = pd;
		config.send_cq = config.recv_cq = cq;
		config.srq = nullptr;
		config.send_depth = config.recv_depth = config.send_sge = config.recv_sge = 1;
		config.inline_bytes = config.tso_header_bytes = 0;
		config.signal_all = true;
		config.block_multicast_loopback = false;
		ASSERT_SUCCESS(rdmanic_qp_create(lane, &config, &qp));
		ASSERT_SUCCESS(rdmanic_qp_create(lane, &config, &responder));

		ASSERT_SUCCESS(rdmanic_addr_parse("127.0.0.1", 7471, &info.local));
		const auto *address = reinterpret_cast<const sockaddr *>(&info.local);
		ASSERT_SUCCESS(rdmanic_conn_create(lane, RDMANIC_PS_TCP, nullptr, &listener));
		ASSERT_SUCCESS(rdmanic_bind(listener, address, 0));
		ASSERT_SUCCESS(rdmanic_listen(listener, 0));
		ASSERT_SUCCESS(rdmanic_conn_create(lane, RDMANIC_PS_TCP, nullptr, &conn));
		Poison(param);
		param.data = nullptr;
		param.qpn = param.data_len = param.ack_timeout = param.tos = 0;
		param.initiator_depth = param.responder_resources = 1;
		param.retry_count = param.rnr_retry_count = 7;
		param.await_listener = param.keep_qp = param.srq = false;
		ASSERT_SUCCESS(rdmanic_connect(conn, qp, address, &param));
		WaitForEvent();
		ASSERT_EQ(event.type, RDMANIC_EVENT_CONNECT_REQUEST);
		ASSERT_SUCCESS(rdmanic_accept(event.conn, responder, &param));
		WaitForEvent();
		ASSERT_EQ(event.type, RDMANIC_EVENT_ESTABLISHED);
	}

	void TearDown() override
	{
		rdmanic_dev_close(dev);
	}

	void WaitForEvent()
	{
		Poison(event);
		while (!rdmanic_event_burst(lane, &event, 1))
			rdmanic_lane_wait(lane, kWaitTimeoutNs);
	}

	rdmanic_dev *dev = nullptr;
	rdmanic_lane *lane = nullptr;
	rdmanic_pd *pd = nullptr;
	rdmanic_cq *cq = nullptr;
	rdmanic_qp *qp = nullptr;
	rdmanic_conn *conn = nullptr;
	rdmanic_event event{};
};

TEST_F(ReservedSpace, IsZeroInDeviceDescriptions)
{
	rdmanic_monitor *monitor;
	rdmanic_lane_card cards[2];
	rdmanic_port_info port;

	EXPECT_ZERO_AFTER(rdmanic_dev_info(dev)->limits, reject_data);
	Poison(port);
	rdmanic_port_query(dev, &port);
	EXPECT_ZERO_AFTER(port, capabilities);
	Poison(cards);
	rdmanic_dev_card(dev, &cards[0]);
	ASSERT_SUCCESS(rdmanic_monitor_open(rdmanic_dev_info(dev)->name, &monitor));
	EXPECT_EQ(rdmanic_monitor_lanes(monitor, &cards[1], 1), 1U);
	rdmanic_monitor_close(monitor);
	for (const rdmanic_lane_card &card : cards)
		EXPECT_ZERO_AFTER(card, port.capabilities);
}

TEST_F(ReservedSpace, IsZeroInConnectionOutputs)
{
	rdmanic_conn_param param;
	struct rdmanic_conn_info info;
	rdmanic_ah_attr ah;

	EXPECT_ZERO_AFTER(event, context);
	Poison(param);
	rdmanic_conn_param_init(&param);
	EXPECT_ZERO_AFTER(param, srq);
	Poison(info);
	rdmanic_conn_info(conn, &info);
	EXPECT_ZERO_AFTER(info, message);
	EXPECT_ZERO_AFTER(info.peer_param, srq);
	Poison(ah);
	ASSERT_SUCCESS(
		rdmanic_ah_attr_from_addr(dev, reinterpret_cast<sockaddr *>(&info.peer), &ah));
	EXPECT_ZERO_AFTER(ah, traffic_class);
}

TEST_F(ReservedSpace, IsZeroInQpAttributes)
{
	rdmanic_roce_qp_attr attrs[2];
	struct rdmanic_qp_config config;
	uint32_t mask;

	Poison(config);
	rdmanic_qp_config(qp, &config);
	EXPECT_ZERO_AFTER(config, block_multicast_loopback);
	Poison(attrs);
	ASSERT_SUCCESS(rdmanic_roce_qp_query(qp, &attrs[0]));
	ASSERT_SUCCESS(rdmanic_conn_qp_attr(conn, RDMANIC_QP_RTR, &attrs[1], &mask));
	for (const rdmanic_roce_qp_attr &attr : attrs) {
		EXPECT_ZERO_AFTER(attr, min_rnr_timer);
		EXPECT_ZERO_AFTER(attr.base, draining);
		EXPECT_ZERO_AFTER(attr.ah, traffic_class);
	}
}

TEST_F(ReservedSpace, IsIgnoredAndThenZeroedInSrqAndMrAttributes)
{
	rdmanic_srq_attr srq_attr;
	rdmanic_mr_attr mr_attr;
	rdmanic_rq *srq;
	rdmanic_mr *mr;

	Poison(srq_attr);
	srq_attr.pd = pd;
	srq_attr.depth = srq_attr.sge = srq_attr.limit = 1;
	ASSERT_SUCCESS(rdmanic_srq_create(lane, &srq_attr, &srq));
	rdmanic_srq_query(srq, &srq_attr);
	EXPECT_ZERO_AFTER(srq_attr, context);
	Poison(mr_attr);
	mr_attr.pd = pd;
	mr_attr.addr = &event;
	mr_attr.length = sizeof(event);
	mr_attr.iova = mr_attr.access = 0;
	ASSERT_SUCCESS(rdmanic_mr_create(&mr_attr, &mr));
	rdmanic_mr_query(mr, &mr_attr);
	EXPECT_ZERO_AFTER(mr_attr, access);
}

TEST_F(ReservedSpace, IsZeroInCompletionAndPiError)
{
	const rdmanic_pi pi = { .type = 1,
				.in_memory = RDMANIC_PI_INTERLEAVED,
				.block_bytes = 512 };
	uint8_t block[512 + RDMANIC_PI_TUPLE_BYTES];
	const iovec fragment = { block, sizeof(block) };
	rdmanic_pi_error error;
	rdmanic_wr wrs[2];
	rdmanic_mr *mr;

	Poison(block); // its tuple is invalid
	ASSERT_SUCCESS(rdmanic_mr_alloc_pi(pd, 1, 1, &mr));
	ASSERT_SUCCESS(rdmanic_mr_map_pi(mr, &fragment, 1, &pi));
	Poison(wrs);
	wrs[0].op = RDMANIC_OP_REG_MR;
	wrs[0].reg.addr = wrs[0].reg.access = 0;
	wrs[0].reg.key = rdmanic_key_next(rdmanic_mr_key(mr));
	wrs[1].op = RDMANIC_OP_SEND;
	wrs[1].sge = { 0, 512, wrs[0].reg.key };
	for (rdmanic_wr &wr : wrs) {
		rdmanic_wc wc;

		wr.sg_count = wr.flags = 0;
		ASSERT_EQ(rdmanic_send_burst(qp, &wr, 1), 1);
		Poison(wc);
		while (!rdmanic_cq_burst(cq, &wc, 1))
			rdmanic_lane_wait(lane, kWaitTimeoutNs);
		EXPECT_EQ(wc.status, &wr == wrs ? RDMANIC_WC_OK : RDMANIC_WC_LOCAL_PROTECTION);
		EXPECT_ZERO_AFTER(wc, flags);
	}
	Poison(error);
	ASSERT_TRUE(rdmanic_mr_pi_error(mr, &error));
	EXPECT_ZERO_AFTER(error, block);
}

TEST_F(ReservedSpace, IsZeroInControllerCounts)
{
	alignas(rdmanic_nvmet_census) uint8_t storage[sizeof(rdmanic_nvmet_census)];
	const rdmanic_nvmet_config config = {};
	rdmanic_nvmet *target;

	ASSERT_EQ(rdmanic_nvmet_create(dev, &config, &target), 0) << rdmanic_nvmet_error();
	Poison(storage);
	const auto *counts = new (storage) auto(rdmanic_nvmet_controllers(target));
	EXPECT_ZERO_AFTER(*counts, now);
	EXPECT_EQ(rdmanic_nvmet_destroy(target), 0);
}

} // namespace
