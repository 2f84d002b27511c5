/* SPDX-License-Identifier: BSD-3-Clause */
/**
 * @file
 * For DPDK applications: RDMA on an ethdev port of theirs, alongside their other traffic.
 */
#ifndef RDMANIC_DPDK_H
#define RDMANIC_DPDK_H

#include <sys/uio.h>

#include <rdmanic.h>

#ifdef __cplusplus
extern "C" {
#endif

struct rte_mempool;

/**
 * Opens a device on a port that the application has configured and started.
 *
 * The port may have up to 64 queues in each direction, and must not strip VLAN tags. For IPv6 or
 * multicast, enable all-multicast mode. Until the device is closed, its lanes use every queue and
 * the application must use none. Closing the device leaves the port running.
 *
 * @param port_id The ethdev port.
 * @param pool The pool of transmit mbufs. It must outlive the device.
 * @param options The options of a SPEC, such as "ip=192.0.2.1/24,gw=192.0.2.254", or NULL.
 * @param[out] dev The device. Release it with rdmanic_dev_close().
 * @retval 0 Success.
 * @retval -EINVAL @p pool is NULL.
 * @retval -E2BIG @p options is too long.
 * @retval <0 An error of rdmanic_dev_open().
 * @threads Any.
 */
int rdmanic_dev_open_port(uint16_t port_id, const struct rte_mempool *pool, const char *options,
			  struct rdmanic_dev **dev);

/**
 * Receives a non-RDMA frame. It runs inside rdmanic_lane_poll(), possibly on several lanes at once.
 *
 * @param arg The application's argument.
 * @param frame The Ethernet frame, valid only during the callback.
 * @param length The length of @p frame in bytes.
 */
typedef void rdmanic_other_frame_fn(void *arg, const uint8_t *frame, uint32_t length);

/**
 * Sets the callback for every received Ethernet frame other than RoCE packets and ICMP echo
 * requests for the device's addresses.
 *
 * @param dev A `port=` or `pci=` device.
 * @param receive The callback, or NULL to drop those frames, which is the default.
 * @param arg Passed to @p receive.
 * @retval 0 Success.
 * @retval -ENOTSUP @p dev has another port type.
 * @threads Any, while no lane of @p dev is being polled.
 */
int rdmanic_dev_receive_frames(struct rdmanic_dev *dev, rdmanic_other_frame_fn *receive, void *arg);

/**
 * Transmits an Ethernet frame.
 *
 * @param dev A `port=` or `pci=` device.
 * @param frame The frame, from its Ethernet header; copied before the call returns.
 * @param length The length of @p frame: from 14 bytes to the MTU plus 18.
 * @retval 0 Success.
 * @retval -EAGAIN The port is busy, or no lane has been opened yet. rdmanic_error() is not set.
 * @retval -EMSGSIZE @p length is out of range.
 * @retval -ENOTSUP @p dev has another port type.
 * @threads Any.
 */
int rdmanic_dev_send_frame(struct rdmanic_dev *dev, const void *frame, uint32_t length);

/**
 * Transmits a burst of Ethernet frames, like `rte_eth_tx_burst()`.
 *
 * @param dev A `port=` or `pci=` device.
 * @param frames One entry per frame; the data is copied before the call returns.
 * @param n The number of entries in @p frames.
 * @return The number transmitted. It stops at the first frame for which rdmanic_dev_send_frame()
 *   would fail.
 * @threads Any.
 */
uint16_t rdmanic_dev_send_frames(struct rdmanic_dev *dev, const struct iovec *frames, uint16_t n);

/**
 * Sets promiscuous mode, like `rte_eth_promiscuous_enable()` and `rte_eth_promiscuous_disable()`.
 *
 * @param dev The device.
 * @param on Whether the callback of rdmanic_dev_receive_frames() also gets frames for other hosts.
 * @retval 0 Success.
 * @retval -ENOTSUP The port has no promiscuous mode.
 * @retval <0 The driver's errno.
 * @threads Any.
 */
int rdmanic_dev_set_promiscuous(struct rdmanic_dev *dev, bool on);

/**
 * Makes a `port=` device stop using DPDK, so that `rte_eal_cleanup()` may be called while the
 * device is open. Its link stays down, and its objects stay valid. Other port types are not
 * affected.
 *
 * @param dev The device.
 * @threads Any, while no call on a lane of @p dev or on its objects is in progress, and no frame is
 *   being sent.
 */
void rdmanic_dev_detach_port(struct rdmanic_dev *dev);

/**
 * Gets the maximum MTU of a device, like `rte_eth_dev_info.max_mtu`.
 *
 * @param dev The device.
 * @return The largest `mtu=` that a `port=` or `pci=` device is known to accept; 0 for other types.
 * @threads Any.
 */
uint32_t rdmanic_dev_max_mtu(const struct rdmanic_dev *dev);

#ifdef __cplusplus
}
#endif

#endif
