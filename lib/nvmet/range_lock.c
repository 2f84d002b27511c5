/* SPDX-License-Identifier: BSD-3-Clause */
#include "range_lock.h"

#include <sys/mman.h>

#include "nvmet_internal.h"

constexpr uint64_t WAITER_FIRST = BITS(15, 0);
constexpr uint64_t WAITER_COUNT = BITS(32, 16);
constexpr uint64_t WAITER_WRITES = BIT(33);
constexpr uint64_t WAITER_TICKET = BITS(63, 34);

constexpr uint64_t BLOCKING_READ_TIMEOUT_NS = 2 * NS_PER_S;
constexpr size_t READER_TABLE_BYTES =
	sizeof(struct reader_table) + sizeof(uint32_t[NAMESPACES_MAX][RANGE_SLOTS]);

struct reader_table *reader_table_acquire(struct rdmanic_nvmet *target)
{
	struct reader_table *table = target->reader_tables;

	while (table && table->in_use)
		table = table->next;
	if (!table) {
		table = mmap(nullptr, READER_TABLE_BYTES, PROT_READ | PROT_WRITE,
			     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
		if (table == MAP_FAILED)
			return nullptr;
		table->next = target->reader_tables;
		store_release(&target->reader_tables, table);
	}
	table->in_use = true;
	return table;
}

void reader_tables_free(struct rdmanic_nvmet *target)
{
	while (target->reader_tables) {
		struct reader_table *table = target->reader_tables;

		target->reader_tables = table->next;
		munmap(table, READER_TABLE_BYTES);
	}
}

/* Removes the slots that lie in the range's first bitmap word, and returns their mask. */
static uint64_t range_pop_word(struct slot_range *range, uint32_t *word_index)
{
	uint32_t shift = range->first % 64;
	uint32_t count = MIN(range->count, 64 - shift);

	*word_index = range->first / 64;
	range->first = (range->first + count) % RANGE_SLOTS;
	range->count -= count;
	return (count < 64 ? BIT(count) - 1 : UINT64_MAX) << shift;
}

bool range_has_writer(const struct range_locks *locks, struct slot_range range)
{
	while (range.count) {
		uint32_t index;
		uint64_t mask = range_pop_word(&range, &index);

		if (load_acquire(&locks->writer_bits[index]) & mask)
			return true;
	}
	return false;
}

static void range_clear_writer(struct range_locks *locks, struct slot_range range)
{
	while (range.count) {
		uint32_t index;
		uint64_t mask = range_pop_word(&range, &index);

		__atomic_fetch_and(&locks->writer_bits[index], ~mask, __ATOMIC_RELEASE);
	}
}

/* Sets all of the range's bits, or none. */
static bool range_set_writer(struct range_locks *locks, struct slot_range range)
{
	for (struct slot_range rest = range; rest.count;) {
		const struct slot_range owned = { range.first, range.count - rest.count };
		uint32_t index;
		uint64_t mask = range_pop_word(&rest, &index);
		uint64_t bits = load_relaxed(&locks->writer_bits[index]);

		do {
			if (bits & mask) {
				range_clear_writer(locks, owned);
				return false;
			}
		} while (!__atomic_compare_exchange_n(&locks->writer_bits[index], &bits,
						      bits | mask, true, __ATOMIC_SEQ_CST,
						      __ATOMIC_RELAXED));
	}
	return true;
}

static bool range_has_reader(const struct rdmanic_nvmet *target, const struct nvmet_ns *ns,
			     struct slot_range range)
{
	for (const struct reader_table *table = load_acquire(&target->reader_tables); table;
	     table = table->next)
		for (uint32_t i = 0; i < range.count; i++)
			if (load_acquire(
				    &table->counts[ns->id - 1][(range.first + i) % RANGE_SLOTS]))
				return true;
	return false;
}

static bool range_try_write_lock(const struct nvmet_request *request)
{
	const struct rdmanic_nvmet *target = request->qpair->lane->target;
	const struct slot_range range = request->lock.range;
	struct nvmet_ns *ns = request->ns;

	if (!range_set_writer(&ns->locks, range))
		return false;
	__atomic_thread_fence(__ATOMIC_SEQ_CST); /* writer bits before the loads of reader counts */
	if (!range_has_reader(target, ns, range))
		return true;
	range_clear_writer(&ns->locks, range);
	return false;
}

static bool range_try_read_lock(struct nvmet_request *request)
{
	uint32_t *counts = request_get_reader_counts(request);

	request->lock.counts = counts;
	range_add_readers(counts, request->lock.range, 1);
	__atomic_thread_fence(__ATOMIC_SEQ_CST); /* reader counts before the loads of writer bits */
	if (!range_has_writer(&request->ns->locks, request->lock.range))
		return true;
	range_add_readers(counts, request->lock.range, -1);
	return false;
}

static bool range_conflicts_with_waiter(struct slot_range range, bool writes, uint64_t waiter)
{
	uint64_t first = field_get(WAITER_FIRST, waiter);

	return waiter && (writes || waiter & WAITER_WRITES) &&
	       ((first - range.first) % RANGE_SLOTS < range.count ||
		(range.first - first) % RANGE_SLOTS < field_get(WAITER_COUNT, waiter));
}

/* Tickets are the top bits, so the difference is signed correctly when they wrap. */
static bool waiter_is_older(uint64_t waiter, uint64_t other)
{
	return waiter && (!other || (int64_t)(waiter - other) < 0);
}

/* The oldest waiter is served first, so neither readers nor writers starve. */
static void range_register_waiter(struct range_locks *locks, struct range_lock *lock, bool writes)
{
	uint64_t oldest = load_relaxed(&locks->oldest_waiter);

	if (!lock->waiter) {
		uint64_t ticket = __atomic_add_fetch(&locks->last_ticket, 1, __ATOMIC_RELAXED);

		lock->waiter = ticket << mask_to_shift(WAITER_TICKET) |
			       (writes ? WAITER_WRITES : 0) |
			       field_prep(WAITER_COUNT, lock->range.count) |
			       field_prep(WAITER_FIRST, lock->range.first);
	}
	if (waiter_is_older(lock->waiter, oldest))
		__atomic_compare_exchange_n(&locks->oldest_waiter, &oldest, lock->waiter, false,
					    __ATOMIC_RELAXED, __ATOMIC_RELAXED);
}

static void range_unregister_waiter(struct nvmet_request *request)
{
	uint64_t waiter = request->lock.waiter;

	if (waiter)
		__atomic_compare_exchange_n(&request->ns->locks.oldest_waiter, &waiter, 0, false,
					    __ATOMIC_RELAXED, __ATOMIC_RELAXED);
	request->lock.waiter = 0;
}

bool range_try_lock(struct nvmet_request *request)
{
	struct range_locks *locks = &request->ns->locks;
	struct range_lock *lock = &request->lock;
	bool writes = request->io.op != RDMANIC_NVMET_READ;
	uint64_t oldest = load_relaxed(&locks->oldest_waiter);

	if (request->io.op == RDMANIC_NVMET_FLUSH || request->ns->read_only)
		return true;
	lock->range = range_from_bytes(request->io.offset, request->io.length);
	if ((waiter_is_older(oldest, lock->waiter) &&
	     range_conflicts_with_waiter(lock->range, writes, oldest)) ||
	    !(writes ? range_try_write_lock(request) : range_try_read_lock(request))) {
		range_register_waiter(locks, lock, writes);
		return false;
	}
	range_unregister_waiter(request);
	lock->state = writes ? RANGE_WRITE_LOCKED : RANGE_READ_LOCKED;
	return true;
}

void range_unlock(struct nvmet_request *request)
{
	struct range_lock *lock = &request->lock;

	if (lock->state == RANGE_WRITE_LOCKED)
		range_clear_writer(&request->ns->locks, lock->range);
	else if (lock->state == RANGE_READ_LOCKED)
		range_add_readers(lock->counts, lock->range, -1);
	lock->state = RANGE_UNLOCKED;
	range_unregister_waiter(request);
}

static uint32_t qpair_count_retired_wrs(const struct nvmet_qpair *qpair)
{
	return qpair->posted_wr_count -
	       (qpair->is_disconnected ? 0 : qpair->send_depth - rdmanic_send_room(qpair->qp));
}

void range_retire_reads(struct nvmet_qpair *qpair)
{
	const uint32_t retired_count = qpair_count_retired_wrs(qpair);
	const uint32_t tail = qpair->read_tail;
	uint32_t head = qpair->read_head;

	for (; head != tail; head++) {
		const struct posted_read *read = &qpair->posted_reads[head % POSTED_READS_MAX];

		if (serial_is_before(retired_count, read->wr_count))
			break;
		range_add_readers(read->counts, read->range, -1);
	}
	qpair->read_head = head;
	if (head == tail)
		list_remove(&qpair->reading_node);
}

static bool range_read_blocks_writer(const struct nvmet_ns *ns, struct slot_range range)
{
	return range_conflicts_with_waiter(range, false, load_relaxed(&ns->locks.oldest_waiter));
}

bool range_qpair_blocks_writer(struct nvmet_qpair *qpair)
{
	const struct rdmanic_nvmet_lane *lane = qpair->lane;
	const uint32_t retired_count = qpair_count_retired_wrs(qpair);

	if (retired_count != qpair->checked_wr_count || retired_count == qpair->posted_wr_count)
		qpair->progress_ns = lane->now_ns;
	qpair->checked_wr_count = retired_count;
	if (lane->now_ns - qpair->progress_ns < BLOCKING_READ_TIMEOUT_NS)
		return false;
	for (uint32_t i = qpair->read_head; i != qpair->read_tail; i++) {
		const struct posted_read *read = &qpair->posted_reads[i % POSTED_READS_MAX];
		size_t ns_index = (uint32_t (*)[RANGE_SLOTS])read->counts - lane->readers->counts;

		if (range_read_blocks_writer(target_get_namespace(lane->target, ns_index + 1),
					     read->range))
			return true;
	}
	list_for_each(node, &qpair->wait_lists[WAIT_TO_RESPOND]) {
		const struct nvmet_request *request = list_entry(node, struct nvmet_request, node);

		if (request->lock.state == RANGE_READ_LOCKED &&
		    range_read_blocks_writer(request->ns, request->lock.range))
			return true;
	}
	return false;
}
