// SPDX-License-Identifier: BSD-3-Clause
// Behaviour of Linux's verbs and RDMA CM that programs rely on. shim-linux.sh runs it in a network
// namespace whose interface wire0 has the address fe80::77, with the device in $SERVER_DEV.
#include <net/if.h>
#include <netdb.h>
#include <sys/epoll.h>

#include <filesystem>
#include <fstream>
#include <vector>

#include <rdmanic_monitor.h>

#include "unit/shim/cm_fixture.h"

namespace
{

constexpr int kVendorOptionReject = 35;

struct Address : sockaddr_storage {
	explicit Address(const char *host, __be16 port = 0) : sockaddr_storage{}
	{
		const addrinfo hints = { .ai_flags = AI_NUMERICHOST };
		addrinfo *info = nullptr;

		if (getaddrinfo(host, std::to_string(ntohs(port)).c_str(), &hints, &info))
			throw std::runtime_error(std::string("cannot parse ") + host);
		memcpy(Get(), info->ai_addr, info->ai_addrlen);
		freeaddrinfo(info);
	}

	sockaddr *Get()
	{
		return reinterpret_cast<sockaddr *>(this);
	}
};

int SetFlag(rdma_cm_id *id, int name, int value = 1)
{
	return GetErrno(rdma_set_option(id, RDMA_OPTION_ID, name, &value, sizeof(value)));
}

int Bind(rdma_cm_id *id, const char *host, __be16 port = 0)
{
	return GetErrno(rdma_bind_addr(id, Address(host, port).Get()));
}

ptrdiff_t CountDescriptors()
{
	return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
}

// Returns how many of three events, none of which is read, give an edge on `fd`.
int CountEdges(int fd, const std::function<void()> &raise_event)
{
	const int epoll_fd = epoll_create1(0);
	epoll_event event = { .events = EPOLLIN | EPOLLET };
	int edge_count = 0;

	EXPECT_EQ(epoll_ctl(epoll_fd, EPOLL_CTL_ADD, fd, &event), 0);
	for (int i = 0; i < 3 && edge_count == i; i++) {
		raise_event();
		edge_count += epoll_wait(epoll_fd, &event, 1, kTimeoutMs);
	}
	close(epoll_fd);
	return edge_count;
}

struct AnyLink : testing::Test {
	AnyLink()
	{
		setenv("RDMANIC_DEV", getenv("SERVER_DEV"), 1);
	}

	~AnyLink() override
	{
		for (rdma_cm_id *id : ids)
			rdma_destroy_ep(id);
		rdma_destroy_event_channel(active);
		rdma_destroy_event_channel(passive);
	}

	rdma_cm_id *AddId(rdma_event_channel *channel, rdma_port_space space = RDMA_PS_TCP)
	{
		rdma_cm_id *id = nullptr;

		if (rdma_create_id(channel, &id, nullptr, space))
			throw std::runtime_error("rdma_create_id() failed");
		return ids.emplace_back(id);
	}

	__be16 Listen(const char *host = "127.0.0.1", __be16 port = 0,
		      rdma_port_space space = RDMA_PS_TCP)
	{
		rdma_cm_id *id = AddId(passive, space);

		EXPECT_EQ(Bind(id, host, port), 0);
		EXPECT_EQ(rdma_listen(id, 0), 0);
		return rdma_get_src_port(id);
	}

	rdma_cm_id *Resolve(rdma_cm_id *id, __be16 port, const char *host = "127.0.0.1")
	{
		EXPECT_EQ(rdma_resolve_addr(id, nullptr, Address(host, port).Get(), kTimeoutMs), 0);
		ExpectCmEvent(active, RDMA_CM_EVENT_ADDR_RESOLVED);
		EXPECT_EQ(GetErrno(rdma_resolve_route(id, 0)), EINVAL);
		EXPECT_EQ(rdma_resolve_route(id, kTimeoutMs), 0);
		ExpectCmEvent(active, RDMA_CM_EVENT_ROUTE_RESOLVED);
		return id;
	}

	// Returns the passive side's id.
	rdma_cm_id *SendRequest(rdma_cm_id *id)
	{
		AddQp(id);
		EXPECT_EQ(rdma_connect(id, nullptr), 0);
		return ids.emplace_back(ExpectCmEvent(passive, RDMA_CM_EVENT_CONNECT_REQUEST).id);
	}

	void Accept(rdma_cm_id *id)
	{
		AddQp(id);
		ASSERT_EQ(rdma_accept(id, nullptr), 0);
		ExpectCmEvent(active, RDMA_CM_EVENT_ESTABLISHED);
		ExpectCmEvent(passive, RDMA_CM_EVENT_ESTABLISHED);
	}

	rdma_event_channel *active = rdma_create_event_channel();
	rdma_event_channel *passive = rdma_create_event_channel();
	std::vector<rdma_cm_id *> ids;
};

struct RoceLink : AnyLink {
};
struct LocalLink : AnyLink {
};

TEST_F(AnyLink, EachCmEventGivesAnEdgeAndTheLastReadClearsTheDescriptor)
{
	EXPECT_EQ(CountEdges(active->fd,
			     [&] {
				     rdma_resolve_addr(AddId(active), nullptr,
						       LoopbackAddress(htons(9)).Get(), 1);
			     }),
		  3);
	for (int i = 0; i < 3; i++)
		ExpectCmEvent(active, RDMA_CM_EVENT_ADDR_RESOLVED);
	EXPECT_FALSE(WaitUntilReadable(active->fd, 0));
}

TEST_F(LocalLink, EachCompletionEventGivesAnEdge)
{
	Endpoint end;

	ConnectQps(end.qp, end.qp);
	EXPECT_EQ(CountEdges(end.channel->fd,
			     [&] {
				     ibv_req_notify_cq(end.cq, 0);
				     end.memory.PostSend(end.qp, IBV_WR_RDMA_WRITE,
							 end.memory.GetSge(1));
			     }),
		  3);
}

TEST_F(LocalLink, EachAsyncEventGivesAnEdge)
{
	Endpoint end;
	ibv_srq_init_attr srq_attr = { .attr = { 1, 1 } };
	ibv_qp_init_attr attr = MakeQpAttr(end.cq);

	attr.srq = ibv_create_srq(end.pd, &srq_attr);
	// Each QP raises IBV_EVENT_QP_LAST_WQE_REACHED.
	EXPECT_EQ(CountEdges(end.context->async_fd,
			     [&] {
				     ibv_qp *qp = ibv_create_qp(end.pd, &attr);

				     ConnectQps(qp, qp);
				     ModifyQpState(qp, IBV_QPS_ERR);
			     }),
		  3);
}

TEST_F(AnyLink, AChannelHasOneDescriptor)
{
	const Endpoint end;
	const ptrdiff_t count = CountDescriptors();
	rdma_event_channel *cm_channel = rdma_create_event_channel();
	ibv_comp_channel *channel = ibv_create_comp_channel(end.context);

	EXPECT_EQ(CountDescriptors(), count + 2);
	rdma_destroy_event_channel(cm_channel);
	EXPECT_EQ(ibv_destroy_comp_channel(channel), 0);
	EXPECT_EQ(CountDescriptors(), count);
}

TEST_F(AnyLink, ClientsWithReuseaddrShareASourcePort)
{
	rdma_cm_id *first = AddId(active);
	rdma_cm_id *second = AddId(active);

	ASSERT_EQ(Bind(first, "127.0.0.1"), 0);
	const __be16 port = rdma_get_src_port(first);

	ASSERT_EQ(SetFlag(second, RDMA_OPTION_ID_REUSEADDR), 0);
	EXPECT_EQ(Bind(second, "127.0.0.1", port), EADDRINUSE);
	ASSERT_EQ(SetFlag(first, RDMA_OPTION_ID_REUSEADDR), 0);
	ASSERT_EQ(Bind(second, "127.0.0.1", port), 0);
	EXPECT_EQ(SetFlag(second, RDMA_OPTION_ID_REUSEADDR, 0), EINVAL);
	EXPECT_EQ(GetErrno(rdma_listen(second, 0)), EADDRINUSE);
	for (rdma_cm_id *client : { first, second }) {
		rdma_cm_id *server = SendRequest(Resolve(client, Listen()));

		EXPECT_EQ(rdma_get_dst_port(server), port);
		Accept(server);
	}
}

TEST_F(LocalLink, TwoProcessesListenOnOnePortAtDifferentAddresses)
{
	const __be16 port = Listen();
	const __be16 ready_port = Listen();
	const pid_t child = ForkChild([&] {
		rdma_cm_id *listener = CreateId(nullptr);
		rdma_cm_id *id = nullptr;

		EXPECT_EQ(Bind(listener, "0.0.0.0", port), EADDRINUSE);
		ASSERT_EQ(Bind(listener, "127.0.0.2", port), 0);
		ASSERT_EQ(rdma_listen(listener, 0), 0);
		EXPECT_EQ(GetErrno(rdma_connect(CreateResolvedId(nullptr, ready_port), nullptr)),
			  ECONNREFUSED);
		ASSERT_EQ(rdma_get_request(listener, &id), 0);
		EXPECT_EQ(rdma_reject(id, "child", 5), 0);
	});

	rdma_destroy_id(ExpectCmEvent(passive, RDMA_CM_EVENT_CONNECT_REQUEST).id);
	Accept(SendRequest(Resolve(AddId(active), port)));
	rdma_cm_id *client = Resolve(AddId(active), port, "127.0.0.2");

	AddQp(client);
	ASSERT_EQ(rdma_connect(client, nullptr), 0);
	EXPECT_EQ(ExpectCmEvent(active, RDMA_CM_EVENT_REJECTED).data, "child");
	EXPECT_EQ(WaitForExit(child), 0);
}

TEST_F(LocalLink, AfonlyAppliesAfterBindAndDefaultsToBindv6only)
{
	rdma_cm_id *late = AddId(passive);
	rdma_cm_id *by_default = AddId(passive);

	ASSERT_EQ(Bind(late, "::"), 0);
	ASSERT_EQ(SetFlag(late, RDMA_OPTION_ID_AFONLY), 0);
	ASSERT_EQ(rdma_listen(late, 0), 0);
	EXPECT_EQ(SetFlag(late, RDMA_OPTION_ID_AFONLY), EINVAL);
	EXPECT_EQ(Bind(AddId(passive), "0.0.0.0", rdma_get_src_port(late)), 0);

	std::ofstream("/proc/sys/net/ipv6/bindv6only") << 1;
	EXPECT_EQ(Bind(by_default, "::"), 0);
	std::ofstream("/proc/sys/net/ipv6/bindv6only") << 0;
	EXPECT_EQ(Bind(AddId(passive), "0.0.0.0", rdma_get_src_port(by_default)), 0);
}

TEST_F(LocalLink, LinkLocalAddressesConnectAndHaveTheirScope)
{
	rdma_cm_id *client = Resolve(AddId(active), Listen("fe80::77%wire0"), "fe80::77%wire0");
	rdma_cm_id *server = SendRequest(client);

	Accept(server);
	for (const rdma_cm_id *id : { client, server }) {
		EXPECT_EQ(id->route.addr.src_sin6.sin6_scope_id, if_nametoindex("wire0"));
		EXPECT_EQ(id->route.addr.dst_sin6.sin6_scope_id, if_nametoindex("wire0"));
	}
}

TEST_F(AnyLink, TheIbPortSpaceConnects)
{
	rdma_cm_id *server =
		SendRequest(Resolve(AddId(active, RDMA_PS_IB), Listen("127.0.0.1", 0, RDMA_PS_IB)));

	EXPECT_EQ(server->ps, RDMA_PS_IB);
	Accept(server);
	EXPECT_EQ(rdma_disconnect(server), 0);
	ExpectCmEvent(active, RDMA_CM_EVENT_DISCONNECTED);
}

TEST_F(RoceLink, TheIbPortSpaceResolvesUdQps)
{
	const std::string port = std::to_string(ntohs(Listen()));

	for (const int flags : { int{ RAI_PASSIVE }, 0 }) {
		const rdma_addrinfo hints = { flags, 0, IBV_QPT_UD, RDMA_PS_IB };
		ibv_qp_init_attr attr = MakeQpAttr(nullptr);
		rdma_addrinfo *info = nullptr;

		ASSERT_EQ(rdma_getaddrinfo("127.0.0.1", port.c_str(), &hints, &info), 0);
		ASSERT_EQ(rdma_create_ep(&ids.emplace_back(), info, nullptr, &attr), 0);
		rdma_freeaddrinfo(info);
	}
	rdma_cm_id *listener = ids[1];
	rdma_cm_id *client = ids[2];
	rdma_cm_id *&server = ids.emplace_back();

	ASSERT_EQ(rdma_listen(listener, 0), 0);
	ASSERT_EQ(rdma_migrate_id(client, active), 0);
	ASSERT_EQ(rdma_connect(client, nullptr), 0);
	ASSERT_EQ(rdma_get_request(listener, &server), 0);
	ASSERT_EQ(rdma_accept(server, nullptr), 0);
	EXPECT_EQ(server->event, nullptr);
	EXPECT_EQ(ExpectCmEvent(active, RDMA_CM_EVENT_ESTABLISHED).param.ud.qp_num,
		  server->qp->qp_num);
}

TEST_F(AnyLink, GetaddrinfoRejectsAQpTypeOfAnotherPortSpace)
{
	const rdma_addrinfo hints = { 0, 0, IBV_QPT_UD, RDMA_PS_TCP };
	rdma_addrinfo *info = nullptr;

	EXPECT_EQ(rdma_getaddrinfo("127.0.0.1", "9", &hints, &info), EAI_SOCKTYPE);
}

TEST_F(AnyLink, RejectEceRejects)
{
	rdma_cm_id *server = SendRequest(Resolve(AddId(active), Listen()));
	const bool is_iwarp = server->verbs->device->transport_type == IBV_TRANSPORT_IWARP;

	ASSERT_EQ(rdma_reject_ece(server, "no", 2), 0);
	const CmEvent rejection = ExpectCmEvent(active, RDMA_CM_EVENT_REJECTED);

	EXPECT_EQ(rejection.status, is_iwarp ? -ECONNRESET : kVendorOptionReject);
	EXPECT_EQ(rejection.data, "no");
}

TEST_F(RoceLink, EceOptionsAndFlowControlReachThePeer)
{
	rdma_cm_id *client = Resolve(AddId(active), Listen());
	rdma_conn_param param = { .flow_control = 1 };
	ibv_ece ece = { 0x123456, 0x89abcdef };

	ASSERT_EQ(rdma_set_local_ece(client, &ece), 0);
	ASSERT_EQ(rdma_connect(client, &param), 0);
	const CmEvent request = ExpectCmEvent(passive, RDMA_CM_EVENT_CONNECT_REQUEST);

	ids.push_back(request.id);
	ece = {};
	ASSERT_EQ(rdma_get_remote_ece(request.id, &ece), 0);
	EXPECT_EQ(ece.options, 0x89abcdef);
	EXPECT_EQ(request.param.conn.flow_control, 1);
	ece.options = 7;
	ASSERT_EQ(rdma_set_local_ece(request.id, &ece), 0);
	ASSERT_EQ(rdma_accept(request.id, &param), 0);
	EXPECT_EQ(ExpectCmEvent(active, RDMA_CM_EVENT_CONNECT_RESPONSE).param.conn.flow_control, 1);
	ece = {};
	ASSERT_EQ(rdma_get_remote_ece(client, &ece), 0);
	EXPECT_EQ(ece.vendor_id, 0x123456U);
	EXPECT_EQ(ece.options, 7U);
}

TEST_F(RoceLink, LeavingAGroupCancelsItsJoinEvent)
{
	rdma_cm_id *id = AddId(active, RDMA_PS_UDP);
	Address group("239.1.2.3");

	ASSERT_EQ(Bind(id, "127.0.0.1"), 0);
	ASSERT_EQ(rdma_join_multicast(id, group.Get(), nullptr), 0);
	ASSERT_EQ(rdma_leave_multicast(id, group.Get()), 0);
	EXPECT_FALSE(WaitUntilReadable(active->fd, 0));
}

TEST_F(LocalLink, DeletingTheDeviceRaisesDeviceRemoval)
{
	ASSERT_EQ(rdmanic_link_add("removable", getenv("SERVER_DEV")), 0) << rdmanic_error();
	EXPECT_EQ(WaitForExit(ForkChild([] {
			  setenv("RDMANIC_DEV", "removable", 1);
			  rdma_event_channel *channel = rdma_create_event_channel();
			  const rdma_cm_id *listener = CreateListener(channel);

			  ASSERT_EQ(rdmanic_link_delete("removable"), 0) << rdmanic_error();
			  EXPECT_EQ(ExpectCmEvent(channel, RDMA_CM_EVENT_DEVICE_REMOVAL).id,
				    listener);
		  })),
		  0);
}

TEST_F(LocalLink, AQpWithNoRequestedInlineSizeSendsInline)
{
	Endpoint end;
	ibv_qp_init_attr attr = MakeQpAttr(end.cq);
	std::array<uint64_t, 4> words = { 1, 2, 3, 4 };
	ibv_sge sge = { reinterpret_cast<uintptr_t>(words.data()), sizeof(words) };
	ibv_send_wr wr = { 1, nullptr, &sge, 1, IBV_WR_RDMA_WRITE, IBV_SEND_INLINE };
	ibv_send_wr *bad_wr = nullptr;

	attr.cap.max_inline_data = 0;
	ibv_qp *qp = ibv_create_qp(end.pd, &attr);

	EXPECT_EQ(attr.cap.max_inline_data, 64U);
	ConnectQps(qp, qp);
	wr.wr.rdma = { end.memory.GetSge(0).addr, end.memory.mr->rkey };
	ASSERT_EQ(ibv_post_send(qp, &wr, &bad_wr), 0);
	EXPECT_EQ(WaitForCompletion(end.cq).status, IBV_WC_SUCCESS);
	EXPECT_EQ(end.memory.word[3], 4U);
}

TEST_F(LocalLink, AWallclockTimestampIsTheSameAtEachRead)
{
	Endpoint end;
	ibv_cq_init_attr_ex cq_attr = { .cqe = 4,
					.wc_flags = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK };
	ibv_cq_ex *cq = ibv_create_cq_ex(end.context, &cq_attr);
	ibv_qp_init_attr attr = MakeQpAttr(ibv_cq_ex_to_cq(cq));
	ibv_qp *qp = ibv_create_qp(end.pd, &attr);
	ibv_poll_cq_attr poll_attr = {};

	ConnectQps(qp, qp);
	ASSERT_EQ(end.memory.PostSend(qp, IBV_WR_RDMA_WRITE, end.memory.GetSge(1)), 0);
	ASSERT_TRUE(WaitUntil([&] { return ibv_start_poll(cq, &poll_attr) == 0; }));
	const uint64_t timestamp_ns = ibv_wc_read_completion_wallclock_ns(cq);

	EXPECT_NEAR(static_cast<double>(timestamp_ns) / 1e9, static_cast<double>(time(nullptr)),
		    60);
	for (int i = 0; i < 1000; i++)
		ASSERT_EQ(ibv_wc_read_completion_wallclock_ns(cq), timestamp_ns);
	ibv_end_poll(cq);
}

TEST_F(LocalLink, QueryQpReturnsTheAddressVectorThatWasSet)
{
	const Endpoint end;
	ibv_qp_attr attr = { .qp_state = IBV_QPS_RTR,
			     .path_mtu = IBV_MTU_1024,
			     .dest_qp_num = end.qp->qp_num,
			     .ah_attr = { .dlid = 1, .sl = 3, .port_num = 1 } };
	ibv_qp_init_attr init_attr;

	ASSERT_EQ(ModifyQpState(end.qp, IBV_QPS_INIT), 0);
	ASSERT_EQ(ibv_modify_qp(end.qp, &attr,
				IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
					IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
					IBV_QP_MIN_RNR_TIMER),
		  0);
	attr = {};
	ASSERT_EQ(ibv_query_qp(end.qp, &attr, IBV_QP_AV, &init_attr), 0);
	EXPECT_EQ(attr.ah_attr.dlid, 1);
	EXPECT_EQ(attr.ah_attr.sl, 3);
	EXPECT_EQ(attr.ah_attr.is_global, 0);
}

// Creates objects until that fails, and expects that `limit` exist then. One of them exists
// already.
template <typename Object>
void ExpectLimit(int limit, int (*destroy)(Object *), const std::function<Object *()> &create)
{
	Object *last = nullptr;

	for (int count = 1; count < limit; count++) {
		last = create();
		ASSERT_NE(last, nullptr) << count;
	}
	EXPECT_EQ(GetErrno(create()), ENOMEM);
	ASSERT_EQ(destroy(last), 0);
	EXPECT_NE(create(), nullptr);
}

// In a child, which has none of the objects of earlier cases.
TEST_F(LocalLink, AdvertisedLimitsAreReachedAndEnforcedAcrossContexts)
{
	EXPECT_EQ(WaitForExit(ForkChild([] {
			  const Endpoint first;
			  ibv_srq_init_attr srq_attr = { .attr = { 1, 1 } };
			  ibv_context *context = OpenDevice();
			  ibv_device_attr limits;

			  ASSERT_EQ(ibv_query_device(context, &limits), 0);
			  ASSERT_NE(ibv_create_srq(first.pd, &srq_attr), nullptr);
			  ibv_pd *pd = nullptr;
			  ibv_cq *cq = nullptr;

			  ExpectLimit<ibv_pd>(limits.max_pd, ibv_dealloc_pd,
					      [&] { return pd = ibv_alloc_pd(context); });
			  ExpectLimit<ibv_cq>(limits.max_cq, ibv_destroy_cq, [&] {
				  return cq = ibv_create_cq(context, 1, nullptr, nullptr, 0);
			  });
			  ExpectLimit<ibv_srq>(limits.max_srq, ibv_destroy_srq,
					       [&] { return ibv_create_srq(pd, &srq_attr); });
			  ExpectLimit<ibv_qp>(limits.max_qp, ibv_destroy_qp, [&] {
				  ibv_qp_init_attr attr = { nullptr, cq,       cq,
							    nullptr, { 1, 1 }, IBV_QPT_RC };

				  return ibv_create_qp(pd, &attr);
			  });
		  })),
		  0);
}

TEST_F(LocalLink, TheMulticastGroupLimitCoversAllLanes)
{
	const Endpoint end;
	std::array<ibv_qp *, 2> qps = {};
	union ibv_gid gid = { .raw = { 0xff, 0x0e } };
	ibv_device_attr limits;

	ASSERT_EQ(ibv_query_device(end.context, &limits), 0);
	for (ibv_qp *&qp : qps) {
		ibv_td_init_attr td_attr = {};
		ibv_parent_domain_init_attr domain_attr = { end.pd,
							    ibv_alloc_td(end.context, &td_attr) };
		ibv_qp_init_attr attr =
			MakeQpAttr(ibv_create_cq(end.context, 1, nullptr, nullptr, 0), IBV_QPT_UD);

		qp = ibv_create_qp(ibv_alloc_parent_domain(end.context, &domain_attr), &attr);
		ASSERT_NE(qp, nullptr);
	}
	for (int i = 0; i < limits.max_mcast_grp; i++) {
		gid.global.interface_id++;
		ASSERT_EQ(ibv_attach_mcast(qps[i % 2], &gid, 0), 0);
	}
	EXPECT_EQ(ibv_attach_mcast(qps[0], &gid, 0), 0);
	gid.global.interface_id++;
	EXPECT_EQ(ibv_attach_mcast(qps[0], &gid, 0), ENOMEM);
}

} // namespace
