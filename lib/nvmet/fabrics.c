/* SPDX-License-Identifier: BSD-3-Clause */
/* The Fabrics commands: Connect, and Property Get and Set, which replace PCIe register access. */
#include "controller.h"

/* CAP without MQES. TO is in units of 500 ms. */
constexpr uint64_t CAP_FIXED_FIELDS = BIT(NVME_CAP_CQR_SHIFT) | UINT64_C(15) << NVME_CAP_TO_SHIFT |
				      (uint64_t)NVME_CAP_CSS_NVM << NVME_CAP_CSS_SHIFT;
constexpr uint32_t CSTS_READY = BIT(NVME_CSTS_RDY_SHIFT);
constexpr uint32_t CSTS_FATAL = BIT(NVME_CSTS_CFS_SHIFT);
constexpr uint32_t CSTS_SHUTDOWN_COMPLETE = NVME_CSTS_SHST_CMPLT << NVME_CSTS_SHST_SHIFT;

/*
 * The result of Connect Invalid Parameters: IPO is the field's offset, and IATTR (bit 16) is set if
 * it is in the data, not the command. See IPO_IATTR_CONNECT_SQE() in Linux's
 * drivers/nvme/target/nvmet.h.
 */
#define INVALID_CONNECT_COMMAND(field) offsetof(struct nvme_command, connect.field)
#define INVALID_CONNECT_DATA(field) (BIT(16) | offsetof(struct nvmf_connect_data, field))

/* Evaluates to `status`, and stores the reason for rdmanic_nvmet_error(). */
#define connect_reject(status, ...) (nvmet_format_error(__VA_ARGS__), (uint16_t)(status))

static uint16_t fabrics_set_invalid_param(struct nvmet_request *request, uint64_t field)
{
	request->result = field;
	return STATUS_WITH_TYPE(CMD_SPECIFIC, CONNECT_INVALID_PARAM);
}

void fabrics_log_rejection(const struct nvmet_request *request, uint16_t status, const char *reason)
{
	const struct nvmet_qpair *qpair = request->qpair;

	if (request->command.opcode == nvme_admin_fabrics &&
	    request->command.fctype == nvme_fabrics_type_connect)
		target_log_message(qpair->lane->target,
				   "rejected the Connect of %s on queue %u with status 0x%03x: %s",
				   qpair->peer_addr_text, qpair->id,
				   (unsigned int)field_get(STATUS_CODE, status), reason);
}

static uint16_t fabrics_connect_admin(struct nvmet_request *request,
				      const struct nvmf_connect_data *data)
{
	const uint64_t now_ns = request->qpair->lane->now_ns;
	struct nvmet_controller *controller;

	if (data->cntlid != NVME_CNTLID_ANY)
		return connect_reject(
			fabrics_set_invalid_param(request, INVALID_CONNECT_DATA(cntlid)),
			"CNTLID is %u, but must be %u on the admin queue", data->cntlid,
			NVME_CNTLID_ANY);
	controller = controller_create(request->qpair, data);
	if (!controller)
		return connect_reject(STATUS_WITH_TYPE(CMD_SPECIFIC, CONNECT_CTRL_BUSY) &
					      ~NVME_SC_DNR,
				      "out of controller IDs or memory");
	controller->features[FEATURE_KEEP_ALIVE] = request->command.connect.kato_ms;
	controller_restart_keep_alive(controller, now_ns);
	/*
	 * Linux sends no Keep Alive while it establishes the connections of its I/O queues, and one
	 * lost connection request delays that by seconds. This grace period ends at the first I/O
	 * queue's Connect.
	 */
	controller->keep_alive_expiry_ns =
		MAX(controller->keep_alive_expiry_ns, now_ns + CONNECT_TIMEOUT_NS);
	request->result = controller->id;
	return 0;
}

static uint16_t fabrics_connect_io(struct nvmet_request *request,
				   const struct nvmf_connect_data *data)
{
	struct nvmet_qpair *qpair = request->qpair;
	struct nvmet_controller *controller = controller_find(qpair->lane->target, data->cntlid);
	uint32_t granted_count;

	if (!controller || controller->is_discovery)
		return connect_reject(
			fabrics_set_invalid_param(request, INVALID_CONNECT_DATA(cntlid)),
			"CNTLID %u is not the ID of an I/O controller", data->cntlid);
	if (strcmp(controller->host_nqn, data->hostnqn) != 0)
		return connect_reject(
			fabrics_set_invalid_param(request, INVALID_CONNECT_DATA(hostnqn)),
			"HOSTNQN %s differs from that of controller %u", data->hostnqn,
			controller->id);
	if (!uuid_is_null(data->hostid) && uuid_compare(controller->host_id, data->hostid) != 0)
		return connect_reject(
			fabrics_set_invalid_param(request, INVALID_CONNECT_DATA(hostid)),
			"HOSTID differs from that of controller %u", controller->id);
	if (!controller->enabled)
		return connect_reject(STATUS(CMD_SEQ_ERROR),
				      "controller %u is disabled or shut down", controller->id);
	if (controller->qpairs[qpair->id])
		return connect_reject(STATUS(CMD_SEQ_ERROR), "controller %u already has QID %u",
				      controller->id, qpair->id);
	granted_count = (uint16_t)load_relaxed(&controller->features[FEATURE_NUM_QUEUES]) + 1;
	if (qpair->id > granted_count)
		return connect_reject(
			fabrics_set_invalid_param(request, INVALID_CONNECT_COMMAND(qid)),
			"QID %u exceeds the %u queues granted", qpair->id, granted_count);
	controller_attach_qpair(controller, qpair);
	controller_restart_keep_alive(controller, qpair->lane->now_ns);
	request->result = controller->id;
	return 0;
}

static uint16_t fabrics_validate_connect(struct nvmet_request *request,
					 const struct nvmf_connect_data *data)
{
	const struct connect_fields *fields = &request->command.connect;
	const struct nvmet_qpair *qpair = request->qpair;
	const struct rdmanic_nvmet *target = qpair->lane->target;
	const char *nqn_error;

	if (qpair->controller)
		return connect_reject(STATUS(CMD_SEQ_ERROR), "the queue is already connected");
	if (fields->recfmt != 0)
		return connect_reject(STATUS_WITH_TYPE(CMD_SPECIFIC, CONNECT_FORMAT),
				      "RECFMT is %u, but must be 0", fields->recfmt);
	if (fields->qid != qpair->id)
		return connect_reject(
			fabrics_set_invalid_param(request, INVALID_CONNECT_COMMAND(qid)),
			"QID is %u, but the connection's is %u", fields->qid, qpair->id);
	if (fields->sqsize == 0 || fields->sqsize >= qpair->size)
		return connect_reject(
			fabrics_set_invalid_param(request, INVALID_CONNECT_COMMAND(sqsize)),
			"SQSIZE %u is outside 1 to %u", fields->sqsize, qpair->size - 1);
	nqn_error = target_validate_nqn(data->hostnqn, sizeof(data->hostnqn));
	if (nqn_error)
		return connect_reject(
			fabrics_set_invalid_param(request, INVALID_CONNECT_DATA(hostnqn)),
			"HOSTNQN %s", nqn_error);
	nqn_error = target_validate_nqn(data->subsysnqn, sizeof(data->subsysnqn));
	if (nqn_error)
		return connect_reject(
			fabrics_set_invalid_param(request, INVALID_CONNECT_DATA(subsysnqn)),
			"SUBNQN %s", nqn_error);
	if (qpair->id == 0 && strcmp(data->subsysnqn, NVME_DISC_SUBSYS_NAME) == 0)
		return 0;
	if (strcmp(data->subsysnqn, target->nqn) != 0)
		return connect_reject(
			fabrics_set_invalid_param(request, INVALID_CONNECT_DATA(subsysnqn)),
			"SUBNQN %s is not the subsystem's NQN", data->subsysnqn);
	if (!target_allows_host(target, data->hostnqn))
		return connect_reject(STATUS_WITH_TYPE(CMD_SPECIFIC, CONNECT_INVALID_HOST),
				      "HOSTNQN %s is not on the allow list", data->hostnqn);
	return 0;
}

static void fabrics_execute_connect(struct nvmet_request *request)
{
	const struct nvmf_connect_data *data = (const struct nvmf_connect_data *)request->page;
	struct nvmet_qpair *qpair = request->qpair;
	struct rdmanic_nvmet *target = qpair->lane->target;
	uint16_t status = fabrics_validate_connect(request, data);

	if (status == 0) {
		pthread_mutex_lock(&target->lock);
		status = qpair->id ? fabrics_connect_io(request, data)
				   : fabrics_connect_admin(request, data);
		pthread_mutex_unlock(&target->lock);
	}
	if (status == 0) {
		qpair->size = request->command.connect.sqsize + 1;
		qpair->sq_head %= qpair->size;
		if (qpair->id == 0 && !qpair->controller->is_discovery)
			target_log_message(target, "controller %u serves %s at %s",
					   qpair->controller->id, data->hostnqn,
					   qpair->peer_addr_text);
	} else {
		fabrics_log_rejection(request, status, rdmanic_nvmet_error());
	}
	request_complete(request, status);
}

static void fabrics_execute_property_get(struct nvmet_request *request)
{
	const struct property_fields *fields = &request->command.property;
	const struct nvmet_controller *controller = request->qpair->controller;
	bool valid = fields->size == (fields->offset == NVME_REG_CAP);

	if (fields->offset == NVME_REG_CAP)
		request->result = CAP_FIXED_FIELDS | (controller->target->queue_size - 1U);
	else if (fields->offset == NVME_REG_VS)
		request->result = NVME_VERSION;
	else if (fields->offset == NVME_REG_CC)
		request->result = controller->cc;
	else if (fields->offset == NVME_REG_CSTS)
		request->result = controller->csts;
	else
		valid = false;
	request_complete(request, valid ? 0 : STATUS(INVALID_FIELD));
}

/* CSTS.SHST reports completion only after every namespace has been flushed. */
static bool fabrics_prepare_shutdown_flush(struct nvmet_request *request)
{
	if (nvm_prepare_flush_all(request))
		return true;
	request->qpair->controller->csts |= CSTS_SHUTDOWN_COMPLETE;
	return false;
}

static void fabrics_execute_shutdown(struct nvmet_request *request)
{
	backend_execute(request, fabrics_prepare_shutdown_flush);
}

static void fabrics_execute_property_set(struct nvmet_request *request)
{
	const struct property_fields *fields = &request->command.property;
	struct nvmet_controller *controller = request->qpair->controller;
	uint32_t old_cc = controller->cc;
	uint32_t new_cc = (uint32_t)fields->value;

	if (fields->offset != NVME_REG_CC || fields->size != 0) {
		request_complete(request, STATUS(INVALID_FIELD));
		return;
	}
	controller->cc = new_cc;
	if (NVME_CC_EN(new_cc) != NVME_CC_EN(old_cc)) {
		/*
		 * nvmet_start_ctrl() in Linux's drivers/nvme/target/core.c also sets CFS for these.
		 */
		bool supported =
			!NVME_CC_CSS(new_cc) && !NVME_CC_MPS(new_cc) && !NVME_CC_AMS(new_cc);

		controller->csts = !NVME_CC_EN(new_cc) ? 0 : supported ? CSTS_READY : CSTS_FATAL;
		controller_set_enabled(controller, controller->csts == CSTS_READY);
	}
	if (NVME_CC_SHN(new_cc) && !controller->is_discovery) {
		controller_shut_down(controller);
		request->execute = fabrics_execute_shutdown;
		request_execute_after_drain(request);
		return;
	}
	controller->csts |= NVME_CC_SHN(new_cc) ? CSTS_SHUTDOWN_COMPLETE : 0;
	request_complete(request, 0);
}

uint16_t fabrics_parse_command(struct nvmet_request *request)
{
	const struct nvmet_qpair *qpair = request->qpair;
	uint8_t type = request->command.fctype;

	if (type == nvme_fabrics_type_connect) {
		request->execute = fabrics_execute_connect;
		request->length = sizeof(struct nvmf_connect_data);
		return 0;
	}
	if (!qpair->controller)
		return STATUS(CMD_SEQ_ERROR);
	if (qpair->id ||
	    (type != nvme_fabrics_type_property_get && type != nvme_fabrics_type_property_set))
		return STATUS(INVALID_OPCODE);
	request->execute = type == nvme_fabrics_type_property_get ? fabrics_execute_property_get
								  : fabrics_execute_property_set;
	return 0;
}
