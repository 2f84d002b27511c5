// SPDX-License-Identifier: BSD-3-Clause
// The connection manager.
#include "conformance/case.h"

using namespace fixture;

namespace
{

rdmanic_conn_param MakeParamWithData(const Slice &data)
{
	rdmanic_conn_param param = MakeConnParam();

	param.data = data.data;
	param.data_len = data.length;
	return param;
}

bool HasPeerData(const Conn &conn, const Slice &data)
{
	const rdmanic_conn_param param = conn.GetInfo().peer_param;

	return param.data_len >= data.length && memcmp(param.data, data.data, data.length) == 0;
}

// A connection request that has reached its listener.
struct PendingRequest {
	PendingRequest(Node &from, rdmanic_qp *qp, Node &to,
		       const rdmanic_conn_param &param = MakeConnParam())
	    : listener(to), active_conn(from), passive_conn(to, SendRequest(qp, param))
	{
	}

	rdmanic_event SendRequest(rdmanic_qp *qp, const rdmanic_conn_param &param)
	{
		CheckResult(
			rdmanic_connect(active_conn, qp, ToSockaddr(listener.Listen()), &param));
		const rdmanic_event event =
			listener.node.WaitForEvent(RDMANIC_EVENT_CONNECT_REQUEST);

		EXPECT_EQ(event.context, &listener);
		return event;
	}

	Conn listener;
	Conn active_conn;
	Conn passive_conn;
};

void ActivateQpFromConn(Qp &qp, const Conn &conn)
{
	for (const auto state : { RDMANIC_QP_INIT, RDMANIC_QP_RTR, RDMANIC_QP_RTS }) {
		rdmanic_roce_qp_attr attr{};
		uint32_t mask = 0;

		CheckResult(rdmanic_conn_qp_attr(conn, state, &attr, &mask));
		CheckResult(rdmanic_roce_qp_modify(qp, &attr, mask));
	}
}

} // namespace

CASE(Connect, CarriesMaximumPrivateDataEachWay)
{
	const Slice request_data = local_buffer.GetPrefix(a.GetLimits().connect_data);
	const Slice reply_data = local_buffer.GetRange(1000, b.GetLimits().accept_data);
	const rdmanic_conn_param too_long =
		MakeParamWithData(local_buffer.GetPrefix(reply_data.length + 1));
	const rdmanic_conn_param reply = MakeParamWithData(reply_data);
	PendingRequest request(a, qa, b, MakeParamWithData(request_data));

	EXPECT_TRUE(HasPeerData(request.passive_conn, request_data));
	EXPECT_EQ(request.passive_conn.GetInfo().listener, request.listener.raw);
	EXPECT_EQ(GetPort(request.passive_conn.GetInfo().peer),
		  GetPort(request.active_conn.GetInfo().local));
	EXPECT_EQ(GetPort(request.passive_conn.GetInfo().local),
		  GetPort(request.active_conn.GetInfo().peer));
	EXPECT_EQ(rdmanic_accept(request.passive_conn, qb, &too_long), -EINVAL);
	CheckResult(rdmanic_accept(request.passive_conn, qb, &reply));
	EXPECT_EQ(request.active_conn.WaitForEvent(RDMANIC_EVENT_ESTABLISHED).context,
		  &request.active_conn);
	EXPECT_TRUE(HasPeerData(request.active_conn, reply_data));
	EXPECT_EQ(qa.GetState(), RDMANIC_QP_RTS);
	request.passive_conn.WaitForEvent(RDMANIC_EVENT_ESTABLISHED);
	EXPECT_EQ(qb.GetState(), RDMANIC_QP_RTS);
}

CASE(Connect, RejectsOversizedPrivateData)
{
	const rdmanic_conn_param param =
		MakeParamWithData(local_buffer.GetPrefix(a.GetLimits().connect_data + 1));
	const Conn active_conn(a);

	EXPECT_EQ(rdmanic_connect(active_conn, qa, ToSockaddr(b.GetAddress(9)), &param), -EINVAL);
}

CASE(Connect, NegotiatesTheLowerReadDepths)
{
	rdmanic_conn_param param = MakeConnParam();
	rdmanic_qp_attr active;
	rdmanic_qp_attr passive;

	param.initiator_depth = 5;
	param.responder_resources = 3;
	PendingRequest request(a, qa, b, param);

	EXPECT_EQ(request.passive_conn.GetInfo().peer_param.responder_resources, 5);
	EXPECT_EQ(request.passive_conn.GetInfo().peer_param.initiator_depth, 3);
	param.initiator_depth = 8;
	param.responder_resources = 4;
	CheckResult(rdmanic_accept(request.passive_conn, qb, &param));
	request.active_conn.WaitForEvent(RDMANIC_EVENT_ESTABLISHED);
	request.passive_conn.WaitForEvent(RDMANIC_EVENT_ESTABLISHED);
	rdmanic_qp_query(qa, &active);
	rdmanic_qp_query(qb, &passive);
	EXPECT_EQ(active.initiator_depth, 4);
	EXPECT_EQ(passive.responder_resources, 4);
	EXPECT_EQ(passive.initiator_depth, 3);
	EXPECT_EQ(active.responder_resources, 3);
}

CASE(Connect, RejectionCarriesDataAndFlushes)
{
	const Slice reject_data = local_buffer.GetPrefix(b.GetLimits().reject_data);
	PendingRequest request(a, qa, b);

	qa.PostRecv(local_buffer);
	CheckResult(rdmanic_reject(request.passive_conn, reject_data.data, reject_data.length));
	request.active_conn.WaitForEvent(RDMANIC_EVENT_REJECTED);
	EXPECT_EQ(request.active_conn.GetInfo().error, ECONNRESET);
	EXPECT_TRUE(HasPeerData(request.active_conn, reject_data));
	EXPECT_EQ(qa.recv_cq.WaitForCompletion().status, RDMANIC_WC_FLUSHED);
}

CASE(Connect, DestroyingARequestRejectsIt)
{
	PendingRequest request(a, qa, b);

	request.passive_conn.Destroy();
	request.active_conn.WaitForEvent(RDMANIC_EVENT_REJECTED);
	EXPECT_NE(request.active_conn.GetInfo().error, 0);
}

CASE(Connect, NoListenerIsEconnrefusedAndNamesThePort)
{
	const sockaddr_storage unused_address = Conn(b).Listen();
	Conn active_conn(a);

	CheckResult(rdmanic_connect(active_conn, qa, ToSockaddr(unused_address), nullptr));
	active_conn.WaitForEvent(RDMANIC_EVENT_REJECTED);
	const auto info = active_conn.GetInfo();

	EXPECT_EQ(info.error, ECONNREFUSED);
	EXPECT_NE(strstr(info.message, std::to_string(GetPort(unused_address)).c_str()), nullptr)
		<< info.message;
}

CASE(Connect, Ipv6WildcardAcceptsIpv4WithoutOwnFamilyFlag)
{
	for (const uint32_t flags : { 0U, uint32_t{ RDMANIC_BIND_OWN_FAMILY } }) {
		const sockaddr_storage any6 = { AF_INET6 };
		Qp qp(a);
		Conn listener(b);
		Conn active_conn(a);

		CheckResult(rdmanic_bind(listener, ToSockaddr(any6), flags));
		CheckResult(rdmanic_listen(listener, 0));
		const sockaddr_storage address = b.GetAddress(GetPort(listener.GetInfo().local));

		CheckResult(rdmanic_connect(active_conn, qp, ToSockaddr(address), nullptr));
		if (!flags || address.ss_family == AF_INET6)
			Conn(b, b.WaitForEvent(RDMANIC_EVENT_CONNECT_REQUEST)).Destroy();
		active_conn.WaitForEvent(RDMANIC_EVENT_REJECTED);
	}
}

CASE(Connect, APortHasOneListenerAtATime)
{
	Conn first(b);
	Conn second(b);
	const sockaddr_storage address = first.Listen();

	EXPECT_EQ(rdmanic_bind(second, ToSockaddr(address), 0), -EADDRINUSE);
	first.Destroy();
	EXPECT_EQ(GetPort(second.Listen(GetPort(address))), GetPort(address));
}

CASE(Connect, ConnsWithReuseaddrShareASourcePort)
{
	Conn first(a);
	Conn second(a);
	Conn exclusive(a);

	CheckResult(rdmanic_bind(first, ToSockaddr(a.GetAddress()), 0));
	const sockaddr_storage source = first.GetInfo().local;

	EXPECT_EQ(rdmanic_bind(second, ToSockaddr(source), RDMANIC_BIND_REUSEADDR), -EADDRINUSE);
	CheckResult(rdmanic_conn_set_bind_flags(first, RDMANIC_BIND_REUSEADDR));
	CheckResult(rdmanic_bind(second, ToSockaddr(source), RDMANIC_BIND_REUSEADDR));
	EXPECT_EQ(rdmanic_bind(exclusive, ToSockaddr(source), 0), -EADDRINUSE);
	EXPECT_EQ(rdmanic_conn_set_bind_flags(second, 0), -EADDRINUSE);
	EXPECT_EQ(rdmanic_listen(second, 0), -EADDRINUSE);

	Qp second_qp(a);
	Conn listeners[] = { Conn(b), Conn(b) };

	CheckResult(rdmanic_connect(first, qa, ToSockaddr(listeners[0].Listen()), nullptr));
	const Conn first_request(b, b.WaitForEvent(RDMANIC_EVENT_CONNECT_REQUEST));
	CheckResult(rdmanic_connect(second, second_qp, ToSockaddr(listeners[1].Listen()), nullptr));
	const Conn second_request(b, b.WaitForEvent(RDMANIC_EVENT_CONNECT_REQUEST));

	EXPECT_EQ(GetPort(first_request.GetInfo().peer), GetPort(source));
	EXPECT_EQ(GetPort(second_request.GetInfo().peer), GetPort(source));
}

CASE(Connect, AListenerDoesNotShareItsPortThroughReuseaddr)
{
	Conn listener(b);
	const Conn other(b);
	const sockaddr_storage address = listener.Listen(0, RDMANIC_BIND_REUSEADDR);

	EXPECT_EQ(rdmanic_bind(other, ToSockaddr(address), RDMANIC_BIND_REUSEADDR), -EADDRINUSE);
}

CASE(Connect, TheIbPortSpaceConnects)
{
	Conn listener(b, RDMANIC_PS_IB);
	Conn active_conn(a, RDMANIC_PS_IB);

	CheckResult(rdmanic_connect(active_conn, qa, ToSockaddr(listener.Listen()), nullptr));
	const Conn passive_conn(b, b.WaitForEvent(RDMANIC_EVENT_CONNECT_REQUEST));

	CheckResult(rdmanic_accept(passive_conn, qb, nullptr));
	active_conn.WaitForEvent(RDMANIC_EVENT_ESTABLISHED);
	EXPECT_EQ(qa.Execute(Write(local_buffer, remote_buffer)), RDMANIC_WC_OK);
}

CASE(Connect, EceRejectionHasItsOwnReason)
{
	PendingRequest request(a, qa, b);

	CheckResult(rdmanic_reject_ece(request.passive_conn, nullptr, 0));
	request.active_conn.WaitForEvent(RDMANIC_EVENT_REJECTED);
	EXPECT_EQ(request.active_conn.GetInfo().error, ECONNRESET);
	EXPECT_EQ(request.active_conn.GetInfo().reject_reason, rdmanic_cap_ib_cm(a.dev) ? 35 : 0);
}

CASE(Connect, ThePassiveSideMaySendFirst)
{
	Connect(qa, qb);
	qa.PostRecv(local_buffer);
	EXPECT_EQ(qb.Execute(Send(remote_buffer.GetPrefix(8))), RDMANIC_WC_OK);
	EXPECT_EQ(qa.recv_cq.WaitForCompletion().length, 8U);
}

CASE(Connect, WithApplicationManagedQpStates, rdmanic_cap_ib_cm)
{
	rdmanic_conn_param param = MakeConnParam();

	param.qpn = qa.GetQpn();
	PendingRequest request(a, nullptr, b, param);

	ActivateQpFromConn(qb, request.passive_conn);
	param.qpn = qb.GetQpn();
	CheckResult(rdmanic_accept(request.passive_conn, nullptr, &param));
	request.active_conn.WaitForEvent(RDMANIC_EVENT_CONNECT_RESPONSE);
	ActivateQpFromConn(qa, request.active_conn);
	CheckResult(rdmanic_establish(request.active_conn));
	request.passive_conn.WaitForEvent(RDMANIC_EVENT_ESTABLISHED);
	WaitForPeerExecution(qa);
	WaitForPeerExecution(qb);
}

CASE(Connect, ManyAtOnceEachReachTheirOwnPeer)
{
	constexpr size_t kCount = 24;
	Conn listener(b);
	const sockaddr_storage address = listener.Listen();
	std::deque<Qp> clients;
	std::deque<Qp> servers;

	for (uint8_t i = 0; i < kCount; i++) {
		Qp &qp = clients.emplace_back(a);
		const rdmanic_conn_param param = MakeParamWithData({ &i, 0, 1 });

		CheckResult(rdmanic_connect(qp.conn.emplace(a), qp, ToSockaddr(address), &param));
		qp.Post(Send(local_buffer.GetRange(100 * i, 100)));
	}
	while (servers.size() < kCount) {
		Qp &qp = servers.emplace_back(b);
		const Conn &passive_conn =
			qp.conn.emplace(b, b.WaitForEvent(RDMANIC_EVENT_CONNECT_REQUEST));

		qp.PostRecv(remote_buffer.GetSuffix(
			100 *
			*static_cast<const uint8_t *>(passive_conn.GetInfo().peer_param.data)));
		CheckResult(rdmanic_accept(passive_conn, qp, nullptr));
	}
	for (Qp &qp : servers)
		ASSERT_EQ(qp.recv_cq.WaitForCompletion().status, RDMANIC_WC_OK);
	EXPECT_TRUE(remote_buffer.GetPrefix(100 * kCount)
			    .HasSameBytes(local_buffer.GetPrefix(100 * kCount)));
}

CASE(Disconnect, FromEitherSideOrBothNotifiesAndFlushesBoth)
{
	for (const int sides : { 1, 2, 3 }) {
		Qp endpoints[] = { Qp(a), Qp(b) };

		Connect(endpoints[0], endpoints[1]);
		for (int i = 0; i < 2; i++) {
			endpoints[i].PostRecv({});
			if ((sides >> i & 1) != 0)
				CheckResult(rdmanic_disconnect(*endpoints[i].conn));
		}
		for (Qp &qp : endpoints) {
			qp.conn->WaitForEvent(RDMANIC_EVENT_DISCONNECTED);
			EXPECT_EQ(qp.recv_cq.WaitForCompletion().status, RDMANIC_WC_FLUSHED);
			EXPECT_EQ(rdmanic_disconnect(*qp.conn), 0);
		}
	}
}

CASE(Disconnect, KeepsWhatWasSentBefore)
{
	Connect(qa, qb);
	qb.PostRecv(remote_buffer);
	ASSERT_EQ(qa.Execute(Send(local_buffer)), RDMANIC_WC_OK);
	CheckResult(rdmanic_disconnect(*qa.conn));
	qb.conn->WaitForEvent(RDMANIC_EVENT_DISCONNECTED);
	EXPECT_EQ(qb.recv_cq.WaitForCompletion().status, RDMANIC_WC_OK);
	EXPECT_TRUE(remote_buffer.HasSameBytes(local_buffer));
}

CASE(Disconnect, FollowsDestructionInEitherOrder)
{
	Qp from(a);
	Qp to(b);

	Connect(qa, qb);
	Connect(from, to);
	qa.Destroy();
	qa.conn.reset();
	from.conn.reset();
	from.Destroy();
	for (Qp *peer : { &qb, &to }) {
		peer->conn->WaitForEvent(RDMANIC_EVENT_DISCONNECTED);
		EXPECT_EQ(peer->GetState(), RDMANIC_QP_ERROR);
	}
}
