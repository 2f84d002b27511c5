// SPDX-License-Identifier: BSD-3-Clause
// UC, UD, multicast and service ID resolution (SIDR).
#include "conformance/case.h"

using namespace fixture;

namespace
{

constexpr uint32_t kQkey = 0x11223344;
constexpr Requirement kMulticast = HasDriverCap<RDMANIC_DRIVER_CAP_MULTICAST>;

struct UdQp : Qp {
	explicit UdQp(Node &owner, uint32_t qkey = kQkey) : Qp(owner, MakeQpConfig(RDMANIC_QP_UD))
	{
		rdmanic_roce_qp_attr attr{};

		attr.qkey = qkey;
		ActivateQp(*this, attr);
	}

	rdmanic_wc_status SendTo(const Qp &peer, Wr wr, uint32_t qkey = kQkey)
	{
		const Ah ah(node, node.MakeAhAttr(peer.node.GetAddress()));

		return Execute(wr.SetDestination(ah, peer.GetQpn(), qkey));
	}
};

void WaitForCounter(Node &node, const char *counter, uint64_t count)
{
	node.loop.WaitUntil([&] { return node.GetCounter(counter) >= count; }, counter);
}

} // namespace

CASE(Unreliable, ConnectedCarriesSendsAndWrites, rdmanic_cap_unreliable)
{
	Qp from(a, MakeQpConfig(RDMANIC_QP_UC));
	Qp to(b, MakeQpConfig(RDMANIC_QP_UC));

	Connect(from, to);
	for (const uint32_t size : { 0U, 1U, mtu, 3 * mtu + 1 }) {
		remote_buffer.Poison();
		to.PostRecv(remote_buffer);
		to.PostRecv({});
		ASSERT_EQ(from.Execute(Send(local_buffer.GetPrefix(size))), RDMANIC_WC_OK);
		ASSERT_EQ(from.Execute(Write(local_buffer.GetPrefix(size),
					     remote_buffer.GetSuffix(20000))),
			  RDMANIC_WC_OK);
		ASSERT_EQ(from.Execute(Write(local_buffer.GetPrefix(size),
					     remote_buffer.GetSuffix(40000))
					       .SetImm(9)),
			  RDMANIC_WC_OK);
		EXPECT_EQ(to.recv_cq.WaitForCompletion().length, size);
		EXPECT_EQ(to.recv_cq.WaitForCompletion().imm, 9U);
		for (const size_t offset : { 0, 20000, 40000 })
			EXPECT_TRUE(remote_buffer.GetRange(offset, size)
					    .HasSameBytes(local_buffer.GetPrefix(size)));
	}
}

CASE(Unreliable, ConnectedDropsWhatFindsNoReceive, rdmanic_cap_unreliable)
{
	Qp from(a, MakeQpConfig(RDMANIC_QP_UC));
	Qp to(b, MakeQpConfig(RDMANIC_QP_UC));
	const uint64_t drops = b.GetCounter("drop_no_receive");

	ConnectWithoutCm(from, to);
	ASSERT_EQ(from.Execute(Send(local_buffer.GetPrefix(2 * mtu))), RDMANIC_WC_OK);
	WaitForCounter(b, "drop_no_receive", drops + 1);
	to.PostRecv(remote_buffer);
	ASSERT_EQ(from.Execute(Send(local_buffer.GetPrefix(5))), RDMANIC_WC_OK);
	EXPECT_EQ(to.recv_cq.WaitForCompletion().length, 5U);
}

CASE(Unreliable, AFailedSendStopsOnlyTheSendQueue, rdmanic_cap_unreliable)
{
	Qp from(a, MakeQpConfig(RDMANIC_QP_UC));
	Qp to(b, MakeQpConfig(RDMANIC_QP_UC));

	ConnectWithoutCm(from, to);
	EXPECT_EQ(from.Execute(Read(local_buffer.GetPrefix(8), remote_buffer)),
		  RDMANIC_WC_LOCAL_OPERATION);
	EXPECT_EQ(from.GetState(), RDMANIC_QP_SQE);
	EXPECT_EQ(from.Execute(Send(local_buffer.GetPrefix(8))), RDMANIC_WC_FLUSHED);
	from.PostRecv(local_buffer);
	ASSERT_EQ(to.Execute(Send(remote_buffer.GetPrefix(8))), RDMANIC_WC_OK);
	EXPECT_EQ(from.recv_cq.WaitForCompletion().status, RDMANIC_WC_OK);
	from.SetState(RDMANIC_QP_RTS);
	to.PostRecv(remote_buffer);
	ASSERT_EQ(from.Execute(Send(local_buffer.GetPrefix(9))), RDMANIC_WC_OK);
	EXPECT_EQ(to.recv_cq.WaitForCompletion().length, 9U);
}

CASE(Unreliable, DatagramsFollowAGrh, rdmanic_cap_unreliable)
{
	UdQp from(a);
	UdQp to(b);

	for (const uint32_t size : { 0U, 1U, 255U, mtu }) {
		remote_buffer.Poison();
		to.PostRecv(remote_buffer);
		ASSERT_EQ(from.SendTo(to, Send(local_buffer.GetPrefix(size)).SetImm(size)),
			  RDMANIC_WC_OK);
		const rdmanic_wc wc = to.recv_cq.WaitForCompletion();

		EXPECT_EQ(wc.length, RDMANIC_GRH_BYTES + size);
		EXPECT_EQ(wc.flags & ~RDMANIC_WC_IPV4, RDMANIC_WC_GRH | RDMANIC_WC_WITH_IMM);
		EXPECT_EQ(wc.imm, size);
		EXPECT_EQ(wc.src_qpn, from.GetQpn());
		EXPECT_TRUE(remote_buffer.GetRange(RDMANIC_GRH_BYTES, size)
				    .HasSameBytes(local_buffer.GetPrefix(size)));
		EXPECT_TRUE(remote_buffer.GetSuffix(wc.length).IsPoisoned());
	}
}

CASE(Unreliable, GrhYieldsAnAhToTheSender, rdmanic_cap_unreliable)
{
	UdQp from(a);
	UdQp to(b);
	rdmanic_ah_attr path;

	to.PostRecv(remote_buffer);
	from.PostRecv(local_buffer.GetSuffix(100));
	ASSERT_EQ(from.SendTo(to, Send(local_buffer.GetPrefix(8))), RDMANIC_WC_OK);
	const uint32_t sender = to.recv_cq.WaitForCompletion().src_qpn;

	CheckResult(rdmanic_ah_attr_from_grh(b.dev, remote_buffer.data, &path));
	Ah reply_ah(b, path);

	// The top bit selects the QP's own Q_Key.
	to.Post(Send(remote_buffer.GetPrefix(5)).SetDestination(reply_ah, sender, 0x80000000));
	reply_ah.Destroy();
	EXPECT_EQ(from.recv_cq.WaitForCompletion().length, RDMANIC_GRH_BYTES + 5U);
}

CASE(Unreliable, AWrongQkeyOrNoReceiveIsASilentDrop, rdmanic_cap_unreliable)
{
	UdQp from(a);
	UdQp to(b);
	const uint64_t no_receive_drops = b.GetCounter("drop_no_receive");
	const uint64_t bad_qkey_drops = b.GetCounter("drop_bad_qkey");

	ASSERT_EQ(from.SendTo(to, Send(local_buffer.GetPrefix(1))), RDMANIC_WC_OK);
	WaitForCounter(b, "drop_no_receive", no_receive_drops + 1);
	to.PostRecv(remote_buffer);
	ASSERT_EQ(from.SendTo(to, Send(local_buffer.GetPrefix(2)), kQkey + 1), RDMANIC_WC_OK);
	ASSERT_EQ(from.SendTo(to, Send(local_buffer.GetPrefix(3))), RDMANIC_WC_OK);
	EXPECT_EQ(to.recv_cq.WaitForCompletion().length, RDMANIC_GRH_BYTES + 3U);
	EXPECT_EQ(b.GetCounter("drop_bad_qkey"), bad_qkey_drops + 1);
}

CASE(Unreliable, ADatagramMustFitTheMtuAndTheReceive, rdmanic_cap_unreliable)
{
	UdQp from(a);
	UdQp to(b);

	to.PostRecv(remote_buffer.GetPrefix(RDMANIC_GRH_BYTES + 7));
	ASSERT_EQ(from.SendTo(to, Send(local_buffer.GetPrefix(8))), RDMANIC_WC_OK);
	EXPECT_EQ(to.recv_cq.WaitForCompletion().status, RDMANIC_WC_LOCAL_LENGTH);
	EXPECT_TRUE(remote_buffer.GetSuffix(RDMANIC_GRH_BYTES + 7).IsPoisoned());
	EXPECT_EQ(from.SendTo(to, Send(local_buffer.GetPrefix(a.GetPathMtu() + 1))),
		  RDMANIC_WC_LOCAL_LENGTH);
}

CASE(Unreliable, MulticastReachesEachMemberOnce, kMulticast)
{
	const rdmanic_ah_attr group = a.MakeAhAttr(
		ParseAddress(a.GetAddress().ss_family == AF_INET ? "239.9.8.7" : "ff0e::9:8:7"));
	const Ah ah(a, group);
	const Wr wr =
		Send(local_buffer.GetPrefix(100)).SetDestination(ah, RDMANIC_MULTICAST_QPN, kQkey);
	UdQp from(a);
	UdQp attached(b);
	UdQp detaching(b);

	for (UdQp *member : { &attached, &attached, &detaching }) {
		CheckResult(rdmanic_multicast_attach(*member, &group.dgid));
		member->PostRecv(remote_buffer.GetSuffix(member == &attached ? 0 : 1000));
	}
	detaching.PostRecv(remote_buffer.GetSuffix(1000));
	EXPECT_EQ(rdmanic_qp_destroy(detaching), -EBUSY);
	ASSERT_EQ(from.Execute(wr), RDMANIC_WC_OK);
	EXPECT_EQ(attached.recv_cq.WaitForCompletion().src_qpn, from.GetQpn());
	EXPECT_EQ(detaching.recv_cq.WaitForCompletion().src_qpn, from.GetQpn());
	EXPECT_TRUE(remote_buffer.GetRange(1000 + RDMANIC_GRH_BYTES, 100)
			    .HasSameBytes(local_buffer.GetPrefix(100)));
	EXPECT_TRUE(attached.recv_cq.StaysEmpty());

	CheckResult(rdmanic_multicast_detach(detaching, &group.dgid));
	ASSERT_EQ(from.Execute(wr), RDMANIC_WC_OK);
	EXPECT_EQ(attached.recv_cq.WaitForCompletion().status, RDMANIC_WC_OK);
	EXPECT_FALSE(detaching.recv_cq.PollCompletion());
	CheckResult(rdmanic_multicast_detach(attached, &group.dgid));
	EXPECT_EQ(rdmanic_multicast_detach(attached, &group.dgid), -EINVAL);
}

CASE(Unreliable, SidrResolvesAServiceByPort, rdmanic_cap_unreliable)
{
	UdQp from(a, RDMANIC_CM_QKEY);
	UdQp service(b, RDMANIC_CM_QKEY);
	Conn listener(b, RDMANIC_PS_UDP);
	Conn active_conn(a, RDMANIC_PS_UDP);
	rdmanic_conn_param param = MakeConnParam();

	param.data = "who?";
	param.data_len = 5;
	CheckResult(rdmanic_connect(active_conn, from, ToSockaddr(listener.Listen()), &param));
	const Conn passive_conn(b, b.WaitForEvent(RDMANIC_EVENT_CONNECT_REQUEST));

	EXPECT_STREQ(static_cast<const char *>(passive_conn.GetInfo().peer_param.data), "who?");
	param.data = "this";
	CheckResult(rdmanic_accept(passive_conn, service, &param));
	active_conn.WaitForEvent(RDMANIC_EVENT_ESTABLISHED);
	const auto reply_info = active_conn.GetInfo();

	EXPECT_STREQ(static_cast<const char *>(reply_info.peer_param.data), "this");
	EXPECT_EQ(reply_info.peer_param.qpn, service.GetQpn());
	service.PostRecv(remote_buffer);
	ASSERT_EQ(from.SendTo(service, Send(local_buffer.GetPrefix(8)), reply_info.qkey),
		  RDMANIC_WC_OK);
	EXPECT_EQ(service.recv_cq.WaitForCompletion().status, RDMANIC_WC_OK);
}

CASE(Unreliable, SidrFailsWithoutAService, rdmanic_cap_unreliable)
{
	UdQp from(a);
	Conn active_conn(a, RDMANIC_PS_UDP);

	CheckResult(rdmanic_connect(active_conn, from, ToSockaddr(b.GetAddress(9)), nullptr));
	active_conn.WaitForEvent(RDMANIC_EVENT_UNREACHABLE);
	EXPECT_EQ(active_conn.GetInfo().error, ECONNREFUSED);
}

CASE(Unreliable, QpCreationFailsWithoutTheCapability, Lacks<rdmanic_cap_unreliable>)
{
	EXPECT_THROW(Qp(a, MakeQpConfig(RDMANIC_QP_UC)), std::runtime_error);
	EXPECT_THROW(Qp(a, MakeQpConfig(RDMANIC_QP_UD)), std::runtime_error);
}
