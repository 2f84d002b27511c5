// SPDX-License-Identifier: BSD-3-Clause
#include "support/queues.h"

#include <stdexcept>

namespace fixture
{

Cq::Cq(Node &owner, uint32_t depth) : Handle(owner, rdmanic_cq_destroy)
{
	CheckResult(rdmanic_cq_create(node.lane, depth, this, &raw));
}

std::optional<rdmanic_wc> Cq::PollCompletion()
{
	rdmanic_wc wc;

	return rdmanic_cq_burst(raw, &wc, 1) == 1 ? std::optional(wc) : std::nullopt;
}

rdmanic_wc Cq::WaitForCompletion()
{
	rdmanic_wc wc;

	node.loop.WaitUntil([&] { return rdmanic_cq_burst(raw, &wc, 1) == 1; }, "a completion");
	return wc;
}

bool Cq::StaysEmpty()
{
	node.loop.RunUntilIdle();
	return !PollCompletion();
}

Srq::Srq(Node &owner, uint32_t depth, uint32_t limit) : Handle(owner, rdmanic_srq_destroy)
{
	const rdmanic_srq_attr attr = { node.pd, depth, 1, limit, this };

	CheckResult(rdmanic_srq_create(node.lane, &attr, &raw));
}

MemoryWindow::MemoryWindow(Node &owner, rdmanic_mw_type type) : Handle(owner, rdmanic_mw_free)
{
	CheckResult(rdmanic_mw_alloc(node.pd, type, &raw));
}

uint32_t MemoryWindow::GetNextKey() const
{
	return rdmanic_key_next(rdmanic_mw_key(raw));
}

Ah::Ah(Node &owner, const rdmanic_ah_attr &path) : Handle(owner, rdmanic_ah_destroy)
{
	CheckResult(rdmanic_ah_create(node.lane, node.pd, &path, &raw));
}

Conn::Conn(Node &owner, rdmanic_port_space space) : Handle(owner, rdmanic_conn_destroy)
{
	CheckResult(rdmanic_conn_create(node.lane, space, this, &raw));
}

Conn::Conn(Node &owner, const rdmanic_event &request) : Handle(owner, rdmanic_conn_destroy)
{
	raw = request.conn;
}

sockaddr_storage Conn::Listen(uint16_t port, uint32_t bind_flags, int family)
{
	CheckResult(rdmanic_bind(raw, ToSockaddr(node.GetAddress(port, family)), bind_flags));
	CheckResult(rdmanic_listen(raw, 0));
	return GetInfo().local;
}

struct rdmanic_conn_info Conn::GetInfo() const
{
	struct rdmanic_conn_info info;

	rdmanic_conn_info(raw, &info);
	return info;
}

struct rdmanic_qp_config MakeQpConfig(rdmanic_qp_type type)
{
	struct rdmanic_qp_config config{};

	config.type = type;
	config.send_depth = config.recv_depth = 64;
	config.send_sge = config.recv_sge = 4;
	config.inline_bytes = 64;
	return config;
}

Qp::Qp(Node &owner, struct rdmanic_qp_config config)
    : QpCqs{ { owner, 2 * config.send_depth }, { owner, 2 * config.recv_depth } },
      Handle(owner, rdmanic_qp_destroy)
{
	config.pd = config.pd != nullptr ? config.pd : node.pd;
	config.send_cq = config.send_cq != nullptr ? config.send_cq : send_cq.raw;
	config.recv_cq = config.recv_cq != nullptr ? config.recv_cq : recv_cq.raw;
	config.context = this;
	CheckResult(rdmanic_qp_create(node.lane, &config, &raw));
}

uint32_t Qp::GetQpn() const
{
	return rdmanic_qp_number(raw);
}

enum rdmanic_qp_state Qp::GetState() const
{
	return rdmanic_qp_state(raw);
}

void Qp::SetState(enum rdmanic_qp_state state)
{
	const rdmanic_qp_attr attr = { state };

	CheckResult(rdmanic_qp_modify(
		raw, &attr,
		RDMANIC_QP_ATTR_STATE |
			(state == RDMANIC_QP_SQD ? RDMANIC_QP_ATTR_NOTIFY_DRAINED : 0)));
}

void Qp::WaitForState(enum rdmanic_qp_state state)
{
	node.loop.WaitUntil([&] { return GetState() == state; },
			    "QP state " + std::to_string(state));
}

void Qp::Post(const rdmanic_wr &wr)
{
	if (rdmanic_send_burst(raw, &wr, 1) != 1)
		throw std::runtime_error("rdmanic_send_burst: the send queue is full");
}

void Qp::PostRecv(const Slice &slice, uint64_t id)
{
	fixture::PostRecv(rdmanic_qp_rq(raw), slice, id);
}

rdmanic_wc_status Qp::Execute(const rdmanic_wr &wr)
{
	Post(wr);
	return static_cast<rdmanic_wc_status>(send_cq.WaitForCompletion().status);
}

void PostRecv(rdmanic_rq *rq, const Slice &slice, uint64_t id)
{
	const rdmanic_recv_wr wr = { id, 0, { slice.ToSge() } };

	if (rdmanic_recv_burst(rq, &wr, 1) != 1)
		throw std::runtime_error("rdmanic_recv_burst: the receive queue is full");
}

rdmanic_conn_param MakeConnParam()
{
	rdmanic_conn_param param;

	rdmanic_conn_param_init(&param);
	return param;
}

void Connect(Qp &active, Qp &passive, const rdmanic_conn_param &param, int family)
{
	Conn listener(passive.node);
	const sockaddr_storage address = listener.Listen(0, 0, family);
	Conn &active_conn = active.conn.emplace(active.node);

	CheckResult(rdmanic_connect(active_conn, active, ToSockaddr(address), &param));
	Conn &passive_conn = passive.conn.emplace(
		passive.node, passive.node.WaitForEvent(RDMANIC_EVENT_CONNECT_REQUEST));

	CheckResult(rdmanic_accept(passive_conn, passive, &param));
	active_conn.WaitForEvent(RDMANIC_EVENT_ESTABLISHED);
	passive_conn.WaitForEvent(RDMANIC_EVENT_ESTABLISHED);
}

rdmanic_roce_qp_attr MakeRoceAttr()
{
	rdmanic_roce_qp_attr attr{};

	attr.base.access = kRemoteAccess;
	attr.base.initiator_depth = attr.base.responder_resources = 16;
	attr.timeout = 14;
	attr.retry_count = attr.rnr_retry_count = 7;
	attr.min_rnr_timer = 1;
	return attr;
}

void ActivateQp(Qp &qp, rdmanic_roce_qp_attr attr, enum rdmanic_qp_state state)
{
	constexpr uint32_t kPeerMask =
		RDMANIC_QP_ATTR_PEER | RDMANIC_QP_ATTR_PATH_MTU | RDMANIC_QP_ATTR_RQ_PSN;
	// Indexed by QP type, then by the transition: to INIT, RTR and RTS.
	constexpr uint32_t kMasks[3][3] = {
		{ RDMANIC_QP_ATTR_ACCESS,
		  kPeerMask | RDMANIC_QP_ATTR_MIN_RNR_TIMER | RDMANIC_QP_ATTR_RESPONDER_RESOURCES,
		  RDMANIC_QP_ATTR_SQ_PSN | RDMANIC_QP_ATTR_TIMEOUT | RDMANIC_QP_ATTR_RETRY_COUNT |
			  RDMANIC_QP_ATTR_RNR_RETRY_COUNT | RDMANIC_QP_ATTR_INITIATOR_DEPTH },
		{ RDMANIC_QP_ATTR_ACCESS, kPeerMask, RDMANIC_QP_ATTR_SQ_PSN },
		{ RDMANIC_QP_ATTR_QKEY, 0, RDMANIC_QP_ATTR_SQ_PSN },
	};
	struct rdmanic_qp_config config;

	rdmanic_qp_config(qp, &config);
	if (attr.path_mtu == 0)
		attr.path_mtu = qp.node.GetPathMtu();
	for (int next_state = qp.GetState() + 1; next_state <= state; next_state++) {
		attr.base.state = static_cast<enum rdmanic_qp_state>(next_state);
		CheckResult(rdmanic_roce_qp_modify(
			qp, &attr, RDMANIC_QP_ATTR_STATE | kMasks[config.type][next_state - 1]));
	}
}

rdmanic_roce_qp_attr MakePeerAttr(const Qp &qp, const Qp &peer, rdmanic_roce_qp_attr attr,
				  int family)
{
	const uint8_t traffic_class = attr.ah.traffic_class;

	attr.ah = qp.node.MakeAhAttr(peer.node.GetAddress(0, family));
	attr.ah.traffic_class = traffic_class;
	attr.dest_qpn = peer.GetQpn();
	if (attr.path_mtu == 0)
		attr.path_mtu = std::min(qp.node.GetPathMtu(), peer.node.GetPathMtu());
	return attr;
}

void ConnectWithoutCm(Qp &first, Qp &second, rdmanic_roce_qp_attr attr, int family)
{
	ActivateQp(first, MakePeerAttr(first, second, attr, family));
	std::swap(attr.sq_psn, attr.rq_psn);
	ActivateQp(second, MakePeerAttr(second, first, attr, family));
}

} // namespace fixture
