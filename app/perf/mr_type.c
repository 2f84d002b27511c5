/* SPDX-License-Identifier: BSD-3-Clause */
#include "mr_type.h"

#include <inttypes.h>
#include <stdlib.h>

#include "workload.h"

constexpr uint64_t MAX_FRAGMENTS_PER_MESSAGE = 16;
constexpr uint64_t MIN_FRAGMENTS_PER_MESSAGE = 3;

static int mr_create_plain(struct worker *worker, struct rdmanic_qp *qp, struct buffer *buffer,
			   uint32_t access)
{
	return propagate_rdmanic_error(rdmanic_mr_reg(worker->pool->pd, buffer->memory,
						      buffer->length, access, &buffer->mr));
}

static int mr_create_on_demand(struct worker *worker, struct rdmanic_qp *qp, struct buffer *buffer,
			       uint32_t access)
{
	return mr_create_plain(worker, qp, buffer, access | RDMANIC_ACCESS_ON_DEMAND);
}

static int mr_post_registration(struct worker *worker, struct rdmanic_qp *qp,
				const struct buffer *buffer, uint32_t access)
{
	const struct rdmanic_wr wr = {
		.op = RDMANIC_OP_REG_MR,
		.flags = RDMANIC_WR_SIGNALED,
		.reg = { buffer->addr, rdmanic_mr_key(buffer->mr), access },
	};
	struct rdmanic_qp_config qp_config;
	struct rdmanic_wc wc;
	int ret = 0;

	rdmanic_qp_config(qp, &qp_config);
	rdmanic_send_burst(qp, &wr, 1);
	while (ret == 0 && !rdmanic_cq_burst(qp_config.send_cq, &wc, 1))
		ret = worker_poll(worker);
	if (ret == 0 && wc.status)
		return set_error(EIO, "--region %s: the REG_MR request failed: %s",
				 buffer->mr_type->name, rdmanic_wc_status_text(wc.status));
	return ret;
}

/*
 * Returns a fragment's offset in its message. Offsets after the first are odd if the fragments
 * average at least 64 bytes.
 */
static uint64_t mr_get_fragment_offset(const struct slot_layout *layout, uint64_t fragment_count,
				       uint64_t fragment_index)
{
	uint64_t uniform_offset = layout->size * fragment_index / fragment_count;

	return fragment_index && layout->size >= 64 * fragment_count
		       ? (uniform_offset + 2 * fragment_index) | 1
		       : uniform_offset;
}

/*
 * Maps the fragments of each message in reverse order, except that the last one stays last, because
 * the receiver of a WRITE polls the last byte. Both endpoints use the same permutation, so the data
 * has the same order in both buffers.
 */
static int mr_create_with_gaps(struct worker *worker, struct rdmanic_qp *qp, struct buffer *buffer,
			       uint32_t access)
{
	const struct slot_layout *layout = &buffer->layout;
	uint64_t fragment_count =
		RTE_MIN((RDMANIC_FRAGMENTS_MAX - 1) / layout->count, MAX_FRAGMENTS_PER_MESSAGE);
	struct iovec *fragments;
	uint32_t count = 0;
	int ret;

	if (fragment_count < MIN_FRAGMENTS_PER_MESSAGE)
		return set_error(
			EINVAL,
			"--region gaps: %" PRIu64 " message slots exceed the limit of %" PRIu64
			"; lower --working-set",
			layout->count, (RDMANIC_FRAGMENTS_MAX - 1) / MIN_FRAGMENTS_PER_MESSAGE);
	fragments = calloc(1 + layout->count * fragment_count, sizeof(*fragments));
	if (!fragments)
		return set_error_no_memory("a list of fragments");
	fragments[count++] = (struct iovec){ buffer->memory, layout->headroom };
	for (uint64_t slot = 0; slot < layout->count; slot++) {
		uint8_t *message = buffer->memory + slot * layout->stride + layout->headroom;
		uint64_t last_offset =
			mr_get_fragment_offset(layout, fragment_count, fragment_count - 1);
		uint64_t end_offset =
			layout->stride - (slot + 1 == layout->count ? layout->headroom : 0);

		for (uint64_t fragment_index = fragment_count - 1; fragment_index--;) {
			uint64_t offset =
				mr_get_fragment_offset(layout, fragment_count, fragment_index);

			fragments[count++] =
				(struct iovec){ message + offset,
						mr_get_fragment_offset(layout, fragment_count,
								       fragment_index + 1) -
							offset };
		}
		fragments[count++] =
			(struct iovec){ message + last_offset, end_offset - last_offset };
	}
	ret = rdmanic_mr_alloc(worker->pool->pd, count, &buffer->mr);
	if (ret == 0)
		ret = rdmanic_mr_map(buffer->mr, fragments, count);
	free(fragments);
	return ret < 0 ? propagate_rdmanic_error(ret)
		       : mr_post_registration(worker, qp, buffer, access);
}

/*
 * The sender inserts the tuples, and the receiver verifies and strips them. Protection type 3 does
 * not check the reference tag, which is necessary because a SEND may be received into a slot with a
 * different index.
 */
static int mr_create_protected(struct worker *worker, struct rdmanic_qp *qp, struct buffer *buffer,
			       uint32_t access)
{
	const struct rdmanic_pi pi = { .type = 3,
				       .on_wire = true,
				       .block_bytes = buffer->mr_type->block_bytes };
	const struct iovec whole_buffer = { buffer->memory, buffer->length };
	uint64_t block_count = RTE_MIN(buffer->length / pi.block_bytes, (uint64_t)UINT32_MAX);
	int ret = rdmanic_mr_alloc_pi(worker->pool->pd, 1, block_count, &buffer->mr);

	if (ret == 0)
		ret = rdmanic_mr_map_pi(buffer->mr, &whole_buffer, 1, &pi);
	return ret < 0 ? propagate_rdmanic_error(ret)
		       : mr_post_registration(worker, qp, buffer, access);
}

static const struct mr_type mr_types[] = {
	{ .name = "plain", .create_mr = mr_create_plain },
	{ .name = "odp", .create_mr = mr_create_on_demand },
	{ .name = "gaps", .create_mr = mr_create_with_gaps, .needs_reg_wr = true },
	{ .name = "pi512",
	  .create_mr = mr_create_protected,
	  .needs_reg_wr = true,
	  .block_bytes = 512 },
	{ .name = "pi4096",
	  .create_mr = mr_create_protected,
	  .needs_reg_wr = true,
	  .block_bytes = 4096 },
};

const struct mr_type *mr_type_get(uint64_t index)
{
	return index < RTE_DIM(mr_types) ? &mr_types[index] : nullptr;
}

int mr_type_check_config(const struct test_config *config)
{
	const struct mr_type *type = mr_type_get(config->mr_type);

	if (type->needs_reg_wr && (config->qp_type == RDMANIC_QP_UD || config->use_inline ||
				   workload_get(config->op)->op > RDMANIC_OP_READ))
		return set_error(
			EINVAL,
			"--region %s cannot be combined with --qp ud, --inline or an atomic --op",
			type->name);
	if (type->block_bytes && (config->size % type->block_bytes || config->offset))
		return set_error(EINVAL,
				 "--region %s: --size %" PRIu64
				 " must be a multiple of %u, and --offset %" PRIu64 " must be 0",
				 type->name, config->size, type->block_bytes, config->offset);
	return 0;
}

uint64_t mr_type_get_wire_bytes(const struct test_config *config, uint64_t bytes)
{
	uint32_t block_bytes = mr_type_get(config->mr_type)->block_bytes;

	return bytes + (block_bytes ? bytes / block_bytes * RDMANIC_PI_TUPLE_BYTES : 0);
}
