// SPDX-License-Identifier: BSD-3-Clause
// A message is acknowledged even if its receiver ends as soon as it has polled the completion.
#include <sys/socket.h>

#include "fixture.h"

namespace
{

void ConnectToPeer(const Endpoint &endpoint, int socket_fd)
{
	uint32_t peer_qpn = 0;

	ASSERT_EQ(write(socket_fd, &endpoint.qp->qp_num, sizeof(peer_qpn)), sizeof(peer_qpn));
	ASSERT_EQ(read(socket_fd, &peer_qpn, sizeof(peer_qpn)), sizeof(peer_qpn));
	for (const ibv_qp_state state : { IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS })
		ASSERT_EQ(ModifyQpState(endpoint.qp, state, peer_qpn), 0);
}

} // namespace

TEST(ForkedDelivery, AnUnsignalledSendSucceedsWhenTheReceiverCallsExit)
{
	std::array<int, 2> socket_fds{};

	ASSERT_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, socket_fds.data()), 0);
	const pid_t receiver_pid = ForkChild([&] {
		const Endpoint receiver;

		ConnectToPeer(receiver, socket_fds[1]);
		ASSERT_EQ(receiver.memory.PostReceive(receiver.qp), 0);
		_exit(WaitForCompletion(receiver.cq).status);
	});
	Endpoint sender;
	ibv_qp_init_attr attr = MakeQpAttr(sender.cq);
	ibv_mw_bind bind = { 0, IBV_SEND_SIGNALED };

	attr.sq_sig_all = 0;
	sender.qp = ibv_create_qp(sender.pd, &attr);
	ConnectToPeer(sender, socket_fds[0]);
	ASSERT_EQ(sender.memory.PostSend(sender.qp), 0);
	// A bind sends nothing, and completes only after the SEND has.
	ASSERT_EQ(ibv_bind_mw(sender.qp, ibv_alloc_mw(sender.pd, IBV_MW_TYPE_1), &bind), 0);
	EXPECT_EQ(WaitForCompletion(sender.cq).status, IBV_WC_SUCCESS);
	EXPECT_EQ(WaitForExit(receiver_pid), 0);
	for (const int fd : socket_fds)
		close(fd);
}
