/* SPDX-License-Identifier: BSD-3-Clause */
/**
 * @file
 * An NVMe over Fabrics RDMA target: one subsystem and its discovery service, on one port.
 *
 * Create a target, add namespaces, then open and poll one lane on each thread that serves hosts. A
 * target may be used from any thread; a lane belongs to one. The target starts no thread.
 * Control functions return 0 or a negative errno, and rdmanic_nvmet_error() then describes the
 * cause.
 */
#ifndef RDMANIC_NVMET_H
#define RDMANIC_NVMET_H

#include <poll.h>
#include <sys/uio.h>

#include <rdmanic.h>

#ifdef __cplusplus
extern "C" {
#endif

/** The standard port number of NVMe over Fabrics. */
#define RDMANIC_NVMET_PORT 4420

/**
 * @struct rdmanic_nvmet
 * A target. Opaque; like SPDK's `spdk_nvmf_tgt` with one subsystem.
 */
struct rdmanic_nvmet;

/**
 * @struct rdmanic_nvmet_lane
 * The queues that one thread serves. Opaque; like SPDK's `spdk_nvmf_poll_group`.
 */
struct rdmanic_nvmet_lane;

/**
 * Describes the calling thread's most recent failed `rdmanic_nvmet_*()` call.
 *
 * @return A thread-local string that the library owns, valid until the thread's next failure.
 * @threads Any.
 */
const char *rdmanic_nvmet_error(void);

/** The configuration of a target. */
struct rdmanic_nvmet_config {
	/** The subsystem NQN, or NULL to derive one from the machine, the device and the port. */
	const char *nqn;
	/** The port number, or 0 to select a free one. */
	uint16_t port;
	/**
	 * The NQNs of the hosts that may connect. If #host_count is 0, every host may connect on a
	 * `local` device; any other device then needs rdmanic_nvmet_allow_any_host().
	 */
	const char *const *hosts;
	/** The number of entries in #hosts. */
	uint32_t host_count;
	/**
	 * Optional: receives messages about hosts and backend errors, one line per call. It can run
	 * on any lane, and on the thread that calls rdmanic_nvmet_rescan().
	 */
	void (*log)(void *context, const char *line);
	/** Passed to #log. */
	void *log_context;
	/** The maximum number of entries in an I/O queue, from 2 to 128; 0 means 128. */
	uint16_t queue_size;
	RDMANIC_RESERVED_64;
};

/**
 * Creates a target. It starts listening when its first lane is opened.
 *
 * @param dev The device, which must outlive the target.
 * @param config The configuration; it and its NQNs are copied.
 * @param[out] target The target. Release it with rdmanic_nvmet_destroy().
 * @retval 0 Success.
 * @retval -EINVAL An NQN is malformed, `nqn` is the discovery NQN, or `queue_size` is out of range.
 * @retval -ENOMEM Out of memory.
 * @threads Any.
 */
int rdmanic_nvmet_create(struct rdmanic_dev *dev, const struct rdmanic_nvmet_config *config,
			 struct rdmanic_nvmet **target);

/**
 * Allows every host to connect.
 *
 * @param target A target on which no lane has been opened.
 * @retval 0 Success.
 * @retval -EINVAL rdmanic_nvmet_config::host_count was not 0.
 * @threads Any, but not concurrently with rdmanic_nvmet_lane_open().
 */
int rdmanic_nvmet_allow_any_host(struct rdmanic_nvmet *target);

/**
 * Sets the directory in which UUIDs and NSIDs are recorded. The default is
 * $XDG_STATE_HOME/rdmanic/nvmet.
 *
 * @param target A target that has no namespace yet.
 * @param directory The path, which is copied; the directory is created when it is needed. With
 *   NULL nothing is recorded, and each file needs an explicit UUID and NSID.
 * @retval 0 Success.
 * @retval -EBUSY @p target has a namespace.
 * @retval -ENOMEM Out of memory.
 * @threads Any.
 */
int rdmanic_nvmet_set_state_directory(struct rdmanic_nvmet *target, const char *directory);

/**
 * Flushes the file namespaces of a target, and frees it.
 *
 * @param target A target whose lanes are all closed, or NULL for no effect.
 * @retval 0 Success.
 * @retval <0 The errno from flushing a file. The target is freed nevertheless.
 * @threads Any, provided that no other thread is using @p target.
 */
int rdmanic_nvmet_destroy(struct rdmanic_nvmet *target);

/**
 * Gets the subsystem NQN.
 *
 * @param target The target.
 * @return The NQN, owned by @p target.
 * @threads Any.
 */
const char *rdmanic_nvmet_nqn(const struct rdmanic_nvmet *target);

/**
 * Gets the port number.
 *
 * @param target The target.
 * @return The port. If rdmanic_nvmet_config::port was 0, it is 0 until a lane has been opened.
 * @threads Any.
 */
uint16_t rdmanic_nvmet_port(const struct rdmanic_nvmet *target);

/**
 * Controller counts. A host gets a new controller each time that it connects. Discovery controllers
 * are not counted.
 */
struct rdmanic_nvmet_census {
	uint64_t ever; /**< The number of controllers created so far. */
	uint32_t now;  /**< The number that currently exist. */
	RDMANIC_RESERVED_32;
};

/**
 * Counts the controllers of a target.
 *
 * @param target The target.
 * @return The counts.
 * @threads Any.
 */
struct rdmanic_nvmet_census rdmanic_nvmet_controllers(struct rdmanic_nvmet *target);

/**
 * The attributes of a namespace.
 *
 * A namespace gets the NSID that its backing store had in the previous run, or else the lowest that
 * the subsystem has never used. NSIDs are assigned when the first lane is opened, and after that at
 * each addition, of which connected hosts are notified.
 *
 * On success, the functions that add one replace the defaulted
 * fields with their actual values, and leave the reserved space unchanged.
 */
struct rdmanic_nvmet_ns_attr {
	/** The capacity: a positive multiple of #block_size. */
	uint64_t bytes;
	/** A power of two from 512 to 4096. 0 selects a block device's sector size, or else 512. */
	uint32_t block_size;
	/** Whether the namespace is write-protected. */
	bool read_only;
	/**
	 * The UUID, or all zeros for a default. RAM then gets a random one, and a file or block
	 * device gets one that persists as long as it exists. That of a custom backend is derived
	 * from its index among the additions, so set the UUID of each backend if their order or
	 * their backing stores can change.
	 */
	uint8_t uuid[16];
	RDMANIC_RESERVED_32;
};

/**
 * Adds a namespace that is stored in memory, like SPDK's malloc bdev.
 *
 * @param target The target.
 * @param[in,out] attr The attributes.
 * @retval 0 Success.
 * @retval <0 An error of rdmanic_nvmet_add_backend(), or the errno from allocating the memory.
 * @threads Any.
 */
int rdmanic_nvmet_add_ram(struct rdmanic_nvmet *target, struct rdmanic_nvmet_ns_attr *attr);

/**
 * Adds a namespace that covers all of an existing file or block device, and locks that file.
 *
 * @param target The target.
 * @param path The file or block device.
 * @param[in,out] attr The attributes. `bytes` is an output only.
 * @retval 0 Success.
 * @retval -ENOENT @p path does not exist.
 * @retval -EBUSY @p path is locked or in use.
 * @retval -EINVAL @p path is of another file type, or its size or sector size does not fit
 *   `block_size`.
 * @retval <0 An error of rdmanic_nvmet_add_backend(), or the errno from opening @p path or setting
 *   up io_uring.
 * @threads Any.
 */
int rdmanic_nvmet_add_file(struct rdmanic_nvmet *target, const char *path,
			   struct rdmanic_nvmet_ns_attr *attr);

/** Backend operations, like SPDK's `enum spdk_bdev_io_type`. */
enum rdmanic_nvmet_op {
	RDMANIC_NVMET_READ,	    /**< Fill the buffers from the range. */
	RDMANIC_NVMET_WRITE,	    /**< Store the buffers in the range. */
	RDMANIC_NVMET_FLUSH,	    /**< Make every completed modification durable. */
	RDMANIC_NVMET_WRITE_ZEROES, /**< Fill the range with zeros. */
	RDMANIC_NVMET_DEALLOCATE,   /**< A hint that the range is unused; it may be ignored. */
};

/** A backend request, like SPDK's `struct spdk_bdev_io`. The library allocates it. */
struct rdmanic_nvmet_io {
	/** The operation. */
	enum rdmanic_nvmet_op op;
	/** Force unit access: this WRITE must be durable when it completes. */
	bool fua;
	/** The start of the range in bytes. The range is whole blocks, inside the namespace. */
	uint64_t offset;
	/** The length of the range in bytes. */
	uint64_t length;
	/** READ and WRITE only: the buffers, each aligned to 512 bytes. */
	const struct iovec *iov;
	/** The number of entries in #iov. */
	uint32_t iov_count;
};

/**
 * Starts a request on a custom backend. It runs on any lane's thread, possibly on several at once,
 * and must not block.
 *
 * A request that modifies a block is never outstanding together with another request whose result
 * depends on that block.
 *
 * @param context The `context` of rdmanic_nvmet_add_backend().
 * @param io The request.
 * @retval 0 The request completed successfully.
 * @retval -EINPROGRESS The backend owns @p io and its buffers until rdmanic_nvmet_io_done().
 * @retval <0 The request failed with this errno.
 */
typedef int rdmanic_nvmet_submit_fn(void *context, struct rdmanic_nvmet_io *io);

/**
 * Adds a namespace with a custom backend.
 *
 * @param target The target.
 * @param submit Called for each request.
 * @param context Passed to @p submit. It remains the application's, and must outlive the lanes.
 * @param[in,out] attr The attributes.
 * @retval 0 Success.
 * @retval -EINVAL `bytes` or `block_size` is invalid.
 * @retval -EEXIST Another namespace has the same UUID.
 * @retval -ENOSPC @p target has the maximum number of namespaces, or has used every NSID.
 * @retval -EBADMSG The state file is corrupt, or has an unsupported version.
 * @retval -ENOMEM Out of memory.
 * @retval <0 The errno from accessing the state directory.
 * @threads Any.
 */
int rdmanic_nvmet_add_backend(struct rdmanic_nvmet *target, rdmanic_nvmet_submit_fn *submit,
			      void *context, struct rdmanic_nvmet_ns_attr *attr);

/**
 * Like rdmanic_nvmet_add_ram(), with an explicit NSID.
 *
 * @param target The target.
 * @param[in,out] attr The attributes.
 * @param nsid The NSID, from 1 to 256, or 0 to assign one. It may be one that another backing store
 *   had in an earlier run.
 * @retval 0 Success.
 * @retval -EINVAL @p nsid exceeds 256.
 * @retval -EEXIST Another namespace has @p nsid.
 * @retval <0 An error of rdmanic_nvmet_add_ram().
 * @threads Any.
 */
int rdmanic_nvmet_add_ram_ex(struct rdmanic_nvmet *target, struct rdmanic_nvmet_ns_attr *attr,
			     uint32_t nsid);

/**
 * Like rdmanic_nvmet_add_file(), with an explicit NSID.
 *
 * @param target The target.
 * @param path The file or block device.
 * @param[in,out] attr The attributes.
 * @param nsid The NSID, from 1 to 256, or 0 to assign one. It may be one that another backing store
 *   had in an earlier run.
 * @retval 0 Success.
 * @retval -EINVAL @p nsid exceeds 256.
 * @retval -EEXIST Another namespace has @p nsid.
 * @retval <0 An error of rdmanic_nvmet_add_file().
 * @threads Any.
 */
int rdmanic_nvmet_add_file_ex(struct rdmanic_nvmet *target, const char *path,
			      struct rdmanic_nvmet_ns_attr *attr, uint32_t nsid);

/**
 * Like rdmanic_nvmet_add_backend(), with an explicit NSID.
 *
 * @param target The target.
 * @param submit Called for each request.
 * @param context Passed to @p submit.
 * @param[in,out] attr The attributes.
 * @param nsid The NSID, from 1 to 256, or 0 to assign one. It may be one that another backing store
 *   had in an earlier run.
 * @retval 0 Success.
 * @retval -EINVAL @p nsid exceeds 256.
 * @retval -EEXIST Another namespace has @p nsid.
 * @retval <0 An error of rdmanic_nvmet_add_backend().
 * @threads Any.
 */
int rdmanic_nvmet_add_backend_ex(struct rdmanic_nvmet *target, rdmanic_nvmet_submit_fn *submit,
				 void *context, struct rdmanic_nvmet_ns_attr *attr, uint32_t nsid);

/**
 * Looks up the NSID of a namespace.
 *
 * @param target The target.
 * @param uuid The namespace's UUID: rdmanic_nvmet_ns_attr::uuid after it was added.
 * @return The NSID, or 0 if there is no such namespace or no lane has been opened.
 * @threads Any.
 */
uint32_t rdmanic_nvmet_get_nsid(const struct rdmanic_nvmet *target, const uint8_t uuid[16]);

/**
 * Completes a request for which the backend returned -EINPROGRESS, like `spdk_bdev_io_complete()`.
 *
 * @param io The request. The backend must not access it or its buffers afterwards.
 * @param result 0 or a negative errno.
 * @threads Any.
 */
void rdmanic_nvmet_io_done(struct rdmanic_nvmet_io *io, int result);

/**
 * Reads the size of each file and block device again, and notifies the hosts of any change.
 *
 * @param target The target.
 * @threads Any.
 */
void rdmanic_nvmet_rescan(struct rdmanic_nvmet *target);

/**
 * Opens a lane of the device and listens on it. The hosts' queues are distributed over the lanes.
 *
 * @param target The target.
 * @param[out] lane The lane. Release it with rdmanic_nvmet_lane_close().
 * @retval 0 Success.
 * @retval -EACCES No host may connect; see rdmanic_nvmet_config::hosts.
 * @retval -EADDRINUSE The port is in use.
 * @retval -ENOMEM Out of memory.
 * @retval <0 An error of rdmanic_lane_open(), rdmanic_bind() or rdmanic_listen(), or the errno from
 *   creating an eventfd or the buffer pools. The first lane can also fail to assign NSIDs, as
 *   rdmanic_nvmet_add_backend() does.
 * @threads Any.
 */
int rdmanic_nvmet_lane_open(struct rdmanic_nvmet *target, struct rdmanic_nvmet_lane **lane);

/**
 * Disconnects a lane's queues, waits for their outstanding backend requests, and frees the lane.
 *
 * @param lane The lane, or NULL for no effect.
 * @threads The lane's thread.
 */
void rdmanic_nvmet_lane_close(struct rdmanic_nvmet_lane *lane);

/**
 * Processes a lane's packets, commands and backend completions. Every open lane must be polled.
 *
 * @param lane The lane.
 * @return 0 if there was no work, else a positive number.
 * @threads The lane's thread.
 */
uint32_t rdmanic_nvmet_lane_poll(struct rdmanic_nvmet_lane *lane);

/** The number of descriptors that rdmanic_nvmet_lane_arm() reports. */
#define RDMANIC_NVMET_FDS 3

/**
 * Prepares a lane for its thread to sleep, after a poll that found no work.
 *
 * @param lane The lane.
 * @param[out] fds The array to pass to ppoll(). The lane owns the descriptors; an unused one is -1.
 * @return The maximum time to sleep, in nanoseconds.
 * @threads The lane's thread.
 */
uint64_t rdmanic_nvmet_lane_arm(struct rdmanic_nvmet_lane *lane,
				struct pollfd fds[RDMANIC_NVMET_FDS]);

/**
 * Polls a lane, and sleeps while it is idle, until rdmanic_nvmet_stop() is called.
 *
 * @param lane The lane.
 * @retval 0 The target was stopped.
 * @retval -ENODEV The device was removed.
 * @threads The lane's thread.
 */
int rdmanic_nvmet_lane_run(struct rdmanic_nvmet_lane *lane);

/**
 * Makes rdmanic_nvmet_lane_run() return on every lane.
 *
 * @param target The target.
 * @threads Any. It is not async-signal-safe.
 */
void rdmanic_nvmet_stop(struct rdmanic_nvmet *target);

#ifdef __cplusplus
}
#endif

#endif
