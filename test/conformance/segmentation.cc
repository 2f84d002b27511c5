// SPDX-License-Identifier: BSD-3-Clause
// UD TSO, and blocking multicast loopback.
#include "conformance/case.h"
#include "support/segments.h"

using namespace fixture;

namespace
{

constexpr Requirement kTso = HasDriverCap<RDMANIC_DRIVER_CAP_UD_TSO>;
constexpr uint32_t kQkey = 0x1111;

struct TsoQp : Qp {
	TsoQp(Node &owner, uint32_t tso_header_bytes, bool block_loopback = false)
	    : Qp(owner, Config(tso_header_bytes, block_loopback))
	{
		rdmanic_roce_qp_attr attr = MakeRoceAttr();

		attr.qkey = kQkey;
		ActivateQp(*this, attr);
	}

	static struct rdmanic_qp_config Config(uint32_t tso_header_bytes, bool block_loopback)
	{
		struct rdmanic_qp_config config = MakeQpConfig(RDMANIC_QP_UD);

		config.recv_depth = 256;
		config.tso_header_bytes = tso_header_bytes;
		config.block_multicast_loopback = block_loopback;
		return config;
	}
};

Wr Tso(const Slice &payload, const Ah &path, const Qp &to, const Bytes &header, uint32_t mss)
{
	Wr wr(RDMANIC_OP_TSO, payload);

	wr.ud = { path,
		  to.GetQpn(),
		  kQkey,
		  header.data(),
		  static_cast<uint16_t>(header.size()),
		  static_cast<uint16_t>(mss) };
	return wr;
}

} // namespace

CASE(Tso, SendsTheSegmentsThatATcpStackWouldBuild, kTso)
{
	const uint32_t slot = RDMANIC_GRH_BYTES + mtu;
	const Buffer slots(b, 256 * slot);
	const Ah path(a, a.MakeAhAttr(b.GetAddress()));

	for (const TcpFlow &flow : { TcpFlow{ false, false }, TcpFlow{ false, true },
				     TcpFlow{ true, false }, TcpFlow{ true, true } }) {
		const uint32_t mss = mtu - flow.BuildTemplate().size() - (flow.options ? 1 : 0);

		for (const uint32_t len : { 0U, 1U, mss, mss + 1, 3 * mss, 65536U }) {
			const std::vector<Bytes> expected =
				flow.BuildSegments(local_buffer.GetPrefix(len).CopyBytes(), mss);
			const std::vector<rdmanic_sge> halves = {
				local_buffer.GetPrefix(len / 2).ToSge(),
				local_buffer.GetRange(len / 2, len - len / 2).ToSge()
			};
			TsoQp from(a, 100);
			TsoQp to(b, 0);

			for (size_t i = 0; i < expected.size(); i++)
				to.PostRecv(slots.GetRange(i * slot, slot), i);
			from.Post(Tso({}, path, to, flow.BuildTemplate(), mss).SetSgList(halves));
			const rdmanic_wc sent = from.send_cq.WaitForCompletion();

			ASSERT_EQ(std::tuple(sent.status, sent.op, sent.length),
				  std::tuple(RDMANIC_WC_OK, RDMANIC_OP_TSO, len));
			for (const Bytes &segment : expected) {
				const rdmanic_wc wc = to.recv_cq.WaitForCompletion();

				ASSERT_EQ(slots.GetRange(wc.id * slot, wc.length)
						  .GetSuffix(RDMANIC_GRH_BYTES)
						  .CopyBytes(),
					  segment)
					<< "segment " << wc.id << " of " << len << " bytes";
			}
		}
	}
}

CASE(Tso, SendsNothingOfABadRequest, kTso)
{
	const Bytes valid_header = TcpFlow{ false, false }.BuildTemplate();
	const auto patch_header = [&](size_t offset, uint8_t value) {
		Bytes header = valid_header;

		header[offset] = value;
		return header;
	};
	const Buffer large(a, RDMANIC_TSO_BYTES_MAX + 1);
	const Ah path(a, a.MakeAhAttr(b.GetAddress()));
	const auto run = [&, this](const Slice &payload, const Bytes &header, uint32_t mss,
				   uint32_t tso_header_bytes = 60) {
		TsoQp from(a, tso_header_bytes);
		TsoQp to(b, 0);

		to.PostRecv(remote_buffer);
		const rdmanic_wc_status status = from.Execute(Tso(payload, path, to, header, mss));

		EXPECT_TRUE(to.recv_cq.StaysEmpty());
		return status;
	};

	// ARP, a short IP header, a fragment, UDP, missing TCP options, a header above
	// `tso_header_bytes`, and an empty header.
	for (const Bytes &header :
	     { patch_header(1, 0x06), patch_header(4, 0x44), patch_header(10, 0x20),
	       patch_header(13, 17), patch_header(36, 0x60), TcpFlow{ true, false }.BuildTemplate(),
	       Bytes() })
		EXPECT_EQ(run(local_buffer, header, 100), RDMANIC_WC_LOCAL_OPERATION);
	EXPECT_EQ(run(local_buffer, valid_header, 100, 0), RDMANIC_WC_LOCAL_OPERATION);
	EXPECT_EQ(run(local_buffer, valid_header, 0), RDMANIC_WC_LOCAL_LENGTH);
	EXPECT_EQ(run(local_buffer, valid_header, a.GetPathMtu() - valid_header.size() + 1),
		  RDMANIC_WC_LOCAL_LENGTH);
	EXPECT_EQ(run(large, valid_header, 100), RDMANIC_WC_LOCAL_LENGTH);
	EXPECT_EQ(run(local_buffer.WithKey(local_buffer.key ^ 1), valid_header, 100),
		  RDMANIC_WC_LOCAL_PROTECTION);
}

CASE(MulticastLoopback, IsBlockedOnlyOnTheQpWithTheFlag,
     HasDriverCap<RDMANIC_DRIVER_CAP_BLOCK_MULTICAST_LOOPBACK>)
{
	const rdmanic_ah_attr group = a.MakeAhAttr(
		ParseAddress(a.GetAddress().ss_family == AF_INET ? "239.79.2.2" : "ff0e::79:2:2"));
	const Ah path(a, group);
	TsoQp blocking(a, 0, true);
	TsoQp plain(a, 0);
	TsoQp remote_qp(b, 0, true);
	const Wr wr =
		Send(local_buffer.GetPrefix(8)).SetDestination(path, RDMANIC_MULTICAST_QPN, kQkey);

	for (Qp *member : { &blocking, &plain, &remote_qp }) {
		CheckResult(rdmanic_multicast_attach(*member, &group.dgid));
		for (int i = 0; i < 3; i++)
			member->PostRecv(member == &remote_qp ? remote_buffer.GetPrefix(100)
							      : local_buffer.GetRange(100, 100));
	}
	loop.RunUntilIdle();
	for (Qp *sender : { &blocking, &plain }) {
		EXPECT_EQ(sender->Execute(wr), RDMANIC_WC_OK);
		EXPECT_EQ(plain.recv_cq.WaitForCompletion().src_qpn, sender->GetQpn());
		EXPECT_EQ(remote_qp.recv_cq.WaitForCompletion().src_qpn, sender->GetQpn());
	}
	EXPECT_EQ(blocking.recv_cq.WaitForCompletion().src_qpn, plain.GetQpn());
	EXPECT_TRUE(blocking.recv_cq.StaysEmpty());
	for (Qp *member : { &blocking, &plain, &remote_qp })
		CheckResult(rdmanic_multicast_detach(*member, &group.dgid));
}
