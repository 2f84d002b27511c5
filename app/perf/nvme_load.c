/* SPDX-License-Identifier: BSD-3-Clause */
/* The NVMe load generator: keeps commands in flight at random offsets. */
#include <inttypes.h>
#include <string.h>

#include "buffer.h"
#include "nvme.h"
#include "pattern.h"
#include "schedule.h"
#include "units.h"

constexpr uint16_t COMMAND_BURST = 32;

/* The state of one command. Its index is the command identifier. */
struct command_slot {
	struct nvme_command command;
	struct rdmanic_sge sges[2]; /* the command and its data */
	uint64_t extent_index;
	uint64_t seed; /* of the data */
	uint64_t start_ns;
	bool busy;
} __rte_cache_aligned;

/* An I/O queue and its range of the slots. */
struct io_queue {
	struct nvme_queue *queue;
	uint32_t first_slot;
	uint32_t slot_count;
	uint32_t free_count;
	uint16_t free_slots[NVME_QUEUE_SIZE_MAX];
};

struct nvme_load_state {
	struct worker *worker;
	struct test_config config;
	struct nvme_extent extent;
	bool in_capsule;
	bool filling;
	uint8_t opcode;
	uint64_t random_state;
	uint64_t submitted_count;
	uint64_t completed_count;
	uint64_t command_limit;
	uint64_t checksum; /* of the data read; keeps the loads from being removed */
	/* --mode bw samples one command's latency for each tick of the worker's clock. */
	uint64_t sampled_tick_ns;
	struct schedule schedule;
	struct buffer data;
	struct rdmanic_mr *slots_mr;
	struct command_slot *slots;
	uint32_t slot_count;
	uint32_t io_queue_count;
	struct rdmanic_wr sends[COMMAND_BURST];
	struct io_queue io_queues[NVME_QUEUES_MAX];
};

static inline uint8_t *load_get_slot_data(const struct nvme_load_state *load,
					  const struct command_slot *slot)
{
	return load->data.memory + (slot->sges[1].addr - load->data.addr);
}

/* Returns an index into the extent. A verified write uses only indices that no other slot uses. */
static inline uint64_t load_select_index(struct nvme_load_state *load, uint16_t id)
{
	uint64_t index_count = load->extent.index_count;
	__uint128_t random_value = random_next(&load->random_state);

	if (unlikely(load->filling))
		return load->submitted_count;
	if (unlikely(load->config.verify) && load->opcode == nvme_cmd_write)
		return (uint64_t)(random_value * (index_count / load->slot_count) >> 64) *
			       load->slot_count +
		       id;
	return (uint64_t)(random_value * index_count >> 64);
}

/* Stores each field separately: building a struct and copying it stalls store forwarding. */
static inline void load_prepare_send(struct rdmanic_wr *wr, const struct nvme_load_state *load,
				     struct command_slot *slot, uint8_t opcode)
{
	const struct rdmanic_sge *data = &slot->sges[1];

	slot->command.opcode = opcode;
	slot->busy = true;
	if (opcode == nvme_cmd_write && load->in_capsule) {
		slot->command.sgl = nvme_make_in_capsule_sgl(data->length);
		wr->sg_count = 2;
		wr->sg_list = slot->sges;
	} else {
		slot->command.sgl = nvme_make_keyed_sgl(data->addr, data->length, data->lkey);
		wr->sg_count = 0;
		wr->sge = slot->sges[0];
	}
}

static inline void load_prepare_command(struct nvme_load_state *load, struct command_slot *slot,
					struct rdmanic_wr *wr)
{
	slot->extent_index = load_select_index(load, slot->command.cid);
	slot->command.rw.slba =
		(load->extent.first_index + slot->extent_index) * load->config.size >>
		load->extent.block_shift;
	if (unlikely(load->config.verify)) {
		bool needs_new_seed = load->opcode == nvme_cmd_write && !load->filling;

		slot->seed = needs_new_seed ? random_next(&load->random_state)
					    : load->config.seed + slot->extent_index;
		/* A read's buffer is first filled with a different pattern. */
		pattern_fill(load_get_slot_data(load, slot), 0, load->config.size,
			     load->opcode == nvme_cmd_write ? slot->seed : ~slot->seed);
	}
	if (unlikely(test_config_writes_payload(&load->config)) && load->opcode == nvme_cmd_write)
		memset(load_get_slot_data(load, slot), (uint8_t)load->submitted_count,
		       load->config.size);
	load->submitted_count++;
	load_prepare_send(wr, load, slot, load->opcode);
}

static void load_submit_commands(struct nvme_load_state *load, struct io_queue *io_queue)
{
	uint32_t free_wr_count = rdmanic_send_room(io_queue->queue->qp);
	bool timed = load->config.mode == MODE_LAT && !load->filling;
	uint64_t now_ns = timed ? clock_get_ns() : 0;
	uint16_t count = 0;

	/* Reserves a send queue entry for every slot's verification read. */
	while (io_queue->free_count && count < COMMAND_BURST &&
	       count + io_queue->slot_count < free_wr_count &&
	       load->submitted_count < load->command_limit) {
		struct command_slot *slot =
			&load->slots[io_queue->free_slots[io_queue->free_count - 1]];

		slot->start_ns =
			timed && load->config.rate
				? schedule_get_send_time_ns(&load->schedule, load->submitted_count)
				: now_ns;
		if (slot->start_ns > now_ns)
			break;
		if (unlikely(load->sampled_tick_ns != load->worker->now_ns) && !timed &&
		    !load->filling) {
			load->sampled_tick_ns = load->worker->now_ns;
			slot->start_ns = clock_get_ns();
		}
		io_queue->free_count--;
		load_prepare_command(load, slot, &load->sends[count++]);
	}
	if (count)
		rdmanic_send_burst(io_queue->queue->qp, load->sends, count);
}

/* Returns 1 if it has posted a read that verifies the slot's write. */
static int load_verify_data(struct nvme_load_state *load, struct io_queue *io_queue,
			    struct command_slot *slot)
{
	uint8_t *data = load_get_slot_data(load, slot);
	size_t mismatch_offset;

	if (slot->command.opcode == nvme_cmd_write) {
		pattern_fill(data, 0, load->config.size, ~slot->seed);
		load_prepare_send(load->sends, load, slot, nvme_cmd_read);
		return rdmanic_send_burst(io_queue->queue->qp, load->sends, 1);
	}
	mismatch_offset = pattern_find_mismatch(data, 0, load->config.size, slot->seed);
	if (mismatch_offset == load->config.size)
		return 0;
	return set_error(EBADMSG, "wrong data at byte %" PRIu64 " of namespace %u",
			 (slot->command.rw.slba << load->extent.block_shift) + mismatch_offset,
			 load->extent.nsid);
}

static inline int load_process_completion(struct nvme_load_state *load, struct io_queue *io_queue,
					  const struct nvme_completion *completion)
{
	struct command_slot *slot;

	if (unlikely(completion->cid - io_queue->first_slot >= io_queue->slot_count ||
		     !load->slots[completion->cid].busy))
		return set_error(EPROTO, "the target completed CID %u, which is not outstanding",
				 completion->cid);
	slot = &load->slots[completion->cid];
	slot->busy = false;
	if (unlikely(completion->status >> 1))
		return nvme_check_status(completion->status >> 1,
					 slot->command.opcode == nvme_cmd_read ? "Read" : "Write");
	if (unlikely(test_config_reads_payload(&load->config)) && load->opcode == nvme_cmd_read)
		load->checksum +=
			pattern_read_bytes(load_get_slot_data(load, slot), load->config.size);
	if (unlikely(slot->start_ns)) {
		histogram_add(&load->worker->stats.latency, clock_get_ns() - slot->start_ns, 1);
		slot->start_ns = 0;
	}
	if (unlikely(load->config.verify) && !load->filling) {
		int ret = load_verify_data(load, io_queue, slot);

		if (ret)
			return ret < 0 ? ret : 0;
	}
	io_queue->free_slots[io_queue->free_count++] = completion->cid;
	load->completed_count++;
	return 0;
}

static int load_poll_io_queue(struct nvme_load_state *load, struct io_queue *io_queue)
{
	struct nvme_completion completions[COMMAND_BURST];
	int count = nvme_queue_dequeue(io_queue->queue, completions, COMMAND_BURST);
	int ret = count < 0 ? count : 0;

	for (int i = 0; ret == 0 && i < count; i++)
		ret = load_process_completion(load, io_queue, &completions[i]);
	if (ret == 0 && io_queue->free_count)
		load_submit_commands(load, io_queue);
	return ret;
}

/* Runs until `limit` commands have completed or, if it is UINT64_MAX, until the deadline. */
static int load_run_commands(struct nvme_load_state *load, uint64_t limit, uint64_t *stop_ns)
{
	struct worker *worker = load->worker;
	uint64_t last_progress_ns = worker->now_ns;
	int ret = 0;

	load->submitted_count = load->completed_count = 0;
	load->command_limit = limit;
	load->sampled_tick_ns = 0;
	while (ret == 0 && load->completed_count < load->command_limit) {
		uint64_t previous_count = load->completed_count;

		for (uint32_t i = 0; ret == 0 && i < load->io_queue_count; i++)
			ret = load_poll_io_queue(load, &load->io_queues[i]);
		if (load->config.rate && !load->filling)
			worker->next_send_ns =
				schedule_get_send_time_ns(&load->schedule, load->submitted_count);
		if (load->config.mode == MODE_LAT)
			rdmanic_lane_flush(worker->lane);
		if (ret == 0)
			ret = worker_poll(worker);
		worker_add_progress(worker,
				    load->filling ? 0 : load->completed_count - previous_count);
		if (load->completed_count != previous_count ||
		    load->completed_count == load->submitted_count)
			last_progress_ns = worker->now_ns;
		else if (ret == 0 && worker->now_ns > last_progress_ns + worker->pool->timeout_ns)
			ret = set_error(ETIMEDOUT,
					"the target completed no command within --timeout (%s)",
					format_duration((double)worker->pool->timeout_ns).text);
		if (load->filling
			    ? stop_signal
			    : worker_deadline_passed(worker) && load->command_limit == UINT64_MAX) {
			load->command_limit = load->submitted_count;
			*stop_ns = worker->now_ns;
		}
	}
	worker->next_send_ns = 0;
	return ret;
}

static int load_run_period(void *arg)
{
	struct nvme_load_state *load = arg;
	uint64_t stop_ns = 0;
	int ret;

	if (load->config.rate)
		load->schedule = schedule_start(0, load->config.rate);
	ret = load_run_commands(load, UINT64_MAX, &stop_ns);
	if (load->config.rate)
		schedule_record_backlog(&load->worker->stats, &load->schedule,
					load->submitted_count, stop_ns);
	load->worker->stats.message_count = load->completed_count;
	return ret;
}

static int load_fill_extent(struct nvme_load_state *load)
{
	uint8_t opcode = load->opcode;
	uint64_t stop_ns = 0;
	int ret;

	load->filling = true;
	load->opcode = nvme_cmd_write;
	ret = load_run_commands(load, load->extent.index_count, &stop_ns);
	load->filling = false;
	load->opcode = opcode;
	return ret == 0 && stop_ns ? set_error(EINTR, "interrupted") : ret;
}

/* Without --verify, --working-set limits the host's buffers as well as the namespace range. */
static uint64_t load_count_buffers(const struct nvme_load_state *load)
{
	uint64_t max_count = RTE_MAX(load->config.working_set / load->config.size, UINT64_C(1));

	return load->config.verify || !load->config.working_set
		       ? load->slot_count
		       : RTE_MIN(max_count, (uint64_t)load->slot_count);
}

static int load_alloc_resources(struct nvme_load_state *load, struct nvme_initiator *initiator)
{
	const uint64_t size = load->config.size;
	const uint64_t buffer_count = load_count_buffers(load);
	const struct slot_layout layout = { .count = buffer_count, .stride = size, .size = size };
	int ret = buffer_create(&load->data, load->worker, &load->config, &layout,
				initiator->queues[0].qp);

	if (ret < 0)
		return ret;
	load->slots =
		aligned_alloc(RTE_CACHE_LINE_SIZE, load->slot_count * sizeof(struct command_slot));
	if (!load->slots)
		return set_error_no_memory("the commands");
	ret = propagate_rdmanic_error(rdmanic_mr_reg(load->worker->pool->pd, load->slots,
						     load->slot_count * sizeof(struct command_slot),
						     0, &load->slots_mr));
	for (uint32_t id = 0; ret == 0 && id < load->slot_count; id++) {
		struct command_slot *slot = &load->slots[id];

		*slot = (struct command_slot){
			.command = { .flags = NVME_SGL_FLAG,
				     .cid = (uint16_t)id,
				     .nsid = load->extent.nsid,
				     .rw.nlb = (uint16_t)((size >> load->extent.block_shift) - 1) },
			.sges = { { (uintptr_t)&slot->command, sizeof(slot->command),
				    rdmanic_mr_key(load->slots_mr) },
				  { load->data.addr + id % buffer_count * size, (uint32_t)size,
				    load->data.key } },
		};
	}
	for (uint32_t i = 0; i < load->io_queue_count; i++) {
		struct io_queue *io_queue = &load->io_queues[i];

		io_queue->queue = &initiator->queues[i];
		io_queue->first_slot = load->slot_count * i / load->io_queue_count;
		io_queue->slot_count =
			load->slot_count * (i + 1) / load->io_queue_count - io_queue->first_slot;
		for (; io_queue->free_count < io_queue->slot_count; io_queue->free_count++)
			io_queue->free_slots[io_queue->free_count] =
				(uint16_t)(io_queue->first_slot + io_queue->free_count);
	}
	return ret;
}

int nvme_run_load(struct nvme_initiator *initiator, const struct test_config *config,
		  const struct nvme_extent *extent, uint32_t queue_count, bool fill)
{
	struct nvme_load_state load = {
		.worker = initiator->worker,
		.config = *config,
		.extent = *extent,
		.in_capsule = config->size <= initiator->in_capsule_max,
		.opcode = workload_get(config->op) == &nvme_write_workload ? nvme_cmd_write
									   : nvme_cmd_read,
		.random_state = config->seed,
		.slot_count = (uint32_t)config->depth,
		.io_queue_count = queue_count,
	};
	int ret;

	if (config->verify && load.opcode == nvme_cmd_write &&
	    extent->index_count < load.slot_count)
		load.slot_count = (uint32_t)extent->index_count;
	ret = load_alloc_resources(&load, initiator);
	if (ret == 0 && fill)
		ret = load_fill_extent(&load);
	if (ret == 0)
		ret = worker_run_measurement(load.worker, load_run_period, &load);
	if (load.slots_mr)
		rdmanic_mr_dereg(load.slots_mr);
	free(load.slots);
	buffer_free(&load.data, load.worker->pool->dev);
	return ret;
}
