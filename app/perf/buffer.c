/* SPDX-License-Identifier: BSD-3-Clause */
#include "buffer.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "mr_type.h"

constexpr uint64_t PREFAULT_STEP_BYTES = 1 << 20;

static int buffer_allocate_memory(struct buffer *buffer, struct rdmanic_dev *dev)
{
	void *memory = nullptr;
	int ret = 0;

	if (buffer->shared)
		ret = propagate_rdmanic_error(rdmanic_mem_alloc(dev, buffer->length, &memory));
	else if (posix_memalign(&memory, getpagesize(), buffer->length))
		ret = set_error_no_memory("the messages");
	buffer->memory = memory;
	return ret;
}

int buffer_create(struct buffer *buffer, struct worker *worker, const struct test_config *config,
		  const struct slot_layout *layout, struct rdmanic_qp *qp)
{
	const uint64_t length = layout->count * layout->stride;
	uint32_t access = RDMANIC_ACCESS_LOCAL_WRITE | RDMANIC_ACCESS_REMOTE_WRITE |
			  RDMANIC_ACCESS_REMOTE_READ;
	int ret;

	*buffer = (struct buffer){ .length = length,
				   .layout = *layout,
				   .mr_type = mr_type_get(config->mr_type),
				   .shared = config->memory == MEMORY_SHARED };
	ret = buffer_allocate_memory(buffer, worker->pool->dev);
	/* Poll between steps: faulting in a large buffer could exceed the peer's --timeout. */
	for (uint64_t offset = 0; ret == 0 && offset < length; offset += PREFAULT_STEP_BYTES) {
		memset(buffer->memory + offset, 0, RTE_MIN(length - offset, PREFAULT_STEP_BYTES));
		rdmanic_lane_poll(worker->lane);
	}
	if (ret < 0)
		return ret;
	if (rdmanic_cap_atomics(worker->pool->dev))
		access |= RDMANIC_ACCESS_REMOTE_ATOMIC;
	buffer->addr = (uintptr_t)buffer->memory;
	ret = buffer->mr_type->create_mr(worker, qp, buffer, access);
	if (ret == 0)
		buffer->key = rdmanic_mr_key(buffer->mr);
	return ret;
}

void buffer_free(struct buffer *buffer, struct rdmanic_dev *dev)
{
	if (buffer->mr)
		rdmanic_mr_dereg(buffer->mr);
	if (buffer->memory && buffer->shared)
		rdmanic_mem_free(dev, buffer->memory);
	else
		free(buffer->memory);
}
