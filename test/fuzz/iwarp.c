/* SPDX-License-Identifier: BSD-3-Clause */
/* Fuzzes MPA requests, replies and FPDUs, on streams with short reads and writes. */
#include <errno.h>

#include "ddp.h"
#include "fuzz_target.h"
#include "stream.h"

constexpr uint16_t CM_PORT = 7471;
constexpr size_t PENDING_MAX = 4 * FUZZ_PACKET_BYTES;

/* Indices into `streams` and `conns`. The QPs below ACTIVE_INDEX are passive. */
constexpr int ACTIVE_INDEX = TARGET_QP_COUNT - 1;
constexpr int LISTENER_INDEX = TARGET_QP_COUNT;

struct mock_stream {
	struct stream base;
	bool open;
	bool ended;
	size_t len;
	uint8_t pending[PENDING_MAX];
};

static struct mock_stream streams[TARGET_QP_COUNT + 1];
static struct rdmanic_conn *conns[TARGET_QP_COUNT + 1];
static int next_stream;
static bool has_pending_conn;
static size_t max_transfer_bytes;

static ssize_t mock_stream_receive(struct stream *base, const struct iovec *iovs, int count)
{
	struct mock_stream *stream = (struct mock_stream *)base;
	size_t len = RTE_MIN(max_transfer_bytes, iovs->iov_len);

	if (!stream->len)
		return stream->ended ? 0 : -EAGAIN;
	len = RTE_MIN(len, stream->len);
	memcpy(iovs->iov_base, stream->pending, len);
	stream->len -= len;
	memmove(stream->pending, stream->pending + len, stream->len);
	return (ssize_t)len;
}

static ssize_t mock_stream_send(struct stream *stream, const struct iovec *iovs, int count)
{
	size_t len = 0;

	for (int i = 0; i < count; i++) {
		REQUIRE(!canary_is_present(iovs[i].iov_base, iovs[i].iov_len));
		len += iovs[i].iov_len;
	}
	return (ssize_t)RTE_MIN(len, max_transfer_bytes + FUZZ_PACKET_BYTES);
}

static int mock_stream_bind(struct stream *stream, uint16_t port, bool shared, bool reserve)
{
	return 0;
}

static int mock_stream_listen(struct stream *stream)
{
	return 0;
}

static int mock_stream_connect(struct stream *stream, const struct endpoint *peer, uint8_t tos)
{
	return 0;
}

static void mock_stream_shutdown(struct stream *stream)
{
	((struct mock_stream *)stream)->ended = true;
}

static uint32_t mock_stream_get_segment_size(struct stream *stream)
{
	return TARGET_MTU;
}

static uint32_t mock_stream_get_unacked_bytes(struct stream *stream)
{
	return 0;
}

static void mock_stream_set_events(struct stream *stream, unsigned int events)
{
}

static void mock_stream_close(struct stream *stream)
{
	REQUIRE(((struct mock_stream *)stream)->open);
	((struct mock_stream *)stream)->open = false;
}

static int mock_stream_open(struct stream_set *set, struct stream **stream);

static int mock_stream_accept(struct stream *listener, struct stream **stream)
{
	if (!has_pending_conn)
		return -EAGAIN;
	has_pending_conn = false;
	return mock_stream_open(nullptr, stream);
}

static int mock_stream_open(struct stream_set *set, struct stream **stream)
{
	static const struct stream_ops ops = {
		.bind = mock_stream_bind,
		.listen = mock_stream_listen,
		.connect = mock_stream_connect,
		.accept = mock_stream_accept,
		.receive = mock_stream_receive,
		.send = mock_stream_send,
		.shutdown = mock_stream_shutdown,
		.get_segment_size = mock_stream_get_segment_size,
		.get_unacked_bytes = mock_stream_get_unacked_bytes,
		.set_events = mock_stream_set_events,
		.close = mock_stream_close,
	};
	struct mock_stream *mock = &streams[next_stream];

	REQUIRE(!mock->open);
	mock->base = (struct stream){ .ops = &ops };
	mock->open = true;
	*stream = &mock->base;
	return 0;
}

static void mock_set_poll(struct stream_set *set)
{
	for (size_t i = 0; i < RTE_DIM(streams); i++) {
		if (streams[i].open && streams[i].base.events)
			streams[i].base.ready(&streams[i].base, streams[i].base.events);
	}
}

static int mock_set_open(struct stream_port *port, struct stream_set **out)
{
	static const struct stream_set_ops ops = { .open = mock_stream_open,
						   .poll = mock_set_poll };
	static struct stream_set set = { &ops, -1 };

	*out = &set;
	return 0;
}

static int mock_port_open(const struct spec *spec, uint32_t mtu, struct port **out)
{
	static const struct port_ops ops = {};
	static struct stream_port port = {
		.base = { .ops = &ops,
			  .name = "fuzzstream",
			  .mtu = 1500,
			  .address_count = 2,
			  .clock = &wire_clock },
		.set_open = mock_set_open,
	};

	port.base.addresses[1].ip = wire_get_flow(false).dst;
	*out = &port.base;
	return stream_port_configure(&port, spec);
}

static struct port_driver driver = {
	.kind = "fuzzstream", .usage = "", .options = stream_port_options, .open = mock_port_open
};

PORT_REGISTER_DRIVER(driver)

static void fuzz_feed_bytes(int index, const uint8_t *bytes, size_t len)
{
	struct mock_stream *stream = &streams[index];

	len = RTE_MIN(len, PENDING_MAX - stream->len);
	memcpy(stream->pending + stream->len, bytes, len);
	stream->len += len;
}

/* Feeds a valid MPA request or reply, with up to 3 bytes mutated. */
static void fuzz_feed_mpa_frame(struct input *input, int index)
{
	uint8_t selector = input_read_byte(input);
	uint8_t frame[MPA_SETUP_MAX + FUZZ_PACKET_BYTES] = { 0 };
	const struct mpa_setup setup = { .revision = 2,
					 .crc = selector & 1,
					 .long_fpdus = selector & 2,
					 .extensions = selector & 32,
					 .enhanced = !(selector & 4),
					 .peer_to_peer = selector & 8,
					 .rtr = selector & 16 ? RTR_READ : RTR_WRITE,
					 .ird = 2,
					 .ord = 2 };
	size_t len = mpa_setup_write(frame, index == ACTIVE_INDEX, &setup);

	for (int changes = selector >> 6; changes; changes--) {
		uint8_t offset = input_read_byte(input);

		frame[offset % MPA_HEADER_LEN + MPA_IRD_ORD_LEN] ^= input_read_byte(input);
		len += (size_t)(offset / 32) * 32;
	}
	fuzz_feed_bytes(index, frame, len);
}

static void fuzz_connect_qps(struct input *input)
{
	const struct in6_addr peer = wire_get_flow(false).src;
	struct sockaddr_storage address;
	struct rdmanic_event event;

	next_stream = LISTENER_INDEX;
	REQUIRE(rdmanic_conn_create(fuzz_target.lane, RDMANIC_PS_TCP, nullptr,
				    &conns[LISTENER_INDEX]) == 0);
	REQUIRE(rdmanic_listen(conns[LISTENER_INDEX], 0) == 0);
	for (next_stream = 0; next_stream < ACTIVE_INDEX; next_stream++) {
		fuzz_target.qps[next_stream] = fuzz_target_create_qp(RDMANIC_QP_RC);
		fuzz_feed_mpa_frame(input, next_stream);
		has_pending_conn = true;
		fuzz_target_poll(0);
		while (rdmanic_event_burst(fuzz_target.lane, &event, 1)) {
			if (event.type == RDMANIC_EVENT_CONNECT_REQUEST) {
				conns[next_stream] = event.conn;
				rdmanic_accept(event.conn, fuzz_target.qps[next_stream], nullptr);
			}
		}
	}
	ip_to_sockaddr(&peer, CM_PORT, &address);
	fuzz_target.qps[ACTIVE_INDEX] = fuzz_target_create_qp(RDMANIC_QP_RC);
	REQUIRE(rdmanic_conn_create(fuzz_target.lane, RDMANIC_PS_TCP, nullptr,
				    &conns[ACTIVE_INDEX]) == 0);
	REQUIRE(rdmanic_connect(conns[ACTIVE_INDEX], fuzz_target.qps[ACTIVE_INDEX],
				(struct sockaddr *)&address, nullptr) == 0);
	fuzz_feed_mpa_frame(input, ACTIVE_INDEX);
}

static void fuzz_rebase_key_and_addr(uint8_t *key, uint8_t *addr, uint32_t key_index)
{
	put_be32(key, get_be32(key) ^ fuzz_target.keys[key_index]);
	if (addr)
		put_be64(addr, get_be64(addr) + (uintptr_t)fuzz_target.base_addrs[key_index]);
}

/* Feeds an FPDU from `input`, with its versions, QN, MSN, STag, address and identifier relative to
 * valid values. */
static void fuzz_feed_fpdu(struct input *input)
{
	uint8_t selector = input_read_byte(input);
	uint32_t headers_len = input_read_byte(input) % 80;
	uint32_t filler_len = input_read_byte(input) * 3U;
	uint32_t len = fpdu_get_len(headers_len + filler_len);
	uint32_t key_index = selector / TARGET_QP_COUNT % TARGET_KEY_COUNT;
	uint8_t fpdu[FUZZ_PACKET_BYTES] = { 0 };
	uint8_t *request = fpdu + UNTAGGED_HEADER_LEN;
	uint32_t control;

	input_read(input, fpdu + MPA_LENGTH_LEN, headers_len);
	control =
		get_be32(fpdu) ^ (uint32_t)(field_prep(FPDU_SEGMENT_LEN, headers_len + filler_len) |
					    field_prep(DDP_VERSION, IWARP_VERSION) |
					    field_prep(RDMAP_VERSION, IWARP_VERSION));
	put_be32(fpdu, control);
	fuzz_rebase_key_and_addr(fpdu + DDP_STAG_OFFSET,
				 control & DDP_TAGGED ? fpdu + TAGGED_ADDR_OFFSET : nullptr,
				 key_index);
	if (!(control & DDP_TAGGED)) {
		put_be32(fpdu + UNTAGGED_QN_OFFSET,
			 get_be32(fpdu + UNTAGGED_QN_OFFSET) ^
				 rdmap_get_queue(field_get(RDMAP_OPCODE, control)));
		put_be32(fpdu + UNTAGGED_MSN_OFFSET, get_be32(fpdu + UNTAGGED_MSN_OFFSET) + 1);
		if (field_get(RDMAP_OPCODE, control) == RDMAP_ATOMIC_REQUEST)
			fuzz_rebase_key_and_addr(request + 8, request + 12, key_index);
		else if (field_get(RDMAP_OPCODE, control) == RDMAP_ATOMIC_RESPONSE)
			put_be32(request, get_be32(request) + 1);
		else
			fuzz_rebase_key_and_addr(request + 16, request + 20, key_index);
	}
	put_raw32(fpdu + len - MPA_CRC_LEN, fpdu_compute_crc(fpdu, len) ^ (selector & 0x40));
	fuzz_feed_bytes(selector % TARGET_QP_COUNT, fpdu, selector & 0x80 ? len / 2 : len);
	streams[selector % TARGET_QP_COUNT].ended |= (selector & 0x30) == 0x30;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct input input = { data, size };

	fuzz_target_open("fuzzstream,crc=off");
	max_transfer_bytes = PENDING_MAX;
	fuzz_connect_qps(&input);
	fuzz_target_start_work();
	while (input.left) {
		uint8_t selector = input_read_byte(&input);

		max_transfer_bytes = PENDING_MAX >> (selector >> 5);
		fuzz_feed_fpdu(&input);
		if (selector % 32)
			fuzz_target_poll(selector);
	}
	for (size_t i = 0; i < RTE_DIM(conns); i++) {
		if (conns[i])
			rdmanic_conn_destroy(conns[i]);
		conns[i] = nullptr;
	}
	fuzz_target_end_input();
	/* Every stream must be closed once all timeouts have expired. */
	for (int i = 0; i < 4; i++)
		fuzz_target_poll(31);
	for (size_t i = 0; i < RTE_DIM(streams); i++) {
		REQUIRE(!streams[i].open);
		streams[i].len = 0;
		streams[i].ended = false;
	}
	return 0;
}
