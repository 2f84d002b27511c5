/* SPDX-License-Identifier: BSD-3-Clause */
/* A monitor attaches to a device's shared memory like a lane, but does not open its port. */
#include "monitor.h"

#include <poll.h>
#include <stdlib.h>

#include "cancel.h"
#include "capture.h"
#include "clock.h"
#include "error.h"
#include "padding.h"
#include "report.h"

constexpr uint64_t POLL_INTERVAL_NS = 10 * NS_PER_MS;
constexpr uint64_t QUERY_TIMEOUT_NS = 500 * NS_PER_MS; /* lanes check for queries every 100 ms */
constexpr uint32_t FIELDS_MAX = 32;
constexpr int BURSTS_PER_READ = 256;

struct rdmanic_monitor {
	struct shm *shm;
	struct shm_lane *lane; /* null except during a query or a capture */
};

void rdmanic_monitor_list(rdmanic_text_fn *report, void *arg)
{
	shm_list_segments(report, arg);
}

int rdmanic_monitor_open(const char *name, struct rdmanic_monitor **out)
{
	struct rdmanic_monitor *monitor = calloc(1, sizeof(*monitor));
	int ret = monitor ? shm_attach(name, &monitor->shm) : set_error_no_memory("a monitor");

	if (ret < 0)
		free(monitor);
	else
		*out = monitor;
	return ret;
}

void rdmanic_monitor_close(struct rdmanic_monitor *monitor)
{
	if (monitor->lane)
		shm_lane_close(monitor->lane);
	shm_detach(monitor->shm);
	free(monitor);
}

static int monitor_open_lane(struct rdmanic_monitor *monitor)
{
	return monitor->lane ? 0 : shm_lane_open(monitor->shm, &monitor->lane);
}

static bool monitor_read_card(const struct rdmanic_monitor *monitor, uint8_t slot,
			      struct rdmanic_lane_card *card)
{
	const struct shm_slot *source = &shm_get_segment(monitor->shm)->slots[slot];

	if (!shm_slot_check_alive(monitor->shm, slot) || !load_acquire(&source->has_card))
		return false;
	memcpy(card, source->card, sizeof(*card));
	card->lane = slot;
	clear_trailing_padding(&card->port, capabilities);
	clear_trailing_padding(card, port);
#define TERMINATE_STRING(text) (card->text[sizeof(card->text) - 1] = '\0')
	TERMINATE_STRING(comm);
	TERMINATE_STRING(alias);
	TERMINATE_STRING(link);
	TERMINATE_STRING(transport);
	TERMINATE_STRING(generation);
	TERMINATE_STRING(netdev);
	return true;
}

uint32_t rdmanic_monitor_lanes(struct rdmanic_monitor *monitor, struct rdmanic_lane_card *cards,
			       uint32_t n)
{
	uint32_t count = 0;

	slot_set_for_each(slot, &shm_get_segment(monitor->shm)->held) {
		if (count < n && monitor_read_card(monitor, slot, &cards[count]))
			count++;
	}
	return count;
}

void counters_report(const struct counters *counters, rdmanic_number_fn *report, void *arg)
{
	for (enum counter counter = 0; counter < COUNTER_COUNT; counter++)
		report(arg, counter_get_name(counter), counters->value[counter]);
}

void rdmanic_monitor_counters(const struct rdmanic_monitor *monitor, rdmanic_number_fn *report,
			      void *arg)
{
	struct counters sum;

	shm_sum_counters(monitor->shm, &sum);
	counters_report(&sum, report, arg);
}

int monitor_remove_users(struct rdmanic_monitor *monitor, const char *alias, bool check_only)
{
	struct shm_segment *segment = shm_get_segment(monitor->shm);
	struct rdmanic_lane_card card;

	slot_set_for_each(slot, &segment->held) {
		if (!monitor_read_card(monitor, slot, &card) || strcmp(card.alias, alias) != 0)
			continue;
		if (!rdmanic_driver_has(card.driver_caps, RDMANIC_DRIVER_CAP_USER_DELETE))
			return set_error(EBUSY,
					 "%s is in use by process %d (%s), which opened it without "
					 "the '%s' capability; stop that process first",
					 alias, card.pid, card.comm,
					 rdmanic_driver_cap_name(RDMANIC_DRIVER_CAP_USER_DELETE));
		if (!check_only)
			store_release(&segment->slots[slot].removed, true);
	}
	return 0;
}

typedef void record_fn(void *arg, uint8_t from_slot, const struct record *record);

/*
 * Waits up to `timeout_ns` for records, and passes each to `handler`. Returns their count, or
 * -EINTR.
 */
static int monitor_read_records(struct shm_lane *lane, uint64_t timeout_ns, record_fn *handler,
				void *arg)
{
	struct pollfd doorbell = { lane->doorbell_fd, POLLIN, 0 };
	struct timespec timeout = timespec_from_ns(timeout_ns);
	int count = 0;

	if (shm_is_idle(lane) && shm_arm_doorbell(lane, WAKE_ANY) &&
	    ppoll(&doorbell, 1, &timeout, nullptr) < 0)
		return set_error(errno, "ppoll() on the monitor's doorbell: %m");
	shm_activate_pending_rings(lane);
	list_for_each(node, &lane->active) {
		struct shm_rx_ring *rx_ring = list_entry(node, struct shm_rx_ring, node);

		for (int bursts = 0; bursts < BURSTS_PER_READ && ring_has_burst(&rx_ring->reader);
		     bursts++) {
			struct burst burst = ring_open_burst(&rx_ring->reader);
			struct record record;

			for (; burst_next(&burst, &record); count++)
				handler(arg, rx_ring->slot, &record);
		}
		shm_release_rx_ring(lane, rx_ring);
	}
	return count;
}

struct monitor_query {
	struct rdmanic_lane_card cards[SHM_SLOTS];
	struct slot_set pending_slots;
	rdmanic_row_fn *report;
	void *arg;
};

static void monitor_handle_row(void *arg, uint8_t slot, const struct record *record)
{
	struct rdmanic_field fields[FIELDS_MAX];
	char bytes[ROW_BYTES + 2] = "";
	struct monitor_query *query = arg;
	const char *next = bytes;
	uint32_t count = 0;

	if (record->type == MONITOR_END)
		shm_assign_bit(query->pending_slots.words, slot, false);
	if (record->type != MONITOR_ROW || record->len > ROW_BYTES ||
	    !shm_test_bit(query->pending_slots.words, slot))
		return;
	memcpy(bytes, record->bytes, record->len);
	for (next += strlen(next) + 1; *next && count < FIELDS_MAX; next += strlen(next) + 1) {
		const char *name = next;

		next += strlen(next) + 1;
		if (!*next)
			break;
		fields[count++] = (struct rdmanic_field){ name, next + 1, *next == FIELD_NUMBER };
		clear_trailing_padding(&fields[count - 1], is_number);
	}
	query->report(query->arg, &query->cards[slot], bytes, fields, count);
}

static int monitor_wait_for_rows(struct rdmanic_monitor *monitor, struct monitor_query *query)
{
	CANCEL_DISABLED();
	uint64_t last_record_ns = clock_get_ns();

	while (slot_set_next(&query->pending_slots, 0) &&
	       clock_get_ns() - last_record_ns < QUERY_TIMEOUT_NS) {
		int count = monitor_read_records(monitor->lane, POLL_INTERVAL_NS,
						 monitor_handle_row, query);

		if (count < 0)
			return count;
		if (count)
			last_record_ns = clock_get_ns();
	}
	slot_set_for_each(slot, &query->pending_slots) {
		if (shm_slot_check_alive(monitor->shm, slot))
			query->report(query->arg, &query->cards[slot], "silent", nullptr, 0);
	}
	return 0;
}

int rdmanic_monitor_ask(struct rdmanic_monitor *monitor, uint32_t subjects, rdmanic_row_fn *report,
			void *arg)
{
	struct shm_segment *segment = shm_get_segment(monitor->shm);
	struct monitor_query *query;
	int ret = monitor_open_lane(monitor);

	if (ret < 0)
		return ret;
	query = calloc(1, sizeof(*query));
	if (!query)
		return set_error_no_memory("a monitor");
	query->report = report;
	query->arg = arg;
	/* Orders `query` before the bits in `requesters`. */
	store_release(&monitor->lane->self->query, subjects);
	slot_set_for_each(slot, &segment->held) {
		if (monitor_read_card(monitor, slot, &query->cards[slot])) {
			shm_assign_bit(query->pending_slots.words, slot, true);
			shm_assign_bit(segment->slots[slot].requesters.words,
				       monitor->lane->slot_lock.slot, true);
		}
	}
	ret = monitor_wait_for_rows(monitor, query);
	free(query);
	/* The next query gets new rings, so it cannot receive late rows of this one. */
	if (load_acquire(&segment->capturer) != monitor->lane->slot_lock.slot) {
		shm_lane_close(monitor->lane);
		monitor->lane = nullptr;
	}
	return ret;
}

static bool monitor_is_capture_active(const struct rdmanic_monitor *monitor, uint8_t capturer)
{
	const struct shm_segment *segment = shm_get_segment(monitor->shm);

	slot_set_for_each(slot, &segment->held) {
		const struct shm_slot *lane = &segment->slots[slot];

		if (load_acquire(&lane->has_card) && load_acquire(&lane->capturing) != capturer &&
		    shm_slot_check_alive(monitor->shm, slot))
			return false;
	}
	return true;
}

int rdmanic_monitor_capture(struct rdmanic_monitor *monitor)
{
	const struct timespec interval = timespec_from_ns(POLL_INTERVAL_NS);
	struct shm_segment *segment = shm_get_segment(monitor->shm);
	uint32_t capturer = (uint8_t)load_acquire(&segment->capturer);
	int ret;

	/* Clears `segment->capturer` if that process has died. */
	if (capturer)
		shm_slot_check_alive(monitor->shm, (uint8_t)capturer);
	ret = monitor_open_lane(monitor);
	if (ret < 0)
		return ret;
	capturer = 0;
	if (!__atomic_compare_exchange_n(&segment->capturer, &capturer,
					 monitor->lane->slot_lock.slot, false, __ATOMIC_ACQ_REL,
					 __ATOMIC_ACQUIRE))
		return set_error(EBUSY, "process %d is already capturing on %.96s",
				 segment->slots[(uint8_t)capturer].pid, segment->name);
	for (uint64_t waited_ns = 0;
	     waited_ns < QUERY_TIMEOUT_NS &&
	     !monitor_is_capture_active(monitor, monitor->lane->slot_lock.slot);
	     waited_ns += POLL_INTERVAL_NS)
		nanosleep(&interval, nullptr);
	return 0;
}

struct frame_callback {
	rdmanic_frame_fn *report;
	void *arg;
};

static void monitor_handle_frame(void *arg, uint8_t slot, const struct record *record)
{
	const struct frame_callback *callback = arg;
	struct capture_header header;

	if (record->type != MONITOR_FRAME || record->len < sizeof(header))
		return;
	memcpy(&header, record->bytes, sizeof(header));
	if (header.len <= record->len - sizeof(header))
		callback->report(callback->arg, header.realtime_ns, record->bytes + sizeof(header),
				 header.len);
}

int rdmanic_monitor_frames(struct rdmanic_monitor *monitor, uint64_t timeout_ns,
			   rdmanic_frame_fn *report, void *arg)
{
	struct frame_callback callback = { report, arg };

	if (!monitor->lane)
		return set_error(EINVAL, "rdmanic_monitor_frames: no capture is running; call "
					 "rdmanic_monitor_capture() first");
	return monitor_read_records(monitor->lane, timeout_ns, monitor_handle_frame, &callback);
}
