/* SPDX-License-Identifier: BSD-3-Clause */
#include "controller.h"
#include "padding.h"

constexpr uint32_t CONTROLLER_ID_MAX = 0xffef;
/* If KATO is 0; NVMET_DISC_KATO_MS in Linux's drivers/nvme/target/nvmet.h. */
constexpr uint32_t DISCOVERY_KEEP_ALIVE_MS = 120000;
constexpr uint32_t NS_CHANGED_EVENT_RESULT =
	NVME_AER_NOTICE | NVME_AER_NOTICE_NS_CHANGED << 8 | NVME_LOG_LID_CHANGED_NS << 16;

struct nvmet_controller *controller_find(struct rdmanic_nvmet *target, uint16_t id)
{
	list_for_each(node, &target->controllers) {
		struct nvmet_controller *controller =
			list_entry(node, struct nvmet_controller, node);

		if (controller->id == id)
			return controller;
	}
	return nullptr;
}

struct rdmanic_nvmet_census rdmanic_nvmet_controllers(struct rdmanic_nvmet *target)
{
	struct rdmanic_nvmet_census counts;

	pthread_mutex_lock(&target->lock);
	counts = target->controller_counts;
	pthread_mutex_unlock(&target->lock);
	clear_trailing_padding(&counts, now);
	return counts;
}

void controller_attach_qpair(struct nvmet_controller *controller, struct nvmet_qpair *qpair)
{
	controller->qpairs[qpair->id] = qpair;
	controller->qpair_count++;
	qpair->controller = controller;
}

/*
 * IDs are allocated cyclically, so that a late I/O queue Connect does not attach to a newer
 * controller. Returns 0 if all are in use.
 */
static uint16_t controller_alloc_id(struct rdmanic_nvmet *target)
{
	for (uint32_t attempt = 0; attempt < CONTROLLER_ID_MAX; attempt++) {
		target->last_controller_id = target->last_controller_id % CONTROLLER_ID_MAX + 1;
		if (!controller_find(target, target->last_controller_id))
			return target->last_controller_id;
	}
	return 0;
}

struct nvmet_controller *controller_create(struct nvmet_qpair *admin,
					   const struct nvmf_connect_data *data)
{
	struct rdmanic_nvmet *target = admin->lane->target;
	uint16_t id = controller_alloc_id(target);
	struct nvmet_controller *controller = id ? calloc(1, sizeof(*controller)) : nullptr;

	if (!controller)
		return nullptr;
	controller->target = target;
	controller->id = id;
	controller->is_discovery = strcmp(data->subsysnqn, NVME_DISC_SUBSYS_NAME) == 0;
	memcpy(controller->host_nqn, data->hostnqn, sizeof(controller->host_nqn));
	memcpy(controller->host_id, data->hostid, sizeof(controller->host_id));
	features_reset(controller);
	target->controller_counts.ever += !controller->is_discovery;
	target->controller_counts.now += !controller->is_discovery;
	list_append(&target->controllers, &controller->node);
	controller_attach_qpair(controller, admin);
	return controller;
}

static void controller_disconnect_io_qpairs(struct nvmet_controller *controller, const char *reason)
{
	controller->enabled = false;
	for (uint32_t id = 1; id <= IO_QUEUES_MAX; id++) {
		struct nvmet_qpair *qpair = controller->qpairs[id];

		if (!qpair || qpair->disconnect_reason)
			continue;
		__atomic_fetch_add(&controller->target->pending_disconnect_count, 1,
				   __ATOMIC_SEQ_CST);
		store_release(&qpair->disconnect_reason, reason);
		nvmet_lane_request_check(qpair->lane);
	}
}

void controller_detach_qpair(struct nvmet_qpair *qpair, const char *reason)
{
	struct nvmet_controller *controller = qpair->controller;
	struct rdmanic_nvmet *target = controller->target;
	bool is_last;

	if (qpair->id == 0 && !controller->is_discovery)
		target_log_message(target, "controller %u disconnected: %s", controller->id,
				   reason);
	pthread_mutex_lock(&target->lock);
	qpair->controller = nullptr;
	controller->qpairs[qpair->id] = nullptr;
	if (qpair->disconnect_reason)
		__atomic_fetch_sub(&target->pending_disconnect_count, 1, __ATOMIC_RELEASE);
	if (qpair->id == 0) {
		target->controller_counts.now -= !controller->is_discovery;
		list_remove(&controller->node);
		controller_disconnect_io_qpairs(controller, "the admin queue was disconnected");
	}
	is_last = --controller->qpair_count == 0;
	pthread_mutex_unlock(&target->lock);
	if (is_last)
		free(controller);
}

void controller_set_enabled(struct nvmet_controller *controller, bool enabled)
{
	pthread_mutex_lock(&controller->target->lock);
	controller->enabled = enabled;
	if (!enabled) {
		controller_disconnect_io_qpairs(controller, "the controller was reset");
		features_reset(controller);
		controller->notice_sent = false;
		while (controller->event_request_count)
			request_release(
				controller->event_requests[--controller->event_request_count]);
	}
	pthread_mutex_unlock(&controller->target->lock);
}

void controller_shut_down(struct nvmet_controller *controller)
{
	pthread_mutex_lock(&controller->target->lock);
	controller_disconnect_io_qpairs(controller, "the controller was shut down");
	pthread_mutex_unlock(&controller->target->lock);
}

void controller_restart_keep_alive(struct nvmet_controller *controller, uint64_t now_ns)
{
	uint64_t ms = load_relaxed(&controller->features[FEATURE_KEEP_ALIVE]);

	if (ms == 0 && controller->is_discovery)
		ms = DISCOVERY_KEEP_ALIVE_MS;
	ms = roundup(ms, KEEP_ALIVE_GRANULARITY_MS);
	store_relaxed(&controller->keep_alive_expiry_ns,
		      ms ? now_ns + ms * NS_PER_MS : TIMEOUT_INFINITE);
}

void controller_record_error(struct nvmet_controller *controller,
			     const struct nvmet_request *request)
{
	const struct nvme_command *command = &request->command;
	struct nvme_error_log_page entry = {
		.sqid = request->qpair->id,
		.cmdid = command->cid,
		.status_field = (uint16_t)(request->status << 1),
		.parm_error_location = UINT16_MAX,
		.lba = request->ns && request->qpair->id && command->opcode != nvme_cmd_dsm
			       ? command->rw.slba
			       : 0,
		.nsid = command->opcode == nvme_admin_fabrics ? 0 : command->nsid,
		.trtype = NVMF_TRTYPE_RDMA,
	};

	pthread_mutex_lock(&controller->target->lock);
	entry.error_count = ++controller->error_count;
	memmove(controller->errors + 1, controller->errors, sizeof(entry) * (ERROR_ENTRIES - 1));
	controller->errors[0] = entry;
	pthread_mutex_unlock(&controller->target->lock);
}

void controller_notify_ns_changed(struct rdmanic_nvmet *target, uint32_t nsid)
{
	list_for_each(node, &target->controllers) {
		struct nvmet_controller *controller =
			list_entry(node, struct nvmet_controller, node);

		if (controller->is_discovery)
			continue;
		controller->changed_namespaces[nsid - 1] = true;
		store_relaxed(&controller->notice_pending, true);
		nvmet_lane_request_check(controller->qpairs[0]->lane);
	}
}

void controller_deliver_events(struct nvmet_controller *controller)
{
	struct nvmet_request *request;

	if (!load_relaxed(&controller->notice_pending) || controller->notice_sent ||
	    !controller->event_request_count ||
	    !(controller->features[FEATURE_ASYNC_EVENT] & NS_ATTRIBUTE_NOTICES))
		return;
	controller->notice_sent = true;
	request = controller->event_requests[--controller->event_request_count];
	request->result = NS_CHANGED_EVENT_RESULT;
	request_complete(request, 0);
}
