/* SPDX-License-Identifier: BSD-3-Clause */
/* The Get Log Page command, including the Discovery log page. */
#include <netdb.h>

#include "controller.h"

constexpr uint64_t LOG_LID = BITS(7, 0);
constexpr uint64_t LOG_RAE = BIT(15);
constexpr uint64_t LOG_NUMDL = BITS(31, 16);
constexpr uint64_t LOG_NUMDU = BITS(15, 0);

constexpr uint32_t SMART_DATA_UNIT = 512 * 1000;

uint32_t log_page_get_data_length(const struct nvme_command *command)
{
	uint64_t dwords = (field_get(LOG_NUMDU, command->common.cdw11) << 16 |
			   field_get(LOG_NUMDL, command->common.cdw10)) +
			  1;

	return (uint32_t)MIN(dwords * 4, (uint64_t)UINT32_MAX);
}

/*
 * Each log_page_fill_*() fills a zeroed `page` under `target->lock`, and returns the log's length.
 */

static size_t log_page_fill_errors(const struct nvmet_request *request, void *page)
{
	const struct nvmet_controller *controller = request->qpair->controller;

	memcpy(page, controller->errors, sizeof(controller->errors));
	return sizeof(controller->errors);
}

static void log_page_store_counter(uint8_t field[16], uint64_t count)
{
	memcpy(field, &count, sizeof(count));
}

static size_t log_page_fill_smart(const struct nvmet_request *request, void *page)
{
	const struct nvmet_controller *controller = request->qpair->controller;
	const struct rdmanic_nvmet *target = controller->target;
	struct nvme_smart_log *log = page;
	uint64_t sums[STAT_COUNT];

	for (enum lane_stat stat = 0; stat < STAT_COUNT; stat++) {
		sums[stat] = target->closed_lane_stats[stat];
		list_for_each(node, &target->lanes)
			sums[stat] += load_relaxed(
				&list_entry(node, struct rdmanic_nvmet_lane, node)->stats[stat]);
	}
	log->avail_spare = 100;
	log_page_store_counter(log->data_units_read,
			       (sums[STAT_BYTES_READ] + SMART_DATA_UNIT - 1) / SMART_DATA_UNIT);
	log_page_store_counter(log->data_units_written,
			       (sums[STAT_BYTES_WRITTEN] + SMART_DATA_UNIT - 1) / SMART_DATA_UNIT);
	log_page_store_counter(log->host_reads, sums[STAT_READS]);
	log_page_store_counter(log->host_writes, sums[STAT_WRITES]);
	log_page_store_counter(log->media_errors, sums[STAT_MEDIA_ERRORS]);
	log_page_store_counter(log->num_err_log_entries, controller->error_count);
	return sizeof(*log);
}

static size_t log_page_fill_firmware_slot(const struct nvmet_request *request, void *page)
{
	struct nvme_firmware_slot *log = page;

	log->afi = 1;
	identify_copy_padded(log->frs[0], sizeof(log->frs[0]), rdmanic_version());
	return sizeof(*log);
}

static size_t log_page_fill_changed_ns(const struct nvmet_request *request, void *page)
{
	struct nvmet_controller *controller = request->qpair->controller;
	uint32_t *list = page;

	for (uint32_t i = 0; i < NAMESPACES_MAX; i++)
		if (controller->changed_namespaces[i])
			*list++ = i + 1;
	if (!(request->command.common.cdw10 & LOG_RAE)) {
		memset(controller->changed_namespaces, 0, sizeof(controller->changed_namespaces));
		store_relaxed(&controller->notice_pending, false);
		controller->notice_sent = false;
	}
	return sizeof(struct nvme_ns_list);
}

static size_t log_page_fill_effects(const struct nvmet_request *request, void *page)
{
	struct nvme_cmd_effects_log *log = page;

	admin_fill_effects(log->acs);
	nvm_fill_effects(log->iocs);
	return sizeof(*log);
}

/*
 * Lists the subsystem, at the local address of this connection, if the host is allowed to connect.
 */
static size_t log_page_fill_discovery(const struct nvmet_request *request, void *page)
{
	const struct nvmet_qpair *qpair = request->qpair;
	const struct rdmanic_nvmet *target = qpair->lane->target;
	struct nvmf_discovery_log *log = page;
	struct nvmf_disc_log_entry *entry = log->entries;
	char address[INET6_ADDRSTRLEN + 32] = "";
	char port[8] = "";

	log->genctr = 1;
	if (!target_allows_host(target, qpair->controller->host_nqn))
		return sizeof(*log) + sizeof(*entry);
	getnameinfo((const struct sockaddr *)&qpair->local_addr, sizeof(qpair->local_addr), address,
		    sizeof(address), port, sizeof(port), NI_NUMERICHOST | NI_NUMERICSERV);
	log->numrec = 1;
	entry->trtype = NVMF_TRTYPE_RDMA;
	entry->adrfam = qpair->local_addr.ss_family == AF_INET ? NVMF_ADDR_FAMILY_IP4
							       : NVMF_ADDR_FAMILY_IP6;
	entry->subtype = NVME_NQN_NVME;
	entry->portid = 1;
	entry->cntlid = NVME_CNTLID_ANY;
	entry->asqsz = QUEUE_SIZE_MAX;
	identify_copy_padded(entry->trsvcid, sizeof(entry->trsvcid), port);
	identify_copy_padded(entry->traddr, sizeof(entry->traddr), address);
	memcpy(entry->subnqn, target->nqn, sizeof(target->nqn));
	entry->tsas.rdma.qptype = NVMF_RDMA_QPTYPE_CONNECTED;
	entry->tsas.rdma.prtype = NVMF_RDMA_PRTYPE_NOT_SPECIFIED;
	entry->tsas.rdma.cms = NVMF_RDMA_CMS_RDMA_CM;
	return sizeof(*log) + sizeof(*entry);
}

static const struct log_page_descriptor {
	uint8_t id;
	size_t (*fill)(const struct nvmet_request *request, void *page);
} descriptors[] = {
	{ NVME_LOG_LID_ERROR, log_page_fill_errors },
	{ NVME_LOG_LID_SMART, log_page_fill_smart },
	{ NVME_LOG_LID_FW_SLOT, log_page_fill_firmware_slot },
	{ NVME_LOG_LID_CHANGED_NS, log_page_fill_changed_ns },
	{ NVME_LOG_LID_CMD_EFFECTS, log_page_fill_effects },
	{ NVME_LOG_LID_DISCOVER, log_page_fill_discovery },
};

static const struct log_page_descriptor *
log_page_find_descriptor(const struct nvmet_controller *controller, uint64_t id)
{
	for (size_t i = 0; i < ARRAY_SIZE(descriptors); i++)
		if (descriptors[i].id == id &&
		    controller->is_discovery == (id == NVME_LOG_LID_DISCOVER))
			return &descriptors[i];
	return nullptr;
}

void log_page_execute(struct nvmet_request *request)
{
	const struct nvme_command *command = &request->command;
	const struct nvmet_controller *controller = request->qpair->controller;
	const struct log_page_descriptor *descriptor =
		log_page_find_descriptor(controller, field_get(LOG_LID, command->common.cdw10));
	uint64_t offset = (uint64_t)command->common.cdw13 << 32 | command->common.cdw12;
	alignas(8) uint8_t page[NVME_PAGE_BYTES] = { 0 };
	size_t length;

	if (!descriptor) {
		request_complete(request, STATUS_WITH_TYPE(CMD_SPECIFIC, INVALID_LOG_PAGE));
		return;
	}
	/* The SMART log page is not kept per namespace. */
	if (offset % 4 || (descriptor->fill == log_page_fill_smart && command->nsid &&
			   command->nsid != NVME_NSID_BROADCAST)) {
		request_complete(request, STATUS(INVALID_FIELD));
		return;
	}
	pthread_mutex_lock(&controller->target->lock);
	length = descriptor->fill(request, page);
	pthread_mutex_unlock(&controller->target->lock);
	if (offset > length)
		request_complete(request, STATUS(INVALID_FIELD));
	else
		request_complete_with_data(request, page + offset, length - offset);
}
