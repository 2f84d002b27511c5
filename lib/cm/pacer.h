/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Paces the CM messages that await a response, so that a burst of connects or disconnects overflows
 * neither a socket buffer nor a listener's backlog. Each destination has a FIFO queue and an AIMD
 * window. Destinations are served round-robin, so an unresponsive one delays no other.
 */
#pragma once

#include "hash_table.h"
#include "ipaddr.h"
#include "lane.h"

/* In messages. A full window and its RTUs fit Linux's default socket buffer of 208 KiB. */
constexpr uint32_t PACER_WINDOW_MAX = 64;
/* For connection requests, since many clients may start at the same time. */
constexpr uint32_t PACER_WINDOW_INITIAL = 16;

enum pacer_state : uint8_t {
	PACER_IDLE,
	PACER_QUEUED,
	PACER_IN_FLIGHT,
	PACER_DEFERRED, /* the peer's application delays its response; outside the window */
};

/* One message. Initially zero. */
struct pacer_entry {
	struct pacer_destination *destination; /* null in PACER_IDLE */
	struct list node;
	uint64_t submit_ns;
	uint64_t first_send_ns;
	uint64_t last_send_ns;
	/* These order the transmissions to `destination`. */
	uint32_t first_sequence;
	uint32_t sequence;
	enum pacer_state state;
	bool is_acknowledged; /* see pacer_record_ack() */
	bool was_overtaken;   /* a later message got its response first */
};

/* Transmits a message that was queued. It may cancel any entry. */
typedef void pacer_send_fn(struct pacer_entry *entry);

struct pacer {
	struct rdmanic_lane *lane;
	pacer_send_fn *send;
	struct hash_table destinations;
	uint64_t hash_seed;
	struct list ready; /* destinations with a queued message and an open window */
	struct list idle;  /* destinations without entries */
	struct timer timer;
	uint32_t token_count; /* limits the lane's bursts across destinations */
	uint64_t refill_ns;
	uint32_t queued_count;
	uint64_t last_response_ns;
};

[[nodiscard]] int pacer_init(struct pacer *pacer, struct rdmanic_lane *lane, pacer_send_fn *send);

/* Every entry must be idle. */
void pacer_fini(struct pacer *pacer);

/*
 * Adds a message for the destination (`ip`, `key`), in place of the entry's previous message.
 * Returns true if the caller transmits it at once; otherwise a later poll calls `send`.
 */
bool pacer_submit(struct pacer *pacer, struct pacer_entry *entry, const struct in6_addr *ip,
		  uint64_t key, uint32_t initial_window);

/* Transmits every queued message, regardless of the windows. */
void pacer_flush(struct pacer *pacer);

/* The functions that follow do nothing, or return false, for an idle entry. */

/* The peer's host has the message, and its application has yet to respond. */
void pacer_record_ack(struct pacer_entry *entry);

/* Both make the entry idle: after its response, and without one. */
void pacer_complete(struct pacer_entry *entry);
void pacer_cancel(struct pacer_entry *entry);

/*
 * For a request that a full backlog refused. Returns true if it is queued again, which is the case
 * in a burst, unless the listener has long accepted nothing.
 */
[[nodiscard]] bool pacer_requeue(struct pacer_entry *entry);

/*
 * Call when a retransmission timer of `interval_ns` expires. Returns true if the message is queued,
 * is less than two RTTs old, or probably waits at the peer behind the earlier ones of its burst.
 */
[[nodiscard]] bool pacer_suppress_retransmit(struct pacer_entry *entry, uint64_t interval_ns);

/* When a waiting message's timeout starts: at its submission or its destination's last response. */
uint64_t pacer_get_timeout_start_ns(const struct pacer_entry *entry);

static inline bool pacer_is_queued(const struct pacer_entry *entry)
{
	return entry->state == PACER_QUEUED;
}
