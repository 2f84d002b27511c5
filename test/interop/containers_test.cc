// SPDX-License-Identifier: BSD-3-Clause
// Resource limits, stopped peers and other users. isolation.sh runs these in a namespace.
#include <gmock/gmock.h>
#include <linux/filter.h>
#include <linux/netlink.h>
#include <linux/seccomp.h>
#include <sys/fsuid.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>

#include <filesystem>
#include <list>

#include "support/process.h"
#include "support/traffic.h"

extern "C" {
#include "core_lane.h"
#include "fork.h"
#include "shared_block.h"
#include "shm_lane.h"
#include "shm_reservation.h"
#include "shm_socket.h"
}

using namespace fixture;
using testing::HasSubstr;

namespace
{

constexpr uint32_t kMessageBytes = 64 * 1024;

void SetLimit(int resource, rlim_t value)
{
	rlimit limit = {};

	getrlimit(resource, &limit);
	limit.rlim_cur = value;
	ASSERT_EQ(setrlimit(resource, &limit), 0);
}

class ThreeLanes : public testing::Test
{
protected:
	EventLoop loop;
	Node sender{ loop, "local=" + MakeUniqueName("lanes") };
	Node receiver{ loop, sender };
	Node third{ loop, sender };
};

using StoppedLane = ThreeLanes;

struct UdQp : Qp {
	explicit UdQp(Node &owner) : Qp(owner, MakeQpConfig(RDMANIC_QP_UD))
	{
		ActivateQp(*this, {});
	}
};

TEST_F(StoppedLane, DatagramsToItAreDroppedAndOthersArrive)
{
	const Buffer source(sender, 4096);
	const Buffer sink(third, 8192);
	const Buffer late_sink(receiver, 8192);
	const Ah ah(sender, sender.MakeAhAttr(sender.GetAddress()));
	UdQp from(sender);
	UdQp stopped(receiver);
	UdQp running(third);
	const auto send_to = [&](const Qp &to) {
		return from.Execute(Send(source).SetDestination(ah, to.GetQpn(), 0));
	};

	// A receiver that is only slow loses nothing.
	for (int i = 0; i < 1000; i++)
		ASSERT_EQ(send_to(stopped), RDMANIC_WC_OK);
	EXPECT_EQ(sender.GetCounter("drop_hand_off"), 0U);
	receiver.paused = true;
	for (int i = 0; i < 1000; i++) {
		running.PostRecv(sink);
		ASSERT_EQ(send_to(stopped), RDMANIC_WC_OK);
		ASSERT_EQ(send_to(running), RDMANIC_WC_OK);
		ASSERT_EQ(running.recv_cq.WaitForCompletion().status, RDMANIC_WC_OK);
	}
	const uint64_t drop_count = sender.GetCounter("drop_hand_off");

	EXPECT_GT(drop_count, 0U);
	receiver.paused = false;
	loop.WaitUntil([&] { return receiver.GetCounter("drop_no_receive") == 2000 - drop_count; },
		       "the queued datagrams");
	stopped.PostRecv(late_sink);
	ASSERT_EQ(send_to(stopped), RDMANIC_WC_OK);
	EXPECT_EQ(stopped.recv_cq.WaitForCompletion().status, RDMANIC_WC_OK);
}

TEST_F(StoppedLane, QpsThatWaitForItDoNotDelayOthers)
{
	const Buffer source(sender, kMessageBytes);
	const Buffer stopped_sink(receiver, kMessageBytes);
	const Buffer sink(third, 8);
	std::list<Qp> waiting_qps;
	std::list<Qp> stopped_qps;
	Qp from(sender);
	Qp to(third);

	ConnectWithoutCm(from, to);
	receiver.paused = true;
	for (int i = 0; i < 100; i++) {
		ConnectWithoutCm(waiting_qps.emplace_back(sender),
				 stopped_qps.emplace_back(receiver));
		waiting_qps.back().Post(Write(source, stopped_sink));
	}
	loop.RunUntilIdle();
	while (rdmanic_lane_flush(sender.lane) != 0)
		continue;
	from.Post(Write(source.GetPrefix(8).FillRandom(1), sink));
	rdmanic_lane_flush(sender.lane);
	rdmanic_lane_poll(third.lane);
	EXPECT_TRUE(sink.HasSameBytes(source.GetPrefix(8)));
	receiver.paused = false;
	for (Qp &qp : waiting_qps)
		EXPECT_EQ(qp.send_cq.WaitForCompletion().status, RDMANIC_WC_OK);
}

class LibraryMemory : public ThreeLanes
{
protected:
	LibraryMemory()
	{
		ConnectWithoutCm(from, to);
	}

	// Returns whether the WRITE was sent by reference.
	bool WriteAndCheck(const Buffer &buffer)
	{
		const uint64_t reference_count = sender.GetCounter("sent_by_reference");

		sink.Poison();
		EXPECT_EQ(from.Execute(Write(buffer.GetPrefix(kMessageBytes).FillRandom(1), sink)),
			  RDMANIC_WC_OK);
		EXPECT_TRUE(sink.HasSameBytes(buffer.GetPrefix(kMessageBytes)));
		return sender.GetCounter("sent_by_reference") != reference_count;
	}

	static size_t CountPeerMappings()
	{
		return std::ranges::count_if(ListSharedMappings(), [](const std::string &line) {
			return line.contains("rdmanic-block") && line.contains(" r--s ");
		});
	}

	const Buffer source{ sender, kMessageBytes, kAllAccess, Buffer::kLibrary };
	const Buffer sink{ receiver, kMessageBytes };
	const int source_fd = reinterpret_cast<const mkey *>(source.mr)->block->fd;
	Qp from{ sender };
	Qp to{ receiver };
};

TEST_F(LibraryMemory, HasNoNameAndItsDescriptorOnlyAllowsReading)
{
	for (const std::string &line : ListSharedMappings())
		EXPECT_FALSE(line.contains("/SYSV")) << line;
	EXPECT_EQ(
		std::filesystem::status("/proc/self/fd/" + std::to_string(source_fd)).permissions(),
		std::filesystem::perms::none);
	EXPECT_EQ(mmap(nullptr, 4096, PROT_WRITE, MAP_SHARED, source_fd, 0), MAP_FAILED);
	EXPECT_EQ(pwrite(source_fd, "x", 1, 0), -1);
	EXPECT_EQ(ftruncate(source_fd, 0), -1);
}

TEST_F(LibraryMemory, IsNotPassedToTheNextHolderOfAPeersSlot)
{
	auto peer = std::make_unique<Node>(loop, sender);
	const uint8_t slot = peer->lane->slot;
	Qp orphan(sender);

	{
		Qp peer_qp(*peer);

		ConnectWithoutCm(orphan, peer_qp);
	}
	peer.reset();
	const Node successor(loop, sender);

	ASSERT_EQ(successor.lane->slot, slot);
	orphan.Post(Write(source, sink));
	loop.WaitUntil([&] { return successor.GetCounter("rx_packets") != 0; }, "the WRITE");
	EXPECT_EQ(CountPeerMappings(), 0U);
}

TEST_F(LibraryMemory, PeerUnmapsItWhenIdleAndMapsItAgain)
{
	EXPECT_TRUE(WriteAndCheck(source));
	EXPECT_EQ(CountPeerMappings(), 1U);
	loop.WaitUntil([] { return CountPeerMappings() == 0; }, "the unmapping");
	EXPECT_TRUE(WriteAndCheck(source));
	EXPECT_EQ(receiver.GetCounter("drop_bad_reference"), 0U);
}

TEST_F(LibraryMemory, IsCopiedIfThePeerCannotReceiveItsDescriptor)
{
	rlimit limit = {};

	getrlimit(RLIMIT_NOFILE, &limit);
	from.Post(Write(source.FillRandom(1), sink));
	rdmanic_lane_flush(sender.lane);
	SetLimit(RLIMIT_NOFILE, 0);
	rdmanic_lane_poll(receiver.lane);
	SetLimit(RLIMIT_NOFILE, limit.rlim_cur);
	EXPECT_NE(receiver.GetCounter("drop_bad_reference"), 0U);
	EXPECT_EQ(from.send_cq.WaitForCompletion().status, RDMANIC_WC_OK);
	EXPECT_TRUE(sink.HasSameBytes(source));
}

TEST_F(LibraryMemory, IsCopiedIfTheLimitsAllowNoFileForIt)
{
	constexpr rlim_t kFileBytes = 32 << 20;
	rlimit file_limit = {};
	rlimit descriptor_limit = {};
	std::list<Buffer> buffers;

	getrlimit(RLIMIT_FSIZE, &file_limit);
	getrlimit(RLIMIT_NOFILE, &descriptor_limit);
	SetLimit(RLIMIT_FSIZE, kFileBytes);
	SetLimit(RLIMIT_NOFILE, 64);
	EXPECT_FALSE(WriteAndCheck(Buffer(sender, kFileBytes, kAllAccess, Buffer::kLibrary)));
	while (buffers.size() < 100)
		buffers.emplace_back(sender, kMessageBytes, kAllAccess, Buffer::kLibrary);
	EXPECT_TRUE(WriteAndCheck(buffers.front()));
	EXPECT_FALSE(WriteAndCheck(buffers.back()));
	SetLimit(RLIMIT_FSIZE, file_limit.rlim_cur);
	SetLimit(RLIMIT_NOFILE, descriptor_limit.rlim_cur);
}

using AddressSpaceLimit = ThreeLanes;

TEST_F(AddressSpaceLimit, ConnectingFailsIfTheListenerCannotMapThePool)
{
	Conn listener(receiver);
	const sockaddr_storage address = listener.Listen();
	const rdmanic_conn_param param = MakeConnParam();
	Qp qp(sender);
	Conn conn(sender);
	rlimit limit = {};

	ASSERT_NE(shm_get_tx_ring(to_core_lane(sender.lane)->shm, receiver.lane->slot), nullptr);
	CheckResult(rdmanic_connect(conn, qp, ToSockaddr(address), &param));
	const Conn request(receiver, receiver.WaitForEvent(RDMANIC_EVENT_CONNECT_REQUEST));

	getrlimit(RLIMIT_AS, &limit);
	SetLimit(RLIMIT_AS, 0);
	EXPECT_EQ(shm_get_tx_ring(to_core_lane(receiver.lane)->shm, sender.lane->slot), nullptr);
	SetLimit(RLIMIT_AS, limit.rlim_cur);
	receiver.paused = true;
	conn.WaitForEvent(RDMANIC_EVENT_UNREACHABLE);
	EXPECT_EQ(conn.GetInfo().error, ENOMEM);
}

TEST(FileSizeLimit, OpeningALaneFailsAndNamesIt)
{
	for (const rlim_t bytes : { 0, 1 << 20 }) {
		EXPECT_TRUE(RunInChild([&] {
			SetLimit(RLIMIT_FSIZE, bytes);
			EXPECT_THAT(GetOpenError("local=limit"), HasSubstr("ulimit -f"));
		}));
	}
}

// These need a second user ID.
class OtherUser : public testing::Test
{
protected:
	// The kernel records the effective user ID in a file or a socket.
	static void RunAsOtherUser(const std::function<void()> &body)
	{
		ASSERT_EQ(seteuid(65534), 0);
		body();
		ASSERT_EQ(seteuid(0), 0);
	}

	static int ListenOnName(const std::string &name)
	{
		sockaddr_un address = { .sun_family = AF_UNIX };
		const int fd = socket(AF_UNIX, SOCK_STREAM, 0);

		name.copy(address.sun_path + 1, name.size());
		EXPECT_EQ(bind(fd, reinterpret_cast<sockaddr *>(&address),
			       offsetof(sockaddr_un, sun_path) + 1 + name.size()),
			  0);
		EXPECT_EQ(listen(fd, 1), 0);
		return fd;
	}

	// The names that the library has bound or created, as any user can list them.
	static std::vector<std::string> ListSocketNames()
	{
		std::ifstream table("/proc/self/net/unix");
		std::vector<std::string> names;

		for (std::string line; std::getline(table, line);) {
			if (line.contains("@rdmanic"))
				names.push_back(line.substr(line.find('@') + 1));
		}
		return names;
	}

	static std::vector<std::filesystem::path> ListFiles()
	{
		return { std::filesystem::directory_iterator("/dev/shm"), {} };
	}

	EventLoop loop;
};

TEST_F(OtherUser, CannotBlockADeviceByTakingItsNames)
{
	for (const char *spec : { "local=taken", "udp=127.0.0.7", "port=net_null0,ip=10.0.0.1" }) {
		auto first = std::make_unique<Node>(loop, spec);
		const std::vector<std::string> names = ListSocketNames();
		const std::vector<std::filesystem::path> paths = ListFiles();
		std::vector<int> descriptors;

		ASSERT_EQ(paths.size(), 1U);
		first.reset();
		RunAsOtherUser([&] {
			for (const std::string &name : names)
				descriptors.push_back(ListenOnName(name));
			descriptors.push_back(creat(paths[0].c_str(), 0600));
			ASSERT_EQ(ftruncate(descriptors.back(), sizeof(shm_segment)), 0);
		});
		EXPECT_EQ(GetOpenError(spec), "");
		for (const int fd : descriptors)
			close(fd);
		std::filesystem::remove(paths[0]);
	}
}

// Makes the creation of a sock_diag socket fail in this process.
void DisableSockDiag()
{
	auto code = std::to_array<sock_filter>({
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_socket, 0, 3),
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, args[2])),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, NETLINK_SOCK_DIAG, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPROTONOSUPPORT),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	});
	const sock_fprog program = { code.size(), code.data() };

	ASSERT_EQ(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
	ASSERT_EQ(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program), 0);
}

TEST_F(OtherUser, CannotBlockAReservationWithoutSockDiag)
{
	EXPECT_TRUE(RunInChild([] {
		int foreign_fd = -1;
		int own_fd = -1;
		int conflicting_fd = -1;
		pid_t holder = 0;

		DisableSockDiag();
		RunAsOtherUser(
			[&] { ASSERT_EQ(shm_reserve_name("name", 1, &foreign_fd, &holder), 0); });
		EXPECT_EQ(shm_reserve_name("name", 2, &own_fd, &holder), 0);
		EXPECT_EQ(shm_reserve_name("name", 3, &conflicting_fd, &holder), -EADDRINUSE);
		EXPECT_EQ(holder, getpid());
	}));
}

TEST_F(OtherUser, AsTheOwnerOfANewFileMakesOpeningFailAtOnce)
{
	setfsuid(65534);
	const std::string error = GetOpenError("local=owner");

	setfsuid(0);
	EXPECT_THAT(error, HasSubstr("owner 65534 and mode 0600"));
	EXPECT_THAT(ListFiles(), testing::IsEmpty());
}

TEST_F(OtherUser, NeitherReceivesNorSendsADescriptor)
{
	const Node node(loop, "local=descriptors");
	const struct shm_lane *lane = to_core_lane(node.lane)->shm;
	int foreign_listener = -1;
	uint64_t foreign_id = 0;
	int received_count = 0;

	RunAsOtherUser([&] { ASSERT_EQ(shm_listener_open(&foreign_listener, &foreign_id), 0); });
	EXPECT_FALSE(shm_send_descriptor(foreign_id, STDERR_FILENO, 1));
	EXPECT_TRUE(shm_send_descriptor(lane->self->listener_id, STDERR_FILENO, 1));
	RunAsOtherUser([&] {
		EXPECT_TRUE(shm_receive_descriptors(
			lane->listener_fd,
			[](void *count, int, uint64_t) {
				return ++*static_cast<int *>(count) != 0;
			},
			&received_count));
	});
	EXPECT_EQ(received_count, 0);
	fork_close_fd(&foreign_listener);
}

} // namespace
