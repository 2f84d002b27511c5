/* SPDX-License-Identifier: BSD-3-Clause */
/**
 * @file
 * Device capabilities.
 *
 * There are two separate sets, verbs and driver, and both are fixed when the device is opened.
 * `caps=-NAME` in the SPEC clears a capability. Test the capability that the application depends
 * on, never the transport's name.
 */
#ifndef RDMANIC_CAPS_H
#define RDMANIC_CAPS_H

#include <stdbool.h>
#include <stdint.h>

#include <rdmanic/device.h>
#include <rdmanic/work.h>

#ifdef __cplusplus
extern "C" {
#endif

/**
 * Lists the verbs capabilities. The bit numbers are those of `device_cap_flags_ex` in
 * `ibv_query_device_ex()`.
 *
 * @param X A macro that is expanded as `X(ID, name, bit, meaning)` for each capability.
 */
#define RDMANIC_VERBS_CAPS(X)                                                                      \
	X(CURRENT_QP_STATE, "curr_qp_state_mod", 7,                                                \
	  "a modify request may name the state it expects")                                        \
	X(PORT_ACTIVE_EVENT, "port_active_event", 10, "an event says that the port came up")       \
	X(SYS_IMAGE_GUID, "sys_image_guid", 11, "the system image GUID is valid")                  \
	X(RC_RNR_NAK, "rc_rnr_nak_gen", 12, "a SEND that finds no receive is tried again")         \
	X(MEM_WINDOW, "mem_window", 17, "memory windows of type 1")                                \
	X(MEM_EXTENSIONS, "mem_mgt_extensions", 21,                                                \
	  "fast registration, and local and remote invalidation")                                  \
	X(MEM_WINDOW_2B, "mem_window_type_2b", 24, "memory windows of type 2, tied to a QP and PD")

/**
 * Lists the driver capabilities, which concern applications that embed the library.
 *
 * @param X A macro that is expanded as `X(ID, name, bit, meaning)` for each capability.
 */
#define RDMANIC_DRIVER_CAPS(X)                                                                     \
	X(ATOMICS, "atomics", 0, "compare-and-swap, fetch-and-add and atomic write")               \
	X(IMMEDIATES, "immediates", 1, "SEND and WRITE may carry 32 bits of immediate data")       \
	X(UNRELIABLE, "unreliable", 2, "UC and UD queue pairs")                                    \
	X(MULTICAST, "multicast", 3, "UD multicast groups")                                        \
	X(SHARED_MEMORY, "shared_memory", 4,                                                       \
	  "library-allocated memory is copied once between lanes")                                 \
	X(LOCAL_DMA_LKEY, "local_dma_lkey", 5,                                                     \
	  "one local key for all memory, with no registration")                                    \
	X(SG_GAPS, "sg_gaps", 6, "a fast region may be any list of unaligned fragments")           \
	X(FAULT_GUARD, "fault_guard", 7,                                                           \
	  "a fault in registered memory fails the request, not the process")                       \
	X(ODP, "odp", 8, "regions paged on demand, up to the whole address space")                 \
	X(INTEGRITY, "integrity", 9,                                                               \
	  "T10 protection information is inserted, verified and stripped")                         \
	X(UD_TSO, "ud_tso", 10, "one UD request leaves as many TCP segments")                      \
	X(BLOCK_MULTICAST_LOOPBACK, "block_multicast_loopback", 11,                                \
	  "a UD QP can be kept from receiving its own multicast")                                  \
	X(UNMAP_MONITOR, "unmap_monitor", 12,                                                      \
	  "a key never reaches pages that replace those that were registered")                     \
	X(USER_DELETE, "user_delete", 63,                                                          \
	  "`rdmanic link delete` may remove the device while it is in use")

/**
 * Defines one enumerator of ::rdmanic_verbs_cap.
 *
 * @param id The suffix of the enumerator.
 * @param name The capability's name in a SPEC.
 * @param bit The bit number.
 * @param meaning A description.
 */
#define RDMANIC_VERBS_CAP_ENUM(id, name, bit, meaning) RDMANIC_VERBS_CAP_##id = (bit),

/**
 * Defines one enumerator of ::rdmanic_driver_cap.
 *
 * @param id The suffix of the enumerator.
 * @param name The capability's name in a SPEC.
 * @param bit The bit number.
 * @param meaning A description.
 */
#define RDMANIC_DRIVER_CAP_ENUM(id, name, bit, meaning) RDMANIC_DRIVER_CAP_##id = (bit),

/** Bit numbers in rdmanic_verbs_caps::bits. */
enum rdmanic_verbs_cap {
	RDMANIC_VERBS_CAPS(RDMANIC_VERBS_CAP_ENUM)
};

/**
 * @var RDMANIC_VERBS_CAP_CURRENT_QP_STATE
 * A modify request may state the expected QP state. `IBV_DEVICE_CURR_QP_STATE_MOD`.
 * @var RDMANIC_VERBS_CAP_PORT_ACTIVE_EVENT
 * #RDMANIC_EVENT_PORT_UP is reported. `IBV_DEVICE_PORT_ACTIVE_EVENT`.
 * @var RDMANIC_VERBS_CAP_SYS_IMAGE_GUID
 * The system image GUID is valid. `IBV_DEVICE_SYS_IMAGE_GUID`.
 * @var RDMANIC_VERBS_CAP_RC_RNR_NAK
 * A SEND that finds no receive is retried. `IBV_DEVICE_RC_RNR_NAK_GEN`.
 * @var RDMANIC_VERBS_CAP_MEM_WINDOW
 * Type 1 memory windows. `IBV_DEVICE_MEM_WINDOW`.
 * @var RDMANIC_VERBS_CAP_MEM_EXTENSIONS
 * Fast registration, and local and remote invalidation. `IBV_DEVICE_MEM_MGT_EXTENSIONS`.
 * @var RDMANIC_VERBS_CAP_MEM_WINDOW_2B
 * Type 2 memory windows, bound to a QP and a PD. `IBV_DEVICE_MEM_WINDOW_TYPE_2B`.
 */

/** Bit numbers in rdmanic_driver_caps::bits. */
enum rdmanic_driver_cap {
	RDMANIC_DRIVER_CAPS(RDMANIC_DRIVER_CAP_ENUM)
};

/**
 * @var RDMANIC_DRIVER_CAP_ATOMICS
 * See rdmanic_cap_atomics().
 * @var RDMANIC_DRIVER_CAP_IMMEDIATES
 * See rdmanic_cap_immediates().
 * @var RDMANIC_DRIVER_CAP_UNRELIABLE
 * See rdmanic_cap_unreliable().
 * @var RDMANIC_DRIVER_CAP_MULTICAST
 * UD QPs can join multicast groups.
 * @var RDMANIC_DRIVER_CAP_SHARED_MEMORY
 * Memory from rdmanic_mem_alloc() is copied once between lanes.
 * @var RDMANIC_DRIVER_CAP_LOCAL_DMA_LKEY
 * See rdmanic_pd_dma_lkey().
 * @var RDMANIC_DRIVER_CAP_SG_GAPS
 * rdmanic_mr_map() accepts any list of unaligned fragments.
 * @var RDMANIC_DRIVER_CAP_FAULT_GUARD
 * A fault in registered memory fails the work request, not the process.
 * @var RDMANIC_DRIVER_CAP_ODP
 * On-demand paging, for MRs up to the whole address space.
 * @var RDMANIC_DRIVER_CAP_INTEGRITY
 * T10 protection information is inserted, verified and stripped.
 * @var RDMANIC_DRIVER_CAP_UD_TSO
 * See #RDMANIC_OP_TSO.
 * @var RDMANIC_DRIVER_CAP_BLOCK_MULTICAST_LOOPBACK
 * See rdmanic_qp_config::block_multicast_loopback.
 * @var RDMANIC_DRIVER_CAP_UNMAP_MONITOR
 * A key never accesses pages that are mapped in place of those that were registered.
 * @var RDMANIC_DRIVER_CAP_USER_DELETE
 * rdmanic_link_delete() may remove the device while it is in use.
 */

/** A set of verbs capabilities. */
struct rdmanic_verbs_caps {
	uint64_t bits; /**< One bit for each ::rdmanic_verbs_cap. */
};

/** A set of driver capabilities. */
struct rdmanic_driver_caps {
	uint64_t bits; /**< One bit for each ::rdmanic_driver_cap. */
};

/**
 * Gets the verbs capabilities of a device.
 *
 * @param dev The device.
 * @return The set.
 * @threads Any.
 * @verbs `ibv_device_attr_ex.device_cap_flags_ex`
 */
struct rdmanic_verbs_caps rdmanic_verbs_caps(const struct rdmanic_dev *dev);

/**
 * Gets the driver capabilities of a device.
 *
 * @param dev The device.
 * @return The set.
 * @threads Any.
 */
struct rdmanic_driver_caps rdmanic_driver_caps(const struct rdmanic_dev *dev);

/**
 * Tests a verbs capability.
 *
 * @param caps The set.
 * @param cap The capability.
 * @return Whether @p caps contains @p cap.
 * @threads Any.
 */
static inline bool rdmanic_verbs_has(struct rdmanic_verbs_caps caps, enum rdmanic_verbs_cap cap)
{
	return (caps.bits >> cap & 1) != 0;
}

/**
 * Tests a driver capability.
 *
 * @param caps The set.
 * @param cap The capability.
 * @return Whether @p caps contains @p cap.
 * @threads Any.
 */
static inline bool rdmanic_driver_has(struct rdmanic_driver_caps caps, enum rdmanic_driver_cap cap)
{
	return (caps.bits >> cap & 1) != 0;
}

/**
 * Gets the name of a verbs capability.
 *
 * @param bit The bit number.
 * @return A static string, or NULL if @p bit is not a capability.
 * @threads Any.
 */
const char *rdmanic_verbs_cap_name(unsigned int bit);

/**
 * Gets the name of a driver capability.
 *
 * @param bit The bit number.
 * @return A static string, or NULL if @p bit is not a capability.
 * @threads Any.
 */
const char *rdmanic_driver_cap_name(unsigned int bit);

/**
 * Finds the capability that an opcode needs and a device lacks.
 *
 * @param dev The device.
 * @param op The opcode.
 * @return The capability's name as a static string, or NULL if none is missing.
 * @threads Any.
 */
const char *rdmanic_op_lacks(const struct rdmanic_dev *dev, enum rdmanic_op op);

/**
 * Tests whether connections are made with IB CM messages.
 *
 * @param dev The device.
 * @return If true, QPs can also be connected manually, from QPNs and PSNs that were exchanged out
 *   of band, and a rejection carries an IB reason code.
 * @threads Any.
 * @verbs The kernel's `rdma_cap_ib_cm()`
 */
bool rdmanic_cap_ib_cm(const struct rdmanic_dev *dev);

/**
 * Tests whether a connection is a TCP stream (iWARP).
 *
 * @param dev The device.
 * @return If true, only rdmanic_connect() and rdmanic_accept() can connect QPs.
 * @threads Any.
 * @verbs The kernel's `rdma_cap_iw_cm()`
 */
bool rdmanic_cap_iw_cm(const struct rdmanic_dev *dev);

/**
 * Tests whether QP 1 exists and receives management datagrams.
 *
 * @param dev The device.
 * @return If true, a peer's IB connection manager can reach the device.
 * @threads Any.
 * @verbs The kernel's `rdma_cap_ib_mad()`
 */
bool rdmanic_cap_ib_mad(const struct rdmanic_dev *dev);

/**
 * Tests whether address handles hold an IP address (a GID) and never a LID.
 *
 * @param dev The device.
 * @return If true, each UD receive also begins with a 40-byte network header.
 * @threads Any.
 * @verbs The kernel's `rdma_cap_eth_ah()`
 */
bool rdmanic_cap_eth_ah(const struct rdmanic_dev *dev);

/**
 * Tests whether one READ may scatter into several buffers.
 *
 * @param dev The device.
 * @return If false, post one READ for each buffer.
 * @threads Any.
 * @verbs `ibv_device_attr.max_sge_rd` > 1
 */
bool rdmanic_cap_read_multi_sge(const struct rdmanic_dev *dev);

/**
 * Tests whether a SEND that finds no posted receive is retried until there is one.
 *
 * @param dev The device.
 * @return If false, such a SEND terminates the connection.
 * @threads Any.
 * @verbs `IBV_DEVICE_RC_RNR_NAK_GEN`
 */
bool rdmanic_cap_rnr_retry(const struct rdmanic_dev *dev);

/**
 * Tests whether compare-and-swap, fetch-and-add and atomic write are supported.
 *
 * @param dev The device.
 * @return If false, they complete in error. On iWARP they also do if the peer lacks them.
 * @threads Any.
 * @verbs `ibv_device_attr.atomic_cap`
 */
bool rdmanic_cap_atomics(const struct rdmanic_dev *dev);

/**
 * Tests whether SEND and WRITE may carry 32 bits of immediate data.
 *
 * @param dev The device.
 * @return If false, follow a WRITE with a SEND to notify the peer. On iWARP, immediate data also
 * needs the peer's support.
 * @threads Any.
 */
bool rdmanic_cap_immediates(const struct rdmanic_dev *dev);

/**
 * Tests whether UC and UD QPs are supported.
 *
 * @param dev The device.
 * @return If false, creating one fails with -EOPNOTSUPP.
 * @threads Any.
 */
bool rdmanic_cap_unreliable(const struct rdmanic_dev *dev);

#ifdef __cplusplus
}
#endif

#endif
