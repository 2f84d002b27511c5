// SPDX-License-Identifier: BSD-3-Clause
// Capabilities, as verbs programs see them.
#include <sys/mman.h>

#include "fixture.h"
#include "support/segments.h"

namespace
{

constexpr size_t kPageSize = 4096;

// A process opens its device once, so other SPEC options need a child process.
void RunWithDeviceOptions(const std::string &options, const std::function<void()> &body)
{
	const std::string spec = "local=shim-caps-" + std::to_string(getpid()) + options;
	const pid_t child = ForkChild([&] {
		setenv("RDMANIC_DEV", spec.c_str(), 1);
		body();
	});

	EXPECT_EQ(WaitForExit(child), 0) << spec;
}

ibv_device_attr_ex QueryDevice(const Endpoint &endpoint)
{
	ibv_device_attr_ex attr;

	EXPECT_EQ(ibv_query_device_ex(endpoint.context, nullptr, &attr), 0);
	return attr;
}

// Returns a UD QP in RTS, or null.
ibv_qp *CreateUdQp(const Endpoint &endpoint, uint16_t max_tso_header, uint32_t create_flags = 0)
{
	ibv_qp_init_attr_ex attr = {
		nullptr, endpoint.cq, endpoint.cq, nullptr, { kDepth, kDepth, 1, 1, 0 }, IBV_QPT_UD
	};

	attr.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_MAX_TSO_HEADER |
			 IBV_QP_INIT_ATTR_CREATE_FLAGS | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
	attr.pd = endpoint.pd;
	attr.max_tso_header = max_tso_header;
	attr.create_flags = create_flags;
	attr.send_ops_flags = max_tso_header != 0 ? IBV_QP_EX_WITH_TSO : IBV_QP_EX_WITH_SEND;
	ibv_qp *qp = ibv_create_qp_ex(endpoint.context, &attr);

	if (qp != nullptr) {
		EXPECT_EQ(ModifyQpState(qp, IBV_QPS_INIT, 0, IBV_QP_ACCESS_FLAGS, IBV_QP_QKEY), 0);
		EXPECT_EQ(ModifyQpState(qp, IBV_QPS_RTR, 0, ~IBV_QP_STATE), 0);
		EXPECT_EQ(ModifyQpState(qp, IBV_QPS_RTS, 0, ~(IBV_QP_STATE | IBV_QP_SQ_PSN)), 0);
	}
	return qp;
}

ibv_ah *CreateAh(const Endpoint &endpoint, const ibv_gid &gid)
{
	ibv_ah_attr attr = { { gid, 0, 1 } };

	attr.is_global = attr.port_num = 1;
	return ibv_create_ah(endpoint.pd, &attr);
}

TEST(ForkedCapabilities, DisabledCapabilitiesAreNeitherAdvertisedNorUsable)
{
	const auto expect_capabilities = [](bool is_enabled) {
		const Endpoint endpoint;
		const ibv_device_attr_ex attr = QueryDevice(endpoint);
		const int error = is_enabled ? 0 : EOPNOTSUPP;
		ibv_qp_attr state = { IBV_QPS_RTS, IBV_QPS_RTS };

		EXPECT_EQ(attr.odp_caps.general_caps,
			  is_enabled ? IBV_ODP_SUPPORT | IBV_ODP_SUPPORT_IMPLICIT : 0);
		EXPECT_EQ(GetErrno(ibv_reg_mr(endpoint.pd, nullptr, SIZE_MAX,
					      unsigned{ IBV_ACCESS_ON_DEMAND })),
			  error);
		EXPECT_EQ(ibv_advise_mr(endpoint.pd, IBV_ADVISE_MR_ADVICE_PREFETCH, 0, nullptr, 0),
			  error);
		EXPECT_EQ(attr.tso_caps.supported_qpts, is_enabled ? 1U << IBV_QPT_UD : 0);
		EXPECT_EQ(GetErrno(CreateUdQp(endpoint, 64)), error);
		EXPECT_EQ(GetErrno(CreateUdQp(endpoint, 0, IBV_QP_CREATE_BLOCK_SELF_MCAST_LB)),
			  error);
		EXPECT_EQ(attr.orig_attr.sys_image_guid, is_enabled ? attr.orig_attr.node_guid : 0);
		EXPECT_EQ((attr.device_cap_flags_ex & IBV_DEVICE_SYS_IMAGE_GUID) != 0, is_enabled);
		ConnectQps(endpoint.qp, endpoint.qp);
		EXPECT_EQ(ibv_modify_qp(endpoint.qp, &state, IBV_QP_STATE | IBV_QP_CUR_STATE),
			  error);
	};

	expect_capabilities(true);
	RunWithDeviceOptions(",caps=-odp-ud_tso-block_multicast_loopback"
			     ",caps=-sys_image_guid,caps=-curr_qp_state_mod",
			     [&] { expect_capabilities(false); });
}

TEST(ForkedOdp, TheProgressThreadSurvivesAWriteToAnUnmappedPage)
{
	const Endpoint endpoint;
	void *page = mmap(nullptr, kPageSize, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	const ibv_mr *mr =
		ibv_reg_mr(endpoint.pd, page, kPageSize, kAllAccess | IBV_ACCESS_ON_DEMAND);
	int qpn_pipe[2];
	int ready_pipe[2];
	uint32_t qpn = 0;

	ASSERT_EQ(pipe(qpn_pipe) | pipe(ready_pipe), 0);
	const pid_t writer = ForkChild([&] {
		const Endpoint peer;

		ASSERT_EQ(write(qpn_pipe[1], &peer.qp->qp_num, sizeof(qpn)), 4);
		for (const ibv_qp_state state : { IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS })
			ASSERT_EQ(ModifyQpState(peer.qp, state, endpoint.qp->qp_num), 0);
		ASSERT_EQ(read(ready_pipe[0], &qpn, 1), 1);
		ASSERT_EQ(peer.memory.PostSend(peer.qp, IBV_WR_RDMA_WRITE,
					       { reinterpret_cast<uintptr_t>(page), 8, mr->rkey }),
			  0);
		EXPECT_EQ(WaitForCompletion(peer.cq).status, IBV_WC_REM_ACCESS_ERR);
	});

	ASSERT_EQ(read(qpn_pipe[0], &qpn, sizeof(qpn)), 4);
	for (const ibv_qp_state state : { IBV_QPS_INIT, IBV_QPS_RTR })
		ASSERT_EQ(ModifyQpState(endpoint.qp, state, qpn), 0);
	ASSERT_EQ(write(ready_pipe[1], "", 1), 1);
	EXPECT_EQ(WaitForExit(writer), 0); // this thread makes no verbs call meanwhile
	for (const int fd : { qpn_pipe[0], qpn_pipe[1], ready_pipe[0], ready_pipe[1] })
		close(fd);
	munmap(page, kPageSize);
}

TEST(VerbsTso, SegmentsWithPostSendAndWrSendTso)
{
	const Endpoint endpoint;
	const fixture::TcpFlow flow = { true, true };
	std::vector<uint8_t> payload(2500, 7);
	std::array<std::array<uint8_t, 1200>, 3> slots;
	const uint32_t lkey = ibv_reg_mr(endpoint.pd, nullptr, SIZE_MAX,
					 IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_ON_DEMAND)
				      ->lkey;
	ibv_sge sge = { reinterpret_cast<uintptr_t>(payload.data()), 2500, lkey };
	ibv_qp *qp = CreateUdQp(endpoint, 76);
	ibv_qp_ex *ex = ibv_qp_to_qp_ex(qp);
	ibv_gid gid;

	ibv_query_gid(endpoint.context, 1, 1, &gid);
	for (const bool extended : { false, true }) {
		std::vector<uint8_t> header = flow.BuildTemplate();
		ibv_send_wr wr = { 1, nullptr, &sge, 1, IBV_WR_TSO, IBV_SEND_SIGNALED };
		ibv_send_wr *bad_wr;

		for (auto &slot : slots) {
			ibv_sge slot_sge = { reinterpret_cast<uintptr_t>(slot.data()), sizeof(slot),
					     lkey };
			ibv_recv_wr receive = { slot_sge.addr, nullptr, &slot_sge, 1 };
			ibv_recv_wr *bad_receive;

			slot.fill(0);
			ASSERT_EQ(ibv_post_recv(qp, &receive, &bad_receive), 0);
		}
		wr.wr.ud = { CreateAh(endpoint, gid), qp->qp_num, 0 };
		wr.tso = { header.data(), 77, 1000 };
		EXPECT_EQ(ibv_post_send(qp, &wr, &bad_wr), EINVAL);
		wr.tso.hdr_sz = header.size();
		if (extended) {
			ibv_wr_start(ex);
			ex->wr_flags = IBV_SEND_SIGNALED;
			ibv_wr_send_tso(ex, header.data(), header.size(), 1000);
			header.assign(header.size(), 0);
			ibv_wr_set_ud_addr(ex, wr.wr.ud.ah, qp->qp_num, 0);
			ibv_wr_set_sge_list(ex, 1, &sge);
		}
		ASSERT_EQ(extended ? ibv_wr_complete(ex) : ibv_post_send(qp, &wr, &bad_wr), 0);
		EXPECT_EQ(WaitForCompletion(endpoint.cq).opcode, IBV_WC_TSO);
		for (const std::vector<uint8_t> &segment : flow.BuildSegments(payload, 1000)) {
			const ibv_wc wc = WaitForCompletion(endpoint.cq);
			const auto *slot = reinterpret_cast<const uint8_t *>(wc.wr_id);

			ASSERT_EQ(wc.status, IBV_WC_SUCCESS);
			EXPECT_EQ(std::vector(slot + sizeof(ibv_grh), slot + wc.byte_len), segment);
		}
	}
}

} // namespace
