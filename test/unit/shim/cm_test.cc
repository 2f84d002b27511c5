// SPDX-License-Identifier: BSD-3-Clause
// librdmacm: errnos, event parameters, and peer termination.
#include <csignal>
#include <utility>

#include <rdma/rsocket.h>

#include "cm_fixture.h"

namespace
{

// Reason codes of a REJ message.
constexpr int kNoListener = 8;
constexpr int kConsumerReject = 28;

ibv_qp_state QueryQpState(ibv_qp *qp)
{
	ibv_qp_attr attr;
	ibv_qp_init_attr init;

	EXPECT_EQ(ibv_query_qp(qp, &attr, IBV_QP_STATE, &init), 0);
	return attr.qp_state;
}

struct Cm : testing::Test {
	~Cm() override
	{
		for (rdma_cm_id *id : { client, server, listener }) {
			if (id)
				rdma_destroy_ep(id);
		}
		rdma_destroy_event_channel(active);
		rdma_destroy_event_channel(passive);
	}

	CmEvent WaitForRequest()
	{
		CmEvent event = ExpectCmEvent(passive, RDMA_CM_EVENT_CONNECT_REQUEST);

		server = event.id;
		AddQp(server);
		return event;
	}

	// Returns the pid of a child that has connected, and that runs `on_signal` on SIGUSR1.
	pid_t ConnectChild(const std::function<void()> &on_signal)
	{
		const pid_t child = ForkChild([&] {
			sigset_t signals;
			int signal = 0;

			sigemptyset(&signals);
			sigaddset(&signals, SIGUSR1);
			sigprocmask(SIG_BLOCK, &signals, nullptr);
			EXPECT_EQ(rdma_connect(CreateResolvedId(nullptr, port), nullptr), 0);
			sigwait(&signals, &signal);
			on_signal();
		});

		WaitForRequest();
		EXPECT_EQ(rdma_accept(server, nullptr), 0);
		ExpectCmEvent(passive, RDMA_CM_EVENT_ESTABLISHED);
		return child;
	}

	rdma_event_channel *active = rdma_create_event_channel();
	rdma_event_channel *passive = rdma_create_event_channel();
	rdma_cm_id *listener = CreateListener(passive);
	__be16 port = rdma_get_src_port(listener);
	rdma_cm_id *client = nullptr;
	rdma_cm_id *server = nullptr;
};

TEST_F(Cm, InvalidCallsSetErrno)
{
	ibv_qp_init_attr attr = MakeQpAttr(nullptr);
	rdma_cm_event *event = nullptr;
	rdma_cm_id *unused_id = nullptr;
	LoopbackAddress foreign(0);
	int option = 0;

	client = CreateId(active);
	inet_pton(AF_INET, "192.0.2.1", &foreign.sin_addr);
	EXPECT_EQ(GetErrno(rdma_bind_addr(client, foreign.Get())), EADDRNOTAVAIL);
	EXPECT_EQ(GetErrno(rdma_bind_addr(client, LoopbackAddress(port).Get())), EADDRINUSE);
	EXPECT_EQ(GetErrno(rdma_bind_addr(listener, LoopbackAddress(0).Get())), EINVAL);
	EXPECT_EQ(GetErrno(rdma_resolve_route(client, 1)), EINVAL);
	EXPECT_EQ(GetErrno(rdma_create_qp(client, nullptr, &attr)), EINVAL);
	EXPECT_EQ(GetErrno(rdma_connect(client, nullptr)), EINVAL);
	EXPECT_EQ(GetErrno(rdma_accept(listener, nullptr)), EINVAL);
	EXPECT_EQ(GetErrno(rdma_reject(listener, nullptr, 0)), EINVAL);
	EXPECT_EQ(GetErrno(rdma_disconnect(client)), EINVAL);
	EXPECT_EQ(GetErrno(rdma_get_request(listener, &unused_id)), EINVAL);
	EXPECT_EQ(GetErrno(rdma_join_multicast(listener, foreign.Get(), nullptr)), EINVAL);
	EXPECT_EQ(GetErrno(rdma_leave_multicast(listener, foreign.Get())), EADDRNOTAVAIL);
	EXPECT_EQ(GetErrno(rdma_set_option(client, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &option,
					   sizeof(option))),
		  EINVAL);
	EXPECT_EQ(GetErrno(rdma_create_id(active, &unused_id, nullptr, RDMA_PS_IPOIB)), EOPNOTSUPP);
	EXPECT_EQ(GetErrno(rsocket(AF_INET, SOCK_STREAM, 0)), EOPNOTSUPP);
	fcntl(active->fd, F_SETFL, O_NONBLOCK);
	EXPECT_EQ(GetErrno(rdma_get_cm_event(active, &event)), EAGAIN);

	ASSERT_EQ(rdma_resolve_addr(client, nullptr, foreign.Get(), 1), 0);
	EXPECT_EQ(ExpectCmEvent(active, RDMA_CM_EVENT_ADDR_ERROR).status, -ENETUNREACH);
}

TEST_F(Cm, BothSidesReceiveParametersAndDisconnectEvents)
{
	const std::string too_long(57, 'x');
	rdma_conn_param param = { too_long.data(), 57, 2, 3, 0, 10, 7 };

	listener->context = this;
	client = CreateResolvedId(active, port);
	EXPECT_EQ(GetErrno(rdma_connect(client, &param)), EINVAL);
	param.private_data_len = 2;
	ASSERT_EQ(rdma_connect(client, &param), 0);
	const CmEvent request = WaitForRequest();
	EXPECT_EQ(request.listen_id, listener);
	EXPECT_EQ(request.data, "xx");
	EXPECT_EQ(request.param.conn.responder_resources, 3);
	EXPECT_EQ(request.param.conn.initiator_depth, 2);
	EXPECT_EQ(request.param.conn.retry_count, 7);
	EXPECT_EQ(server->context, this);
	EXPECT_EQ(rdma_get_dst_port(server), rdma_get_src_port(client));

	param = { "yes", 3, 3, 2 };
	ASSERT_EQ(rdma_accept(server, &param), 0);
	EXPECT_EQ(ExpectCmEvent(active, RDMA_CM_EVENT_ESTABLISHED).data, "yes");
	ExpectCmEvent(passive, RDMA_CM_EVENT_ESTABLISHED);
	EXPECT_EQ(client->qp->state, IBV_QPS_RTS);
	EXPECT_EQ(GetErrno(rdma_notify(server, IBV_EVENT_COMM_EST)), EISCONN);

	ASSERT_EQ(rdma_disconnect(client), 0);
	EXPECT_EQ(ExpectCmEvent(passive, RDMA_CM_EVENT_DISCONNECTED).status, 0);
	EXPECT_EQ(QueryQpState(server->qp), IBV_QPS_RTS);
	EXPECT_EQ(rdma_disconnect(server), 0);
	EXPECT_EQ(QueryQpState(server->qp), IBV_QPS_ERR);
	EXPECT_EQ(ExpectCmEvent(active, RDMA_CM_EVENT_DISCONNECTED).status, 0);
	ExpectCmEvent(passive, RDMA_CM_EVENT_TIMEWAIT_EXIT);
	ExpectCmEvent(active, RDMA_CM_EVENT_TIMEWAIT_EXIT);
}

TEST_F(Cm, AnIpv6OnlyListenerLeavesThePortToIpv4)
{
	sockaddr_in6 any6 = { AF_INET6 };
	int on = 1;

	client = CreateId(passive);
	server = CreateId(passive);
	ASSERT_EQ(rdma_listen(server, 1), 0);
	any6.sin6_port = rdma_get_src_port(server);
	EXPECT_EQ(GetErrno(rdma_bind_addr(client, reinterpret_cast<sockaddr *>(&any6))),
		  EADDRINUSE);
	ASSERT_EQ(rdma_set_option(client, RDMA_OPTION_ID, RDMA_OPTION_ID_AFONLY, &on, sizeof(on)),
		  0);
	EXPECT_EQ(rdma_bind_addr(client, reinterpret_cast<sockaddr *>(&any6)), 0);
}

TEST_F(Cm, RejectionsCarryTheirReason)
{
	client = CreateResolvedId(active, port);
	ASSERT_EQ(rdma_connect(client, nullptr), 0);
	WaitForRequest();
	ASSERT_EQ(rdma_reject(server, "no", 2), 0);
	const CmEvent rejection = ExpectCmEvent(active, RDMA_CM_EVENT_REJECTED);
	EXPECT_EQ(rejection.status, kConsumerReject);
	EXPECT_EQ(rejection.data, "no");

	rdma_destroy_id(std::exchange(listener, nullptr));
	listener = CreateResolvedId(nullptr, port);
	EXPECT_EQ(GetErrno(rdma_connect(listener, nullptr)), ECONNREFUSED);
	EXPECT_EQ(listener->event->status, kNoListener);
}

TEST_F(Cm, ASecondConnectionWaitsForAListenerThatIsReopening)
{
	client = CreateResolvedId(active, port);
	ASSERT_EQ(rdma_connect(client, nullptr), 0);
	rdma_destroy_ep(ExpectCmEvent(passive, RDMA_CM_EVENT_CONNECT_REQUEST).id);
	rdma_destroy_ep(client);
	rdma_destroy_id(listener);

	client = CreateResolvedId(active, port);
	ASSERT_EQ(rdma_connect(client, nullptr), 0);
	EXPECT_FALSE(WaitUntilReadable(active->fd, 10));
	listener = CreateListener(passive, port);
	WaitForRequest();
}

TEST_F(Cm, AQueuedRequestMigratesWithItsListener)
{
	client = CreateResolvedId(active, port);
	ASSERT_EQ(rdma_connect(client, nullptr), 0);
	ASSERT_TRUE(WaitUntilReadable(passive->fd));
	ASSERT_EQ(rdma_migrate_id(listener, active), 0);
	EXPECT_FALSE(WaitUntilReadable(passive->fd, 0));
	server = ExpectCmEvent(active, RDMA_CM_EVENT_CONNECT_REQUEST).id;
	EXPECT_EQ(server->channel, active);
}

TEST_F(Cm, ThreadsConnectConcurrently)
{
	const int round_count = 50;
	const auto run_client = [&] {
		for (int i = 0; i < round_count; i++) {
			rdma_cm_id *id = CreateResolvedId(nullptr, port);

			EXPECT_EQ(rdma_connect(id, nullptr), 0);
			EXPECT_EQ(rdma_disconnect(id), 0);
			rdma_destroy_ep(id);
		}
	};

	ASSERT_EQ(rdma_migrate_id(listener, nullptr), 0);
	std::thread first(run_client);
	std::thread second(run_client);
	for (int i = 0; i < 2 * round_count; i++) {
		rdma_cm_id *id = nullptr;

		ASSERT_EQ(rdma_get_request(listener, &id), 0);
		AddQp(id);
		EXPECT_EQ(rdma_accept(id, nullptr), 0);
		EXPECT_EQ(rdma_disconnect(id), 0);
		rdma_destroy_ep(id);
	}
	first.join();
	second.join();
}

using ForkedPeer = Cm;

TEST_F(ForkedPeer, KilledFailsRequestsAndDisconnects)
{
	const pid_t child = ConnectChild([] {});
	const WordBuffer memory(server->pd);

	ASSERT_EQ(memory.PostReceive(server->qp), 0);
	// The child posts no receive, so this SEND is outstanding when the child is killed.
	ASSERT_EQ(memory.PostSend(server->qp), 0);
	kill(child, SIGKILL);
	WaitForExit(child);
	const auto exit_time = std::chrono::steady_clock::now();
	ExpectCmEvent(passive, RDMA_CM_EVENT_DISCONNECTED);
	EXPECT_NE(WaitForCompletion(server->send_cq).status, IBV_WC_SUCCESS);
	EXPECT_EQ(WaitForCompletion(server->recv_cq).status, IBV_WC_WR_FLUSH_ERR);
	EXPECT_LT(std::chrono::steady_clock::now() - exit_time, 1s)
		<< "the limit in docs/connections.md";
	ibv_dereg_mr(memory.mr);
}

TEST_F(ForkedPeer, KilledWhileIdleDisconnects)
{
	const pid_t child = ConnectChild([] {});

	kill(child, SIGKILL);
	WaitForExit(child);
	EXPECT_TRUE(WaitUntilReadable(passive->fd, 1000)) << "the limit in docs/connections.md";
	ExpectCmEvent(passive, RDMA_CM_EVENT_DISCONNECTED);
}

TEST_F(ForkedPeer, ThatExitsDisconnects)
{
	const pid_t child = ConnectChild([] { exit(0); });

	kill(child, SIGUSR1);
	ExpectCmEvent(passive, RDMA_CM_EVENT_DISCONNECTED);
	EXPECT_EQ(WaitForExit(child), 0);
}

} // namespace
