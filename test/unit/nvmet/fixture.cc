// SPDX-License-Identifier: BSD-3-Clause
#include "fixture.h"

#include <chrono>
#include <filesystem>
#include <stdexcept>
#include <unistd.h>

namespace
{

void ThrowOnError(int ret, const char *(*get_message)())
{
	if (ret < 0)
		throw std::runtime_error(get_message());
}

} // namespace

int MockBackend::Submit(void *context, rdmanic_nvmet_io *io)
{
	auto *backend = static_cast<MockBackend *>(context);

	backend->calls.push_back({ io->op, io->fua, io->offset, io->length });
	if (backend->defers_io) {
		backend->deferred_ios.push_back(io);
		return -EINPROGRESS;
	}
	if (backend->result == 0)
		backend->ExecuteIo(io);
	return backend->result;
}

void MockBackend::ExecuteIo(const rdmanic_nvmet_io *io)
{
	uint8_t *pos = bytes.data() + io->offset;

	if (io->op != RDMANIC_NVMET_READ && io->op != RDMANIC_NVMET_WRITE) {
		memset(pos, 0, io->length);
		return;
	}
	for (const iovec *iov = io->iov; iov < io->iov + io->iov_count; pos += iov++->iov_len) {
		if (io->op == RDMANIC_NVMET_READ)
			memcpy(iov->iov_base, pos, iov->iov_len);
		else
			memcpy(pos, iov->iov_base, iov->iov_len);
	}
}

void MockBackend::CompleteOldestIo(int io_result)
{
	rdmanic_nvmet_io *io = deferred_ios.at(0);

	deferred_ios.pop_front();
	if (io_result == 0)
		ExecuteIo(io);
	rdmanic_nvmet_io_done(io, io_result);
}

std::vector<rdmanic_nvmet_op> MockBackend::GetOps() const
{
	std::vector<rdmanic_nvmet_op> ops(calls.size());

	for (size_t i = 0; i < calls.size(); i++)
		ops[i] = calls[i].op;
	return ops;
}

void QueueCloser::operator()(nvme_queue *queue) const
{
	nvme_queue_close(queue);
	delete queue;
}

void NvmetFixture::StartTarget(const std::string &options, const std::vector<const char *> &hosts)
{
	const std::string spec = "local=nvmet" + std::to_string(arc4random()) + options;
	const rdmanic_nvmet_config config = {
		kNqn,
		RDMANIC_NVMET_PORT,
		hosts.data(),
		static_cast<uint32_t>(hosts.size()),
		[](void *fixture, const char *line) {
			const std::scoped_lock lock(
				static_cast<NvmetFixture *>(fixture)->log_mutex);

			static_cast<NvmetFixture *>(fixture)->log.append(line) += '\n';
		},
		this,
	};
	rdmanic_mr *mr;

	state_home = testing::TempDir() + "rdmanic-state-" + std::to_string(arc4random());
	setenv("XDG_STATE_HOME", state_home.c_str(), 1);
	ThrowOnError(rdmanic_dev_open(spec.c_str(), &dev), rdmanic_error);
	ThrowOnError(rdmanic_nvmet_create(dev, &config, &target), rdmanic_nvmet_error);
	for (auto &lane : lanes)
		ThrowOnError(rdmanic_nvmet_lane_open(target, &lane), rdmanic_nvmet_error);
	ThrowOnError(rdmanic_lane_open(dev, &host.lane), rdmanic_error);
	ThrowOnError(rdmanic_pd_alloc(dev, &host.pd), rdmanic_error);
	ThrowOnError(rdmanic_addr_parse("127.0.0.1", RDMANIC_NVMET_PORT, &host.target_addr),
		     rdmanic_error);
	ThrowOnError(rdmanic_mr_reg(host.pd, data.data(), data.size(),
				    RDMANIC_ACCESS_LOCAL_WRITE | RDMANIC_ACCESS_REMOTE_READ |
					    RDMANIC_ACCESS_REMOTE_WRITE,
				    &mr),
		     rdmanic_error);
	data_key = rdmanic_mr_key(mr);
	host.nqn = kHostNqn;
	host.id[0] = 7;
	host.timeout_ns = 20 * NS_PER_S;
	host.poll_arg = this;
	host.poll = [](void *fixture) {
		return static_cast<NvmetFixture *>(fixture)->PollOnce(), 0;
	};
}

void NvmetFixture::TearDown()
{
	io.reset();
	admin.reset();
	backend.defers_io = false;
	while (!backend.deferred_ios.empty())
		backend.CompleteOldestIo();
	for (auto *lane : lanes)
		rdmanic_nvmet_lane_close(lane);
	EXPECT_EQ(rdmanic_nvmet_destroy(target), 0) << rdmanic_nvmet_error();
	if (dev)
		rdmanic_dev_close(dev);
	for (const auto &path : files)
		unlink(path.c_str());
	std::filesystem::remove_all(state_home);
}

uint32_t NvmetFixture::AddRam(uint64_t bytes, bool read_only)
{
	rdmanic_nvmet_ns_attr attr = { bytes, 0, read_only };

	ThrowOnError(rdmanic_nvmet_add_ram(target, &attr), rdmanic_nvmet_error);
	return ++namespace_count;
}

uint32_t NvmetFixture::AddBackend()
{
	rdmanic_nvmet_ns_attr attr = { backend.bytes.size() };

	ThrowOnError(rdmanic_nvmet_add_backend(target, MockBackend::Submit, &backend, &attr),
		     rdmanic_nvmet_error);
	return ++namespace_count;
}

uint32_t NvmetFixture::AddFile(const std::string &path)
{
	rdmanic_nvmet_ns_attr attr = {};

	ThrowOnError(rdmanic_nvmet_add_file(target, path.c_str(), &attr), rdmanic_nvmet_error);
	return ++namespace_count;
}

std::string NvmetFixture::CreateFile(uint64_t bytes, const std::string &directory)
{
	std::string path = directory + "/rdmanic-nvmet-XXXXXX";
	int fd = mkstemp(path.data());

	if (fd < 0 || ftruncate(fd, static_cast<off_t>(bytes)) < 0)
		throw std::runtime_error("cannot make " + path);
	close(fd);
	files.push_back(path);
	return path;
}

void NvmetFixture::PollOnce()
{
	rdmanic_lane_poll(host.lane);
	nvme_host_handle_events(&host);
	for (auto *lane : lanes)
		if (lane)
			rdmanic_nvmet_lane_poll(lane);
}

void NvmetFixture::PollUntil(const std::function<bool()> &done)
{
	auto deadline =
		std::chrono::steady_clock::now() + std::chrono::nanoseconds(host.timeout_ns);

	while (!done()) {
		if (std::chrono::steady_clock::now() > deadline)
			throw std::runtime_error("timed out");
		PollOnce();
	}
}

void NvmetFixture::RunUntilIdle()
{
	for (int i = 0; i < 1000; i++)
		PollOnce();
}

Queue NvmetFixture::NewQueue()
{
	return Queue(new nvme_queue());
}

Queue NvmetFixture::OpenQueue(uint16_t id, uint16_t size)
{
	Queue queue = NewQueue();

	ThrowOnError(nvme_queue_open(queue.get(), &host, id, size), error_get_message);
	return queue;
}

Queue NvmetFixture::ConnectIoQueue(uint16_t id, uint16_t size)
{
	Queue queue = NewQueue();

	ThrowOnError(nvme_connect_queue(queue.get(), &host, kNqn, cntlid, id, size),
		     error_get_message);
	return queue;
}

void NvmetFixture::CreateAssociation()
{
	io.reset();
	admin = NewQueue();
	ThrowOnError(nvme_create_association(admin.get(), &host, kNqn, &cntlid), error_get_message);
	io = ConnectIoQueue(1);
}

nvme_command NvmetFixture::MakeRwCommand(uint8_t opcode, uint32_t nsid, uint64_t first,
					 uint32_t count, size_t offset)
{
	nvme_command cmd = { opcode, NVME_SGL_FLAG };

	cmd.nsid = nsid;
	cmd.sgl = nvme_make_keyed_sgl(reinterpret_cast<uintptr_t>(data.data() + offset),
				      count * kBlockSize, data_key);
	cmd.rw = { first, static_cast<uint16_t>(count - 1), 0 };
	return cmd;
}

void NvmetFixture::PostCommand(const Queue &queue, const nvme_command &command)
{
	ThrowOnError(nvme_queue_post(queue.get(), &command), error_get_message);
}

void NvmetFixture::PostCapsule(const Queue &queue, uint32_t length)
{
	rdmanic_wr wr = {};

	wr.sge = { reinterpret_cast<uintptr_t>(data.data()), length, data_key };
	ASSERT_EQ(rdmanic_send_burst(queue->qp, &wr, 1), 1);
}

int NvmetFixture::ExecuteCommand(const Queue &queue, const nvme_command &command)
{
	PostCommand(queue, command);
	return nvme_queue_wait_completion(queue.get());
}

int NvmetFixture::ExecuteAdmin(uint8_t opcode, uint32_t cdw10, uint32_t cdw11, uint32_t length,
			       uint32_t nsid)
{
	nvme_command cmd = { opcode };

	cmd.nsid = nsid;
	cmd.common = { cdw10, cdw11 };
	return nvme_queue_execute(admin.get(), cmd, length);
}

int NvmetFixture::ExecuteDeallocate(uint32_t nsid, const std::vector<nvme_dsm_range> &ranges)
{
	nvme_command cmd = { nvme_cmd_dsm };

	cmd.nsid = nsid;
	cmd.common = { static_cast<uint32_t>(ranges.size() - 1), NVME_DSMGMT_AD };
	memcpy(io->page, ranges.data(), ranges.size() * sizeof(ranges[0]));
	return nvme_queue_execute(io.get(), cmd, NVME_PAGE_BYTES);
}

bool NvmetFixture::StaysEmpty(const Queue &queue)
{
	RunUntilIdle();
	return nvme_queue_dequeue(queue.get(), &queue->last_completion, 1) == 0;
}

void NvmetFixture::WaitForDisconnect(const Queue &queue)
{
	PollUntil([&] { return queue->error != 0; });
}
