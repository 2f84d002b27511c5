/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A controller is one host's association with the subsystem. Its queue pairs may be on any lanes.
 * The admin queue's lane owns the fields that only admin commands use; `target->lock` protects the
 * rest.
 */
#pragma once

#include "nvmet_internal.h"

constexpr uint32_t NVME_VERSION = 0x010400;
constexpr uint32_t EVENT_REQUESTS_MAX = 4;
constexpr uint32_t ERROR_ENTRIES = 16;
constexpr uint32_t KEEP_ALIVE_GRANULARITY_MS = 1000;
constexpr uint32_t NS_ATTRIBUTE_NOTICES = 1 << 8; /* in FEATURE_ASYNC_EVENT and in OAES */

enum feature : unsigned int {
	FEATURE_ARBITRATION,
	FEATURE_POWER_MANAGEMENT,
	FEATURE_ERROR_RECOVERY,
	FEATURE_WRITE_CACHE,
	FEATURE_NUM_QUEUES,
	FEATURE_WRITE_ATOMICITY,
	FEATURE_ASYNC_EVENT,
	FEATURE_KEEP_ALIVE,
	FEATURE_COUNT
};

struct nvmet_controller {
	struct rdmanic_nvmet *target;
	uint32_t features[FEATURE_COUNT];
	uint64_t
		keep_alive_expiry_ns; /* of the keep-alive timer; any lane may read or restart it */
	uint16_t id;
	bool is_discovery;
	char host_nqn[NQN_BUFFER_SIZE];
	uint8_t host_id[16];

	uint32_t cc;
	uint32_t csts;
	struct nvmet_request *event_requests[EVENT_REQUESTS_MAX];
	uint32_t event_request_count;
	/* Masks notices until the host reads the Changed Namespace List. */
	bool notice_sent;

	/* Protected by `target->lock`. */
	struct list node; /* in `target->controllers` while it has an admin queue */
	bool enabled;
	bool notice_pending;
	struct nvmet_qpair *qpairs[IO_QUEUES_MAX + 1];
	uint32_t qpair_count;
	bool changed_namespaces[NAMESPACES_MAX];
	uint64_t error_count;
	struct nvme_error_log_page errors[ERROR_ENTRIES];
};

/*
 * The caller of these three holds `target->lock`. controller_create() attaches `admin`, and returns
 * null if there is no memory or no free controller ID.
 */
struct nvmet_controller *controller_create(struct nvmet_qpair *admin,
					   const struct nvmf_connect_data *data);
struct nvmet_controller *controller_find(struct rdmanic_nvmet *target, uint16_t id);
void controller_attach_qpair(struct nvmet_controller *controller, struct nvmet_qpair *qpair);

/* Detaching the admin queue disconnects the I/O queues. The last detach frees the controller. */
void controller_detach_qpair(struct nvmet_qpair *qpair, const char *reason);

/* Clearing `enabled` is a controller reset. */
void controller_set_enabled(struct nvmet_controller *controller, bool enabled);

/* Disconnects the I/O queues, and rejects new ones until a reset. */
void controller_shut_down(struct nvmet_controller *controller);

/* Restarts the keep-alive timer. */
void controller_restart_keep_alive(struct nvmet_controller *controller, uint64_t now_ns);

static inline bool controller_has_expired(const struct nvmet_controller *controller,
					  uint64_t now_ns)
{
	return now_ns > load_relaxed(&controller->keep_alive_expiry_ns);
}

/* Adds an entry for `request` to the Error Information log page. */
void controller_record_error(struct nvmet_controller *controller,
			     const struct nvmet_request *request);

/* Queues a Namespace Attribute Changed notice on each I/O controller. Needs `target->lock`. */
void controller_notify_ns_changed(struct rdmanic_nvmet *target, uint32_t nsid);
void controller_deliver_events(struct nvmet_controller *controller);

void features_reset(struct nvmet_controller *controller);
uint32_t features_get_data_length(const struct nvme_command *command);
void features_execute_get(struct nvmet_request *request);
void features_execute_set(struct nvmet_request *request);

void identify_execute(struct nvmet_request *request);

/* Copies `text` to `field` and pads it with spaces, as NVMe's ASCII fields require. */
void identify_copy_padded(char *field, size_t size, const char *text);

uint32_t log_page_get_data_length(const struct nvme_command *command);
void log_page_execute(struct nvmet_request *request);
