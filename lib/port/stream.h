/* SPDX-License-Identifier: BSD-3-Clause */
/* The interface of a PORT_STREAM port: reliable byte streams, as in TCP. No call blocks. */
#pragma once

#include <sys/uio.h>

#include "port.h"

enum stream_event : uint8_t {
	STREAM_READABLE = 1 << 0, /* or a listener has a pending connection */
	STREAM_WRITABLE = 1 << 1, /* or connect() has completed or failed */
};

struct stream;

/*
 * Level-triggered: called in each poll while an event in stream.events holds. It may close any
 * stream.
 */
typedef void stream_ready_fn(struct stream *stream, unsigned int events);

/* Failures are negative errnos. Only bind(), listen() and connect() also set an error message. */
struct stream_ops {
	/* Port 0 selects an ephemeral port: immediately if `reserve`, otherwise in connect(). */
	int (*bind)(struct stream *stream, uint16_t port, bool shared, bool reserve);
	/* Whether other streams may bind the port of this one, until it listens or connects. */
	void (*set_address_reuse)(struct stream *stream, bool is_allowed);
	int (*listen)(struct stream *stream);

	/* Asynchronous. The first send() that does not return -EAGAIN reports the result. */
	int (*connect)(struct stream *stream, const struct endpoint *peer, uint8_t tos);
	int (*accept)(struct stream *listener, struct stream **stream);

	/* Returns 0 at end of stream. */
	ssize_t (*receive)(struct stream *stream, const struct iovec *iov, int count);

	/* May send fewer bytes than requested. A new stream accepts at least 1 KiB. */
	ssize_t (*send)(struct stream *stream, const struct iovec *iov, int count);

	/* Shuts down the sending direction. */
	void (*shutdown)(struct stream *stream);

	/* Returns the maximum segment size (MSS). */
	uint32_t (*get_segment_size)(struct stream *stream);

	/* Bytes that send() accepted and the peer has not acknowledged. A FIN counts as one. */
	uint32_t (*get_unacked_bytes)(struct stream *stream);

	void (*set_events)(struct stream *stream, unsigned int events);
	void (*close)(struct stream *stream);
};

struct stream {
	const struct stream_ops *ops;
	struct endpoint local;
	struct endpoint peer;
	bool aligned; /* data after a complete send() starts a new segment */
	unsigned int events;
	stream_ready_fn *ready;
	void *owner;
};

static inline void stream_set_events(struct stream *stream, unsigned int events)
{
	if (stream->events != events)
		stream->ops->set_events(stream, events);
	stream->events = events;
}

static inline void stream_set_owner(struct stream *stream, void *owner, stream_ready_fn *ready,
				    unsigned int events)
{
	stream->owner = owner;
	stream->ready = ready;
	stream_set_events(stream, events);
}

/* One lane's streams. */
struct stream_set;

struct stream_set_ops {
	/*
	 * Creates a stream with the port's local address. Returns 0 or a negative errno from
	 * set_error().
	 */
	int (*open)(struct stream_set *set, struct stream **stream);

	/* Takes over a stream, which has no events, from another set of the port. */
	void (*adopt)(struct stream_set *set, struct stream *stream);

	/* Calls stream.ready for a bounded number of streams. */
	void (*poll)(struct stream_set *set);

	/* Sets whether the next event makes `fd` readable. Returns the sleep timeout in ns. */
	uint64_t (*arm)(struct stream_set *set, bool wake);

	/* All streams must be closed first. */
	void (*close)(struct stream_set *set);
};

struct stream_set {
	const struct stream_set_ops *ops;
	int fd;
};

struct stream_port {
	struct port base;
	int (*set_open)(struct stream_port *port, struct stream_set **set);

	/* The parameters of outgoing MPA requests. */
	bool request_crc;
	uint8_t mpa_revision;
};

/* The SPEC keys of every stream port, and their parser. */
extern const char *const stream_port_options[];
int stream_port_configure(struct stream_port *port, const struct spec *spec);
