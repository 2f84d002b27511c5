/* SPDX-License-Identifier: BSD-3-Clause */
/* Opening, closing, polling and sleeping on a lane. */
#include <stdlib.h>

#include "cancel.h"
#include "cm.h"
#include "device.h"
#include "error.h"
#include "fault_guard.h"
#include "monitor.h"
#include "shm_lane.h"
#include "trace.h"

constexpr uint64_t TICK_INTERVAL_NS = 100 * NS_PER_MS;
constexpr uint64_t LINGER_TIMEOUT_NS = 100 * NS_PER_MS;

static void lane_check_port_state(struct core_lane *core)
{
	struct rdmanic_lane *lane = &core->base;
	struct rdmanic_port_info info;
	struct port_state state;

	if (!core->dev->port->ops->get_state)
		return;
	state = port_monitor_get_state(&core->dev->port_monitor);
	info = device_get_port_info(core->dev, &state);
	reporter_set_port_info(&core->reporter, &info);
	if (state.up == core->port_up)
		return;
	core->port_up = state.up;
	if (!state.up) {
		/* A pending PORT_UP would be reported after this PORT_DOWN. */
		event_cancel(&lane->own_events, RDMANIC_EVENT_PORT_UP);
		event_raise(lane, &lane->own_events, RDMANIC_EVENT_PORT_DOWN);
	} else if (rdmanic_verbs_has(lane->verbs_caps, RDMANIC_VERBS_CAP_PORT_ACTIVE_EVENT)) {
		event_raise(lane, &lane->own_events, RDMANIC_EVENT_PORT_UP);
	}
}

static void lane_check_addresses(struct core_lane *core)
{
	const uint32_t change_count = load_acquire(&core->dev->port->address_change_count);

	if (core->reports_gid_changes && change_count != core->address_change_count)
		event_raise(&core->base, &core->base.own_events, RDMANIC_EVENT_GID_CHANGE);
	core->address_change_count = change_count;
}

static void lane_run_periodic(struct timer *timer, uint64_t now_ns)
{
	struct core_lane *core = container_of(timer, struct core_lane, tick_timer);

	timer_start(&core->base.timers, timer, now_ns + TICK_INTERVAL_NS);
	shm_run_periodic(core->shm);
	lane_check_port_state(core);
	lane_check_addresses(core);
	reporter_run_periodic(&core->reporter);
}

static bool lane_is_oldest(const struct rdmanic_lane *lane)
{
	struct core_lane *core = to_core_lane(lane);
	bool is_oldest;

	pthread_mutex_lock(&core->dev->lanes_lock);
	is_oldest = core->dev->lanes.next == &core->node;
	pthread_mutex_unlock(&core->dev->lanes_lock);
	return is_oldest;
}

static void lane_start_reporter(struct core_lane *core)
{
	struct rdmanic_dev *dev = core->dev;
	struct rdmanic_lane_card card;

	rdmanic_dev_card(dev, &card);
	card.lane = core->base.slot;
	core->port_up = card.port.up;
	core->reporter = (struct reporter){ .lane = &core->base,
					    .shm = core->shm,
					    .port = dev->port,
					    .port_monitor = &dev->port_monitor,
					    .is_primary_lane = lane_is_oldest };
	reporter_start(&core->reporter, &card);
}

static int lane_start_transport(struct core_lane *core, const struct transport_config *config)
{
	struct rdmanic_lane *lane = &core->base;
	struct rdmanic_dev *dev = core->dev;
	int ret;

	lane->slot = core->shm->slot_lock.slot;
	lane->counters = &core->shm->self->counters;
	core->counters_at_open = *lane->counters;
	lane->now_ns = lane_read_clock_ns(lane);
	pthread_mutex_lock(&dev->lock);
	ret = lane->transport->lane_open(lane, config);
	pthread_mutex_unlock(&dev->lock);
	if (ret < 0)
		return ret;
	pthread_mutex_lock(&dev->lanes_lock);
	list_append(&dev->lanes, &core->node);
	pthread_mutex_unlock(&dev->lanes_lock);
	lane_start_reporter(core);
	return 0;
}

static void lane_free(struct core_lane *core)
{
	if (core->shm)
		shm_lane_close(core->shm);
	free((void *)core->base.qps);
	free(core);
}

int rdmanic_lane_open(struct rdmanic_dev *dev, struct rdmanic_lane **out)
{
	CANCEL_DISABLED();
	struct core_lane *core =
		calloc(1, offsetof(struct core_lane, base) + dev->transport->lane_size);
	struct transport_config config = { .port = dev->port,
					   .guid = dev->info.guid,
					   .drop_probability = dev->drop_probability };
	const struct clock_source *clock =
		dev->port->clock ? dev->port->clock : &monotonic_clock_source;
	struct rdmanic_lane *lane;
	int ret;

	if (!core)
		return set_error_no_memory("a lane");
	core->dev = dev;
	lane = &core->base;
	*lane = (struct rdmanic_lane){
		.transport = dev->transport,
		.clock = clock,
		.clock_refresh_cycles = clock->refresh_cycles,
		.verbs_caps = dev->verbs_caps,
		.driver_caps = dev->driver_caps,
		.keys = &dev->keys,
	};
	ret = lane_queues_init(lane);
	if (ret == 0)
		ret = shm_lane_open(dev->shm, &core->shm);
	config.shm = core->shm;
	if (ret == 0)
		ret = lane_start_transport(core, &config);
	if (ret < 0) {
		lane_free(core);
		return ret;
	}
	mkey_reader_add(lane->keys, &lane->mkey_reader);
	timer_init(&core->tick_timer, lane_run_periodic);
	timer_start(&lane->timers, &core->tick_timer, lane->now_ns + TICK_INTERVAL_NS);
	ret = cm_lane_open(lane, &config);
	if (ret == 0)
		ret = trace_start_from_environment(lane);
	if (ret < 0)
		rdmanic_lane_close(lane);
	else
		*out = lane;
	return ret;
}

void rdmanic_lane_drain(struct rdmanic_lane *lane)
{
	struct pacer *pacer = cm_lane_get_pacer(lane);
	uint64_t start_ns;

	lane_update_time(lane);
	start_ns = lane->now_ns;
	while (pacer->queued_count) {
		uint64_t deadline_ns =
			RTE_MAX(start_ns, pacer->last_response_ns) + LINGER_TIMEOUT_NS;

		if (lane->now_ns < deadline_ns)
			rdmanic_lane_wait(lane, deadline_ns - lane->now_ns);
		else
			pacer_flush(pacer);
	}
}

/* Polls for up to LINGER_TIMEOUT_NS: a DREQ may need address resolution or a retransmission. */
static void lane_disconnect_all(struct rdmanic_lane *lane)
{
	uint64_t deadline_ns;

	cm_lane_disconnect_all(lane);
	rdmanic_lane_drain(lane);
	deadline_ns = lane->now_ns + LINGER_TIMEOUT_NS;
	while (lane->now_ns < deadline_ns && cm_lane_is_lingering(lane))
		rdmanic_lane_wait(lane, deadline_ns - lane->now_ns);
	cm_lane_close(lane);
}

void rdmanic_lane_close(struct rdmanic_lane *lane)
{
	CANCEL_DISABLED();
	struct core_lane *core;

	/*
	 * In a forked child, the locks may have been held at the fork(), and the parent owns the
	 * port.
	 */
	if (!lane || !shm_is_owner_process(to_core_lane(lane)->dev->shm))
		return;
	core = to_core_lane(lane);
	lane_update_time(lane);
	if (lane->cm)
		lane_disconnect_all(lane);
	rdmanic_lane_trace(lane, nullptr, nullptr);
	reporter_free_report(&core->reporter);
	lane_queues_destroy_all(lane);
	mkey_reader_remove(lane->keys, &lane->mkey_reader);
	pthread_mutex_lock(&core->dev->lock);
	lane->transport->lane_close(lane);
	pthread_mutex_unlock(&core->dev->lock);
	pthread_mutex_lock(&core->dev->lanes_lock);
	list_remove(&core->node);
	pthread_mutex_unlock(&core->dev->lanes_lock);
	lane_free(core);
}

static __rte_always_inline bool lane_has_fault_guard(const struct rdmanic_lane *lane)
{
	return likely(rdmanic_driver_has(lane->driver_caps, RDMANIC_DRIVER_CAP_FAULT_GUARD));
}

static __rte_always_inline void lane_begin_poll(struct rdmanic_lane *lane)
{
	lane_update_time(lane);
	if (lane_has_fault_guard(lane))
		fault_guard_recheck(lane->clock_cycles);
	mkey_reader_enter(&lane->mkey_reader);
}

static __rte_always_inline uint32_t lane_run_poll(struct rdmanic_lane *lane, bool transmits)
{
	uint32_t work;

	lane_begin_poll(lane);
	work = lane->transport->receive(lane);
	if (unlikely(timers_get_next_expiry(&lane->timers) <= lane->now_ns))
		work += timers_run(&lane->timers, lane->now_ns);
	if (transmits && !list_empty(&lane->ready))
		work += lane->transport->transmit(lane);
	mkey_reader_leave(&lane->mkey_reader);
	return work;
}

uint32_t rdmanic_lane_poll(struct rdmanic_lane *lane)
{
	return lane_run_poll(lane, true);
}

uint32_t rdmanic_lane_receive(struct rdmanic_lane *lane)
{
	return lane_run_poll(lane, false);
}

uint32_t rdmanic_lane_flush(struct rdmanic_lane *lane)
{
	uint32_t work;

	if (list_empty(&lane->ready))
		return 0;
	lane_begin_poll(lane);
	work = lane->transport->transmit(lane);
	mkey_reader_leave(&lane->mkey_reader);
	return work;
}

static int lane_arm(struct rdmanic_lane *lane, bool one_sided, int *fd, uint64_t *timeout_ns)
{
	uint64_t expiry_ns;

	lane_update_time(lane);
	*timeout_ns = lane->transport->arm(lane, one_sided, fd);
	expiry_ns = timers_get_next_expiry(&lane->timers);
	*timeout_ns = expiry_ns > lane->now_ns ? RTE_MIN(*timeout_ns, expiry_ns - lane->now_ns) : 0;
	return 0;
}

int rdmanic_lane_arm(struct rdmanic_lane *lane, int *fd, uint64_t *timeout_ns)
{
	return lane_arm(lane, false, fd, timeout_ns);
}

int rdmanic_lane_arm_one_sided(struct rdmanic_lane *lane, int *fd, uint64_t *timeout_ns)
{
	return lane_arm(lane, true, fd, timeout_ns);
}

int rdmanic_lane_wait(struct rdmanic_lane *lane, uint64_t timeout_ns)
{
	uint64_t sleep_ns;
	int ret;
	int fd;

	if (rdmanic_lane_poll(lane))
		return 0;
	rdmanic_lane_arm(lane, &fd, &sleep_ns);
	ret = lane->clock->sleep(lane->clock, fd, RTE_MIN(sleep_ns, timeout_ns));
	if (ret < 0)
		return set_error(-ret, "rdmanic_lane_wait: %s", strerror(-ret));
	rdmanic_lane_poll(lane);
	return 0;
}

uint64_t rdmanic_lane_writes_placed(const struct rdmanic_lane *lane)
{
	return lane->writes_placed;
}

void rdmanic_lane_counters(const struct rdmanic_lane *lane, rdmanic_number_fn *report, void *arg)
{
	struct counters counters = *lane->counters;

	for (size_t i = 0; i < COUNTER_COUNT; i++)
		counters.value[i] -= to_core_lane(lane)->counters_at_open.value[i];
	counters_report(&counters, report, arg);
}
