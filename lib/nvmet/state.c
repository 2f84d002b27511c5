/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A state file is text: the line "rdmanic-nvmet-state VERSION RECORD_COUNT", then for each record
 * the line "UUID NSID INODE BIRTH_NS HANDLE_HASH NAME".
 */
#include "state.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "target.h"

#define STATE_MAGIC "rdmanic-nvmet-state"
constexpr uint64_t STATE_VERSION = 1;

char *state_get_default_directory(void)
{
	const char *base = secure_getenv("XDG_STATE_HOME");
	const char *suffix = "";
	struct passwd *user = nullptr;
	struct passwd entry;
	char buffer[4096];
	char *directory;

	/* The XDG Base Directory Specification makes a relative path invalid. */
	if (!base || base[0] != '/') {
		base = secure_getenv("HOME");
		suffix = "/.local/state";
	}
	/* A system service has no $HOME. */
	if (!base || base[0] != '/') {
		getpwuid_r(geteuid(), &entry, buffer, sizeof(buffer), &user);
		base = user ? user->pw_dir : nullptr;
	}
	return base && asprintf(&directory, "%s%s/rdmanic/nvmet", base, suffix) >= 0 ? directory
										     : nullptr;
}

/* Creates any missing component, and syncs its parent. Returns a descriptor, or -1 and errno. */
static int state_open_directory(const char *directory)
{
	constexpr int flags = O_RDONLY | O_DIRECTORY | O_CLOEXEC;
	char parent[PATH_MAX];
	const char *slash = strrchr(directory, '/');
	int fd = open(directory, flags);
	int parent_fd;

	if (fd >= 0 || errno != ENOENT || !slash)
		return fd;
	snprintf(parent, sizeof(parent), "%.*s", (int)(slash - directory), directory);
	parent_fd = state_open_directory(parent[0] ? parent : "/");
	if (parent_fd < 0)
		return -1;
	if ((mkdir(directory, 0700) == 0 || errno == EEXIST) && fsync(parent_fd) == 0)
		fd = open(directory, flags);
	close(parent_fd);
	return fd;
}

/* Consumes a decimal number and the `separator` after it. */
static bool state_parse_number(char **pos, char separator, uint64_t *value)
{
	if (**pos < '0' || **pos > '9')
		return false;
	errno = 0;
	*value = strtoull(*pos, pos, 10);
	return errno == 0 && *(*pos)++ == separator;
}

static bool state_parse_record(char *line, struct state_record *record)
{
	char *end = strchr(line, '\n');
	char *pos = strchr(line, ' ');
	uint64_t nsid;

	if (!end || !pos || uuid_parse_range(line, pos, record->uuid) < 0)
		return false;
	pos++;
	if (!state_parse_number(&pos, ' ', &nsid) || nsid > NAMESPACES_MAX ||
	    !state_parse_number(&pos, ' ', &record->fingerprint.inode) ||
	    !state_parse_number(&pos, ' ', &record->fingerprint.birth_ns) ||
	    !state_parse_number(&pos, ' ', &record->fingerprint.handle_hash))
		return false;
	*end = '\0';
	record->nsid = (uint32_t)nsid;
	record->name = pos;
	return true;
}

static int state_report_corruption(const struct state_file *file, size_t line_number)
{
	return set_error(EBADMSG, "the state file %s is corrupt at line %zu; restore or delete it",
			 file->path, line_number);
}

static int state_read_records(struct state_file *file, FILE *stream)
{
	char line[PATH_MAX + 256];
	char *pos = line + strlen(STATE_MAGIC " ");
	uint64_t record_count;
	uint64_t version = 0;
	bool valid = fgets(line, sizeof(line), stream) &&
		     strncmp(line, STATE_MAGIC " ", pos - line) == 0 &&
		     state_parse_number(&pos, ' ', &version) &&
		     state_parse_number(&pos, '\n', &record_count);

	if (version > STATE_VERSION)
		return set_error(EBADMSG,
				 "the state file %s has version %" PRIu64
				 ", but this release reads only version %" PRIu64,
				 file->path, version, STATE_VERSION);
	if (!valid || version != STATE_VERSION)
		return state_report_corruption(file, 1);
	while (fgets(line, sizeof(line), stream)) {
		struct state_record record;
		int ret;

		if (!state_parse_record(line, &record))
			return state_report_corruption(file, file->record_count + 2);
		ret = state_file_set_record(file, file->record_count, &record);
		if (ret < 0)
			return ret;
	}
	file->modified = false;
	return file->record_count == record_count
		       ? 0
		       : state_report_corruption(file, file->record_count + 2);
}

int state_file_open(struct state_file *file, const char *directory, const char *kind,
		    const uuid_t key)
{
	char key_text[UUID_STR_LEN];
	FILE *stream;
	int ret;

	*file = (struct state_file){ .directory_fd = -1 };
	if (!directory)
		return set_error(ENOENT, "the target has no state directory");
	uuid_unparse_lower(key, key_text);
	if (asprintf(&file->path, "%s/%s-%s", directory, kind, key_text) < 0) {
		file->path = nullptr;
		return set_error_no_memory("the state file's path");
	}
	file->directory_fd = state_open_directory(directory);
	if (file->directory_fd < 0 || TEMP_FAILURE_RETRY(flock(file->directory_fd, LOCK_EX)) < 0)
		return set_error(errno, "cannot use the state directory %s: %m", directory);
	stream = fopen(file->path, "re");
	if (!stream)
		return errno == ENOENT ? 0 : set_error(errno, "cannot read %s: %m", file->path);
	ret = state_read_records(file, stream);
	fclose(stream);
	return ret;
}

int state_file_set_record(struct state_file *file, size_t index, const struct state_record *record)
{
	struct state_record copy = *record;

	if (index == file->record_count) {
		struct state_record *records =
			reallocarray(file->records, index + 1, sizeof(*records));

		if (!records)
			return set_error_no_memory("a state record");
		file->records = records;
	}
	copy.name = strdup(record->name);
	if (!copy.name)
		return set_error_no_memory("a state record");
	if (index == file->record_count)
		file->record_count++;
	else
		free(file->records[index].name);
	file->records[index] = copy;
	file->modified = true;
	return 0;
}

void state_file_clear_records(struct state_file *file)
{
	while (file->record_count)
		free(file->records[--file->record_count].name);
}

static bool state_write_records(const struct state_file *file, const char *path)
{
	FILE *stream = fopen(path, "we");
	bool written;

	if (!stream)
		return false;
	fprintf(stream, STATE_MAGIC " %" PRIu64 " %zu\n", STATE_VERSION, file->record_count);
	for (size_t i = 0; i < file->record_count; i++) {
		const struct state_record *record = &file->records[i];
		char uuid[UUID_STR_LEN];

		uuid_unparse_lower(record->uuid, uuid);
		fprintf(stream, "%s %u %" PRIu64 " %" PRIu64 " %" PRIu64 " %s\n", uuid,
			record->nsid, record->fingerprint.inode, record->fingerprint.birth_ns,
			record->fingerprint.handle_hash, record->name);
	}
	written = fflush(stream) == 0 && !ferror(stream) && fsync(fileno(stream)) == 0;
	return fclose(stream) == 0 && written;
}

int state_file_commit(struct state_file *file)
{
	char temporary_path[PATH_MAX + 8];
	int ret;

	if (!file->modified)
		return 0;
	snprintf(temporary_path, sizeof(temporary_path), "%s.new", file->path);
	if (state_write_records(file, temporary_path) && rename(temporary_path, file->path) == 0 &&
	    fsync(file->directory_fd) == 0)
		return 0;
	ret = set_error(errno, "cannot write the state file %s: %m", file->path);
	unlink(temporary_path);
	return ret;
}

void state_file_close(struct state_file *file)
{
	state_file_clear_records(file);
	free(file->records);
	free(file->path);
	if (file->directory_fd < 0)
		return;
	/* A forked child's copy of the descriptor would otherwise keep the lock. */
	flock(file->directory_fd, LOCK_UN);
	close(file->directory_fd);
}
