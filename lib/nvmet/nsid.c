/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A namespace's NSID. A host that reconnects may resend its writes by NSID alone, so a subsystem's
 * state file has a record for each NSID that it has ever used, in the order of first use.
 */
#include <unistd.h>

#include "target.h"

struct nsid_assignment {
	struct rdmanic_nvmet *target;
	struct nvmet_ns *const *namespaces;
	uint32_t count;
	struct state_file file;
};

typedef bool nsid_match_fn(const struct nvmet_ns *ns, const struct state_record *record);

static bool nsid_is_active(const struct rdmanic_nvmet *target, uint32_t nsid)
{
	for (uint32_t i = 0; i < target->added_count; i++)
		if (target->added[i]->id == nsid)
			return true;
	return false;
}

/* Returns `record_count` if there is none. */
static size_t nsid_find_record(const struct state_file *file, uint32_t nsid)
{
	size_t index = 0;

	while (index < file->record_count && file->records[index].nsid != nsid)
		index++;
	return index;
}

static bool nsid_matches_uuid(const struct nvmet_ns *ns, const struct state_record *record)
{
	return uuid_compare(ns->uuid, record->uuid) == 0;
}

/* The same file under another uuid=, or a blank replacement, such as RAM after a restart. */
static bool nsid_matches_name(const struct nvmet_ns *ns, const struct state_record *record)
{
	return ns->store.name[0] && strcmp(ns->store.name, record->name) == 0 &&
	       (ns->store.is_empty ||
		fingerprint_matches(&ns->store.fingerprint, &record->fingerprint));
}

static void nsid_restore_matches(const struct nsid_assignment *assignment, nsid_match_fn *matches)
{
	for (uint32_t i = 0; i < assignment->count; i++) {
		struct nvmet_ns *ns = assignment->namespaces[i];

		for (size_t j = 0; !ns->id && j < assignment->file.record_count; j++) {
			const struct state_record *record = &assignment->file.records[j];

			if (matches(ns, record) &&
			    !nsid_is_active(assignment->target, record->nsid))
				ns->id = record->nsid;
		}
	}
}

static bool nsid_store_is_deleted(const struct state_record *record)
{
	return strncmp(record->name, RAM_NAME_PREFIX, strlen(RAM_NAME_PREFIX)) == 0 ||
	       (record->name[0] == '/' && access(record->name, F_OK) < 0 && errno == ENOENT);
}

/* No earlier store exists and no new one has data, so the NQN names a new subsystem. */
static bool nsid_subsystem_is_new(const struct nsid_assignment *assignment)
{
	for (uint32_t i = 0; i < assignment->target->added_count; i++)
		if (assignment->target->added[i]->id ||
		    !assignment->target->added[i]->store.is_empty)
			return false;
	for (size_t i = 0; i < assignment->file.record_count; i++)
		if (!nsid_store_is_deleted(&assignment->file.records[i]))
			return false;
	return true;
}

static int nsid_allocate_unused(const struct nsid_assignment *assignment, struct nvmet_ns *ns)
{
	const struct state_file *file = &assignment->file;

	for (uint32_t nsid = 1; nsid <= NAMESPACES_MAX; nsid++) {
		if (nsid_find_record(file, nsid) == file->record_count &&
		    !nsid_is_active(assignment->target, nsid)) {
			ns->id = nsid;
			return 0;
		}
	}
	return set_error(ENOSPC, "%s has used all %u NSIDs; give nsid= to reuse one, or delete %s",
			 assignment->target->nqn, NAMESPACES_MAX, file->path);
}

static int nsid_record_namespace(struct state_file *file, struct nvmet_ns *ns)
{
	const struct state_record record = identity_make_record(ns, ns->uuid, ns->id);
	size_t index = nsid_find_record(file, ns->id);

	/*
	 * A previous NSID of this store stays reserved, and matches no store. The NSID of an
	 * earlier file at the same path matches only that file's UUID.
	 */
	for (size_t i = 0; i < file->record_count; i++) {
		struct state_record *other = &file->records[i];
		bool same_path =
			ns->store.kind == STORE_FILE && strcmp(other->name, record.name) == 0;
		bool same_store = nsid_matches_uuid(ns, other) ||
				  (same_path &&
				   fingerprint_matches(&other->fingerprint, &record.fingerprint));

		if (i == index || (!same_path && !same_store))
			continue;
		if (same_store)
			uuid_clear(other->uuid);
		other->name[0] = '\0';
		file->modified = true;
	}
	if (index < file->record_count && nsid_matches_uuid(ns, &file->records[index]) &&
	    strcmp(file->records[index].name, record.name) == 0)
		return 0;
	return state_file_set_record(file, index, &record);
}

int nsid_assign_all(struct rdmanic_nvmet *target, struct nvmet_ns *const *namespaces,
		    uint32_t count)
{
	struct nsid_assignment assignment = { target, namespaces, count };
	/* No host can reconnect to a random NQN after a restart. */
	const char *directory = target->has_random_nqn ? nullptr : target->state_directory;
	bool needs_readable_state = false;
	bool needs_writable_state = false;
	uuid_t key;
	int state_ret;
	int ret = 0;

	target_derive_uuid(key, *uuid_get_template("oid"), target->nqn);
	state_ret = state_file_open(&assignment.file, directory, "subsystem", key);
	nsid_restore_matches(&assignment, nsid_matches_uuid);
	nsid_restore_matches(&assignment, nsid_matches_name);
	if (nsid_subsystem_is_new(&assignment))
		state_file_clear_records(&assignment.file);
	for (uint32_t i = 0; ret == 0 && i < count; i++) {
		struct nvmet_ns *ns = namespaces[i];

		needs_readable_state |= !ns->requested_id;
		needs_writable_state |= !ns->requested_id && ns->store.kind == STORE_FILE;
		if (!ns->id)
			ret = nsid_allocate_unused(&assignment, ns);
	}
	for (uint32_t i = 0; ret == 0 && i < count; i++)
		ret = nsid_record_namespace(&assignment.file, namespaces[i]);
	if (ret == 0 && state_ret == 0)
		state_ret = state_file_commit(&assignment.file);
	state_file_close(&assignment.file);
	if (ret < 0 || state_ret == 0 || target->has_random_nqn)
		return ret;
	if (needs_writable_state || (needs_readable_state && state_ret == -EBADMSG))
		return set_error(-state_ret,
				 "%s; to start without state, give each namespace its nsid=",
				 rdmanic_nvmet_error());
	if (directory)
		target_log_message(target, "NSIDs are not recorded: %s", rdmanic_nvmet_error());
	return 0;
}
