/* SPDX-License-Identifier: BSD-3-Clause */
/* Accepting and disconnecting queue pairs. */
#include <netdb.h>

#include "controller.h"

constexpr uint32_t SEND_DEPTH_MIN = 2 * CHUNKS_PER_TRANSFER;

static const char *const rejection_reasons[] = {
	[CM_INVALID_LEN] = "the private data is shorter than 32 bytes",
	[CM_INVALID_RECFMT] = "RECFMT is not 0",
	[CM_INVALID_QID] = "QID exceeds the limit of 64 I/O queues",
	[CM_INVALID_HSQSIZE] = "HSQSIZE is 0 or exceeds the maximum queue size",
	[CM_INVALID_HRQSIZE] = "HRQSIZE is 0",
	[CM_NO_RESOURCES] = "the lane has no resources for another queue",
	[CM_INVALID_IRD] = "the host's IRD is 0, so it accepts no RDMA READs",
};

/* Compare nvmet_rdma_parse_cm_connect_req() in Linux's drivers/nvme/target/rdma.c. */
static enum cm_reject_status qpair_validate_cm_request(const struct rdmanic_nvmet_lane *lane,
						       const struct rdmanic_conn_param *param,
						       struct cm_request *cm_request)
{
	if (param->data_len < sizeof(*cm_request))
		return CM_INVALID_LEN;
	memcpy(cm_request, param->data, sizeof(*cm_request));
	if (cm_request->recfmt != 0)
		return CM_INVALID_RECFMT;
	if (cm_request->qid > IO_QUEUES_MAX)
		return CM_INVALID_QID;
	if (cm_request->hsqsize == 0 ||
	    cm_request->hsqsize >= (cm_request->qid ? lane->target->queue_size : QUEUE_SIZE_MAX))
		return CM_INVALID_HSQSIZE;
	if (cm_request->hrqsize == 0)
		return CM_INVALID_HRQSIZE;
	if (param->initiator_depth == 0)
		return CM_INVALID_IRD;
	return lane->qpair_count == LANE_QUEUES_MAX ? CM_NO_RESOURCES : CM_NOT_REJECTED;
}

/*
 * A host may reuse a queue entry as soon as it receives the response, before the response's
 * completion frees the request. So there are 2 * `size` requests, as in nvmet_rdma_alloc_rsps() of
 * Linux's drivers/nvme/target/rdma.c.
 */
static struct nvmet_qpair *qpair_alloc(struct rdmanic_nvmet_lane *lane,
				       const struct cm_request *cm_request)
{
	uint16_t size = cm_request->hsqsize + 1;
	struct nvmet_qpair *qpair =
		calloc(1, sizeof(*qpair) + sizeof(struct nvmet_request) * 2 * size);

	if (!qpair)
		return nullptr;
	qpair->lane = lane;
	qpair->id = cm_request->qid;
	qpair->size = size;
	qpair->request_count = 2 * size;
	qpair->connect_deadline_ns = lane->now_ns + CONNECT_TIMEOUT_NS;
	list_init(&qpair->free_requests);
	qpair->progress_ns = lane->now_ns;
	list_init(&qpair->stalled_node);
	list_init(&qpair->reading_node);
	for (enum wait_reason reason = 0; reason < WAIT_REASON_COUNT; reason++)
		list_init(&qpair->wait_lists[reason]);
	list_append(&lane->qpairs, &qpair->node);
	lane->qpair_count++;
	return qpair;
}

static int qpair_init_requests(struct nvmet_qpair *qpair)
{
	int ret = arena_open(&qpair->pages, qpair->lane->target,
			     (size_t)qpair->request_count * NVME_PAGE_BYTES, ARENA_PRIVATE);

	for (size_t i = 0; ret == 0 && i < qpair->request_count; i++) {
		struct nvmet_request *request = &qpair->requests[i];

		request->qpair = qpair;
		request->page = qpair->pages.bytes + i * NVME_PAGE_BYTES;
		request->io.iov = request->iov;
		list_append(&qpair->free_requests, &request->node);
	}
	return ret;
}

static int qpair_create_qp(struct nvmet_qpair *qpair)
{
	struct rdmanic_nvmet_lane *lane = qpair->lane;
	struct rdmanic_qp_config config = {
		.type = RDMANIC_QP_RC,
		.pd = lane->target->pd,
		.send_cq = lane->cq,
		.recv_cq = lane->cq,
		.srq = lane->srq,
		.send_depth = MAX(SEND_DEPTH_PER_SLOT * qpair->size, SEND_DEPTH_MIN),
		.recv_depth = qpair->size,
		.inline_bytes = sizeof(struct nvme_completion),
		.context = qpair,
	};
	int ret = nvmet_propagate_error(rdmanic_qp_create(lane->lane, &config, &qpair->qp));

	if (ret < 0)
		return ret;
	/* Receives count twice: one that is reposted as the QP fails is flushed again. */
	rdmanic_qp_config(qpair->qp, &config);
	qpair->send_depth = rdmanic_send_room(qpair->qp);
	qpair->cq_entry_count = config.send_depth + 2 * config.recv_depth;
	lane->cq_entry_count += qpair->cq_entry_count;
	if (lane->cq_entry_count > rdmanic_cq_depth(lane->cq))
		ret = nvmet_propagate_error(rdmanic_cq_resize(lane->cq, lane->cq_entry_count));
	if (ret < 0 || lane->srq)
		return ret;
	return capsule_post_buffers(&qpair->capsules, lane->target, rdmanic_qp_rq(qpair->qp),
				    qpair->size);
}

static int qpair_establish(struct nvmet_qpair *qpair, struct rdmanic_conn *conn)
{
	const struct cm_accept reply_data = { .crqsize = qpair->size };
	uint32_t read_depth = rdmanic_dev_info(qpair->lane->target->dev)->limits.read_depth;
	struct rdmanic_conn_param param;
	int ret = qpair_init_requests(qpair);

	if (ret == 0)
		ret = qpair_create_qp(qpair);
	if (ret < 0)
		return ret;
	rdmanic_conn_param_init(&param);
	param.data = &reply_data;
	param.data_len = sizeof(reply_data);
	param.initiator_depth = (uint8_t)MIN(read_depth, (uint32_t)UINT8_MAX);
	return nvmet_propagate_error(rdmanic_accept(conn, qpair->qp, &param));
}

void qpair_accept(struct rdmanic_nvmet_lane *lane, struct rdmanic_conn *conn)
{
	struct rdmanic_conn_info info;
	struct cm_reject reject = { 0 };
	struct cm_request cm_request = { 0 };
	char peer[INET6_ADDRSTRLEN] = "";
	struct nvmet_qpair *qpair;

	rdmanic_conn_info(conn, &info);
	getnameinfo((struct sockaddr *)&info.peer, sizeof(info.peer), peer, sizeof(peer), nullptr,
		    0, NI_NUMERICHOST);
	reject.status = qpair_validate_cm_request(lane, &info.peer_param, &cm_request);
	qpair = reject.status ? nullptr : qpair_alloc(lane, &cm_request);
	if (qpair) {
		qpair->local_addr = info.local;
		memcpy(qpair->peer_addr_text, peer, sizeof(peer));
		if (qpair_establish(qpair, conn) == 0) {
			qpair->conn = conn;
			rdmanic_conn_set_context(conn, qpair);
			return;
		}
	}
	if (!reject.status)
		reject.status = CM_NO_RESOURCES;
	target_log_message(lane->target, "rejected the connection of %s (QID %u, HSQSIZE %u): %s",
			   peer, cm_request.qid, cm_request.hsqsize,
			   qpair ? rdmanic_nvmet_error() : rejection_reasons[reject.status]);
	if (qpair)
		qpair_disconnect(qpair, nullptr);
	rdmanic_reject(conn, &reject, sizeof(reject));
	rdmanic_conn_destroy(conn);
}

void qpair_disconnect(struct nvmet_qpair *qpair, const char *reason)
{
	static const struct rdmanic_qp_attr error_attr = { .state = RDMANIC_QP_ERROR };
	struct rdmanic_nvmet_lane *lane = qpair->lane;

	if (qpair->is_disconnected)
		return;
	qpair->is_disconnected = true;
	/* This also releases an SRQ receive that a partial message holds. */
	if (qpair->qp)
		rdmanic_qp_modify(qpair->qp, &error_attr, RDMANIC_QP_ATTR_STATE);
	if (lane->first_chunk_waiter && lane->first_chunk_waiter->qpair == qpair)
		lane->first_chunk_waiter = nullptr;
	list_remove(&qpair->stalled_node);
	list_remove(&qpair->node);
	list_append(&lane->disconnected_qpairs, &qpair->node);
	range_retire_reads(qpair);
	for (uint32_t i = 0; i < qpair->request_count; i++) {
		struct nvmet_request *request = &qpair->requests[i];

		request->is_write_after_disconnect =
			request->state == REQ_STATE_BACKEND_IO && request->modifies_data;
		if (request->is_write_after_disconnect)
			__atomic_fetch_add(&request->ns->inflight_writes_after_disconnect, 1,
					   __ATOMIC_SEQ_CST);
		else
			range_unlock(request);
		if (request->state == REQ_STATE_LOCKING)
			list_remove(&request->node);
	}
	if (qpair->controller)
		controller_detach_qpair(qpair, reason);
}

void qpair_try_destroy(struct nvmet_qpair *qpair)
{
	struct rdmanic_nvmet_lane *lane = qpair->lane;

	if (qpair->qp) {
		if (qpair->conn)
			rdmanic_conn_destroy(qpair->conn);
		rdmanic_qp_destroy(qpair->qp);
		qpair->qp = nullptr;
		for (uint32_t i = 0; i < qpair->request_count; i++)
			if (qpair->requests[i].state != REQ_STATE_BACKEND_IO &&
			    qpair->requests[i].chunk_count)
				request_release(&qpair->requests[i]);
	}
	if (qpair->backend_io_count)
		return;
	list_remove(&qpair->node);
	lane->qpair_count--;
	lane->cq_entry_count -= qpair->cq_entry_count;
	frmr_pool_close(&qpair->frmr_pool);
	arena_close(&qpair->capsules);
	arena_close(&qpair->pages);
	free(qpair);
}

static void qpair_disconnect_blocking_reader(struct nvmet_qpair *qpair)
{
	target_log_message(qpair->lane->target,
			   "disconnected queue %u of %s: a write waits for a read that the host "
			   "does not acknowledge",
			   qpair->id, qpair->peer_addr_text);
	qpair_disconnect(qpair, "the host did not acknowledge a read");
}

void qpair_check_timeouts(struct nvmet_qpair *qpair)
{
	const char *disconnect_reason = load_acquire(&qpair->disconnect_reason);

	if (disconnect_reason)
		qpair_disconnect(qpair, disconnect_reason);
	else if (!qpair->controller && qpair->lane->now_ns > qpair->connect_deadline_ns)
		qpair_disconnect(qpair, "the host sent no Connect command before the timeout");
	else if (qpair->controller && qpair->id == 0 &&
		 controller_has_expired(qpair->controller, qpair->lane->now_ns))
		qpair_disconnect(qpair, "the keep-alive timer expired");
	else if (range_qpair_blocks_writer(qpair))
		qpair_disconnect_blocking_reader(qpair);
	else if (qpair->controller && qpair->id == 0)
		controller_deliver_events(qpair->controller);
}
