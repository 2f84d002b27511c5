/* SPDX-License-Identifier: BSD-3-Clause */
/**
 * @file
 * The RoCE-only part of the API: GIDs, manually connected QPs, datagrams and multicast.
 */
#ifndef RDMANIC_ROCE_H
#define RDMANIC_ROCE_H

#include <netinet/in.h>

#include <rdmanic.h>

#ifdef __cplusplus
extern "C" {
#endif

/**
 * The size of the network header (GRH) at the start of a UD receive buffer. An IPv4 header occupies
 * its last 20 bytes.
 */
#define RDMANIC_GRH_BYTES 40
/** The destination QPN of a multicast send. */
#define RDMANIC_MULTICAST_QPN 0xffffffU
/** The Q_Key that the connection manager gives to UD QPs (`RDMA_UDP_QKEY`). */
#define RDMANIC_CM_QKEY 0x01234567U
/** The number of entries in every device's GID table. */
#define RDMANIC_GID_COUNT 16

/**
 * Gets the size of a device's GID table.
 *
 * @param dev The device.
 * @return The number of entries, including empty ones: #RDMANIC_GID_COUNT.
 * @threads Any.
 * @verbs `ibv_port_attr.gid_tbl_len`
 */
uint32_t rdmanic_gid_count(const struct rdmanic_dev *dev);

/**
 * Gets a GID, which is an IPv6 address or an IPv4-mapped IPv6 address.
 *
 * @param dev The device.
 * @param index The table index: 0 is the link-local address, and 1 is the IPv4 address.
 * @param[out] gid The GID; all zeros if the device lacks that address.
 * @retval 0 Success.
 * @retval -EINVAL @p index is not less than rdmanic_gid_count().
 * @threads Any.
 * @verbs `ibv_query_gid()`
 */
int rdmanic_gid_query(const struct rdmanic_dev *dev, uint32_t index, struct in6_addr *gid);

/**
 * Makes a lane report #RDMANIC_EVENT_GID_CHANGE whenever an address enters or leaves the GID table.
 *
 * The table of `local` follows the host's addresses. On `udp=` and `tcp=`, the device's entry is
 * empty while no interface has its address. The other entries keep their indexes.
 *
 * @param lane The lane.
 * @threads The lane's thread.
 * @verbs None; every context receives `IBV_EVENT_GID_CHANGE`
 */
void rdmanic_gid_subscribe(struct rdmanic_lane *lane);

/** An address vector, like `struct ibv_global_route` in `struct ibv_ah_attr`. */
struct rdmanic_ah_attr {
	/** The destination GID. It may be all zeros on a device with no network port. */
	struct in6_addr dgid;
	/** The 20-bit flow label. If it is not 0, the UDP source port is derived from it. */
	uint32_t flow_label;
	/** The index of the source GID. */
	uint8_t sgid_index;
	/** The IP hop limit or TTL; 0 means 64. */
	uint8_t hop_limit;
	/** The IP traffic class or type of service. */
	uint8_t traffic_class;
	RDMANIC_RESERVED_16;
};

/**
 * Creates an address handle for the UD QPs of a lane.
 *
 * @param lane The lane.
 * @param pd A PD of the lane's device.
 * @param attr The address vector.
 * @param[out] ah The handle. Release it with rdmanic_ah_destroy() or by closing @p lane.
 * @retval 0 Success.
 * @retval -EINVAL @p pd is invalid, `sgid_index` selects no GID, or the device has a network port
 *   and `dgid` is all zeros or of another IP version than the source GID.
 * @retval -EOPNOTSUPP The device lacks `unreliable`.
 * @retval -ENOMEM Out of memory.
 * @threads The lane's thread.
 * @verbs `ibv_create_ah()`
 */
int rdmanic_ah_create(struct rdmanic_lane *lane, struct rdmanic_pd *pd,
		      const struct rdmanic_ah_attr *attr, struct rdmanic_ah **ah);

/**
 * Destroys an address handle. Requests that were already posted with it are still transmitted.
 *
 * @param ah The handle.
 * @threads The lane's thread.
 * @verbs `ibv_destroy_ah()`
 */
void rdmanic_ah_destroy(struct rdmanic_ah *ah);

/**
 * Builds the address vector for a unicast or multicast IP address.
 *
 * @param dev The device.
 * @param dst The destination. Its port is ignored.
 * @param[out] attr The address vector.
 * @retval 0 Success.
 * @retval -EINVAL @p dst is NULL.
 * @retval -EAFNOSUPPORT @p dst is neither IPv4 nor IPv6.
 * @retval -ENETUNREACH No address of @p dev can reach @p dst.
 * @threads Any.
 * @verbs `rdma_cm_event.param.ud.ah_attr`
 */
int rdmanic_ah_attr_from_addr(const struct rdmanic_dev *dev, const struct sockaddr *dst,
			      struct rdmanic_ah_attr *attr);

/**
 * Builds the address vector for replying to a datagram.
 *
 * @param dev The device.
 * @param grh The first #RDMANIC_GRH_BYTES of the datagram's receive buffer.
 * @param[out] attr The address vector.
 * @retval 0 Success.
 * @retval -EINVAL @p grh is not a valid network header.
 * @retval -ENETUNREACH No address of @p dev can reach the sender.
 * @threads Any.
 * @verbs `ibv_init_ah_from_wc()`
 */
int rdmanic_ah_attr_from_grh(const struct rdmanic_dev *dev, const void *grh,
			     struct rdmanic_ah_attr *attr);

/** Selects the fields of rdmanic_roce_qp_attr to modify. It extends ::rdmanic_qp_attr_mask. */
enum rdmanic_roce_qp_attr_mask {
	RDMANIC_QP_ATTR_PEER = 1 << 8,		   /**< `ah` and `dest_qpn`. */
	RDMANIC_QP_ATTR_PATH_MTU = 1 << 9,	   /**< `path_mtu`. */
	RDMANIC_QP_ATTR_RQ_PSN = 1 << 10,	   /**< `rq_psn`. */
	RDMANIC_QP_ATTR_SQ_PSN = 1 << 11,	   /**< `sq_psn`. */
	RDMANIC_QP_ATTR_QKEY = 1 << 12,		   /**< `qkey`. */
	RDMANIC_QP_ATTR_TIMEOUT = 1 << 13,	   /**< `timeout`. */
	RDMANIC_QP_ATTR_RETRY_COUNT = 1 << 14,	   /**< `retry_count`. */
	RDMANIC_QP_ATTR_RNR_RETRY_COUNT = 1 << 15, /**< `rnr_retry_count`. */
	RDMANIC_QP_ATTR_MIN_RNR_TIMER = 1 << 16,   /**< `min_rnr_timer`. */
};

/** The attributes of a RoCE QP, like `struct ibv_qp_attr`. */
struct rdmanic_roce_qp_attr {
	/** The transport-independent attributes. */
	struct rdmanic_qp_attr base;
	/** The peer's address vector. */
	struct rdmanic_ah_attr ah;
	/** The peer's QPN. */
	uint32_t dest_qpn;
	/** The path MTU in bytes: a power of two from 256 to rdmanic_port_info::path_mtu. */
	uint32_t path_mtu;
	/** The next PSN that the responder expects. */
	uint32_t rq_psn;
	/** The next PSN that the requester assigns. */
	uint32_t sq_psn;
	/** The Q_Key of a UD QP. */
	uint32_t qkey;
	/** The ACK timeout is 4.096 us x 2^n, up to 31; 0 means infinite. */
	uint8_t timeout;
	/** Retransmissions after an ACK timeout, up to 7. */
	uint8_t retry_count;
	/** Retransmissions after an RNR NAK, up to 7, which means unlimited. */
	uint8_t rnr_retry_count;
	/** The InfiniBand timer code that this QP sends in RNR NAKs, from 0 to 31. */
	uint8_t min_rnr_timer;
	RDMANIC_RESERVED_32;
};

/**
 * Modifies a RoCE QP. On failure the QP is unchanged.
 *
 * RC and UC QPs need #RDMANIC_QP_ATTR_PEER and #RDMANIC_QP_ATTR_RQ_PSN in the transition to RTR.
 * Every type accepts #RDMANIC_QP_ATTR_SQ_PSN in the transition to RTS. The other attributes have
 * defaults. The peer, path MTU and receive PSN are fixed from RTR on, and the send PSN from RTS on.
 *
 * @param qp The QP.
 * @param attr The new values.
 * @param mask The fields to apply, from ::rdmanic_qp_attr_mask and ::rdmanic_roce_qp_attr_mask.
 * @retval 0 Success.
 * @retval -EINVAL @p mask has an unknown bit, lacks a required attribute or selects a fixed one; a
 *   value is out of range; or the transition is invalid.
 * @retval -EOPNOTSUPP The device does not use RoCE.
 * @retval -ENOMEM The responder resources could not be allocated.
 * @retval <0 The errno from creating the shared-memory ring to a peer on the same device.
 * @threads The lane's thread.
 * @verbs `ibv_modify_qp()`
 */
int rdmanic_roce_qp_modify(struct rdmanic_qp *qp, const struct rdmanic_roce_qp_attr *attr,
			   uint32_t mask);

/**
 * Gets the current attributes of a RoCE QP.
 *
 * @param qp The QP.
 * @param[out] attr The attributes.
 * @retval 0 Success.
 * @retval -EOPNOTSUPP The device does not use RoCE.
 * @threads The lane's thread.
 * @verbs `ibv_query_qp()`
 */
int rdmanic_roce_qp_query(const struct rdmanic_qp *qp, struct rdmanic_roce_qp_attr *attr);

/**
 * For a conn without a QP, gets the arguments of rdmanic_roce_qp_modify() that move the
 * application's own QP to a state.
 *
 * @param conn The conn.
 * @param state #RDMANIC_QP_INIT, #RDMANIC_QP_RTR or #RDMANIC_QP_RTS.
 * @param[out] attr The attributes.
 * @param[out] mask The attribute mask.
 * @retval 0 Success.
 * @retval -EINVAL @p state is another state, or needs a peer that @p conn does not have.
 * @retval -EOPNOTSUPP The device does not use RoCE.
 * @threads The lane's thread.
 * @verbs `rdma_init_qp_attr()`
 */
int rdmanic_conn_qp_attr(const struct rdmanic_conn *conn, enum rdmanic_qp_state state,
			 struct rdmanic_roce_qp_attr *attr, uint32_t *mask);

/**
 * Attaches a UD QP to a multicast group, and joins the group. The call is idempotent.
 *
 * @param qp The QP.
 * @param gid The group's address.
 * @retval 0 Success.
 * @retval -EINVAL @p qp is not a UD QP, or @p gid is not a multicast address.
 * @retval -EOPNOTSUPP The device lacks `multicast`.
 * @retval -ENOMEM Out of memory, or the lane is in rdmanic_limits::multicast_groups groups.
 * @retval <0 The errno from joining the group on the port.
 * @threads The lane's thread.
 * @verbs `ibv_attach_mcast()` and `rdma_join_multicast()` together
 */
int rdmanic_multicast_attach(struct rdmanic_qp *qp, const struct in6_addr *gid);

/**
 * Detaches a UD QP from a multicast group.
 *
 * @param qp The QP.
 * @param gid The group's address.
 * @retval 0 Success.
 * @retval -EINVAL @p qp is not attached to @p gid.
 * @retval -EOPNOTSUPP The device lacks `multicast`.
 * @threads The lane's thread.
 * @verbs `ibv_detach_mcast()` and `rdma_leave_multicast()` together
 */
int rdmanic_multicast_detach(struct rdmanic_qp *qp, const struct in6_addr *gid);

#ifdef __cplusplus
}
#endif

#endif
