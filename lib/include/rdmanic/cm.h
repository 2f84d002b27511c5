/* SPDX-License-Identifier: BSD-3-Clause */
/**
 * @file
 * Connection management. The functions are asynchronous: events report their results.
 *
 * A function that finds a conn in the wrong state returns -EINVAL, unless the conn has failed; it
 * then returns the negated rdmanic_conn_info::error.
 */
#ifndef RDMANIC_CM_H
#define RDMANIC_CM_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/socket.h>

#include <rdmanic/queue.h>
#include <rdmanic/reserved.h>

#ifdef __cplusplus
extern "C" {
#endif

/**
 * @struct rdmanic_conn
 * A connection endpoint. As with a socket, it listens, connects, or is created by a listener, which
 * reports it in #RDMANIC_EVENT_CONNECT_REQUEST. Opaque; like `struct rdma_cm_id`.
 */
struct rdmanic_conn;

/** Port spaces. The values are those of `enum rdma_port_space`. */
enum rdmanic_port_space {
	/** Connections between RC QPs or between UC QPs. */
	RDMANIC_PS_TCP = 0x0106,
	/**
	 * Resolution of a UD QP (SIDR). The active side gets #RDMANIC_EVENT_ESTABLISHED, but no
	 * connection is made.
	 */
	RDMANIC_PS_UDP = 0x0111,
	/** Like #RDMANIC_PS_TCP, or after rdmanic_conn_set_datagram() like #RDMANIC_PS_UDP. */
	RDMANIC_PS_IB = 0x013f,
};

/**
 * Creates a conn.
 *
 * @param lane The lane.
 * @param space The port space.
 * @param context Reported in the conn's events.
 * @param[out] conn The conn. Release it with rdmanic_conn_destroy() or by closing @p lane.
 * @retval 0 Success.
 * @retval -EINVAL @p space is invalid.
 * @retval -EOPNOTSUPP @p space is #RDMANIC_PS_UDP, and the device lacks `unreliable`.
 * @retval -ENOMEM Out of memory.
 * @threads The lane's thread.
 * @verbs `rdma_create_id()`
 */
int rdmanic_conn_create(struct rdmanic_lane *lane, enum rdmanic_port_space space, void *context,
			struct rdmanic_conn **conn);

/**
 * Destroys a conn, after rejecting its request or disconnecting it if necessary.
 *
 * Destroying a listener also destroys the conns whose #RDMANIC_EVENT_CONNECT_REQUEST has not been
 * dequeued. The conn's QP is not destroyed.
 *
 * @param conn The conn.
 * @threads The lane's thread.
 * @verbs `rdma_destroy_id()`
 */
void rdmanic_conn_destroy(struct rdmanic_conn *conn);

/**
 * Replaces the context of a conn.
 *
 * @param conn The conn.
 * @param context Reported in the events that are dequeued after this call.
 * @threads The lane's thread.
 * @verbs `rdma_cm_id.context`
 */
void rdmanic_conn_set_context(struct rdmanic_conn *conn, void *context);

/**
 * Makes a conn of #RDMANIC_PS_IB resolve UD QPs, like one of #RDMANIC_PS_UDP.
 *
 * @param conn An idle conn.
 * @retval 0 Success.
 * @retval -EINVAL @p conn is not idle, or is in #RDMANIC_PS_TCP.
 * @retval -EOPNOTSUPP The device lacks `unreliable`.
 * @threads The lane's thread.
 * @verbs `rdma_create_ep()` with `IBV_QPT_UD`
 */
int rdmanic_conn_set_datagram(struct rdmanic_conn *conn);

/**
 * Continues a conn on another lane, so that it can connect or accept with a QP of that lane.
 *
 * The new conn has the context, the addresses and the pending request of @p conn, which ends
 * without an event. Destroy @p conn only after the new conn: it keeps the port bound, and discards
 * the peer's retransmissions of the request.
 *
 * @param conn An idle conn, or that of an #RDMANIC_EVENT_CONNECT_REQUEST.
 * @param lane A lane of the same device.
 * @param[out] successor The new conn. Release it with rdmanic_conn_destroy() or by closing @p lane.
 * @retval 0 Success.
 * @retval -EINVAL @p conn is neither idle nor has a pending request, or @p lane is of another
 *   device.
 * @retval -ENOMEM Out of memory.
 * @threads A thread that owns both lanes during the call.
 * @verbs None; `rdma_accept()` takes any QP
 */
int rdmanic_conn_transfer(struct rdmanic_conn *conn, struct rdmanic_lane *lane,
			  struct rdmanic_conn **successor);

/** Flags of rdmanic_bind(). */
enum rdmanic_bind_flag {
	/**
	 * Several lanes may listen on the port if all of them set this flag. Connection requests
	 * are distributed among them, as with `SO_REUSEPORT`.
	 */
	RDMANIC_BIND_SHARED = 1 << 0,
	/**
	 * The lane may listen on this port again shortly after it destroys a listener to which
	 * another host has connected. A request from that host then waits up to 0.5 s for the new
	 * listener. On iWARP the TCP port stays open for up to 5 s.
	 */
	RDMANIC_BIND_REOPENS = 1 << 1,
	/** The IPv6 wildcard address does not match IPv4, as with `RDMA_OPTION_ID_AFONLY`. */
	RDMANIC_BIND_OWN_FAMILY = 1 << 2,
	/**
	 * Several conns may bind the address and port if all of them set this flag and none
	 * listens, as with `RDMA_OPTION_ID_REUSEADDR`.
	 */
	RDMANIC_BIND_REUSEADDR = 1 << 3,
};

/**
 * Binds a conn to a local address and port.
 *
 * @param conn An idle, unbound conn.
 * @param addr An address of the device, or the wildcard address. Port 0 selects a free port, which
 *   rdmanic_conn_info() reports.
 * @param flags ::rdmanic_bind_flag bits.
 * @retval 0 Success.
 * @retval -EINVAL @p conn is bound or not idle, @p addr is NULL, or @p flags has an unknown bit.
 * @retval -EAFNOSUPPORT @p addr is neither IPv4 nor IPv6.
 * @retval -EADDRNOTAVAIL @p addr is not an address of the device, or no port is free.
 * @retval -EADDRINUSE The port is in use on that address.
 * @retval <0 On iWARP, the errno of the TCP socket call.
 * @threads The lane's thread.
 * @verbs `rdma_bind_addr()`
 */
int rdmanic_bind(struct rdmanic_conn *conn, const struct sockaddr *addr, uint32_t flags);

/**
 * Replaces the flags that a conn was bound with.
 *
 * @param conn An idle, bound conn.
 * @param flags ::rdmanic_bind_flag bits. #RDMANIC_BIND_SHARED must not change.
 * @retval 0 Success.
 * @retval -EINVAL @p conn is unbound or not idle, or @p flags is invalid.
 * @retval -EADDRINUSE With @p flags, the binding would conflict with another.
 * @threads The lane's thread.
 * @verbs `rdma_set_option()` after `rdma_bind_addr()`
 */
int rdmanic_conn_set_bind_flags(struct rdmanic_conn *conn, uint32_t flags);

/**
 * Listens for connection requests, or changes the backlog of a listener.
 *
 * @param conn The conn. If it is unbound, it is bound to a free port of the IPv4 wildcard address.
 * @param backlog The limit on requests that are neither accepted nor rejected; 0 means 1024.
 * @retval 0 Success.
 * @retval -EINVAL @p conn is neither idle nor listening.
 * @retval -EADDRNOTAVAIL @p conn is unbound, and no port is free.
 * @retval -EADDRINUSE Another conn shares the port through #RDMANIC_BIND_REUSEADDR.
 * @retval <0 On iWARP, the errno of the TCP socket call.
 * @threads The lane's thread.
 * @verbs `rdma_listen()`
 */
int rdmanic_listen(struct rdmanic_conn *conn, uint32_t backlog);

/** Connection parameters, like `struct rdma_conn_param`. See rdmanic_conn_param_init(). */
struct rdmanic_conn_param {
	/** Private data for the peer; copied before the call returns. */
	const void *data;
	/** The length of #data: at most rdmanic_limits::connect_data or `accept_data`. */
	uint16_t data_len;
	/** Outstanding outbound READs and atomics. Accepting lowers it to the peer's offer. */
	uint8_t initiator_depth;
	/** Outstanding inbound READs and atomics. Accepting lowers it to the peer's offer. */
	uint8_t responder_resources;
	/** Retransmissions after an ACK timeout, up to 7. Ignored on iWARP. */
	uint8_t retry_count;
	/** Retransmissions after an RNR NAK; 7 means unlimited. Ignored on iWARP. */
	uint8_t rnr_retry_count;
	/** The ACK timeout is 4.096 us x 2^n, up to 31; 0 selects the default. Ignored on iWARP. */
	uint8_t ack_timeout;
	/** The IP type of service (`RDMA_OPTION_ID_TOS`). */
	uint8_t tos;
	/** Whether to retry the request for 0.5 s if the peer has no listener yet. */
	bool await_listener;
	/** With rdmanic_cap_ib_cm(): whether the peer's disconnect leaves the QP's state as it is.
	 */
	bool keep_qp;
	/** If the `qp` argument is NULL: the number of a QP whose state the application manages. */
	uint32_t qpn;
	/** If the `qp` argument is NULL: whether that QP uses an SRQ. */
	bool srq;
	RDMANIC_RESERVED_32;
};

/**
 * Sets the default connection parameters: no private data, both depths 16, both retry counts 7, and
 * 0 in every other field.
 *
 * @param[out] param The parameters.
 * @threads Any.
 */
void rdmanic_conn_param_init(struct rdmanic_conn_param *param);

/**
 * Sends a connection request.
 *
 * The QP is in RTS at #RDMANIC_EVENT_ESTABLISHED. After any event that ends the connection it is in
 * ERROR, and so flushed. The QP and the conn may be destroyed in either order.
 *
 * @param conn An idle conn.
 * @param qp A QP in RESET or INIT on the same lane, or NULL to use rdmanic_conn_param::qpn.
 * @param dst The listener's address and port.
 * @param param The parameters, or NULL for those of rdmanic_conn_param_init().
 * @retval 0 The request was started.
 * @retval -EINVAL @p conn is not idle, @p dst is NULL or multicast, a field of @p param is out of
 *   range, or @p qp has the wrong lane, type or state.
 * @retval -EBUSY @p qp belongs to another conn.
 * @retval -ENETUNREACH No address of the device can reach @p dst.
 * @retval -EAFNOSUPPORT @p dst is neither IPv4 nor IPv6, or @p conn is bound to the other version.
 * @retval <0 On iWARP, -ENOMEM or the errno of the TCP socket call.
 * @threads The lane's thread.
 * @verbs `rdma_resolve_addr()`, `rdma_resolve_route()` and `rdma_connect()` together
 */
int rdmanic_connect(struct rdmanic_conn *conn, struct rdmanic_qp *qp, const struct sockaddr *dst,
		    const struct rdmanic_conn_param *param);

/**
 * Accepts a connection request. The QP's state changes as with rdmanic_connect().
 *
 * @param conn The conn of an #RDMANIC_EVENT_CONNECT_REQUEST.
 * @param qp A QP in RESET or INIT on the same lane, of the type in rdmanic_conn_info::qp_type; or
 *   NULL to use rdmanic_conn_param::qpn.
 * @param param The parameters, or NULL for those of rdmanic_conn_param_init().
 * @retval 0 The reply was started.
 * @retval -EINVAL @p conn has no pending request, a field of @p param is out of range, or @p qp has
 *   the wrong lane, type or state.
 * @retval -EBUSY @p qp belongs to another conn.
 * @retval -ENOMEM Out of memory.
 * @retval <0 The errno from setting up the path to the peer.
 * @threads The lane's thread.
 * @verbs `rdma_accept()`
 */
int rdmanic_accept(struct rdmanic_conn *conn, struct rdmanic_qp *qp,
		   const struct rdmanic_conn_param *param);

/**
 * Rejects a connection request or response. The application must still destroy the conn.
 *
 * @param conn The conn of an #RDMANIC_EVENT_CONNECT_REQUEST or #RDMANIC_EVENT_CONNECT_RESPONSE.
 * @param data Private data for the peer. It may be NULL if @p data_len is 0.
 * @param data_len The length of @p data: at most rdmanic_limits::reject_data.
 * @retval 0 Success.
 * @retval -EINVAL @p conn has nothing to reject, or the private data is invalid.
 * @threads The lane's thread.
 * @verbs `rdma_reject()`
 */
int rdmanic_reject(struct rdmanic_conn *conn, const void *data, uint16_t data_len);

/**
 * Sets the enhanced connection establishment (ECE) options that the conn's request or reply
 * carries. They affect no QP of this library, and iWARP and SIDR do not carry them.
 *
 * @param conn The conn.
 * @param vendor_id The IEEE OUI that defines @p options. A reply repeats that of the request.
 * @param options The options.
 * @retval 0 Success.
 * @retval -EINVAL @p vendor_id exceeds 24 bits.
 * @threads The lane's thread.
 * @verbs `rdma_set_local_ece()`
 */
int rdmanic_conn_set_ece(struct rdmanic_conn *conn, uint32_t vendor_id, uint32_t options);

/**
 * Gets the ECE options of the peer's request or reply.
 *
 * @param conn The conn.
 * @param[out] vendor_id The IEEE OUI, or 0 if the peer sent none.
 * @param[out] options The options.
 * @threads The lane's thread.
 * @verbs `rdma_get_remote_ece()`
 */
void rdmanic_conn_peer_ece(const struct rdmanic_conn *conn, uint32_t *vendor_id, uint32_t *options);

/**
 * Sets the end-to-end flow control bit of the conn's request or reply. It only informs the peer's
 * application, and iWARP and SIDR do not carry it.
 *
 * @param conn The conn.
 * @param is_set The bit; by default it is clear.
 * @threads The lane's thread.
 * @verbs `rdma_conn_param.flow_control`
 */
void rdmanic_conn_set_flow_control(struct rdmanic_conn *conn, bool is_set);

/**
 * Gets the end-to-end flow control bit of the peer's request or reply.
 *
 * @param conn The conn.
 * @return The bit.
 * @threads The lane's thread.
 * @verbs `rdma_cm_event.param.conn.flow_control`
 */
bool rdmanic_conn_peer_flow_control(const struct rdmanic_conn *conn);

/**
 * Rejects like rdmanic_reject(), with the IB CM's reason 35, "vendor option not supported".
 *
 * @param conn The conn of an #RDMANIC_EVENT_CONNECT_REQUEST or #RDMANIC_EVENT_CONNECT_RESPONSE.
 * @param data Private data for the peer. It may be NULL if @p data_len is 0.
 * @param data_len The length of @p data: at most rdmanic_limits::reject_data.
 * @retval 0 Success.
 * @retval -EINVAL @p conn has nothing to reject, or the private data is invalid.
 * @threads The lane's thread.
 * @verbs `rdma_reject_ece()`
 */
int rdmanic_reject_ece(struct rdmanic_conn *conn, const void *data, uint16_t data_len);

/**
 * Completes a connection after #RDMANIC_EVENT_CONNECT_RESPONSE, once the application's QP is in
 * RTS.
 *
 * On an accepted conn, it establishes the connection without waiting for the peer's confirmation.
 *
 * @param conn The conn.
 * @retval 0 Success.
 * @retval -EISCONN @p conn is already established.
 * @retval -EINVAL @p conn has neither received a response nor been accepted.
 * @threads The lane's thread.
 * @verbs `rdma_establish()`, `rdma_notify()`
 */
int rdmanic_establish(struct rdmanic_conn *conn);

/**
 * Disconnects, and moves the QP to ERROR. Both sides get #RDMANIC_EVENT_DISCONNECTED.
 *
 * @param conn The conn.
 * @retval 0 Success, or the connection had already ended.
 * @retval -EINVAL @p conn is idle, is listening, or has a request to accept or reject.
 * @threads The lane's thread.
 * @verbs `rdma_disconnect()`
 */
int rdmanic_disconnect(struct rdmanic_conn *conn);

/** The addresses and status of a conn: parts of `struct rdma_cm_id` and `struct rdma_cm_event`. */
struct rdmanic_conn_info {
	/** The local address and port. */
	struct sockaddr_storage local;
	/** The peer's address and port. */
	struct sockaddr_storage peer;
	/** The listener that created the conn; NULL if none did, or after it is destroyed. */
	struct rdmanic_conn *listener;
	/** The connection's QP type. */
	enum rdmanic_qp_type qp_type;
	/**
	 * The parameters of the peer's latest request, acceptance or rejection. The two depths are
	 * swapped to the local view: `responder_resources` is the number that this side needs. The
	 * private data may be padded with zeros.
	 */
	struct rdmanic_conn_param peer_param;
	/** With #RDMANIC_PS_UDP: the Q_Key of the resolved UD QP. */
	uint32_t qkey;
	/**
	 * The reason that the conn failed or ended, as a positive errno, or 0. Examples are
	 * ECONNREFUSED (no listener), ECONNRESET (rejected by the application), ETIMEDOUT,
	 * EHOSTUNREACH and EPROTO.
	 */
	int error;
	/** With rdmanic_cap_ib_cm(): the reason code of an IB CM rejection. */
	uint16_t reject_reason;
	/** A description of #error that names the peer, or "" if #error is 0. */
	const char *message;
	RDMANIC_RESERVED_64;
};

/**
 * Gets the addresses and status of a conn.
 *
 * @param conn The conn.
 * @param[out] info The result. The library owns the data that it points to, which is valid until
 *   the lane is next polled or @p conn is destroyed.
 * @threads The lane's thread.
 * @verbs `rdma_get_local_addr()`, `rdma_get_peer_addr()`, `rdma_cm_event.param`
 */
void rdmanic_conn_info(struct rdmanic_conn *conn, struct rdmanic_conn_info *info);

#ifdef __cplusplus
}
#endif

#endif
