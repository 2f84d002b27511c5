// SPDX-License-Identifier: BSD-3-Clause
// The stream simulator: hosts connected by reliable byte streams with seeded partial transfers, a
// delay and a limited window. Devices opened on its SPECs use iWARP and the clock of a Network.
#pragma once

#include <list>

#include "support/network.h"

namespace fixture
{

// One direction of a connection. Offsets count bytes from the start of the stream.
struct Pipe {
	uint64_t split_offset = kInfinite;   // no send or receive call crosses this offset
	uint64_t corrupt_offset = kInfinite; // bit 0 of the byte at this offset is flipped
	uint64_t stall_offset = kInfinite;   // bytes from this offset on are not delivered
	Bytes recorded;			     // as sent, if StreamNetwork::record is set

	uint64_t written = 0;
	uint64_t arrived = 0;
	uint64_t read = 0;
	std::deque<uint8_t> bytes;			     // from `read` to `written`
	std::deque<std::pair<uint64_t, uint64_t>> in_flight; // arrival time, end offset
	bool finished = false;
	bool is_reader_closed = false; // the receiving end is closed
};

struct Connection {
	Pipe client_to_server; // from the active side
	Pipe server_to_client; // to the active side
	bool reset = false;
};

struct StreamHost {
	std::string spec;
	in6_addr ip{};
	bool is_unresponsive = false; // connection attempts get no response
};

struct SimSet;
struct SimStream;

class StreamNetwork
{
public:
	explicit StreamNetwork(Network &time, uint64_t seed = 1);
	~StreamNetwork();
	StreamNetwork(const StreamNetwork &) = delete;
	StreamNetwork &operator=(const StreamNetwork &) = delete;

	// Host n (from 1) has the address 10.8.0.n. The caller may append options to its `spec`.
	StreamHost &AddHost();

	Network &clock;
	Random random;
	uint64_t delay_ns = 2 * kUs;
	size_t window = 1 << 20;      // limit of unread bytes; at least 1024
	size_t max_chunk_size = 0;    // each call transfers 1 to this many bytes; 0 is unlimited
	uint32_t segment_size = 1448; // the MSS that streams report
	bool record = false;
	std::function<void(Connection &)> on_connection;
	std::weak_ptr<Connection> last_connection;

	std::list<StreamHost> hosts;
	std::list<SimSet *> sets;
	std::list<SimStream *> streams;
};

// A stream on a separate host, which a test reads and writes directly.
class RawStream
{
public:
	explicit RawStream(StreamNetwork &network);
	~RawStream();
	RawStream(const RawStream &) = delete;
	RawStream &operator=(const RawStream &) = delete;

	void Connect(const sockaddr_storage &address);
	sockaddr_storage Listen();
	bool Accept(); // replaces the listener with the accepted stream
	void Send(const Bytes &bytes);
	void Shutdown();

	// Appends the available bytes to `received`. Returns false at the end of the stream.
	bool Receive();

	Bytes received;

private:
	SimStream *stream_;
};

} // namespace fixture
