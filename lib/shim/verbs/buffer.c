/* SPDX-License-Identifier: BSD-3-Clause */
/* Buffers, DMA handles and ibv_reg_mr_ex(): see ibv_alloc_buf(3) and ibv_alloc_dmah(3). */
#include <stdlib.h>
#include <unistd.h>

#include "additions.h"
#include "objects.h"

/* `struct ibv_buf`, which is opaque. */
struct verbs_buffer {
	struct ibv_pd *pd;
	void *addr;
	size_t size;
};

/* Its attributes are hints for PCIe transactions, of which there are none. */
struct dma_handle {
	struct object object;
	struct verbs_dma_handle ibv;
};

#define to_dma_handle(ptr) container_of(ptr, struct dma_handle, ibv)

struct verbs_buffer *verbs_wrap_buffer(struct ibv_pd *pd, void *addr, size_t size, int dmabuf_fd)
{
	struct verbs_buffer *buffer;

	if (dmabuf_fd != -1)
		return errno_to_null(shim_set_error(
			EOPNOTSUPP, "ibv_alloc_user_buf: dmabuf_fd is %d, but must be -1",
			dmabuf_fd));
	buffer = malloc(sizeof(*buffer));
	if (buffer)
		*buffer = (struct verbs_buffer){ pd, addr, size };
	return buffer;
}

void verbs_unwrap_buffer(struct verbs_buffer *buffer)
{
	free(buffer);
}

void *verbs_alloc_buffer(struct ibv_pd *pd, size_t size, struct verbs_buffer **out)
{
	struct verbs_buffer *buffer = verbs_wrap_buffer(pd, nullptr, size, -1);
	const int error =
		buffer ? posix_memalign(&buffer->addr, (size_t)getpagesize(), size) : ENOMEM;

	if (error) {
		free(buffer);
		return errno_to_null(
			shim_set_error(error, "ibv_alloc_buf: cannot allocate size %zu", size));
	}
	*out = buffer;
	return buffer->addr;
}

void verbs_free_buffer(struct verbs_buffer *buffer)
{
	free(buffer->addr);
	free(buffer);
}

int verbs_export_buffer(struct verbs_buffer *buffer)
{
	return errno_to_status(shim_set_error(
		ENODATA, "ibv_export_buf_dmabuf_fd: buf is not backed by a dma-buf"));
}

static int dma_handle_release(struct object *object)
{
	return 0;
}

struct verbs_dma_handle *verbs_alloc_dma_handle(struct ibv_context *context,
						const struct verbs_dma_handle_attr *attr)
{
	SHIM_LOCKED();
	struct dma_handle *handle;

	if (attr->comp_mask & ~DMA_HANDLE_MASK_ALL)
		return errno_to_null(shim_set_error(
			EOPNOTSUPP, "ibv_alloc_dmah: comp_mask %#x has bits outside %#x",
			attr->comp_mask, DMA_HANDLE_MASK_ALL));
	handle = object_new("ibv_alloc_dmah", context, sizeof(*handle));
	if (!handle || !object_register(&handle->object, OBJECT_DMA_HANDLE, dma_handle_release, 0))
		return nullptr;
	handle->ibv.context = context;
	return &handle->ibv;
}

int verbs_free_dma_handle(struct verbs_dma_handle *handle)
{
	return object_destroy("ibv_dealloc_dmah", &to_dma_handle(handle)->object);
}

static int mr_check_buffer(const char *call, const struct ibv_pd *pd,
			   const struct verbs_mr_attr *attr)
{
	const struct verbs_buffer *buffer = attr->buffer;
	const uintptr_t offset = (uintptr_t)attr->addr - (uintptr_t)buffer->addr;

	if (pd != buffer->pd)
		return shim_set_error(EINVAL, "%s: pd %p is not %p, which allocated buf", call,
				      (const void *)pd, (void *)buffer->pd);
	if (offset > buffer->size || attr->length > buffer->size - offset)
		return shim_set_error(
			EINVAL, "%s: addr %p and length %zu exceed buf, which has %zu bytes at %p",
			call, attr->addr, attr->length, buffer->size, buffer->addr);
	return 0;
}

static int mr_check_attr(const char *call, const struct ibv_pd *pd,
			 const struct verbs_mr_attr *attr)
{
	const uint64_t required = attr->comp_mask & (MR_MASK_ADDR | MR_MASK_FD | MR_MASK_FD_OFFSET);

	if (required == (MR_MASK_FD | MR_MASK_FD_OFFSET) && !(attr->comp_mask & MR_MASK_BUFFER))
		return shim_set_error(EOPNOTSUPP, "%s: fd %d: dma-buf is not supported", call,
				      attr->fd);
	if (required != MR_MASK_ADDR || attr->comp_mask & ~MR_MASK_ALL)
		return shim_set_error(EINVAL,
				      "%s: comp_mask %#llx must have IBV_REG_MR_MASK_ADDR, and may "
				      "have _IOVA, _DMAH and _BUF",
				      call, (unsigned long long)attr->comp_mask);
	if (attr->comp_mask & MR_MASK_DMA_HANDLE && attr->dma_handle->context != pd->context)
		return shim_set_error(EINVAL, "%s: dmah belongs to another context than pd", call);
	return attr->comp_mask & MR_MASK_BUFFER ? mr_check_buffer(call, pd, attr) : 0;
}

static struct ibv_mr *mr_register_with_attr(const char *call, struct ibv_pd *pd,
					    const struct verbs_mr_attr *attr)
{
	const int error = mr_check_attr(call, pd, attr);
	struct ibv_mr *mr;

	if (error)
		return errno_to_null(error);
	mr = ibv_reg_mr_iova2(pd, attr->addr, attr->length,
			      attr->comp_mask & MR_MASK_IOVA ? attr->iova : (uintptr_t)attr->addr,
			      (unsigned int)attr->access);
	if (mr && attr->comp_mask & MR_MASK_DMA_HANDLE) {
		SHIM_LOCKED();

		to_mr(mr)->dma_handle = &to_dma_handle(attr->dma_handle)->object;
		to_mr(mr)->dma_handle->refcount++;
	}
	return mr;
}

struct ibv_mr *verbs_register_mr(struct ibv_pd *pd, const struct verbs_mr_attr *attr)
{
	return mr_register_with_attr("ibv_reg_mr_ex", pd, attr);
}

struct ibv_mr *verbs_register_buffer(struct ibv_pd *pd, struct verbs_buffer *buffer, void *addr,
				     size_t length, int access)
{
	const struct verbs_mr_attr attr = { .length = length,
					    .access = access,
					    .comp_mask = MR_MASK_ADDR | MR_MASK_BUFFER,
					    .addr = addr,
					    .buffer = buffer };

	return mr_register_with_attr("ibv_reg_buf_mr", pd, &attr);
}
