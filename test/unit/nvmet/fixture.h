// SPDX-License-Identifier: BSD-3-Clause
// A target with two lanes and a host with one, all polled by the test's own thread.
#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include <gmock/gmock.h>

#include <rdmanic_nvmet.h>

extern "C" {
#include "error.h"
#include "nvme_host.h"
}

using Bytes = std::vector<uint8_t>;

constexpr const char *kNqn = "nqn.2027-01.org.example:target";
constexpr const char *kHostNqn = "nqn.2027-01.org.example:host";
constexpr uint32_t kBlockSize = 512;
constexpr uint32_t kMiB = 1 << 20;

// A backend that records its calls, and can defer or fail them.
struct MockBackend {
	struct Call {
		rdmanic_nvmet_op op;
		bool fua;
		uint64_t offset;
		uint64_t length;
	};

	static int Submit(void *context, rdmanic_nvmet_io *io);
	void ExecuteIo(const rdmanic_nvmet_io *io);
	void CompleteOldestIo(int result = 0);
	std::vector<rdmanic_nvmet_op> GetOps() const;

	Bytes bytes = Bytes(4 * kMiB);
	std::vector<Call> calls;
	std::deque<rdmanic_nvmet_io *> deferred_ios;
	bool defers_io = false;
	int result = 0;
};

struct QueueCloser {
	void operator()(nvme_queue *queue) const;
};
using Queue = std::unique_ptr<nvme_queue, QueueCloser>;

class NvmetFixture : public testing::Test
{
protected:
	// `options` is appended to the SPEC.
	void StartTarget(const std::string &options = "",
			 const std::vector<const char *> &hosts = {});
	void TearDown() override;

	// Each returns the NSID.
	uint32_t AddRam(uint64_t bytes = 4 * kMiB, bool read_only = false);
	uint32_t AddBackend();
	uint32_t AddFile(const std::string &path);

	// Creates a sparse file, which TearDown() deletes.
	std::string CreateFile(uint64_t bytes, const std::string &directory = testing::TempDir());

	void PollOnce();
	void PollUntil(const std::function<bool()> &done);
	void RunUntilIdle();

	static Queue NewQueue();
	Queue OpenQueue(uint16_t id, uint16_t size = NVME_ADMIN_QUEUE_SIZE);
	Queue ConnectIoQueue(uint16_t id, uint16_t size = NVME_QUEUE_SIZE_MAX);
	// Connects `admin` and `io` to a new controller.
	void CreateAssociation();

	// Returns a command whose data is at `offset` in `data`.
	nvme_command MakeRwCommand(uint8_t opcode, uint32_t nsid, uint64_t first, uint32_t count,
				   size_t offset = 0);
	void PostCommand(const Queue &queue, const nvme_command &command);
	// Sends the first `length` bytes of `data` as a capsule.
	void PostCapsule(const Queue &queue, uint32_t length);
	// These return the NVMe status.
	int ExecuteCommand(const Queue &queue, const nvme_command &command);
	int ExecuteAdmin(uint8_t opcode, uint32_t cdw10, uint32_t cdw11 = 0, uint32_t length = 0,
			 uint32_t nsid = 0);
	int ExecuteDeallocate(uint32_t nsid, const std::vector<nvme_dsm_range> &ranges);

	bool StaysEmpty(const Queue &queue);
	void WaitForDisconnect(const Queue &queue);

	template <typename Page> const Page &GetAdminData()
	{
		return *reinterpret_cast<const Page *>(admin->page);
	}

	rdmanic_dev *dev = nullptr;
	rdmanic_nvmet *target = nullptr;
	rdmanic_nvmet_lane *lanes[2] = {};
	nvme_host host = {};
	Bytes data = Bytes(8 * kMiB);
	uint32_t data_key = 0;
	uint32_t namespace_count = 0;
	uint16_t cntlid = 0;
	Queue admin;
	Queue io;
	MockBackend backend;
	std::vector<std::string> files;
	std::string state_home;
	std::mutex log_mutex;
	std::string log;
};
