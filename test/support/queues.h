// SPDX-License-Identifier: BSD-3-Clause
// RAII wrappers for queues and connections, and QP connection with or without the CM.
#pragma once

#include "support/work.h"

namespace fixture
{

// Owns a library object, and converts implicitly to its pointer.
template <typename T> class Handle
{
public:
	Handle(const Handle &) = delete;
	Handle &operator=(const Handle &) = delete;

	~Handle()
	{
		Destroy();
	}

	void Destroy()
	{
		if (raw != nullptr) {
			node.DiscardEvents(raw);
			destroy_(raw);
		}
		raw = nullptr;
	}

	operator T *() const
	{
		return raw;
	}

	bool HasEvent(rdmanic_event_type type)
	{
		return node.PopEvent(type, raw).has_value();
	}

	rdmanic_event WaitForEvent(rdmanic_event_type type)
	{
		return node.WaitForEvent(type, raw);
	}

	Node &node;
	T *raw = nullptr;

protected:
	Handle(Node &owner, std::function<void(T *)> destroy)
	    : node(owner), destroy_(std::move(destroy))
	{
	}

private:
	std::function<void(T *)> destroy_;
};

struct Cq : Handle<rdmanic_cq> {
	Cq(Node &owner, uint32_t depth);

	std::optional<rdmanic_wc> PollCompletion();
	rdmanic_wc WaitForCompletion(); // polls until a completion arrives
	bool StaysEmpty();		// during EventLoop::RunUntilIdle()
};

struct Srq : Handle<rdmanic_rq> {
	Srq(Node &owner, uint32_t depth, uint32_t limit = 0);
};

struct MemoryWindow : Handle<rdmanic_mw> {
	MemoryWindow(Node &owner, rdmanic_mw_type type);

	uint32_t GetNextKey() const;
};

struct Ah : Handle<rdmanic_ah> {
	Ah(Node &owner, const rdmanic_ah_attr &path);
};

struct Conn : Handle<rdmanic_conn> {
	explicit Conn(Node &owner, rdmanic_port_space space = RDMANIC_PS_TCP);
	Conn(Node &owner, const rdmanic_event &request);

	// Listens on the node's address and `port` (0 for an ephemeral one). Returns the bound
	// address.
	sockaddr_storage Listen(uint16_t port = 0, uint32_t bind_flags = 0, int family = AF_UNSPEC);
	struct rdmanic_conn_info GetInfo() const;
};

// Queue depths of 64, 4 SGEs and 64 inline bytes. Qp replaces null CQs with its own, and a null PD
// with the node's.
struct rdmanic_qp_config MakeQpConfig(rdmanic_qp_type type = RDMANIC_QP_RC);

// A base class, so that the CQs are destroyed after the QP.
struct QpCqs {
	Cq send_cq;
	Cq recv_cq;
};

struct Qp : QpCqs, Handle<rdmanic_qp> {
	explicit Qp(Node &owner, struct rdmanic_qp_config config = MakeQpConfig());

	uint32_t GetQpn() const;
	enum rdmanic_qp_state GetState() const;
	void SetState(enum rdmanic_qp_state state);
	void WaitForState(enum rdmanic_qp_state state);

	void Post(const rdmanic_wr &wr);
	void PostRecv(const Slice &slice, uint64_t id = 0);

	// Posts `wr`, waits for the next send completion, and returns its status.
	rdmanic_wc_status Execute(const rdmanic_wr &wr);

	std::optional<Conn> conn; // set by Connect()
};

void PostRecv(rdmanic_rq *rq, const Slice &slice, uint64_t id = 0);

rdmanic_conn_param MakeConnParam();

// Connects through the CM, on any transport. Both sides use `param`.
void Connect(Qp &active, Qp &passive, const rdmanic_conn_param &param = MakeConnParam(),
	     int family = AF_UNSPEC);

// Default attributes without a destination: both PSNs 0, a 67 ms ACK timeout, 7 retries, infinite
// RNR retries with a 10 us timer, 16 outstanding READs in each direction, all remote access, and
// the port's path MTU.
rdmanic_roce_qp_attr MakeRoceAttr();

// Moves a RoCE QP through each state up to `state`, without the CM. A UD QP uses only `qkey` and
// `sq_psn`.
void ActivateQp(Qp &qp, rdmanic_roce_qp_attr attr, enum rdmanic_qp_state state = RDMANIC_QP_RTS);

// Returns `attr` with the address vector, QPN and path MTU that connect `qp` to `peer`.
rdmanic_roce_qp_attr MakePeerAttr(const Qp &qp, const Qp &peer,
				  rdmanic_roce_qp_attr attr = MakeRoceAttr(),
				  int family = AF_UNSPEC);

// Connects two QPs without the CM. `first` uses `attr`; `second` uses it with the PSNs swapped.
void ConnectWithoutCm(Qp &first, Qp &second, rdmanic_roce_qp_attr attr = MakeRoceAttr(),
		      int family = AF_UNSPEC);

} // namespace fixture
