/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Traces one request at a time by sampling its send queue's indices. While a lane is traced, its
 * transport_ops are wrapped to sample before and after each step (a receive or a transmit). So the
 * transports hold no timestamps, and an untraced lane's loop has no tracing cost.
 */
#include "trace.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "clock.h"
#include "core_lane.h"
#include "error.h"
#include "fork.h"
#include "profile.h"
#include "send.h"
#include "shm_lane.h"

/* For a request that waits for Tx space, a shorter gap between polls is not NOT_POLLED time. */
constexpr uint64_t POLL_GAP_THRESHOLD_NS = 50 * NS_PER_US;

struct tracer {
	struct trace_hooks hooks;
	struct transport_ops traced_ops;
	const struct transport_ops *transport;
	rdmanic_trace_fn *report;
	void *arg;

	uint64_t step_end_ns;	   /* the end of the transport's last step */
	uint64_t receive_start_ns; /* the start of its last receive */
	bool asleep;		   /* armed since `receive_start_ns` */

	bool has_request;
	struct rdmanic_trace trace;
	enum rdmanic_stage stage;
	uint64_t stage_start_ns;
	uint32_t wqe_index;    /* in the send queue */
	uint64_t timestamp_ns; /* an earlier completion with this id is another request's */
	uint64_t cause_ns[RDMANIC_CAUSES];
	uint64_t retransmits;
	uint64_t rnr_naks;
	bool woke_peer;
};

static struct tracer *to_tracer(const struct rdmanic_lane *lane)
{
	return container_of(lane->trace_hooks, struct tracer, hooks);
}

static uint64_t trace_read_counter(const struct rdmanic_lane *lane, enum counter counter)
{
	return lane->counters->value[counter];
}

/* Ends `stage` at `end_ns`, if it is the request's current stage. */
static void trace_end_stage(struct tracer *tracer, enum rdmanic_stage stage, uint64_t end_ns)
{
	if (tracer->stage != stage)
		return;
	end_ns = RTE_MAX(end_ns, tracer->stage_start_ns);
	tracer->trace.stage_ns[tracer->stage++] = end_ns - tracer->stage_start_ns;
	tracer->stage_start_ns = end_ns;
}

/* Returns the traced request's QP, or null if no request is traced or it cannot complete. */
static struct rdmanic_qp *trace_get_qp(struct tracer *tracer, const struct rdmanic_lane *lane)
{
	struct rdmanic_qp *qp =
		tracer->has_request ? lane_find_qp(lane, tracer->trace.qpn) : nullptr;

	tracer->has_request = qp && (qp->state == RDMANIC_QP_RTS || qp->state == RDMANIC_QP_SQD) &&
			      serial_is_before(tracer->wqe_index, qp->sq.tail) &&
			      (tracer->stage != RDMANIC_STAGE_COMPLETION ||
			       qp->send_cq->head != qp->send_cq->tail);
	return tracer->has_request ? qp : nullptr;
}

static void trace_on_post(struct rdmanic_qp *qp, uint32_t count)
{
	struct tracer *tracer = to_tracer(qp->lane);
	uint32_t wqe_index = qp->sq.tail;

	if (trace_get_qp(tracer, qp->lane))
		return;
	while (count-- && !tracer->has_request)
		tracer->has_request = send_get_wqe(qp, --wqe_index)->wr.flags & RDMANIC_WR_SIGNALED;
	if (!tracer->has_request)
		return;
	tracer->trace =
		(struct rdmanic_trace){ .id = send_get_wqe(qp, wqe_index)->wr.id, .qpn = qp->qpn };
	tracer->wqe_index = wqe_index;
	tracer->stage = RDMANIC_STAGE_POST;
	tracer->retransmits = trace_read_counter(qp->lane, COUNTER_RETRANSMITS);
	tracer->rnr_naks = trace_read_counter(qp->lane, COUNTER_RNR_NAKS_RECEIVED);
	tracer->woke_peer = false;
	memset(tracer->cause_ns, 0, sizeof(tracer->cause_ns));
	tracer->asleep = false;
	tracer->step_end_ns = tracer->receive_start_ns = tracer->stage_start_ns =
		lane_read_clock_ns(qp->lane);
}

/*
 * Estimates when the response arrived that the receive at `start_ns` found. Sets `*cause` to the
 * reason for the delay between the two.
 */
static uint64_t trace_estimate_response_ns(const struct tracer *tracer,
					   const struct rdmanic_lane *lane, uint64_t start_ns,
					   enum rdmanic_cause *cause)
{
	uint64_t woken_ns = load_relaxed(&to_core_lane(lane)->shm->self->woken_ns);

	*cause = tracer->asleep ? RDMANIC_CAUSE_WAKE_UP : RDMANIC_CAUSE_NOT_POLLED;
	if (woken_ns > tracer->receive_start_ns && woken_ns < start_ns) {
		*cause = RDMANIC_CAUSE_WAKE_UP;
		return woken_ns;
	}
	return tracer->asleep ? start_ns : tracer->receive_start_ns;
}

static void trace_record_completion(struct tracer *tracer, const struct rdmanic_lane *lane,
				    uint64_t start_ns)
{
	enum rdmanic_cause cause;

	trace_end_stage(tracer, RDMANIC_STAGE_PEER,
			trace_estimate_response_ns(tracer, lane, start_ns, &cause));
	trace_end_stage(tracer, RDMANIC_STAGE_ACKNOWLEDGE, tracer->step_end_ns);
	tracer->cause_ns[cause] += tracer->trace.stage_ns[RDMANIC_STAGE_ACKNOWLEDGE];
	if (trace_read_counter(lane, COUNTER_RNR_NAKS_RECEIVED) != tracer->rnr_naks)
		tracer->cause_ns[RDMANIC_CAUSE_RNR] = TIMEOUT_INFINITE;
	else if (trace_read_counter(lane, COUNTER_RETRANSMITS) != tracer->retransmits)
		tracer->cause_ns[RDMANIC_CAUSE_RETRANSMIT] = TIMEOUT_INFINITE;
}

/* Ends the stages that the request finished in the step that began at `start_ns`. */
static void trace_end_step(struct tracer *tracer, const struct rdmanic_lane *lane,
			   uint64_t start_ns)
{
	struct rdmanic_qp *qp = trace_get_qp(tracer, lane);
	bool is_complete;

	if (!qp || tracer->stage == RDMANIC_STAGE_COMPLETION)
		return;
	if (tracer->stage < RDMANIC_STAGE_PEER && !tracer->asleep &&
	    (tracer->step_end_ns == tracer->stage_start_ns ||
	     start_ns - tracer->step_end_ns > POLL_GAP_THRESHOLD_NS))
		tracer->cause_ns[RDMANIC_CAUSE_NOT_POLLED] += start_ns - tracer->step_end_ns;
	tracer->step_end_ns = lane_read_clock_ns(lane);
	is_complete = serial_is_before(tracer->wqe_index, qp->sq.head);
	if (serial_is_before(tracer->wqe_index, qp->sq_started))
		trace_end_stage(tracer, RDMANIC_STAGE_POST, start_ns);
	if (is_complete ||
	    serial_is_before(tracer->wqe_index, tracer->transport->get_first_unsent(qp)))
		trace_end_stage(tracer, RDMANIC_STAGE_TRANSMIT, tracer->step_end_ns);
	if (is_complete)
		trace_record_completion(tracer, lane, start_ns);
}

static uint64_t trace_begin_step(struct tracer *tracer, const struct rdmanic_lane *lane)
{
	if (!tracer->has_request || tracer->stage == RDMANIC_STAGE_COMPLETION)
		return 0;
	tracer->timestamp_ns = lane->now_ns;
	return lane_read_clock_ns(lane);
}

static uint32_t trace_receive(struct rdmanic_lane *lane)
{
	struct tracer *tracer = to_tracer(lane);
	uint64_t start_ns = trace_begin_step(tracer, lane);
	uint32_t work = tracer->transport->receive(lane);

	trace_end_step(tracer, lane, start_ns);
	tracer->receive_start_ns = start_ns;
	tracer->asleep = false;
	return work;
}

static uint32_t trace_transmit(struct rdmanic_lane *lane)
{
	struct tracer *tracer = to_tracer(lane);
	uint64_t wakeups = trace_read_counter(lane, COUNTER_WAKEUPS_SENT);
	uint64_t start_ns = trace_begin_step(tracer, lane);
	uint32_t work = tracer->transport->transmit(lane);

	tracer->woke_peer |= trace_read_counter(lane, COUNTER_WAKEUPS_SENT) != wakeups;
	trace_end_step(tracer, lane, start_ns);
	return work;
}

static uint64_t trace_arm(struct rdmanic_lane *lane, bool one_sided, int *fd)
{
	struct tracer *tracer = to_tracer(lane);
	uint64_t timeout_ns = tracer->transport->arm(lane, one_sided, fd);

	tracer->asleep |= !one_sided && timeout_ns;
	return timeout_ns;
}

static enum rdmanic_cause trace_find_dominant_cause(struct tracer *tracer)
{
	const uint64_t *stage_ns = tracer->trace.stage_ns;
	uint64_t *cause_ns = tracer->cause_ns;
	uint64_t total_ns = 0;
	enum rdmanic_cause dominant = RDMANIC_CAUSE_PEER;

	for (unsigned int stage = 0; stage < RDMANIC_STAGES; stage++)
		total_ns += stage_ns[stage];
	cause_ns[RDMANIC_CAUSE_NOT_POLLED] += stage_ns[RDMANIC_STAGE_COMPLETION];
	cause_ns[tracer->woke_peer ? RDMANIC_CAUSE_WAKE_UP : RDMANIC_CAUSE_PEER] +=
		stage_ns[RDMANIC_STAGE_PEER];
	cause_ns[RDMANIC_CAUSE_QUEUED] = total_ns - cause_ns[RDMANIC_CAUSE_NOT_POLLED] -
					 cause_ns[RDMANIC_CAUSE_WAKE_UP] -
					 cause_ns[RDMANIC_CAUSE_PEER];
	for (enum rdmanic_cause cause = 0; cause < RDMANIC_CAUSES; cause++)
		if (cause_ns[cause] > cause_ns[dominant])
			dominant = cause;
	return dominant;
}

static void trace_on_cq_burst(struct rdmanic_lane *lane, const struct rdmanic_wc *wcs,
			      uint32_t count)
{
	struct tracer *tracer = to_tracer(lane);

	if (!tracer->has_request || tracer->stage != RDMANIC_STAGE_COMPLETION)
		return;
	for (const struct rdmanic_wc *wc = wcs; wc < wcs + count; wc++) {
		if (wc->qpn != tracer->trace.qpn || wc->id != tracer->trace.id ||
		    wc->op >= RDMANIC_OP_RECV || wc->timestamp_ns < tracer->timestamp_ns)
			continue;
		trace_end_stage(tracer, RDMANIC_STAGE_COMPLETION, lane_read_clock_ns(lane));
		tracer->trace.cause = trace_find_dominant_cause(tracer);
		tracer->has_request = false;
		tracer->report(tracer->arg, &tracer->trace);
		return;
	}
}

static void trace_add_to_profile(void *profile, const struct rdmanic_trace *trace)
{
	profile_add(profile, trace->stage_ns, trace->cause);
}

int rdmanic_lane_trace(struct rdmanic_lane *lane, rdmanic_trace_fn *report, void *arg)
{
	struct tracer *tracer;

	if (lane->trace_hooks) {
		tracer = to_tracer(lane);
		lane->transport = tracer->transport;
		lane->trace_hooks = nullptr;
		if (tracer->report == trace_add_to_profile)
			fork_unmap(tracer->arg, sizeof(struct profile));
		free(tracer);
	}
	if (!report)
		return 0;
	tracer = malloc(sizeof(*tracer));
	if (!tracer)
		return set_error_no_memory("tracing a lane");
	*tracer = (struct tracer){ .hooks = { trace_on_post, trace_on_cq_burst },
				   .traced_ops = *lane->transport,
				   .transport = lane->transport,
				   .report = report,
				   .arg = arg };
	tracer->traced_ops.receive = trace_receive;
	tracer->traced_ops.transmit = trace_transmit;
	tracer->traced_ops.arm = trace_arm;
	lane->transport = &tracer->traced_ops;
	lane->trace_hooks = &tracer->hooks;
	return 0;
}

static_assert((int)PROFILE_STAGES == RDMANIC_STAGES && (int)PROFILE_CAUSES == RDMANIC_CAUSES,
	      "struct profile and struct rdmanic_trace must have the same stages and causes");

/* The profile is a mapped file, so it is up to date however the process ends. */
int trace_start_from_environment(struct rdmanic_lane *lane)
{
	const char *directory = secure_getenv(PROFILE_DIRECTORY_VARIABLE);
	void *profile = MAP_FAILED;
	char path[PATH_MAX];
	int ret;
	int fd;

	if (!directory)
		return 0;
	snprintf(path, sizeof(path), "%s/XXXXXX", directory);
	FORK_OPEN_FD(&fd, mkostemp(path, O_CLOEXEC));
	if (fd < 0 && errno == ENOENT)
		return 0; /* `rdmanic run` has exited and removed the directory */
	if (fd >= 0)
		errno = posix_fallocate(fd, 0, sizeof(struct profile));
	if (fd >= 0 && errno == 0)
		profile = FORK_MAP(sizeof(struct profile),
				   mmap(nullptr, sizeof(struct profile), PROT_READ | PROT_WRITE,
					MAP_SHARED | MAP_POPULATE, fd, 0));
	ret = profile == MAP_FAILED
		      ? set_error(errno, "cannot create a profile in %s: %m", directory)
		      : rdmanic_lane_trace(lane, trace_add_to_profile, profile);
	if (ret < 0 && profile != MAP_FAILED)
		fork_unmap(profile, sizeof(struct profile));
	fork_close_fd(&fd);
	return ret;
}
