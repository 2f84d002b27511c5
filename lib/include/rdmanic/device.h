/* SPDX-License-Identifier: BSD-3-Clause */
/**
 * @file
 * Opening a device from a SPEC, and querying its attributes, addresses and counters.
 */
#ifndef RDMANIC_DEVICE_H
#define RDMANIC_DEVICE_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/socket.h>

#include <rdmanic/reserved.h>

#ifdef __cplusplus
extern "C" {
#endif

/**
 * @struct rdmanic_dev
 * An open device, which has one port. Opaque; like `struct ibv_context`.
 */
struct rdmanic_dev;

/**
 * Describes the calling thread's most recent failed control call.
 *
 * @return A thread-local string that the library owns, valid until the thread's next failure.
 * @threads Any.
 */
const char *rdmanic_error(void);

/**
 * Gets the library's version.
 *
 * @return A static string of the form "MAJOR.MINOR.PATCH".
 * @threads Any.
 */
const char *rdmanic_version(void);

/**
 * Opens a device.
 *
 * @param spec The device specification, such as "udp=192.0.2.1,mtu=9000". It may begin with a
 *   name from rdmanic_link_add(). NULL or empty selects the first of the SPECs in $RDMANIC_DEV,
 *   which are separated by ';', or "local" if it has none.
 * @param[out] dev The device. Release it with rdmanic_dev_close().
 * @retval 0 Success.
 * @retval -EINVAL @p spec is malformed, or has an unknown port type, option or capability.
 * @retval -ERANGE A numeric option is out of range.
 * @retval -E2BIG @p spec has too many options.
 * @retval -ENOMEM Out of memory.
 * @retval <0 The errno from opening the socket, NIC, DPDK port or shared memory.
 * @threads Any.
 * @verbs `ibv_open_device()`
 */
int rdmanic_dev_open(const char *spec, struct rdmanic_dev **dev);

/**
 * Closes a device and its lanes, and frees every object created on it.
 *
 * @param dev The device, or NULL for no effect.
 * @threads Any, provided that no other thread is using the device or any of its objects.
 * @verbs `ibv_close_device()`
 */
void rdmanic_dev_close(struct rdmanic_dev *dev);

/** A device's limits, like the `max_*` fields of `struct ibv_device_attr`. */
struct rdmanic_limits {
	uint32_t lanes;		   /**< Lanes on the device, over all processes. */
	uint32_t qps;		   /**< QPs on one lane. */
	uint32_t queue_depth;	   /**< Work requests in a send or receive queue. */
	uint32_t cq_depth;	   /**< Completions in a CQ. */
	uint32_t sge;		   /**< Scatter/gather entries in a work request. */
	uint32_t inline_bytes;	   /**< Inline data in a work request. */
	uint32_t message_bytes;	   /**< Length of a message. */
	uint32_t keys;		   /**< Memory regions and memory windows together. */
	uint32_t read_depth;	   /**< Outstanding READs and atomics per QP and direction. */
	uint32_t multicast_groups; /**< Multicast groups on one lane. */
	uint32_t connect_data;	   /**< Bytes of private data in rdmanic_connect(). */
	uint32_t accept_data;	   /**< Bytes of private data in rdmanic_accept(). */
	uint32_t reject_data;	   /**< Bytes of private data in rdmanic_reject(). */
	RDMANIC_RESERVED_64;
};

/** A device's constant attributes, like `struct ibv_device_attr`. */
struct rdmanic_dev_info {
	/** The first element of the SPEC in canonical form, such as "pci=0000:00:03.0". */
	const char *name;
	/** The port type, such as "local" or "pci". */
	const char *link;
	/** The transport's name, for display. Applications test the `rdmanic_cap_*()` functions. */
	const char *transport;
	/** The NIC model or DPDK driver, or "". */
	const char *generation;
	/** The underlying kernel interface, or "". */
	const char *netdev;
	/** The node GUID in host byte order: the EUI-64 form of #mac. */
	uint64_t guid;
	/** The Ethernet address. */
	uint8_t mac[6];
	/** The resource limits. */
	struct rdmanic_limits limits;
};

/**
 * Gets a device's attributes.
 *
 * @param dev The device.
 * @return The attributes, owned by @p dev and valid until it is closed.
 * @threads Any.
 * @verbs `ibv_query_device()`
 */
const struct rdmanic_dev_info *rdmanic_dev_info(const struct rdmanic_dev *dev);

/** The state of a device's port, like `struct ibv_port_attr`. */
struct rdmanic_port_info {
	/** Whether the link is up (`IBV_PORT_ACTIVE`). */
	bool up;
	/** The link speed in Mbit/s, or 0 if it is unknown. */
	uint32_t speed_mbps;
	/** The maximum length of an IP packet, in bytes. */
	uint32_t mtu;
	/** The maximum payload of one packet, in bytes: a power of two from 256 to 4096. */
	uint32_t path_mtu;
	/** InfiniBand's CapabilityMask in the low 32 bits, and CapabilityMask2 in the high 32. */
	uint64_t capabilities;
	RDMANIC_RESERVED_32;
};

/**
 * Gets the state of a device's port, without blocking.
 *
 * On `udp=`, `tcp=` and `port=` devices the state is sampled every 100 ms.
 *
 * @param dev The device.
 * @param[out] info The state.
 * @threads Any.
 * @verbs `ibv_query_port()`
 */
void rdmanic_port_query(struct rdmanic_dev *dev, struct rdmanic_port_info *info);

/**
 * Selects the device's source address for a destination.
 *
 * @param dev The device.
 * @param dst The destination, or NULL for the primary address: the IPv4 address if there is one,
 *   else a routable IPv6 address, else the link-local address.
 * @param[out] src The source address, with port 0.
 * @retval 0 Success.
 * @retval -ENETUNREACH No address of @p dev can reach @p dst.
 * @retval -EAFNOSUPPORT @p dst is neither IPv4 nor IPv6.
 * @threads Any.
 * @verbs The source address selection of `rdma_resolve_addr()`
 */
int rdmanic_dev_source(const struct rdmanic_dev *dev, const struct sockaddr *dst,
		       struct sockaddr_storage *src);

/**
 * Selects the device that has an address, or else has the best route to it.
 *
 * The order of preference is: a network device with that address; `local`, for an address of this
 * host; the longest prefix that contains it; the device with the source address of the kernel's
 * route; a device with any route. Among equals, the first wins.
 *
 * @param devs The devices.
 * @param count The number of entries in @p devs.
 * @param addr An IPv4 or IPv6 address.
 * @return An index into @p devs; 0 if no device can reach @p addr.
 * @threads Any.
 * @verbs The device selection of `rdma_bind_addr()` and `rdma_resolve_addr()`
 */
uint32_t rdmanic_dev_select(const struct rdmanic_dev *const *devs, uint32_t count,
			    const struct sockaddr *addr);

/**
 * Counts the lanes that all processes have open on a device.
 *
 * @param dev The device.
 * @return The count, at most rdmanic_limits::lanes. It may include lanes of a killed process.
 * @threads Any.
 */
uint32_t rdmanic_dev_lane_count(const struct rdmanic_dev *dev);

/**
 * Parses an IP address or resolves a host name, with an optional port. Resolution can block.
 *
 * @param text "192.0.2.1", "192.0.2.1:7471", "2001:db8::1", "[2001:db8::1]:7471" or a host name.
 * @param default_port The port if @p text has none, in host byte order.
 * @param[out] addr The socket address.
 * @retval 0 Success.
 * @retval -EINVAL @p text is malformed, or the host name does not resolve.
 * @retval -ERANGE The port is out of range.
 * @threads Any.
 * @verbs `rdma_getaddrinfo()`
 */
int rdmanic_addr_parse(const char *text, uint16_t default_port, struct sockaddr_storage *addr);

/**
 * Receives one named string. It runs on the calling thread, before the enumerating call returns.
 *
 * @param arg The application's argument.
 * @param name The name, valid only during the callback.
 * @param text The string, valid only during the callback.
 */
typedef void rdmanic_text_fn(void *arg, const char *name, const char *text);

/**
 * Receives one named number. It runs on the calling thread, before the enumerating call returns.
 *
 * @param arg The application's argument.
 * @param name The name, valid only during the callback.
 * @param value The number.
 */
typedef void rdmanic_number_fn(void *arg, const char *name, uint64_t value);

/**
 * Enumerates the devices of this host without opening them.
 *
 * @param report Called with the SPEC and a description of each device.
 * @param arg Passed to @p report.
 * @threads Any.
 * @verbs `ibv_get_device_list()`
 */
void rdmanic_dev_list(rdmanic_text_fn *report, void *arg);

/**
 * Enumerates the NIC driver's mask, shift and register tables, if the device has any.
 *
 * @param dev The device.
 * @param report Called for each row.
 * @param arg Passed to @p report.
 * @threads Any.
 */
void rdmanic_dev_tables(const struct rdmanic_dev *dev, rdmanic_text_fn *report, void *arg);

/**
 * Enumerates a device's counters, and then the statistics of its port.
 *
 * Each counter is summed over all lanes of all processes since the first one opened the device.
 *
 * @param dev The device.
 * @param report Called for each value. It must not call functions on @p dev, whose lock is held
 *   while the port's statistics are reported.
 * @param arg Passed to @p report.
 * @threads Any.
 * @verbs The `hw_counters` directory in sysfs
 */
void rdmanic_dev_counters(struct rdmanic_dev *dev, rdmanic_number_fn *report, void *arg);

#ifdef __cplusplus
}
#endif

#endif
