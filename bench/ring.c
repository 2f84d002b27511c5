/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The upper bound for shared memory between two cores: one copies messages into a ring and the
 * other copies them out, with no protocol. With `latency`, they ping-pong one cache line.
 */
#include <err.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "clock.h"
#include "crc32.h"
#include "error.h"
#include "text.h"

#define USAGE "usage: ring SECONDS CPU CPU SIZE SLOT SLOTS BATCH [crc] [latency] [verify]"

/* Some CPUs fetch cache lines in pairs. */
#define CACHE_PAIR_ALIGNED [[gnu::aligned(2 * RTE_CACHE_LINE_SIZE)]]

struct ring_config {
	uint64_t size; /* of a message */
	uint64_t slot; /* the payload capacity of a slot */
	uint64_t slots;
	uint64_t batch; /* slots between stores to `head` or `tail` */
	uint64_t stride;
	bool crc;
	bool verify;
	uint8_t *ring;
};

static struct ring_config ring_config CACHE_PAIR_ALIGNED;
static struct {
	uint64_t head CACHE_PAIR_ALIGNED;
	uint64_t tail CACHE_PAIR_ALIGNED;
	uint64_t sequence CACHE_PAIR_ALIGNED;
	uint64_t done CACHE_PAIR_ALIGNED; /* bytes copied out, or round trips */
	bool stop CACHE_PAIR_ALIGNED;
} shared;

static uint8_t *alloc_pages(uint64_t length)
{
	void *memory;

	if (posix_memalign(&memory, getpagesize(), length))
		errx(1, "out of memory");
	return memset(memory, 0, length);
}

static inline void copy_payload(uint8_t *to, const uint8_t *from, uint64_t length)
{
	if (length == RTE_CACHE_LINE_SIZE)
		memcpy(to, from, RTE_CACHE_LINE_SIZE); /* no call */
	else
		memcpy(to, from, length);
}

static void fill_pattern(uint8_t *data, uint64_t length, uint64_t seed)
{
	for (uint64_t i = 0; i < length; i++)
		data[i] = (uint8_t)random_next(&seed);
}

/* Returns `*index` once it reaches `value`, or 0 if `shared.stop` is set first. */
static inline uint64_t wait_for_index(const uint64_t *index, uint64_t value)
{
	uint64_t seen;

	while ((seen = load_acquire(index)) < value)
		if (load_relaxed(&shared.stop))
			return 0;
	return seen;
}

static void *run_producer(void *arg)
{
	const struct ring_config config = ring_config;
	uint8_t *message = alloc_pages(config.size);
	uint64_t offset = 0;

	for (uint64_t head = 0, tail = config.slots; !load_relaxed(&shared.stop);) {
		uint8_t *slot = config.ring + head % config.slots * config.stride;

		if (head + config.batch > tail) {
			tail = wait_for_index(&shared.tail, head + config.batch);
			if (!tail)
				break;
		}
		for (uint64_t end = head + config.batch; head < end;
		     head++, slot += config.stride) {
			uint64_t length = RTE_MIN(config.slot, config.size - offset);

			if (unlikely(config.verify))
				fill_pattern(message + offset, length, head);
			copy_payload(slot, message + offset, length);
			if (config.crc) {
				uint32_t crc = crc32_update(0, message + offset, length, 0);

				memcpy(slot + length, &crc, sizeof(crc));
			}
			offset = offset + length == config.size ? 0 : offset + length;
		}
		store_release(&shared.head, head);
	}
	free(message);
	return nullptr;
}

static void check_slot(const uint8_t *data, uint64_t length, uint64_t seed)
{
	for (uint64_t i = 0; i < length; i++)
		if (data[i] != (uint8_t)random_next(&seed))
			errx(1, "verification failed: the payload differs from the pattern");
}

static void *run_consumer(void *arg)
{
	const struct ring_config config = ring_config;
	uint8_t *message = alloc_pages(config.size);
	uint64_t offset = 0;
	uint64_t bytes = 0;

	for (uint64_t tail = 0, head = 0;
	     tail < head || (head = wait_for_index(&shared.head, tail + 1));) {
		const uint8_t *slot = config.ring + tail % config.slots * config.stride;

		for (uint64_t end = tail + config.batch; tail < end;
		     tail++, slot += config.stride) {
			uint64_t length = RTE_MIN(config.slot, config.size - offset);

			copy_payload(message + offset, slot, length);
			/* Keeps the compiler from dropping the copy, which is never read. */
			rte_compiler_barrier();
			if (config.crc) {
				uint32_t crc = crc32_update(0, message + offset, length, 0);

				if (memcmp(slot + length, &crc, sizeof(crc)) != 0)
					errx(1, "wrong CRC");
			}
			if (unlikely(config.verify))
				check_slot(message + offset, length, tail);
			offset = offset + length == config.size ? 0 : offset + length;
			bytes += length;
		}
		store_release(&shared.tail, tail + config.slots);
		store_relaxed(&shared.done, bytes);
	}
	free(message);
	return nullptr;
}

static void *run_echo_server(void *arg)
{
	for (uint64_t sequence = 0; wait_for_index(&shared.sequence, sequence + 1); sequence += 2) {
		store_release(&shared.sequence, sequence + 2);
		store_relaxed(&shared.done, sequence / 2);
	}
	return nullptr;
}

static void *run_echo_client(void *arg)
{
	uint64_t sequence = 0;

	do {
		store_release(&shared.sequence, sequence + 1);
		sequence += 2;
	} while (wait_for_index(&shared.sequence, sequence) && !load_relaxed(&shared.stop));
	return nullptr;
}

static pthread_t start_pinned_thread(void *(*body)(void *), uint64_t cpu)
{
	pthread_attr_t attr;
	pthread_t thread;
	cpu_set_t cpus;

	CPU_ZERO(&cpus);
	CPU_SET(cpu, &cpus);
	pthread_attr_init(&attr);
	pthread_attr_setaffinity_np(&attr, sizeof(cpus), &cpus);
	errno = pthread_create(&thread, &attr, body, nullptr);
	if (errno)
		err(1, "cannot start a thread");
	pthread_attr_destroy(&attr);
	return thread;
}

static uint64_t parse_size(const char *text, uint64_t min)
{
	uint64_t value;

	if (text_parse_size("the argument", text, min, BIT(30), &value) < 0)
		errx(2, "%s", error_get_message());
	return value;
}

static bool has_argument(char **args, const char *name)
{
	while (*args && strcmp(*args, name) != 0)
		args++;
	return *args != nullptr;
}

/* Returns the growth of `shared.done` per second, after a warm-up. */
static double measure_rate(uint64_t duration_ns)
{
	struct timespec warm_up = timespec_from_ns(duration_ns / 10);
	struct timespec duration = timespec_from_ns(duration_ns);
	uint64_t start_ns;
	uint64_t before;

	nanosleep(&warm_up, nullptr);
	start_ns = clock_get_ns();
	before = load_relaxed(&shared.done);
	do
		nanosleep(&duration, nullptr);
	while (load_relaxed(&shared.done) == before);
	return (double)(load_relaxed(&shared.done) - before) * NS_PER_S /
	       (double)(clock_get_ns() - start_ns);
}

int main(int argc, char **argv)
{
	bool latency = has_argument(argv, "latency");
	pthread_t threads[2];
	uint64_t duration_ns;
	double rate;

	if (argc < 8 || text_parse_duration("SECONDS", argv[1], &duration_ns) < 0)
		errx(2, USAGE);
	ring_config = (struct ring_config){ .size = parse_size(argv[4], 1),
					    .slot = parse_size(argv[5], 1),
					    .slots = parse_size(argv[6], 1),
					    .batch = parse_size(argv[7], 1),
					    .crc = has_argument(argv, "crc"),
					    .verify = has_argument(argv, "verify") };
	if (ring_config.slots % ring_config.batch ||
	    (ring_config.crc && (ring_config.size - 1) % ring_config.slot < 7))
		errx(2, "BATCH must divide SLOTS, and a CRC covers at least 8 bytes");
	ring_config.stride =
		RTE_CACHE_LINE_ROUNDUP(ring_config.slot + (ring_config.crc ? sizeof(uint32_t) : 0));
	ring_config.ring = alloc_pages(ring_config.slots * ring_config.stride);
	shared.tail = ring_config.slots; /* the slot before which the producer must stop */
	threads[0] = start_pinned_thread(latency ? run_echo_client : run_producer,
					 parse_size(argv[2], 0));
	threads[1] = start_pinned_thread(latency ? run_echo_server : run_consumer,
					 parse_size(argv[3], 0));
	rate = measure_rate(duration_ns);
	store_relaxed(&shared.stop, true);
	pthread_join(threads[0], nullptr);
	pthread_join(threads[1], nullptr);
	free(ring_config.ring);
	if (latency)
		printf("{\"lat_mean_us\": %g}\n", 1e6 / rate / 2);
	else
		printf("{\"msgs_per_s\": %g, \"bytes_per_s\": %g}\n",
		       rate / (double)ring_config.size, rate);
	return 0;
}
