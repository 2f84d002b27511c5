/* SPDX-License-Identifier: BSD-3-Clause */
/* Forwards IP packets between two TUN interfaces, with delay, loss, reordering and a bottleneck. */
#include <err.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/if_tun.h>
#include <net/if.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/queue.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "clock.h"
#include "error.h"
#include "option_table.h"
#include "text.h"

constexpr unsigned int READ_BURST = 64;
constexpr uint64_t MAX_DELAY_US = 10'000'000;
/* Bounds the memory of a direction. A packet beyond it counts as a queue drop. */
constexpr uint64_t MAX_HELD_BYTES = 512 << 20;

struct packet {
	STAILQ_ENTRY(packet) link;
	uint64_t delivery_ns;
	size_t length;
	uint8_t data[];
};

STAILQ_HEAD(packet_queue, packet);

struct direction {
	const char *name; /* of the input interface */
	int input_fd;
	int output_fd;
	uint64_t random_state;
	uint64_t bottleneck_idle_ns; /* when the bottleneck will have sent its queue */
	uint64_t held_bytes;
	/* Each queue is sorted by `delivery_ns`, because its delay is constant. */
	struct packet_queue in_order;
	struct packet_queue reordered;
	uint64_t forwarded_count;
	uint64_t lost_count;
	uint64_t reordered_count;
	uint64_t queue_drop_count;
};

static struct {
	uint64_t delay_us;
	uint64_t reorder_delay_us;
	uint64_t rate_mbit;
	uint64_t queue_bytes;
	uint64_t seed;
	double loss;
	double reorder;
} config = { .reorder_delay_us = 100, .queue_bytes = 256 << 10, .seed = 1 };

/* The interface exists until the descriptor is closed, and may move to another namespace. */
static int tun_create(const char *name)
{
	struct ifreq request = { .ifr_flags = IFF_TUN | IFF_NO_PI };
	int fd = open("/dev/net/tun", O_RDWR | O_NONBLOCK | O_CLOEXEC);

	if (text_copy_trimmed(request.ifr_name, sizeof(request.ifr_name), name) < 0)
		errx(2, "INTERFACE '%s' exceeds %d characters", name, IFNAMSIZ - 1);
	if (fd < 0 || ioctl(fd, TUNSETIFF, &request) < 0)
		err(1, "cannot create the TUN interface %s", name);
	return fd;
}

static bool direction_draw_event(struct direction *direction, double probability)
{
	return (double)random_next(&direction->random_state) * 0x1p-64 < probability;
}

static uint64_t bottleneck_get_transmit_ns(uint64_t bytes)
{
	return config.rate_mbit ? bytes * 8 * NS_PER_US / config.rate_mbit : 0;
}

static void direction_enqueue_packet(struct direction *direction, const uint8_t *data,
				     size_t length, uint64_t now_ns)
{
	/* Both are drawn for every packet, so that they depend only on the seed and its index. */
	bool is_lost = direction_draw_event(direction, config.loss);
	bool is_reordered = direction_draw_event(direction, config.reorder);
	uint64_t departure_ns =
		RTE_MAX(direction->bottleneck_idle_ns, now_ns) + bottleneck_get_transmit_ns(length);
	struct packet *packet;

	if (is_lost) {
		direction->lost_count++;
		return;
	}
	if (departure_ns - now_ns > bottleneck_get_transmit_ns(config.queue_bytes) ||
	    direction->held_bytes + length > MAX_HELD_BYTES) {
		direction->queue_drop_count++;
		return;
	}
	packet = malloc(sizeof(*packet) + length);
	if (!packet)
		errx(1, "out of memory for a packet of %zu bytes", length);
	packet->delivery_ns =
		departure_ns +
		(config.delay_us + is_reordered * config.reorder_delay_us) * NS_PER_US;
	packet->length = length;
	memcpy(packet->data, data, length);
	direction->bottleneck_idle_ns = departure_ns;
	direction->held_bytes += length;
	direction->reordered_count += is_reordered;
	STAILQ_INSERT_TAIL(is_reordered ? &direction->reordered : &direction->in_order, packet,
			   link);
}

static void direction_read_packets(struct direction *direction)
{
	static uint8_t buffer[UINT16_MAX];

	for (unsigned int i = 0; i < READ_BURST; i++) {
		ssize_t length = read(direction->input_fd, buffer, sizeof(buffer));

		if (length < 0 && errno == EAGAIN)
			return;
		if (length < 0)
			err(1, "cannot read from %s", direction->name);
		direction_enqueue_packet(direction, buffer, length, clock_get_ns());
	}
}

static uint64_t queue_get_delivery_ns(const struct packet_queue *queue)
{
	return STAILQ_EMPTY(queue) ? TIMEOUT_INFINITE : STAILQ_FIRST(queue)->delivery_ns;
}

/* Writes the packets whose delivery time is at most `now_ns`. Returns that of the next one. */
static uint64_t direction_deliver_packets(struct direction *direction, uint64_t now_ns)
{
	for (;;) {
		struct packet_queue *queue = &direction->in_order;
		struct packet *packet;

		if (queue_get_delivery_ns(&direction->reordered) < queue_get_delivery_ns(queue))
			queue = &direction->reordered;
		if (queue_get_delivery_ns(queue) > now_ns)
			return queue_get_delivery_ns(queue);
		packet = STAILQ_FIRST(queue);
		STAILQ_REMOVE_HEAD(queue, link);
		/* EIO means that the output interface is down (drivers/net/tun.c). */
		if (write(direction->output_fd, packet->data, packet->length) >= 0)
			direction->forwarded_count++;
		else if (errno != EIO)
			err(1, "cannot forward a packet from %s", direction->name);
		direction->held_bytes -= packet->length;
		free(packet);
	}
}

static void direction_print_counters(const struct direction *direction)
{
	printf("{\"from\": \"%s\", \"forwarded\": %" PRIu64 ", \"lost\": %" PRIu64
	       ", \"reordered\": %" PRIu64 ", \"queue_drops\": %" PRIu64 "}\n",
	       direction->name, direction->forwarded_count, direction->lost_count,
	       direction->reordered_count, direction->queue_drop_count);
}

/* Returns when `signal_fd` is readable. */
static void relay_forward_packets(struct direction directions[2], int signal_fd)
{
	struct pollfd fds[] = { { directions[0].input_fd, POLLIN },
				{ directions[1].input_fd, POLLIN },
				{ signal_fd, POLLIN } };

	while (!fds[2].revents) {
		uint64_t next_ns = TIMEOUT_INFINITE;
		struct timespec timeout;
		uint64_t now_ns;

		for (unsigned int i = 0; i < 2; i++) {
			if (fds[i].revents)
				direction_read_packets(&directions[i]);
			next_ns = RTE_MIN(
				next_ns, direction_deliver_packets(&directions[i], clock_get_ns()));
		}
		now_ns = clock_get_ns();
		timeout = timespec_from_ns(RTE_MAX(next_ns, now_ns) - now_ns);
		if (ppoll(fds, RTE_DIM(fds), &timeout, nullptr) < 0)
			err(1, "ppoll");
	}
}

static int option_parse_probability(const struct option_spec *spec, char *value)
{
	return text_parse_probability(spec->name, value, spec->context);
}

static int option_parse_size(const struct option_spec *spec, char *value)
{
	return text_parse_size(spec->name, value, 1, MAX_HELD_BYTES, spec->context);
}

/* Returns the two interface names. */
static char **relay_parse_arguments(int argc, char **argv)
{
	const struct option_spec specs[] = {
		{ "delay-us", "N", "the delay, which is half of the round-trip time (0)",
		  .number = &config.delay_us, .max = MAX_DELAY_US },
		{ "loss", "P", "the probability of dropping a packet, as in 1% (0)",
		  .parse = option_parse_probability, .context = &config.loss },
		{ "reorder", "P", "the probability of delaying a packet further (0)",
		  .parse = option_parse_probability, .context = &config.reorder },
		{ "reorder-delay-us", "N", "that further delay (100)",
		  .number = &config.reorder_delay_us, .max = MAX_DELAY_US },
		{ "rate-mbit", "N", "the bottleneck's rate in Mbit/s of IP packets (unlimited)",
		  .number = &config.rate_mbit, .min = 1, .max = 100'000 },
		{ "queue", "BYTES", "the size of the bottleneck's tail-drop queue (256k)",
		  .parse = option_parse_size, .context = &config.queue_bytes },
		{ "seed", "N", "selects the packets that are lost and reordered (1)",
		  .number = &config.seed, .max = UINT64_MAX },
		OPTION_HELP,
	};
	const struct option_table table = {
		.usage = "Usage: relay [OPTION...] INTERFACE INTERFACE\n"
			 "Creates two TUN interfaces and forwards packets between them. Each "
			 "option\n"
			 "applies to each direction. SIGTERM prints the counters and ends it.\n",
		.specs = specs,
		.spec_count = RTE_DIM(specs),
	};
	int index = option_table_parse(&table, argc, argv);

	if (index < 0)
		errx(2, "%s", error_get_message());
	if (argc - index != 2)
		errx(2, "expected 2 interface names, not %d; see --help", argc - index);
	return argv + index;
}

int main(int argc, char **argv)
{
	char **names = relay_parse_arguments(argc, argv);
	const int tun_fds[] = { tun_create(names[0]), tun_create(names[1]) };
	struct direction directions[2];
	sigset_t signals;
	int signal_fd;

	for (unsigned int i = 0; i < 2; i++) {
		directions[i] = (struct direction){ names[i], tun_fds[i], tun_fds[1 - i],
						    .random_state = random_next(&config.seed) };
		STAILQ_INIT(&directions[i].in_order);
		STAILQ_INIT(&directions[i].reordered);
	}
	sigemptyset(&signals);
	sigaddset(&signals, SIGINT);
	sigaddset(&signals, SIGTERM);
	sigprocmask(SIG_BLOCK, &signals, nullptr);
	signal_fd = signalfd(-1, &signals, SFD_CLOEXEC);
	if (signal_fd < 0)
		err(1, "signalfd");
	/* The default timer slack, 50 us, would add to the delay. */
	prctl(PR_SET_TIMERSLACK, 5 * NS_PER_US);
	relay_forward_packets(directions, signal_fd);
	direction_print_counters(&directions[0]);
	direction_print_counters(&directions[1]);
	return 0;
}
