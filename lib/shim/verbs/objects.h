/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Each object of the shim holds the ibv_* struct that the application sees and a burst API object.
 */
#pragma once

#include <infiniband/verbs.h>
#include <rdmanic_roce.h>

#include "event_queue.h"
#include "lane.h"
#include "sysfs.h"

constexpr uint8_t PORT_NUM = 1;
constexpr uint16_t DEFAULT_PKEY = 0xffff;
/* The LID of the `local` device, for applications that exchange no GID. */
constexpr uint16_t LOCAL_LID = 1;

/* In the order in which ibv_close_device() destroys them. */
enum object_type : uint8_t {
	OBJECT_QP,
	OBJECT_COMPLETION_COUNTER,
	OBJECT_AH,
	OBJECT_MW,
	OBJECT_MR,
	OBJECT_DMA_HANDLE,
	OBJECT_SRQ,
	OBJECT_CQ,
	OBJECT_PARENT_DOMAIN,
	OBJECT_TD,
	OBJECT_PD,
	OBJECT_TYPE_COUNT
};

struct object;

/* Destroys the burst API object. Returns 0 or an errno. */
typedef int release_fn(struct object *object);

/* The first member of every object that a context owns. */
struct object {
	struct list node;
	struct context *context; /* null after ibv_close_device() */
	enum object_type type;
	release_fn *release;
	/* Optional. Quiesces the object before the wait for event acknowledgements. */
	release_fn *stop;
	struct event_source events;		/* asynchronous */
	struct event_source *completion_events; /* of a CQ; otherwise null */
	uint32_t refcount;			/* references from other objects */
};

struct context {
	struct verbs_context verbs;
	struct rdmanic_dev *dev;
	struct shim_device *device;
	uint32_t fork_generation;
	struct event_queue async;
	struct event_source port_events;
	struct list objects[OBJECT_TYPE_COUNT];
	uint32_t object_counts[OBJECT_TYPE_COUNT];
	struct list groups; /* of struct context_group */
	uint32_t group_count;
	struct list node;
};

struct td {
	struct object object;
	struct ibv_td ibv;
	struct shim_lane *lane; /* null before its first QP */
};

/* Also a parent domain, which shares `pd` with `base`. */
struct pd {
	struct object object;
	struct ibv_pd ibv;
	struct rdmanic_pd *pd;
	struct pd *base;
	struct td *td;
};

struct mr {
	struct object object;
	struct ibv_mr ibv;
	struct rdmanic_mr *mr;
	struct pd *pd;
	struct object *dma_handle; /* or null */
};

struct mw {
	struct object object;
	struct ibv_mw ibv;
	struct rdmanic_mw *mw;
};

/* A burst API address handle belongs to one lane. */
struct ah_copy {
	struct shim_lane *lane;
	struct rdmanic_ah *ah;
	struct ah_copy *next; /* the list only grows, so it can be read without a lock */
};

struct ah {
	struct object object;
	struct ibv_ah ibv;
	struct ah_copy copy;
	struct rdmanic_ah_attr attr;
};

struct comp_channel {
	struct ibv_comp_channel ibv;
	struct event_queue queue;
};

/* The part of a CQ on one lane. It is the context of the burst API's CQ. */
struct cq_ring {
	struct shim_lane *lane;
	struct rdmanic_cq *cq;
	struct cq_ring *next; /* the list only grows, so it can be read without a lock */
	struct cq *owner;
	enum cq_class cq_class;
	bool armed;
	bool overflowed;
};

enum cq_notify_mode : uint8_t {
	CQ_NOTIFY_NONE,
	CQ_NOTIFY_SOLICITED,
	CQ_NOTIFY_ANY,
};

struct cq {
	struct object object;
	union {
		struct ibv_cq ibv;
		struct ibv_cq_ex ex;
	};
	/* Until `is_placed`, the ring is empty and may move to the lane of the first QP. */
	struct cq_ring ring;
	bool is_placed;
	bool single_threaded;
	enum cq_notify_mode notify_mode;
	uint32_t waiter_count;	   /* threads that wait in ibv_start_poll() */
	struct cq_ring *next_ring; /* of several, the one to poll first */
	void *creating_thread;
	struct pd *parent_domain;
	struct event_source completion_events;
	uint64_t wallclock_offset_ns; /* CLOCK_REALTIME minus the clock of timestamps */
	bool has_read_wallclock;      /* of `current` */
	struct rdmanic_wc current;    /* between ibv_start_poll() and ibv_end_poll() */
};

struct srq {
	struct object object;
	struct ibv_srq ibv;
	struct shim_lane *lane; /* until `is_placed`, it may move to the lane of the first QP */
	bool is_placed;
	struct rdmanic_rq *rq;
	uint32_t max_sge;
};

/* A multicast group to which QPs of a context are attached. */
struct context_group {
	struct list node;
	struct in6_addr gid;
	uint32_t refcount;
};

struct membership {
	struct list node;
	struct context_group *group;
};

/* Requests between ibv_wr_start() and ibv_wr_complete(). */
struct batch {
	struct rdmanic_wr *wrs;
	uint8_t *scratch; /* per request: SGE list or inline data, then TSO header */
	struct rdmanic_wr *current;
	struct rdmanic_wr discard; /* `current` after an error, so that setters need no check */
	uint32_t scratch_bytes;
	uint32_t count;
	int error;
	bool single_threaded;
};

/* A QP's reference to a completion counter. */
struct counter_reference {
	struct object *counter;
	struct counter_reference *next;
};

struct qp {
	struct object object;
	union {
		struct ibv_qp ibv;
		struct ibv_qp_ex ex;
	};
	struct shim_lane *lane;
	struct rdmanic_qp *qp;
	struct rdmanic_rq *rq;
	struct ibv_qp_cap cap;
	uint32_t opcodes; /* bit mask of the supported enum ibv_wr_opcode */
	uint16_t max_tso_header;
	struct batch *batch;
	struct counter_reference *counters;
	struct ibv_ah_attr ah_attr; /* as ibv_modify_qp() set it; `port_num` is 0 if it has not */
	struct list groups;
};

#define to_context(ptr) container_of(ptr, struct context, verbs.context)
#define to_td(ptr) container_of(ptr, struct td, ibv)
#define to_pd(ptr) container_of(ptr, struct pd, ibv)
#define to_mr(ptr) container_of(ptr, struct mr, ibv)
#define to_mw(ptr) container_of(ptr, struct mw, ibv)
#define to_ah(ptr) container_of(ptr, struct ah, ibv)
#define to_comp_channel(ptr) container_of(ptr, struct comp_channel, ibv)
#define to_cq(ptr) container_of(ptr, struct cq, ibv)
#define to_srq(ptr) container_of(ptr, struct srq, ibv)
#define to_qp(ptr) container_of(ptr, struct qp, ibv)
#define ex_to_cq(ptr) container_of(ptr, struct cq, ex)
#define ex_to_qp(ptr) container_of(ptr, struct qp, ex)

/*
 * Returns whether `context` was opened before fork(). A child must not use or destroy its objects.
 */
static inline bool context_is_inherited(const struct context *context)
{
	return context->fork_generation != shim_core.fork_generation;
}

static inline int device_set_capability_error(const char *call, const char *feature,
					      const char *capability)
{
	return shim_set_error(EOPNOTSUPP,
			      "%s: %s needs the '%s' capability, which this device lacks", call,
			      feature, capability);
}

static inline uint32_t mtu_to_bytes(enum ibv_mtu mtu)
{
	return 128U << mtu;
}

static inline enum ibv_mtu mtu_from_bytes(uint32_t bytes)
{
	return bytes < 256 ? IBV_MTU_256 : (enum ibv_mtu)(__builtin_ctz(bytes) - 7);
}

static inline struct ibv_qp_init_attr_ex qp_init_attr_extend(const struct ibv_qp_init_attr *attr,
							     struct ibv_pd *pd)
{
	return (struct ibv_qp_init_attr_ex){
		.qp_context = attr->qp_context,
		.send_cq = attr->send_cq,
		.recv_cq = attr->recv_cq,
		.srq = attr->srq,
		.cap = attr->cap,
		.qp_type = attr->qp_type,
		.sq_sig_all = attr->sq_sig_all,
		.comp_mask = IBV_QP_INIT_ATTR_PD,
		.pd = pd,
	};
}

/*
 * context.c. To create an object, call object_new(), the burst API, and then object_register() with
 * the control mutex held.
 */
int shim_set_inherited_error(const char *call);
[[nodiscard]] void *object_new(const char *call, struct ibv_context *context, size_t size);

/* Also enforces the device's max_qp, max_cq, max_srq or max_pd. Requires the control mutex. */
[[nodiscard]] void *object_new_limited(const char *call, struct ibv_context *context,
				       enum object_type type, size_t size);

/* Returns false, with the object freed and errno set, if `error` is not 0. */
[[nodiscard]] bool object_register(struct object *object, enum object_type type,
				   release_fn *release, int error);

/* Call it without a lock. */
[[nodiscard]] int object_destroy(const char *call, struct object *object);

void contexts_for_each(const struct shim_device *device,
		       void (*visit)(struct context *context, int arg), int arg);

/* Each sets its file's function pointers, which the inline functions of verbs.h call. */
void query_install_ops(struct verbs_context *verbs);
void memory_install_ops(struct verbs_context *verbs);
void cq_install_ops(struct verbs_context *verbs);
void qp_install_ops(struct verbs_context *verbs);
void post_install_ops(struct verbs_context *verbs);

/* device.c. Returns N for the device rdmanicN, or -1 if `device` is not one of the shim's. */
int device_get_index(const struct ibv_device *device);

/* cq.c. Requires the lock of the ring's lane. */
void cq_ring_set_armed(struct cq_ring *ring, bool armed);

/* Returns the ring of `cq` on `lane`, which it creates if needed. Requires the control mutex. */
[[nodiscard]] int cq_place_on_lane(const char *call, struct cq *cq, struct shim_lane *lane,
				   enum cq_class cq_class, struct rdmanic_cq **out);

/* cq_poll.c */
int cq_poll_completions(struct ibv_cq *ibv, int max_count, struct ibv_wc *out);
void cq_install_poll_ops(struct ibv_cq_ex *ex);

/* srq.c. Moves an SRQ that has had no QP to `lane`. Requires the control mutex. */
[[nodiscard]] int srq_place_on_lane(const char *call, struct srq *srq, struct shim_lane *lane);

/* query.c */
/* Truncates or zero-extends a struct, whose size depends on the application's verbs.h. */
void query_copy_struct(void *to, size_t to_size, const void *from, size_t from_size);

uint32_t device_get_object_limit(const struct rdmanic_dev *dev, enum object_type type);
uint16_t device_get_lid(const struct rdmanic_dev *dev);

/* UCX skips a port whose GID 0 is empty, so index 0 maps to the first GID that is not. */
uint32_t device_map_gid_index(const struct rdmanic_dev *dev, uint32_t index);

/* ah.c */
[[nodiscard]] int ah_attr_to_rdmanic(const char *call, const struct context *context,
				     const struct ibv_ah_attr *attr, struct rdmanic_ah_attr *out);
void shim_ah_attr_to_verbs(const struct rdmanic_ah_attr *attr, struct ibv_ah_attr *out);

/* Returns the copy of `ah` on `lane`, or null. It needs no lock. */
static inline struct rdmanic_ah *ah_find_copy(const struct ah *ah, const struct shim_lane *lane)
{
	const struct ah_copy *copy = &ah->copy;

	while (copy && unlikely(copy->lane != lane))
		copy = load_acquire(&copy->next);
	return copy ? copy->ah : nullptr;
}

/* Call it if ah_find_copy() fails. Requires the lane's lock. Returns null with errno set. */
struct rdmanic_ah *ah_create_copy(const char *call, struct ah *ah, struct shim_lane *lane);

/* Requires the control mutex. */
void shim_qp_leave_groups(struct qp *qp);

/* modify.c */
void shim_qp_attr_to_verbs(const struct rdmanic_roce_qp_attr *attr, struct ibv_qp_attr *out);
int shim_get_required_qp_attrs(enum ibv_qp_type type, enum ibv_qp_state next);

/* batch.c */
[[nodiscard]] int batch_create(struct qp *qp);
void batch_destroy(struct batch *batch);
