/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Any user can create a file in /dev/shm, so the name ends in a random number, and processes search
 * for the files that their user owns. Those that open a device at the same time may each create
 * one, and elect one of these candidates through `file_state`:
 *
 * A process scans the directory, keeps the first candidate, and retires the others. It activates
 * that candidate only if it knew the name before the scan began. Of two files, the scan that
 * activates the later one therefore finds the earlier one, and either retires it or sees it active.
 * Any process can complete an election, so none waits for another.
 */
#include "shm_file.h"

#include <ctype.h>
#include <glob.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "error.h"
#include "fork.h"
#include "random_id.h"

/* The number is the layout version. Raise it when any structure in the file changes. */
#define SHM_PATH_PREFIX "/dev/shm/rdmanic-3-"

constexpr size_t HEADER_BYTES = offsetof(struct shm_segment, slots);
constexpr size_t PREFIX_BYTES = SHM_PATH_BYTES - 17; /* the rest is the random number */

/* Any other `file_state` means active, and is the number of attachments that were ever made. */
constexpr uint64_t FILE_CANDIDATE = 0;
constexpr uint64_t FILE_RETIRED = UINT64_MAX;

bool shm_try_lock_byte(int fd, short type, off_t byte)
{
	struct flock lock = { .l_type = type, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1 };

	return fcntl(fd, F_OFD_SETLK, &lock) == 0;
}

bool shm_is_byte_locked(int fd, off_t byte)
{
	struct flock lock = {
		.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1
	};

	return fcntl(fd, F_OFD_GETLK, &lock) < 0 || lock.l_type != F_UNLCK;
}

int shm_file_allocate(const struct shm_file *file, off_t offset, size_t bytes)
{
	const off_t end = offset + (off_t)bytes;
	struct rlimit limit;
	struct stat status;

	/* The limit applies only to growth (inode_newsize_ok() in Linux's fs/attr.c). */
	if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && (rlim_t)end > limit.rlim_cur &&
	    (fstat(file->fd, &status) < 0 || end > status.st_size))
		return set_error(EFBIG,
				 "the device's shared memory needs a file of %jd KiB, but the file "
				 "size limit is %ju KiB; raise 'ulimit -f'",
				 (intmax_t)end / 1024, (uintmax_t)limit.rlim_cur / 1024);
	if (TEMP_FAILURE_RETRY(fallocate(file->fd, 0, offset, (off_t)bytes)) < 0)
		return set_error(errno,
				 "out of shared memory: cannot allocate %zu KiB in /dev/shm: %m; "
				 "free space there or enlarge it, as with 'docker run --shm-size'",
				 bytes / 1024);
	return 0;
}

void shm_file_deallocate(const struct shm_file *file, off_t offset, size_t bytes)
{
	fallocate(file->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, (off_t)bytes);
}

void shm_file_close(struct shm_file *file)
{
	if (file->segment)
		fork_unmap(file->segment, sizeof(struct shm_segment));
	file->segment = nullptr;
	fork_close_fd(&file->fd);
}

static int shm_file_map(struct shm_file *file)
{
	void *segment = FORK_MAP(sizeof(struct shm_segment),
				 mmap(nullptr, sizeof(struct shm_segment), PROT_READ | PROT_WRITE,
				      MAP_SHARED, file->fd, 0));

	if (segment == MAP_FAILED)
		return set_error(errno, "cannot map the shared memory in %s: %m", file->path);
	file->segment = segment;
	return 0;
}

static bool shm_is_file_private(const struct stat *status)
{
	return S_ISREG(status->st_mode) && status->st_uid == geteuid() &&
	       !(status->st_mode & (S_IRWXG | S_IRWXO));
}

/*
 * Maps the file unless it is shorter than its header. Returns -ENOENT if it is gone, or is not
 * private to this user. The caller closes `file` in any case.
 */
static int shm_file_open(struct shm_file *file, const char *path)
{
	struct stat status;

	*file = (struct shm_file){ .fd = -1 };
	snprintf(file->path, sizeof(file->path), "%s", path);
	if (FORK_OPEN_FD(&file->fd, open(path, O_RDWR | O_NOFOLLOW | O_CLOEXEC | O_NONBLOCK)) < 0)
		return errno == EMFILE || errno == ENFILE || errno == ENOMEM
			       ? set_error(errno, "cannot open %s: %m", path)
			       : -ENOENT;
	if (fstat(file->fd, &status) < 0 || !shm_is_file_private(&status))
		return -ENOENT;
	/* The device numbers of tmpfs are small. */
	file->id = (uint64_t)status.st_dev << 40 ^ status.st_ino;
	return status.st_size < (off_t)HEADER_BYTES ? 0 : shm_file_map(file);
}

/* Fails if `file_state` has changed from `*state`, which it then updates. */
static bool shm_file_exchange_state(const struct shm_file *file, uint64_t *state, uint64_t next)
{
	return __atomic_compare_exchange_n(&file->segment->file_state, state, next, false,
					   __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
}

/*
 * A process that attaches takes LOCK_IN_USE and then increments `file_state`, so either the
 * exchange fails or that process finds the file retired. A name is never used again.
 */
static void shm_file_retire_if_unused(const struct shm_file *file)
{
	uint64_t state = file->segment ? load_acquire(&file->segment->file_state) : FILE_RETIRED;

	if (!shm_is_byte_locked(file->fd, LOCK_IN_USE) &&
	    (state == FILE_RETIRED || shm_file_exchange_state(file, &state, FILE_RETIRED)))
		unlink(file->path);
}

void shm_file_drop_reference(struct shm_file *file)
{
	shm_try_lock_byte(file->fd, F_UNLCK, LOCK_IN_USE);
	shm_file_retire_if_unused(file);
}

static void shm_remove_file_if_unused(const char *path)
{
	struct shm_file file;

	if (shm_file_open(&file, path) == 0)
		shm_file_retire_if_unused(&file);
	shm_file_close(&file);
}

/* Finds the paths that have this user's ID, in sorted order. The caller frees them in any case. */
static int shm_find_files(glob_t *matches)
{
	char pattern[SHM_PATH_BYTES];
	int ret;

	snprintf(pattern, sizeof(pattern), SHM_PATH_PREFIX "%u-*", geteuid());
	*matches = (glob_t){};
	fork_block(); /* glob() opens the directory */
	ret = glob(pattern, GLOB_ERR, nullptr, matches);
	fork_unblock();
	return ret && ret != GLOB_NOMATCH ? set_error(errno, "cannot list /dev/shm: %m") : 0;
}

/* Removes the files of devices whose every user was killed. */
static void shm_remove_stale_files(void)
{
	glob_t matches;

	shm_find_files(&matches);
	for (size_t i = 0; i < matches.gl_pathc; i++)
		shm_remove_file_if_unused(matches.gl_pathv[i]);
	globfree(&matches);
}

static int shm_make_prefix(char prefix[PREFIX_BYTES], const char *name)
{
	struct stat netns;
	size_t len;

	if (stat("/proc/thread-self/ns/net", &netns) < 0)
		return set_error(errno,
				 "cannot identify the network namespace: %m; is /proc mounted?");
	len = (size_t)snprintf(prefix, PREFIX_BYTES, SHM_PATH_PREFIX "%u-%lu-", geteuid(),
			       (unsigned long)netns.st_ino);
	for (; *name && len < PREFIX_BYTES - 1; name++)
		prefix[len++] = (char)(isgraph((unsigned char)*name) && *name != '/' ? *name : '%');
	prefix[len] = '\0';
	return 0;
}

void shm_list_segments(void (*report)(void *arg, const char *name, const char *text), void *arg)
{
	char prefix[PREFIX_BYTES];
	glob_t matches;

	shm_remove_stale_files();
	if (shm_make_prefix(prefix, "") < 0)
		return;
	shm_find_files(&matches);
	for (size_t i = 0; i < matches.gl_pathc; i++) {
		char name[SHM_NAME_BYTES] = "";
		struct shm_file file;

		if (strncmp(matches.gl_pathv[i], prefix, strlen(prefix)) != 0)
			continue;
		if (shm_file_open(&file, matches.gl_pathv[i]) == 0 && file.segment) {
			const uint64_t state = load_acquire(&file.segment->file_state);

			if (state != FILE_CANDIDATE && state != FILE_RETIRED)
				memcpy(name, file.segment->name, sizeof(name) - 1);
		}
		shm_file_close(&file);
		if (name[0])
			report(arg, name, "in use");
	}
	globfree(&matches);
}

/* Scans ignore a file that is not private, so an election would create files without end. */
static int shm_file_make_private(const struct shm_file *file)
{
	struct stat status;

	fchmod(file->fd, 0600); /* whatever the umask */
	if (fstat(file->fd, &status) < 0)
		return set_error(errno, "cannot read the status of %s: %m", file->path);
	if (!shm_is_file_private(&status))
		return set_error(
			EPERM,
			"a new file in /dev/shm has owner %u and mode %04o instead of owner "
			"%u and mode 0600; mount a tmpfs there",
			status.st_uid, status.st_mode & ALLPERMS, geteuid());
	return 0;
}

/*
 * Prepares the file under a name that no scan for a device matches. Returns 0 also if another
 * process removed it as stale; the next scan then finds no file.
 */
static int shm_create_candidate(const char *prefix, const char *name, char path[SHM_PATH_BYTES])
{
	struct shm_file file = {};
	int ret;

	snprintf(path, SHM_PATH_BYTES, "%s-%016" PRIx64, prefix, random_get_id());
	snprintf(file.path, sizeof(file.path), SHM_PATH_PREFIX "%u-new-%016" PRIx64, geteuid(),
		 random_get_id());
	if (FORK_OPEN_FD(&file.fd, open(file.path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600)) <
	    0)
		return set_error(errno, "cannot create the shared memory in /dev/shm: %m");
	shm_try_lock_byte(file.fd, F_RDLCK, LOCK_IN_USE);
	ret = shm_file_make_private(&file);
	if (ret == 0)
		ret = shm_file_allocate(&file, 0, HEADER_BYTES);
	if (ret == 0)
		ret = shm_file_map(&file);
	if (ret == 0) {
		snprintf(file.segment->name, sizeof(file.segment->name), "%s", name);
		if (rename(file.path, path) < 0 && errno != ENOENT)
			ret = set_error(errno, "cannot create %s: %m", path);
	}
	if (ret < 0)
		unlink(file.path);
	shm_file_close(&file);
	return ret;
}

/* One step of shm_scan_files(). */
static void shm_consider_file(const struct shm_file *file, char best_path[SHM_PATH_BYTES])
{
	uint64_t state = load_acquire(&file->segment->file_state);

	if (state == FILE_CANDIDATE && best_path[0] &&
	    shm_file_exchange_state(file, &state, FILE_RETIRED))
		state = FILE_RETIRED;
	if (state == FILE_RETIRED)
		unlink(file->path);
	else
		memcpy(best_path, file->path, SHM_PATH_BYTES);
}

/* Sets `best_path` to the device's active file, else to its one remaining candidate, else to "". */
static int shm_scan_files(const char *prefix, const char *name, char best_path[SHM_PATH_BYTES])
{
	glob_t matches;
	int ret = shm_find_files(&matches);

	best_path[0] = '\0';
	for (size_t i = 0; ret == 0 && i < matches.gl_pathc; i++) {
		struct shm_file file;

		if (strncmp(matches.gl_pathv[i], prefix, strlen(prefix)) != 0)
			continue;
		ret = shm_file_open(&file, matches.gl_pathv[i]);
		if (file.segment && strncmp(file.segment->name, name, SHM_NAME_BYTES - 1) == 0)
			shm_consider_file(&file, best_path);
		if (ret == -ENOENT)
			ret = 0;
		shm_file_close(&file);
	}
	globfree(&matches);
	return ret;
}

/* Returns -ENOENT if the caller must scan again. */
static int shm_file_join(struct shm_file *file, const char *path, bool may_activate)
{
	int ret = shm_file_open(file, path);
	uint64_t state;

	if (ret < 0 || !file->segment)
		return ret < 0 ? ret : -ENOENT;
	if (!shm_try_lock_byte(file->fd, F_RDLCK, LOCK_IN_USE))
		return set_error(errno, "cannot lock %s: %m", path);
	state = load_acquire(&file->segment->file_state);
	do {
		if (state == FILE_RETIRED || (state == FILE_CANDIDATE && !may_activate))
			return -ENOENT;
	} while (!shm_file_exchange_state(file, &state, state + 1));
	return 0;
}

static int shm_file_elect(struct shm_file *file, const char *prefix, const char *name,
			  char created_path[SHM_PATH_BYTES])
{
	char known_path[SHM_PATH_BYTES] = "";

	for (;;) {
		char path[SHM_PATH_BYTES];
		int ret = shm_scan_files(prefix, name, path);

		if (ret < 0)
			return ret;
		if (path[0]) {
			ret = shm_file_join(file, path, strcmp(path, known_path) == 0);
			if (ret < 0)
				shm_file_close(file);
			if (ret != -ENOENT)
				return ret;
		} else {
			ret = shm_create_candidate(prefix, name, path);
			if (ret < 0)
				return ret;
			memcpy(created_path, path, sizeof(path));
		}
		memcpy(known_path, path, sizeof(path));
	}
}

int shm_file_attach(struct shm_file *file, const char *name)
{
	char created_path[SHM_PATH_BYTES] = "";
	char prefix[PREFIX_BYTES];
	int ret = shm_make_prefix(prefix, name);

	if (ret < 0)
		return ret;
	shm_remove_stale_files();
	ret = shm_file_elect(file, prefix, name, created_path);
	if (created_path[0] && (ret < 0 || strcmp(created_path, file->path) != 0))
		shm_remove_file_if_unused(created_path);
	return ret;
}
