// SPDX-License-Identifier: BSD-3-Clause
// A fixture with one device and a MockPeer.
#pragma once

#include <gtest/gtest.h>

#include "support/mock_peer.h"

namespace fixture
{

class MockPeerTest : public testing::Test
{
protected:
	static constexpr uint32_t kMtu = 1024; // path MTU with a 1500-byte Ethernet MTU

	MockPeerTest();

	// These build a request with AckReq set. MakeRdmaRequest() also addresses `target`.
	static Packet MakeRequest(uint8_t opcode, uint32_t psn, const Slice &payload = {});
	static Packet MakeRdmaRequest(uint8_t opcode, uint32_t psn, const Slice &target,
				      const Slice &payload = {});
	static Packet MakeAck(uint32_t psn, uint8_t syndrome = kAckNoCredits);

	// Expects the next packet to be an ACK or NAK with `psn` and `syndrome`.
	Packet ExpectAck(uint32_t psn, uint8_t syndrome = kAckNoCredits);

	Network network;
	EventLoop loop;
	Port &port;
	Node node;
	MockPeer peer;
	Buffer memory; // poisoned
	Buffer data;   // random bytes
	Qp qp;
};

} // namespace fixture
