// SPDX-License-Identifier: BSD-3-Clause
// A successful send completion on `tcp=` guarantees delivery, however the sender terminates.
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "support/queues.h"

using namespace fixture;

namespace
{

constexpr const char *kSpec = "tcp=127.0.0.1";
constexpr uint32_t kMessageCount = 32;
constexpr uint32_t kMessageSize = 32768;

enum class Termination {
	kDisconnect,
	kDestroyQp,
	kCloseDevice,
	kExit,
	kKill
};

struct SharedState {
	uint32_t completed_count;
	bool is_receiver_paused;
};

// Stops polling with unread data in its socket, so that closing it resets the connection.
void RunSender(const sockaddr_storage &address, Termination termination,
	       volatile SharedState *state)
{
	EventLoop loop;
	Node node(loop, kSpec);
	const Buffer buffer(node, kMessageSize);
	Qp qp(node);

	buffer.FillRandom(1);
	CheckResult(rdmanic_connect(qp.conn.emplace(node), qp, ToSockaddr(address), nullptr));
	loop.WaitUntil([&] { return state->is_receiver_paused; }, "the receiver to pause");
	for (uint32_t i = 0; i < kMessageCount; i++)
		qp.Post(Send(buffer));
	qp.send_cq.WaitForCompletion();
	loop.RunFor(50 * kMs);
	state->completed_count = 1;
	while (const std::optional<rdmanic_wc> wc = qp.send_cq.PollCompletion())
		state->completed_count += wc->status == RDMANIC_WC_OK ? 1 : 0;
	if (raise(SIGSTOP) != 0)
		_exit(1);
	if (termination == Termination::kCloseDevice)
		return;
	if (termination == Termination::kDisconnect)
		CheckResult(rdmanic_disconnect(*qp.conn));
	if (termination == Termination::kDestroyQp)
		qp.Destroy();
	_exit(0);
}

class TcpDelivery : public testing::TestWithParam<Termination>
{
};

INSTANTIATE_TEST_SUITE_P(Sender, TcpDelivery,
			 testing::Values(Termination::kDisconnect, Termination::kDestroyQp,
					 Termination::kCloseDevice, Termination::kExit,
					 Termination::kKill));

TEST_P(TcpDelivery, CompletedSendsAreReceivedBeforeFlush)
{
	auto *state = static_cast<volatile SharedState *>(mmap(nullptr, sizeof(SharedState),
							       PROT_READ | PROT_WRITE,
							       MAP_SHARED | MAP_ANONYMOUS, -1, 0));
	EventLoop loop;
	Node node(loop, kSpec);
	const Buffer buffer(node, kMessageSize);
	const Buffer expected(node, kMessageSize);
	Conn listener(node);
	const sockaddr_storage address = listener.Listen();
	Qp qp(node);
	int status = 0;
	const pid_t sender_pid = fork();

	if (sender_pid == 0) {
		alarm(60);
		try {
			RunSender(address, GetParam(), state);
		} catch (const std::exception &) {
			_exit(1);
		}
		_exit(0);
	}
	Conn &conn = qp.conn.emplace(node, node.WaitForEvent(RDMANIC_EVENT_CONNECT_REQUEST));

	CheckResult(rdmanic_accept(conn, qp, nullptr));
	conn.WaitForEvent(RDMANIC_EVENT_ESTABLISHED);
	state->is_receiver_paused = true;
	waitpid(sender_pid, &status, WUNTRACED);
	ASSERT_TRUE(WIFSTOPPED(status));
	qp.Post(Send({}).SetUnsignaled());
	rdmanic_lane_flush(node.lane);
	kill(sender_pid, GetParam() == Termination::kKill ? SIGKILL : SIGCONT);
	waitpid(sender_pid, &status, 0);

	// Each receive is posted after its SEND has arrived, and each SEND gets a reply.
	expected.FillRandom(1);
	for (uint32_t i = 0; i < state->completed_count; i++) {
		loop.PollOnce();
		buffer.Poison();
		qp.PostRecv(buffer);
		ASSERT_EQ(qp.recv_cq.WaitForCompletion().status, RDMANIC_WC_OK)
			<< "SEND " << i << " of " << state->completed_count;
		EXPECT_TRUE(buffer.HasSameBytes(expected));
		qp.Post(Send({}).SetUnsignaled());
	}
}

} // namespace
