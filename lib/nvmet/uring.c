/* SPDX-License-Identifier: BSD-3-Clause */
/* File I/O through a lane's io_uring. */
#include <linux/falloc.h>
#include <linux/fs.h>

#include "nvmet_internal.h"

constexpr uint32_t URING_SQ_ENTRIES = 256;
constexpr uint32_t URING_CQ_ENTRIES = 4096;

alignas(NVME_PAGE_BYTES) static uint8_t zeroes[CHUNK_BYTES];

int uring_open(struct uring *uring)
{
	struct io_uring_params params = { .flags = IORING_SETUP_CQSIZE,
					  .cq_entries = URING_CQ_ENTRIES };
	struct io_uring *ring = &uring->ring;
	const int cancel_state = clofork_block_fork();
	int ret = io_uring_queue_init_params(URING_SQ_ENTRIES, ring, &params);

	if (ret == 0 && io_uring_ring_dontfork(ring) < 0) {
		io_uring_queue_exit(ring);
		ret = -ENOMEM;
	}
	if (ret == 0)
		clofork_track_fd(&uring->fd_entry, &ring->ring_fd, ring->ring_fd);
	clofork_unblock_fork(cancel_state);
	uring->is_open = ret == 0;
	return ret;
}

void uring_close(struct uring *uring)
{
	if (!uring->is_open)
		return;
	clofork_close_fd(&uring->fd_entry, &uring->ring.ring_fd);
	io_uring_queue_exit(&uring->ring);
}

/* After a short read or write, the remainder is submitted one buffer at a time. */
static void uring_prepare_transfer(struct io_uring_sqe *sqe, int fd,
				   const struct rdmanic_nvmet_io *io, uint64_t done_bytes)
{
	bool reads = io->op == RDMANIC_NVMET_READ;
	const struct iovec *iov = io->iov;
	uint64_t skip = done_bytes;

	for (; skip >= iov->iov_len; iov++)
		skip -= iov->iov_len;
	if (done_bytes == 0 && io->iov_count > 1)
		io_uring_prep_rw(reads ? IORING_OP_READV : IORING_OP_WRITEV, sqe, fd, iov,
				 io->iov_count, io->offset);
	else
		io_uring_prep_rw(reads ? IORING_OP_READ : IORING_OP_WRITE, sqe, fd,
				 (uint8_t *)iov->iov_base + skip,
				 (unsigned int)(iov->iov_len - skip), io->offset + done_bytes);
	sqe->rw_flags = io->fua ? RWF_DSYNC : 0;
}

static void uring_prepare_zeroing(struct io_uring_sqe *sqe, int fd,
				  const struct rdmanic_nvmet_io *io,
				  const struct file_progress *progress)
{
	int mode = progress->method == ZEROING_PUNCH_HOLE ? FALLOC_FL_PUNCH_HOLE
							  : FALLOC_FL_ZERO_RANGE;

	if (progress->method == ZEROING_WRITE)
		io_uring_prep_write(
			sqe, fd, zeroes,
			(unsigned int)MIN(io->length - progress->done_bytes, sizeof(zeroes)),
			io->offset + progress->done_bytes);
	else
		io_uring_prep_fallocate(sqe, fd, mode | FALLOC_FL_KEEP_SIZE, (off_t)io->offset,
					(off_t)io->length);
}

static int uring_queue_sqe(struct uring *uring, struct nvmet_request *request)
{
	const struct rdmanic_nvmet_io *io = &request->io;
	const struct file_backend *file = request->ns->context;
	struct io_uring_sqe *sqe;

	if (io_uring_sq_space_left(&uring->ring) == 0)
		io_uring_submit(&uring->ring);
	sqe = io_uring_get_sqe(&uring->ring);
	if (!sqe)
		return -EAGAIN;
	if (io->op == RDMANIC_NVMET_FLUSH)
		io_uring_prep_fsync(sqe, file->fd, IORING_FSYNC_DATASYNC);
	else if (io->op == RDMANIC_NVMET_READ || io->op == RDMANIC_NVMET_WRITE)
		uring_prepare_transfer(sqe, file->fd, io, request->file_progress.done_bytes);
	else
		uring_prepare_zeroing(sqe, file->fd, io, &request->file_progress);
	io_uring_sqe_set_data(sqe, request);
	uring->inflight_count++;
	return -EINPROGRESS;
}

int uring_submit_io(void *context, struct rdmanic_nvmet_io *io)
{
	struct file_backend *file = context;
	struct nvmet_request *request = container_of(io, struct nvmet_request, io);
	struct uring *uring = &request->qpair->lane->uring;

	if (!uring->is_open && uring_open(uring) < 0)
		return -EAGAIN;
	request->file_progress =
		(struct file_progress){ .method = io->op == RDMANIC_NVMET_DEALLOCATE
							  ? ZEROING_PUNCH_HOLE
							  : ZEROING_ZERO_RANGE };
	/* A write past the end would grow a truncated file, whose lost blocks would read as zeros.
	 */
	if (request->modifies_data)
		file_limit_valid_bytes(file, file_get_cached_size(file));
	request->file_progress.valid_bytes = load_relaxed(&file->valid_bytes);
	if (io->offset + io->length > request->file_progress.valid_bytes)
		return -FILE_TRUNCATED;
	return uring_queue_sqe(uring, request);
}

/* Handles the `result` of one CQE. Returns the whole I/O's result, or -EINPROGRESS. */
static int uring_handle_cqe(struct uring *uring, struct nvmet_request *request, int result)
{
	const struct rdmanic_nvmet_io *io = &request->io;
	struct file_progress *progress = &request->file_progress;
	struct file_backend *file = request->ns->context;

	if (result == -EINTR)
		return uring_queue_sqe(uring, request);
	if (io->op == RDMANIC_NVMET_FLUSH)
		return file_check_writeback(file, result, true);
	if (io->op == RDMANIC_NVMET_DEALLOCATE)
		return result == -EOPNOTSUPP ? 0 : result;
	if (io->op == RDMANIC_NVMET_WRITE_ZEROES && progress->method != ZEROING_WRITE) {
		progress->method++;
		return result == -EOPNOTSUPP ? uring_queue_sqe(uring, request) : result;
	}
	if (result < 0)
		return result;
	if (result == 0) {
		file_limit_valid_bytes(file, io->offset + progress->done_bytes);
		return -FILE_TRUNCATED;
	}
	progress->done_bytes += (uint64_t)result;
	if (progress->done_bytes < io->length)
		return uring_queue_sqe(uring, request);
	/*
	 * If the file was truncated during this write, which may have extended it again, any block
	 * may be lost.
	 */
	if (request->modifies_data && file_get_cached_size(file) < progress->valid_bytes)
		file_limit_valid_bytes(file, 0);
	if (io->offset + io->length > load_relaxed(&file->valid_bytes))
		return -FILE_TRUNCATED;
	return io->fua ? file_check_writeback(file, 0, false) : 0;
}

uint32_t uring_poll(struct uring *uring)
{
	struct io_uring_cqe *cqe;
	uint32_t work = io_uring_sq_ready(&uring->ring);

	/* If the kernel is short of memory the entries stay, for the next poll. */
	if (work)
		io_uring_submit(&uring->ring);
	for (; io_uring_peek_cqe(&uring->ring, &cqe) == 0; work++) {
		struct nvmet_request *request = io_uring_cqe_get_data(cqe);
		int result = cqe->res;

		io_uring_cqe_seen(&uring->ring, cqe);
		uring->inflight_count--;
		result = uring_handle_cqe(uring, request, result);
		if (result != -EINPROGRESS)
			backend_complete_io(request, result);
	}
	return work;
}
