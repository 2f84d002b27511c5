/* SPDX-License-Identifier: BSD-3-Clause */
/* The request state machine, from capsule to response: buffers, RDMA transfers and wait lists. */
#include "controller.h"

constexpr uint32_t COMMAND_FLAGS_FUSE = 0x03;
constexpr uint32_t COMMAND_FLAGS_PSDT = 0xc0;
/* Keeps a host that stops acknowledging its data from exhausting the lane's pool. */
constexpr uint32_t QPAIR_CHUNKS_MAX = POOL_CHUNKS / 8;
constexpr uint32_t HOST_READ_WRS_MAX = FRMR_WRS_MAX + 1;
static_assert(HOST_READ_WRS_MAX >= CHUNKS_PER_TRANSFER, "without an FRMR, each chunk needs a READ");

static bool request_has_data_for_host(const struct nvmet_request *request)
{
	return request->length && !request->status && !command_is_host_to_ctrlr(&request->command);
}

/*
 * Whether the response is sent from the request's own buffers. A RAM read is not: it is released
 * when it is posted, and the queue pair takes over its range lock.
 */
static bool request_sends_own_buffers(const struct nvmet_request *request)
{
	return request_has_data_for_host(request) &&
	       (request->chunk_count || request->iov[0].iov_base == request->page);
}

void request_release(struct nvmet_request *request)
{
	struct nvmet_qpair *qpair = request->qpair;

	if (unlikely(request->chunk_count)) {
		pool_free_chunks(&qpair->lane->pool, request->iov, request->chunk_count);
		qpair->chunk_count -= request->chunk_count;
		request->chunk_count = 0;
	}
	request->state = REQ_STATE_FREE;
	/* LIFO order keeps the recently used requests in the cache. */
	list_append(qpair->free_requests.next, &request->node);
}

/* Prepares one `op` WR for each of the first `count` buffers. Returns the next unused WR. */
static ALWAYS_INLINE struct rdmanic_wr *
request_prepare_rdma_wrs(const struct nvmet_request *request, enum rdmanic_op op,
			 struct rdmanic_wr *wr, uint32_t count)
{
	uint64_t remote = request->command.sgl.addr;

	for (uint32_t i = 0; i < count; i++) {
		const struct iovec *iov = &request->iov[i];

		*wr++ = (struct rdmanic_wr){
			.id = (uintptr_t)request,
			.op = op,
			.sge = { (uintptr_t)iov->iov_base, (uint32_t)iov->iov_len, request->lkey },
			.remote = { remote, command_get_sgl_key(&request->command) },
		};
		remote += iov->iov_len;
	}
	return wr;
}

static bool request_can_respond(const struct nvmet_request *request)
{
	const struct nvmet_qpair *qpair = request->qpair;

	return rdmanic_send_room(qpair->qp) > request->io.iov_count &&
	       qpair->completing_count < qpair->size;
}

static ALWAYS_INLINE void qpair_post_wrs(struct nvmet_qpair *qpair, const struct rdmanic_wr *wrs,
					 const struct rdmanic_wr *end)
{
	qpair->posted_wr_count += rdmanic_send_burst(qpair->qp, wrs, (uint16_t)(end - wrs));
}

/*
 * Moves the read lock to `posted_reads`: the device may retransmit from the RAM until the host
 * acknowledges it. An unsignaled WR may get a delayed ACK, for which a later write would wait. So
 * once a namespace has had a lock conflict, the response to a read on an idle queue pair is
 * signaled.
 */
static ALWAYS_INLINE void qpair_track_posted_read(struct nvmet_qpair *qpair,
						  struct nvmet_request *request,
						  struct rdmanic_wr *send)
{
	if (unlikely(qpair->read_tail - qpair->read_head == POSTED_READS_MAX))
		range_retire_reads(qpair);
	if (unlikely(qpair->read_tail == qpair->read_head)) {
		list_append(&qpair->lane->reading_qpairs, &qpair->reading_node);
		if (load_relaxed(&request->ns->locks.last_ticket)) {
			send->id = 0; /* the request is released before the completion */
			send->flags |= RDMANIC_WR_SIGNALED;
		}
	}
	qpair->posted_reads[qpair->read_tail++ % POSTED_READS_MAX] =
		(struct posted_read){ request->lock.counts, request->lock.range,
				      qpair->posted_wr_count + RAM_READ_WRS };
	request->lock.state = RANGE_UNLOCKED;
}

static ALWAYS_INLINE void request_send_response(struct nvmet_request *request)
{
	const struct nvme_command *command = &request->command;
	struct nvmet_qpair *qpair = request->qpair;
	struct rdmanic_wr wrs[CHUNKS_PER_TRANSFER + 1];
	struct rdmanic_wr *send = wrs;
	/* A descriptor of length 0 has no key (nvmet_rdma_map_sgl_keyed() in Linux's rdma.c). */
	bool invalidates = command_get_sgl_type(command) == SGL_KEYED_INVALIDATE &&
			   qpair->lane->can_invalidate &&
			   field_get(SGL_KEYED_LENGTH, command->sgl.word);
	bool sends_own_buffers = request_sends_own_buffers(request);
	const struct nvme_completion completion = { request->result, qpair->sq_head, qpair->id,
						    command->cid,
						    (uint16_t)(request->status << 1) };

	if (request_has_data_for_host(request))
		send = request_prepare_rdma_wrs(request, RDMANIC_OP_WRITE, wrs,
						request->io.iov_count);
	*send = (struct rdmanic_wr){
		.id = (uintptr_t)request,
		.op = invalidates ? RDMANIC_OP_SEND_INV : RDMANIC_OP_SEND,
		.flags = RDMANIC_WR_INLINE | (sends_own_buffers ? RDMANIC_WR_SIGNALED : 0),
		.invalidate_key = command_get_sgl_key(command),
		.sge = { (uintptr_t)&completion, sizeof(completion), 0 },
	};
	if (request->lock.state == RANGE_READ_LOCKED)
		qpair_track_posted_read(qpair, request, send);
	qpair_post_wrs(qpair, wrs, send + 1);
	if (sends_own_buffers) {
		request->state = REQ_STATE_COMPLETING;
		qpair->completing_count++;
	} else {
		request_release(request);
	}
}

static bool request_can_read_host_data(const struct nvmet_request *request)
{
	return rdmanic_send_room(request->qpair->qp) >= HOST_READ_WRS_MAX;
}

static void request_read_host_data(struct nvmet_request *request)
{
	struct nvmet_qpair *qpair = request->qpair;
	struct rdmanic_wr wrs[HOST_READ_WRS_MAX];
	struct rdmanic_wr *read = wrs;
	struct rdmanic_wr *end;
	uint32_t key;

	if (request->chunk_count > 1 && qpair->lane->can_use_frmr)
		read += frmr_prepare_wrs(&qpair->frmr_pool, qpair->lane->target->pd, request->iov,
					 request->chunk_count, wrs, &key);
	request->uses_frmr = read > wrs;
	end = request_prepare_rdma_wrs(request, RDMANIC_OP_READ, read,
				       request->uses_frmr ? 1 : request->io.iov_count);
	if (request->uses_frmr)
		read->sge = (struct rdmanic_sge){ 0, request->length, key };
	end[-1].flags = RDMANIC_WR_SIGNALED;
	request->state = REQ_STATE_HOST_TO_CTRLR;
	qpair_post_wrs(qpair, wrs, end);
}

/*
 * A host that has lost its connection retries its writes, and then sends newer ones. An original
 * that is still in the backend could overwrite those, so writes wait for it. A write that finds the
 * keep-alive timer expired waits for the admin queue's lane, which restarts the timer or
 * disconnects the queue pair.
 */
bool request_can_modify(const struct nvmet_request *request)
{
	const struct nvmet_qpair *qpair = request->qpair;

	return load_acquire(&qpair->lane->target->pending_disconnect_count) == 0 &&
	       load_acquire(&request->ns->inflight_writes_after_disconnect) == 0 &&
	       !controller_has_expired(qpair->controller, qpair->lane->now_ns);
}

static bool request_can_shut_down(const struct nvmet_request *request)
{
	const struct rdmanic_nvmet *target = request->qpair->lane->target;

	if (load_acquire(&target->pending_disconnect_count))
		return false;
	for (const struct nvmet_ns *ns = nullptr;
	     (ns = target_find_next_namespace(target, ns ? ns->id : 0));)
		if (load_acquire(&ns->inflight_writes_after_disconnect))
			return false;
	return true;
}

static ALWAYS_INLINE void request_execute(struct nvmet_request *request)
{
	request->state = REQ_STATE_EXECUTING;
	request->execute(request);
}

static bool request_can_alloc_chunks(const struct nvmet_request *request)
{
	struct rdmanic_nvmet_lane *lane = request->qpair->lane;
	uint32_t chunk_count = pool_count_chunks(request->length);

	if (request->qpair->chunk_count + chunk_count > QPAIR_CHUNKS_MAX ||
	    (lane->first_chunk_waiter && lane->first_chunk_waiter != request))
		return false;
	lane->first_chunk_waiter = lane->pool.free_count < chunk_count ? request : nullptr;
	return !lane->first_chunk_waiter;
}

static void request_alloc_chunks(struct nvmet_request *request);

static const struct {
	bool (*is_ready)(const struct nvmet_request *request);
	void (*resume)(struct nvmet_request *request);
} wait_handlers[WAIT_REASON_COUNT] = {
	[WAIT_FOR_CHUNKS] = { request_can_alloc_chunks, request_alloc_chunks },
	[WAIT_TO_READ_HOST_DATA] = { request_can_read_host_data, request_read_host_data },
	[WAIT_TO_MODIFY] = { request_can_modify, request_execute },
	[WAIT_TO_SHUT_DOWN] = { request_can_shut_down, request_execute },
	[WAIT_TO_RESPOND] = { request_can_respond, request_send_response },
};

/*
 * Runs the action of `reason` if its condition holds and its wait list is empty; else joins that
 * list.
 */
static ALWAYS_INLINE void request_run_or_wait(struct nvmet_request *request,
					      enum wait_reason reason)
{
	struct nvmet_qpair *qpair = request->qpair;

	if (likely(list_empty(&qpair->wait_lists[reason]) &&
		   wait_handlers[reason].is_ready(request))) {
		wait_handlers[reason].resume(request);
		return;
	}
	request->state = REQ_STATE_WAITING;
	list_append(&qpair->wait_lists[reason], &request->node);
	if (!list_linked(&qpair->stalled_node))
		list_append(&qpair->lane->stalled_qpairs, &qpair->stalled_node);
}

uint32_t request_resume_waiters(struct nvmet_qpair *qpair)
{
	uint32_t resumed_count = 0;
	bool stalled = false;

	for (enum wait_reason reason = 0; reason < WAIT_REASON_COUNT; reason++) {
		struct list *wait_list = &qpair->wait_lists[reason];

		for (; !list_empty(wait_list); resumed_count++) {
			struct nvmet_request *first =
				list_entry(wait_list->next, struct nvmet_request, node);

			if (!wait_handlers[reason].is_ready(first))
				break;
			list_remove(&first->node);
			wait_handlers[reason].resume(first);
		}
		stalled |= !list_empty(wait_list);
	}
	if (!stalled)
		list_remove(&qpair->stalled_node);
	return resumed_count;
}

void request_execute_after_drain(struct nvmet_request *request)
{
	request_run_or_wait(request, WAIT_TO_SHUT_DOWN);
}

void request_wait_for_lock(struct nvmet_request *request)
{
	request->state = REQ_STATE_LOCKING;
	list_append(&request->qpair->lane->lock_waiters, &request->node);
}

static inline bool request_reads_ram(const struct nvmet_request *request)
{
	return request->ns && request->ns->ram && request->command.opcode == nvme_cmd_read;
}

uint32_t request_retry_locks(struct rdmanic_nvmet_lane *lane)
{
	uint32_t resumed_count = 0;

	list_for_each(node, &lane->lock_waiters) {
		struct nvmet_request *request = list_entry(node, struct nvmet_request, node);

		if (request->modifies_data && !request_can_modify(request)) {
			/* So that no other request yields to it meanwhile. */
			range_unlock(request);
			continue;
		}
		if (!range_try_lock(request))
			continue;
		list_remove(node);
		resumed_count++;
		if (request_reads_ram(request))
			request_execute(request);
		else
			backend_resume(request);
	}
	return resumed_count;
}

static ALWAYS_INLINE void request_add_to_read_batch(struct nvmet_request *request)
{
	struct rdmanic_nvmet_lane *lane = request->qpair->lane;
	const struct slot_range range = range_from_bytes(request->io.offset, request->length);
	uint32_t *counts = request_get_reader_counts(request);

	request->lock.counts = counts;
	request->lock.range = range;
	request->lock.state = RANGE_READ_LOCKED;
	range_add_readers(counts, range, 1);
	lane->read_batch[lane->read_batch_count++] = request;
}

static bool request_relock_ram_read(struct nvmet_request *request)
{
	range_unlock(request);
	request->io.op = RDMANIC_NVMET_READ;
	request->io.length = request->length;
	return range_try_lock(request);
}

void request_execute_read_batch(struct rdmanic_nvmet_lane *lane)
{
	const uint32_t count = lane->read_batch_count;

	lane->read_batch_count = 0;
	__atomic_thread_fence(__ATOMIC_SEQ_CST); /* reader counts before the loads of writer bits */
	for (uint32_t i = 0; i < count; i++) {
		struct nvmet_request *request = lane->read_batch[i];

		if (unlikely(request->qpair->is_disconnected))
			continue;
		if (likely(range_is_uncontended(&request->ns->locks, request->lock.range)) ||
		    request_relock_ram_read(request))
			request_execute(request);
		else
			request_wait_for_lock(request);
	}
}

void request_complete(struct nvmet_request *request, uint16_t status)
{
	request->status = status;
	if (unlikely(status) && request->qpair->controller)
		controller_record_error(request->qpair->controller, request);
	request_run_or_wait(request, WAIT_TO_RESPOND);
}

void request_complete_with_data(struct nvmet_request *request, const void *data, size_t length)
{
	for (uint32_t i = 0; i < request->io.iov_count; i++) {
		const struct iovec *iov = &request->iov[i];
		size_t copied = MIN(length, iov->iov_len);

		memset(mempcpy(iov->iov_base, data, copied), 0, iov->iov_len - copied);
		data = (const uint8_t *)data + copied;
		length -= copied;
	}
	request_complete(request, 0);
}

static ALWAYS_INLINE void request_on_data_ready(struct nvmet_request *request)
{
	if (request->modifies_data)
		request_run_or_wait(request, WAIT_TO_MODIFY);
	else
		request_execute(request);
}

static void request_on_buffers_ready(struct nvmet_request *request)
{
	if (command_is_host_to_ctrlr(&request->command))
		request_run_or_wait(request, WAIT_TO_READ_HOST_DATA);
	else
		request_execute(request);
}

static void request_alloc_chunks(struct nvmet_request *request)
{
	struct chunk_pool *pool = &request->qpair->lane->pool;

	request->io.iov_count = request->chunk_count = (uint8_t)pool_count_chunks(request->length);
	request->qpair->chunk_count += request->chunk_count;
	request->lkey = pool->arena.lkey;
	pool_alloc_chunks(pool, request->length, request->iov);
	request_on_buffers_ready(request);
}

void request_handle_transfer_done(struct nvmet_request *request)
{
	if (request->state == REQ_STATE_HOST_TO_CTRLR) {
		request->qpair->frmr_pool.busy_count -= request->uses_frmr;
		request_on_data_ready(request);
	} else {
		request->qpair->completing_count--;
		request_release(request);
	}
}

static ALWAYS_INLINE void request_set_buffer(struct nvmet_request *request, uint8_t *bytes,
					     uint32_t key)
{
	request->iov[0].iov_base = bytes;
	request->iov[0].iov_len = request->length;
	request->io.iov_count = 1;
	request->lkey = key;
}

static ALWAYS_INLINE uint16_t request_parse_command(struct nvmet_request *request,
						    uint32_t in_capsule_length)
{
	const struct nvme_command *command = &request->command;
	const struct nvmet_qpair *qpair = request->qpair;
	uint16_t status;

	/* As in nvmet_req_init() of Linux's drivers/nvme/target/core.c. */
	if (unlikely((command->flags & (COMMAND_FLAGS_FUSE | COMMAND_FLAGS_PSDT)) != NVME_SGL_FLAG))
		return STATUS(INVALID_FIELD);
	if (unlikely(command->opcode == nvme_admin_fabrics))
		status = fabrics_parse_command(request);
	else if (unlikely(!qpair->controller))
		status = STATUS(CMD_SEQ_ERROR);
	else
		status = qpair->id ? nvm_parse_command(request) : admin_parse_command(request);
	if (status || !request->length)
		return status;
	return request->length > TRANSFER_BYTES_MAX
		       ? STATUS(INVALID_FIELD)
		       : command_validate_sgl(command, request->length, in_capsule_length);
}

void request_start(struct nvmet_qpair *qpair, const uint8_t *capsule, uint32_t length)
{
	struct nvmet_request *request =
		list_entry(qpair->free_requests.next, struct nvmet_request, node);
	const struct nvme_command *command = &request->command;
	uint16_t status;

	if (unlikely(length < sizeof(*command))) {
		qpair_disconnect(qpair, "the host sent a capsule shorter than the 64-byte command");
		return;
	}
	if (unlikely(list_empty(&qpair->free_requests))) {
		qpair_disconnect(qpair, "the host sent more commands than SQSIZE allows");
		return;
	}
	list_remove(&request->node);
	memcpy(&request->command, capsule, sizeof(*command));
	request->ns = nullptr;
	request->length = 0;
	request->modifies_data = false;
	request->result = 0;
	request->io.iov_count = 0;
	qpair->sq_head = qpair->sq_head + 1 < qpair->size ? qpair->sq_head + 1 : 0;

	status = request_parse_command(request, length - sizeof(*command));
	if (unlikely(status)) {
		fabrics_log_rejection(request, status, "FUSE, PSDT or the SGL is invalid");
		request_complete(request, status);
	} else if (!request->length) {
		request_on_data_ready(request);
	} else if (request_reads_ram(request)) {
		request_set_buffer(request, request->ns->ram + request->io.offset,
				   request->ns->ram_lkey);
		request_add_to_read_batch(request);
	} else if (request->length > NVME_PAGE_BYTES) {
		request_run_or_wait(request, WAIT_FOR_CHUNKS);
	} else {
		request_set_buffer(request, request->page, qpair->pages.lkey);
		if (command_get_sgl_type(command) != SGL_IN_CAPSULE) {
			request_on_buffers_ready(request);
			return;
		}
		/* The copy frees the receive at once, so that no host can exhaust the SRQ. */
		memcpy(request->page, capsule + sizeof(*command) + command->sgl.addr,
		       request->length);
		request_on_data_ready(request);
	}
}
