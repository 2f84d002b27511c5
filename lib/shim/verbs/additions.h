/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What libibverbs has added since rdma-core 44, as in libibverbs/verbs.h of version 66. The C names
 * differ from the symbols, so that this compiles with the headers of any version.
 */
#pragma once

#include <infiniband/verbs.h>

constexpr uint32_t PARENT_DOMAIN_ALLOW_CC_UNPROTECTED_ALLOC = 1 << 2;
constexpr int WR_OPCODE_FLUSH = 14;

/* `enum ibv_mr_init_attr_mask` */
enum : uint64_t {
	MR_MASK_IOVA = 1 << 0,
	MR_MASK_ADDR = 1 << 1,
	MR_MASK_FD = 1 << 2,
	MR_MASK_FD_OFFSET = 1 << 3,
	MR_MASK_DMA_HANDLE = 1 << 4,
	MR_MASK_BUFFER = 1 << 5,
	MR_MASK_ALL = (1 << 6) - 1,
};

/* `struct ibv_mr_init_attr` */
struct verbs_mr_attr {
	size_t length;
	int access;
	uint64_t comp_mask;
	uint64_t iova;
	void *addr;
	int fd;
	uint64_t fd_offset;
	struct verbs_dma_handle *dma_handle;
	struct verbs_buffer *buffer;
};

/* `struct ibv_dmah` */
struct verbs_dma_handle {
	struct ibv_context *context;
};

/* The beginning of `struct ibv_dmah_init_attr`. */
struct verbs_dma_handle_attr {
	uint32_t comp_mask;
};
constexpr uint32_t DMA_HANDLE_MASK_ALL = (1 << 3) - 1;

/* `struct ibv_comp_cntr` */
struct verbs_counter {
	struct ibv_context *context;
	uint32_t handle;
};

/* `struct ibv_comp_cntr_caps` */
struct verbs_counter_caps {
	uint64_t max_value;
	uint32_t max_counters;
	uint32_t supported_ops;
};

/* `struct ibv_comp_cntr_init_attr` */
struct verbs_counter_attr {
	uint32_t comp_mask;
	uint32_t type;
	uint32_t flags;
};
constexpr uint32_t COUNTER_TYPE_BYTES = 1;

/* `struct ibv_qp_attach_comp_cntr_attr`. The bits of `ops` are those of enum rdmanic_counted_op. */
struct verbs_counter_attach_attr {
	uint32_t comp_mask;
	uint32_t ops;
};

/* buffer.c */
void *verbs_alloc_buffer(struct ibv_pd *pd, size_t size,
			 struct verbs_buffer **out) __asm__("ibv_alloc_buf");
void verbs_free_buffer(struct verbs_buffer *buffer) __asm__("ibv_free_buf");
struct verbs_buffer *verbs_wrap_buffer(struct ibv_pd *pd, void *addr, size_t size,
				       int dmabuf_fd) __asm__("ibv_alloc_user_buf");
void verbs_unwrap_buffer(struct verbs_buffer *buffer) __asm__("ibv_free_user_buf");
int verbs_export_buffer(struct verbs_buffer *buffer) __asm__("ibv_export_buf_dmabuf_fd");
struct ibv_mr *verbs_register_buffer(struct ibv_pd *pd, struct verbs_buffer *buffer, void *addr,
				     size_t length, int access) __asm__("ibv_reg_buf_mr");
struct ibv_mr *verbs_register_mr(struct ibv_pd *pd,
				 const struct verbs_mr_attr *attr) __asm__("ibv_reg_mr_ex");
struct verbs_dma_handle *
verbs_alloc_dma_handle(struct ibv_context *context,
		       const struct verbs_dma_handle_attr *attr) __asm__("ibv_alloc_dmah");
int verbs_free_dma_handle(struct verbs_dma_handle *handle) __asm__("ibv_dealloc_dmah");

/* completion_counter.c */
int verbs_query_counter_caps(struct ibv_context *context, struct verbs_counter_caps *out,
			     size_t size) __asm__("_ibv_query_comp_cntr_caps");
struct verbs_counter *
verbs_create_counter(struct ibv_context *context,
		     const struct verbs_counter_attr *attr) __asm__("ibv_create_comp_cntr");
int verbs_destroy_counter(struct verbs_counter *counter) __asm__("ibv_destroy_comp_cntr");
int verbs_attach_counter(
	struct ibv_qp *ibv, struct verbs_counter *counter,
	const struct verbs_counter_attach_attr *attr) __asm__("ibv_qp_attach_comp_cntr");
int verbs_read_counter_value(struct verbs_counter *counter,
			     uint64_t *result) __asm__("ibv_read_comp_cntr");
int verbs_set_counter_value(struct verbs_counter *counter,
			    uint64_t new_value) __asm__("ibv_set_comp_cntr");
int verbs_add_counter_value(struct verbs_counter *counter,
			    uint64_t amount) __asm__("ibv_inc_comp_cntr");
int verbs_read_counter_error_value(struct verbs_counter *counter,
				   uint64_t *result) __asm__("ibv_read_err_comp_cntr");
int verbs_set_counter_error_value(struct verbs_counter *counter,
				  uint64_t new_value) __asm__("ibv_set_err_comp_cntr");
int verbs_add_counter_error_value(struct verbs_counter *counter,
				  uint64_t amount) __asm__("ibv_inc_err_comp_cntr");

/* query.c */
int verbs_query_port_speed(struct ibv_context *context, uint32_t port_num,
			   uint64_t *speed) __asm__("ibv_query_port_speed");

/* names.c */
const char *verbs_get_opcode_name(enum ibv_wr_opcode opcode) __asm__("ibv_wr_opcode_str");
