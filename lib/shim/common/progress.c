/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A lane's progress thread. It sleeps on the lane's descriptor, so it does not compete for the CPU
 * with an application that busy-polls.
 */
#include <poll.h>
#include <sched.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>
#include <time.h>
#include <unistd.h>

#include "exit_hook.h"
#include "fork.h"
#include "progress.h"
#include "thread.h"

/* The longest time for which the lane stalls after the application's last call. */
constexpr uint64_t TICK_NS = NS_PER_MS;
/* How long to busy-poll after traffic to an idle application, to save a wake-up per request. */
constexpr uint64_t BUSY_POLL_NS = 50 * NS_PER_US;
/* Covers the wake-up of the peer's progress thread, so that both ends can enable the predictor. */
constexpr uint64_t REPLY_TIMEOUT_NS = 100 * NS_PER_US;
constexpr uint64_t TIME_SLICE_NS = 100 * NS_PER_US;
/* The sleep time while the thread ignores the lane's descriptor. */
constexpr uint64_t POLL_INTERVAL_NS = 250 * NS_PER_US;
constexpr uint32_t POLLS_PER_CLOCK_READ = 16;
/* Several ticks, because filling a send queue at one system call per post takes that long. */
constexpr uint64_t POLL_HISTORY_NS = 16 * TICK_NS;
/* The longest time for which a post is deferred, excluding the thread's wake-up latency. */
constexpr uint64_t FLUSH_TIMEOUT_NS = 40 * NS_PER_US;
/* A batch that starts this close to the flush timer's expiry restarts the timer. */
constexpr uint64_t FLUSH_MARGIN_NS = 10 * NS_PER_US;
/* Bounds the wait at exit: the thread may be stopped by a debugger, or starved. */
constexpr uint64_t EXIT_TIMEOUT_NS = NS_PER_S;
constexpr uint16_t EVENT_BURST = 16;
/* The longest time between iterations with the lock, which renew the one-sided arm. */
constexpr uint64_t MAX_UNLOCKED_NS = 8 * TICK_NS;

enum wake_reason : uint8_t {
	WAKE_REQUESTED = 1 << 0,     /* by progress_wake_thread() */
	WAKE_HAS_WORK = 1 << 1,	     /* the lane's descriptor is readable */
	WAKE_FLUSH_TIMEOUT = 1 << 2, /* the flush timer expired with posts deferred */
};

void progress_dispatch_events(struct shim_lane *lane)
{
	struct rdmanic_event events[EVENT_BURST];
	uint16_t count;

	while ((count = rdmanic_event_burst(lane->lane, events, EVENT_BURST)) != 0) {
		for (uint16_t i = 0; i < count; i++) {
			if (events[i].type == RDMANIC_EVENT_DEVICE_REMOVED)
				store_relaxed(&lane->is_removed, true);
			if (events[i].type <= RDMANIC_EVENT_DISCONNECTED)
				shim_core.on_conn_event(lane, &events[i]);
			else
				shim_core.on_verbs_event(lane, &events[i]);
		}
	}
}

static void progress_wake_thread(struct shim_lane *lane)
{
	const eventfd_t increment = 1;

	lane->thread_in_long_sleep = false;
	/* eventfd_write() is a cancellation point. */
	syscall(SYS_write, lane->thread.wake_fd, &increment, sizeof(increment));
}

/*
 * timerfd_settime() is a system call, so several batches share one expiry. A streaming application
 * restarts the timer within FLUSH_MARGIN_NS of that expiry, and one that waits for a reply stops
 * it, so the thread does not wake.
 */
bool progress_check_flush_timer(struct shim_lane *lane)
{
	const bool starts_batch = lane->deferred_count == 1;
	struct itimerspec timer = { 0 };
	uint64_t now_ns;

	if (starts_batch) {
		/*
		 * Orders the store to `deferred_count` before the clock read, so that the thread
		 * sees it at any later expiry.
		 */
		__atomic_add_fetch(&lane->thread.batch_count, 1, __ATOMIC_SEQ_CST);
		predictor_update(&lane->flush_predictor, true);
		sibling_deferring_lane = lane;
		lane->flush_timer_poll_count = FLUSH_TIMER_IDLE_POLLS;
	}
	now_ns = clock_get_ns();
	if (now_ns + FLUSH_MARGIN_NS < lane->thread.flush_expiry_ns)
		return true;
	if (!starts_batch)
		return false;
	lane->thread.flush_expiry_ns = now_ns + FLUSH_TIMEOUT_NS;
	timer.it_value = timespec_from_ns(lane->thread.flush_expiry_ns);
	return timerfd_settime(lane->thread.flush_timer_fd, TFD_TIMER_ABSTIME, &timer, nullptr) ==
	       0;
}

void progress_stop_flush_timer(struct shim_lane *lane)
{
	if (clock_get_ns() < lane->thread.flush_expiry_ns)
		timerfd_settime(lane->thread.flush_timer_fd, 0, &(struct itimerspec){}, nullptr);
	lane->thread.flush_expiry_ns = 0;
}

/*
 * If the timer expires while a large batch is being sent, the thread preempts that send for
 * nothing. The next batch is probably alike, so its timer is stopped first.
 */
bool progress_poll_deferred(struct shim_lane *lane)
{
	const uint64_t expiry_ns = lane->thread.flush_expiry_ns;
	bool had_work;

	if (lane->has_flush_overrun)
		progress_stop_flush_timer(lane);
	had_work = rdmanic_lane_poll(lane->lane) != 0;
	progress_set_deferred(lane, 0);
	lane->has_flush_overrun = clock_get_ns() + FLUSH_MARGIN_NS >= expiry_ns;
	return had_work;
}

void progress_flush_deferred(struct shim_lane *lane)
{
	if (!lane->deferred_count)
		return;
	/* rdmanic_lane_flush() transmits a bounded amount per call. */
	while (rdmanic_lane_flush(lane->lane))
		continue;
	progress_set_deferred(lane, 0);
}

static void progress_wait_for_flush(const struct shim_lane *lane, uint64_t deadline_ns)
{
	const uint32_t batch_count = load_acquire(&lane->thread.batch_count);
	const struct timespec interval = timespec_from_ns(FLUSH_MARGIN_NS);

	while (load_acquire(&lane->deferred_count) &&
	       load_acquire(&lane->thread.batch_count) == batch_count &&
	       getpid() == lane->thread.pid && !lock_is_held_by_caller(&lane->lock) &&
	       clock_get_ns() < deadline_ns)
		syscall(SYS_nanosleep, &interval, nullptr);
}

/*
 * The shim_exit_hook. It may run in a signal handler, where no lane can be run, so it waits for the
 * flush timers to transmit the deferred posts. It returns at once in a child process, which does
 * not own the lanes.
 */
static void progress_wait_for_all_flushes(void)
{
	const uint64_t deadline_ns = clock_get_ns() + EXIT_TIMEOUT_NS;

	shim_for_each_lane(lane) progress_wait_for_flush(lane, deadline_ns);
}

/*
 * Arms the lane from an application thread. The progress thread already sleeps on the lane's
 * descriptor, so it usually need not be woken.
 */
static void progress_arm_lane(struct shim_lane *lane)
{
	uint64_t timeout_ns = 0;
	int fd;

	rdmanic_lane_arm(lane->lane, &fd, &timeout_ns);
	if (!timeout_ns || lane->thread_in_long_sleep || lane->thread.polling_predictor.is_enabled)
		progress_wake_thread(lane);
}

void progress_notify_thread(struct shim_lane *lane)
{
	if (lane->has_armed_sibling && !progress_app_may_sleep(lane)) {
		lane->has_armed_sibling = false;
		progress_count_armed_cqs(lane, -1);
	}
	if (progress_app_may_sleep(lane))
		progress_arm_lane(lane);
	else if (lane->thread_in_long_sleep)
		progress_wake_thread(lane);
}

void progress_flush_and_arm(struct shim_lane *lane)
{
	progress_flush_deferred(lane);
	rdmanic_lane_flush(lane->lane);
	progress_dispatch_events(lane);
	store_relaxed(&lane->app_ran_lane, true);
	progress_arm_lane(lane);
}

static bool progress_poll_and_dispatch(struct shim_lane *lane)
{
	const uint64_t writes_placed = rdmanic_lane_writes_placed(lane->lane);
	const bool had_work = progress_poll_lane(lane);

	progress_dispatch_events(lane);
	if (lane->write_completed && rdmanic_lane_writes_placed(lane->lane) != writes_placed) {
		predictor_add_evidence(&lane->reply_predictor);
		lane->write_completed = false;
	}
	return had_work;
}

/*
 * Returns whether the thread should ignore the lane's descriptor for POLL_INTERVAL_NS. An
 * application that polls continuously serves its peers itself, and wake-ups only delay it. One that
 * also spins on memory needs the thread. `polling_predictor` tells them apart, and stays enabled
 * while the application polls in every interval.
 */
static bool progress_should_ignore_lane(struct shim_lane *lane, bool polled, bool has_work)
{
	if (lane->thread.polling_predictor.is_enabled)
		predictor_update(&lane->thread.polling_predictor, polled);
	else if (polled && has_work)
		predictor_add_evidence(&lane->thread.polling_predictor);
	return lane->thread.polling_predictor.is_enabled;
}

/* Returns whether the wait is over: the reply is placed, or `is_expired`. */
static bool progress_poll_for_reply(struct shim_lane *lane, bool is_expired)
{
	LANE_LOCKED(lane);
	bool is_placed = rdmanic_lane_writes_placed(lane->lane) != lane->writes_placed_at_post;

	if (!is_placed && progress_poll_from_app(lane))
		is_placed = rdmanic_lane_writes_placed(lane->lane) != lane->writes_placed_at_post;
	if (is_placed || is_expired)
		predictor_update(&lane->reply_predictor, is_placed);
	return is_placed || is_expired;
}

/*
 * In a ping-pong of WRITEs, the application polls its completion and then spins on memory, so each
 * reply costs a wake-up of the progress thread. Polling the lane inside ibv_poll_cq() until the
 * reply is placed, for up to REPLY_TIMEOUT_NS, avoids that.
 */
void progress_wait_for_reply(struct shim_lane *lane, const uint32_t *waiter_count)
{
	uint64_t deadline_ns = 0;
	bool is_expired = false;

	for (uint32_t poll_count = 1;
	     !progress_poll_for_reply(lane, is_expired) && !load_relaxed(waiter_count);
	     poll_count++) {
		if (lock_is_contended(&lane->lock))
			sched_yield();
		if (poll_count % POLLS_PER_CLOCK_READ == 0) {
			const uint64_t now_ns = clock_get_ns();

			if (!deadline_ns)
				deadline_ns = now_ns + REPLY_TIMEOUT_NS;
			is_expired = now_ns >= deadline_ns;
		}
	}
}

/*
 * Disables deferral, because an application that left posts to the flush timer is likely to do so
 * again.
 */
static void progress_handle_flush_timeout(struct shim_lane *lane)
{
	if (!lane->deferred_count)
		return;
	predictor_update(&lane->flush_predictor, false);
	progress_flush_deferred(lane);
	progress_dispatch_events(lane);
}

/*
 * The application polled the lane within TICK_NS: wake only for one-sided requests. Returns the
 * sleep timeout in ns.
 */
static uint64_t progress_serve_one_sided(struct shim_lane *lane, bool polled, bool has_work,
					 int *fd)
{
	const bool must_poll = has_work || !polled;
	uint64_t timeout_ns = 0;

	/* Receiving SENDs faster than the application reposts receives would cause RNR NAKs. */
	if (must_poll)
		progress_poll_and_dispatch(lane);
	rdmanic_lane_arm_one_sided(lane->lane, fd, &timeout_ns);
	if (!timeout_ns && (must_poll || !lane->thread.is_armed_one_sided))
		return 0;
	lane->thread.is_armed_one_sided = true;
	return TICK_NS;
}

/*
 * The application has not polled the lane for TICK_NS, or may sleep on a CQ: process all traffic.
 * Returns the sleep timeout in ns.
 */
static uint64_t progress_serve_all(struct shim_lane *lane, uint64_t now_ns, int *fd)
{
	const bool is_app_idle = now_ns - lane->thread.app_ran_lane_ns >= TICK_NS;
	uint64_t timeout_ns = 0;

	lane->thread.is_armed_one_sided = false;
	if (progress_poll_and_dispatch(lane))
		lane->thread.last_work_ns = now_ns;
	if (is_app_idle && now_ns - lane->thread.last_work_ns < BUSY_POLL_NS)
		return 0;
	rdmanic_lane_arm(lane->lane, fd, &timeout_ns);
	lane->thread_in_long_sleep = is_app_idle && timeout_ns > TICK_NS;
	return is_app_idle || timeout_ns < TICK_NS ? timeout_ns : TICK_NS;
}

/* Returns whether `*flag` was set. The application sets it again if this overwrites its store. */
static bool progress_consume_flag(bool *flag)
{
	if (!load_relaxed(flag))
		return false;
	store_relaxed(flag, false);
	return true;
}

/* Returns whether the application has polled the lane since the last call. */
static bool progress_sample_activity(struct shim_lane *lane, uint64_t now_ns, bool is_app_polling)
{
	const bool polled = progress_consume_flag(&lane->app_polled_lane) && is_app_polling;

	if (progress_consume_flag(&lane->app_ran_lane))
		lane->thread.app_ran_lane_ns = now_ns;
	if (progress_consume_flag(&lane->app_polled_cq) && is_app_polling)
		lane->thread.app_polled_cq_ns = now_ns;
	if (polled)
		lane->thread.app_polled_lane_ns = now_ns;
	return polled;
}

/*
 * Returns the timeout in ns for sleeping on `*fd`. `has_work` is true if the lane is known to have
 * work.
 */
static uint64_t progress_run_iteration(struct shim_lane *lane, uint64_t now_ns, bool has_work,
				       int *fd)
{
	const bool is_app_polling = !progress_app_may_sleep(lane);
	const bool polled = progress_sample_activity(lane, now_ns, is_app_polling);

	*fd = -1;
	lane->thread.last_lock_ns = now_ns;
	lane->may_defer = now_ns - lane->thread.app_polled_cq_ns < POLL_HISTORY_NS;
	lane->thread_in_long_sleep = false;

	if (progress_should_ignore_lane(lane, polled, has_work))
		return POLL_INTERVAL_NS;
	if (is_app_polling && now_ns - lane->thread.app_polled_lane_ns < TICK_NS)
		return progress_serve_one_sided(lane, polled, has_work, fd);
	return progress_serve_all(lane, now_ns, fd);
}

/*
 * Call it without the lock, after a sleep that timed out. Returns whether the thread can repeat
 * that sleep, because the application still polls the lane. Acquiring the lock would revoke the
 * bias, which interrupts every running thread of the process.
 */
static bool progress_try_skip_iteration(struct shim_lane *lane, uint64_t now_ns)
{
	struct progress_thread *thread = &lane->thread;

	if (!(thread->polling_predictor.is_enabled || thread->is_armed_one_sided) ||
	    !load_relaxed(&lane->app_polled_lane) || load_relaxed(&lane->armed_cq_count) ||
	    now_ns - thread->last_lock_ns >= MAX_UNLOCKED_NS)
		return false;
	progress_sample_activity(lane, now_ns, true);
	if (thread->polling_predictor.is_enabled)
		predictor_update(&thread->polling_predictor, true);
	return true;
}

/*
 * Returns whether the timer expired with posts deferred. It does not take the lock, which would
 * revoke the application's bias even if no flush is needed.
 */
static bool progress_read_flush_timer(struct shim_lane *lane)
{
	uint64_t expiry_count;

	return read(lane->thread.flush_timer_fd, &expiry_count, sizeof(expiry_count)) > 0 &&
	       load_acquire(&lane->deferred_count);
}

/* Returns a mask of enum wake_reason, which is 0 after a timeout. */
static unsigned int progress_sleep_on_fd(struct shim_lane *lane, int fd, uint64_t timeout_ns)
{
	struct pollfd fds[] = { { .fd = lane->thread.wake_fd, .events = POLLIN },
				{ .fd = fd, .events = POLLIN },
				{ .fd = lane->thread.flush_timer_fd, .events = POLLIN } };
	struct timespec timeout = timespec_from_ns(timeout_ns);
	unsigned int reasons = 0;
	eventfd_t wake_count;

	/* The system call, unlike libc's ppoll(), leaves the remaining time in `timeout`. */
	while (!reasons && syscall(SYS_ppoll, fds, ARRAY_SIZE(fds), &timeout, nullptr, 0UL) > 0) {
		if (fds[0].revents) {
			eventfd_read(lane->thread.wake_fd, &wake_count);
			reasons |= WAKE_REQUESTED;
		}
		if (fds[1].revents)
			reasons |= WAKE_HAS_WORK;
		if (fds[2].revents && progress_read_flush_timer(lane))
			reasons |= WAKE_FLUSH_TIMEOUT;
	}
	return reasons;
}

/* From Linux 6.12, a thread with a shorter time slice preempts the running thread when it wakes. */
static void progress_set_time_slice(void)
{
	struct {
		uint32_t size, policy;
		uint64_t flags;
		int32_t nice;
		uint32_t priority;
		uint64_t runtime_ns, deadline_ns, period_ns;
	} attr = { 0 };

	if (syscall(SYS_sched_getattr, 0, &attr, sizeof(attr), 0) < 0 || attr.policy != SCHED_OTHER)
		return;
	attr.runtime_ns = TIME_SLICE_NS;
	syscall(SYS_sched_setattr, 0, &attr, 0);
}

static void *progress_thread_main(void *arg)
{
	struct shim_lane *lane = arg;
	uint64_t timeout_ns = 0;
	int fd = -1;

	progress_set_time_slice();
	for (unsigned int reasons = WAKE_REQUESTED;;) {
		void (*const run_periodic_work)(uint64_t) =
			load_acquire(&shim_core.run_periodic_work);
		const uint64_t now_ns = clock_get_ns();

		if (run_periodic_work)
			run_periodic_work(now_ns);
		if (reasons || !progress_try_skip_iteration(lane, now_ns)) {
			LANE_LOCKED(lane);

			if (lane->thread.stopping)
				return nullptr;
			if (reasons & WAKE_FLUSH_TIMEOUT)
				progress_handle_flush_timeout(lane);
			timeout_ns =
				progress_run_iteration(lane, now_ns, reasons & WAKE_HAS_WORK, &fd);
		}
		reasons = timeout_ns ? progress_sleep_on_fd(lane, fd, timeout_ns) : WAKE_HAS_WORK;
		if (!timeout_ns && lock_is_contended(&lane->lock))
			sched_yield();
	}
}

static void progress_close_descriptors(struct shim_lane *lane)
{
	fork_close_fd(&lane->thread.wake_fd);
	fork_close_fd(&lane->thread.flush_timer_fd);
}

int progress_start(const char *call, struct shim_lane *lane)
{
	int error;

	lane->thread = (struct progress_thread){ .pid = getpid() };
	FORK_OPEN_FD(&lane->thread.wake_fd, eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
	FORK_OPEN_FD(&lane->thread.flush_timer_fd,
		     timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK));
	if (lane->thread.wake_fd < 0 || lane->thread.flush_timer_fd < 0) {
		error = shim_log_error(
			errno, "%s: eventfd() or timerfd_create() for the progress thread: %m",
			call);
		progress_close_descriptors(lane);
		return error;
	}
	if (&shim_exit_hook)
		store_release(&shim_exit_hook, progress_wait_for_all_flushes);
	error = thread_create_signals_blocked(&lane->thread.handle, progress_thread_main, lane);
	if (error) {
		progress_close_descriptors(lane);
		return shim_log_error(error, "%s: pthread_create() for the progress thread: %s",
				      call, strerror(error));
	}
	pthread_setname_np(lane->thread.handle, "rdmanic");
	return 0;
}

void progress_stop(struct shim_lane *lane)
{
	{
		LANE_LOCKED(lane);

		lane->thread.stopping = true;
		progress_wake_thread(lane);
	}
	pthread_join(lane->thread.handle, nullptr);
	progress_close_descriptors(lane);
}
