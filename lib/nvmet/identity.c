/* SPDX-License-Identifier: BSD-3-Clause */
/* A namespace's UUID. */
#include "identity.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "clock.h"
#include "target.h"

/* These file systems may number their inodes differently at each mount. */
static bool fingerprint_has_stable_inode(int fd)
{
	static const uint32_t unstable_types[] = { MSDOS_SUPER_MAGIC, EXFAT_SUPER_MAGIC,
						   FUSE_SUPER_MAGIC, CIFS_SUPER_MAGIC,
						   SMB2_SUPER_MAGIC };
	struct statfs status;

	if (fstatfs(fd, &status) < 0)
		return false;
	for (size_t i = 0; i < ARRAY_SIZE(unstable_types); i++)
		if ((uint32_t)status.f_type == unstable_types[i])
			return false;
	return true;
}

/* A file handle contains the inode's generation, so it differs when an inode number is reused. */
static uint64_t fingerprint_hash_handle(int fd)
{
	union {
		struct file_handle handle;
		char bytes[sizeof(struct file_handle) + MAX_HANDLE_SZ];
	} buffer = { .handle.handle_bytes = MAX_HANDLE_SZ };
	uint64_t hash;
	uuid_t digest;
	int mount_id;

	if (name_to_handle_at(fd, "", &buffer.handle, &mount_id, AT_EMPTY_PATH) < 0)
		return 0;
	uuid_generate_sha1(digest, *uuid_get_template("oid"), buffer.bytes,
			   sizeof(buffer.handle) + buffer.handle.handle_bytes);
	memcpy(&hash, digest, sizeof(hash));
	return hash;
}

/* The device number is left out, since it can change at a reboot. */
struct fingerprint fingerprint_read(int fd)
{
	struct fingerprint fingerprint = { 0 };
	struct statx status;

	if (statx(fd, "", AT_EMPTY_PATH, STATX_INO | STATX_BTIME, &status) < 0)
		return fingerprint;
	if (status.stx_mask & STATX_BTIME)
		fingerprint.birth_ns =
			(uint64_t)status.stx_btime.tv_sec * NS_PER_S + status.stx_btime.tv_nsec;
	if (fingerprint_has_stable_inode(fd)) {
		fingerprint.inode = status.stx_ino;
		fingerprint.handle_hash = fingerprint_hash_handle(fd);
	}
	return fingerprint;
}

/* Another kernel or sandbox may report fewer fields of the same file. */
static bool fingerprint_field_matches(uint64_t a, uint64_t b)
{
	return !a || !b || a == b;
}

bool fingerprint_matches(const struct fingerprint *a, const struct fingerprint *b)
{
	return fingerprint_field_matches(a->inode, b->inode) &&
	       fingerprint_field_matches(a->birth_ns, b->birth_ns) &&
	       fingerprint_field_matches(a->handle_hash, b->handle_hash);
}

struct state_record identity_make_record(struct nvmet_ns *ns, const uuid_t uuid, uint32_t nsid)
{
	struct state_record record = { .nsid = nsid,
				       .fingerprint = ns->store.fingerprint,
				       .name = ns->store.name };

	uuid_copy(record.uuid, uuid);
	return record;
}

/*
 * The first file under a name gets the UUID that is derived from the name, for compatibility with
 * release 0.1.0. Each later file gets a random UUID.
 */
static int identity_look_up_file(struct rdmanic_nvmet *target, struct nvmet_ns *ns,
				 struct state_file *file, uuid_t uuid)
{
	struct state_record record;
	char previous[UUID_STR_LEN];
	int ret;

	for (size_t i = 0; i < file->record_count; i++) {
		if (fingerprint_matches(&file->records[i].fingerprint, &ns->store.fingerprint)) {
			uuid_copy(uuid, file->records[i].uuid);
			return 0;
		}
	}
	if (file->record_count) {
		uuid_generate_random(uuid);
		uuid_unparse_lower(file->records[file->record_count - 1].uuid, previous);
		if (uuid_is_null(ns->uuid))
			target_log_message(
				target,
				"%s is not the file that had UUID %s, so it gets a new UUID",
				ns->store.name, previous);
	}
	record = identity_make_record(ns, uuid, 0);
	ret = state_file_set_record(file, file->record_count, &record);
	return ret < 0 ? ret : state_file_commit(file);
}

static int identity_assign_file_uuid(struct rdmanic_nvmet *target, struct nvmet_ns *ns)
{
	struct backing_store *store = &ns->store;
	char derived_text[UUID_STR_LEN];
	struct state_file file;
	uuid_t uuid;
	int ret;

	target_derive_uuid(uuid, target->machine_uuid, store->name);
	uuid_unparse_lower(uuid, derived_text);
	for (char *line_break; (line_break = strchr(store->name, '\n'));)
		*line_break = '?';
	ret = state_file_open(&file, target->state_directory, "store", uuid);
	if (ret == 0)
		ret = identity_look_up_file(target, ns, &file, uuid);
	state_file_close(&file);
	if (!uuid_is_null(ns->uuid))
		return 0;
	if (ret < 0)
		return set_error(-ret,
				 "%s; to serve %s without state, give its nsid= and its uuid= (%s, "
				 "unless the file was ever replaced)",
				 rdmanic_nvmet_error(), store->name, derived_text);
	if (store->name[0] == '/' && !store->fingerprint.birth_ns &&
	    !store->fingerprint.handle_hash)
		target_log_message(
			target,
			"%s has no birth time or file handle; if you replace it, give a new uuid=",
			store->name);
	uuid_copy(ns->uuid, uuid);
	return 0;
}

int identity_assign_uuid(struct rdmanic_nvmet *target, struct nvmet_ns *ns)
{
	char name[NQN_BUFFER_SIZE + 16];

	if (ns->store.kind == STORE_FILE)
		return identity_assign_file_uuid(target, ns);
	if (!uuid_is_null(ns->uuid))
		return 0;
	if (ns->store.kind == STORE_RAM) {
		uuid_generate_random(ns->uuid);
	} else {
		snprintf(name, sizeof(name), "%s %u", target->nqn, target->added_count + 1);
		target_derive_uuid(ns->uuid, target->listener_uuid, name);
	}
	return 0;
}
