// SPDX-License-Identifier: BSD-3-Clause
// Each invalid call fails with the errno of its man page, and has no side effects.
#include <sys/mman.h>

#include <vector>

#include "fixture.h"

namespace
{

struct Misuse : testing::Test, Endpoint {
};

TEST_F(Misuse, ReferencedObjectsCannotBeDestroyed)
{
	EXPECT_EQ(ibv_dealloc_pd(pd), EBUSY);
	EXPECT_EQ(ibv_destroy_cq(cq), EBUSY);
	EXPECT_EQ(ibv_destroy_comp_channel(channel), EBUSY);

	ibv_srq_init_attr srq_attr = { nullptr, { kDepth, 1 } };
	ibv_qp_init_attr attr = MakeQpAttr(cq, IBV_QPT_UD);
	attr.srq = ibv_create_srq(pd, &srq_attr);
	ibv_qp *member = ibv_create_qp(pd, &attr);
	const ibv_gid group = { { 0xff, 0x0e, 1 } };
	EXPECT_EQ(ibv_destroy_srq(attr.srq), EBUSY);
	EXPECT_EQ(ibv_detach_mcast(member, &group, 0), EINVAL);
	EXPECT_EQ(ibv_attach_mcast(qp, &group, 0), EINVAL);
	ASSERT_EQ(ibv_attach_mcast(member, &group, 0), 0);
	EXPECT_EQ(ibv_destroy_qp(member), EBUSY);

	ibv_td_init_attr td_attr = {};
	ibv_parent_domain_init_attr parent_attr = { ibv_alloc_pd(context),
						    ibv_alloc_td(context, &td_attr) };
	ASSERT_NE(ibv_alloc_parent_domain(context, &parent_attr), nullptr);
	EXPECT_EQ(ibv_dealloc_td(parent_attr.td), EBUSY);
	EXPECT_EQ(ibv_dealloc_pd(parent_attr.pd), EBUSY);
}

TEST_F(Misuse, RegistrationChecksAccessAndPages)
{
	const size_t size = getpagesize();
	void *page = mmap(nullptr, 2 * size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	munmap(static_cast<char *>(page) + size, size);
	EXPECT_EQ(GetErrno(ibv_reg_mr(pd, page, 2 * size, 0)), EFAULT);
	EXPECT_EQ(GetErrno(ibv_reg_mr(pd, page, size, unsigned{ IBV_ACCESS_LOCAL_WRITE })), EFAULT);
	EXPECT_EQ(GetErrno(ibv_reg_mr(pd, page, SIZE_MAX, 0)), EINVAL);
	EXPECT_EQ(GetErrno(ibv_reg_mr(pd, page, size, unsigned{ IBV_ACCESS_REMOTE_WRITE })),
		  EINVAL);
	EXPECT_EQ(GetErrno(ibv_reg_mr(pd, page, size, unsigned{ IBV_ACCESS_RELAXED_ORDERING })), 0);
	EXPECT_EQ(ibv_rereg_mr(memory.mr, IBV_REREG_MR_CHANGE_TRANSLATION, nullptr, page, 0, 0),
		  IBV_REREG_MR_ERR_INPUT);
	EXPECT_EQ(ibv_rereg_mr(memory.mr, IBV_REREG_MR_CHANGE_TRANSLATION, nullptr, page, size, 0),
		  IBV_REREG_MR_ERR_CMD);
	EXPECT_EQ(memory.mr->addr, memory.word.data());
	munmap(page, size);
}

TEST_F(Misuse, AdvertisedLimitsAreExact)
{
	ibv_device_attr device;

	ASSERT_EQ(ibv_query_device(context, &device), 0);
	for (const int excess : { 0, 1 }) {
		const int expected = excess ? EINVAL : 0;
		const uint32_t depth = device.max_qp_wr + excess;
		const uint32_t sge = device.max_sge + excess;

		for (const ibv_qp_cap cap : { ibv_qp_cap{ depth, 1, 1, 1 },
					      { 1, depth, 1, 1 },
					      { 1, 1, sge, 1 },
					      { 1, 1, 1, sge } }) {
			ibv_qp_init_attr attr = MakeQpAttr(cq);

			attr.cap = cap;
			EXPECT_EQ(GetErrno(ibv_create_qp(pd, &attr)), expected);
		}
		EXPECT_EQ(GetErrno(ibv_create_cq(context, device.max_cqe + excess, nullptr, nullptr,
						 0)),
			  expected);
	}
	EXPECT_EQ(GetErrno(ibv_create_cq(context, 0, nullptr, nullptr, 0)), EINVAL);
	EXPECT_EQ(GetErrno(ibv_create_cq(context, 1, nullptr, nullptr, context->num_comp_vectors)),
		  EINVAL);
}

TEST_F(Misuse, InvalidPortsAndIndexesFail)
{
	ibv_port_attr port;
	ibv_gid gid;
	__be16 pkey = 0;
	ibv_ah_attr no_gid = {};

	EXPECT_EQ(ibv_query_port(context, 2, &port), EINVAL);
	ASSERT_EQ(ibv_query_port(context, 1, &port), 0);
	EXPECT_EQ(GetErrno(ibv_query_gid(context, 1, port.gid_tbl_len, &gid)), EINVAL);
	EXPECT_EQ(GetErrno(ibv_query_pkey(context, 1, port.pkey_tbl_len, &pkey)), EINVAL);
	no_gid.port_num = 1;
	EXPECT_EQ(GetErrno(ibv_create_ah(pd, &no_gid)), EINVAL);
}

TEST_F(Misuse, UnsupportedFeaturesFailAndAreNotAdvertised)
{
	ibv_device_attr_ex device;
	ibv_xrcd_init_attr xrcd = {};
	ibv_alloc_dm_attr dm = { 64 };
	ibv_ece ece = {};

	ASSERT_EQ(ibv_query_device_ex(context, nullptr, &device), 0);
	EXPECT_EQ(device.orig_attr.device_cap_flags &
			  (IBV_DEVICE_XRC | IBV_DEVICE_AUTO_PATH_MIG | IBV_DEVICE_SRQ_RESIZE |
			   IBV_DEVICE_RESIZE_MAX_WR),
		  0U);
	EXPECT_EQ(device.max_dm_size, 0U);
	for (const ibv_qp_type type : { IBV_QPT_RAW_PACKET, IBV_QPT_XRC_SEND }) {
		ibv_qp_init_attr attr = MakeQpAttr(cq, type);

		EXPECT_EQ(GetErrno(ibv_create_qp(pd, &attr)), EOPNOTSUPP);
	}
	EXPECT_EQ(GetErrno(ibv_open_xrcd(context, &xrcd)), EOPNOTSUPP);
	EXPECT_EQ(GetErrno(ibv_alloc_dm(context, &dm)), EOPNOTSUPP);
	EXPECT_EQ(GetErrno(ibv_import_pd(context, 0)), EOPNOTSUPP);
	EXPECT_EQ(GetErrno(ibv_reg_dmabuf_mr(pd, 0, 1, 0, 0, 0)), EOPNOTSUPP);
	EXPECT_EQ(ibv_query_ece(qp, &ece), EOPNOTSUPP);
	EXPECT_EQ(ModifyQpState(qp, IBV_QPS_INIT, 0, 0, IBV_QP_ALT_PATH), EOPNOTSUPP);
}

TEST_F(Misuse, ObjectsOfAnotherContextAreRejected)
{
	const Endpoint other;
	ibv_qp_init_attr attr = MakeQpAttr(other.cq);

	EXPECT_EQ(GetErrno(ibv_create_qp(pd, &attr)), EINVAL);
	EXPECT_EQ(GetErrno(ibv_create_cq(context, 1, nullptr, other.channel, 0)), EINVAL);
}

TEST_F(Misuse, EachTransitionNeedsItsAttributesAndNoOthers)
{
	const std::vector<std::pair<ibv_qp_state, std::vector<int>>> steps = {
		{ IBV_QPS_INIT, { IBV_QP_PKEY_INDEX, IBV_QP_PORT, IBV_QP_ACCESS_FLAGS } },
		{ IBV_QPS_RTR,
		  { IBV_QP_AV, IBV_QP_PATH_MTU, IBV_QP_DEST_QPN, IBV_QP_RQ_PSN,
		    IBV_QP_MAX_DEST_RD_ATOMIC, IBV_QP_MIN_RNR_TIMER } },
		{ IBV_QPS_RTS,
		  { IBV_QP_SQ_PSN, IBV_QP_MAX_QP_RD_ATOMIC, IBV_QP_RETRY_CNT, IBV_QP_RNR_RETRY,
		    IBV_QP_TIMEOUT } },
	};

	EXPECT_EQ(ModifyQpState(qp, IBV_QPS_RTR, qp->qp_num), EINVAL);
	for (const auto &[state, required] : steps) {
		for (const int missing : required)
			EXPECT_EQ(ModifyQpState(qp, state, qp->qp_num, missing), EINVAL) << missing;
		EXPECT_EQ(ModifyQpState(qp, state, qp->qp_num, 0, IBV_QP_QKEY), EINVAL);
		EXPECT_EQ(memory.PostSend(qp), EINVAL);
		EXPECT_EQ(memory.PostReceive(qp), state == IBV_QPS_INIT ? EINVAL : 0);
		ASSERT_EQ(ModifyQpState(qp, state, qp->qp_num), 0);
	}
	EXPECT_EQ(ModifyQpState(qp, IBV_QPS_INIT), EINVAL);
	EXPECT_EQ(memory.PostSend(qp), 0);
}

TEST_F(Misuse, PostingStopsAtTheFirstBadRequest)
{
	const Endpoint peer;
	std::array<ibv_sge, 3> sges = { memory.GetSge(0), memory.GetSge(1), memory.GetSge(2) };
	ibv_sge large = { sges[0].addr, 1 << 20 };

	ConnectQps(qp, peer.qp);
	for (ibv_send_wr invalid_wr :
	     { ibv_send_wr{ 9, nullptr, sges.data(), 3, IBV_WR_SEND },
	       ibv_send_wr{ 9, nullptr, sges.data(), -1, IBV_WR_SEND },
	       ibv_send_wr{ 9, nullptr, sges.data(), 1, IBV_WR_DRIVER1 },
	       ibv_send_wr{ 9, nullptr, &large, 1, IBV_WR_SEND, IBV_SEND_INLINE } }) {
		ibv_send_wr valid_wr = { 8, &invalid_wr, nullptr, 0, IBV_WR_RDMA_WRITE };
		ibv_send_wr *bad_wr = nullptr;

		EXPECT_EQ(ibv_post_send(qp, &valid_wr, &bad_wr), EINVAL);
		EXPECT_EQ(bad_wr, &invalid_wr);
		const ibv_wc wc = WaitForCompletion(cq);
		EXPECT_EQ(wc.status, IBV_WC_SUCCESS);
		EXPECT_EQ(wc.wr_id, 8U);
	}
}

TEST_F(Misuse, AFullQueueSetsBadWrToTheFirstUnpostedRequest)
{
	const Endpoint peer;
	std::vector<ibv_send_wr> sends(kDepth + 3,
				       ibv_send_wr{ 0, nullptr, nullptr, 0, IBV_WR_SEND });
	ibv_send_wr *bad_wr = nullptr;

	ConnectQps(qp, peer.qp);
	for (size_t i = 1; i < sends.size(); i++)
		sends[i - 1].next = &sends[i];
	EXPECT_EQ(ibv_post_send(qp, sends.data(), &bad_wr), ENOMEM);
	EXPECT_EQ(bad_wr, &sends[kDepth]);
	for (int i = 0; i <= kDepth; i++)
		EXPECT_EQ(memory.PostReceive(qp), i < kDepth ? 0 : ENOMEM);
}

} // namespace
