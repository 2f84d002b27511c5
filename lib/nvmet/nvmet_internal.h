/* SPDX-License-Identifier: BSD-3-Clause */
/* The state that one lane owns: its queue pairs and their requests. */
#pragma once

#include <netinet/in.h>

#include "buffers.h"
#include "clock.h"
#include "file.h"

/* The time that a host has to send Connect, and then to connect its first I/O queue. */
constexpr uint64_t CONNECT_TIMEOUT_NS = 30 * NS_PER_S;

constexpr uint32_t COMPLETION_BURST = 32;
constexpr uint32_t SEND_DEPTH_PER_SLOT = 4;
constexpr uint32_t RAM_READ_WRS = 2; /* the RDMA WRITE and the response SEND */
constexpr uint32_t POSTED_READS_MAX = SEND_DEPTH_PER_SLOT * QUEUE_SIZE_MAX / RAM_READ_WRS;

struct nvmet_controller;

/* A request enters these states in order, and skips those that do not apply. */
enum request_state : uint8_t {
	REQ_STATE_FREE,
	REQ_STATE_WAITING,	 /* in one of the queue pair's `wait_lists` */
	REQ_STATE_HOST_TO_CTRLR, /* RDMA READs of the host's data are outstanding */
	REQ_STATE_EXECUTING,	 /* also a pending Asynchronous Event Request */
	REQ_STATE_LOCKING,	 /* in the lane's `lock_waiters` */
	REQ_STATE_BACKEND_IO,	 /* the backend owns the buffers, even after a disconnect */
	REQ_STATE_COMPLETING,	 /* RDMA WRITEs from the buffers are outstanding */
};

enum wait_reason : unsigned int {
	WAIT_FOR_CHUNKS,	/* for free chunks in the lane's pool */
	WAIT_TO_READ_HOST_DATA, /* for free send queue entries */
	WAIT_TO_MODIFY,		/* until request_can_modify() */
	WAIT_TO_SHUT_DOWN,	/* for the writes of disconnected queue pairs */
	WAIT_TO_RESPOND,	/* for free send queue entries */
	WAIT_REASON_COUNT
};

struct nvmet_request {
	struct nvme_command command; /* copied from the capsule */
	struct nvmet_qpair *qpair;
	struct list node; /* in `free_requests`, a wait list or `lock_waiters` */
	/* Set when the command is parsed. */
	void (*execute)(struct nvmet_request *request);
	struct nvmet_ns *ns;
	uint32_t length; /* bytes to transfer, in either direction */
	uint16_t status;
	enum request_state state;
	bool modifies_data; /* the command modifies the namespace's data */

	bool is_write_after_disconnect; /* counted in `ns->inflight_writes_after_disconnect` */
	bool uses_frmr;			/* its RDMA READ uses a fast-registration MR */
	uint8_t chunk_count;		/* the pool chunks in `iov` */
	uint32_t lkey;			/* for `iov` */
	uint64_t result;
	uint8_t *page; /* the buffer for transfers of at most one page */
	struct range_lock lock;
	struct rdmanic_nvmet_io io;
	struct iovec iov[CHUNKS_PER_TRANSFER];

	/* Prepares the command's next backend I/O in `io`. Returns false if there is none. */
	bool (*prepare_next_io)(struct nvmet_request *request);
	uint32_t io_index; /* of that next I/O */
	struct file_progress file_progress;
	struct nvmet_request *next_completed; /* in the lane's `completed_requests` */
	int io_result;
};

/* One connection: a submission queue and its completion queue. */
struct nvmet_qpair {
	struct rdmanic_nvmet_lane *lane;
	struct rdmanic_qp *qp;
	struct nvmet_controller *controller; /* set from Connect until the disconnect */
	const char *disconnect_reason;	     /* set by any lane to request a disconnect */
	bool is_disconnected;
	uint16_t id;
	uint16_t size;
	uint16_t sq_head;	   /* SQHD */
	uint32_t completing_count; /* requests in REQ_STATE_COMPLETING */
	uint32_t backend_io_count; /* requests in REQ_STATE_BACKEND_IO */
	uint32_t chunk_count;	   /* pool chunks that its requests hold */
	uint32_t cq_entry_count;   /* the entries that it reserves in the lane's CQ */
	struct list free_requests;
	struct list wait_lists[WAIT_REASON_COUNT];
	struct list stalled_node; /* in `stalled_qpairs` while any request waits */
	struct list node;	  /* in the lane's `qpairs` or `disconnected_qpairs` */
	uint64_t connect_deadline_ns;
	uint32_t send_depth;
	uint32_t posted_wr_count;
	uint32_t read_head; /* free-running indices into `posted_reads` */
	uint32_t read_tail;
	/* In `reading_qpairs` while `posted_reads` is not empty. */
	struct list reading_node;
	/* The number of retired WRs at the last timeout check. */
	uint32_t checked_wr_count;
	uint64_t progress_ns; /* when `checked_wr_count` last changed */
	struct rdmanic_conn *conn;
	struct frmr_pool frmr_pool;
	struct arena pages;
	struct arena capsules; /* unused if the lane has an SRQ */
	struct sockaddr_storage local_addr;
	char peer_addr_text[INET6_ADDRSTRLEN];
	struct posted_read posted_reads[POSTED_READS_MAX];
	uint32_t request_count;
	struct nvmet_request requests[];
};

struct rdmanic_nvmet_lane {
	struct rdmanic_nvmet *target;
	struct rdmanic_lane *lane;
	struct rdmanic_cq *cq;
	struct rdmanic_rq *srq;
	struct arena capsules;
	bool can_invalidate;
	bool can_use_frmr;
	bool is_device_removed;
	uint64_t now_ns;
	uint64_t next_check_ns; /* when nvmet_lane_check_timeouts() next runs */
	uint64_t stats[STAT_COUNT];
	struct list qpairs;
	struct list stalled_qpairs;
	struct list disconnected_qpairs;
	struct list reading_qpairs;
	struct list lock_waiters;
	struct reader_table *readers;
	/* RAM reads that are counted in `readers`, and share one fence before they are sent. */
	uint32_t read_batch_count;
	struct nvmet_request *read_batch[COMPLETION_BURST];
	uint32_t qpair_count;
	uint32_t cq_entry_count;
	struct rdmanic_conn *listener;
	/* The pool serves this request before any other. */
	const struct nvmet_request *first_chunk_waiter;
	struct uring uring;
	struct chunk_pool pool;

	/* Accessed by other threads too. */
	pthread_mutex_t wake_lock;
	bool is_wake_pending;
	struct nvmet_request *completed_requests;
	int wake_fd;
	struct clofork_entry wake_fd_entry;
	struct list node; /* in the target's `lanes` */
};

/* Wakes `lane` and makes it run qpair_check_timeouts(). The caller holds `target->lock`. */
void nvmet_lane_request_check(struct rdmanic_nvmet_lane *lane);

void nvmet_lane_disconnect_all(struct rdmanic_nvmet_lane *lane, const char *reason);
void nvmet_lane_sleep(struct rdmanic_nvmet_lane *lane);

static inline void nvmet_lane_add_stat(struct rdmanic_nvmet_lane *lane, enum lane_stat stat,
				       uint64_t amount)
{
	store_relaxed(&lane->stats[stat], lane->stats[stat] + amount);
}

static inline uint32_t *request_get_reader_counts(const struct nvmet_request *request)
{
	return request->qpair->lane->readers->counts[request->ns->id - 1];
}

/* Accepts or rejects the connection request `conn`. */
void qpair_accept(struct rdmanic_nvmet_lane *lane, struct rdmanic_conn *conn);

/*
 * Moves the QP to the error state and detaches the controller. qpair_try_destroy() frees `qpair`.
 */
void qpair_disconnect(struct nvmet_qpair *qpair, const char *reason);

/*
 * Destroys a disconnected queue pair's QP, and frees `qpair` if it has no backend I/O outstanding.
 * The lane's CQ must be empty.
 */
void qpair_try_destroy(struct nvmet_qpair *qpair);

/* Handles expired timeouts, a disconnect that another lane requested, and pending events. */
void qpair_check_timeouts(struct nvmet_qpair *qpair);

/* Parses the received `capsule` of `length` bytes, and starts its command. */
void request_start(struct nvmet_qpair *qpair, const uint8_t *capsule, uint32_t length);

/* Executes the lane's `read_batch`. Call it after at most COMPLETION_BURST request_start()s. */
void request_execute_read_batch(struct rdmanic_nvmet_lane *lane);

/* Whether `request`, which modifies its namespace, may start its backend I/O. */
bool request_can_modify(const struct nvmet_request *request);

/* Executes `request` once no disconnected queue pair has a write in flight. */
void request_execute_after_drain(struct nvmet_request *request);

/* Puts a request whose range_try_lock() has failed on the lane's `lock_waiters`. */
void request_wait_for_lock(struct nvmet_request *request);

/* Resumes the `lock_waiters` that acquire their locks, and returns their number. */
uint32_t request_retry_locks(struct rdmanic_nvmet_lane *lane);

/* Handles the completion of the request's RDMA READs, or of its signaled response. */
void request_handle_transfer_done(struct nvmet_request *request);

/* Sends the controller-to-host data, if there is any and `status` is 0, then the response. */
void request_complete(struct nvmet_request *request, uint16_t status);

/* Completes with `length` bytes of `data`, truncated or zero-padded to the transfer length. */
void request_complete_with_data(struct nvmet_request *request, const void *data, size_t length);

void request_release(struct nvmet_request *request);

/* Resumes the waiting requests whose condition holds, and returns their number. */
uint32_t request_resume_waiters(struct nvmet_qpair *qpair);

/* Each validates `request->command`, sets the parsed fields, and returns an NVMe status. */
[[nodiscard]] uint16_t fabrics_parse_command(struct nvmet_request *request);
[[nodiscard]] uint16_t admin_parse_command(struct nvmet_request *request);
[[nodiscard]] uint16_t nvm_parse_command(struct nvmet_request *request);

/* Logs the request if it is a Connect. */
void fabrics_log_rejection(const struct nvmet_request *request, uint16_t status,
			   const char *reason);

/* Each marks its opcodes in the Commands Supported and Effects log page. */
void admin_fill_effects(__le32 effects[256]);
void nvm_fill_effects(__le32 effects[256]);

/* Submits the I/Os that `prepare_next_io` prepares, one at a time, then completes `request`. */
void backend_execute(struct nvmet_request *request,
		     bool (*prepare_next_io)(struct nvmet_request *request));
/* Submits `request->io`, whose range is locked, and continues with the I/Os after it. */
void backend_resume(struct nvmet_request *request);
void backend_complete_io(struct nvmet_request *request, int result);

/* For backend_execute(): prepares a flush of the next writable namespace. */
bool nvm_prepare_flush_all(struct nvmet_request *request);
