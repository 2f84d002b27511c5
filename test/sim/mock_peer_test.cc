// SPDX-License-Identifier: BSD-3-Clause
#include "sim/mock_peer_test.h"

namespace fixture
{

MockPeerTest::MockPeerTest()
    : loop(&network), port(network.AddPort()), node(loop, port.spec), peer(network, loop, port),
      memory(node, 1 << 20), data(node, 1 << 20), qp(node)
{
	data.FillRandom(1);
	loop.timeout_ns = 300 * kSecond;
}

Packet MockPeerTest::MakeRequest(uint8_t opcode, uint32_t psn, const Slice &payload)
{
	Packet packet{ opcode, psn, payload.CopyBytes() };

	packet.ack_request = true;
	return packet;
}

Packet MockPeerTest::MakeRdmaRequest(uint8_t opcode, uint32_t psn, const Slice &target,
				     const Slice &payload)
{
	Packet packet = MakeRequest(opcode, psn, payload);

	packet.addr = target.addr;
	packet.rkey = target.key;
	packet.dma_len = target.length;
	return packet;
}

Packet MockPeerTest::MakeAck(uint32_t psn, uint8_t syndrome)
{
	Packet packet{ kAck, psn };

	packet.syndrome = syndrome;
	return packet;
}

Packet MockPeerTest::ExpectAck(uint32_t psn, uint8_t syndrome)
{
	Packet packet = peer.ReceivePacket();

	EXPECT_EQ(packet.opcode, kAck);
	EXPECT_EQ(packet.psn, psn);
	EXPECT_EQ(packet.syndrome, syndrome);
	return packet;
}

} // namespace fixture
