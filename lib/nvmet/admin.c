/* SPDX-License-Identifier: BSD-3-Clause */
/* The commands of the admin queue. */
#include "controller.h"

static uint32_t admin_get_identify_length(const struct nvme_command *command)
{
	return NVME_IDENTIFY_DATA_SIZE;
}

/*
 * Abort is best effort, and backend I/O cannot be cancelled. Bit 0 of the result means "not
 * aborted", as in nvmet_execute_abort() of Linux's drivers/nvme/target/admin-cmd.c.
 */
static void admin_execute_abort(struct nvmet_request *request)
{
	request->result = 1;
	request_complete(request, 0);
}

static void admin_execute_async_event(struct nvmet_request *request)
{
	struct nvmet_controller *controller = request->qpair->controller;

	if (controller->event_request_count == EVENT_REQUESTS_MAX) {
		request_complete(request, STATUS_WITH_TYPE(CMD_SPECIFIC, ASYNC_LIMIT));
		return;
	}
	controller->event_requests[controller->event_request_count++] = request;
	controller_deliver_events(controller);
}

static void admin_execute_keep_alive(struct nvmet_request *request)
{
	controller_restart_keep_alive(request->qpair->controller, request->qpair->lane->now_ns);
	request_complete(request, 0);
}

static const struct admin_command {
	void (*execute)(struct nvmet_request *request);
	uint32_t (*get_data_length)(const struct nvme_command *command);
} commands[] = {
	[nvme_admin_get_log_page] = { log_page_execute, log_page_get_data_length },
	[nvme_admin_identify] = { identify_execute, admin_get_identify_length },
	[nvme_admin_abort_cmd] = { admin_execute_abort },
	[nvme_admin_set_features] = { features_execute_set },
	[nvme_admin_get_features] = { features_execute_get, features_get_data_length },
	[nvme_admin_async_event] = { admin_execute_async_event },
	[nvme_admin_keep_alive] = { admin_execute_keep_alive },
};

void admin_fill_effects(__le32 effects[256])
{
	for (size_t opcode = 0; opcode < ARRAY_SIZE(commands); opcode++)
		if (commands[opcode].execute)
			effects[opcode] = NVME_CMD_EFFECTS_CSUPP;
}

uint16_t admin_parse_command(struct nvmet_request *request)
{
	const struct nvme_command *command = &request->command;
	const struct admin_command *descriptor;

	if (!NVME_CSTS_RDY(request->qpair->controller->csts))
		return STATUS(CMD_SEQ_ERROR);
	if (command->opcode >= ARRAY_SIZE(commands) || !commands[command->opcode].execute)
		return STATUS(INVALID_OPCODE);
	descriptor = &commands[command->opcode];
	request->execute = descriptor->execute;
	request->length = descriptor->get_data_length ? descriptor->get_data_length(command) : 0;
	return 0;
}
