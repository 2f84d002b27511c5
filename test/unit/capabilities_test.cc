// SPDX-License-Identifier: BSD-3-Clause
// Every capability, set and cleared; and the tables in docs/capabilities.md.
#include <gmock/gmock.h>
#include <infiniband/verbs.h>

#include <fstream>
#include <map>
#include <sstream>

#include "support/regions.h"
#include "support/segments.h"

using namespace fixture;
using testing::HasSubstr;

namespace
{

struct Capability {
	std::string name;
	int bit;
	std::string meaning;
};

#define CAPABILITY(id, name, bit, meaning) { name, bit, meaning },
const std::vector<Capability> kVerbs = { RDMANIC_VERBS_CAPS(CAPABILITY) };
const std::vector<Capability> kDriver = { RDMANIC_DRIVER_CAPS(CAPABILITY) };

std::string ReadSourceFile(const std::string &path)
{
	const char *root = getenv("RDMANIC_SOURCE");
	std::ostringstream text;

	text << std::ifstream(std::string(root != nullptr ? root : ".") + "/" + path).rdbuf();
	return text.str();
}

TEST(TransportHelpers, DistinguishRoceFromIwarp)
{
	EventLoop loop;
	const Node roce(loop, MakeUniqueName("local=helpers"));
	const Node iwarp(loop, "tcp=127.0.0.1");

	for (const auto helper : { rdmanic_cap_ib_cm, rdmanic_cap_ib_mad, rdmanic_cap_eth_ah,
				   rdmanic_cap_read_multi_sge, rdmanic_cap_rnr_retry }) {
		EXPECT_TRUE(helper(roce.dev));
		EXPECT_FALSE(helper(iwarp.dev));
	}
	EXPECT_FALSE(rdmanic_cap_iw_cm(roce.dev));
	EXPECT_TRUE(rdmanic_cap_iw_cm(iwarp.dev));
}

// Two connected QPs on one device. Each Check*() returns whether the data arrived.
struct Fixture {
	explicit Fixture(const std::string &options)
	    : node(loop, MakeUniqueName("local=caps") + options)
	{
		local_buffer.FillRandom(1);
		ConnectWithoutCm(requester, responder);
	}

	// Throws rdmanic_error()'s message if the request fails.
	void ExecuteRequest(Qp &qp, const Wr &wr)
	{
		CheckResult(qp.Execute(wr) == RDMANIC_WC_OK ? 0 : -1);
	}

	bool CheckWrite(const Slice &source, const Slice &target)
	{
		ExecuteRequest(requester, Write(source.GetPrefix(512), target));
		return remote_buffer.GetPrefix(512).HasSameBytes(local_buffer.GetPrefix(512));
	}

	bool CheckWriteThroughMw(rdmanic_mw_type type)
	{
		const MemoryWindow window(node, type);

		ExecuteRequest(responder, Bind(window.GetNextKey(), remote_buffer, kRemoteAccess));
		return CheckWrite(local_buffer, remote_buffer.WithKey(rdmanic_mw_key(window)));
	}

	bool CheckWriteThroughFrmr(const std::vector<iovec> &list)
	{
		Frmr region(node, 2);

		return CheckWrite(region.Register(requester, list, 512), remote_buffer);
	}

	// Returns how many datagrams a UD QP receives from one request to itself or to its group.
	int CountLoopbackDatagrams(struct rdmanic_qp_config config, bool multicast, Wr wr)
	{
		const rdmanic_ah_attr path =
			node.MakeAhAttr(multicast ? ParseAddress("239.1.1.1") : node.GetAddress());
		const Ah ah(node, path);
		Qp qp(node, config);
		int count = 0;

		ActivateQp(qp, MakeRoceAttr());
		CheckResult(multicast ? rdmanic_multicast_attach(qp, &path.dgid) : 0);
		for (int i = 0; i < 4; i++)
			qp.PostRecv(remote_buffer);
		wr.ud.ah = ah;
		wr.ud.qpn = multicast ? RDMANIC_MULTICAST_QPN : qp.GetQpn();
		ExecuteRequest(qp, wr);
		while (!qp.recv_cq.StaysEmpty())
			count++;
		CheckResult(multicast ? rdmanic_multicast_detach(qp, &path.dgid) : 0);
		return count;
	}

	EventLoop loop;
	Node node;
	Buffer local_buffer{ node, 8192, kAllAccess, Buffer::kLibrary };
	Buffer remote_buffer{ node, 8192 };
	Qp requester{ node };
	Qp responder{ node };
	struct rdmanic_qp_config ud_config = MakeQpConfig(RDMANIC_QP_UD);
};

// With one of these cleared, the call fails with a message that names it.
const std::map<std::string, bool (*)(Fixture &)> kRequestTests = {
	{ "mem_window", [](Fixture &env) { return env.CheckWriteThroughMw(RDMANIC_MW_TYPE_1); } },
	{ "mem_window_type_2b",
	  [](Fixture &env) { return env.CheckWriteThroughMw(RDMANIC_MW_TYPE_2); } },
	{ "mem_mgt_extensions",
	  [](Fixture &env) {
		  return env.CheckWriteThroughFrmr({ { env.local_buffer.data, 512 } });
	  } },
	{ "atomics",
	  [](Fixture &env) {
		  env.ExecuteRequest(env.requester, AtomicWrite(env.remote_buffer, 42));
		  return env.remote_buffer.GetWord() == 42;
	  } },
	{ "immediates",
	  [](Fixture &env) {
		  env.responder.PostRecv(env.remote_buffer);
		  env.ExecuteRequest(env.requester, Send({}).SetImm(42));
		  return env.responder.recv_cq.WaitForCompletion().imm == 42;
	  } },
	{ "unreliable",
	  [](Fixture &env) {
		  return env.CountLoopbackDatagrams(env.ud_config, false, Send({})) == 1;
	  } },
	{ "multicast",
	  [](Fixture &env) {
		  return env.CountLoopbackDatagrams(env.ud_config, true, Send({})) == 1;
	  } },
	{ "block_multicast_loopback",
	  [](Fixture &env) {
		  env.ud_config.block_multicast_loopback = true;
		  return env.CountLoopbackDatagrams(env.ud_config, true, Send({})) == 0;
	  } },
	{ "ud_tso",
	  [](Fixture &env) {
		  const Bytes header = TcpFlow{}.BuildTemplate();
		  Wr wr(RDMANIC_OP_TSO, env.local_buffer.GetPrefix(3000));

		  wr.ud.header = header.data();
		  wr.ud.header_bytes = env.ud_config.tso_header_bytes = header.size();
		  wr.ud.mss = 1000;
		  return env.CountLoopbackDatagrams(env.ud_config, false, wr) == 3;
	  } },
	{ "local_dma_lkey",
	  [](Fixture &env) {
		  uint32_t key;

		  CheckResult(rdmanic_pd_dma_lkey(env.node.pd, &key));
		  return env.CheckWrite(env.local_buffer.WithKey(key), env.remote_buffer);
	  } },
	{ "sg_gaps",
	  [](Fixture &env) {
		  std::copy_n(env.local_buffer.data + 7, 505, env.local_buffer.data + 1001);
		  return env.CheckWriteThroughFrmr(
			  { { env.local_buffer.data, 7 }, { env.local_buffer.data + 1001, 505 } });
	  } },
	{ "odp",
	  [](Fixture &env) {
		  const Buffer paged(env.node, 512, kOnDemand);

		  return env.CheckWrite(paged.FillRandom(1), env.remote_buffer);
	  } },
	{ "integrity",
	  [](Fixture &env) {
		  const rdmanic_pi pi = MakePi(1, 512, RDMANIC_PI_ABSENT, true);
		  Frmr region(env.node, 1, 1);

		  env.ExecuteRequest(
			  env.requester,
			  Write(region.Register(env.requester, { { env.local_buffer.data, 512 } },
						520, &pi),
				env.remote_buffer));
		  return env.remote_buffer.GetPrefix(520).CopyBytes() ==
			 InterleaveTuples(env.local_buffer.GetPrefix(512).CopyBytes(), pi);
	  } },
};

// These are behaviours of the device, so no call fails when they are cleared.
const std::map<std::string, bool (*)(const std::string &)> kBehaviourTests = {
	{ "rc_rnr_nak_gen",
	  [](const std::string &options) {
		  Fixture env(options);

		  env.requester.Post(Send({}));
		  env.loop.RunUntilIdle();
		  env.responder.PostRecv(env.remote_buffer);
		  return env.requester.send_cq.WaitForCompletion().status == RDMANIC_WC_OK;
	  } },
	{ "shared_memory",
	  [](const std::string &options) {
		  Fixture env(options);

		  env.ExecuteRequest(env.requester, Write(env.local_buffer, env.remote_buffer));
		  EXPECT_TRUE(env.remote_buffer.HasSameBytes(env.local_buffer));
		  return env.node.GetCounter("sent_by_reference") > 0;
	  } },
	{ "port_active_event",
	  [](const std::string &options) {
		  Network network;
		  EventLoop loop(&network);
		  Port &port = network.AddPort();
		  Node node(loop, port.spec + options);

		  port.up = false;
		  node.WaitForEvent(RDMANIC_EVENT_PORT_DOWN);
		  port.up = true;
		  loop.RunFor(kSecond);
		  return node.PopEvent(RDMANIC_EVENT_PORT_UP).has_value();
	  } },
};

// These need the shim or another process.
const std::map<std::string, std::string> kTestedIn = {
	{ "curr_qp_state_mod", "test/unit/shim/capabilities_test.cc" },
	{ "sys_image_guid", "test/unit/shim/capabilities_test.cc" },
	{ "fault_guard", "test/unit/guard_test.cc" },
	{ "unmap_monitor", "test/unit/unmap_test.cc" },
	{ "user_delete", "test/interop/admin.sh" },
};

std::vector<std::string> ListAllNames()
{
	std::vector<std::string> names;

	for (const std::vector<Capability> *set : { &kVerbs, &kDriver }) {
		for (const Capability &capability : *set)
			names.push_back(capability.name);
	}
	return names;
}

using EveryCapability = testing::TestWithParam<std::string>;

TEST_P(EveryCapability, WorksWhenSetAndNotWhenCleared)
{
	const std::string &name = GetParam();
	const std::string cleared = ",caps=-" + name;

	if (kRequestTests.count(name) != 0) {
		Fixture enabled("");
		Fixture disabled(cleared);

		EXPECT_TRUE(kRequestTests.at(name)(enabled));
		EXPECT_THAT([&] { kRequestTests.at(name)(disabled); },
			    testing::ThrowsMessage<std::exception>(HasSubstr("'" + name + "'")));
	} else if (kBehaviourTests.count(name) != 0) {
		EXPECT_TRUE(kBehaviourTests.at(name)(""));
		EXPECT_FALSE(kBehaviourTests.at(name)(cleared));
	} else {
		ASSERT_EQ(kTestedIn.count(name), 1U) << "a new capability needs a test here";
		EXPECT_THAT(ReadSourceFile(kTestedIn.at(name)), HasSubstr(cleared));
	}
}

INSTANTIATE_TEST_SUITE_P(, EveryCapability, testing::ValuesIn(ListAllNames()),
			 [](const auto &each) { return each.param; });

TEST(Capabilities, WithoutGapsFragmentsMustMeetAtPageBoundaries)
{
	Fixture env(",caps=-sg_gaps");
	uint8_t *page = env.local_buffer.data;

	ASSERT_EQ(reinterpret_cast<uintptr_t>(page) % kPageSize, 0U);
	std::copy_n(page + 500, 12, page + kPageSize);
	std::copy_n(page, 500, page + 2 * kPageSize - 500);
	EXPECT_TRUE(env.CheckWriteThroughFrmr(
		{ { page + 2 * kPageSize - 500, 500 }, { page + kPageSize, 12 } }));
	EXPECT_TRUE(env.CheckWriteThroughFrmr({ { page, 7 }, { page + 7, 505 } }));
	EXPECT_ANY_THROW(env.CheckWriteThroughFrmr({ { page, 500 }, { page + kPageSize, 12 } }));
	EXPECT_ANY_THROW(
		env.CheckWriteThroughFrmr({ { page + kPageSize - 500, 500 }, { page + 1, 12 } }));
}

TEST(Capabilities, VerbsFlagsMatchAbiAndIgnoreDriverFlags)
{
	constexpr uint64_t kAbi = IBV_DEVICE_CURR_QP_STATE_MOD | IBV_DEVICE_PORT_ACTIVE_EVENT |
				  IBV_DEVICE_SYS_IMAGE_GUID | IBV_DEVICE_RC_RNR_NAK_GEN |
				  IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_MGT_EXTENSIONS |
				  IBV_DEVICE_MEM_WINDOW_TYPE_2B;
	EventLoop loop;

	for (const Capability &capability : kDriver) {
		const Node node(loop, MakeUniqueName("local=caps") + ",caps=-" + capability.name);

		EXPECT_EQ(rdmanic_verbs_caps(node.dev).bits, kAbi) << capability.name;
		EXPECT_EQ(rdmanic_driver_caps(node.dev).bits >> capability.bit & 1, 0U);
	}
}

// The names of the flags that a device has, in the order of the lists.
std::vector<std::string> ListDeviceCapabilities(const std::string &spec)
{
	EventLoop loop;
	const Node node(loop, spec);
	std::vector<std::string> names;

	for (const auto &[set, bits] :
	     { std::pair(&kVerbs, rdmanic_verbs_caps(node.dev).bits),
	       std::pair(&kDriver, rdmanic_driver_caps(node.dev).bits) }) {
		for (const Capability &capability : *set) {
			if ((bits >> capability.bit & 1) != 0)
				names.push_back(capability.name);
		}
	}
	return names;
}

std::string FormatTable(const std::vector<Capability> &set)
{
	const std::vector<std::string> on_iwarp = ListDeviceCapabilities("tcp=127.0.0.1");
	std::string table = "| Name | Bit | Meaning | On `tcp=` | Clearing it also clears "
			    "|\n|---|---|---|---|---|\n";

	for (const Capability &capability : set) {
		const std::vector<std::string> remaining = ListDeviceCapabilities(
			MakeUniqueName("local=caps") + ",caps=-" + capability.name);

		table += "| `" + capability.name + "` | " + std::to_string(capability.bit) + " | " +
			 capability.meaning + " | ";
		table += std::count(on_iwarp.begin(), on_iwarp.end(), capability.name) != 0
				 ? "yes |"
				 : "no |";
		for (const std::string &other : ListAllNames()) {
			if (other != capability.name &&
			    std::count(remaining.begin(), remaining.end(), other) == 0)
				table += " `" + other + "`";
		}
		table += " |\n";
	}
	return table + "\n";
}

TEST(Capabilities, ManualTablesMatchCode)
{
	const std::string manual = ReadSourceFile("docs/capabilities.md");

	for (const std::string &table : { FormatTable(kVerbs), FormatTable(kDriver) })
		EXPECT_NE(manual.find(table), std::string::npos)
			<< "docs/capabilities.md should have:\n"
			<< table;
}

} // namespace
