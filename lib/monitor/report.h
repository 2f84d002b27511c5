/* SPDX-License-Identifier: BSD-3-Clause */
/* The lane's side of monitoring: it publishes its card, and responds to queries with reports. */
#pragma once

#include <stdio.h>

#include <rdmanic_monitor.h>

#include "lane.h"
#include "port_monitor.h"
#include "shm_lane.h"

/*
 * A report is a sequence of rows of at most ROW_BYTES, one per record. A row is a sequence of
 * NUL-terminated strings: its kind, then each field's name and value. A value begins with
 * FIELD_NUMBER or FIELD_TEXT.
 */
constexpr uint32_t ROW_BYTES = 1024;
constexpr char FIELD_NUMBER = 'n';
constexpr char FIELD_TEXT = 't';

/* One per lane. Its owner sets every member but `report` before reporter_start(). */
struct reporter {
	struct rdmanic_lane *lane;
	struct shm_lane *shm;
	const struct port *port;
	struct port_monitor *port_monitor;
	/* Whether `lane` is the one that reports what the lanes of its rdmanic_dev share. */
	bool (*is_primary_lane)(const struct rdmanic_lane *lane);
	struct report *report; /* being sent, or null */
};

/* Publishes `card` in the lane's slot, which makes the lane visible to monitors. */
void reporter_start(struct reporter *reporter, const struct rdmanic_lane_card *card);

/* Frees the report that is being sent, if any. */
void reporter_free_report(struct reporter *reporter);

/* Call at each tick: handles queries, capture requests and the removal of the device. */
void reporter_run_periodic(struct reporter *reporter);

/* Updates `port` in the lane's card. */
void reporter_set_port_info(struct reporter *reporter, const struct rdmanic_port_info *info);

/*
 * Writes the rows that `subjects` selects, each after its length as a uint32_t. Returns false if it
 * would have to block; the caller then discards the output and tries again at its next tick.
 */
[[nodiscard]] bool resources_write_rows(const struct reporter *reporter, uint32_t subjects,
					FILE *out);
