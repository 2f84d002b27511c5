/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Protection, parent and thread domains, memory regions and memory windows.
 *
 * The burst API's memory calls are thread-safe. Those that can fault pages in or unmap them are
 * made without the control mutex, because holding it would stall other threads' control calls.
 */
#include "additions.h"
#include "objects.h"

#undef ibv_reg_mr
#undef ibv_reg_mr_iova

static int pd_release(struct object *object)
{
	return shim_convert_result("ibv_dealloc_pd", rdmanic_pd_free(((struct pd *)object)->pd));
}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
	SHIM_LOCKED();
	struct pd *pd = object_new_limited(__func__, context, OBJECT_PD, sizeof(*pd));

	if (!pd || !object_register(
			   &pd->object, OBJECT_PD, pd_release,
			   shim_convert_result(
				   __func__, rdmanic_pd_alloc(to_context(context)->dev, &pd->pd))))
		return nullptr;
	pd->ibv.context = context;
	return &pd->ibv;
}

int ibv_dealloc_pd(struct ibv_pd *pd)
{
	return object_destroy(__func__, &to_pd(pd)->object);
}

static int td_release(struct object *object)
{
	return 0;
}

static struct ibv_td *memory_alloc_td(struct ibv_context *context, struct ibv_td_init_attr *attr)
{
	SHIM_LOCKED();
	struct td *td = object_new("ibv_alloc_td", context, sizeof(*td));

	if (!td ||
	    !object_register(&td->object, OBJECT_TD, td_release, attr->comp_mask ? EINVAL : 0))
		return nullptr;
	td->ibv.context = context;
	return &td->ibv;
}

static int memory_dealloc_td(struct ibv_td *td)
{
	return object_destroy("ibv_dealloc_td", &to_td(td)->object);
}

static int parent_domain_release(struct object *object)
{
	struct pd *pd = (struct pd *)object;

	pd->base->object.refcount--;
	if (pd->td)
		pd->td->object.refcount--;
	return 0;
}

static int parent_domain_check_attr(const struct ibv_context *context,
				    const struct ibv_parent_domain_init_attr *attr)
{
	if (attr->comp_mask &
	    ~(IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS | IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT |
	      PARENT_DOMAIN_ALLOW_CC_UNPROTECTED_ALLOC))
		return shim_set_error(EINVAL,
				      "ibv_alloc_parent_domain: comp_mask %#x has unknown bits",
				      attr->comp_mask);
	if (!attr->pd || attr->pd->context != context || (attr->td && attr->td->context != context))
		return shim_set_error(EINVAL, "ibv_alloc_parent_domain: pd is NULL, or pd or td "
					      "belongs to another context");
	return 0;
}

/* attr->alloc and attr->free are for buffers that an adapter accesses, so they are never called. */
static struct ibv_pd *memory_alloc_parent_domain(struct ibv_context *context,
						 struct ibv_parent_domain_init_attr *attr)
{
	SHIM_LOCKED();
	struct pd *pd = object_new("ibv_alloc_parent_domain", context, sizeof(*pd));

	if (!pd || !object_register(&pd->object, OBJECT_PARENT_DOMAIN, parent_domain_release,
				    parent_domain_check_attr(context, attr)))
		return nullptr;
	pd->ibv.context = context;
	pd->base = to_pd(attr->pd);
	pd->base->object.refcount++;
	pd->pd = pd->base->pd;
	if (attr->td) {
		pd->td = to_td(attr->td);
		pd->td->object.refcount++;
	}
	return &pd->ibv;
}

static uint32_t mr_strip_optional_access(unsigned int access)
{
	return access & ~(IBV_ACCESS_HUGETLB | IBV_ACCESS_OPTIONAL_RANGE);
}

static int mr_release(struct object *object)
{
	struct mr *mr = (struct mr *)object;
	const int error =
		mr->mr ? shim_convert_result("ibv_dereg_mr", rdmanic_mr_dereg(mr->mr)) : 0;

	if (error)
		return error;
	mr->pd->object.refcount--;
	if (mr->dma_handle)
		mr->dma_handle->refcount--;
	return 0;
}

static void mr_fill_verbs_struct(struct mr *mr, struct ibv_pd *pd,
				 const struct rdmanic_mr_attr *attr)
{
	const uint32_t key = rdmanic_mr_key(mr->mr);

	mr->pd = to_pd(pd);
	mr->pd->object.refcount++;
	mr->ibv = (struct ibv_mr){
		.context = pd->context,
		.pd = pd,
		.addr = attr->addr,
		.length = attr->length,
		.handle = key,
		.lkey = key,
		.rkey = key,
	};
}

static struct ibv_mr *mr_create_object(struct ibv_pd *pd, const struct rdmanic_mr_attr *attr)
{
	struct mr *mr = object_new("ibv_reg_mr", pd->context, sizeof(*mr));

	if (!mr)
		return nullptr;

	const int error = shim_convert_result("ibv_reg_mr", rdmanic_mr_create(attr, &mr->mr));
	SHIM_LOCKED();

	if (!object_register(&mr->object, OBJECT_MR, mr_release, error))
		return nullptr;
	mr_fill_verbs_struct(mr, pd, attr);
	return &mr->ibv;
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
				unsigned int access)
{
	struct rdmanic_mr_attr attr = {
		.pd = to_pd(pd)->pd,
		.addr = addr,
		.length = length,
		.iova = access & IBV_ACCESS_ZERO_BASED ? 0 : iova,
		.access = mr_strip_optional_access(access),
	};

	return mr_create_object(pd, &attr);
}

struct ibv_mr *ibv_reg_mr_iova(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
			       int access)
{
	return ibv_reg_mr_iova2(pd, addr, length, iova, (unsigned int)access);
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *addr, size_t length, int access)
{
	return ibv_reg_mr_iova2(pd, addr, length, (uintptr_t)addr, (unsigned int)access);
}

int ibv_rereg_mr(struct ibv_mr *ibv, int flags, struct ibv_pd *pd, void *addr, size_t length,
		 int access)
{
	struct mr *mr = to_mr(ibv);
	struct rdmanic_mr_attr attr;
	int error =
		context_is_inherited(mr->object.context) ? shim_set_inherited_error(__func__) : 0;

	if (!(flags & IBV_REREG_MR_CHANGE_PD))
		pd = ibv->pd;
	if ((flags & ~IBV_REREG_MR_FLAGS_SUPPORTED) || !pd || pd->context != ibv->context ||
	    ((flags & IBV_REREG_MR_CHANGE_TRANSLATION) && (!addr || !length)) ||
	    (access && !(flags & IBV_REREG_MR_CHANGE_ACCESS))) {
		shim_set_error(EINVAL,
			       "ibv_rereg_mr: flags %#x are unknown or do not match pd %p, addr "
			       "%p, length %zu and access %#x",
			       flags, (void *)pd, addr, length, access);
		return IBV_REREG_MR_ERR_INPUT;
	}
	rdmanic_mr_query(mr->mr, &attr);
	attr.pd = to_pd(pd)->pd;
	if (flags & IBV_REREG_MR_CHANGE_TRANSLATION) {
		attr.addr = addr;
		attr.length = length;
		attr.iova = (uintptr_t)addr;
	}
	if (flags & IBV_REREG_MR_CHANGE_ACCESS)
		attr.access = mr_strip_optional_access((unsigned int)access);
	if (error || shim_convert_result(__func__, rdmanic_mr_rereg(mr->mr, &attr)))
		return IBV_REREG_MR_ERR_CMD;

	SHIM_LOCKED();

	mr->pd->object.refcount--;
	mr_fill_verbs_struct(mr, pd, &attr);
	return 0;
}

int ibv_dereg_mr(struct ibv_mr *ibv)
{
	struct mr *mr = to_mr(ibv);

	if (mr->object.context && !context_is_inherited(mr->object.context)) {
		const int error = shim_convert_result(__func__, rdmanic_mr_dereg(mr->mr));

		if (error)
			return error;
		mr->mr = nullptr;
	}
	return object_destroy(__func__, &mr->object);
}

/* Completes before it returns, with or without IBV_ADVISE_MR_FLAG_FLUSH. */
static int memory_advise_mr(struct ibv_pd *pd, enum ibv_advise_mr_advice advice, uint32_t flags,
			    struct ibv_sge *list, uint32_t count)
{
	if (context_is_inherited(to_context(pd->context)))
		return shim_set_inherited_error("ibv_advise_mr");
	if (flags & ~IBV_ADVISE_MR_FLAG_FLUSH)
		return shim_set_error(
			EINVAL,
			"ibv_advise_mr: flags %#x has bits other than IBV_ADVISE_MR_FLAG_FLUSH",
			flags);
	return shim_convert_result("ibv_advise_mr",
				   rdmanic_mr_advise(to_pd(pd)->pd, (enum rdmanic_advice)advice,
						     (const struct rdmanic_sge *)list, count));
}

static int mw_release(struct object *object)
{
	struct mw *mw = (struct mw *)object;

	rdmanic_mw_free(mw->mw);
	to_pd(mw->ibv.pd)->object.refcount--;
	return 0;
}

static struct ibv_mw *memory_alloc_mw(struct ibv_pd *pd, enum ibv_mw_type type)
{
	struct mw *mw = object_new("ibv_alloc_mw", pd->context, sizeof(*mw));

	if (!mw)
		return nullptr;

	const int error = shim_convert_result(
		"ibv_alloc_mw",
		rdmanic_mw_alloc(to_pd(pd)->pd, (enum rdmanic_mw_type)type, &mw->mw));
	SHIM_LOCKED();

	if (!object_register(&mw->object, OBJECT_MW, mw_release, error))
		return nullptr;
	to_pd(pd)->object.refcount++;
	mw->ibv = (struct ibv_mw){
		.context = pd->context,
		.pd = pd,
		.rkey = rdmanic_mw_key(mw->mw),
		.type = type,
	};
	return &mw->ibv;
}

static int memory_dealloc_mw(struct ibv_mw *mw)
{
	return object_destroy("ibv_dealloc_mw", &to_mw(mw)->object);
}

void memory_install_ops(struct verbs_context *verbs)
{
	verbs->advise_mr = memory_advise_mr;
	verbs->alloc_td = memory_alloc_td;
	verbs->dealloc_td = memory_dealloc_td;
	verbs->alloc_parent_domain = memory_alloc_parent_domain;
	verbs->context.ops.alloc_mw = memory_alloc_mw;
	verbs->context.ops.dealloc_mw = memory_dealloc_mw;
}
