// SPDX-License-Identifier: BSD-3-Clause
// Deferred posts and thread cancellation between two processes. shim-links.sh runs it under
// `rdmanic run`, with $CLIENT_DEV, $SERVER_DEV and $SERVER_ADDRESS.
#include <sys/syscall.h>

#include <csignal>

#include <rdmanic_roce.h>

#include "unit/shim/cm_fixture.h"

namespace
{

constexpr uint64_t kPayload = 0x1122334455667788;
constexpr int kQueueDepth = 64;

// For child processes, some of which end without reporting Google Test's failures.
#define REQUIRE(condition)                                                                         \
	do {                                                                                       \
		if (!(condition)) {                                                                \
			pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, nullptr);                   \
			fprintf(stderr, "line %d: %s: %m\n", __LINE__, #condition);                \
			abort();                                                                   \
		}                                                                                  \
	} while (0)

rdma_cm_id *CreateEndpoint(int flags, uint16_t port)
{
	const rdma_addrinfo hints = { .ai_flags = flags, .ai_port_space = RDMA_PS_TCP };
	ibv_qp_init_attr attr = { .cap = { kQueueDepth, kQueueDepth, 1, 1, 8 }, .sq_sig_all = 1 };
	rdma_addrinfo *info = nullptr;
	rdma_cm_id *id = nullptr;

	REQUIRE(!rdma_getaddrinfo(getenv("SERVER_ADDRESS"), std::to_string(port).c_str(), &hints,
				  &info));
	REQUIRE(!rdma_create_ep(&id, info, nullptr, &attr));
	rdma_freeaddrinfo(info);
	return id;
}

ibv_wc PollCompletion(ibv_cq *cq)
{
	ibv_wc wc = { 0, IBV_WC_GENERAL_ERR };

	WaitUntil([&] { return ibv_poll_cq(cq, 1, &wc) != 0; });
	return wc;
}

// Runs `body` with a cancellation request pending. Returns whether it ran to its endpoint.
bool RunWithCancelPending(const std::function<void()> &body)
{
	bool is_complete = false;

	std::thread([&] {
		pthread_cancel(pthread_self());
		body();
		is_complete = true;
	}).join();
	return is_complete;
}

// A server process that expects one SEND of kPayload, and a client process's end of the connection.
struct TwoProcesses : testing::Test {
	TwoProcesses()
	{
		static uint16_t next_port = 7400;
		std::array<int, 2> ready = {};
		char byte = 0;

		port = next_port++;
		REQUIRE(!pipe(ready.data()));
		server = ForkChild([&] { RunServer(ready[1]); });
		close(ready[1]);
		REQUIRE(read(ready[0], &byte, 1) == 1);
		close(ready[0]);
	}

	~TwoProcesses() override
	{
		EXPECT_EQ(WaitForExit(server), 0) << "the server did not receive the SEND";
	}

	void RunServer(int ready_fd)
	{
		setenv("RDMANIC_DEV", getenv("SERVER_DEV"), 1);
		rdma_cm_id *listener = CreateEndpoint(RAI_PASSIVE, port);

		REQUIRE(!rdma_listen(listener, 1) && write(ready_fd, "", 1) == 1);
		REQUIRE(!rdma_get_request(listener, &id));
		WordBuffer memory(id->pd);
		const ibv_sge target = memory.GetSge(2);
		rdma_conn_param param = { &target, sizeof(target), 1, 1 };

		param.rnr_retry_count = 7;
		REQUIRE(!memory.PostReceive(id->qp) && !rdma_accept(id, &param));
		REQUIRE(PollCompletion(id->recv_cq).status == IBV_WC_SUCCESS);
		REQUIRE(memory.word[1] == kPayload);
	}

	int RunClient(const std::function<void()> &body)
	{
		return WaitForExit(ForkChild([&] {
			setenv("RDMANIC_DEV", getenv("CLIENT_DEV"), 1);
			body();
		}));
	}

	void Connect()
	{
		id = CreateEndpoint(0, port);
		REQUIRE(!rdma_connect(id, nullptr));
		memcpy(&remote_buffer, id->event->param.conn.private_data, sizeof(remote_buffer));
	}

	// Streams WRITEs until single posts are candidates for deferral, then posts the SEND.
	void StreamThenSend()
	{
		static WordBuffer memory(id->pd);
		const auto deadline = std::chrono::steady_clock::now() + 10ms;

		memory.word[0] = kPayload;
		for (int round = 0; round < 32 || std::chrono::steady_clock::now() < deadline;
		     round++) {
			for (int i = 0; i < kDepth; i++)
				REQUIRE(!memory.PostSend(id->qp, IBV_WR_RDMA_WRITE, remote_buffer));
			for (int i = 0; i < kDepth; i++)
				REQUIRE(PollCompletion(id->send_cq).status == IBV_WC_SUCCESS);
		}
		REQUIRE(!memory.PostSend(id->qp));
	}

	uint16_t port;
	pid_t server;
	rdma_cm_id *id = nullptr;
	ibv_sge remote_buffer = {};
};

struct Termination {
	const char *name;
	void (*run)(rdma_cm_id *id);
};

char *const kTrueArgv[] = { const_cast<char *>("true"), nullptr };

const Termination kTerminations[] = {
	{ "exit", [](rdma_cm_id *) { exit(0); } },
	{ "_exit", [](rdma_cm_id *) { _exit(0); } },
	{ "_Exit", [](rdma_cm_id *) { _Exit(0); } },
	{ "quick_exit", [](rdma_cm_id *) { quick_exit(0); } },
	{ "execl", [](rdma_cm_id *) { execl("/bin/sh", "sh", "-c", "[ $0 = x ]", "x", nullptr); } },
	{ "execlp", [](rdma_cm_id *) { execlp("true", "true", nullptr); } },
	{ "execle",
	  [](rdma_cm_id *) {
		  const char *envp[] = { "NAME=x", nullptr };

		  execle("/bin/sh", "sh", "-c", "[ $NAME = x ]", nullptr, envp);
	  } },
	{ "execv", [](rdma_cm_id *) { execv("/bin/true", kTrueArgv); } },
	{ "execvp", [](rdma_cm_id *) { execvp("true", kTrueArgv); } },
	{ "execveat",
	  [](rdma_cm_id *) { execveat(AT_FDCWD, "/bin/true", kTrueArgv, environ, 0); } },
	{ "fexecve", [](rdma_cm_id *) { fexecve(open("/bin/true", O_PATH), kTrueArgv, environ); } },
	{ "rdma_destroy_id",
	  [](rdma_cm_id *id) {
		  rdma_destroy_id(id);
		  _exit(0);
	  } },
};

struct LastPost : TwoProcesses, testing::WithParamInterface<Termination> {
};

TEST_P(LastPost, ReachesThePeer)
{
	EXPECT_EQ(RunClient([&] {
			  Connect();
			  StreamThenSend();
			  GetParam().run(id);
			  abort();
		  }),
		  0);
}

INSTANTIATE_TEST_SUITE_P(, LastPost, testing::ValuesIn(kTerminations),
			 [](const auto &param) { return param.param.name; });

using BlockedSender = TwoProcesses;

TEST_F(BlockedSender, PostIsTransmittedWithoutAnotherCall)
{
	EXPECT_EQ(RunClient([&] {
			  const int server_fd =
				  static_cast<int>(syscall(SYS_pidfd_open, server, 0));

			  Connect();
			  StreamThenSend();
			  REQUIRE(WaitUntilReadable(server_fd));
		  }),
		  0);
}

// With $CLIENT_DEV and $SERVER_ADDRESS on different udp= devices.
TEST(Datagrams, UseThePortOnlyForAnotherDevice)
{
	struct rdmanic_qp_config config = { .type = RDMANIC_QP_UD,
					    .send_depth = kDepth,
					    .recv_depth = 1 };
	rdmanic_dev *dev = nullptr;
	rdmanic_lane *lane = nullptr;
	rdmanic_qp *qp = nullptr;

	ASSERT_EQ(rdmanic_dev_open(getenv("CLIENT_DEV"), &dev), 0);
	ASSERT_EQ(rdmanic_lane_open(dev, &lane), 0);
	ASSERT_EQ(rdmanic_pd_alloc(dev, &config.pd), 0);
	ASSERT_EQ(rdmanic_cq_create(lane, kDepth, nullptr, &config.send_cq), 0);
	config.recv_cq = config.send_cq;
	ASSERT_EQ(rdmanic_qp_create(lane, &config, &qp), 0);
	EXPECT_FALSE(rdmanic_qp_uses_port(qp));

	const auto uses_port = [&](const sockaddr_storage &address) {
		rdmanic_wr wr = {};
		rdmanic_ah_attr attr;

		wr.op = RDMANIC_OP_SEND;
		EXPECT_EQ(rdmanic_ah_attr_from_addr(
				  dev, reinterpret_cast<const sockaddr *>(&address), &attr),
			  0);
		EXPECT_EQ(rdmanic_ah_create(lane, config.pd, &attr, &wr.ud.ah), 0);
		EXPECT_EQ(rdmanic_send_burst(qp, &wr, 1), 1);
		return rdmanic_qp_uses_port(qp);
	};
	sockaddr_storage local_address;
	sockaddr_storage remote_address;

	ASSERT_EQ(rdmanic_dev_source(dev, nullptr, &local_address), 0);
	ASSERT_EQ(rdmanic_addr_parse(getenv("SERVER_ADDRESS"), 0, &remote_address), 0);
	EXPECT_TRUE(uses_port(remote_address));
	EXPECT_FALSE(uses_port(local_address));
	rdmanic_dev_close(dev);
}

using SharedMemory = TwoProcesses;

TEST_F(SharedMemory, PostIsVisibleWhenTheCallReturns)
{
	const int status = RunClient([&] {
		Connect();
		StreamThenSend();
		raise(SIGKILL);
	});

	EXPECT_EQ(WTERMSIG(status), SIGKILL);
}

using Cancellation = TwoProcesses;

TEST_F(Cancellation, VerbsCallsIgnoreAPendingRequest)
{
	EXPECT_EQ(RunClient([&] {
			  REQUIRE(RunWithCancelPending([&] {
				  ibv_gid_entry entry;
				  const Endpoint endpoint;

				  REQUIRE(!ibv_query_gid_ex(endpoint.context, 1, 1, &entry, 0));
				  REQUIRE(!ibv_req_notify_cq(endpoint.cq, 0));
			  }));
			  REQUIRE(RunWithCancelPending(
				  [&] { rdma_destroy_ep(CreateEndpoint(0, port)); }));
			  Connect();
			  REQUIRE(RunWithCancelPending([&] {
				  StreamThenSend();
				  rdma_destroy_ep(id);
			  }));
		  }),
		  0);
}

TEST_F(Cancellation, BurstCallsIgnoreAPendingRequest)
{
	EXPECT_EQ(RunClient([&] {
			  REQUIRE(RunWithCancelPending([&] {
				  rdmanic_dev *dev = nullptr;
				  rdmanic_lane *lane = nullptr;
				  rdmanic_port_info info;
				  uint64_t timeout_ns = 0;
				  int fd = -1;

				  REQUIRE(!rdmanic_dev_open(nullptr, &dev) &&
					  !rdmanic_lane_open(dev, &lane));
				  rdmanic_port_query(dev, &info);
				  REQUIRE(!rdmanic_lane_arm(lane, &fd, &timeout_ns));
				  rdmanic_lane_poll(lane);
				  rdmanic_lane_close(lane);
				  rdmanic_dev_close(dev);
			  }));
			  Connect();
			  StreamThenSend();
		  }),
		  0);
}

TEST_F(Cancellation, CancelledWaitsLoseNoEvent)
{
	EXPECT_EQ(
		RunClient([&] {
			rdma_event_channel *channel = rdma_create_event_channel();
			rdma_cm_id *other_id = CreateId(channel);
			rdma_cm_event *event = nullptr;
			ibv_async_event async_event;
			ibv_cq *cq = nullptr;
			void *context = nullptr;
			const auto get_cq_event = [&] {
				ibv_get_cq_event(id->send_cq_channel, &cq, &context);
			};

			Connect();
			REQUIRE(!RunWithCancelPending(
				[&] { ibv_get_async_event(id->verbs, &async_event); }));
			REQUIRE(!rdma_resolve_addr(other_id, nullptr, rdma_get_peer_addr(id),
						   kTimeoutMs));
			REQUIRE(!RunWithCancelPending([&] { rdma_get_cm_event(channel, &event); }));
			ExpectCmEvent(channel, RDMA_CM_EVENT_ADDR_RESOLVED);

			std::thread waiter(get_cq_event);

			std::this_thread::sleep_for(10ms);
			pthread_cancel(waiter.native_handle());
			waiter.join();
			REQUIRE(!ibv_req_notify_cq(id->send_cq, 0));
			StreamThenSend();
			REQUIRE(!RunWithCancelPending(get_cq_event) && !cq);
			get_cq_event();
			REQUIRE(cq == id->send_cq);
		}),
		0);
}

} // namespace
