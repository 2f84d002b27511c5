/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What the workload driver needs from a transport: one reliable, ordered connection for messages.
 * Each program links the driver to one implementation. A function that fails ends the process.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include <rte_common.h>

#include "option_table.h"

constexpr uint32_t MAX_BURST = 64;
constexpr uint32_t MAX_DEPTH = 4096;
constexpr size_t MAX_ADDRESS_BYTES = 4096;

struct transport_config {
	bool is_server;
	const char *local_address; /* numeric IPv4 */
	const char *server_address;
	uint32_t send_size; /* of every message */
	uint32_t recv_size;
	uint32_t send_depth; /* the driver never exceeds either depth, or MAX_DEPTH */
	uint32_t recv_depth;
};

/* Totals since the start. Messages complete in the order of their posting. */
struct completion_counts {
	uint64_t sent;
	uint64_t received;
};

/* The transport's own command-line options. */
extern const struct option_spec transport_options[];
extern const size_t transport_option_count;

/* `config` stays valid until the process exits. */
void transport_open(const struct transport_config *config);

/* Allocates and registers the memory of all messages. It is called once. */
uint8_t *transport_create_buffer(size_t length);
void transport_connect(void);

/* `count` is 1 to MAX_BURST. Transmission may be deferred until the next flush or poll. */
void transport_post_sends(uint8_t *const *messages, uint32_t count);
void transport_post_receives(uint8_t *const *messages, uint32_t count);
void transport_flush(void);

/* Makes progress without blocking, and updates `counts`. */
void transport_poll(struct completion_counts *counts);

/* Removes what would outlast the process. Messages may still be in flight. */
void transport_close(void);

/* The driver provides the following to the transports. */

/* Returns page-aligned heap memory. */
uint8_t *driver_alloc_heap(size_t length);

/* Publishes `length` bytes, at most MAX_ADDRESS_BYTES. Waits for the peer's, and returns them. */
const void *driver_exchange_address(const void *address, size_t length);
