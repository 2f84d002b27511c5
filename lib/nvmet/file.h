/* SPDX-License-Identifier: BSD-3-Clause */
/* The backend for files and block devices. */
#pragma once

#include <liburing.h>

#include "clofork.h"
#include "target.h"

/* The errno of I/O beyond `valid_bytes`. No read or write of a file or block device gives it. */
constexpr int FILE_TRUNCATED = ESPIPE;

struct file_backend {
	int fd;
	int writeback_error_fd; /* a second open file description for buffered I/O, else -1 */
	bool lost_writes;
	bool is_regular;
	uint64_t valid_bytes; /* I/O beyond this fails; a truncation lowers it until a rescan */
	pthread_mutex_t lock; /* protects `lost_writes` */
	struct clofork_entry fd_entry;
	struct clofork_entry writeback_error_entry;
};

/* Returns the `result` of a flush or FUA write, or -EIO if any write-back has failed. */
int file_check_writeback(struct file_backend *file, int result, bool was_flush);

/* Lowers `valid_bytes` to at most `limit`. */
void file_limit_valid_bytes(struct file_backend *file, uint64_t limit);

/* The size in the kernel's cached attributes, so that the call does not block. */
uint64_t file_get_cached_size(const struct file_backend *file);

/* The ways to zero a range, in the order tried. A file system may lack the first two. */
enum zeroing_method : uint8_t {
	ZEROING_ZERO_RANGE,
	ZEROING_PUNCH_HOLE,
	ZEROING_WRITE,
};

/* The state of one I/O, which may take several io_uring operations. */
struct file_progress {
	uint64_t done_bytes;
	uint64_t valid_bytes; /* the file's, when the I/O started */
	enum zeroing_method method;
};

/* A lane's io_uring. It is created at first use, so that other backends work without io_uring. */
struct uring {
	struct io_uring ring;
	bool is_open;
	uint32_t inflight_count;
	struct clofork_entry fd_entry;
};

[[nodiscard]] int uring_open(struct uring *uring);
void uring_close(struct uring *uring);
int uring_submit_io(void *file, struct rdmanic_nvmet_io *io);

/* Submits the queued SQEs and handles the CQEs. Returns the number of both. */
uint32_t uring_poll(struct uring *uring);
