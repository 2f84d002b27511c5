/* SPDX-License-Identifier: BSD-3-Clause */
/* Opening, locking and identifying a file or block device. */
#include "file.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/fs.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

constexpr uint32_t BUFFER_ALIGNMENT = 512;
constexpr int LOCK_ATTEMPTS_MAX = 100;
constexpr uint32_t LOCK_RETRY_INTERVAL_US = 20000;

/*
 * Linux reports a failed write-back once to each open file description, and then drops the data, so
 * a retry or another host's flush could succeed without it. `writeback_error_fd` reports every
 * failure, whichever call on `fd` consumed it, and no flush succeeds afterwards.
 */
int file_check_writeback(struct file_backend *file, int result, bool was_flush)
{
	pthread_mutex_lock(&file->lock);
	/* The range has no pages, so sync_file_range() only collects the error. */
	if ((was_flush && result < 0) || (file->writeback_error_fd >= 0 &&
					  sync_file_range(file->writeback_error_fd, INT64_MAX / 2,
							  1, SYNC_FILE_RANGE_WAIT_BEFORE) < 0 &&
					  errno != ENOSYS))
		file->lost_writes = true;
	if (file->lost_writes && result == 0)
		result = -EIO;
	pthread_mutex_unlock(&file->lock);
	return result;
}

static uint64_t file_get_size(const struct file_backend *file)
{
	off_t end = lseek(file->fd, 0, SEEK_END);

	return end < 0 ? 0 : (uint64_t)end;
}

static uint64_t file_refresh_size(struct nvmet_ns *ns)
{
	struct file_backend *file = ns->context;
	uint64_t size = file_get_size(file);

	store_relaxed(&file->valid_bytes, size);
	return size;
}

void file_limit_valid_bytes(struct file_backend *file, uint64_t limit)
{
	uint64_t valid_bytes = load_relaxed(&file->valid_bytes);

	while (limit < valid_bytes &&
	       !__atomic_compare_exchange_n(&file->valid_bytes, &valid_bytes, limit, true,
					    __ATOMIC_RELAXED, __ATOMIC_RELAXED))
		;
}

uint64_t file_get_cached_size(const struct file_backend *file)
{
	struct statx status;

	/* A write cannot grow a block device, and a failed query is no evidence of truncation. */
	if (!file->is_regular ||
	    statx(file->fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_SIZE, &status) < 0)
		return UINT64_MAX;
	return status.stx_size;
}

static void file_free(struct file_backend *file)
{
	clofork_close_fd(&file->writeback_error_entry, &file->writeback_error_fd);
	clofork_close_fd(&file->fd_entry, &file->fd);
	pthread_mutex_destroy(&file->lock);
	free(file);
}

static int file_close(struct nvmet_ns *ns)
{
	struct file_backend *file = ns->context;
	int ret = ns->read_only
			  ? 0
			  : file_check_writeback(file, fdatasync(file->fd) ? -errno : 0, true);

	file_free(file);
	return ret < 0 ? set_error(-ret, "namespace %u may have lost writes: %s", ns->id,
				   strerror(-ret))
		       : 0;
}

/* O_EXCL prevents mounting a block device, and has no effect on a regular file. */
static int file_try_lock(struct file_backend *file, const char *path, bool read_only)
{
	struct flock whole_file = { .l_type = read_only ? F_RDLCK : F_WRLCK };

	/* Without O_NONBLOCK, open() would block on a FIFO. */
	if (file->fd < 0)
		CLOFORK_OPEN_FD(&file->fd_entry, &file->fd,
				open(path, (read_only ? O_RDONLY : O_RDWR) | O_EXCL | O_NONBLOCK |
						   O_NOCTTY | O_CLOEXEC));
	if (file->fd < 0)
		return -errno;
	if (fcntl(file->fd, F_OFD_SETLK, &whole_file) < 0)
		return errno == EAGAIN || errno == EACCES ? -EBUSY : -errno;
	return 0;
}

/* Retries, since a killed target holds its lock until the kernel completes its last write. */
static int file_open_locked(struct file_backend *file, const char *path, bool read_only)
{
	int ret = file_try_lock(file, path, read_only);

	for (int attempt = 1; ret == -EBUSY && attempt < LOCK_ATTEMPTS_MAX; attempt++) {
		usleep(LOCK_RETRY_INTERVAL_US);
		ret = file_try_lock(file, path, read_only);
	}
	if (ret == -EBUSY)
		return set_error(
			EBUSY,
			"%s is in use: it is mounted, or a target or other program has it locked",
			path);
	if (ret == -ENOENT)
		return set_error(ENOENT,
				 "%s does not exist; to create it, run: truncate -s SIZE %s", path,
				 path);
	return ret < 0 ? set_error(-ret, "cannot open and lock %s: %s", path, strerror(-ret)) : 0;
}

static int file_query_block_device(const struct file_backend *file, const char *path,
				   struct rdmanic_nvmet_ns_attr *attr)
{
	int read_only;
	int sector_size;

	if (ioctl(file->fd, BLKSSZGET, &sector_size) < 0 ||
	    ioctl(file->fd, BLKROGET, &read_only) < 0)
		return set_error(errno, "cannot get the sector size and read-only flag of %s: %m",
				 path);
	if (attr->block_size && attr->block_size < (uint32_t)sector_size)
		return set_error(EINVAL, "%s: block size %u is less than the sector size %d", path,
				 attr->block_size, sector_size);
	attr->block_size = MAX(attr->block_size, (uint32_t)sector_size);
	attr->read_only |= read_only != 0;
	return 0;
}

/*
 * Direct I/O reports each error to the write that caused it, so it is used if the alignment allows.
 */
static int file_select_io_mode(struct file_backend *file, const char *path,
			       const struct statx *status, uint32_t block_size)
{
	bool direct = S_ISBLK(status->stx_mode) ||
		      (status->stx_mask & STATX_DIOALIGN && status->stx_dio_offset_align &&
		       status->stx_dio_offset_align <= block_size &&
		       status->stx_dio_mem_align <= BUFFER_ALIGNMENT);

	if (!direct)
		CLOFORK_OPEN_FD(&file->writeback_error_entry, &file->writeback_error_fd,
				open(path, O_RDONLY | O_CLOEXEC));
	if ((!direct && file->writeback_error_fd < 0) ||
	    fcntl(file->fd, F_SETFL, direct ? O_DIRECT : 0) < 0)
		return set_error(errno, "cannot set up %s I/O on %s: %m",
				 direct ? "direct" : "buffered", path);
	return 0;
}

/*
 * After a reboot /dev/sdb may be another disk, so a device is named by a persistent ID from sysfs.
 * Returns false if it has none.
 */
static bool file_identify_block_device(const struct statx *status, struct backing_store *store)
{
	static const char *const id_attributes[] = {
		"wwid", "device/wwid", "dm/uuid", "md/uuid", "serial", "loop/backing_file"
	};
	char partition[32];
	char path[96];
	int path_length = snprintf(path, sizeof(path), "/sys/dev/block/%u:%u/",
				   status->stx_rdev_major, status->stx_rdev_minor);
	int name_length;

	snprintf(path + path_length, sizeof(path) - path_length, "partition");
	if (target_read_first_line(path, partition, sizeof(partition)))
		path_length += snprintf(path + path_length, sizeof(path) - path_length, "../");
	name_length = snprintf(store->name, sizeof(store->name), "device %s ", partition);
	for (size_t i = 0; i < ARRAY_SIZE(id_attributes); i++) {
		snprintf(path + path_length, sizeof(path) - path_length, "%s", id_attributes[i]);
		if (!target_read_first_line(path, store->name + name_length,
					    sizeof(store->name) - name_length))
			continue;
		/* A loop device's identity follows that of its backing file. */
		if (strcmp(id_attributes[i], "loop/backing_file") == 0) {
			int fd = open(store->name + name_length, O_PATH | O_CLOEXEC);

			if (fd >= 0) {
				store->fingerprint = fingerprint_read(fd);
				close(fd);
			}
		}
		return true;
	}
	return false;
}

static int file_open_backend(struct file_backend *file, const char *path,
			     struct rdmanic_nvmet_ns_attr *attr, struct backing_store *store)
{
	struct uring probe_ring = {};
	struct statx status;
	int ret = uring_open(&probe_ring);

	uring_close(&probe_ring);
	if (ret < 0)
		return set_error(-ret, "%s needs io_uring, which is not available: %s", path,
				 strerror(-ret));
	ret = file_open_locked(file, path, attr->read_only);
	if (ret < 0)
		return ret;
	if (statx(file->fd, "", AT_EMPTY_PATH, STATX_TYPE | STATX_DIOALIGN, &status) < 0)
		return set_error(errno, "statx(%s) failed: %m", path);
	if (!S_ISBLK(status.stx_mode) && !S_ISREG(status.stx_mode))
		return set_error(EINVAL, "%s is neither a file nor a block device", path);
	if (!(S_ISBLK(status.stx_mode) && file_identify_block_device(&status, store)) &&
	    !realpath(path, store->name))
		return set_error(errno, "cannot resolve %s: %m", path);
	file->valid_bytes = attr->bytes = file_get_size(file);
	file->is_regular = S_ISREG(status.stx_mode);
	if (file->is_regular) {
		store->fingerprint = fingerprint_read(file->fd);
		store->is_empty = lseek(file->fd, 0, SEEK_DATA) < 0 && errno == ENXIO;
	} else {
		ret = file_query_block_device(file, path, attr);
	}
	if (ret == 0)
		ret = namespace_validate_attr(path, attr);
	return ret < 0 ? ret : file_select_io_mode(file, path, &status, attr->block_size);
}

int rdmanic_nvmet_add_file_ex(struct rdmanic_nvmet *target, const char *path,
			      struct rdmanic_nvmet_ns_attr *attr, uint32_t nsid)
{
	struct file_backend *file = malloc(sizeof(*file));
	struct nvmet_ns prototype = { .ops = { uring_submit_io, file_refresh_size, file_close },
				      .context = file,
				      .requested_id = nsid,
				      .store.kind = STORE_FILE };
	int ret;

	if (!file)
		return set_error_no_memory("a namespace");
	*file = (struct file_backend){ .fd = -1,
				       .writeback_error_fd = -1,
				       .lock = PTHREAD_MUTEX_INITIALIZER };
	ret = file_open_backend(file, path, attr, &prototype.store);
	if (ret < 0) {
		file_free(file);
		return ret;
	}
	return namespace_add(target, &prototype, attr);
}

int rdmanic_nvmet_add_file(struct rdmanic_nvmet *target, const char *path,
			   struct rdmanic_nvmet_ns_attr *attr)
{
	return rdmanic_nvmet_add_file_ex(target, path, attr, 0);
}
