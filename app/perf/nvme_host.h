/* SPDX-License-Identifier: BSD-3-Clause */
/* A minimal NVMe over Fabrics host, whose queues are all on one lane. */
#pragma once

#include <rdmanic.h>

#include "bits.h"
#include "capsule.h"

constexpr uint16_t NVME_QUEUE_SIZE_MAX = 128;
constexpr uint32_t NVME_ERROR_TEXT_BYTES = 256;

struct nvme_host {
	struct rdmanic_lane *lane;
	struct rdmanic_pd *pd;
	struct sockaddr_storage target_addr;
	const char *nqn;
	uint8_t id[16];
	uint64_t timeout_ns; /* for each connection and command */
	/* Called while waiting; must poll `lane`. A negative result aborts the wait. */
	int (*poll)(void *arg);
	void *poll_arg;
};

/* Zero-initialize it, and close it even after a failed open. */
struct nvme_queue {
	struct nvme_host *host;
	struct rdmanic_conn *conn;
	struct rdmanic_cq *cq;
	struct rdmanic_qp *qp;
	struct rdmanic_mr *queue_mr;
	struct rdmanic_mr *page_mr;
	uint32_t lkey; /* lkey of this struct; only `page` has an rkey */
	uint16_t id;
	uint16_t size;
	bool established;
	int error;
	char error_text[NVME_ERROR_TEXT_BYTES];
	enum cm_reject_status reject_status;
	struct nvme_completion recv_buffers[NVME_QUEUE_SIZE_MAX];
	struct nvme_completion last_completion; /* set by nvme_queue_wait_completion() */
	alignas(8) uint8_t page[NVME_PAGE_BYTES];
};

/* Handles the lane's events. The context of each must be a struct nvme_queue. */
void nvme_host_handle_events(struct nvme_host *host);

/* Establishes the RDMA connection, with `data_len` bytes of `request` as private data. */
int nvme_queue_open_with_request(struct nvme_queue *queue, struct nvme_host *host,
				 const struct cm_request *request, uint16_t data_len);

/* Establishes the RDMA connection. The queue holds `size` - 1 commands. */
int nvme_queue_open(struct nvme_queue *queue, struct nvme_host *host, uint16_t id, uint16_t size);
void nvme_queue_close(struct nvme_queue *queue);

/*
 * Dequeues up to `max_count` completions without polling the lane. Returns their number, or a
 * negative errno if the queue has failed.
 */
int nvme_queue_dequeue(struct nvme_queue *queue, struct nvme_completion *completions,
		       uint16_t max_count);

/*
 * Waits for a completion and stores it in `last_completion`. Returns its status or a negative
 * errno.
 */
int nvme_queue_wait_completion(struct nvme_queue *queue);

static inline struct sgl_descriptor nvme_make_keyed_sgl(uint64_t addr, uint32_t length,
							uint32_t key)
{
	const struct sgl_descriptor sgl = { addr, field_prep(SGL_TYPE, SGL_KEYED) |
							  field_prep(SGL_KEY, key) |
							  field_prep(SGL_KEYED_LENGTH, length) };

	return sgl;
}

static inline struct sgl_descriptor nvme_make_in_capsule_sgl(uint32_t length)
{
	const struct sgl_descriptor sgl = { 0, field_prep(SGL_TYPE, SGL_IN_CAPSULE) | length };

	return sgl;
}

/* Sends `command` unchanged. */
int nvme_queue_post(struct nvme_queue *queue, const struct nvme_command *command);

/*
 * Executes a command whose `length` bytes of data are in `page`. Returns as
 * nvme_queue_wait_completion().
 */
int nvme_queue_execute(struct nvme_queue *queue, struct nvme_command command, uint32_t length);

/* Converts a positive NVMe `status` to -EIO, with a message that names `command_name`. */
int nvme_check_status(int status, const char *command_name);

/* Fills `page` for a Connect command on this queue, and returns the command. */
struct nvme_command nvme_prepare_connect(struct nvme_queue *queue, const char *subsystem_nqn,
					 uint16_t cntlid);

/* Sets CC.EN and CC.SHN, and waits until CSTS reports the new state. */
int nvme_admin_set_cc(struct nvme_queue *admin, bool enabled, bool shut_down);

/* Opens an admin queue and enables its controller. */
int nvme_create_association(struct nvme_queue *admin, struct nvme_host *host,
			    const char *subsystem_nqn, uint16_t *cntlid);

/* Opens a queue and executes its Connect command. */
int nvme_connect_queue(struct nvme_queue *queue, struct nvme_host *host, const char *subsystem_nqn,
		       uint16_t cntlid, uint16_t id, uint16_t size);

int nvme_admin_get_property(struct nvme_queue *admin, uint32_t offset);
int nvme_admin_run_identify(struct nvme_queue *admin, uint8_t cns, uint32_t nsid);
int nvme_admin_read_log(struct nvme_queue *admin, uint8_t id, uint64_t offset, uint32_t length);
