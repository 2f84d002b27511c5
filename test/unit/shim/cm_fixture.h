// SPDX-License-Identifier: BSD-3-Clause
// librdmacm helpers for the shim's tests.
#pragma once

#include <arpa/inet.h>

#include <rdma/rdma_cma.h>
#include <rdma/rdma_verbs.h>

#include "fixture.h"

struct LoopbackAddress : sockaddr_in {
	explicit LoopbackAddress(__be16 port)
	    : sockaddr_in{ AF_INET, port, { htonl(INADDR_LOOPBACK) } }
	{
	}

	sockaddr *Get()
	{
		return reinterpret_cast<sockaddr *>(this);
	}
};

struct CmEvent : rdma_cm_event {
	std::string data; // the private data, up to the first NUL
};

// Dequeues and acknowledges the next event, which must have `type`.
inline CmEvent ExpectCmEvent(rdma_event_channel *channel, rdma_cm_event_type type)
{
	rdma_cm_event *event = nullptr;

	if (!WaitUntilReadable(channel->fd) || rdma_get_cm_event(channel, &event))
		throw std::runtime_error(std::string("timed out waiting for ") +
					 rdma_event_str(type));
	const rdma_conn_param &param = event->param.conn;
	CmEvent copy = { *event };

	if (const auto *data = static_cast<const char *>(param.private_data))
		copy.data.assign(data, strnlen(data, param.private_data_len));
	EXPECT_STREQ(rdma_event_str(event->event), rdma_event_str(type));
	rdma_ack_cm_event(event);
	return copy;
}

inline rdma_cm_id *CreateId(rdma_event_channel *channel)
{
	rdma_cm_id *id = nullptr;

	if (rdma_create_id(channel, &id, nullptr, RDMA_PS_TCP))
		throw std::runtime_error("rdma_create_id() failed");
	return id;
}

inline rdma_cm_id *CreateListener(rdma_event_channel *channel, __be16 port = 0)
{
	rdma_cm_id *id = CreateId(channel);

	EXPECT_EQ(rdma_bind_addr(id, LoopbackAddress(port).Get()), 0);
	EXPECT_EQ(rdma_listen(id, 0), 0);
	return id;
}

inline void AddQp(rdma_cm_id *id)
{
	ibv_qp_init_attr attr = MakeQpAttr(nullptr);

	ASSERT_EQ(rdma_create_qp(id, nullptr, &attr), 0);
}

// Returns an id that is ready to connect. It is synchronous if `channel` is null.
inline rdma_cm_id *CreateResolvedId(rdma_event_channel *channel, __be16 port)
{
	rdma_cm_id *id = CreateId(channel);

	EXPECT_EQ(rdma_resolve_addr(id, nullptr, LoopbackAddress(port).Get(), kTimeoutMs), 0);
	if (channel)
		ExpectCmEvent(channel, RDMA_CM_EVENT_ADDR_RESOLVED);
	EXPECT_EQ(rdma_resolve_route(id, kTimeoutMs), 0);
	if (channel)
		ExpectCmEvent(channel, RDMA_CM_EVENT_ROUTE_RESOLVED);
	AddQp(id);
	return id;
}
