// SPDX-License-Identifier: BSD-3-Clause
// Connecting, discovery and the admin commands.
#include <algorithm>
#include <chrono>
#include <filesystem>
#include <fstream>
#include <malloc.h>
#include <unistd.h>

#include "fixture.h"

using testing::HasSubstr;

namespace
{

constexpr int kInvalidParameter = STATUS_WITH_TYPE(CMD_SPECIFIC, CONNECT_INVALID_PARAM);

class ConnectTest : public NvmetFixture
{
protected:
	// Returns the status of a Connect that `corrupt` has modified.
	int Connect(const Queue &queue, uint16_t id,
		    const std::function<void(connect_fields &, nvmf_connect_data &)> &corrupt = {})
	{
		nvme_command cmd = nvme_prepare_connect(queue.get(), kNqn, id);

		if (corrupt)
			corrupt(cmd.connect, *reinterpret_cast<nvmf_connect_data *>(queue->page));
		return nvme_queue_execute(queue.get(), cmd, sizeof(nvmf_connect_data));
	}

	uint16_t GetRejectStatus(cm_request request, uint16_t length = sizeof(cm_request))
	{
		Queue queue = NewQueue();

		EXPECT_EQ(nvme_queue_open_with_request(queue.get(), &host, &request, length),
			  -ECONNRESET);
		return queue->reject_status;
	}

	const nvmf_discovery_log &Discover()
	{
		admin = NewQueue();
		EXPECT_EQ(
			nvme_create_association(admin.get(), &host, NVME_DISC_SUBSYS_NAME, &cntlid),
			0);
		EXPECT_EQ(
			nvme_admin_read_log(admin.get(), NVME_LOG_LID_DISCOVER, 0, NVME_PAGE_BYTES),
			0);
		return GetAdminData<nvmf_discovery_log>();
	}
};

TEST_F(ConnectTest, BadPrivateDataIsRejectedWithItsReason)
{
	StartTarget();
	EXPECT_EQ(GetRejectStatus({ 1, 0, 32, 31 }), CM_INVALID_RECFMT);
	EXPECT_EQ(GetRejectStatus({ 0, 65, 32, 31 }), CM_INVALID_QID);
	EXPECT_EQ(GetRejectStatus({ 0, 0, 32, 0 }), CM_INVALID_HSQSIZE);
	EXPECT_EQ(GetRejectStatus({ 0, 1, 129, 128 }), CM_INVALID_HSQSIZE);
	EXPECT_EQ(GetRejectStatus({ 0, 1, 0, 31 }), CM_INVALID_HRQSIZE);
	EXPECT_EQ(std::ranges::count(log, '\n'), 5) << log;
	EXPECT_THAT(log, HasSubstr("(QID 65, HSQSIZE 31): QID exceeds"));
}

TEST_F(ConnectTest, InvalidConnectReportsTheFieldOffset)
{
	StartTarget();
	Queue queue = OpenQueue(0);
	const uint16_t any = NVME_CNTLID_ANY;

	EXPECT_EQ(Connect(queue, any, [](auto &fields, auto &) { fields.recfmt = 1; }),
		  STATUS_WITH_TYPE(CMD_SPECIFIC, CONNECT_FORMAT));
	EXPECT_EQ(Connect(queue, any, [](auto &fields, auto &) { fields.qid = 1; }),
		  kInvalidParameter);
	EXPECT_EQ(queue->last_completion.result, 42U);
	EXPECT_EQ(Connect(queue, any, [](auto &fields, auto &) { fields.sqsize = 32; }),
		  kInvalidParameter);
	EXPECT_EQ(queue->last_completion.result, 44U);
	EXPECT_EQ(Connect(queue, 5), kInvalidParameter);
	EXPECT_EQ(queue->last_completion.result, 0x10000U + 16);
	EXPECT_EQ(Connect(queue, any,
			  [](auto &, auto &connect_data) { connect_data.subsysnqn[5] = 'x'; }),
		  kInvalidParameter);
	EXPECT_EQ(queue->last_completion.result, 0x10000U + 256);
	EXPECT_EQ(
		Connect(queue, any,
			[](auto &, auto &connect_data) { memset(connect_data.hostnqn, 'x', 256); }),
		kInvalidParameter);
	EXPECT_EQ(Connect(queue, any,
			  [](auto &, auto &connect_data) { connect_data.hostnqn[5] = '\n'; }),
		  kInvalidParameter);
	EXPECT_EQ(queue->last_completion.result, 0x10000U + 512);
	EXPECT_EQ(Connect(queue, any), 0);
	EXPECT_EQ(Connect(queue, any), STATUS(CMD_SEQ_ERROR));
	EXPECT_EQ(nvme_queue_execute(queue.get(), nvme_prepare_connect(queue.get(), kNqn, any), 1),
		  STATUS(SGL_INVALID_DATA));
	for (const char *reason :
	     { "RECFMT is 1", "QID is 1", "SQSIZE 32", "CNTLID is 5", "is not the subsystem's NQN",
	       "HOSTNQN is longer", "HOSTNQN has a control", "already connected",
	       "SGL is invalid" })
		EXPECT_THAT(log, HasSubstr(reason));
}

TEST_F(ConnectTest, CommandsWaitForConnectAndEnable)
{
	StartTarget();
	AddRam();
	EXPECT_EQ(ExecuteCommand(OpenQueue(1), MakeRwCommand(nvme_cmd_read, 1, 0, 1)),
		  STATUS(CMD_SEQ_ERROR));
	admin = OpenQueue(0);
	EXPECT_EQ(nvme_admin_get_property(admin.get(), NVME_REG_CAP), STATUS(CMD_SEQ_ERROR));
	ASSERT_EQ(Connect(admin, NVME_CNTLID_ANY), 0);
	cntlid = admin->last_completion.result;
	EXPECT_EQ(nvme_admin_run_identify(admin.get(), NVME_IDENTIFY_CNS_CTRL, 0),
		  STATUS(CMD_SEQ_ERROR));
	EXPECT_EQ(Connect(OpenQueue(1), cntlid), STATUS(CMD_SEQ_ERROR));
	ASSERT_EQ(nvme_admin_set_cc(admin.get(), true, false), 0);
	EXPECT_EQ(Connect(OpenQueue(1), cntlid), 0);
}

TEST_F(ConnectTest, IoQueueConnectsOnlyToItsHostsController)
{
	StartTarget();
	CreateAssociation();
	EXPECT_EQ(Connect(OpenQueue(2), cntlid + 1), kInvalidParameter);
	EXPECT_EQ(Connect(OpenQueue(2), cntlid,
			  [](auto &, auto &connect_data) { connect_data.hostnqn[5] = 'x'; }),
		  kInvalidParameter);
	EXPECT_EQ(Connect(OpenQueue(2), cntlid,
			  [](auto &, auto &connect_data) { connect_data.hostid[1] = 1; }),
		  kInvalidParameter);
	EXPECT_EQ(Connect(OpenQueue(1), cntlid), STATUS(CMD_SEQ_ERROR));
	EXPECT_EQ(nvme_admin_get_property(io.get(), NVME_REG_CAP), STATUS(INVALID_OPCODE));
}

TEST_F(ConnectTest, DiscoveryOffersTheSubsystemOnlyToHostsOnTheList)
{
	StartTarget("", { " nqn.2027-01.org.example:host\n" });
	const nvmf_disc_log_entry &entry = Discover().entries[0];

	EXPECT_STREQ(entry.subnqn, kNqn);
	EXPECT_EQ(std::string(entry.traddr, 10), "127.0.0.1 ");
	EXPECT_EQ(std::string(entry.trsvcid, 5), "4420 ");
	EXPECT_EQ(nvme_admin_read_log(admin.get(), NVME_LOG_LID_SMART, 0, 512),
		  STATUS_WITH_TYPE(CMD_SPECIFIC, INVALID_LOG_PAGE));
	EXPECT_EQ(Connect(OpenQueue(1), cntlid), kInvalidParameter);

	host.nqn = "nqn.2027-01.org.example:unlisted";
	EXPECT_EQ(Discover().numrec, 0U);
	EXPECT_STREQ(GetAdminData<nvmf_discovery_log>().entries[0].subnqn, "");
	EXPECT_EQ(Connect(OpenQueue(0), NVME_CNTLID_ANY),
		  STATUS_WITH_TYPE(CMD_SPECIFIC, CONNECT_INVALID_HOST));
	EXPECT_EQ(Connect(OpenQueue(1), cntlid),
		  STATUS_WITH_TYPE(CMD_SPECIFIC, CONNECT_INVALID_HOST));
	EXPECT_THAT(log, HasSubstr("unlisted is not on the allow list"));
}

TEST_F(ConnectTest, ASecondTargetCannotShareThePort)
{
	const rdmanic_nvmet_config config = { nullptr, RDMANIC_NVMET_PORT };
	rdmanic_nvmet_lane *lane;
	rdmanic_nvmet *second;

	StartTarget();
	ASSERT_EQ(rdmanic_nvmet_create(dev, &config, &second), 0);
	EXPECT_EQ(rdmanic_nvmet_lane_open(second, &lane), -EADDRINUSE);
	rdmanic_nvmet_destroy(second);
}

TEST_F(ConnectTest, LaneRejectsQueuesAboveItsLimitAndServesTheRest)
{
	std::vector<Queue> idle;

	StartTarget();
	rdmanic_nvmet_lane_close(std::exchange(lanes[1], nullptr));
	AddRam();
	CreateAssociation();
	while (idle.size() < 510)
		idle.push_back(OpenQueue(0, 2));
	EXPECT_EQ(GetRejectStatus({ 0, 0, 32, 31 }), CM_NO_RESOURCES);
	EXPECT_EQ(ExecuteCommand(io, MakeRwCommand(nvme_cmd_read, 1, 0, 1)), 0);
}

class AdminTest : public NvmetFixture
{
protected:
	void SetUp() override
	{
		StartTarget();
		AddBackend();
		CreateAssociation();
	}

	void RequestEvent()
	{
		PostCommand(admin, { nvme_admin_async_event, NVME_SGL_FLAG, 99 });
	}
};

TEST_F(AdminTest, IdentifyDescribesTheNamespaces)
{
	AddRam(kMiB, true);
	ASSERT_EQ(nvme_admin_run_identify(admin.get(), NVME_IDENTIFY_CNS_NS_ACTIVE_LIST, 0), 0);
	EXPECT_THAT((GetAdminData<std::array<uint32_t, 3>>()), testing::ElementsAre(1, 2, 0));
	ASSERT_EQ(nvme_admin_run_identify(admin.get(), NVME_IDENTIFY_CNS_NS, 2), 0);
	EXPECT_EQ(GetAdminData<nvme_id_ns>().nsze, kMiB / kBlockSize);
	EXPECT_EQ(GetAdminData<nvme_id_ns>().nsattr, NVME_NS_NSATTR_WRITE_PROTECTED);
	ASSERT_EQ(nvme_admin_run_identify(admin.get(), NVME_IDENTIFY_CNS_NS, 3), 0);
	EXPECT_EQ(Bytes(admin->page, admin->page + NVME_PAGE_BYTES), Bytes(NVME_PAGE_BYTES));
	EXPECT_EQ(nvme_admin_run_identify(admin.get(), NVME_IDENTIFY_CNS_NS, 0),
		  STATUS(INVALID_NS));
	EXPECT_EQ(nvme_admin_run_identify(admin.get(), NVME_IDENTIFY_CNS_NS_DESC_LIST, 3),
		  STATUS(INVALID_NS));
	EXPECT_EQ(nvme_admin_run_identify(admin.get(), 0x7f, 0), STATUS(INVALID_FIELD));
}

TEST_F(AdminTest, ExplicitNsidsLeaveGapsThatEveryCommandSkips)
{
	rdmanic_nvmet_ns_attr attr = { kMiB };

	EXPECT_EQ(rdmanic_nvmet_add_ram_ex(target, &attr, 1), -EEXIST);
	EXPECT_EQ(rdmanic_nvmet_add_ram_ex(target, &attr, 257), -EINVAL);
	ASSERT_EQ(rdmanic_nvmet_add_backend_ex(target, MockBackend::Submit, &backend, &attr, 256),
		  0);
	EXPECT_EQ(rdmanic_nvmet_get_nsid(target, attr.uuid), 256U);
	AddRam();
	ASSERT_EQ(nvme_admin_run_identify(admin.get(), NVME_IDENTIFY_CNS_NS_ACTIVE_LIST, 0), 0);
	EXPECT_THAT((GetAdminData<std::array<uint32_t, 4>>()), testing::ElementsAre(1, 2, 256, 0));
	ASSERT_EQ(ExecuteCommand(io, MakeRwCommand(nvme_cmd_flush, NVME_NSID_BROADCAST, 0, 1)), 0);
	EXPECT_EQ(backend.calls.size(), 2U);
	EXPECT_EQ(ExecuteCommand(io, MakeRwCommand(nvme_cmd_write, 256, 0, 1)), 0);
	EXPECT_EQ(ExecuteCommand(io, MakeRwCommand(nvme_cmd_write, 3, 0, 1)), STATUS(INVALID_NS));
	EXPECT_EQ(rdmanic_nvmet_set_state_directory(target, nullptr), -EBUSY);
}

TEST_F(AdminTest, LogsCountCommandsAndErrors)
{
	ASSERT_EQ(ExecuteCommand(io, MakeRwCommand(nvme_cmd_write, 1, 0, 1001)), 0);
	ASSERT_EQ(ExecuteCommand(io, MakeRwCommand(nvme_cmd_read, 1, kMiB, 1)), STATUS(LBA_RANGE));
	ASSERT_EQ(nvme_admin_read_log(admin.get(), NVME_LOG_LID_SMART, 0, 512), 0);
	EXPECT_EQ(GetAdminData<nvme_smart_log>().data_units_written[0], 2);
	EXPECT_EQ(GetAdminData<nvme_smart_log>().host_writes[0], 1);
	EXPECT_EQ(GetAdminData<nvme_smart_log>().host_reads[0], 0);
	ASSERT_EQ(nvme_admin_read_log(admin.get(), NVME_LOG_LID_ERROR, 0, 64), 0);
	EXPECT_EQ(GetAdminData<nvme_error_log_page>().lba, kMiB);
	EXPECT_EQ(GetAdminData<nvme_error_log_page>().status_field >> 1, STATUS(LBA_RANGE));
	EXPECT_EQ(nvme_admin_read_log(admin.get(), NVME_LOG_LID_SMART, 516, 4),
		  STATUS(INVALID_FIELD));
	EXPECT_EQ(nvme_admin_read_log(admin.get(), NVME_LOG_LID_SMART, 2, 4),
		  STATUS(INVALID_FIELD));
	EXPECT_EQ(ExecuteAdmin(nvme_admin_get_log_page, 0xffff0002, 0xffff), STATUS(INVALID_FIELD));
}

TEST_F(AdminTest, ALongLogRequestGetsZerosAndNoOldData)
{
	nvme_command get = MakeRwCommand(nvme_admin_get_log_page, 0, 0, 256);

	rdmanic_nvmet_lane_close(std::exchange(lanes[1], nullptr));
	CreateAssociation();
	std::fill_n(data.begin(), kMiB, 0xaa);
	ASSERT_EQ(ExecuteCommand(io, MakeRwCommand(nvme_cmd_write, 1, 0, kMiB / kBlockSize)), 0);
	get.common = { (256 * kBlockSize / 4 - 1) << 16 | NVME_LOG_LID_FW_SLOT };
	ASSERT_EQ(ExecuteCommand(admin, get), 0);
	EXPECT_EQ(std::count(data.begin(), data.begin() + 256 * kBlockSize, 0xaa), 0);
}

TEST_F(AdminTest, FeaturesAreStoredOrRejected)
{
	const uint8_t get = nvme_admin_get_features;
	const uint8_t set = nvme_admin_set_features;

	ASSERT_EQ(ExecuteAdmin(set, NVME_FEAT_FID_ERR_RECOVERY, 20), 0);
	ASSERT_EQ(ExecuteAdmin(get, NVME_FEAT_FID_ERR_RECOVERY), 0);
	EXPECT_EQ(admin->last_completion.result, 20U);
	ASSERT_EQ(
		ExecuteAdmin(get, NVME_FEAT_FID_ERR_RECOVERY | NVME_GET_FEATURES_SEL_DEFAULT << 8),
		0);
	EXPECT_EQ(admin->last_completion.result, 0U);
	ASSERT_EQ(ExecuteAdmin(get, NVME_FEAT_FID_HOST_ID, 1, 16), 0);
	EXPECT_EQ(admin->page[0], host.id[0]);
	EXPECT_EQ(ExecuteAdmin(get, 0xc0), STATUS(INVALID_FIELD));
	EXPECT_EQ(ExecuteAdmin(set, NVME_FEAT_FID_POWER_MGMT, 1), STATUS(INVALID_FIELD));
	EXPECT_EQ(ExecuteAdmin(set, NVME_FEAT_FID_KATO | 1U << 31),
		  STATUS_WITH_TYPE(CMD_SPECIFIC, FEATURE_NOT_SAVEABLE));
	EXPECT_EQ(ExecuteAdmin(set, NVME_FEAT_FID_NUM_QUEUES, 0), STATUS(CMD_SEQ_ERROR));
	io.reset();
	RunUntilIdle();
	EXPECT_EQ(ExecuteAdmin(set, NVME_FEAT_FID_NUM_QUEUES, 0xffff), STATUS(INVALID_FIELD));
	ASSERT_EQ(ExecuteAdmin(set, NVME_FEAT_FID_NUM_QUEUES, 0x01000100), 0);
	EXPECT_EQ(admin->last_completion.result, 0x003f003fU);
	ASSERT_EQ(ExecuteAdmin(set, NVME_FEAT_FID_NUM_QUEUES, 0), 0);
	EXPECT_ANY_THROW(ConnectIoQueue(2));
	EXPECT_EQ(ExecuteAdmin(0xc1, 0), STATUS(INVALID_OPCODE));
	EXPECT_EQ(nvme_admin_get_property(admin.get(), NVME_REG_AQA), STATUS(INVALID_FIELD));
}

TEST_F(AdminTest, NamespaceNoticeIsMaskedUntilTheLogIsRead)
{
	RequestEvent();
	RequestEvent();
	AddRam();
	EXPECT_TRUE(StaysEmpty(admin)) << "the host has not asked for notices";
	PostCommand(admin, [] {
		nvme_command enable = { nvme_admin_set_features, NVME_SGL_FLAG };

		enable.common = { NVME_FEAT_FID_ASYNC_EVENT, 1 << 8 };
		return enable;
	}());
	ASSERT_EQ(nvme_queue_wait_completion(admin.get()), 0);
	ASSERT_EQ(nvme_queue_wait_completion(admin.get()), 0);
	EXPECT_EQ(admin->last_completion.cid, 99);
	EXPECT_EQ(admin->last_completion.result, 0x040002U);
	AddRam();
	EXPECT_TRUE(StaysEmpty(admin));
	ASSERT_EQ(nvme_admin_read_log(admin.get(), NVME_LOG_LID_CHANGED_NS, 0, NVME_PAGE_BYTES), 0);
	EXPECT_THAT((GetAdminData<std::array<uint32_t, 3>>()), testing::ElementsAre(2, 3, 0));
	EXPECT_TRUE(StaysEmpty(admin));
	AddRam();
	EXPECT_FALSE(StaysEmpty(admin));
}

TEST_F(AdminTest, FifthEventRequestExceedsTheLimit)
{
	for (int i = 0; i < 5; i++)
		RequestEvent();
	EXPECT_EQ(nvme_queue_wait_completion(admin.get()),
		  STATUS_WITH_TYPE(CMD_SPECIFIC, ASYNC_LIMIT));
	EXPECT_TRUE(StaysEmpty(admin));
}

TEST_F(AdminTest, KeepAliveTimeoutDisconnectsEveryQueue)
{
	using Clock = std::chrono::steady_clock;
	const auto deadline = Clock::now() + std::chrono::milliseconds(2600);

	ASSERT_EQ(ExecuteAdmin(nvme_admin_set_features, NVME_FEAT_FID_KATO, 2000), 0);
	while (Clock::now() < deadline) {
		usleep(50000);
		ASSERT_EQ(ExecuteAdmin(nvme_admin_keep_alive, 0), 0);
	}
	ASSERT_EQ(ExecuteAdmin(nvme_admin_set_features, NVME_FEAT_FID_KATO, 1), 0);
	WaitForDisconnect(admin);
	WaitForDisconnect(io);
	EXPECT_THAT(log, HasSubstr("keep-alive timer expired"));
}

TEST_F(AdminTest, ResetDisconnectsOnlyTheIoQueues)
{
	RequestEvent();
	ASSERT_EQ(nvme_admin_set_cc(admin.get(), false, false), 0);
	WaitForDisconnect(io);
	ASSERT_EQ(nvme_admin_set_cc(admin.get(), true, false), 0);
	io = ConnectIoQueue(1);
	EXPECT_EQ(ExecuteCommand(io, MakeRwCommand(nvme_cmd_write, 1, 0, 1)), 0);
}

TEST_F(AdminTest, ShutdownFlushes)
{
	ASSERT_EQ(nvme_admin_set_cc(admin.get(), true, true), 0);
	EXPECT_THAT(backend.GetOps(), testing::ElementsAre(RDMANIC_NVMET_FLUSH));
}

// The heap in use, the address space and the number of open descriptors.
std::array<size_t, 3> MeasureResourceUsage()
{
	const struct mallinfo2 heap = mallinfo2();
	size_t pages = 0;

	std::ifstream("/proc/self/statm") >> pages;
	return { heap.uordblks + heap.hblkhd, pages * getpagesize(),
		 static_cast<size_t>(
			 std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {})) };
}

// The first cycles fill the connection manager's bounded timewait list.
TEST_F(AdminTest, MemoryStaysFlatOverAThousandConnectCycles)
{
	const auto run_cycles = [&](int cycle_count) {
		for (int i = 0; i < cycle_count; i++) {
			CreateAssociation();
			ASSERT_EQ(ExecuteCommand(io, MakeRwCommand(nvme_cmd_write, 1, 0, 256)), 0);
			PostCommand(io, MakeRwCommand(nvme_cmd_read, 1, 0, 256)); // left in flight
			PollOnce();
			log.clear();
			backend.calls.clear();
		}
		RunUntilIdle();
	};

	run_cycles(500);
	const auto before = MeasureResourceUsage();
	run_cycles(1000);
	const auto after = MeasureResourceUsage();

	EXPECT_LT(after[0], before[0] + 64 * 1024);
	EXPECT_LT(after[1], before[1] + 2 * kMiB);
	EXPECT_EQ(after[2], before[2]);
}

} // namespace
