/* SPDX-License-Identifier: BSD-3-Clause */
/* State files, which record UUIDs and NSIDs for the target's next start. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <uuid/uuid.h>

/* Distinguishes a file from a later one at the same path. A field is 0 where it is unknown. */
struct fingerprint {
	uint64_t inode;
	uint64_t birth_ns;
	uint64_t handle_hash;
};

struct state_record {
	uuid_t uuid;
	uint32_t nsid; /* 0 in a store's state file */
	struct fingerprint fingerprint;
	char *name; /* owned by the state file; has no line break */
};

struct state_file {
	int directory_fd; /* holds the lock */
	char *path;
	bool modified;
	size_t record_count;
	struct state_record *records;
};

/* $XDG_STATE_HOME/rdmanic/nvmet, to be freed. Null if the user has no home directory. */
char *state_get_default_directory(void);

/*
 * Locks `directory` against other targets and reads its file KIND-KEY, which need not exist. Fails
 * with -EBADMSG if the file is corrupt or has a later version. Close it after a failure too.
 */
[[nodiscard]] int state_file_open(struct state_file *file, const char *directory, const char *kind,
				  const uuid_t key);

/* Copies `record` and its name to `index`, which is at most `record_count`. */
[[nodiscard]] int state_file_set_record(struct state_file *file, size_t index,
					const struct state_record *record);
void state_file_clear_records(struct state_file *file);

/* If it was modified, replaces the file atomically and durably. */
[[nodiscard]] int state_file_commit(struct state_file *file);
void state_file_close(struct state_file *file);
