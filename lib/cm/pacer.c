/* SPDX-License-Identifier: BSD-3-Clause */
#include "pacer.h"

#include <stdlib.h>

#include "clock.h"

constexpr uint32_t WINDOW_MIN = 2;
/* A message takes a token and its response returns one. Each interval restores them all. */
constexpr uint32_t TOKENS_MAX = 128;
constexpr uint64_t REFILL_INTERVAL_NS = NS_PER_MS;
/* See pacer_handle_stall(). */
constexpr uint64_t STALL_TIMEOUT_NS = 100 * NS_PER_MS;
constexpr uint64_t BACKLOG_FULL_TIMEOUT_NS = NS_PER_S;
constexpr uint64_t RTT_MAX_NS = 250 * NS_PER_MS;
/* How long a destination without entries keeps its window and RTT. */
constexpr uint64_t IDLE_TIMEOUT_NS = NS_PER_S;

struct pacer_destination {
	struct hash_node hash_node;
	struct pacer *pacer;
	struct in6_addr ip;
	uint64_t key;
	struct list queued;
	struct list in_flight;
	struct list ready_node; /* in the pacer's `ready` or `idle` */
	struct timer timer;	/* the stall timeout, or without entries the idle timeout */
	uint32_t entry_count;
	uint32_t in_flight_count;
	uint32_t window;
	uint32_t response_count; /* since `window` last grew */
	bool is_congested;	 /* slow start has ended */
	bool is_burst;		 /* since it was last without entries */
	/* Values of pacer_entry.sequence. */
	uint32_t last_sequence;
	uint32_t received_sequence;  /* the latest with an acknowledgement or a response */
	uint32_t completed_sequence; /* the latest with a response */
	uint32_t recovery_sequence;  /* `last_sequence` when `window` was last halved */
	uint64_t min_rtt_ns;	     /* 0 before the first response */
	uint64_t last_response_ns;   /* acknowledgements included */
	uint64_t last_send_ns;
	uint64_t last_probe_ns;
	uint64_t backlog_deadline_ns; /* 0 unless the last response was for a full backlog */
};

static struct pacer_entry *to_pacer_entry(struct list *node)
{
	return list_entry(node, struct pacer_entry, node);
}

static void pacer_schedule_destination(struct pacer_destination *destination)
{
	struct pacer *pacer = destination->pacer;
	struct rdmanic_lane *lane = pacer->lane;

	if (list_empty(&destination->queued)) {
		list_remove(&destination->ready_node);
	} else if (destination->in_flight_count >= destination->window) {
		list_remove(&destination->ready_node);
		timer_reduce(&lane->timers, &destination->timer, lane->now_ns + STALL_TIMEOUT_NS);
	} else if (!list_linked(&destination->ready_node)) {
		list_append(&pacer->ready, &destination->ready_node);
	}
	if (!list_empty(&pacer->ready))
		timer_reduce(&lane->timers, &pacer->timer,
			     pacer->token_count ? lane->now_ns : pacer->refill_ns);
}

static void pacer_set_entry_state(struct pacer_entry *entry, enum pacer_state state)
{
	struct pacer_destination *destination = entry->destination;

	destination->in_flight_count +=
		(state == PACER_IN_FLIGHT) - (entry->state == PACER_IN_FLIGHT);
	destination->pacer->queued_count += (state == PACER_QUEUED) - pacer_is_queued(entry);
	entry->state = state;
	list_remove(&entry->node);
	if (state == PACER_IN_FLIGHT) {
		list_append(&destination->in_flight, &entry->node);
		entry->first_sequence = entry->sequence = ++destination->last_sequence;
		entry->is_acknowledged = entry->was_overtaken = false;
		destination->last_send_ns = destination->pacer->lane->now_ns;
		entry->first_send_ns = entry->last_send_ns = destination->last_send_ns;
	} else if (state == PACER_QUEUED) {
		list_append(&destination->queued, &entry->node);
	}
}

static void pacer_free_destination(struct pacer_destination *destination)
{
	timer_stop(&destination->pacer->lane->timers, &destination->timer);
	list_remove(&destination->ready_node);
	hash_table_remove(&destination->pacer->destinations, &destination->hash_node);
	free(destination);
}

/*
 * An application may accept nothing until all requests have arrived, and one of the lanes that
 * share a port may be stopped. So when the window does not advance, the messages that no longer
 * occupy the peer's socket buffer leave it.
 */
static void pacer_handle_stall(struct pacer_destination *destination)
{
	list_for_each(node, &destination->in_flight) {
		struct pacer_entry *entry = to_pacer_entry(node);

		if (entry->is_acknowledged || entry->was_overtaken) {
			pacer_set_entry_state(entry, PACER_DEFERRED);
			destination->window += destination->window < PACER_WINDOW_MAX;
		}
	}
	destination->window = RTE_MAX(destination->window, WINDOW_MIN);
	pacer_schedule_destination(destination);
}

static void pacer_handle_destination_timer(struct timer *timer, uint64_t now_ns)
{
	struct pacer_destination *destination =
		container_of(timer, struct pacer_destination, timer);
	const uint64_t stall_ns = destination->last_send_ns + STALL_TIMEOUT_NS;

	if (!destination->entry_count)
		pacer_free_destination(destination);
	else if (now_ns < stall_ns)
		timer_start(&destination->pacer->lane->timers, timer, stall_ns);
	else if (!list_empty(&destination->queued))
		pacer_handle_stall(destination);
}

static bool pacer_take_token(struct pacer *pacer)
{
	if (pacer->lane->now_ns >= pacer->refill_ns) {
		pacer->refill_ns = pacer->lane->now_ns + REFILL_INTERVAL_NS;
		pacer->token_count = TOKENS_MAX;
	}
	if (!pacer->token_count)
		return false;
	pacer->token_count--;
	return true;
}

static void pacer_send_queued(struct timer *timer, uint64_t now_ns)
{
	struct pacer *pacer = container_of(timer, struct pacer, timer);

	while (!list_empty(&pacer->ready) && pacer_take_token(pacer)) {
		struct pacer_destination *destination =
			list_entry(pacer->ready.next, struct pacer_destination, ready_node);
		struct pacer_entry *entry = to_pacer_entry(destination->queued.next);

		pacer_set_entry_state(entry, PACER_IN_FLIGHT);
		list_remove(&destination->ready_node);
		pacer_schedule_destination(destination);
		pacer->send(entry);
	}
	timer_start(&pacer->lane->timers, timer,
		    list_empty(&pacer->ready) ? TIMEOUT_INFINITE : pacer->refill_ns);
}

static void pacer_open_window(struct hash_node *node)
{
	struct pacer_destination *destination =
		container_of(node, struct pacer_destination, hash_node);

	destination->window = RTE_MAX(destination->window, destination->entry_count);
	if (destination->entry_count)
		pacer_schedule_destination(destination);
}

void pacer_flush(struct pacer *pacer)
{
	hash_table_visit(&pacer->destinations, pacer_open_window);
	pacer->token_count = pacer->queued_count;
	pacer->refill_ns = pacer->lane->now_ns + REFILL_INTERVAL_NS;
	pacer_send_queued(&pacer->timer, pacer->lane->now_ns);
}

int pacer_init(struct pacer *pacer, struct rdmanic_lane *lane, pacer_send_fn *send)
{
	*pacer = (struct pacer){ .lane = lane, .send = send, .hash_seed = random_get_seed() };
	list_init(&pacer->ready);
	list_init(&pacer->idle);
	timer_init(&pacer->timer, pacer_send_queued);
	return hash_table_init(&pacer->destinations);
}

void pacer_fini(struct pacer *pacer)
{
	list_for_each(node, &pacer->idle)
		pacer_free_destination(list_entry(node, struct pacer_destination, ready_node));
	timer_stop(&pacer->lane->timers, &pacer->timer);
	hash_table_fini(&pacer->destinations);
}

/* Returns null if out of memory. */
static struct pacer_destination *pacer_get_destination(struct pacer *pacer,
						       const struct in6_addr *ip, uint64_t key,
						       uint32_t initial_window)
{
	const uint64_t hash = ip_hash(ip, pacer->hash_seed ^ key);
	struct pacer_destination *destination;

	hash_table_for_each_match(node, &pacer->destinations, hash) {
		destination = container_of(node, struct pacer_destination, hash_node);
		if (destination->key == key && ip_equal(&destination->ip, ip))
			return destination;
	}
	destination = malloc(sizeof(*destination));
	if (!destination)
		return nullptr;
	*destination = (struct pacer_destination){
		.pacer = pacer, .ip = *ip, .key = key, .window = initial_window
	};
	list_init(&destination->queued);
	list_init(&destination->in_flight);
	list_init(&destination->ready_node);
	timer_init(&destination->timer, pacer_handle_destination_timer);
	hash_table_add(&pacer->destinations, &destination->hash_node, hash);
	return destination;
}

bool pacer_submit(struct pacer *pacer, struct pacer_entry *entry, const struct in6_addr *ip,
		  uint64_t key, uint32_t initial_window)
{
	struct pacer_destination *destination;
	bool may_send;

	pacer_cancel(entry);
	destination = pacer_get_destination(pacer, ip, key, initial_window);
	*entry = (struct pacer_entry){ .destination = destination,
				       .submit_ns = pacer->lane->now_ns };
	if (!destination)
		return true;
	if (destination->entry_count++ == 0) {
		list_remove(&destination->ready_node);
		destination->window = RTE_MAX(destination->window, initial_window);
		destination->is_burst = false;
		destination->backlog_deadline_ns = 0;
	}
	destination->is_burst |= destination->entry_count > PACER_WINDOW_INITIAL;
	list_init(&entry->node);
	may_send = list_empty(&destination->queued) &&
		   destination->in_flight_count < destination->window && pacer_take_token(pacer);
	pacer_set_entry_state(entry, may_send ? PACER_IN_FLIGHT : PACER_QUEUED);
	pacer_schedule_destination(destination);
	return may_send;
}

void pacer_cancel(struct pacer_entry *entry)
{
	struct pacer_destination *destination = entry->destination;

	if (!destination)
		return;
	pacer_set_entry_state(entry, PACER_IDLE);
	entry->destination = nullptr;
	pacer_schedule_destination(destination);
	if (--destination->entry_count)
		return;
	list_append(&destination->pacer->idle, &destination->ready_node);
	timer_start(&destination->pacer->lane->timers, &destination->timer,
		    destination->pacer->lane->now_ns + IDLE_TIMEOUT_NS);
}

/*
 * Returns the sequence of the transmission that was answered. As in RFC 8985, it is not the last
 * one if that is less than the minimum RTT old.
 */
static uint32_t pacer_record_response(const struct pacer_entry *entry, uint64_t rtt_start_ns)
{
	struct pacer_destination *destination = entry->destination;
	const uint64_t now_ns = destination->pacer->lane->now_ns;
	const uint64_t rtt_limit_ns =
		destination->min_rtt_ns ? destination->min_rtt_ns : RTT_MAX_NS;
	uint32_t sequence;

	destination->last_response_ns = now_ns;
	destination->min_rtt_ns = RTE_MIN(rtt_limit_ns, now_ns - rtt_start_ns + 1);
	sequence = now_ns - entry->last_send_ns + 1 < destination->min_rtt_ns
			   ? entry->first_sequence
			   : entry->sequence;
	if (serial_is_before(destination->received_sequence, sequence))
		destination->received_sequence = sequence;
	return sequence;
}

void pacer_record_ack(struct pacer_entry *entry)
{
	if (!entry->destination)
		return;
	entry->is_acknowledged = true;
	/* An MRA answers a retransmission. */
	pacer_record_response(entry, entry->last_send_ns);
}

void pacer_complete(struct pacer_entry *entry)
{
	struct pacer_destination *destination = entry->destination;
	struct pacer *pacer;
	uint32_t sequence;

	if (!destination)
		return;
	pacer = destination->pacer;
	pacer->last_response_ns = pacer->lane->now_ns;
	pacer->token_count += pacer->token_count < TOKENS_MAX;
	sequence = pacer_record_response(entry, entry->first_send_ns);
	if (serial_is_before(destination->completed_sequence, sequence))
		destination->completed_sequence = sequence;
	destination->backlog_deadline_ns = 0;
	if (!destination->is_congested || ++destination->response_count >= destination->window) {
		destination->response_count = 0;
		destination->window += destination->window < PACER_WINDOW_MAX;
	}
	pacer_cancel(entry);
}

bool pacer_requeue(struct pacer_entry *entry)
{
	struct pacer_destination *destination = entry->destination;
	uint64_t now_ns;

	if (!destination || !destination->is_burst)
		return false;
	now_ns = destination->last_response_ns = destination->pacer->lane->now_ns;
	if (!destination->backlog_deadline_ns)
		destination->backlog_deadline_ns = now_ns + BACKLOG_FULL_TIMEOUT_NS;
	if (now_ns >= destination->backlog_deadline_ns) {
		destination->window += destination->window < PACER_WINDOW_MAX;
		pacer_cancel(entry);
		return false;
	}
	pacer_set_entry_state(entry, PACER_QUEUED);
	/* The backlog holds what remains in flight. A window of 0 opens at the stall timeout. */
	destination->window = RTE_MIN(destination->window, destination->in_flight_count);
	destination->is_congested = true;
	pacer_schedule_destination(destination);
	return true;
}

/* Once for each window of messages, as in RFC 6582. */
static void pacer_halve_window(struct pacer_destination *destination, uint32_t lost_sequence)
{
	if (!serial_is_before(destination->recovery_sequence, lost_sequence))
		return;
	destination->recovery_sequence = destination->last_sequence;
	destination->window = RTE_MAX(destination->window / 2, WINDOW_MIN);
	destination->is_congested = true;
	pacer_schedule_destination(destination);
}

/*
 * In a burst, a message counts as lost once a later one has been received. A silent destination
 * gets one retransmission in each interval, as a probe.
 */
bool pacer_suppress_retransmit(struct pacer_entry *entry, uint64_t interval_ns)
{
	struct pacer_destination *destination = entry->destination;
	uint64_t now_ns;

	if (pacer_is_queued(entry))
		return true;
	if (!destination || entry->is_acknowledged)
		return false;
	now_ns = destination->pacer->lane->now_ns;
	if (now_ns < entry->last_send_ns + 2 * destination->min_rtt_ns)
		return true;
	if (serial_is_before(entry->sequence, destination->received_sequence)) {
		entry->was_overtaken = true;
		if (serial_is_before(entry->sequence, destination->completed_sequence))
			pacer_halve_window(destination, entry->sequence);
	} else if (destination->is_burst && (now_ns < destination->last_response_ns + interval_ns ||
					     now_ns < destination->last_probe_ns + interval_ns)) {
		return true;
	} else {
		destination->last_probe_ns = now_ns;
	}
	entry->sequence = ++destination->last_sequence;
	entry->last_send_ns = now_ns;
	return false;
}

uint64_t pacer_get_timeout_start_ns(const struct pacer_entry *entry)
{
	return RTE_MAX(entry->submit_ns,
		       entry->destination ? entry->destination->last_response_ns : 0);
}
