/* SPDX-License-Identifier: BSD-3-Clause */
/* The NVM command set, which I/O queues execute. */
#include "controller.h"

/* NR, which is zero-based. */
constexpr uint64_t DSM_NR = BITS(7, 0);

static bool nvm_range_is_valid(const struct nvmet_ns *ns, uint64_t first, uint64_t count)
{
	uint64_t blocks = load_relaxed(&ns->block_count);

	return first <= blocks && count <= blocks - first;
}

static bool nvm_must_be_durable(const struct nvmet_request *request)
{
	return request->command.rw.control & NVME_IO_FUA ||
	       !load_relaxed(&request->qpair->controller->features[FEATURE_WRITE_CACHE]);
}

static bool nvm_prepare_io(struct nvmet_request *request, enum rdmanic_nvmet_op op, uint64_t first,
			   uint64_t count)
{
	request->io.op = op;
	request->io.fua = op == RDMANIC_NVMET_WRITE && nvm_must_be_durable(request);
	request->io.offset = first << request->ns->block_shift;
	request->io.length = count << request->ns->block_shift;
	return true;
}

static bool nvm_prepare_flush_io(struct nvmet_request *request)
{
	return nvm_prepare_io(request, RDMANIC_NVMET_FLUSH, 0, 0);
}

static bool nvm_prepare_block_io(struct nvmet_request *request, enum rdmanic_nvmet_op op)
{
	return nvm_prepare_io(request, op, request->command.rw.slba, request->command.rw.nlb + 1U);
}

/* A read with FUA must return durable data, so a flush precedes it. */
static bool nvm_prepare_read(struct nvmet_request *request)
{
	uint32_t flush_count = request->command.rw.control & NVME_IO_FUA && !request->ns->read_only;

	if (request->io_index < flush_count)
		return nvm_prepare_flush_io(request);
	return request->io_index == flush_count &&
	       nvm_prepare_block_io(request, RDMANIC_NVMET_READ);
}

static void nvm_execute_read(struct nvmet_request *request)
{
	nvmet_lane_add_stat(request->qpair->lane, STAT_READS, 1);
	nvmet_lane_add_stat(request->qpair->lane, STAT_BYTES_READ, request->length);
	if (request->ns->ram)
		request_complete(request, 0);
	else
		backend_execute(request, nvm_prepare_read);
}

static bool nvm_prepare_write(struct nvmet_request *request)
{
	return request->io_index == 0 && nvm_prepare_block_io(request, RDMANIC_NVMET_WRITE);
}

static void nvm_execute_write(struct nvmet_request *request)
{
	nvmet_lane_add_stat(request->qpair->lane, STAT_WRITES, 1);
	nvmet_lane_add_stat(request->qpair->lane, STAT_BYTES_WRITTEN, request->length);
	backend_execute(request, nvm_prepare_write);
}

static bool nvm_prepare_write_zeroes(struct nvmet_request *request)
{
	if (request->io_index == 0)
		return nvm_prepare_block_io(request, RDMANIC_NVMET_WRITE_ZEROES);
	return request->io_index == 1 && nvm_must_be_durable(request) &&
	       nvm_prepare_flush_io(request);
}

static void nvm_execute_write_zeroes(struct nvmet_request *request)
{
	backend_execute(request, nvm_prepare_write_zeroes);
}

static bool nvm_prepare_flush(struct nvmet_request *request)
{
	return request->io_index == 0 && !request->ns->read_only && nvm_prepare_flush_io(request);
}

static void nvm_execute_flush(struct nvmet_request *request)
{
	backend_execute(request, nvm_prepare_flush);
}

bool nvm_prepare_flush_all(struct nvmet_request *request)
{
	const struct rdmanic_nvmet *target = request->qpair->lane->target;

	do
		request->ns = target_find_next_namespace(target, request->ns ? request->ns->id : 0);
	while (request->ns && request->ns->read_only);
	return request->ns && nvm_prepare_flush_io(request);
}

static void nvm_execute_flush_all(struct nvmet_request *request)
{
	backend_execute(request, nvm_prepare_flush_all);
}

static uint32_t nvm_get_dsm_range_count(const struct nvmet_request *request)
{
	return (uint32_t)field_get(DSM_NR, request->command.common.cdw10) + 1;
}

static bool nvm_prepare_deallocate(struct nvmet_request *request)
{
	const struct nvme_dsm_range *ranges = (const struct nvme_dsm_range *)request->page;

	while (request->io_index < nvm_get_dsm_range_count(request) &&
	       ranges[request->io_index].nlb == 0)
		request->io_index++;
	return request->io_index < nvm_get_dsm_range_count(request) &&
	       nvm_prepare_io(request, RDMANIC_NVMET_DEALLOCATE, ranges[request->io_index].slba,
			      ranges[request->io_index].nlb);
}

static void nvm_execute_dsm(struct nvmet_request *request)
{
	const struct nvme_dsm_range *ranges = (const struct nvme_dsm_range *)request->page;

	for (uint32_t i = 0; i < nvm_get_dsm_range_count(request); i++) {
		if (!nvm_range_is_valid(request->ns, ranges[i].slba, ranges[i].nlb)) {
			request_complete(request, STATUS(LBA_RANGE));
			return;
		}
	}
	if (request->modifies_data)
		backend_execute(request, nvm_prepare_deallocate);
	else
		request_complete(request, 0);
}

static const struct nvm_command {
	void (*execute)(struct nvmet_request *request);
	bool has_lba_range;
	bool transfers_data;
	bool modifies_data;
} commands[] = {
	[nvme_cmd_flush] = { nvm_execute_flush },
	[nvme_cmd_write] = { nvm_execute_write, .has_lba_range = true, .transfers_data = true,
			     .modifies_data = true },
	[nvme_cmd_read] = { nvm_execute_read, .has_lba_range = true, .transfers_data = true },
	[nvme_cmd_write_zeroes] = { nvm_execute_write_zeroes, .has_lba_range = true,
				    .modifies_data = true },
	[nvme_cmd_dsm] = { nvm_execute_dsm, .modifies_data = true },
};

void nvm_fill_effects(__le32 effects[256])
{
	for (size_t opcode = 0; opcode < ARRAY_SIZE(commands); opcode++)
		if (commands[opcode].execute)
			effects[opcode] =
				NVME_CMD_EFFECTS_CSUPP |
				(commands[opcode].modifies_data ? NVME_CMD_EFFECTS_LBCC : 0);
}

uint16_t nvm_parse_command(struct nvmet_request *request)
{
	const struct nvme_command *command = &request->command;
	const struct nvm_command *descriptor;
	struct nvmet_ns *ns;

	if (unlikely(command->opcode >= ARRAY_SIZE(commands) || !commands[command->opcode].execute))
		return STATUS(INVALID_OPCODE);
	descriptor = &commands[command->opcode];
	ns = target_get_namespace(request->qpair->lane->target, command->nsid);
	if (unlikely(!ns)) {
		request->execute = nvm_execute_flush_all;
		return command->opcode == nvme_cmd_flush && command->nsid == NVME_NSID_BROADCAST
			       ? 0
			       : STATUS(INVALID_NS);
	}
	request->ns = ns;
	request->execute = descriptor->execute;
	request->modifies_data = descriptor->modifies_data;
	if (descriptor->has_lba_range) {
		uint32_t count = command->rw.nlb + 1U;

		if (unlikely(!nvm_range_is_valid(ns, command->rw.slba, count)))
			return STATUS(LBA_RANGE);
		request->io.offset = command->rw.slba << ns->block_shift;
		request->length = descriptor->transfers_data ? count << ns->block_shift : 0;
	} else if (command->opcode == nvme_cmd_dsm) {
		request->length = nvm_get_dsm_range_count(request) * sizeof(struct nvme_dsm_range);
		request->modifies_data = command->common.cdw11 & NVME_DSMGMT_AD;
	}
	return unlikely(request->modifies_data && ns->read_only) ? STATUS(NS_WRITE_PROTECTED) : 0;
}
