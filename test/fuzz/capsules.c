/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Fuzzes NVMe capsules, sent to a complete target over `local`. Each must get a response or
 * disconnect its queue, and no I/O may exceed its namespace or modify a read-only one.
 */
#include <errno.h>

#include <rdmanic_nvmet.h>

#include "input.h"
#include "nvme_host.h"

#define NQN "nqn.2027-01.org.example:fuzz"

constexpr uint32_t DISK_BYTES = 2 << 20;
constexpr uint32_t PATCH_BYTES = 32;
constexpr int POLL_COUNT_MAX = 10000;

/* The flags in the byte that precedes each command. */
enum command_flag : uint8_t {
	ON_ADMIN_QUEUE = 1 << 0,
	VALID_KEY = 1 << 1,
	CONNECT_DATA = 1 << 2,
	IN_CAPSULE_DATA = 1 << 3,
	ARBITRARY_LENGTH = 1 << 4,
	DO_NOT_WAIT = 1 << 5,
	BACKEND_DEFERS = 1 << 6,
	BACKEND_FAILS = 1 << 7,
};

static struct rdmanic_nvmet_lane *target_lane;
static struct nvme_host host = { .nqn = NQN "-host", .timeout_ns = 10 * NS_PER_S };
static struct nvme_queue queues[2];
static uint8_t command_flags;
static uint32_t memory_key;
static struct {
	struct nvme_command command;
	uint8_t data[DISK_BYTES];
} memory;

static int backend_submit_io(void *read_only, struct rdmanic_nvmet_io *io)
{
	int result = command_flags & BACKEND_FAILS ? -EIO : 0;
	uint64_t length = 0;

	REQUIRE(io->offset <= DISK_BYTES && io->length <= DISK_BYTES - io->offset);
	REQUIRE((io->offset | io->length) % 512 == 0);
	REQUIRE(!read_only || io->op == RDMANIC_NVMET_READ);
	if (io->op == RDMANIC_NVMET_READ || io->op == RDMANIC_NVMET_WRITE) {
		for (uint32_t i = 0; i < io->iov_count; i++) {
			length += io->iov[i].iov_len;
			REQUIRE((uintptr_t)io->iov[i].iov_base % 512 == 0);
		}
		REQUIRE(length == io->length);
	}
	if (!(command_flags & BACKEND_DEFERS))
		return result;
	rdmanic_nvmet_io_done(io, result);
	return -EINPROGRESS;
}

static int poll_host_and_target(void *unused)
{
	rdmanic_lane_poll(host.lane);
	rdmanic_nvmet_lane_poll(target_lane);
	return 0;
}

static void start_target_and_host(void)
{
	const struct rdmanic_nvmet_config config = { .nqn = NQN, .port = RDMANIC_NVMET_PORT };
	struct rdmanic_nvmet_ns_attr disk = { .bytes = DISK_BYTES };
	struct rdmanic_nvmet_ns_attr ram = { .bytes = DISK_BYTES, .block_size = 4096 };
	struct rdmanic_nvmet_ns_attr read_only_disk = { .bytes = DISK_BYTES, .read_only = true };
	static struct rdmanic_nvmet *target;
	static struct rdmanic_dev *dev;
	struct rdmanic_mr *mr;
	char spec[32];

	snprintf(spec, sizeof(spec), "local=fuzz%u", arc4random());
	REQUIRE(rdmanic_dev_open(spec, &dev) == 0);
	REQUIRE(rdmanic_nvmet_create(dev, &config, &target) == 0);
	REQUIRE(rdmanic_nvmet_set_state_directory(target, nullptr) == 0);
	REQUIRE(rdmanic_nvmet_add_backend(target, backend_submit_io, nullptr, &disk) == 0);
	permanent_allocations_begin();
	REQUIRE(rdmanic_nvmet_add_ram(target, &ram) == 0);
	permanent_allocations_end();
	REQUIRE(rdmanic_nvmet_add_backend(target, backend_submit_io, target, &read_only_disk) == 0);
	permanent_allocations_begin();
	REQUIRE(rdmanic_nvmet_lane_open(target, &target_lane) == 0);
	permanent_allocations_end();
	REQUIRE(rdmanic_lane_open(dev, &host.lane) == 0);
	REQUIRE(rdmanic_pd_alloc(dev, &host.pd) == 0);
	REQUIRE(rdmanic_addr_parse("127.0.0.1", config.port, &host.target_addr) == 0);
	permanent_allocations_begin();
	REQUIRE(rdmanic_mr_reg(host.pd, &memory, sizeof(memory),
			       RDMANIC_ACCESS_LOCAL_WRITE | RDMANIC_ACCESS_REMOTE_READ |
				       RDMANIC_ACCESS_REMOTE_WRITE,
			       &mr) == 0);
	permanent_allocations_end();
	memory_key = rdmanic_mr_key(mr);
	host.poll = poll_host_and_target;
}

/*
 * `setup_level` ranges from RDMA connections only (0) to a controller with an I/O queue (3 or
 * more). Returns the controller ID.
 */
static uint16_t open_queues(uint8_t setup_level)
{
	const char *subsystem_nqn = setup_level == 1 ? NVME_DISC_SUBSYS_NAME : NQN;
	uint16_t cntlid = NVME_CNTLID_ANY;

	if (setup_level == 0)
		REQUIRE(nvme_queue_open(&queues[0], &host, 0, 8) == 0);
	else
		REQUIRE(nvme_create_association(&queues[0], &host, subsystem_nqn, &cntlid) == 0);
	if (setup_level < 3)
		REQUIRE(nvme_queue_open(&queues[1], &host, 1, 8) == 0);
	else
		REQUIRE(nvme_connect_queue(&queues[1], &host, NQN, cntlid, 1, 8) == 0);
	return cntlid;
}

/* `memory.data` is both the in-capsule data and the buffer of a valid keyed SGL. */
static uint32_t make_capsule(struct input *input, struct nvme_queue *queue, uint16_t cntlid)
{
	struct sgl_descriptor *sgl = &memory.command.sgl;
	uint16_t length = NVME_PAGE_BYTES;
	uint16_t patch_offset = 0;

	input_read(input, &memory.command, sizeof(memory.command));
	if (command_flags & VALID_KEY) {
		sgl->addr = (uintptr_t)memory.data;
		sgl->word = (sgl->word & ~SGL_KEY) | field_prep(SGL_KEY, memory_key);
	}
	memset(memory.data, 0, NVME_PAGE_BYTES);
	if (command_flags & CONNECT_DATA) {
		nvme_prepare_connect(queue, NQN, queue->id ? cntlid : NVME_CNTLID_ANY);
		memcpy(memory.data, queue->page, sizeof(struct nvmf_connect_data));
		input_read(input, &patch_offset, sizeof(patch_offset));
	}
	input_read(input, memory.data + patch_offset % NVME_PAGE_BYTES,
		   input_read_byte(input) % PATCH_BYTES * 8);
	if (!(command_flags & ARBITRARY_LENGTH))
		return sizeof(struct nvme_command) + (command_flags & IN_CAPSULE_DATA ? length : 0);
	input_read(input, &length, sizeof(length));
	return length % (2 * NVME_PAGE_BYTES);
}

static void send_capsule(struct input *input, uint16_t cntlid)
{
	struct nvme_queue *queue = &queues[command_flags & ON_ADMIN_QUEUE ? 0 : 1];
	const struct rdmanic_wr wr = { .sge = { (uintptr_t)&memory,
						make_capsule(input, queue, cntlid), memory_key } };
	bool may_stay_pending = queue->id == 0 && memory.command.opcode == nvme_admin_async_event;
	int poll_count = 0;

	if (queue->error)
		return;
	rdmanic_send_burst(queue->qp, &wr, 1);
	do {
		poll_host_and_target(nullptr);
		nvme_host_handle_events(&host);
		REQUIRE(++poll_count < POLL_COUNT_MAX);
	} while (!(command_flags & DO_NOT_WAIT) && !may_stay_pending && !queue->error &&
		 nvme_queue_dequeue(queue, &queue->last_completion, 1) == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct input input = { data, size };
	uint16_t cntlid;

	if (!target_lane)
		start_target_and_host();
	cntlid = open_queues(input_read_byte(&input) % 8);
	while (input.left) {
		command_flags = input_read_byte(&input);
		send_capsule(&input, cntlid);
	}
	nvme_queue_close(&queues[0]);
	nvme_queue_close(&queues[1]);
	return 0;
}
