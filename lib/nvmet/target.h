/* SPDX-License-Identifier: BSD-3-Clause */
/* The subsystem: the state that all lanes share. */
#pragma once

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <uuid/uuid.h>

#include <rdmanic_nvmet.h>

#include "capsule.h"

#include "identity.h"
#include "list.h"
#include "nvmet_error.h"
#include "range_lock.h"

constexpr uint32_t NAMESPACES_MAX = 256;
constexpr uint32_t QUEUE_SIZE_MAX = 128;
constexpr uint32_t IO_QUEUES_MAX = 64; /* per controller */
constexpr uint32_t LANE_QUEUES_MAX = 512;
constexpr uint32_t MDTS = 8;
constexpr uint32_t TRANSFER_BYTES_MAX = NVME_PAGE_BYTES << MDTS;
constexpr uint32_t IN_CAPSULE_BYTES_MAX = NVME_PAGE_BYTES;
constexpr uint32_t NQN_BUFFER_SIZE = NVMF_NQN_SIZE + 1;

#define RAM_NAME_PREFIX "ram "

struct nvmet_ns;

struct backend_ops {
	rdmanic_nvmet_submit_fn *submit;
	/* `get_size`, which returns bytes, and `close` are optional. */
	uint64_t (*get_size)(struct nvmet_ns *ns);
	int (*close)(struct nvmet_ns *ns);
};

/* A namespace is freed only with its target. */
struct nvmet_ns {
	uint64_t block_count; /* updated by rdmanic_nvmet_rescan() */
	uint8_t block_shift;
	bool read_only;
	uint32_t id;
	/* If not null, reads are sent directly from it with `ram_lkey`. */
	uint8_t *ram;
	uint32_t ram_lkey;
	/* Backend writes of disconnected queue pairs. New writes wait until this is 0. */
	uint32_t inflight_writes_after_disconnect;
	struct backend_ops ops;
	void *context;
	uint64_t next_error_log_ns; /* limits I/O errors to one log line a second */
	uuid_t uuid;
	uint32_t requested_id; /* 0 unless the NSID is explicit */
	struct backing_store store;
	struct range_locks locks;
};

/* The counters of the SMART / Health Information log page. */
enum lane_stat : unsigned int {
	STAT_READS,
	STAT_WRITES,
	STAT_BYTES_READ,
	STAT_BYTES_WRITTEN,
	STAT_MEDIA_ERRORS,
	STAT_COUNT
};

struct rdmanic_nvmet {
	struct nvmet_ns *namespaces[NAMESPACES_MAX]; /* indexed by NSID - 1, with gaps */
	struct reader_table *reader_tables;
	/*
	 * I/O queue pairs that have a `disconnect_reason`, and whose lanes have not yet added their
	 * writes to `inflight_writes_after_disconnect`.
	 */
	uint32_t pending_disconnect_count;
	bool stopping;
	struct rdmanic_dev *dev;
	struct rdmanic_pd *pd;
	char nqn[NQN_BUFFER_SIZE];
	char (*hosts)[NQN_BUFFER_SIZE];
	uint32_t host_count;
	bool allows_any_host;
	bool has_random_nqn;
	uint16_t queue_size;
	void (*log)(void *context, const char *line);
	void *log_context;
	uuid_t machine_uuid;
	uuid_t listener_uuid; /* derived from the machine, device and port */

	/*
	 * Protects adding namespaces. It is held across state file I/O, so no poll takes it. Lock
	 * order: `addition_lock`, then `lock`.
	 */
	pthread_mutex_t addition_lock;
	char *state_directory;
	struct nvmet_ns *added[NAMESPACES_MAX]; /* in the order of addition */
	uint32_t added_count;
	/* The entries of `added` that are in `namespaces`. */
	uint32_t published_count;
	bool started; /* a lane has been opened */

	pthread_mutex_t lock; /* protects the fields below, and the controllers */
	uint16_t port;
	uint16_t last_controller_id;
	struct rdmanic_nvmet_census controller_counts;
	struct list controllers;
	struct list lanes;
	uint64_t closed_lane_stats[STAT_COUNT];
};

static inline struct nvmet_ns *target_get_namespace(const struct rdmanic_nvmet *target, uint32_t id)
{
	return id - 1 < NAMESPACES_MAX ? load_acquire(&target->namespaces[id - 1]) : nullptr;
}

/* The namespace with the lowest NSID above `id`, or null. */
struct nvmet_ns *target_find_next_namespace(const struct rdmanic_nvmet *target, uint32_t id);

/* Assigns the NSIDs of the namespaces that were added before the first lane opened. */
[[nodiscard]] int target_start(struct rdmanic_nvmet *target);

void target_derive_uuid(uuid_t out, const uuid_t parent, const char *name);

/*
 * Returns null if `text`, a buffer of `size` bytes, holds a valid NQN, else a description of the
 * error.
 */
const char *target_validate_nqn(const char *text, size_t size);

bool target_allows_host(const struct rdmanic_nvmet *target, const char *host_nqn);
[[gnu::format(printf, 2, 3)]] void target_log_message(const struct rdmanic_nvmet *target,
						      const char *format, ...);

/* Reads the first line of `path`, without its newline. Returns false if it is missing or empty. */
bool target_read_first_line(const char *path, char *line, size_t size);

/* Validates `attr->bytes` and `attr->block_size`, and replaces a `block_size` of 0 with 512. */
[[nodiscard]] int namespace_validate_attr(const char *name, struct rdmanic_nvmet_ns_attr *attr);

/*
 * Adds a copy of `prototype`, whose `ops`, `context`, `store` and `requested_id` are set. Closes
 * its backend on failure.
 */
[[nodiscard]] int namespace_add(struct rdmanic_nvmet *target, struct nvmet_ns *prototype,
				struct rdmanic_nvmet_ns_attr *attr);
