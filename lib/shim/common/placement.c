/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Assigns CQs to lanes. A QP number contains its lane's slot, so the lane is fixed before any
 * thread has used the QP, and the thread that will use it must be predicted.
 */
#include <limits.h>
#include <sys/param.h>
#include <sys/sysinfo.h>

#include "lane.h"

constexpr unsigned int QPN_SLOT_SHIFT = 16;
/* Limits on a device's lanes in one process. A thread may use two, for the ends of a loopback. */
constexpr uint32_t SPECULATIVE_LANES_PER_CPU = 2;
constexpr uint32_t MAX_SPECULATIVE_LANES = 32;
/* So that one thread's speculative lanes leave room for those of other threads. */
constexpr uint32_t LANES_PER_SPECULATIVE_LANE = 2;

/* How well an open lane suits a new CQ, from worst to best. */
enum lane_match : uint8_t {
	/* Another thread polls it, or created its CQs. */
	MATCH_OTHER_THREAD,
	/*
	 * The thread created a CQ of the same class for it, which nobody has polled. That is how a
	 * main thread prepares its workers' queues, so a new lane is opened speculatively.
	 */
	MATCH_SAME_CLASS,
	MATCH_UNUSED,
	/* The thread's CQs on it are of the other class, as with the RC and UD transports of UCX.
	 */
	MATCH_OTHER_CLASS,
	/* The thread polls it, so it probably creates queues for itself. */
	MATCH_POLLED,
};

static enum lane_match placement_match_lane(const struct shim_lane *lane, const void *thread,
					    enum cq_class cq_class)
{
	const void *polling_thread = load_relaxed(&lane->polling_thread);

	if (!lane_get_cq_count(lane))
		return MATCH_UNUSED;
	if (polling_thread)
		return polling_thread == thread ? MATCH_POLLED : MATCH_OTHER_THREAD;
	if (lane->creating_thread != thread)
		return MATCH_OTHER_THREAD;
	return lane->cq_counts[cq_class] ? MATCH_SAME_CLASS : MATCH_OTHER_CLASS;
}

/* The number of processes that an MPI launcher starts on this host, or 1. */
static uint32_t placement_get_rank_count(void)
{
	/* Open MPI's mpirun and MPICH's mpiexec set the first two, and srun the last. */
	static const char *const variables[] = { "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS",
						 "SLURM_STEP_TASKS_PER_NODE" };

	for (size_t i = 0; i < ARRAY_SIZE(variables); i++) {
		const char *text = getenv(variables[i]);
		const long count = text ? strtol(text, nullptr, 10) : 0;

		if (count > 0)
			return (uint32_t)MIN(count, INT_MAX);
	}
	return 1;
}

/*
 * Half of the device's slots are left for the first lanes of other processes. The ranks of an MPI
 * job may need all of them, and the last may not have started yet, so each gets an equal share. On
 * a removed device, only the existing lanes fail new QPs.
 */
static bool placement_may_open_lane(const struct shim_device *device, uint32_t lane_count,
				    bool is_speculative)
{
	const uint32_t slot_count = rdmanic_dev_info(device->dev)->limits.lanes;
	const uint32_t rank_count = placement_get_rank_count();
	const uint32_t limit =
		MIN(SPECULATIVE_LANES_PER_CPU * (uint32_t)get_nprocs(), MAX_SPECULATIVE_LANES);

	if (is_speculative ? rank_count > 1 || lane_count >= limit
			   : lane_count >= LANES_PER_SPECULATIVE_LANE * limit)
		return false;
	return lane_count < slot_count / rank_count && !load_relaxed(&device->lane->is_removed) &&
	       rdmanic_dev_lane_count(device->dev) < slot_count / 2;
}

struct shim_lane *placement_select_lane(struct shim_device *device, void *thread,
					enum cq_class cq_class, bool is_independent)
{
	enum lane_match best_match = MATCH_OTHER_THREAD;
	struct shim_lane *best = device->lane;
	uint32_t lane_count = 0;

	shim_for_each_lane(lane)
	{
		enum lane_match match;

		if (lane->device != device)
			continue;
		lane_count++;
		match = placement_match_lane(lane, is_independent ? nullptr : thread, cq_class);
		if (match > best_match ||
		    (match == best_match && lane_get_cq_count(lane) < lane_get_cq_count(best))) {
			best = lane;
			best_match = match;
		}
	}
	if (best_match < MATCH_UNUSED &&
	    placement_may_open_lane(device, lane_count, best_match == MATCH_SAME_CLASS) &&
	    lane_open("ibv_create_qp", device, &best) != 0)
		shim_log_verbose("ibv_create_qp: the QP shares one of the %u open lanes",
				 lane_count);
	store_relaxed(&best->creating_thread, thread);
	store_relaxed(&best->polling_thread, nullptr);
	return best;
}

void placement_count_cq(struct shim_lane *lane, enum cq_class cq_class, int delta)
{
	const bool was_used = lane_get_cq_count(lane) != 0;

	store_relaxed(&lane->cq_counts[cq_class], lane->cq_counts[cq_class] + delta);
	store_relaxed(&shim_core.used_lane_count,
		      shim_core.used_lane_count + (lane_get_cq_count(lane) != 0) - was_used);
}

void placement_record_qp(struct shim_lane *lane, uint32_t qpn)
{
	store_relaxed(&lane->slot, (uint8_t)(qpn >> QPN_SLOT_SHIFT));
}

struct shim_lane *placement_get_thread_lane(const struct shim_device *device)
{
	shim_for_each_lane(lane)
	{
		if (lane->device == device &&
		    load_relaxed(&lane->polling_thread) == __builtin_thread_pointer())
			return lane;
	}
	return device->lane;
}

struct shim_lane *shim_find_lane(const struct shim_device *device, uint32_t qpn)
{
	const uint32_t slot = qpn >> QPN_SLOT_SHIFT;

	shim_for_each_lane(lane)
	{
		if (slot && load_relaxed(&lane->slot) == slot &&
		    load_relaxed(&lane->device) == device)
			return lane;
	}
	return nullptr;
}
