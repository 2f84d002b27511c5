/* SPDX-License-Identifier: BSD-3-Clause */
/* --verify: each message has a distinct pattern, and its receiver checks every byte. */
#include <inttypes.h>
#include <string.h>

#include "endpoint.h"
#include "pattern.h"

/* The lane is polled after this many bytes, so that the peer's --timeout does not expire. */
constexpr uint64_t POLL_INTERVAL_BYTES = 1 << 20;

static uint64_t verify_get_seed(const struct test_endpoint *endpoint, bool from_client,
				uint64_t message)
{
	return pattern_get_word(endpoint->config.seed, 2 * message + from_client);
}

uint64_t verify_get_atomic_initial_value(const struct test_endpoint *endpoint, uint64_t message)
{
	return verify_get_seed(endpoint, false, message);
}

static void verify_poll_periodically(struct test_endpoint *endpoint, uint64_t bytes)
{
	endpoint->bytes_unpolled += bytes;
	if (endpoint->bytes_unpolled >= POLL_INTERVAL_BYTES) {
		endpoint->bytes_unpolled = 0;
		rdmanic_lane_poll(endpoint->worker->lane);
	}
}

/*
 * An echoed RC WRITE ends with its tag. Other messages end with a byte of the seed, so that
 * one-byte messages are pseudorandom too.
 */
static uint8_t verify_get_last_byte(const struct test_endpoint *endpoint, uint64_t seed,
				    uint64_t message)
{
	return endpoint->echoed && !endpoint->uses_receives ? endpoint_get_tag(endpoint, message)
							    : (uint8_t)(seed >> 56);
}

static void verify_fill_message(struct test_endpoint *endpoint, uint64_t message)
{
	uint8_t *data = endpoint_get_message(endpoint, &endpoint->source, message);
	uint64_t seed = verify_get_seed(endpoint, endpoint->is_client, message);
	uint64_t last_offset = endpoint->config.size - 1;

	if (endpoint_is_atomic(endpoint)) {
		*(uint64_t *)data = verify_get_atomic_initial_value(endpoint, message);
		return;
	}
	for (uint64_t offset = 0; offset < last_offset; offset += POLL_INTERVAL_BYTES) {
		pattern_fill(data, offset, RTE_MIN(offset + POLL_INTERVAL_BYTES, last_offset),
			     seed);
		verify_poll_periodically(endpoint,
					 RTE_MIN(POLL_INTERVAL_BYTES, last_offset - offset));
	}
	data[last_offset] = verify_get_last_byte(endpoint, seed, message);
}

void verify_fill_batch(struct test_endpoint *endpoint, uint64_t first)
{
	for (uint64_t i = 0; endpoint->source.memory && i < endpoint->slot_count; i++)
		verify_fill_message(endpoint, first + i);
}

static int verify_set_mismatch_error(const struct test_endpoint *endpoint, uint64_t message,
				     uint64_t offset)
{
	return set_error(EBADMSG,
			 "wrong data: byte %" PRIu64 " of %" PRIu64 " in message %" PRIu64
			 " from %s",
			 offset, endpoint->config.size, message, endpoint->channel->peer_name.text);
}

static int verify_check_message(struct test_endpoint *endpoint, const uint8_t *data,
				uint64_t message)
{
	uint64_t seed = verify_get_seed(endpoint, !endpoint->is_client, message);
	uint64_t last_offset = endpoint->config.size - 1;

	for (uint64_t offset = 0; offset < last_offset; offset += POLL_INTERVAL_BYTES) {
		uint64_t end_offset = RTE_MIN(offset + POLL_INTERVAL_BYTES, last_offset);
		uint64_t mismatch_offset = pattern_find_mismatch(data, offset, end_offset, seed);

		if (mismatch_offset < end_offset)
			return verify_set_mismatch_error(endpoint, message, mismatch_offset);
		verify_poll_periodically(endpoint, end_offset - offset);
	}
	return data[last_offset] == verify_get_last_byte(endpoint, seed, message)
		       ? 0
		       : verify_set_mismatch_error(endpoint, message, last_offset);
}

/* The client checks the returned value, and the listener checks the target word. */
static int verify_check_atomic(const struct test_endpoint *endpoint, uint64_t message)
{
	const struct buffer *buffer = endpoint->is_client ? &endpoint->sink : &endpoint->source;
	uint64_t actual = *(const uint64_t *)endpoint_get_message(endpoint, buffer, message);
	uint64_t expected = verify_get_atomic_initial_value(endpoint, message) +
			    (endpoint->is_client ? 0 : ATOMIC_ADDEND);

	if (actual == expected)
		return 0;
	return set_error(EBADMSG, "wrong data: atomic %" PRIu64 " %s %#" PRIx64 ", not %#" PRIx64,
			 message, endpoint->is_client ? "returned" : "left", actual, expected);
}

int verify_check_batch(struct test_endpoint *endpoint, uint64_t first, uint64_t limit)
{
	int ret = 0;

	if (limit - first > endpoint->slot_count)
		return set_error(EPROTO,
				 "%s sent a verify batch of %" PRIu64
				 " messages, but the buffer has %" PRIu64 " slots",
				 endpoint->channel->peer_name.text, limit - first,
				 endpoint->slot_count);
	for (uint64_t message = first; ret == 0 && message < limit; message++) {
		if (endpoint_is_atomic(endpoint))
			ret = verify_check_atomic(endpoint, message);
		else if (endpoint->sink.memory && !endpoint->uses_receives)
			ret = verify_check_message(
				endpoint, endpoint_get_message(endpoint, &endpoint->sink, message),
				message);
	}
	return ret;
}

int verify_check_receive(struct test_endpoint *endpoint, const struct rdmanic_wc *wc,
			 uint64_t message)
{
	uint64_t expected = endpoint->wire_size + (endpoint->ah ? RDMANIC_GRH_BYTES : 0);
	uint64_t slot = endpoint->op == RDMANIC_OP_SEND ? wc->id : message;

	if (wc->length != expected)
		return set_error(EBADMSG,
				 "wrong data: message %" PRIu64 " has %u bytes, not %" PRIu64,
				 message, wc->length, expected);
	return verify_check_message(endpoint, endpoint_get_message(endpoint, &endpoint->sink, slot),
				    message);
}
