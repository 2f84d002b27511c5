/* SPDX-License-Identifier: BSD-3-Clause */
/* The UUID and NSID of a backing store, which persist across restarts of the target. */
#pragma once

#include <limits.h>

#include "state.h"

struct nvmet_ns;
struct rdmanic_nvmet;

enum store_type : uint8_t {
	STORE_BACKEND,
	STORE_RAM,
	STORE_FILE, /* or block device */
};

struct backing_store {
	enum store_type kind;
	bool is_empty; /* has no data that a stale write could destroy */
	struct fingerprint fingerprint;
	/* A real path, "device ..." or "ram SIZE"; empty for a backend. */
	char name[PATH_MAX];
};

/* Reads the fingerprint of `fd`, which may be an O_PATH descriptor. */
struct fingerprint fingerprint_read(int fd);
bool fingerprint_matches(const struct fingerprint *a, const struct fingerprint *b);

/* Returns a record for the backing store of `ns`. Its `name` points to `ns->store.name`. */
struct state_record identity_make_record(struct nvmet_ns *ns, const uuid_t uuid, uint32_t nsid);

/* Sets `ns->uuid` if it is null. `ns` is the next entry of `target->added`. */
[[nodiscard]] int identity_assign_uuid(struct rdmanic_nvmet *target, struct nvmet_ns *ns);

/* Sets the `id` of each of `namespaces` that has none, and records them all. */
[[nodiscard]] int nsid_assign_all(struct rdmanic_nvmet *target, struct nvmet_ns *const *namespaces,
				  uint32_t count);
