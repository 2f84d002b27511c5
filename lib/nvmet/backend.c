/* SPDX-License-Identifier: BSD-3-Clause */
/* Submitting a request's I/Os to its namespace's backend, and mapping errnos to NVMe statuses. */
#include <inttypes.h>

#include "nvmet_internal.h"

static void backend_log_error(const struct nvmet_request *request, int error)
{
	static const char *const names[] = {
		[RDMANIC_NVMET_READ] = "read",
		[RDMANIC_NVMET_WRITE] = "write",
		[RDMANIC_NVMET_FLUSH] = "flush",
		[RDMANIC_NVMET_WRITE_ZEROES] = "write zeroes",
		[RDMANIC_NVMET_DEALLOCATE] = "deallocate",
	};
	const struct rdmanic_nvmet_lane *lane = request->qpair->lane;
	struct nvmet_ns *ns = request->ns;

	if (lane->now_ns < load_relaxed(&ns->next_error_log_ns))
		return;
	store_relaxed(&ns->next_error_log_ns, lane->now_ns + NS_PER_S);
	target_log_message(lane->target, "namespace %u: %s at byte %" PRIu64 " failed: %s", ns->id,
			   names[request->io.op], request->io.offset,
			   error == FILE_TRUNCATED ? "the file or device was truncated"
						   : strerror(error));
}

static uint16_t backend_errno_to_status(const struct nvmet_request *request, int error)
{
	backend_log_error(request, error);
	switch (error) {
	case ENOSPC:
	case EDQUOT:
	case EFBIG:
		return STATUS(CAP_EXCEEDED);
	case EROFS:
		return STATUS(NS_WRITE_PROTECTED);
	case EAGAIN:
	case ENOMEM:
		return STATUS(INTERNAL) & ~NVME_SC_DNR;
	default:
		nvmet_lane_add_stat(request->qpair->lane, STAT_MEDIA_ERRORS, 1);
		return request->io.op == RDMANIC_NVMET_READ ? STATUS_WITH_TYPE(MEDIA, READ_ERROR)
							    : STATUS_WITH_TYPE(MEDIA, WRITE_FAULT);
	}
}

static int backend_submit_io(struct nvmet_request *request)
{
	int result = request->ns->ops.submit(request->ns->context, &request->io);

	request->io_index++;
	if (result != -EINPROGRESS)
		range_unlock(request);
	return result;
}

static void backend_continue_request(struct nvmet_request *request, int result)
{
	while (result == 0 && request->prepare_next_io(request)) {
		if (!range_try_lock(request)) {
			request_wait_for_lock(request);
			return;
		}
		result = backend_submit_io(request);
	}
	if (result == -EINPROGRESS) {
		request->state = REQ_STATE_BACKEND_IO;
		request->qpair->backend_io_count++;
	} else {
		request_complete(request, result ? backend_errno_to_status(request, -result) : 0);
	}
}

void backend_execute(struct nvmet_request *request,
		     bool (*prepare_next_io)(struct nvmet_request *request))
{
	request->prepare_next_io = prepare_next_io;
	request->io_index = 0;
	backend_continue_request(request, 0);
}

void backend_resume(struct nvmet_request *request)
{
	backend_continue_request(request, backend_submit_io(request));
}

void backend_complete_io(struct nvmet_request *request, int result)
{
	range_unlock(request);
	request->qpair->backend_io_count--;
	if (request->is_write_after_disconnect)
		__atomic_fetch_sub(&request->ns->inflight_writes_after_disconnect, 1,
				   __ATOMIC_RELEASE);
	if (request->qpair->is_disconnected)
		request_release(request);
	else
		backend_continue_request(request, result == -EINPROGRESS ? -EIO : result);
}
