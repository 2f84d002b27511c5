/* SPDX-License-Identifier: BSD-3-Clause */
/* rdmanic capture */
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <net/if.h>
#include <pcap/pcap.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "admin.h"
#include "clock.h"
#include "device_specs.h"

constexpr int SNAP_LEN = 1 << 17;
constexpr uint32_t BATCH_FRAMES = 1 << 16;
constexpr uint32_t BATCH_BYTES = 16 << 20;

constexpr uint64_t POLL_TIMEOUT_NS = 100 * NS_PER_MS;

struct buffered_frame {
	uint64_t realtime_ns;
	uint32_t offset;
	uint32_t len;
};

/* Each lane has its own capture ring, so a batch is sorted by timestamp before it is written. */
struct capture_writer {
	pcap_dumper_t *dumper;
	uint64_t written_count;
	uint64_t max_frame_count;
	uint32_t frame_count;
	uint32_t used_bytes;
	struct buffered_frame frames[BATCH_FRAMES];
	uint8_t bytes[BATCH_BYTES];
};

static int capture_compare_frames(const void *left, const void *right)
{
	const struct buffered_frame *a = left;
	const struct buffered_frame *b = right;

	if (a->realtime_ns != b->realtime_ns)
		return a->realtime_ns < b->realtime_ns ? -1 : 1;
	return a->offset < b->offset ? -1 : 1;
}

static void capture_write_batch(struct capture_writer *writer)
{
	qsort(writer->frames, writer->frame_count, sizeof(writer->frames[0]),
	      capture_compare_frames);
	for (uint32_t i = 0;
	     i < writer->frame_count && writer->written_count < writer->max_frame_count;
	     i++, writer->written_count++) {
		const struct buffered_frame *frame = &writer->frames[i];
		struct timespec time = timespec_from_ns(frame->realtime_ns);
		const struct pcap_pkthdr header = { { time.tv_sec, time.tv_nsec },
						    frame->len,
						    frame->len };

		pcap_dump((u_char *)writer->dumper, &header, writer->bytes + frame->offset);
	}
	writer->frame_count = writer->used_bytes = 0;
}

static void capture_buffer_frame(void *arg, uint64_t realtime_ns, const uint8_t *frame,
				 uint32_t len)
{
	struct capture_writer *writer = arg;

	if (writer->frame_count == BATCH_FRAMES || len > BATCH_BYTES - writer->used_bytes)
		capture_write_batch(writer);
	writer->frames[writer->frame_count++] =
		(struct buffered_frame){ realtime_ns, writer->used_bytes, len };
	memcpy(writer->bytes + writer->used_bytes, frame, len);
	writer->used_bytes += len;
}

static void capture_read_missed_counter(void *missed_count, const char *name, uint64_t value)
{
	if (strcmp(name, "capture_missed") == 0)
		*(uint64_t *)missed_count = value;
}

static int capture_copy_frames(struct rdmanic_monitor *monitor, struct capture_writer *writer,
			       const struct options *options)
{
	uint64_t deadline_ns =
		options->duration_ns ? clock_get_ns() + options->duration_ns : TIMEOUT_INFINITE;
	bool is_last_read;

	do {
		/* After the signal or the deadline, read once more to drain the rings. */
		is_last_read = stop_signal || clock_get_ns() >= deadline_ns;
		rdmanic_monitor_frames(monitor, is_last_read ? 0 : POLL_TIMEOUT_NS,
				       capture_buffer_frame, writer);
		capture_write_batch(writer);
		if (pcap_dump_flush(writer->dumper) < 0 || ferror(pcap_dump_file(writer->dumper)))
			return print_error(EXIT_FAILURE, "cannot write %s: %m", options->output);
	} while (!is_last_read && writer->written_count < writer->max_frame_count);
	return 0;
}

/* The mode is 0600, because the frames contain rkeys and payloads. */
static FILE *capture_open_output(const char *path)
{
	int fd = strcmp(path, "-") == 0
			 ? dup(STDOUT_FILENO)
			 : open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
	struct stat file;

	if (fd < 0 || fstat(fd, &file) < 0 || (S_ISREG(file.st_mode) && fchmod(fd, 0600) < 0))
		return nullptr;
	return fdopen(fd, "w");
}

static int capture_to_file(const char *name, struct rdmanic_monitor *monitor,
			   const struct options *options)
{
	static struct capture_writer writer;
	uint64_t missed_before = 0;
	uint64_t missed_count = 0;
	pcap_t *pcap;
	FILE *file;
	int status;

	program_catch_stop_signals(0);
	rdmanic_monitor_counters(monitor, capture_read_missed_counter, &missed_before);
	if (rdmanic_monitor_capture(monitor) < 0)
		return print_error(EXIT_FAILURE, "%s", rdmanic_error());
	pcap = pcap_open_dead_with_tstamp_precision(DLT_EN10MB, SNAP_LEN,
						    PCAP_TSTAMP_PRECISION_NANO);
	file = pcap ? capture_open_output(options->output) : nullptr;
	if (!file)
		return print_error(EXIT_FAILURE, "cannot write %s: %m", options->output);
	/* NOLINTNEXTLINE(clang-analyzer-unix.Stream): pcap_dump_close() closes `file`. */
	writer.dumper = pcap_dump_fopen(pcap, file);
	if (!writer.dumper)
		return print_error(EXIT_FAILURE, "cannot write %s: %s", options->output,
				   pcap_geterr(pcap));
	writer.max_frame_count = options->count ? options->count : UINT64_MAX;
	print_error(0, "capturing on %s", name);
	status = capture_copy_frames(monitor, &writer, options);
	rdmanic_monitor_counters(monitor, capture_read_missed_counter, &missed_count);
	print_error(0, "%" PRIu64 " frames written, %" PRIu64 " missed", writer.written_count,
		    missed_count - missed_before);
	pcap_dump_close(writer.dumper);
	pcap_close(pcap);
	return status;
}

int capture_run_command(struct args *args, struct options *options)
{
	char first_spec[LINE_MAX];
	const char *spec = device_specs_copy_first(first_spec, sizeof(first_spec));
	struct rdmanic_monitor *monitor;
	char name[DEVICE_NAME_BYTES];
	int status;

	if (!args_parse_device(args, options))
		return EXIT_USAGE;
	if (!options->output)
		return print_error(EXIT_USAGE,
				   "capture needs -w FILE, or -w - for standard output");
	if (options->dev)
		spec = options->dev;
	device_get_canonical_name(spec[0] ? spec : "local", name);
	if (strncmp(name, "tcp=", 4) == 0)
		return print_error(EXIT_FAILURE,
				   "the kernel carries the traffic of %s; capture it with tcpdump",
				   name);
	/* Only the process that opens such a device can determine its canonical name. */
	if (!device_is_open(name) && (strncmp(name, "port=", 5) == 0 ||
				      (strncmp(name, "udp=", 4) == 0 && if_nametoindex(name + 4))))
		return print_error(EXIT_FAILURE,
				   "start the program first, and name %s as `rdmanic dev` does",
				   name);
	if (!device_is_open(name))
		print_error(0, "no process has %s open yet", name);
	if (rdmanic_monitor_open(name, &monitor) < 0)
		return print_error(EXIT_FAILURE, "%s", rdmanic_error());
	status = capture_to_file(name, monitor, options);
	rdmanic_monitor_close(monitor);
	return status;
}
