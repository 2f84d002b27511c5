// SPDX-License-Identifier: BSD-3-Clause
// What a forked child inherits from an open device. isolation.sh runs these in a namespace.
#include <sys/socket.h>

#include <atomic>
#include <filesystem>
#include <format>
#include <future>
#include <thread>

#include "support/process.h"
#include "support/traffic.h"

extern "C" {
#include "device.h"
#include "ether_private.h"
}

using namespace fixture;

namespace
{

struct SpecPair {
	const char *name;
	const char *local;
	const char *remote;
};

class Fork : public testing::TestWithParam<SpecPair>
{
protected:
	void ExpectNothingInherited() const
	{
		EXPECT_EQ(ListDescriptors(), initial_descriptors);
		EXPECT_EQ(ListSharedMappings(), initial_mappings);
	}

	const std::set<int> initial_descriptors = ListDescriptors();
	const std::set<std::string> initial_mappings = ListSharedMappings();
	EventLoop loop;
	Node local{ loop, GetParam().local };
	Node remote{ loop, GetParam().remote };
};

TEST_P(Fork, ChildKeepsNoDescriptorOrSharedMapping)
{
	Traffic traffic(local, remote);

	traffic.DeliverMessages(10);
	EXPECT_TRUE(RunInChild([&] { ExpectNothingInherited(); }));
	traffic.DeliverMessages(10);
}

TEST_P(Fork, ChildKeepsNothingThatAnotherThreadIsOpening)
{
	std::atomic<int> iteration_count = 0;
	const std::jthread opener([&](const std::stop_token &stop) {
		while (!stop.stop_requested()) {
			EventLoop private_loop;
			Node node(private_loop, GetParam().local);
			Conn listener(node);

			listener.Listen();
			iteration_count++;
		}
	});

	// glibc's allocator reads some files once, and those descriptors are not the library's.
	while (iteration_count < 3)
		std::this_thread::yield();
	for (int i = 0; i < 100 || iteration_count < 20; i++)
		ASSERT_TRUE(RunInChild([&] { ExpectNothingInherited(); }));
}

TEST_P(Fork, DestroyingInheritedObjectsAffectsNeitherProcess)
{
	auto traffic = std::make_unique<Traffic>(local, remote);

	traffic->DeliverMessages(10);
	EXPECT_TRUE(RunInChild([&] {
		std::vector<std::array<int, 2>> pairs(32);
		char byte = 0;

		closefrom(STDERR_FILENO + 1);
		for (auto &pair : pairs)
			ASSERT_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, pair.data()), 0);
		traffic.reset();
		rdmanic_dev_close(local.dev);
		rdmanic_dev_close(remote.dev);
		for (const auto &pair : pairs) {
			ASSERT_EQ(send(pair[0], "x", 1, MSG_NOSIGNAL), 1);
			ASSERT_EQ(recv(pair[1], &byte, 1, MSG_DONTWAIT), 1);
		}
	}));
	traffic->DeliverMessages(100);
}

TEST_P(Fork, ChildOpensTheDeviceAgain)
{
	// The parent's lanes are not polled during this, so the child listens on a third address.
	const std::string spec = GetParam().remote;

	EXPECT_TRUE(RunInChild([&] {
		EventLoop private_loop;
		Node sender(private_loop, GetParam().local);
		Node receiver(private_loop, spec.ends_with(".2") ? spec + "0" : spec);

		Traffic(sender, receiver).DeliverMessages(10);
	}));
}

INSTANTIATE_TEST_SUITE_P(, Fork,
			 testing::Values(SpecPair{ "local", "local=fork", "local=fork" },
					 SpecPair{ "udp", "udp=127.0.0.1", "udp=127.0.0.2" },
					 SpecPair{ "tcp", "tcp=127.0.0.1", "tcp=127.0.0.2" }),
			 [](const auto &info) { return info.param.name; });

// Every descriptor that can carry frames or refer to memory: all but pipes, eventfds and the like.
std::set<int> ListDataDescriptors()
{
	std::set<int> descriptors = ListDescriptors();

	std::erase_if(descriptors, [](int fd) {
		const std::string name =
			std::filesystem::read_symlink("/proc/self/fd/" + std::to_string(fd));

		return name.starts_with("pipe:") || name.starts_with("anon_inode:[");
	});
	return descriptors;
}

// EAL starts once in a process, so each test runs in a child. The parameter has devargs.
class ForkWithDpdk : public testing::TestWithParam<SpecPair>
{
protected:
	static void RunWithEal(const std::function<void()> &body)
	{
		EXPECT_TRUE(RunInChild([&] {
			const std::string arguments = std::string("--vdev ") + GetParam().local +
						      " --vdev " + GetParam().remote;

			setenv("RDMANIC_EAL", arguments.c_str(), 1);
			body();
		}));
	}

	static std::string MakeSpec(int index)
	{
		return std::format("port=net_{}{},ip=10.77.0.{}/24", GetParam().name, index,
				   index + 1);
	}
};

TEST_P(ForkWithDpdk, ChildKeepsOnlyTheApplicationsResources)
{
	RunWithEal([] {
		const int earlier_socket = socket(AF_PACKET, SOCK_RAW, 0);
		std::set<int> expected_descriptors = ListDataDescriptors();
		const std::set<std::string> expected_mappings = ListSharedMappings();
		EventLoop loop;
		Node server(loop, MakeSpec(0));
		const int later_socket = socket(AF_PACKET, SOCK_RAW, 0);
		Node client(loop, MakeSpec(1));
		auto traffic = std::make_unique<Traffic>(client, server);

		ASSERT_GE(std::min(earlier_socket, later_socket), 0);
		expected_descriptors.insert({ later_socket, socket(AF_PACKET, SOCK_RAW, 0) });
		traffic->DeliverMessages(10);
		EXPECT_TRUE(RunInChild([&] {
			EXPECT_EQ(ListDataDescriptors(), expected_descriptors);
			EXPECT_EQ(ListSharedMappings(), expected_mappings);
			EXPECT_TRUE(GetOpenError(MakeSpec(0)).contains("forked while"));
			traffic.reset();
			rdmanic_dev_close(client.dev);
			rdmanic_dev_close(server.dev);
		}));
		traffic->DeliverMessages(100);
	});
}

TEST_P(ForkWithDpdk, ChildOpensAPortIfNoneWasOpen)
{
	RunWithEal([] {
		ASSERT_EQ(GetOpenError(MakeSpec(0)), "");
		EXPECT_TRUE(RunInChild([] { EXPECT_EQ(GetOpenError(MakeSpec(0)), ""); }));
	});
}

INSTANTIATE_TEST_SUITE_P(
	, ForkWithDpdk,
	testing::Values(SpecPair{ "af_packet", "net_af_packet0,iface=fork0",
				  "net_af_packet1,iface=fork1 --file-prefix fork" },
			SpecPair{ "memif", "net_memif0,role=server", "net_memif1,role=client" }),
	[](const auto &info) { return info.param.name; });

// Runs `body` in a child that is forked while another thread holds `mutex`. That thread unlocks it
// after a timeout, in case fork() waits for it.
bool RunInChildWhileLocked(pthread_mutex_t *mutex, const std::function<void()> &body)
{
	std::promise<void> locked;
	const std::jthread holder([&] {
		pthread_mutex_lock(mutex);
		locked.set_value();
		std::this_thread::sleep_for(std::chrono::milliseconds(200));
		pthread_mutex_unlock(mutex);
	});

	locked.get_future().wait();
	return RunInChild([&] {
		alarm(10);
		body();
	});
}

TEST(ForkDuringACall, ChildFreesKeysThatAnotherThreadWasUsing)
{
	EventLoop loop;
	Node node(loop, "local=fork");
	auto buffer = std::make_unique<Buffer>(node, 4096);
	mkey_reader reader = {};
	rdmanic_mw *window = nullptr;

	CheckResult(rdmanic_mw_alloc(node.pd, RDMANIC_MW_TYPE_2, &window));
	bool &is_updating = reinterpret_cast<mkey *>(window)->updating;

	// The state of a lane that is binding `window` in a poll.
	mkey_reader_add(&node.dev->keys, &reader);
	mkey_reader_enter(&reader);
	is_updating = true;
	EXPECT_TRUE(RunInChildWhileLocked(&node.dev->keys.lock, [&] {
		buffer.reset();
		rdmanic_mw_free(window);
	}));
	is_updating = false;
	mkey_reader_remove(&node.dev->keys, &reader);
	rdmanic_mw_free(window);
}

TEST_P(ForkWithDpdk, ChildLeavesAGroupThatAnotherThreadWasReporting)
{
	RunWithEal([] {
		const in6_addr group = { { { 0xff, 0x0e, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0,
					     1 } } };
		EventLoop loop;
		Node node(loop, MakeSpec(0) + ",ip=fd77::1/64");
		auto qp = std::make_unique<Qp>(node, MakeQpConfig(RDMANIC_QP_UD));

		CheckResult(rdmanic_multicast_attach(*qp, &group));
		EXPECT_TRUE(
			RunInChildWhileLocked(&to_ether_port(node.dev->port)->groups_mutex, [&] {
				CheckResult(rdmanic_multicast_detach(*qp, &group));
				qp.reset();
			}));
	});
}

TEST(ForkWithLibraryMemory, ChildSharesOnlyTheAllocatedBytes)
{
	constexpr size_t kLength = 1 << 16;
	const size_t initial_count = ListSharedMappings().size();
	EventLoop loop;
	Node local(loop, "local=fork");
	Node remote(loop, "local=fork");
	const Buffer source(local, kLength, kAllAccess, Buffer::kLibrary);
	const Buffer target(remote, kLength);
	Qp requester(local);
	Qp responder(remote);

	// The responder maps the source's segment to copy from it.
	Connect(requester, responder);
	ASSERT_EQ(requester.Execute(Write(source.FillRandom(1), target)), RDMANIC_WC_OK);
	EXPECT_TRUE(RunInChild([&] {
		EXPECT_EQ(ListSharedMappings().size(), initial_count + 1);
		source.GetWord() = 42;
		rdmanic_dev_close(local.dev);
		EXPECT_EQ(ListSharedMappings().size(), initial_count);
	}));
	EXPECT_EQ(source.GetWord(), 42U);
}

} // namespace
