/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A port is a device's network attachment. Its driver is registered under the first word of a SPEC.
 *
 * An Ethernet port carries whole frames without the FCS, and is independent of RDMA. A packet port
 * carries RoCE packets, from the BTH to the last pad byte, and handles IP, UDP and the ICRC. RoCE
 * lanes use only packet ports: lib/inet builds one on an Ethernet port. A packed datagram
 * (extension.h) is carried as a packet, but has its own CRC where the ICRC would be.
 *
 * Any thread may call port_ops, but the calls must be serialized. A queue belongs to one thread.
 */
#pragma once

#include "counters.h"
#include "ipaddr.h"
#include "spec.h"
#include "transport_config.h"

constexpr uint16_t PORT_BURST = 64; /* the maximum frame count of one call */
constexpr uint16_t PATH_MTU_MIN = 256;
constexpr uint16_t PORT_ADDRESSES = 16;
constexpr uint16_t PORT_NAME_BYTES = 96;
constexpr uint16_t ROUTE_CACHE_BYTES = 88;
/* The payload limit of one UDP GSO message: an IP packet's, less the IPv6 and UDP headers. */
constexpr uint32_t GSO_MESSAGE_BYTES_MAX = UINT16_MAX - 40 - 8;

/* Indexes in port.addresses. */
enum gid_index : uint8_t {
	GID_LINK_LOCAL,
	GID_IPV4,
	GID_OTHERS,
};

enum port_kind : uint8_t {
	PORT_ABSENT,
	PORT_ETHERNET,
	PORT_PACKET,
	PORT_STREAM,
};

/* A transmit flow, with the headers that the port has precomputed for it. */
struct route {
	struct flow flow;
	uint64_t epoch; /* `cache` is valid while this equals route_epoch; initially 0 */
	alignas(8) uint8_t cache[ROUTE_CACHE_BYTES];
};

enum route_status : uint8_t {
	ROUTE_READY,
	ROUTE_PENDING, /* address resolution is in progress: retry */
	ROUTE_UNREACHABLE,
};

struct frame {
	uint8_t *data;
	uint32_t len;
	union {				   /* packet ports only */
		const struct flow *flow;   /* received */
		const struct route *route; /* to send */
	};
};

struct port_queue;

struct port_queue_ops {
	/*
	 * The frames and their flows are valid until the next call. Invalid frames are counted and
	 * dropped.
	 */
	uint16_t (*receive)(struct port_queue *queue, struct frame *frames, uint16_t n,
			    uint64_t now_ns);

	/*
	 * Points `data` of up to `n` frames at free Tx buffers that fit the port's MTU. It returns
	 * the same buffers until the next transmit(), so unused ones need no release.
	 */
	uint16_t (*reserve)(struct port_queue *queue, struct frame *frames, uint16_t n);

	/*
	 * Sends the first `n` reserved frames with one doorbell. The caller has set `len` and
	 * `route`.
	 */
	void (*transmit)(struct port_queue *queue, const struct frame *frames, uint16_t n);

	/*
	 * For Ethernet ports that set `has_backlog`: retries the queued frames. Call it from the Tx
	 * thread.
	 */
	void (*flush)(struct port_queue *queue);

	/* Packet ports, optional. Ends a poll, and the use of received and reserved buffers. */
	void (*release)(struct port_queue *queue);

	/*
	 * Clears a pending wake-up and makes `fd` readable at the next frame. Returns the sleep
	 * timeout in ns: 0 if frames are pending, TIMEOUT_INFINITE if `fd` signals every frame, or
	 * a poll interval if there is no `fd`.
	 */
	uint64_t (*arm)(struct port_queue *queue, uint64_t now_ns);

	/* Packet ports. Fills route->cache, and sets route->epoch if the result is ROUTE_READY. */
	enum route_status (*resolve)(struct port_queue *queue, struct route *route,
				     uint64_t now_ns);

	/* Packet ports. Joins or leaves a multicast group. Memberships are reference-counted. */
	int (*join)(struct port_queue *queue, const struct in6_addr *group, bool member);

	void (*close)(struct port_queue *queue);
};

struct port_queue {
	const struct port_queue_ops *ops;
	int fd;		      /* or -1 */
	uint64_t route_epoch; /* never 0; a change invalidates every route's cache */
	/*
	 * reserve() sets only frames[0].data; each later frame starts after the previous one's
	 * ICRC.
	 */
	bool has_contiguous_tx;
	uint32_t rx_buffer_bytes; /* the packet bytes that can wait for receive(); 0 if unknown */
	bool is_rx_busy;  /* set by a socket's receive() if it read so much that more is likely */
	bool has_backlog; /* transmit() has queued frames because the Tx ring was full */
};

struct port_queue_config {
	uint8_t slot; /* the top byte of the lane's QPNs, for steering */
	struct counters *counters;
	struct shm_lane *shm; /* packet ports only */
};

struct port_state {
	alignas(uint64_t) bool up; /* aligns the struct for atomic access */
	uint32_t speed_mbps;	   /* 0 if unknown */
};

typedef void port_text_fn(void *arg, const char *name, const char *text);
typedef void port_number_fn(void *arg, const char *name, uint64_t value);

struct port;
struct worker;
struct clock_source;
struct ifaddrs;

/* Optional operations may be null. An int result is 0, or a negative errno from set_error(). */
struct port_ops {
	/* An Ethernet port has `queue_count` queues. A packet port has no limit. */
	int (*queue_open)(struct port *port, const struct port_queue_config *config,
			  struct port_queue **queue);

	/* Optional; without it the link is always up. Called about every 100 ms. */
	void (*get_state)(struct port *port, struct port_state *state);

	/*
	 * Ethernet ports, optional. They always accept their own MAC, broadcast and all multicast.
	 */
	int (*set_promiscuous)(struct port *port, bool on);

	/*
	 * Optional. Reports totals since the port was opened. The names must be string constants.
	 */
	void (*get_statistics)(struct port *port, port_number_fn *report, void *arg);

	/* Optional. Calls `report` for each row of the driver's tables. */
	void (*dump_tables)(const struct port *port, port_text_fn *report, void *arg);

	/*
	 * Optional. Stops using the underlying driver, while no queue operation is in progress. The
	 * link is then down until close().
	 */
	void (*detach)(struct port *port);

	/* All queues must be closed first. */
	void (*close)(struct port *port);
};

struct port {
	const struct port_ops *ops;
	enum port_kind kind;
	/*
	 * Canonical, as in "pci=0000:00:03.0". One user's lanes with the same name form one device.
	 */
	char name[PORT_NAME_BYTES];
	char generation[32];
	char netdev[16];
	uint8_t mac[6];
	uint32_t mtu;		    /* the IP MTU; buffers also fit the Ethernet and VLAN headers */
	uint32_t max_mtu;	    /* the largest valid mtu=, or 0 if unknown */
	uint32_t disabled_features; /* enum peer_feature: all of them with extensions=off */
	uint16_t queue_count;
	bool copies_multicast;	   /* each member queue receives its own copy of a packet */
	bool captures_frames;	   /* a packet port that calls capture_frames() itself */
	bool operations_can_block; /* get_state() and get_statistics() can block */
	bool shares_address;	   /* several processes can bind its address */
	struct worker *worker;	   /* of an open device, if `operations_can_block` */
	/*
	 * Local addresses by GID index: link-local, IPv4, others. An absent one is all zeros. An
	 * Ethernet port has none.
	 */
	struct ip_prefix addresses[PORT_ADDRESSES];
	uint8_t address_count;
	/*
	 * For a port whose addresses belong to the kernel, which also sets `operations_can_block`.
	 * The worker calls it with the host's addresses whenever they change.
	 */
	void (*update_addresses)(struct port *port, const struct ifaddrs *entries);
	/* Both are atomic. The worker writes an entry of `addresses` only while its bit is set. */
	uint32_t absent_addresses; /* BIT(index) */
	uint32_t address_change_count;
	/* The time base of the port's lanes (see clock_source.h), or null for CLOCK_MONOTONIC. */
	const struct clock_source *clock;
};

struct port_driver {
	const char *kind;
	const char *usage;	    /* for error messages: "pci=0000:00:03.0,ip=ADDR/LEN" */
	const char *const *options; /* driver-specific SPEC keys; null-terminated */
	bool ethernet;		    /* it also accepts ip=, gw= and vlan= */

	/* `mtu` is the value of mtu=, or 0 for the port's default. */
	int (*open)(const struct spec *spec, uint32_t mtu, struct port **port);

	/* Optional. Reports a SPEC and a description for each available device. */
	void (*list)(port_text_fn *report, void *arg);

	/* Optional. Called before a port of any driver is opened. */
	void (*on_any_open)(void);

	struct port_driver *next;
};

void port_register_driver(struct port_driver *driver);

#define PORT_REGISTER_DRIVER(driver)                                                               \
	RTE_INIT(register_##driver)                                                                \
	{                                                                                          \
		port_register_driver(&(driver));                                                   \
	}

bool port_is_known_kind(const char *kind);

/* Validates the kind, the option keys and mtu= without opening the port. */
int port_check_spec(const struct spec *spec);
[[nodiscard]] int port_open(const struct spec *spec, struct port **port);

void port_list_devices(port_text_fn *report, void *arg);

/* Whether the kernel lacks port.addresses[index] at present. */
static inline bool port_is_address_absent(const struct port *port, unsigned int index)
{
	return load_acquire(&port->absent_addresses) & BIT(index);
}

/* For port.update_addresses(). Lanes report a change as RDMANIC_EVENT_GID_CHANGE. */
static inline void port_set_address_absent(struct port *port, unsigned int index, bool is_absent)
{
	if (port_is_address_absent(port, index) == is_absent)
		return;
	store_release(&port->absent_addresses, port->absent_addresses ^ (uint32_t)BIT(index));
	store_release(&port->address_change_count, port->address_change_count + 1);
}

/* Whether `ip` is a local address of the device. */
bool port_owns_address(const struct port *port, const struct in6_addr *ip);

/* Whether `ip` is in the subnet of one of port.addresses. */
bool port_is_on_subnet(const struct port *port, const struct in6_addr *ip);

/* The fe80::/64 address with the modified EUI-64 interface identifier of `mac`. */
struct ip_prefix port_make_link_local_address(const uint8_t mac[6]);

/* Returns the index in port.addresses of the source address for `dst`, or -ENETUNREACH. */
[[nodiscard]] int port_select_source_index(const struct port *port, const struct in6_addr *dst);

/* The largest RoCE path MTU that fits port.mtu with IPv4 or IPv6 headers. */
uint32_t port_get_path_mtu(const struct port *port);
