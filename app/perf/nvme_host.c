/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme_host.h"

#include <stdio.h>
#include <string.h>

#include "clock.h"
#include "error.h"

constexpr uint16_t DEQUEUE_BURST = 32;
constexpr uint32_t CC_ENTRY_SIZES = 6 << NVME_CC_IOSQES_SHIFT | 4 << NVME_CC_IOCQES_SHIFT;

static int nvme_queue_set_error(struct nvme_queue *queue, int error, const char *reason)
{
	if (!queue->error) {
		queue->error = error;
		snprintf(queue->error_text, sizeof(queue->error_text), "%s", reason);
	}
	return set_error(queue->error, "NVMe queue %u: %s", queue->id, queue->error_text);
}

static void nvme_queue_on_disconnect(struct nvme_queue *queue)
{
	struct rdmanic_conn_info info;
	struct cm_reject reject;
	char reason[NVME_ERROR_TEXT_BYTES];

	rdmanic_conn_info(queue->conn, &info);
	snprintf(reason, sizeof(reason), "%s",
		 info.error ? info.message : "the target disconnected");
	if (!queue->established && info.error == ECONNRESET &&
	    info.peer_param.data_len >= sizeof(reject)) {
		memcpy(&reject, info.peer_param.data, sizeof(reject));
		queue->reject_status = reject.status;
		snprintf(reason, sizeof(reason), "%s, with NVMe RDMA CM status %u", info.message,
			 reject.status);
	}
	nvme_queue_set_error(queue, info.error ? info.error : ECONNRESET, reason);
}

void nvme_host_handle_events(struct nvme_host *host)
{
	struct rdmanic_event event;

	while (rdmanic_event_burst(host->lane, &event, 1)) {
		if (event.type == RDMANIC_EVENT_ESTABLISHED)
			((struct nvme_queue *)event.context)->established = true;
		else if (event.type >= RDMANIC_EVENT_REJECTED &&
			 event.type <= RDMANIC_EVENT_DISCONNECTED)
			nvme_queue_on_disconnect(event.context);
	}
}

static int nvme_queue_poll_once(struct nvme_queue *queue, uint64_t start_ns)
{
	struct nvme_host *host = queue->host;
	int ret;

	if (queue->error || clock_get_ns() - start_ns > host->timeout_ns)
		return nvme_queue_set_error(queue, ETIMEDOUT, "timed out waiting for the target");
	ret = host->poll(host->poll_arg);
	nvme_host_handle_events(host);
	return ret;
}

static void nvme_queue_prepare_recv(struct rdmanic_recv_wr *wr, const struct nvme_queue *queue,
				    uint64_t slot)
{
	wr->id = slot;
	wr->sg_count = 0;
	wr->sge.addr = (uintptr_t)&queue->recv_buffers[slot];
	wr->sge.length = sizeof(struct nvme_completion);
	wr->sge.lkey = queue->lkey;
}

static int nvme_queue_alloc_resources(struct nvme_queue *queue)
{
	const struct nvme_host *host = queue->host;
	struct rdmanic_qp_config config = {
		.pd = host->pd,
		.send_depth = 4 * NVME_QUEUE_SIZE_MAX,
		.recv_depth = NVME_QUEUE_SIZE_MAX,
		.send_sge = 2,
		.inline_bytes = sizeof(struct nvme_command),
	};
	int ret = rdmanic_mr_reg(host->pd, queue, sizeof(*queue), RDMANIC_ACCESS_LOCAL_WRITE,
				 &queue->queue_mr);

	if (ret == 0)
		ret = rdmanic_mr_reg(host->pd, queue->page, sizeof(queue->page),
				     RDMANIC_ACCESS_LOCAL_WRITE | RDMANIC_ACCESS_REMOTE_READ |
					     RDMANIC_ACCESS_REMOTE_WRITE,
				     &queue->page_mr);
	if (ret == 0)
		ret = rdmanic_cq_create(host->lane, config.send_depth + config.recv_depth, nullptr,
					&queue->cq);
	config.send_cq = config.recv_cq = queue->cq;
	if (ret == 0)
		ret = rdmanic_qp_create(host->lane, &config, &queue->qp);
	if (ret < 0)
		return ret;
	queue->lkey = rdmanic_mr_key(queue->queue_mr);
	for (uint64_t slot = 0; slot < NVME_QUEUE_SIZE_MAX; slot++) {
		struct rdmanic_recv_wr wr;

		nvme_queue_prepare_recv(&wr, queue, slot);
		rdmanic_recv_burst(rdmanic_qp_rq(queue->qp), &wr, 1);
	}
	return rdmanic_conn_create(host->lane, RDMANIC_PS_TCP, queue, &queue->conn);
}

int nvme_queue_open_with_request(struct nvme_queue *queue, struct nvme_host *host,
				 const struct cm_request *request, uint16_t data_len)
{
	uint64_t start_ns = clock_get_ns();
	struct rdmanic_conn_param param;
	int ret;

	queue->host = host;
	queue->id = request->qid;
	queue->size = request->hsqsize + 1;
	rdmanic_conn_param_init(&param);
	param.data = request;
	param.data_len = data_len;
	ret = nvme_queue_alloc_resources(queue);
	if (ret == 0)
		ret = rdmanic_connect(queue->conn, queue->qp, (struct sockaddr *)&host->target_addr,
				      &param);
	if (ret < 0)
		return set_error(-ret, "%s", rdmanic_error());
	while (ret == 0 && !queue->established)
		ret = nvme_queue_poll_once(queue, start_ns);
	return ret;
}

int nvme_queue_open(struct nvme_queue *queue, struct nvme_host *host, uint16_t id, uint16_t size)
{
	const struct cm_request request = { .qid = id, .hrqsize = size, .hsqsize = size - 1 };

	return nvme_queue_open_with_request(queue, host, &request, sizeof(request));
}

void nvme_queue_close(struct nvme_queue *queue)
{
	if (queue->conn)
		rdmanic_conn_destroy(queue->conn);
	if (queue->qp)
		rdmanic_qp_destroy(queue->qp);
	if (queue->cq)
		rdmanic_cq_destroy(queue->cq);
	if (queue->page_mr)
		rdmanic_mr_dereg(queue->page_mr);
	if (queue->queue_mr)
		rdmanic_mr_dereg(queue->queue_mr);
	memset(queue, 0, sizeof(*queue));
}

int nvme_queue_dequeue(struct nvme_queue *queue, struct nvme_completion *completions,
		       uint16_t max_count)
{
	struct rdmanic_recv_wr receives[DEQUEUE_BURST];
	struct rdmanic_wc wcs[DEQUEUE_BURST];
	uint16_t count = rdmanic_cq_burst(queue->cq, wcs, RTE_MIN(max_count, DEQUEUE_BURST));

	/* SENDs are unsignaled, so every successful completion is a receive. */
	for (uint16_t i = 0; i < count; i++) {
		if (unlikely(wcs[i].status || wcs[i].length != sizeof(*completions))) {
			/* An event has a more specific error. */
			nvme_host_handle_events(queue->host);
			return nvme_queue_set_error(
				queue, EIO,
				wcs[i].status ? rdmanic_wc_status_text(wcs[i].status)
					      : "the response capsule is not 16 bytes long");
		}
		completions[i] = queue->recv_buffers[wcs[i].id];
		nvme_queue_prepare_recv(&receives[i], queue, wcs[i].id);
	}
	if (count)
		rdmanic_recv_burst(rdmanic_qp_rq(queue->qp), receives, count);
	return count;
}

int nvme_queue_wait_completion(struct nvme_queue *queue)
{
	uint64_t start_ns = clock_get_ns();
	int ret;

	while ((ret = nvme_queue_dequeue(queue, &queue->last_completion, 1)) == 0) {
		ret = nvme_queue_poll_once(queue, start_ns);
		if (ret < 0)
			break;
	}
	return ret < 0 ? ret : queue->last_completion.status >> 1;
}

int nvme_queue_post(struct nvme_queue *queue, const struct nvme_command *command)
{
	const struct rdmanic_wr wr = { .op = RDMANIC_OP_SEND,
				       .flags = RDMANIC_WR_INLINE,
				       .sge = { (uintptr_t)command, sizeof(*command), 0 } };
	uint64_t start_ns = clock_get_ns();
	int ret = 0;

	while (ret == 0 && !rdmanic_send_burst(queue->qp, &wr, 1))
		ret = nvme_queue_poll_once(queue, start_ns);
	return ret;
}

int nvme_queue_execute(struct nvme_queue *queue, struct nvme_command command, uint32_t length)
{
	int ret;

	command.flags = NVME_SGL_FLAG;
	command.sgl = length ? nvme_make_keyed_sgl((uintptr_t)queue->page, length,
						   rdmanic_mr_key(queue->page_mr))
			     : nvme_make_keyed_sgl(0, 0, 0);
	ret = nvme_queue_post(queue, &command);
	return ret < 0 ? ret : nvme_queue_wait_completion(queue);
}

int nvme_check_status(int status, const char *command_name)
{
	return status <= 0 ? status
			   : set_error(EIO, "the target failed %s with NVMe status 0x%03x",
				       command_name,
				       (unsigned int)field_get(STATUS_CODE, (uint64_t)status));
}

struct nvme_command nvme_prepare_connect(struct nvme_queue *queue, const char *subsystem_nqn,
					 uint16_t cntlid)
{
	struct nvmf_connect_data *data = (struct nvmf_connect_data *)queue->page;
	struct nvme_command command = { .opcode = nvme_admin_fabrics };

	*data = (struct nvmf_connect_data){ .cntlid = cntlid };
	memcpy(data->hostid, queue->host->id, sizeof(data->hostid));
	snprintf(data->subsysnqn, sizeof(data->subsysnqn), "%s", subsystem_nqn);
	snprintf(data->hostnqn, sizeof(data->hostnqn), "%s", queue->host->nqn);
	command.fctype = nvme_fabrics_type_connect;
	command.connect = (struct connect_fields){ .qid = queue->id, .sqsize = queue->size - 1 };
	return command;
}

int nvme_connect_queue(struct nvme_queue *queue, struct nvme_host *host, const char *subsystem_nqn,
		       uint16_t cntlid, uint16_t id, uint16_t size)
{
	int ret = nvme_queue_open(queue, host, id, size);

	if (ret == 0)
		ret = nvme_queue_execute(queue, nvme_prepare_connect(queue, subsystem_nqn, cntlid),
					 sizeof(struct nvmf_connect_data));
	if (ret == STATUS_WITH_TYPE(CMD_SPECIFIC, CONNECT_INVALID_HOST))
		return set_error(EACCES, "the subsystem %s does not allow the host %s",
				 subsystem_nqn, host->nqn);
	return nvme_check_status(ret, "Connect");
}

static int nvme_admin_access_property(struct nvme_queue *admin, uint8_t type, uint32_t offset,
				      uint64_t value)
{
	struct nvme_command command = { .opcode = nvme_admin_fabrics };

	command.fctype = type;
	command.property = (struct property_fields){ .size = offset == NVME_REG_CAP,
						     .offset = offset,
						     .value = value };
	return nvme_queue_execute(admin, command, 0);
}

int nvme_admin_get_property(struct nvme_queue *admin, uint32_t offset)
{
	return nvme_admin_access_property(admin, nvme_fabrics_type_property_get, offset, 0);
}

int nvme_admin_set_cc(struct nvme_queue *admin, bool enabled, bool shut_down)
{
	uint64_t start_ns = clock_get_ns();
	int ret = nvme_admin_access_property(admin, nvme_fabrics_type_property_set, NVME_REG_CC,
					     CC_ENTRY_SIZES | enabled |
						     shut_down << NVME_CC_SHN_SHIFT);

	while (ret == 0 && (ret = nvme_admin_get_property(admin, NVME_REG_CSTS)) == 0) {
		uint64_t status = admin->last_completion.result;

		if (shut_down ? NVME_CSTS_SHST(status) == NVME_CSTS_SHST_CMPLT
			      : NVME_CSTS_RDY(status) == enabled)
			return 0;
		ret = nvme_queue_poll_once(admin, start_ns);
	}
	return nvme_check_status(ret, "Property Set of CC or Property Get of CSTS");
}

int nvme_create_association(struct nvme_queue *admin, struct nvme_host *host,
			    const char *subsystem_nqn, uint16_t *cntlid)
{
	int ret = nvme_connect_queue(admin, host, subsystem_nqn, NVME_CNTLID_ANY, 0,
				     NVME_ADMIN_QUEUE_SIZE);

	*cntlid = (uint16_t)admin->last_completion.result;
	return ret < 0 ? ret : nvme_admin_set_cc(admin, true, false);
}

int nvme_admin_run_identify(struct nvme_queue *admin, uint8_t cns, uint32_t nsid)
{
	return nvme_queue_execute(admin,
				  (struct nvme_command){ .opcode = nvme_admin_identify,
							 .nsid = nsid,
							 .common.cdw10 = cns },
				  NVME_IDENTIFY_DATA_SIZE);
}

int nvme_admin_read_log(struct nvme_queue *admin, uint8_t id, uint64_t offset, uint32_t length)
{
	const struct nvme_command command = { .opcode = nvme_admin_get_log_page,
					      .common = { .cdw10 = (length / 4 - 1) << 16 | id,
							  .cdw12 = (uint32_t)offset,
							  .cdw13 = (uint32_t)(offset >> 32) } };

	return nvme_queue_execute(admin, command, length);
}
