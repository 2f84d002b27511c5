// SPDX-License-Identifier: BSD-3-Clause
// Processes with one network namespace and separate /dev/shm mounts, as in containers. isolation.sh
// runs these.
#include <gmock/gmock.h>
#include <sched.h>
#include <sys/mount.h>

#include "support/process.h"
#include "support/traffic.h"

using namespace fixture;
using testing::HasSubstr;

namespace
{

bool RunWithPrivateDevShm(const std::function<void()> &body)
{
	return RunInChild([&] {
		ASSERT_EQ(unshare(CLONE_NEWNS), 0);
		ASSERT_EQ(mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr), 0);
		ASSERT_EQ(mount("tmpfs", "/dev/shm", "tmpfs", 0, nullptr), 0);
		body();
	});
}

TEST(SeparateDevShm, SecondUdpOpenFailsUntilTheFirstCloses)
{
	EventLoop loop;
	auto server = std::make_unique<Node>(loop, "udp=127.0.0.2");

	EXPECT_TRUE(RunWithPrivateDevShm([] {
		rdmanic_dev *dev = nullptr;

		EXPECT_EQ(rdmanic_dev_open("udp=127.0.0.2", &dev), -EADDRINUSE);
		EXPECT_THAT(rdmanic_error(), HasSubstr("/dev/shm"));
		EXPECT_EQ(GetOpenError("udp=127.0.0.20"), "");
	}));
	EXPECT_TRUE(RunInChild([] { EXPECT_EQ(GetOpenError("udp=127.0.0.2"), ""); }));
	server.reset();
	EXPECT_TRUE(RunWithPrivateDevShm([] { EXPECT_EQ(GetOpenError("udp=127.0.0.2"), ""); }));
}

TEST(SeparateDevShm, ProcessesShareTcpAddressButNotPort)
{
	EventLoop loop;
	Node client(loop, "tcp=127.0.0.1");
	Node server(loop, "tcp=127.0.0.2");
	Conn listener(server);
	const uint16_t port = GetPort(listener.Listen());
	Traffic traffic(client, server);

	EXPECT_TRUE(RunWithPrivateDevShm([&] {
		EventLoop private_loop;
		Node child_client(private_loop, "tcp=127.0.0.1");
		Node child_server(private_loop, "tcp=127.0.0.2");

		Traffic(child_client, child_server).DeliverMessages(10);
		EXPECT_ANY_THROW(Conn(child_server).Listen(port));
		EXPECT_THAT(rdmanic_error(), HasSubstr("in use"));
	}));
	traffic.DeliverMessages(10);
}

} // namespace
