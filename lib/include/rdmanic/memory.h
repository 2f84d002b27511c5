/* SPDX-License-Identifier: BSD-3-Clause */
/**
 * @file
 * Protection domains (PDs), memory regions (MRs) and memory windows (MWs). They belong to the
 * device, not to a lane, so any thread may call these functions.
 */
#ifndef RDMANIC_MEMORY_H
#define RDMANIC_MEMORY_H

#include <stddef.h>
#include <stdint.h>
#include <sys/uio.h>

#include <rdmanic/device.h>
#include <rdmanic/reserved.h>
#include <rdmanic/work.h>

#ifdef __cplusplus
extern "C" {
#endif

/**
 * @struct rdmanic_pd
 * A protection domain. Opaque; like `struct ibv_pd`.
 */
struct rdmanic_pd;

/**
 * @struct rdmanic_mr
 * A memory region. Opaque; like `struct ibv_mr`.
 */
struct rdmanic_mr;

/**
 * @struct rdmanic_mw
 * A memory window. Opaque; like `struct ibv_mw`.
 */
struct rdmanic_mw;

/** Access flags. The values are those of `enum ibv_access_flags`. */
enum rdmanic_access {
	/** Receives, READ responses and atomic responses may write the memory. */
	RDMANIC_ACCESS_LOCAL_WRITE = 1 << 0,
	/** A peer may WRITE the memory. Needs #RDMANIC_ACCESS_LOCAL_WRITE. */
	RDMANIC_ACCESS_REMOTE_WRITE = 1 << 1,
	/** A peer may READ the memory. */
	RDMANIC_ACCESS_REMOTE_READ = 1 << 2,
	/** A peer may execute atomics on the memory. Needs #RDMANIC_ACCESS_LOCAL_WRITE. */
	RDMANIC_ACCESS_REMOTE_ATOMIC = 1 << 3,
	/** Memory windows may be bound to the MR. */
	RDMANIC_ACCESS_MW_BIND = 1 << 4,
	/** The first byte has address 0. */
	RDMANIC_ACCESS_ZERO_BASED = 1 << 5,
	/** On-demand paging: registration neither checks nor faults in pages. Needs `odp`. */
	RDMANIC_ACCESS_ON_DEMAND = 1 << 6,
};

/**
 * Allocates a PD.
 *
 * @param dev The device.
 * @param[out] pd The PD. Release it with rdmanic_pd_free() or rdmanic_dev_close().
 * @retval 0 Success.
 * @retval -ENOMEM Out of memory.
 * @threads Any.
 * @verbs `ibv_alloc_pd()`
 */
int rdmanic_pd_alloc(struct rdmanic_dev *dev, struct rdmanic_pd **pd);

/**
 * Frees a PD.
 *
 * @param pd The PD.
 * @retval 0 Success.
 * @retval -EBUSY An MR, MW, QP, SRQ or address handle of @p pd still exists.
 * @threads Any.
 * @verbs `ibv_dealloc_pd()`
 */
int rdmanic_pd_free(struct rdmanic_pd *pd);

/**
 * Gets a local key that covers every buffer without registration. It is never valid as a remote
 * key.
 *
 * @param pd The PD.
 * @param[out] lkey The key, valid until @p pd is freed.
 * @retval 0 Success.
 * @retval -EOPNOTSUPP The device lacks `local_dma_lkey`.
 * @retval -ENOMEM The device already has rdmanic_limits::keys keys.
 * @threads Any.
 * @verbs The kernel's `ib_pd.local_dma_lkey`
 */
int rdmanic_pd_dma_lkey(struct rdmanic_pd *pd, uint32_t *lkey);

/**
 * Registers an MR whose bytes work requests address by their virtual addresses.
 *
 * The memory is not pinned, and remains the application's. With `unmap_monitor`, a work request
 * fails if it accesses a page that was unmapped after the registration.
 *
 * With #RDMANIC_ACCESS_ON_DEMAND, the MR follows changes to the mappings, and a NULL
 * @p addr and a @p length of SIZE_MAX cover the whole address space.
 *
 * @param pd The PD.
 * @param addr The start of the memory.
 * @param length Its length in bytes.
 * @param access ::rdmanic_access flags.
 * @param[out] mr The MR. Release it with rdmanic_mr_dereg() or rdmanic_dev_close().
 * @return 0, or an error of rdmanic_mr_create().
 * @threads Any.
 * @verbs `ibv_reg_mr()`
 */
int rdmanic_mr_reg(struct rdmanic_pd *pd, void *addr, size_t length, uint32_t access,
		   struct rdmanic_mr **mr);

/** The attributes of an MR. */
struct rdmanic_mr_attr {
	struct rdmanic_pd *pd; /**< The PD. */
	void *addr;	       /**< The start of the memory. */
	size_t length;	       /**< Its length in bytes. */
	uint64_t iova;	       /**< The address of its first byte in work requests. */
	uint32_t access;       /**< ::rdmanic_access flags. */
	RDMANIC_RESERVED_32;
};

/**
 * Like rdmanic_mr_reg(), with an IOVA of the application's choice.
 *
 * @param attr The attributes.
 * @param[out] mr The MR. Release it with rdmanic_mr_dereg() or rdmanic_dev_close().
 * @retval 0 Success.
 * @retval -EINVAL `pd` is NULL, `access` has an unknown flag or lacks a required
 *   #RDMANIC_ACCESS_LOCAL_WRITE, or the range wraps around.
 * @retval -EFAULT A page is not mapped, or not writable although `access` requires that.
 * @retval -EOPNOTSUPP `access` has #RDMANIC_ACCESS_ON_DEMAND, and the device lacks `odp`.
 * @retval -ENOMEM Out of memory, or the device already has rdmanic_limits::keys keys.
 * @threads Any.
 * @verbs `ibv_reg_mr_iova()`
 */
int rdmanic_mr_create(const struct rdmanic_mr_attr *attr, struct rdmanic_mr **mr);

/**
 * Gets the attributes of an MR.
 *
 * @param mr The MR.
 * @param[out] attr The attributes.
 * @threads Any, but not concurrently with a change to @p mr.
 * @verbs The fields of `struct ibv_mr`
 */
void rdmanic_mr_query(const struct rdmanic_mr *mr, struct rdmanic_mr_attr *attr);

/**
 * Replaces all attributes of an MR, and keeps its key. On failure the MR is unchanged.
 *
 * @param mr The MR.
 * @param attr The new attributes.
 * @retval 0 Success.
 * @retval -EBUSY An MW is bound to @p mr.
 * @retval -EINVAL @p mr is a fast-registration MR, `pd` is of another device, or as for
 *   rdmanic_mr_create().
 * @retval -EFAULT As for rdmanic_mr_create().
 * @retval -EOPNOTSUPP As for rdmanic_mr_create().
 * @retval -ENOMEM Out of memory.
 * @threads Any.
 * @verbs `ibv_rereg_mr()`
 */
int rdmanic_mr_rereg(struct rdmanic_mr *mr, const struct rdmanic_mr_attr *attr);

/**
 * Deregisters and frees an MR. After a successful return, no lane accesses the memory through it.
 *
 * @param mr The MR.
 * @retval 0 Success.
 * @retval -EBUSY An MW is bound to @p mr.
 * @threads Any.
 * @verbs `ibv_dereg_mr()`
 */
int rdmanic_mr_dereg(struct rdmanic_mr *mr);

/**
 * Gets the key of an MR.
 *
 * @param mr The MR.
 * @return The key, which is both the local and the remote key.
 * @threads Any.
 * @verbs `ibv_mr.lkey`, `ibv_mr.rkey`
 */
uint32_t rdmanic_mr_key(const struct rdmanic_mr *mr);

/**
 * Computes the key for the next binding of an MW, or for the next fast registration.
 *
 * @param key The current key.
 * @return @p key with its low 8 bits incremented, modulo 256.
 * @threads Any.
 * @verbs `ibv_inc_rkey()`
 */
static inline uint32_t rdmanic_key_next(uint32_t key)
{
	return (key & ~0xffU) | ((key + 1) & 0xffU);
}

/** Prefetch modes. The values are those of `enum ibv_advise_mr_advice`. */
enum rdmanic_advice {
	RDMANIC_ADVISE_PREFETCH,	  /**< Fault the pages in for reading. */
	RDMANIC_ADVISE_PREFETCH_WRITE,	  /**< Fault the pages in for writing. */
	RDMANIC_ADVISE_PREFETCH_NO_FAULT, /**< Only validate the ranges. */
};

/**
 * Faults in ranges of on-demand MRs synchronously, so that no lane waits for those page faults.
 *
 * @param pd The PD of the MRs.
 * @param advice The prefetch mode.
 * @param ranges The ranges, which are processed in order until one fails.
 * @param count The number of entries in @p ranges.
 * @retval 0 Success.
 * @retval -EOPNOTSUPP The device lacks `odp`, or @p advice is invalid.
 * @retval -ENOENT A key belongs to no MR.
 * @retval -EPERM An MR is of another PD, or is not writable although @p advice requires that.
 * @retval -EINVAL An MR lacks #RDMANIC_ACCESS_ON_DEMAND.
 * @retval -EFAULT A range is outside its MR, or cannot be faulted in.
 * @threads Any.
 * @verbs `ibv_advise_mr()`
 */
int rdmanic_mr_advise(struct rdmanic_pd *pd, enum rdmanic_advice advice,
		      const struct rdmanic_sge *ranges, uint32_t count);

/** The maximum number of fragments in a fast-registration MR. */
#define RDMANIC_FRAGMENTS_MAX 65536

/**
 * Allocates a fast-registration MR.
 *
 * Set its fragment list with rdmanic_mr_map(), and post #RDMANIC_OP_REG_MR. Requests that are
 * posted after that can use the key. Invalidate the key before the next #RDMANIC_OP_REG_MR.
 *
 * @param pd The PD.
 * @param max_fragments The maximum length of a list, from 1 to #RDMANIC_FRAGMENTS_MAX.
 * @param[out] mr The MR. Release it with rdmanic_mr_dereg() or rdmanic_dev_close().
 * @retval 0 Success.
 * @retval -EINVAL @p max_fragments is out of range.
 * @retval -EOPNOTSUPP The device lacks `mem_mgt_extensions`.
 * @retval -ENOMEM Out of memory, or the device already has rdmanic_limits::keys keys.
 * @threads Any.
 * @verbs The kernel's `ib_alloc_mr()`
 */
int rdmanic_mr_alloc(struct rdmanic_pd *pd, uint32_t max_fragments, struct rdmanic_mr **mr);

/**
 * Sets the fragment list for the next #RDMANIC_OP_REG_MR, without a lock or a system call.
 *
 * The current registration is not affected, but any posted #RDMANIC_OP_REG_MR for @p mr must have
 * executed. After a failure, no list is set.
 *
 * @param mr An MR from rdmanic_mr_alloc() or rdmanic_mr_alloc_pi().
 * @param fragments The list; copied before the call returns.
 * @param count The number of entries in @p fragments.
 * @retval 0 Success.
 * @retval -EINVAL @p mr is not a fast-registration MR, @p count exceeds its `max_fragments`, the
 *   total length is 0, or a fragment wraps around.
 * @retval -EOPNOTSUPP The fragments do not meet at page boundaries, and the device lacks `sg_gaps`.
 * @threads Any, but one at a time for each MR.
 * @verbs The kernel's `ib_map_mr_sg()`
 */
int rdmanic_mr_map(struct rdmanic_mr *mr, const struct iovec *fragments, uint32_t count);

/**
 * The size of a T10 protection information (PI) tuple: a guard (CRC), an application tag and a
 * reference tag, all big-endian.
 */
#define RDMANIC_PI_TUPLE_BYTES 8
/** The maximum number of blocks in an MR with PI. */
#define RDMANIC_PI_BLOCKS_MAX (1 << 22)

/** The location of the PI tuples in memory. */
enum rdmanic_pi_layout {
	RDMANIC_PI_ABSENT,	/**< Memory holds no tuples. */
	RDMANIC_PI_INTERLEAVED, /**< Each block is followed by its tuple (DIF). */
	RDMANIC_PI_SEPARATE,	/**< The tuples are in the array rdmanic_pi::tuples (DIX). */
};

/** Options of PI verification. */
enum rdmanic_pi_flag {
	/** Do not verify the guard. */
	RDMANIC_PI_IGNORE_GUARD = 1 << 0,
	/** Do not verify the reference tag. */
	RDMANIC_PI_IGNORE_REF_TAG = 1 << 1,
	/** Skip a block whose application tag, and in type 3 also reference tag, is all ones. */
	RDMANIC_PI_ESCAPE = 1 << 2,
	/** Only record a bad block for rdmanic_mr_pi_error(); the transfer succeeds. */
	RDMANIC_PI_CONTINUE = 1 << 3,
};

/**
 * The PI format of a mapping, like the kernel's `struct ib_sig_attrs`.
 *
 * Tuples are verified if the source of a transfer (memory or the wire) has them, and generated if
 * only the destination has them.
 */
struct rdmanic_pi {
	/** The T10 type. 1 and 2 increment the reference tag; 3 neither increments nor checks it.
	 */
	uint8_t type;
	/** Whether tuples are interleaved on the wire. The MR's addresses then count them too. */
	bool on_wire;
	/** The location of the tuples in memory. */
	enum rdmanic_pi_layout in_memory;
	/** With #RDMANIC_PI_SEPARATE, the tuple array, in use while registered; otherwise NULL. */
	void *tuples;
	/** The block size without the tuple: 512 or 4096. */
	uint32_t block_bytes;
	/** The reference tag of the first block. */
	uint32_t ref_tag;
	/** The application tag. */
	uint16_t app_tag;
	/** A mask of the bits of #app_tag that are not compared. */
	uint16_t app_tag_ignored;
	/** ::rdmanic_pi_flag bits. */
	uint32_t flags;
	RDMANIC_RESERVED_16;
};

/**
 * Allocates a fast-registration MR that can also be mapped with PI.
 *
 * @param pd The PD.
 * @param max_fragments The maximum length of a list, from 1 to #RDMANIC_FRAGMENTS_MAX.
 * @param max_blocks The maximum number of blocks, from 1 to #RDMANIC_PI_BLOCKS_MAX.
 * @param[out] mr The MR. Release it with rdmanic_mr_dereg() or rdmanic_dev_close().
 * @retval 0 Success.
 * @retval -EINVAL @p max_fragments or @p max_blocks is out of range.
 * @retval -EOPNOTSUPP The device lacks `integrity`.
 * @retval -ENOMEM Out of memory, or the device already has rdmanic_limits::keys keys.
 * @threads Any.
 * @verbs The kernel's `ib_alloc_mr_integrity()`
 */
int rdmanic_mr_alloc_pi(struct rdmanic_pd *pd, uint32_t max_fragments, uint32_t max_blocks,
			struct rdmanic_mr **mr);

/**
 * Like rdmanic_mr_map(), with PI.
 *
 * @param mr An MR from rdmanic_mr_alloc_pi().
 * @param fragments The list. It holds whole blocks, which fragments may split at any offset.
 * @param count The number of entries in @p fragments.
 * @param pi The PI format, or NULL for none; copied before the call returns.
 * @retval 0 Success.
 * @retval -EINVAL A field of @p pi is invalid, neither memory nor the wire has tuples, the list has
 *   a partial block or more than `max_blocks`, or as for rdmanic_mr_map().
 * @retval -EOPNOTSUPP As for rdmanic_mr_map().
 * @threads Any, but one at a time for each MR.
 * @verbs The kernel's `ib_map_mr_sg_pi()`
 */
int rdmanic_mr_map_pi(struct rdmanic_mr *mr, const struct iovec *fragments, uint32_t count,
		      const struct rdmanic_pi *pi);

/** The PI check that failed. */
enum rdmanic_pi_field {
	RDMANIC_PI_GUARD = 1, /**< The guard. */
	RDMANIC_PI_APP_TAG,   /**< The application tag. */
	RDMANIC_PI_REF_TAG,   /**< The reference tag. */
	RDMANIC_PI_LENGTH,    /**< A message ended inside the block. */
};

/** A PI error, like the kernel's `struct ib_sig_err`. */
struct rdmanic_pi_error {
	enum rdmanic_pi_field field; /**< The check that failed. */
	uint32_t expected;	     /**< The expected value; for the guard, the CRC of the data. */
	uint32_t actual;	     /**< The value that was found. */
	uint64_t block;		     /**< The block's index in the MR. */
	RDMANIC_RESERVED_16;
};

/**
 * Gets and clears the first PI error since the previous call.
 *
 * @param mr The MR.
 * @param[out] error The error, if the result is true.
 * @return Whether there was an error.
 * @threads Any.
 * @verbs The kernel's `ib_check_mr_status()`
 */
bool rdmanic_mr_pi_error(struct rdmanic_mr *mr, struct rdmanic_pi_error *error);

/** Memory window types. The values are those of `enum ibv_mw_type`. */
enum rdmanic_mw_type {
	/** Every QP of the PD may use it, and a new binding replaces the current one. */
	RDMANIC_MW_TYPE_1 = 1,
	/** Only the QP that bound it may use it. Invalidate it before binding it again. */
	RDMANIC_MW_TYPE_2 = 2,
};

/**
 * Allocates an unbound MW. #RDMANIC_OP_BIND_MW binds it.
 *
 * @param pd The PD.
 * @param type The MW type.
 * @param[out] mw The MW. Release it with rdmanic_mw_free() or rdmanic_dev_close().
 * @retval 0 Success.
 * @retval -EINVAL @p type is invalid.
 * @retval -EOPNOTSUPP The device lacks `mem_window` (type 1) or `mem_window_type_2b` (type 2).
 * @retval -ENOMEM The device already has rdmanic_limits::keys keys.
 * @threads Any.
 * @verbs `ibv_alloc_mw()`
 */
int rdmanic_mw_alloc(struct rdmanic_pd *pd, enum rdmanic_mw_type type, struct rdmanic_mw **mw);

/**
 * Unbinds and frees an MW.
 *
 * @param mw The MW.
 * @threads Any.
 * @verbs `ibv_dealloc_mw()`
 */
void rdmanic_mw_free(struct rdmanic_mw *mw);

/**
 * Gets the key of an MW.
 *
 * @param mw The MW.
 * @return The key of the latest binding, whose low 8 bits the bind request chose.
 * @threads Any.
 * @verbs `ibv_mw.rkey`
 */
uint32_t rdmanic_mw_key(const struct rdmanic_mw *mw);

/**
 * Allocates zeroed, page-aligned shared memory.
 *
 * The device's other lanes can read it directly, so a large message from it is copied once instead
 * of twice. Register it like any other memory. After fork() it is shared with the child.
 *
 * @param dev The device.
 * @param length The size in bytes.
 * @param[out] addr The memory. Release it with rdmanic_mem_free() or rdmanic_dev_close().
 * @retval 0 Success.
 * @retval -EINVAL @p length is 0 or too large.
 * @retval -ENOMEM Out of memory.
 * @retval <0 The errno from creating the shared memory.
 * @threads Any.
 */
int rdmanic_mem_alloc(struct rdmanic_dev *dev, size_t length, void **addr);

/**
 * Frees memory from rdmanic_mem_alloc().
 *
 * @param dev The device that allocated it.
 * @param addr The address that rdmanic_mem_alloc() returned.
 * @retval 0 Success.
 * @retval -EBUSY An MR is registered within the memory.
 * @retval -EINVAL @p addr is not the start of an allocation of @p dev.
 * @threads Any.
 */
int rdmanic_mem_free(struct rdmanic_dev *dev, void *addr);

#ifdef __cplusplus
}
#endif

#endif
