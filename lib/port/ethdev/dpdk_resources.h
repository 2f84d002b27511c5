/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Removes DPDK's descriptors and shared mappings from a child that is forked while a port is open,
 * if this library initialized EAL. EAL cannot be initialized twice, so a child that is forked while
 * no port is open keeps them, and can open a port.
 */
#pragma once

/*
 * Call these around the opening or closing of a port, from one thread at a time. Packet sockets,
 * device files and the like that appear in between are attributed to DPDK. `port_count_change` is
 * 1 after an open, -1 after a close, and 0 after a failed open.
 */
void dpdk_resources_begin_tracking(void);
void dpdk_resources_end_tracking(int port_count_change);

/* True in a child from which they were removed. It must not call DPDK. */
bool dpdk_resources_are_released(void);
