/* SPDX-License-Identifier: BSD-3-Clause */
/* Runs one end of a workload, with the same depth, batching and buffers on every transport. */
#include <err.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "clock.h"
#include "error.h"
#include "histogram.h"
#include "pattern.h"
#include "text.h"
#include "transport.h"

constexpr uint64_t COLD_BYTES = 128 << 20;

/* A command capsule and a data PDU's header (struct nvme_tcp_{cmd,data}_pdu, linux/nvme-tcp.h). */
constexpr uint32_t READ_REQUEST_BYTES = 72;
constexpr uint32_t READ_HEADER_BYTES = 24;
constexpr uint64_t READ_STORE_BYTES = 64 << 20;
/* A prime number of slots between consecutive reads, which defeats hardware prefetching. */
constexpr uint64_t READ_SLOT_STEP = 7919;

/* The clock is read once in this many round trips, or once in this many bytes of a stream. */
constexpr uint64_t SAMPLE_ROUND_TRIPS = 16;
constexpr uint64_t SAMPLE_BYTES = 64 << 10;
constexpr useconds_t PEER_POLL_INTERVAL_US = 200;

/* In the order of the choices in the options' `argument`. */
enum traffic_pattern : uint8_t {
	PATTERN_STREAM,
	PATTERN_PINGPONG,
	PATTERN_READ
};
enum data_mode : uint8_t {
	DATA_STATIC,
	DATA_FRESH,
	DATA_COLD
};

/* The file that both ends map, so that their coordination does not use the measured path. */
struct control_block {
	bool stop_requested;
	bool has_stopped[2];
	bool has_address[2];
	uint8_t addresses[2][MAX_ADDRESS_BYTES];
	double messages_per_s;
	double latency_ns;
};

/* Walks through the slots of a buffer, each of which holds one message. */
struct slot_cursor {
	uint8_t *memory;
	uint64_t stride;
	uint64_t slot_count;
	uint64_t step;
	uint64_t index;
	uint64_t message_count;
};

struct measurement {
	uint64_t messages_per_sample;
	uint64_t sample_count; /* the message count at the last sample */
	uint64_t sample_ns;
	uint64_t warm_up_end_ns;
	uint64_t start_count;
	uint64_t start_ns;
	struct histogram sample_durations;
};

static struct {
	const char *control_path;
	uint8_t pattern;
	uint8_t data;
	uint64_t size;
	uint64_t depth;
	uint64_t burst;
	uint64_t duration_ns;
	uint64_t warm_up_ns;
	bool flush;
	bool verify;
} options = {
	.size = 64, .depth = 128, .burst = 1, .duration_ns = NS_PER_S, .warm_up_ns = 30 * NS_PER_MS
};

static struct transport_config config = { .local_address = "127.0.0.1",
					  .server_address = "127.0.0.1" };
static struct control_block *control;
static struct slot_cursor send_cursor, post_recv_cursor, consume_cursor;
static struct measurement measurement;
static volatile uint64_t checksum; /* keeps the loads of the payload from being removed */

uint8_t *driver_alloc_heap(size_t length)
{
	void *memory;

	if (posix_memalign(&memory, getpagesize(), length))
		errx(1, "out of memory for %zu bytes of messages", length);
	return memory;
}

const void *driver_exchange_address(const void *address, size_t length)
{
	if (length > MAX_ADDRESS_BYTES)
		errx(1, "the address length %zu exceeds %zu", length, MAX_ADDRESS_BYTES);
	memcpy(control->addresses[config.is_server], address, length);
	store_release(&control->has_address[config.is_server], true);
	while (!load_acquire(&control->has_address[!config.is_server])) {
		if (load_relaxed(&control->stop_requested))
			errx(1, "the peer exited before it published its address");
		usleep(PEER_POLL_INTERVAL_US);
	}
	return control->addresses[!config.is_server];
}

/* Also runs at exit, so that a failure ends the peer too. */
static void control_announce_stop(void)
{
	store_release(&control->stop_requested, true);
	store_release(&control->has_stopped[config.is_server], true);
}

static void control_map_file(void)
{
	int fd = open(options.control_path, O_RDWR | O_CLOEXEC);

	if (fd < 0 || ftruncate(fd, sizeof(*control)) < 0)
		err(1, "--control %s", options.control_path);
	control = mmap(nullptr, sizeof(*control), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (control == MAP_FAILED)
		err(1, "cannot map --control %s", options.control_path);
	close(fd);
	atexit(control_announce_stop);
}

static struct slot_cursor cursor_create(uint64_t size, uint64_t depth)
{
	struct slot_cursor cursor = { .stride = RTE_CACHE_LINE_ROUNDUP(size), .step = 1 };

	cursor.slot_count = options.data == DATA_STATIC && !options.verify ? 1 : depth;
	if (options.data == DATA_COLD)
		cursor.slot_count = RTE_MAX(cursor.slot_count, COLD_BYTES / cursor.stride);
	return cursor;
}

static inline uint8_t *cursor_advance(struct slot_cursor *cursor)
{
	uint8_t *slot = cursor->memory + cursor->index * cursor->stride;

	cursor->index += cursor->step;
	if (cursor->index >= cursor->slot_count)
		cursor->index -= cursor->slot_count;
	cursor->message_count++;
	return slot;
}

static void driver_create_buffers(void)
{
	uint64_t send_bytes, recv_bytes;

	send_cursor = cursor_create(config.send_size, config.send_depth);
	post_recv_cursor = cursor_create(config.recv_size, config.recv_depth);
	if (options.pattern == PATTERN_READ && config.is_server) {
		send_cursor.slot_count = RTE_MAX(READ_STORE_BYTES / options.size, options.depth);
		send_cursor.step = READ_SLOT_STEP % send_cursor.slot_count;
	} else if (options.pattern == PATTERN_STREAM) {
		(config.is_server ? &send_cursor : &post_recv_cursor)->slot_count = 1; /* unused */
	}
	send_bytes = RTE_ALIGN_CEIL(send_cursor.slot_count * send_cursor.stride, getpagesize());
	recv_bytes = post_recv_cursor.slot_count * post_recv_cursor.stride;
	send_cursor.memory = transport_create_buffer(send_bytes + recv_bytes);
	memset(send_cursor.memory, 1, send_bytes + recv_bytes);
	post_recv_cursor.memory = send_cursor.memory + send_bytes;
	consume_cursor = post_recv_cursor;
}

static void driver_post_sends(uint32_t count)
{
	/* A read's response is data that the server already has. */
	const bool writes_payload = options.data == DATA_FRESH && options.pattern != PATTERN_READ;
	uint8_t *messages[MAX_BURST];

	for (uint32_t i = 0; i < count; i++) {
		messages[i] = cursor_advance(&send_cursor);
		if (unlikely(options.verify))
			pattern_fill(messages[i], 0, config.send_size, send_cursor.message_count);
		else if (writes_payload)
			memset(messages[i], (uint8_t)send_cursor.message_count, config.send_size);
	}
	transport_post_sends(messages, count);
	if (options.flush)
		transport_flush();
}

/* Returns how many messages the pattern allows this end to have sent in all. */
static uint64_t driver_get_send_limit(void)
{
	if (options.pattern == PATTERN_STREAM)
		return config.is_server ? 0 : UINT64_MAX;
	if (config.is_server)
		return consume_cursor.message_count;
	return consume_cursor.message_count + (options.pattern == PATTERN_READ ? options.depth : 1);
}

static void driver_fill_send_queue(uint64_t completed_count)
{
	const uint64_t limit =
		RTE_MIN(driver_get_send_limit(), completed_count + config.send_depth);
	const uint64_t min_count = options.pattern == PATTERN_STREAM ? options.burst : 1;

	while (send_cursor.message_count + min_count <= limit)
		driver_post_sends(RTE_MIN(limit - send_cursor.message_count, options.burst));
}

static void driver_fill_recv_queue(void)
{
	const uint64_t limit = consume_cursor.message_count + config.recv_depth;

	while (post_recv_cursor.message_count < limit) {
		uint32_t count = RTE_MIN(limit - post_recv_cursor.message_count, MAX_BURST);
		uint8_t *messages[MAX_BURST];

		for (uint32_t i = 0; i < count; i++)
			messages[i] = cursor_advance(&post_recv_cursor);
		transport_post_receives(messages, count);
	}
}

static void driver_consume_messages(uint64_t received_count)
{
	while (consume_cursor.message_count < received_count) {
		const uint8_t *message = cursor_advance(&consume_cursor);

		if (unlikely(options.verify)) {
			size_t offset = pattern_find_mismatch(message, 0, config.recv_size,
							      consume_cursor.message_count);

			if (offset < config.recv_size)
				errx(1, "wrong data: byte %zu of %u in message %" PRIu64, offset,
				     config.recv_size, consume_cursor.message_count);
		} else if (options.data != DATA_STATIC) {
			checksum = pattern_read_bytes(message, config.recv_size);
		}
	}
}

/* Called after at least `messages_per_sample` more messages. Stops the run after its duration. */
static void measurement_add_sample(uint64_t message_count)
{
	uint64_t now_ns = clock_get_ns();

	if (!measurement.warm_up_end_ns)
		measurement.warm_up_end_ns = now_ns + options.warm_up_ns;
	if (measurement.start_ns) {
		histogram_add(&measurement.sample_durations, now_ns - measurement.sample_ns, 1);
	} else if (now_ns >= measurement.warm_up_end_ns) {
		measurement.start_ns = now_ns;
		measurement.start_count = message_count;
	}
	measurement.sample_ns = now_ns;
	measurement.sample_count = message_count;
	if (!measurement.start_ns || now_ns - measurement.start_ns < options.duration_ns)
		return;
	control->messages_per_s = (double)(message_count - measurement.start_count) * NS_PER_S /
				  (double)(now_ns - measurement.start_ns);
	control->latency_ns = (double)histogram_get_percentile(&measurement.sample_durations, 50) /
			      (2 * SAMPLE_ROUND_TRIPS);
	store_release(&control->stop_requested, true);
}

/* The end that receives the payload measures, so that only delivered messages count. */
static void driver_run_workload(void)
{
	const bool measures = config.is_server == (options.pattern == PATTERN_STREAM);
	struct completion_counts counts = {};

	measurement.messages_per_sample = options.pattern == PATTERN_PINGPONG
						  ? SAMPLE_ROUND_TRIPS
						  : (SAMPLE_BYTES - 1) / options.size + 1;
	while (!load_relaxed(&control->stop_requested)) {
		driver_fill_send_queue(counts.sent);
		driver_fill_recv_queue();
		if (measures &&
		    counts.received - measurement.sample_count >= measurement.messages_per_sample)
			measurement_add_sample(counts.received);
		transport_poll(&counts);
		driver_consume_messages(counts.received);
	}
	/* A peer that is still polling would report the disconnection as an error. */
	control_announce_stop();
	while (!load_acquire(&control->has_stopped[!config.is_server]))
		usleep(PEER_POLL_INTERVAL_US);
}

static void driver_print_result(void)
{
	if (!(control->messages_per_s > 0))
		errx(1, "the peer exited before the end of the measurement");
	printf("{\"msgs_per_s\": %g, \"bytes_per_s\": %g", control->messages_per_s,
	       control->messages_per_s * (double)options.size);
	if (options.pattern == PATTERN_PINGPONG)
		printf(", \"lat_p50_us\": %g", control->latency_ns / NS_PER_US);
	puts("}");
}

/* Stores the index of `value` among the choices in `spec->argument`, which is as in "a|b". */
static int option_parse_choice(const struct option_spec *spec, char *value)
{
	uint8_t *index = spec->context;

	*index = 0;
	for (const char *choice = spec->argument; *choice; ++*index) {
		size_t length = strcspn(choice, "|");

		if (strlen(value) == length && strncmp(choice, value, length) == 0)
			return 0;
		choice += length + (choice[length] == '|');
	}
	return set_error(EINVAL, "--%s '%s' is not one of %s", spec->name, value, spec->argument);
}

static void driver_parse_arguments(int argc, char **argv)
{
	const struct option_spec common_specs[] = {
		{ "control", "FILE", "an empty file, the same for both ends",
		  .string = &options.control_path },
		{ "listen", nullptr, "run as the server", .flag = &config.is_server },
		{ "local", "ADDR", "this end's IPv4 address (127.0.0.1)",
		  .string = &config.local_address },
		{ "server", "ADDR", "the server's (127.0.0.1)", .string = &config.server_address },
		{ "pattern", "stream|pingpong|read",
		  "one-way messages, one echoed message, or\nNVMe/TCP's reads of 64 MiB (stream)",
		  .parse = option_parse_choice, .context = &options.pattern },
		{ "data", "static|fresh|cold", "as for rdmanic-perf (static)",
		  .parse = option_parse_choice, .context = &options.data },
		{ "size", "BYTES", "of a message (64)", .number = &options.size, .min = 1,
		  .max = READ_STORE_BYTES },
		{ "depth", "N", "the maximum of incomplete sends (128)", .number = &options.depth,
		  .min = 1, .max = MAX_DEPTH / 2 },
		{ "burst", "N", "messages in one post (1)", .number = &options.burst, .min = 1,
		  .max = MAX_BURST },
		{ "flush", nullptr, "transmit after each post", .flag = &options.flush },
		{ "verify", nullptr, "check every byte", .flag = &options.verify },
		{ "seconds", "S", "the duration (1)", .duration_ns = &options.duration_ns },
		{ "warm-up", "S", "the time before it (0.03)", .duration_ns = &options.warm_up_ns },
		OPTION_HELP,
	};
	struct option_spec specs[OPTION_TABLE_MAX_SPECS];
	const struct option_table table = {
		.usage =
			"Usage: workload-TRANSPORT --control FILE [--listen] [OPTION...]\n"
			"Give both ends the same workload. The client prints the result as JSON.\n",
		.specs = specs,
		.spec_count = RTE_DIM(common_specs) + transport_option_count,
	};
	int index;

	memcpy(specs, common_specs, sizeof(common_specs));
	memcpy(specs + RTE_DIM(common_specs), transport_options,
	       transport_option_count * sizeof(*specs));
	index = option_table_parse(&table, argc, argv);
	if (index < 0)
		errx(2, "%s", error_get_message());
	if (index < argc || !options.control_path)
		errx(2, "expected --control FILE and no operand; see --help");
	if (2 * options.burst > options.depth + 1)
		errx(2, "--burst %" PRIu64 " exceeds half of --depth %" PRIu64, options.burst,
		     options.depth);
}

int main(int argc, char **argv)
{
	driver_parse_arguments(argc, argv);
	config.send_size = config.recv_size = options.size;
	if (options.pattern == PATTERN_READ) {
		*(config.is_server ? &config.recv_size : &config.send_size) = READ_REQUEST_BYTES;
		*(config.is_server ? &config.send_size : &config.recv_size) += READ_HEADER_BYTES;
	}
	config.send_depth = options.depth;
	/* A send can complete before its receive is reposted, unless the sender awaits a reply. */
	config.recv_depth = options.depth * (options.pattern == PATTERN_STREAM ? 2 : 1);
	control_map_file();
	transport_open(&config);
	driver_create_buffers();
	transport_connect();
	driver_run_workload();
	transport_close();
	if (!config.is_server)
		driver_print_result();
	return 0;
}
