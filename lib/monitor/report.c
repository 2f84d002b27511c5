/* SPDX-License-Identifier: BSD-3-Clause */
#include "report.h"

#include <stdlib.h>

#include "capture.h"
#include "qp.h"

constexpr uint64_t REPORT_RETRY_INTERVAL_NS = NS_PER_MS;

static_assert(sizeof(struct rdmanic_lane_card) <= SHM_CARD_BYTES,
	      "rdmanic_lane_card must fit shm_slot.card");

/* A report that is being sent. All of `rows` is written at once, so it is a consistent snapshot. */
struct report {
	struct reporter *reporter;
	struct timer timer;
	char *rows;
	size_t size;
	size_t sent_bytes;
	uint8_t requester_slot;
	uint32_t requester_epoch;
};

static struct rdmanic_lane_card *reporter_get_card(const struct reporter *reporter)
{
	return (struct rdmanic_lane_card *)reporter->shm->self->card;
}

void reporter_set_port_info(struct reporter *reporter, const struct rdmanic_port_info *info)
{
	reporter_get_card(reporter)->port = *info;
}

void reporter_start(struct reporter *reporter, const struct rdmanic_lane_card *card)
{
	*reporter_get_card(reporter) = *card;
	store_release(&reporter->shm->self->has_card, true); /* the card before `has_card` */
	capture_update(reporter->shm);
}

void reporter_free_report(struct reporter *reporter)
{
	if (!reporter->report)
		return;
	timer_stop(&reporter->lane->timers, &reporter->report->timer);
	free(reporter->report->rows);
	free(reporter->report);
	reporter->report = nullptr;
}

/* Returns true if the ring is full and records remain to be sent. */
static bool report_send_rows(struct report *report)
{
	struct shm_lane *shm = report->reporter->shm;
	struct shm_tx_ring *tx_ring = shm_get_tx_ring(shm, report->requester_slot);

	while (tx_ring && tx_ring->peer_epoch == report->requester_epoch) {
		uint32_t len = 0;
		uint8_t *pos;

		if (report->sent_bytes < report->size)
			memcpy(&len, report->rows + report->sent_bytes, sizeof(len));
		pos = ring_reserve(&tx_ring->writer, RTE_ALIGN(len, 4));
		if (!pos)
			return true;
		if (len == 0) {
			shm_commit_record(shm, tx_ring, 0, MONITOR_END, false);
			break;
		}
		memset(mempcpy(pos, report->rows + report->sent_bytes + sizeof(len), len), 0,
		       RTE_ALIGN(len, 4) - len);
		shm_commit_record(shm, tx_ring, RTE_ALIGN(len, 4), MONITOR_ROW, false);
		report->sent_bytes += sizeof(len) + len;
	}
	return false;
}

static void report_handle_timer(struct timer *timer, uint64_t now_ns)
{
	struct report *report = container_of(timer, struct report, timer);
	struct reporter *reporter = report->reporter;

	if (report_send_rows(report))
		timer_start(&reporter->lane->timers, timer, now_ns + REPORT_RETRY_INTERVAL_NS);
	else
		reporter_free_report(reporter);
	shm_flush_tx_rings(reporter->shm);
}

static void reporter_handle_query(struct reporter *reporter, uint8_t requester_slot)
{
	uint32_t epoch = shm_get_slot_epoch(reporter->shm, requester_slot);
	struct report *report = epoch % 2 ? calloc(1, sizeof(*report)) : nullptr;
	const uint32_t subjects =
		load_acquire(&reporter->shm->segment->slots[requester_slot].query);
	bool is_written;
	FILE *out;

	shm_assign_bit(reporter->shm->self->requesters.words, requester_slot, false);
	if (!report)
		return;
	*report = (struct report){ .reporter = reporter,
				   .requester_slot = requester_slot,
				   .requester_epoch = epoch };
	timer_init(&report->timer, report_handle_timer);
	reporter->report = report;
	out = open_memstream(&report->rows, &report->size);
	is_written = out && resources_write_rows(reporter, subjects, out);
	if (out && !is_written)
		shm_assign_bit(reporter->shm->self->requesters.words, requester_slot, true);
	if (out && fclose(out) == 0 && is_written)
		timer_start(&reporter->lane->timers, &report->timer, reporter->lane->now_ns);
	else
		reporter_free_report(reporter);
}

static void reporter_handle_removal(struct rdmanic_lane *lane)
{
	lane->removed = true;
	event_raise(lane, &lane->own_events, RDMANIC_EVENT_DEVICE_REMOVED);
	list_for_each(node, &lane->all_qps)
		qp_handle_peer_loss(list_entry(node, struct rdmanic_qp, node));
}

void reporter_run_periodic(struct reporter *reporter)
{
	const struct shm_slot *self = reporter->shm->self;
	uint8_t requester_slot = slot_set_next(&self->requesters, 0);

	capture_update(reporter->shm);
	if (requester_slot && !reporter->report)
		reporter_handle_query(reporter, requester_slot);
	if (load_acquire(&self->removed) && !reporter->lane->removed)
		reporter_handle_removal(reporter->lane);
}
