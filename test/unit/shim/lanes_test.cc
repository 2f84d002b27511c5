// SPDX-License-Identifier: BSD-3-Clause
// The assignment of queues to lanes, threads on their own lanes, and several devices in a process.
// shim-lanes.sh runs the Threads and Devices cases on other devices, with these variables:
//   LANES_DEV     replaces $RDMANIC_DEV.
//   LANES_PATHS   words SOURCE>DESTINATION: connections, between addresses of the devices.
//   LANES_ROUTES  words ADDRESS>NAME: the device that rdma_resolve_addr() must select.
#include <algorithm>
#include <atomic>
#include <csignal>
#include <deque>
#include <filesystem>
#include <fstream>
#include <ranges>
#include <set>
#include <sstream>
#include <utility>
#include <vector>

#include <rdmanic.h>
#include <rdmanic_monitor.h>

#include "cm_fixture.h"

namespace
{

const int kOverrideResult = getenv("LANES_DEV") ? setenv("RDMANIC_DEV", getenv("LANES_DEV"), 1) : 0;

uint32_t GetLane(const ibv_qp *qp)
{
	return qp->qp_num >> 16;
}

// Adds a `local` device that no other test has opened lanes on.
struct Lanes : testing::Test {
	Lanes()
	{
		OpenLastDevice(spec);
		channel = ibv_create_comp_channel(context);
	}

	void OpenLastDevice(const std::string &last_spec)
	{
		int count = 0;

		setenv("RDMANIC_DEV", (saved_specs + ";" + last_spec).c_str(), 1);
		ibv_device **list = ibv_get_device_list(&count);

		context = ibv_open_device(list[count - 1]);
		ibv_free_device_list(list);
		pd = ibv_alloc_pd(context);
	}

	~Lanes() override
	{
		EXPECT_EQ(context ? ibv_close_device(context) : 0, 0);
		EXPECT_EQ(ibv_destroy_comp_channel(channel), 0);
		setenv("RDMANIC_DEV", saved_specs.c_str(), 1);
	}

	ibv_cq *CreateCq() const
	{
		return ibv_create_cq(context, 4 * kDepth, nullptr, channel, 0);
	}

	ibv_qp *CreateQp(ibv_qp_init_attr attr) const
	{
		return ibv_create_qp(pd, &attr);
	}

	ibv_qp *CreateQpWithCq(ibv_qp_type type = IBV_QPT_RC) const
	{
		return CreateQp(MakeQpAttr(CreateCq(), type));
	}

	void ExpectOneCqEvent(ibv_cq *expected) const
	{
		ibv_cq *cq = nullptr;
		void *cq_context = nullptr;

		ASSERT_TRUE(WaitUntilReadable(channel->fd));
		ASSERT_EQ(ibv_get_cq_event(channel, &cq, &cq_context), 0);
		EXPECT_EQ(cq, expected);
		ibv_ack_cq_events(cq, 1);
		EXPECT_FALSE(WaitUntilReadable(channel->fd, 0));
	}

	const std::string saved_specs = getenv("RDMANIC_DEV");
	const std::string spec = "local=lanes-" + std::to_string(getpid());
	ibv_context *context;
	ibv_pd *pd;
	ibv_comp_channel *channel;
};

void PollOnce(ibv_cq *cq)
{
	ibv_wc wc;

	EXPECT_EQ(ibv_poll_cq(cq, 1, &wc), 0);
}

// Sends `value`, and waits for both completions.
void SendWord(ibv_qp *sender, WordBuffer &source, ibv_qp *receiver, WordBuffer &target,
	      uint64_t value)
{
	source.word[0] = value;
	ASSERT_EQ(target.PostReceive(receiver), 0);
	ASSERT_EQ(source.PostSend(sender), 0);
	ASSERT_EQ(WaitForCompletion(sender->send_cq).status, IBV_WC_SUCCESS);
	ASSERT_EQ(WaitForCompletion(receiver->recv_cq).status, IBV_WC_SUCCESS);
	ASSERT_EQ(target.word[1], value);
}

TEST_F(Lanes, CqsThatOneThreadPreparesGetSeparateLanes)
{
	const ibv_qp *first = CreateQpWithCq();

	EXPECT_NE(GetLane(CreateQpWithCq()), GetLane(first));
	EXPECT_EQ(GetLane(CreateQp(MakeQpAttr(first->send_cq))), GetLane(first));
}

TEST_F(Lanes, AThreadThatPollsKeepsOneLane)
{
	const ibv_qp *first = CreateQpWithCq();

	for (int i = 0; i < 8; i++) {
		PollOnce(first->send_cq);
		EXPECT_EQ(GetLane(CreateQpWithCq()), GetLane(first));
	}
}

TEST_F(Lanes, RcAndUdQueuesOfOneThreadShareALane)
{
	const ibv_qp *probe = CreateQpWithCq();
	const uint32_t lane = GetLane(probe);
	ibv_cq *probe_cq = probe->send_cq;

	ASSERT_EQ(ibv_destroy_qp(const_cast<ibv_qp *>(probe)), 0);
	ASSERT_EQ(ibv_destroy_cq(probe_cq), 0);
	EXPECT_EQ(GetLane(CreateQpWithCq(IBV_QPT_UD)), lane);
	EXPECT_EQ(GetLane(CreateQpWithCq(IBV_QPT_RC)), lane);
}

TEST_F(Lanes, AnotherThreadOrAThreadDomainGetsANewLane)
{
	const ibv_qp *first = CreateQpWithCq();
	std::set<uint32_t> lanes = { GetLane(first) };
	ibv_td_init_attr td_attr = {};
	ibv_parent_domain_init_attr domain_attr = { pd, ibv_alloc_td(context, &td_attr) };

	PollOnce(first->send_cq);
	std::thread([&] { lanes.insert(GetLane(CreateQpWithCq(IBV_QPT_UD))); }).join();
	pd = ibv_alloc_parent_domain(context, &domain_attr);
	lanes.insert(GetLane(CreateQpWithCq()));
	lanes.insert(GetLane(CreateQpWithCq()));
	EXPECT_EQ(lanes.size(), 3U);
}

TEST_F(Lanes, TheirNumberIsLimited)
{
	std::set<uint32_t> lanes;

	for (int i = 0; i < 100; i++)
		lanes.insert(GetLane(CreateQpWithCq()));
	EXPECT_EQ(lanes.size(), std::min(2 * sysconf(_SC_NPROCESSORS_ONLN), 32L));
}

TEST_F(Lanes, HalfOfTheDevicesSlotsAreLeftToOtherProcesses)
{
	rdmanic_dev *dev = nullptr;
	rdmanic_lane *lane = nullptr;

	ASSERT_EQ(rdmanic_dev_open(spec.c_str(), &dev), 0);
	for (uint32_t count = 1; count < rdmanic_dev_info(dev)->limits.lanes / 2; count++) {
		ASSERT_EQ(rdmanic_dev_lane_count(dev), count);
		ASSERT_EQ(rdmanic_lane_open(dev, &lane), 0) << rdmanic_error();
	}
	EXPECT_EQ(GetLane(CreateQpWithCq()), GetLane(CreateQpWithCq()));
	rdmanic_dev_close(dev);
}

TEST_F(Lanes, TheRanksOfAnMpiJobShareTheSlotsEqually)
{
	std::set<uint32_t> lanes;
	const auto create_qp = [&] { lanes.insert(GetLane(CreateQpWithCq())); };

	setenv("MPI_LOCALNRANKS", "127", 1);
	create_qp();
	create_qp();
	EXPECT_EQ(lanes.size(), 1U);
	std::thread([&] {
		create_qp();
		std::thread(create_qp).join();
	}).join();
	EXPECT_EQ(lanes.size(), 2U);
	unsetenv("MPI_LOCALNRANKS");
}

TEST_F(Lanes, ARemovedDeviceRaisesOneEventAndFailsQpsOnEveryLane)
{
	const std::string config_directory = testing::TempDir() + spec;
	ibv_async_event event;

	setenv("XDG_CONFIG_HOME", config_directory.c_str(), 1);
	ASSERT_EQ(rdmanic_link_add("removed", spec.c_str()), 0) << rdmanic_error();
	ASSERT_EQ(ibv_close_device(context), 0);
	OpenLastDevice("removed");
	ASSERT_EQ(ibv_destroy_comp_channel(channel), 0);
	channel = ibv_create_comp_channel(context);
	const std::array qps = { CreateQpWithCq(), CreateQpWithCq() };

	ASSERT_EQ(rdmanic_link_delete("removed"), 0) << rdmanic_error();
	for (ibv_qp *qp : qps) {
		EXPECT_TRUE(WaitUntil(
			[&] { return GetErrno(CreateQp(MakeQpAttr(qp->send_cq))) == ENODEV; }));
	}
	ASSERT_EQ(ibv_get_async_event(context, &event), 0);
	EXPECT_EQ(event.event_type, IBV_EVENT_DEVICE_FATAL);
	ibv_ack_async_event(&event);
	EXPECT_FALSE(WaitUntilReadable(context->async_fd, 0));
	EXPECT_EQ(GetErrno(CreateQpWithCq()), ENODEV);
	std::filesystem::remove_all(config_directory);
}

TEST_F(Lanes, ACqOnTwoLanesReturnsBothCompletionsAndOneEvent)
{
	ibv_qp *first = CreateQpWithCq();
	ibv_qp_init_attr attr = MakeQpAttr(CreateQpWithCq()->send_cq);
	ibv_cq *shared = first->recv_cq;
	const WordBuffer memory(pd);
	std::array<ibv_wc, 4> wcs{};

	attr.recv_cq = shared;
	ibv_qp *second = CreateQp(attr);

	ASSERT_NE(GetLane(first), GetLane(second));
	ConnectQps(first, second);
	ASSERT_EQ(ibv_resize_cq(shared, 16 * kDepth), 0);
	ASSERT_EQ(ibv_req_notify_cq(shared, 0), 0);
	for (ibv_qp *qp : { second, first }) {
		ASSERT_EQ(memory.PostReceive(qp), 0);
		ASSERT_EQ(ModifyQpState(qp, IBV_QPS_ERR), 0);
	}
	ExpectOneCqEvent(shared);
	EXPECT_EQ(ibv_resize_cq(shared, 1), EINVAL);
	ASSERT_EQ(ibv_poll_cq(shared, wcs.size(), wcs.data()), 2);
	EXPECT_EQ((std::set{ wcs[0].qp_num, wcs[1].qp_num }),
		  (std::set{ first->qp_num, second->qp_num }));
}

TEST_F(Lanes, AnSrqKeepsItsReceivesAndACqStaysArmedOnTheirFirstQpsLane)
{
	ibv_qp *sender = CreateQpWithCq();
	ibv_srq_init_attr srq_attr = { nullptr, { kDepth, 1 } };
	ibv_qp_init_attr attr = MakeQpAttr(CreateCq());
	WordBuffer memory(pd);
	ibv_sge sge = memory.GetSge(1);
	ibv_recv_wr wr = { 7, nullptr, &sge, 1 };
	ibv_recv_wr *bad_wr = nullptr;

	attr.srq = ibv_create_srq(pd, &srq_attr);
	ASSERT_EQ(ibv_post_srq_recv(attr.srq, &wr, &bad_wr), 0);
	ASSERT_EQ(ibv_req_notify_cq(attr.recv_cq, 0), 0);
	PollOnce(attr.recv_cq);
	ibv_qp *receiver = CreateQp(attr);

	ASSERT_NE(GetLane(receiver), GetLane(sender));
	ConnectQps(sender, receiver);
	memory.word[0] = 42;
	ASSERT_EQ(memory.PostSend(sender), 0);
	ExpectOneCqEvent(attr.recv_cq);
	EXPECT_EQ(WaitForCompletion(attr.recv_cq).wr_id, 7U);
	EXPECT_EQ(memory.word[1], 42U);
}

TEST_F(Lanes, OneAddressHandleServesEveryLane)
{
	constexpr uint32_t kQkey = 17;
	ibv_ah_attr path = { .dlid = 1, .port_num = 1 };
	ibv_ah *ah = ibv_create_ah(pd, &path);
	const auto send_to_self = [&](bool uses_wr_calls) {
		ibv_cq *cq = CreateCq();
		ibv_qp_init_attr_ex attr = { .send_cq = cq,
					     .recv_cq = cq,
					     .cap = { 1, 1, 1, 1 },
					     .qp_type = IBV_QPT_UD,
					     .comp_mask = IBV_QP_INIT_ATTR_PD |
							  IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
					     .pd = pd,
					     .send_ops_flags = IBV_QP_EX_WITH_SEND };
		ibv_qp *qp = ibv_create_qp_ex(context, &attr);
		ibv_qp_ex *ex = ibv_qp_to_qp_ex(qp);
		ibv_qp_attr state = { .qkey = kQkey, .port_num = 1 };
		const WordBuffer memory(pd);
		ibv_sge sge = { memory.GetSge(0).addr, sizeof(memory.word), memory.mr->lkey };
		ibv_recv_wr receive = { .sg_list = &sge, .num_sge = 1 };
		ibv_send_wr send = { .opcode = IBV_WR_SEND,
				     .wr = { .ud = { ah, qp->qp_num, kQkey } } };
		ibv_recv_wr *bad_receive = nullptr;
		ibv_send_wr *bad_send = nullptr;

		for (const int mask : std::initializer_list<int>{
			     IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY, 0, IBV_QP_SQ_PSN }) {
			state.qp_state = static_cast<ibv_qp_state>(state.qp_state + 1);
			ASSERT_EQ(ibv_modify_qp(qp, &state, IBV_QP_STATE | mask), 0);
		}
		ASSERT_EQ(ibv_post_recv(qp, &receive, &bad_receive), 0);
		if (uses_wr_calls) {
			ibv_wr_start(ex);
			ibv_wr_send(ex);
			ibv_wr_set_ud_addr(ex, ah, qp->qp_num, kQkey);
		}
		ASSERT_EQ(uses_wr_calls ? ibv_wr_complete(ex) : ibv_post_send(qp, &send, &bad_send),
			  0);
		const ibv_wc wc = WaitForCompletion(cq);

		EXPECT_EQ(wc.status, IBV_WC_SUCCESS);
		EXPECT_EQ(wc.opcode, IBV_WC_RECV);
	};

	send_to_self(false);
	{
		const std::jthread first(send_to_self, false);
		const std::jthread second(send_to_self, true);
	}
	EXPECT_EQ(ibv_destroy_ah(ah), 0);
}

TEST_F(Lanes, TheCountersAreSummed)
{
	const std::string path = testing::TempDir() + spec;
	ibv_qp *first = CreateQpWithCq();
	ibv_qp *second = CreateQpWithCq();
	WordBuffer memory(pd);
	rdmanic_dev *dev = nullptr;
	std::string line;

	ASSERT_EQ(rdmanic_dev_open(spec.c_str(), &dev), 0);
	ConnectQps(first, second);
	SendWord(first, memory, second, memory, 1);
	SendWord(second, memory, first, memory, 2);
	setenv("RDMANIC_COUNTERS", path.c_str(), 1);
	EXPECT_EQ(ibv_close_device(std::exchange(context, nullptr)), 0);
	unsetenv("RDMANIC_COUNTERS");
	std::getline(std::ifstream(path), line);
	unlink(path.c_str());
	EXPECT_TRUE(line.contains("\"device\": 1, \"lanes\": 2,")) << line;
	rdmanic_dev_counters(
		dev,
		[](void *text, const char *name, uint64_t value) {
			const std::string member =
				std::string("\"") + name + "\": " + std::to_string(value);

			EXPECT_TRUE(static_cast<std::string *>(text)->contains(member)) << member;
		},
		&line);
	rdmanic_dev_close(dev);
}

std::atomic<bool> is_suspended;

TEST_F(Lanes, AThreadThatIsSuspendedInAPollDelaysNoOther)
{
	ibv_qp *own = CreateQpWithCq();
	ibv_cq *other_cq = CreateQpWithCq()->send_cq;
	WordBuffer memory(pd);
	std::atomic<uint64_t> poll_count = 0;

	ConnectQps(own, own);
	signal(SIGUSR2, [](int) {
		for (is_suspended = true; is_suspended;)
			sched_yield();
	});
	std::jthread poller([&](const std::stop_token &stop) {
		for (; !stop.stop_requested(); poll_count++)
			PollOnce(other_cq);
	});

	for (uint64_t round = 0; round < 20; round++) {
		const uint64_t previous_count = poll_count;

		ASSERT_TRUE(WaitUntil([&] { return poll_count > previous_count + 1; }));
		pthread_kill(poller.native_handle(), SIGUSR2);
		ASSERT_TRUE(WaitUntil([] { return is_suspended.load(); }));
		SendWord(own, memory, own, memory, round);
		is_suspended = false;
	}
}

using WordPairs = std::vector<std::pair<std::string, std::string>>;

WordPairs ReadWordPairs(const char *variable, const char *default_text)
{
	std::istringstream words(getenv(variable) ? getenv(variable) : default_text);
	WordPairs pairs;

	for (const std::string &word : std::views::istream<std::string>(words))
		pairs.emplace_back(word.substr(0, word.find('>')), word.substr(word.find('>') + 1));
	return pairs;
}

const WordPairs kPaths = ReadWordPairs("LANES_PATHS", "127.0.0.1>127.0.0.1");

struct Address : LoopbackAddress {
	explicit Address(const std::string &text, __be16 port = 0) : LoopbackAddress(port)
	{
		inet_pton(AF_INET, text.c_str(), &sin_addr);
	}
};

rdma_cm_id *CreateWildcardListener(rdma_event_channel *channel)
{
	rdma_cm_id *id = CreateId(channel);

	EXPECT_EQ(rdma_bind_addr(id, Address("0.0.0.0").Get()), 0);
	EXPECT_EQ(rdma_listen(id, 0), 0);
	EXPECT_EQ(id->verbs, nullptr);
	return id;
}

// Both ends of a connection to a listener of its own.
struct Connection {
	explicit Connection(const WordPairs::value_type &path)
	{
		const __be16 port = rdma_get_src_port(listener);

		EXPECT_EQ(rdma_resolve_addr(client, Address(path.first).Get(),
					    Address(path.second, port).Get(), kTimeoutMs),
			  0);
		ExpectCmEvent(active, RDMA_CM_EVENT_ADDR_RESOLVED);
		EXPECT_EQ(rdma_resolve_route(client, kTimeoutMs), 0);
		ExpectCmEvent(active, RDMA_CM_EVENT_ROUTE_RESOLVED);
		AddQp(client);
		EXPECT_EQ(rdma_connect(client, nullptr), 0);
		server = ExpectCmEvent(passive, RDMA_CM_EVENT_CONNECT_REQUEST).id;
		EXPECT_EQ(rdma_get_dst_port(server), rdma_get_src_port(client));
		AddQp(server);
		EXPECT_EQ(rdma_accept(server, nullptr), 0);
		ExpectCmEvent(active, RDMA_CM_EVENT_ESTABLISHED);
		ExpectCmEvent(passive, RDMA_CM_EVENT_ESTABLISHED);
	}

	Connection(const Connection &) = delete;

	~Connection()
	{
		EXPECT_EQ(rdma_disconnect(client), 0);
		EXPECT_NO_THROW(ExpectCmEvent(passive, RDMA_CM_EVENT_DISCONNECTED));
		for (rdma_cm_id *id : { client, server, listener })
			rdma_destroy_ep(id);
		rdma_destroy_event_channel(active);
		rdma_destroy_event_channel(passive);
	}

	void ExchangeWords(uint64_t count) const
	{
		WordBuffer client_memory(client->pd);
		WordBuffer server_memory(server->pd);

		for (uint64_t value = 0; value < count; value++) {
			SendWord(client->qp, client_memory, server->qp, server_memory, value);
			SendWord(server->qp, server_memory, client->qp, client_memory, ~value);
		}
		ibv_dereg_mr(client_memory.mr);
		ibv_dereg_mr(server_memory.mr);
	}

	rdma_event_channel *active = rdma_create_event_channel();
	rdma_event_channel *passive = rdma_create_event_channel();
	rdma_cm_id *listener = CreateWildcardListener(passive);
	rdma_cm_id *client = CreateId(active);
	rdma_cm_id *server;
};

TEST(Threads, UseConnectionsOnSeparateLanesWhileOthersAreCreatedAndDestroyed)
{
	std::deque<Connection> connections;
	std::vector<std::jthread> threads;

	for (int i = 0; i < 2; i++)
		connections.emplace_back(kPaths[0]);
	EXPECT_NE(GetLane(connections[0].server->qp), GetLane(connections[1].client->qp));
	for (const Connection &connection : connections) {
		threads.emplace_back([&] { connection.ExchangeWords(100); });
		threads.emplace_back([] {
			for (int i = 0; i < 4; i++)
				Connection(kPaths[0]).ExchangeWords(2);
		});
	}
}

TEST(Devices, AreListedInOrderByBothLibraries)
{
	const std::string specs = getenv("RDMANIC_DEV");
	int count = 0;
	ibv_context **contexts = rdma_get_devices(&count);
	ibv_device **devices = ibv_get_device_list(nullptr);

	ASSERT_EQ(count, std::ranges::count(specs, ';') + 1);
	for (int index = 0; index < count; index++) {
		EXPECT_EQ(ibv_get_device_name(devices[index]), "rdmanic" + std::to_string(index));
		EXPECT_EQ(contexts[index]->device, devices[index]);
	}
	EXPECT_EQ(devices[count], nullptr);
	ibv_free_device_list(devices);
	rdma_free_devices(contexts);
}

TEST(Devices, AWildcardListenerAcceptsOnTheDeviceOfEachAddress)
{
	for (const auto &path : kPaths) {
		const Connection connection(path);
		rdma_cm_id *bound = CreateId(connection.active);

		ASSERT_EQ(rdma_bind_addr(bound, Address(path.second).Get()), 0);
		EXPECT_EQ(connection.server->verbs, bound->verbs) << path.second;
		rdma_destroy_id(bound);
		connection.ExchangeWords(2);
	}
}

TEST(Devices, AFailedWildcardBindKeepsThePortOnNone)
{
	rdma_cm_id *owner = CreateId(nullptr);
	rdma_cm_id *id = CreateId(nullptr);

	ASSERT_EQ(rdma_bind_addr(owner, Address(kPaths.back().second).Get()), 0);
	Address wildcard("0.0.0.0", rdma_get_src_port(owner));

	EXPECT_EQ(GetErrno(rdma_bind_addr(id, wildcard.Get())), EADDRINUSE);
	rdma_destroy_id(owner);
	EXPECT_EQ(rdma_bind_addr(id, wildcard.Get()), 0);
	rdma_destroy_id(id);
}

TEST(Devices, AFailedWildcardListenLeavesTheIdBoundAndListeningOnNone)
{
	const auto bind_with_reuseaddr = [](rdma_cm_id *id, Address address) {
		int is_enabled = 1;

		EXPECT_EQ(rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_REUSEADDR, &is_enabled,
					  sizeof(is_enabled)),
			  0);
		return GetErrno(rdma_bind_addr(id, address.Get()));
	};

	for (const auto &conflicting_path : kPaths) {
		rdma_cm_id *owner = CreateId(nullptr);
		rdma_cm_id *id = CreateId(nullptr);

		ASSERT_EQ(bind_with_reuseaddr(owner, Address(conflicting_path.second)), 0);
		const __be16 port = rdma_get_src_port(owner);

		ASSERT_EQ(bind_with_reuseaddr(id, Address("0.0.0.0", port)), 0);
		EXPECT_EQ(GetErrno(rdma_listen(id, 0)), EADDRINUSE);
		rdma_destroy_id(owner);
		for (const auto &path : kPaths) {
			rdma_cm_id *other = CreateId(nullptr);
			Address address(path.second, port);

			EXPECT_EQ(GetErrno(rdma_bind_addr(other, address.Get())), EADDRINUSE);
			// A listener would not share its port.
			EXPECT_EQ(bind_with_reuseaddr(other, address), 0) << path.second;
			rdma_destroy_id(other);
		}
		EXPECT_EQ(rdma_listen(id, 0), 0);
		EXPECT_EQ(rdma_get_src_port(id), port);
		rdma_destroy_id(id);
	}
}

TEST(Devices, AreSelectedByTheRouteToTheDestination)
{
	for (const auto &[address, name] : ReadWordPairs("LANES_ROUTES", "127.0.0.1>rdmanic0")) {
		for (const bool binds_wildcard : { false, true }) {
			rdma_cm_id *id = CreateId(nullptr);

			ASSERT_EQ(rdma_resolve_addr(
					  id, binds_wildcard ? Address("0.0.0.0").Get() : nullptr,
					  Address(address, 1).Get(), kTimeoutMs),
				  0)
				<< address;
			EXPECT_EQ(ibv_get_device_name(id->verbs->device), name) << address;
			rdma_destroy_id(id);
		}
	}
}

} // namespace
