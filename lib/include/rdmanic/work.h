/* SPDX-License-Identifier: BSD-3-Clause */
/**
 * @file
 * The data path: work requests, completions and the three burst functions, none of which takes a
 * lock, allocates memory or makes a system call.
 *
 * A post returns a short count only if the queue is full. An invalid work request is accepted, and
 * completes in error; if the cause is a missing capability, rdmanic_error() names it.
 *
 * The arrays that are passed in, and everything that they point to except the data buffers, may be
 * reused as soon as the call returns.
 */
#ifndef RDMANIC_WORK_H
#define RDMANIC_WORK_H

#include <stdint.h>

#include <rdmanic/reserved.h>

#ifdef __cplusplus
extern "C" {
#endif

/**
 * @struct rdmanic_ah
 * An address handle: the destination of a UD send. Opaque; like `struct ibv_ah`.
 */
struct rdmanic_ah;

/**
 * @struct rdmanic_cq
 * A completion queue. Opaque; like `struct ibv_cq`.
 */
struct rdmanic_cq;

/**
 * @struct rdmanic_qp
 * A queue pair. Opaque; like `struct ibv_qp`.
 */
struct rdmanic_qp;

/**
 * @struct rdmanic_rq
 * A receive queue, either private to a QP or shared, like `struct ibv_srq`. Opaque.
 */
struct rdmanic_rq;

/** A scatter/gather entry, with the layout of `struct ibv_sge`. */
struct rdmanic_sge {
	uint64_t addr;	 /**< The buffer's address, in the address space of #lkey. */
	uint32_t length; /**< The buffer's length in bytes. */
	uint32_t lkey;	 /**< The local key of the MR that contains the buffer. */
};

/** Opcodes of work requests and completions, like `enum ibv_wr_opcode` and `enum ibv_wc_opcode`. */
enum rdmanic_op {
	/** SEND. */
	RDMANIC_OP_SEND,
	/** SEND with rdmanic_wr::imm. */
	RDMANIC_OP_SEND_IMM,
	/** SEND that invalidates rdmanic_wr::invalidate_key at the peer. */
	RDMANIC_OP_SEND_INV,
	/** RDMA WRITE. */
	RDMANIC_OP_WRITE,
	/** RDMA WRITE with rdmanic_wr::imm. It consumes a receive, but not that receive's buffer.
	 */
	RDMANIC_OP_WRITE_IMM,
	/** RDMA READ. */
	RDMANIC_OP_READ,
	/** Atomic compare-and-swap. The original value is stored in an 8-byte local buffer. */
	RDMANIC_OP_CMP_SWAP,
	/** Atomic fetch-and-add. The original value is stored in an 8-byte local buffer. */
	RDMANIC_OP_FETCH_ADD,
	/** Stores `remote.operand` atomically. It has no local buffer. */
	RDMANIC_OP_ATOMIC_WRITE,
	/** Binds a memory window. */
	RDMANIC_OP_BIND_MW,
	/** Invalidates a local key, after earlier requests, which may use the key, complete. */
	RDMANIC_OP_LOCAL_INV,
	/** Registers the list that rdmanic_mr_map() set in a fast-registration MR. */
	RDMANIC_OP_REG_MR,
	/** UD only: sends the data as TCP segments, one per datagram. */
	RDMANIC_OP_TSO,
	/** Completions only: a SEND was received. */
	RDMANIC_OP_RECV = 128,
	/** Completions only: an RDMA WRITE with immediate data was received. */
	RDMANIC_OP_RECV_WRITE_IMM,
};

/** Flags of a send work request. The values are those of `enum ibv_send_flags`. */
enum rdmanic_wr_flag {
	/** Start only after earlier READs and atomics complete. */
	RDMANIC_WR_FENCE = 1 << 0,
	/** Generate a completion on success. A failure always generates one. */
	RDMANIC_WR_SIGNALED = 1 << 1,
	/** Notify a peer that waits for solicited completions. */
	RDMANIC_WR_SOLICITED = 1 << 2,
	/** Copy the data during the post. The buffers need no key. */
	RDMANIC_WR_INLINE = 1 << 3,
};

/** The maximum payload of an #RDMANIC_OP_TSO request, in bytes. */
#define RDMANIC_TSO_BYTES_MAX 65536
/** The maximum value of rdmanic_qp_config::tso_header_bytes. */
#define RDMANIC_TSO_HEADER_MAX 256

/**
 * A send work request, like `struct ibv_send_wr`. Its size is one cache line, 64 bytes. Fields that
 * the opcode does not use are ignored.
 */
struct rdmanic_wr {
	uint64_t id;	   /**< Returned in rdmanic_wc::id (`wr_id`). */
	uint8_t op;	   /**< An ::rdmanic_op. */
	uint8_t flags;	   /**< ::rdmanic_wr_flag bits. */
	uint16_t sg_count; /**< The length of #sg_list, or 0 to use #sge. */
	union {
		/** Immediate data. It is sent in memory order, and never byte-swapped. */
		uint32_t imm;
		/** The key to invalidate, for #RDMANIC_OP_SEND_INV and #RDMANIC_OP_LOCAL_INV. */
		uint32_t invalidate_key;
	};
	union {
		/** The only local buffer, if #sg_count is 0. */
		struct rdmanic_sge sge;
		/** The local buffers, if #sg_count is not 0. */
		const struct rdmanic_sge *sg_list;
	};
	union {
		/** For WRITE, READ and atomics. */
		struct {
			uint64_t addr; /**< The remote address. */
			uint32_t rkey; /**< The remote key. */
			RDMANIC_RESERVED_4;
			uint64_t operand; /**< The value to add, swap in or store. */
			uint64_t compare; /**< The value that compare-and-swap expects. */
		} remote;
		/** For every request on a UD QP. */
		struct {
			/** The destination address. */
			struct rdmanic_ah *ah;
			/** The destination QPN. */
			uint32_t qpn;
			/** The destination Q_Key. If bit 31 is set, the QP's own is sent. */
			uint32_t qkey;
			/** TSO: the 4-byte IPoIB header, then the IP and TCP headers. */
			const void *header;
			/** TSO: the length of `header`. */
			uint16_t header_bytes;
			/** TSO: the segment size. With `header_bytes`, at most the path MTU. */
			uint16_t mss;
			RDMANIC_RESERVED_4;
		} ud;
		/** For #RDMANIC_OP_BIND_MW. */
		struct {
			uint64_t addr;	 /**< The window's start, in the MR's address space. */
			uint64_t length; /**< The window's length in bytes. */
			uint32_t mr_key; /**< The MR's key. */
			uint32_t mw_key; /**< The window's key, with new low 8 bits. */
			uint32_t access; /**< The window's ::rdmanic_access flags. */
			RDMANIC_RESERVED_4;
		} bind;
		/** For #RDMANIC_OP_REG_MR. */
		struct {
			uint64_t addr;	 /**< The IOVA: the address of the MR's first byte. */
			uint32_t key;	 /**< The MR's key, with new low 8 bits. */
			uint32_t access; /**< The MR's ::rdmanic_access flags. */
			RDMANIC_RESERVED_16;
		} reg;
	};
};

/** A receive work request, like `struct ibv_recv_wr`. */
struct rdmanic_recv_wr {
	uint64_t id;	   /**< Returned in rdmanic_wc::id (`wr_id`). */
	uint16_t sg_count; /**< The length of #sg_list, or 0 to use #sge. */
	RDMANIC_RESERVED_2;
	RDMANIC_RESERVED_4;
	union {
		/** The only buffer, if #sg_count is 0. */
		struct rdmanic_sge sge;
		/** The buffers, if #sg_count is not 0. */
		const struct rdmanic_sge *sg_list;
	};
};

/**
 * Completion statuses. The values are those of `enum ibv_wc_status`. Every status other than
 * #RDMANIC_WC_OK also moves the QP to ERROR or SQE.
 */
enum rdmanic_wc_status {
	/** Success. `IBV_WC_SUCCESS`. */
	RDMANIC_WC_OK = 0,
	/** The message is too long, or the receive buffer too short. `IBV_WC_LOC_LEN_ERR`. */
	RDMANIC_WC_LOCAL_LENGTH = 1,
	/** The QP does not support the request. `IBV_WC_LOC_QP_OP_ERR`. */
	RDMANIC_WC_LOCAL_OPERATION = 2,
	/** A local buffer failed its key, bounds or access check. `IBV_WC_LOC_PROT_ERR`. */
	RDMANIC_WC_LOCAL_PROTECTION = 4,
	/** The QP failed or was disconnected first. `IBV_WC_WR_FLUSH_ERR`. */
	RDMANIC_WC_FLUSHED = 5,
	/** A bind, fast registration or local invalidation failed. `IBV_WC_MW_BIND_ERR`. */
	RDMANIC_WC_BIND_ERROR = 6,
	/** The peer's response did not match the request. `IBV_WC_BAD_RESP_ERR`. */
	RDMANIC_WC_BAD_RESPONSE = 7,
	/** The peer's request failed a key check. `IBV_WC_LOC_ACCESS_ERR`. */
	RDMANIC_WC_LOCAL_ACCESS = 8,
	/** The peer found it too long, misaligned or not enabled. `IBV_WC_REM_INV_REQ_ERR`. */
	RDMANIC_WC_REMOTE_INVALID_REQUEST = 9,
	/** The remote buffer failed its key, bounds or access check. `IBV_WC_REM_ACCESS_ERR`. */
	RDMANIC_WC_REMOTE_ACCESS = 10,
	/** The peer's receive buffer is invalid. `IBV_WC_REM_OP_ERR`. */
	RDMANIC_WC_REMOTE_OPERATION = 11,
	/** The peer did not respond. `IBV_WC_RETRY_EXC_ERR`. */
	RDMANIC_WC_RETRY_EXCEEDED = 12,
	/** The peer posted no receive in time. `IBV_WC_RNR_RETRY_EXC_ERR`. */
	RDMANIC_WC_RNR_RETRY_EXCEEDED = 13,
};

/** Flags of a completion, like `enum ibv_wc_flags`. */
enum rdmanic_wc_flag {
	/** The buffer begins with a 40-byte network header. */
	RDMANIC_WC_GRH = 1 << 0,
	/** rdmanic_wc::imm is valid. */
	RDMANIC_WC_WITH_IMM = 1 << 1,
	/** The sender set #RDMANIC_WR_SOLICITED. */
	RDMANIC_WC_SOLICITED = 1 << 2,
	/** rdmanic_wc::invalidated_key is valid. */
	RDMANIC_WC_WITH_INV = 1 << 3,
	/** With #RDMANIC_WC_GRH: the network header is an IPv4 header. */
	RDMANIC_WC_IPV4 = 1 << 4,
};

/** A work completion, like `struct ibv_wc`. */
struct rdmanic_wc {
	/** The work request's `id`. */
	uint64_t id;
	/** The QP's rdmanic_qp_config::context. */
	void *qp_context;
	/** CLOCK_MONOTONIC at the start of the poll, accurate to about a microsecond. */
	uint64_t timestamp_ns;
	/** The message length in bytes, including the network header of a UD receive. */
	uint32_t length;
	union {
		/** The immediate data, with #RDMANIC_WC_WITH_IMM. */
		uint32_t imm;
		/** The key that the peer invalidated, with #RDMANIC_WC_WITH_INV. */
		uint32_t invalidated_key;
	};
	uint32_t qpn;	  /**< The local QPN. */
	uint32_t src_qpn; /**< UD receives only: the sender's QPN. */
	uint8_t op;	  /**< An ::rdmanic_op. */
	uint8_t status;	  /**< An ::rdmanic_wc_status. */
	uint8_t flags;	  /**< ::rdmanic_wc_flag bits. */
	RDMANIC_RESERVED_1;
	RDMANIC_RESERVED_4;
};

/**
 * Posts send work requests, which rdmanic_lane_poll() or rdmanic_lane_flush() then transmits.
 *
 * Requests that are posted before the QP reaches RTS stay queued until it does. The library owns a
 * request's buffers until it or a later request completes, unless the data is inline.
 *
 * @param qp The QP.
 * @param wrs The requests; copied before the call returns.
 * @param n The number of entries in @p wrs.
 * @return The number posted. Less than @p n only if the send queue is full.
 * @threads The lane's thread.
 * @verbs `ibv_post_send()`
 */
uint16_t rdmanic_send_burst(struct rdmanic_qp *qp, const struct rdmanic_wr *wrs, uint16_t n);

/**
 * Posts receive work requests. The library owns a request's buffers until it completes.
 *
 * @param rq An SRQ, or the result of rdmanic_qp_rq().
 * @param wrs The requests; copied before the call returns.
 * @param n The number of entries in @p wrs.
 * @return The number posted. Less than @p n only if the receive queue is full.
 * @threads The lane's thread.
 * @verbs `ibv_post_recv()`, `ibv_post_srq_recv()`
 */
uint16_t rdmanic_recv_burst(struct rdmanic_rq *rq, const struct rdmanic_recv_wr *wrs, uint16_t n);

/**
 * Counts the free entries of a send queue.
 *
 * @param qp The QP.
 * @return The number of work requests that rdmanic_send_burst() would accept.
 * @threads The lane's thread.
 */
uint32_t rdmanic_send_room(const struct rdmanic_qp *qp);

/**
 * Dequeues completions, without polling the lane.
 *
 * @param cq The CQ.
 * @param[out] wcs The completions, oldest first.
 * @param n The capacity of @p wcs.
 * @return The number dequeued.
 * @threads The lane's thread.
 * @verbs `ibv_poll_cq()`
 */
uint16_t rdmanic_cq_burst(struct rdmanic_cq *cq, struct rdmanic_wc *wcs, uint16_t n);

/**
 * Counts the completions in a CQ.
 *
 * @param cq The CQ.
 * @return The number that rdmanic_cq_burst() can dequeue.
 * @threads The lane's thread.
 */
uint32_t rdmanic_cq_waiting(const struct rdmanic_cq *cq);

/**
 * Describes a completion status and its usual cause.
 *
 * @param status The status.
 * @return A static string; "unknown status" if @p status is invalid.
 * @threads Any.
 * @verbs `ibv_wc_status_str()`
 */
const char *rdmanic_wc_status_text(enum rdmanic_wc_status status);

#ifdef __cplusplus
}
#endif

#endif
