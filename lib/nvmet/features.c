/* SPDX-License-Identifier: BSD-3-Clause */
/* Get Features and Set Features. */
#include "controller.h"

constexpr uint64_t FEATURES_FID = BITS(7, 0);
constexpr uint64_t FEATURES_SEL = BITS(10, 8);
constexpr uint64_t FEATURES_SV = BIT(31);
constexpr uint64_t EXTENDED_HOST_ID = BIT(0);
constexpr uint64_t POWER_STATE = BITS(4, 0);
constexpr uint64_t ERROR_RECOVERY_DULBE = BIT(16);
constexpr uint64_t NUM_QUEUES_NSQR = BITS(15, 0); /* NSQR; both counts are zero-based */
constexpr uint64_t NUM_QUEUES_NCQR = BITS(31, 16);
constexpr uint64_t CHANGEABLE = BIT(2);

static const struct feature_descriptor {
	uint8_t id;
	bool for_discovery;
	uint32_t default_value;
	uint32_t stored_mask;	   /* the bits of a new value that are stored */
	uint32_t unsupported_mask; /* the bits that make Set Features fail */
} descriptors[FEATURE_COUNT] = {
	[FEATURE_ARBITRATION] = { NVME_FEAT_FID_ARBITRATION, .default_value = 7,
				  .stored_mask = 0xffffff07 },
	[FEATURE_POWER_MANAGEMENT] = { NVME_FEAT_FID_POWER_MGMT, .stored_mask = BITS(7, 5),
				       .unsupported_mask = POWER_STATE },
	[FEATURE_ERROR_RECOVERY] = { NVME_FEAT_FID_ERR_RECOVERY, .stored_mask = BITS(15, 0),
				     .unsupported_mask = ERROR_RECOVERY_DULBE },
	[FEATURE_WRITE_CACHE] = { NVME_FEAT_FID_VOLATILE_WC, .default_value = 1, .stored_mask = 1 },
	[FEATURE_NUM_QUEUES] = { NVME_FEAT_FID_NUM_QUEUES,
				 .default_value = (IO_QUEUES_MAX - 1) * 0x10001,
				 .stored_mask = UINT32_MAX },
	[FEATURE_WRITE_ATOMICITY] = { NVME_FEAT_FID_WRITE_ATOMIC, .stored_mask = 1 },
	[FEATURE_ASYNC_EVENT] = { NVME_FEAT_FID_ASYNC_EVENT, .for_discovery = true,
				  .stored_mask = BITS(7, 0) | NS_ATTRIBUTE_NOTICES },
	[FEATURE_KEEP_ALIVE] = { NVME_FEAT_FID_KATO, .for_discovery = true,
				 .stored_mask = UINT32_MAX },
};

/* The keep-alive timeout belongs to the association, so a reset preserves it. */
void features_reset(struct nvmet_controller *controller)
{
	for (enum feature feature = 0; feature < FEATURE_COUNT; feature++)
		if (feature != FEATURE_KEEP_ALIVE)
			store_relaxed(&controller->features[feature],
				      descriptors[feature].default_value);
}

/* Returns the feature that the command's FID selects, or FEATURE_COUNT if it is unsupported. */
static enum feature features_find_by_fid(const struct nvmet_request *request)
{
	enum feature feature = 0;

	while (feature < FEATURE_COUNT &&
	       (descriptors[feature].id != field_get(FEATURES_FID, request->command.common.cdw10) ||
		(request->qpair->controller->is_discovery && !descriptors[feature].for_discovery)))
		feature++;
	return feature;
}

static bool features_selects_host_id(const struct nvme_command *command)
{
	return field_get(FEATURES_FID, command->common.cdw10) == NVME_FEAT_FID_HOST_ID;
}

uint32_t features_get_data_length(const struct nvme_command *command)
{
	return features_selects_host_id(command) &&
			       field_get(FEATURES_SEL, command->common.cdw10) !=
				       NVME_GET_FEATURES_SEL_SUPPORTED
		       ? sizeof(uuid_t)
		       : 0;
}

void features_execute_get(struct nvmet_request *request)
{
	const struct nvme_command *command = &request->command;
	const struct nvmet_controller *controller = request->qpair->controller;
	uint64_t select = field_get(FEATURES_SEL, command->common.cdw10);
	enum feature feature = features_find_by_fid(request);

	if (select > NVME_GET_FEATURES_SEL_SUPPORTED ||
	    (features_selects_host_id(command) ? !(command->common.cdw11 & EXTENDED_HOST_ID)
					       : feature == FEATURE_COUNT)) {
		request_complete(request, STATUS(INVALID_FIELD));
		return;
	}
	if (feature == FEATURE_COUNT)
		request->result = 0;
	else if (select == NVME_GET_FEATURES_SEL_SUPPORTED)
		request->result = CHANGEABLE;
	else if (select == NVME_GET_FEATURES_SEL_CURRENT)
		request->result = controller->features[feature];
	else
		request->result = descriptors[feature].default_value;
	request_complete_with_data(request, controller->host_id, sizeof(controller->host_id));
}

static uint16_t features_set_num_queues(struct nvmet_request *request)
{
	struct nvmet_controller *controller = request->qpair->controller;
	uint64_t nsqr = field_get(NUM_QUEUES_NSQR, request->command.common.cdw11);
	uint64_t ncqr = field_get(NUM_QUEUES_NCQR, request->command.common.cdw11);
	uint64_t granted = nsqr < ncqr ? nsqr : ncqr;
	bool has_io_queues = false;

	if (nsqr == UINT16_MAX || ncqr == UINT16_MAX)
		return STATUS(INVALID_FIELD);
	granted = MIN(granted, (uint64_t)IO_QUEUES_MAX - 1);
	pthread_mutex_lock(&controller->target->lock);
	for (uint32_t id = 1; id <= IO_QUEUES_MAX; id++)
		has_io_queues |=
			controller->qpairs[id] && !controller->qpairs[id]->disconnect_reason;
	if (!has_io_queues) {
		request->result =
			field_prep(NUM_QUEUES_NSQR, granted) | field_prep(NUM_QUEUES_NCQR, granted);
		store_relaxed(&controller->features[FEATURE_NUM_QUEUES], (uint32_t)request->result);
	}
	pthread_mutex_unlock(&controller->target->lock);
	return has_io_queues ? STATUS(CMD_SEQ_ERROR) : 0;
}

static uint16_t features_set_value(struct nvmet_request *request, enum feature feature)
{
	const struct nvme_command *command = &request->command;
	struct nvmet_controller *controller = request->qpair->controller;

	if (features_selects_host_id(command))
		return STATUS(CMD_SEQ_ERROR); /* Connect sets the host identifier */
	if (feature == FEATURE_COUNT ||
	    command->common.cdw11 & descriptors[feature].unsupported_mask)
		return STATUS(INVALID_FIELD);
	if (command->common.cdw10 & FEATURES_SV)
		return STATUS_WITH_TYPE(CMD_SPECIFIC, FEATURE_NOT_SAVEABLE);
	if (feature == FEATURE_NUM_QUEUES)
		return features_set_num_queues(request);
	store_relaxed(&controller->features[feature],
		      command->common.cdw11 & descriptors[feature].stored_mask);
	if (feature == FEATURE_KEEP_ALIVE)
		controller_restart_keep_alive(controller, request->qpair->lane->now_ns);
	return 0;
}

void features_execute_set(struct nvmet_request *request)
{
	enum feature feature = features_find_by_fid(request);
	uint16_t status = features_set_value(request, feature);

	/* A host that disables the write cache does not flush the data that is already in it. */
	if (status == 0 && feature == FEATURE_WRITE_CACHE && !(request->command.common.cdw11 & 1))
		backend_execute(request, nvm_prepare_flush_all);
	else
		request_complete(request, status);
}
