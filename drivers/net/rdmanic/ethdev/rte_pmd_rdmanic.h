/* SPDX-License-Identifier: BSD-3-Clause */
/**
 * @file
 * The net_rdmanic ethdev driver: `--vdev net_rdmanic0,pci=0000:00:03.0,ip=192.0.2.1/24`.
 */
#ifndef RTE_PMD_RDMANIC_H
#define RTE_PMD_RDMANIC_H

#include <rdmanic.h>

#ifdef __cplusplus
extern "C" {
#endif

/**
 * Gets the RDMA device of a net_rdmanic port. Open lanes on it as on any other device.
 *
 * After this call, the port's MTU cannot be raised above the device's.
 *
 * @param port_id The ethdev port.
 * @return The device, or NULL if @p port_id is invalid or belongs to another driver. The port owns
 *   the device: do not close it, and stop using it before `rte_eth_dev_close()`.
 * @threads Any, but not concurrently with a control function on the same port.
 */
struct rdmanic_dev *rte_pmd_rdmanic_dev(uint16_t port_id);

#ifdef __cplusplus
}
#endif

#endif
