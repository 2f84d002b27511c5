/* SPDX-License-Identifier: BSD-3-Clause */
/**
 * @file
 * The transport-independent part of the burst API.
 */

/**
 * @mainpage
 *
 * | Header | Contents |
 * |---|---|
 * | rdmanic.h | Devices, capabilities, lanes, memory, queues, work requests, connections |
 * | rdmanic_roce.h | GIDs, manually connected QPs, datagrams, multicast |
 * | rdmanic_dpdk.h | RDMA on a DPDK port that the application configured |
 * | rdmanic_monitor.h | Devices that other processes have open, and named devices |
 * | rdmanic_nvmet.h | The NVMe over Fabrics target |
 * | rte_pmd_rdmanic.h | The net_rdmanic ethdev driver |
 *
 * @par Threads
 * A device, its protection domains (PDs) and its memory regions (MRs) may be used from any thread.
 * A lane and every object created on it belong to one thread at a time, called the lane's thread.
 * The application may move a lane to another thread if it synchronizes the transfer.
 *
 * @par Errors
 * Control functions return 0 or a negative errno, and rdmanic_error() then describes the cause.
 *
 * @par Ownership
 * Unless its description says otherwise, a pointer parameter must not be NULL, and a structure or
 * string that it points to is not accessed after the function returns.
 *
 * @par Progress
 * Packets are received only inside rdmanic_lane_poll(), and work requests are transmitted only
 * inside it and rdmanic_lane_flush(). The library's own threads never poll a lane.
 *
 * @par Compatibility
 * reserved.h describes how structures gain fields.
 */
#ifndef RDMANIC_H
#define RDMANIC_H

#include <rdmanic/caps.h>
#include <rdmanic/cm.h>
#include <rdmanic/device.h>
#include <rdmanic/lane.h>
#include <rdmanic/memory.h>
#include <rdmanic/queue.h>
#include <rdmanic/trace.h>
#include <rdmanic/work.h>

#endif
