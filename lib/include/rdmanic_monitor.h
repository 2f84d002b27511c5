/* SPDX-License-Identifier: BSD-3-Clause */
/**
 * @file
 * Managing named devices, and inspecting devices without opening them. A monitor sees the devices
 * that this user's processes have open in this network namespace. The `rdmanic` program uses this
 * API.
 */
#ifndef RDMANIC_MONITOR_H
#define RDMANIC_MONITOR_H

#include <rdmanic.h>

#ifdef __cplusplus
extern "C" {
#endif

/**
 * Stores a name for a SPEC, like `rdma link add`. The name, optionally followed by more options, is
 * then valid as a SPEC.
 *
 * @param name Up to 31 letters, digits, '_', '-' and '.', beginning with a letter or digit. It must
 *   not be a port type such as "local".
 * @param spec The SPEC.
 * @retval 0 Success.
 * @retval -EINVAL @p name or @p spec is invalid.
 * @retval -ERANGE A numeric option of @p spec is out of range.
 * @retval -E2BIG @p spec has too many options.
 * @retval -EEXIST @p name already exists.
 * @retval -ENOENT Neither $XDG_CONFIG_HOME nor $HOME is set.
 * @retval <0 The errno from writing the configuration file.
 * @threads Any.
 */
int rdmanic_link_add(const char *name, const char *spec);

/**
 * Deletes a name, like `rdma link delete`. Each lane of a device that was opened by that name gets
 * #RDMANIC_EVENT_DEVICE_REMOVED, and its QPs enter ERROR.
 *
 * @param name The name.
 * @retval 0 Success.
 * @retval -ENOENT @p name does not exist.
 * @retval -EBUSY One of those lanes lacks `user_delete`. Nothing is changed.
 * @retval <0 An error of rdmanic_monitor_open(), or the errno from removing the file.
 * @threads Any.
 */
int rdmanic_link_delete(const char *name);

/**
 * Enumerates the named devices.
 *
 * @param report Called with each name and its SPEC, which is "" if its file cannot be read.
 * @param arg Passed to @p report.
 * @threads Any.
 */
void rdmanic_link_list(rdmanic_text_fn *report, void *arg);

/**
 * @struct rdmanic_monitor
 * A handle for inspecting one device. Opaque. One thread at a time may use it.
 */
struct rdmanic_monitor;

/**
 * Enumerates the devices that are in use.
 *
 * @param report Called with the rdmanic_dev_info::name of each device.
 * @param arg Passed to @p report.
 * @threads Any.
 */
void rdmanic_monitor_list(rdmanic_text_fn *report, void *arg);

/**
 * Opens a monitor. The device's counters persist while a monitor is open.
 *
 * @param name The rdmanic_dev_info::name of the device, which need not be in use yet.
 * @param[out] monitor The monitor. Release it with rdmanic_monitor_close().
 * @retval 0 Success.
 * @retval -ENOMEM Out of memory.
 * @retval <0 The errno from opening the device's shared memory.
 * @threads Any.
 */
int rdmanic_monitor_open(const char *name, struct rdmanic_monitor **monitor);

/**
 * Closes a monitor, and stops its capture.
 *
 * @param monitor The monitor.
 * @threads One at a time for each monitor.
 */
void rdmanic_monitor_close(struct rdmanic_monitor *monitor);

/** The description of a lane, with the device's attributes as its process sees them. */
struct rdmanic_lane_card {
	int32_t pid;	     /**< The ID of the lane's process. */
	uint32_t lane;	     /**< The lane's index: the high byte of its 24-bit QPNs. */
	char comm[16];	     /**< The program's name. */
	char alias[32];	     /**< The name by which the device was opened, or "". */
	char link[16];	     /**< See rdmanic_dev_info::link. */
	char transport[16];  /**< See rdmanic_dev_info::transport. */
	char generation[32]; /**< See rdmanic_dev_info::generation. */
	char netdev[16];     /**< See rdmanic_dev_info::netdev. */
	uint64_t guid;	     /**< See rdmanic_dev_info::guid. */
	uint8_t mac[6];	     /**< See rdmanic_dev_info::mac. */
	struct rdmanic_verbs_caps verbs_caps;	/**< The verbs capabilities. */
	struct rdmanic_driver_caps driver_caps; /**< The driver capabilities. */
	struct rdmanic_port_info port;		/**< The port's state. */
	RDMANIC_RESERVED_32;
};

/**
 * Describes a device that the calling process has open.
 *
 * @param dev The device.
 * @param[out] card The description, in which `lane` is 0.
 * @threads Any.
 */
void rdmanic_dev_card(struct rdmanic_dev *dev, struct rdmanic_lane_card *card);

/**
 * Describes the lanes of a device. It works even if no lane is being polled.
 *
 * @param monitor The monitor.
 * @param[out] cards The descriptions.
 * @param n The capacity of @p cards.
 * @return The number of entries written.
 * @threads One at a time for each monitor.
 */
uint32_t rdmanic_monitor_lanes(struct rdmanic_monitor *monitor, struct rdmanic_lane_card *cards,
			       uint32_t n);

/**
 * Enumerates the counters of a device, summed over its lanes. It works even if no lane is being
 * polled.
 *
 * @param monitor The monitor.
 * @param report Called for each counter.
 * @param arg Passed to @p report.
 * @threads One at a time for each monitor.
 */
void rdmanic_monitor_counters(const struct rdmanic_monitor *monitor, rdmanic_number_fn *report,
			      void *arg);

/** Query types for rdmanic_monitor_ask(). Each description begins with the `kind` of its rows. */
enum rdmanic_subject {
	RDMANIC_ASK_TOTALS = 1 << 0,	 /**< "totals": the number of objects of each type. */
	RDMANIC_ASK_QP = 1 << 1,	 /**< "qp": one row per QP. */
	RDMANIC_ASK_CQ = 1 << 2,	 /**< "cq": one row per CQ. */
	RDMANIC_ASK_SRQ = 1 << 3,	 /**< "srq": one row per SRQ. */
	RDMANIC_ASK_CM_ID = 1 << 4,	 /**< "cm_id": one row per conn. */
	RDMANIC_ASK_MR = 1 << 5,	 /**< "mr": one row per MR. */
	RDMANIC_ASK_PD = 1 << 6,	 /**< "pd": one row per PD. */
	RDMANIC_ASK_STATISTICS = 1 << 7, /**< "statistic": one port statistic per row. */
	RDMANIC_ASK_TABLES = 1 << 8,	 /**< "table": one driver table entry per row. */
};

/** One field of a row. */
struct rdmanic_field {
	const char *name;  /**< The field's name. */
	const char *value; /**< The field's value, as text. */
	bool is_number;	   /**< Whether #value is a decimal number. */
	RDMANIC_RESERVED_16;
};

/**
 * Receives one row, inside rdmanic_monitor_ask(). The pointers are valid only during the callback.
 *
 * @param arg The application's argument.
 * @param lane The lane that sent the row.
 * @param kind The row type; see ::rdmanic_subject.
 * @param fields The row's fields.
 * @param count The number of entries in @p fields.
 */
typedef void rdmanic_row_fn(void *arg, const struct rdmanic_lane_card *lane, const char *kind,
			    const struct rdmanic_field *fields, uint32_t count);

/**
 * Queries every lane of a device and waits for the replies, like `rdma resource show`.
 *
 * A lane replies inside rdmanic_lane_poll(). One that is not polled for 0.5 s is reported with a
 * row of the kind "silent", which has no fields.
 *
 * @param monitor The monitor.
 * @param subjects ::rdmanic_subject bits.
 * @param report Called for each row.
 * @param arg Passed to @p report.
 * @retval 0 Success.
 * @retval -EINTR A signal interrupted the wait.
 * @retval <0 An error of rdmanic_lane_open(): the monitor occupies a lane slot during the call.
 * @threads One at a time for each monitor.
 */
int rdmanic_monitor_ask(struct rdmanic_monitor *monitor, uint32_t subjects, rdmanic_row_fn *report,
			void *arg);

/**
 * Starts a packet capture, which lasts until the monitor is closed.
 *
 * The call waits up to 0.5 s for the lanes to start capturing. Frames that the monitor does not
 * read in time are dropped, and counted as `capture_missed`.
 *
 * @param monitor The monitor.
 * @retval 0 Success.
 * @retval -EBUSY A capture is already running on the device.
 * @retval <0 An error of rdmanic_lane_open(): the monitor occupies a lane slot.
 * @threads One at a time for each monitor.
 */
int rdmanic_monitor_capture(struct rdmanic_monitor *monitor);

/**
 * Receives one captured frame, inside rdmanic_monitor_frames().
 *
 * @param arg The application's argument.
 * @param realtime_ns The capture time, in CLOCK_REALTIME.
 * @param frame The Ethernet frame, valid only during the callback.
 * @param len The length of @p frame in bytes.
 */
typedef void rdmanic_frame_fn(void *arg, uint64_t realtime_ns, const uint8_t *frame, uint32_t len);

/**
 * Reads captured frames, like `pcap_dispatch()`.
 *
 * @param monitor The monitor.
 * @param timeout_ns The maximum time to wait if no frame is queued.
 * @param report Called for each frame.
 * @param arg Passed to @p report.
 * @retval >=0 The number of frames.
 * @retval -EINTR A signal interrupted the wait.
 * @retval -EINVAL rdmanic_monitor_capture() has not been called.
 * @threads One at a time for each monitor.
 */
int rdmanic_monitor_frames(struct rdmanic_monitor *monitor, uint64_t timeout_ns,
			   rdmanic_frame_fn *report, void *arg);

#ifdef __cplusplus
}
#endif

#endif
