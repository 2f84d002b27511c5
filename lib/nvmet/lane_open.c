/* SPDX-License-Identifier: BSD-3-Clause */
/* Opening and closing a lane. */
#include <sys/eventfd.h>
#include <unistd.h>

#include "nvmet_internal.h"

/* Exceeds LANE_QUEUES_MAX, since each queue pair can hold one receive with a partial message. */
constexpr uint32_t SRQ_DEPTH = 2 * LANE_QUEUES_MAX;

/* Without RNR retry a SEND cannot wait for a receive, so each queue pair has its own RQ instead. */
static int nvmet_lane_create_srq(struct rdmanic_nvmet_lane *lane)
{
	const struct rdmanic_srq_attr attr = { .pd = lane->target->pd, .depth = SRQ_DEPTH };
	int ret;

	if (!rdmanic_cap_rnr_retry(lane->target->dev))
		return 0;
	ret = nvmet_propagate_error(rdmanic_srq_create(lane->lane, &attr, &lane->srq));
	return ret < 0 ? ret
		       : capsule_post_buffers(&lane->capsules, lane->target, lane->srq, SRQ_DEPTH);
}

static int nvmet_lane_bind_listener(struct rdmanic_nvmet_lane *lane, uint32_t flags)
{
	const struct sockaddr_in6 any = { .sin6_family = AF_INET6,
					  .sin6_port = htons(lane->target->port) };
	int ret;

	if (lane->listener)
		rdmanic_conn_destroy(lane->listener);
	lane->listener = nullptr;
	ret = rdmanic_conn_create(lane->lane, RDMANIC_PS_TCP, nullptr, &lane->listener);
	return ret < 0 ? ret : rdmanic_bind(lane->listener, (const struct sockaddr *)&any, flags);
}

static int nvmet_lane_listen(struct rdmanic_nvmet_lane *lane)
{
	struct rdmanic_nvmet *target = lane->target;
	struct rdmanic_conn_info info;
	/*
	 * The first lane binds exclusively first: sharing the port with another target would split
	 * a host's queues between the two.
	 */
	int ret = list_empty(&target->lanes) ? nvmet_lane_bind_listener(lane, 0) : 0;

	if (ret == 0)
		ret = nvmet_lane_bind_listener(lane, RDMANIC_BIND_SHARED);
	if (ret == 0)
		ret = rdmanic_listen(lane->listener, 0);
	if (ret < 0)
		return nvmet_propagate_error(ret);
	rdmanic_conn_info(lane->listener, &info);
	store_relaxed(&target->port, ntohs(((struct sockaddr_in6 *)&info.local)->sin6_port));
	return 0;
}

static int nvmet_lane_alloc_resources(struct rdmanic_nvmet_lane *lane)
{
	struct rdmanic_nvmet *target = lane->target;
	int ret;

	if (CLOFORK_OPEN_FD(&lane->wake_fd_entry, &lane->wake_fd,
			    eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0)
		return set_error(errno, "rdmanic_nvmet_lane_open: eventfd() failed: %m");
	ret = nvmet_propagate_error(rdmanic_lane_open(target->dev, &lane->lane));
	if (ret == 0)
		ret = nvmet_propagate_error(
			rdmanic_cq_create(lane->lane, lane->cq_entry_count, nullptr, &lane->cq));
	if (ret == 0)
		ret = nvmet_lane_create_srq(lane);
	if (ret == 0)
		ret = chunk_pool_open(&lane->pool, target);
	pthread_mutex_lock(&target->lock);
	if (ret == 0) {
		lane->readers = reader_table_acquire(target);
		ret = lane->readers ? 0 : set_error_no_memory("a lane's range locks");
	}
	if (ret == 0)
		ret = nvmet_lane_listen(lane);
	if (ret == 0)
		list_append(&target->lanes, &lane->node);
	pthread_mutex_unlock(&target->lock);
	return ret < 0 ? ret : target_start(target);
}

int rdmanic_nvmet_lane_open(struct rdmanic_nvmet *target, struct rdmanic_nvmet_lane **out)
{
	struct rdmanic_nvmet_lane *lane;
	int ret;

	if (!target->host_count && !target->allows_any_host)
		return set_error(
			EACCES,
			"no host may connect on %s: give --allow-host NQN or --allow-any-host "
			"(in the API, config.hosts or rdmanic_nvmet_allow_any_host())",
			rdmanic_dev_info(target->dev)->name);
	lane = calloc(1, sizeof(*lane));
	if (!lane)
		return set_error_no_memory("a lane");
	lane->target = target;
	lane->cq_entry_count = SRQ_DEPTH;
	lane->can_invalidate = rdmanic_verbs_has(rdmanic_verbs_caps(target->dev),
						 RDMANIC_VERBS_CAP_MEM_EXTENSIONS);
	lane->can_use_frmr =
		lane->can_invalidate &&
		rdmanic_driver_has(rdmanic_driver_caps(target->dev), RDMANIC_DRIVER_CAP_SG_GAPS);
	list_init(&lane->qpairs);
	list_init(&lane->stalled_qpairs);
	list_init(&lane->disconnected_qpairs);
	list_init(&lane->reading_qpairs);
	list_init(&lane->lock_waiters);
	list_init(&lane->node);
	pthread_mutex_init(&lane->wake_lock, nullptr);
	ret = nvmet_lane_alloc_resources(lane);
	if (ret < 0) {
		rdmanic_nvmet_lane_close(lane);
		return ret;
	}
	*out = lane;
	return 0;
}

void rdmanic_nvmet_lane_close(struct rdmanic_nvmet_lane *lane)
{
	/* In a forked child `wake_fd` is -1, and the queues and the I/O are the parent's. */
	if (!lane || (lane->lane && lane->wake_fd < 0))
		return;
	if (lane->listener)
		rdmanic_conn_destroy(lane->listener);
	nvmet_lane_disconnect_all(lane, "the target is stopping");
	while (lane->qpair_count)
		if (!rdmanic_nvmet_lane_poll(lane) && lane->qpair_count)
			nvmet_lane_sleep(lane);
	pthread_mutex_lock(&lane->target->lock);
	list_remove(&lane->node);
	if (lane->readers)
		lane->readers->in_use = false;
	for (enum lane_stat stat = 0; stat < STAT_COUNT; stat++)
		lane->target->closed_lane_stats[stat] += lane->stats[stat];
	pthread_mutex_unlock(&lane->target->lock);
	rdmanic_lane_close(lane->lane);
	uring_close(&lane->uring);
	arena_close(&lane->capsules);
	arena_close(&lane->pool.arena);
	clofork_close_fd(&lane->wake_fd_entry, &lane->wake_fd);
	pthread_mutex_destroy(&lane->wake_lock);
	free(lane);
}
