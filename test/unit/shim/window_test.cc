// SPDX-License-Identifier: BSD-3-Clause
// Binding memory windows through the three verbs calls that do it.
#include "fixture.h"

namespace
{

enum class PostCall {
	kPostSend,
	kWrBindMw
};

class WindowTest : public testing::TestWithParam<PostCall>
{
protected:
	WindowTest()
	{
		ibv_qp_init_attr_ex attr = {};

		attr.send_cq = attr.recv_cq = owner.cq;
		attr.cap = MakeQpAttr(owner.cq).cap;
		attr.qp_type = IBV_QPT_RC;
		attr.sq_sig_all = 1;
		attr.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
		attr.pd = owner.pd;
		attr.send_ops_flags = IBV_QP_EX_WITH_BIND_MW;
		owner.qp = ibv_create_qp_ex(owner.context, &attr);
		ConnectQps(owner.qp, reader.qp);
	}

	int PostBind(ibv_mw *mw, uint32_t rkey)
	{
		if (GetParam() == PostCall::kWrBindMw) {
			ibv_qp_ex *qp = ibv_qp_to_qp_ex(owner.qp);

			ibv_wr_start(qp);
			ibv_wr_bind_mw(qp, mw, rkey, &info);
			return ibv_wr_complete(qp);
		}
		ibv_send_wr wr = {};
		ibv_send_wr *bad_wr = nullptr;

		wr.opcode = IBV_WR_BIND_MW;
		wr.bind_mw = { mw, rkey, info };
		return ibv_post_send(owner.qp, &wr, &bad_wr);
	}

	ibv_wc_status ReadRemote(uint32_t rkey)
	{
		EXPECT_EQ(
			reader.memory.PostSend(reader.qp, IBV_WR_RDMA_READ, { info.addr, 0, rkey }),
			0);
		return WaitForCompletion(reader.cq).status;
	}

	uint64_t word = 0;
	Endpoint owner;
	Endpoint reader;
	ibv_mw_bind_info info = {
		ibv_reg_mr(owner.pd, &word, sizeof(word), unsigned{ IBV_ACCESS_MW_BIND }),
		reinterpret_cast<uintptr_t>(&word), sizeof(word), IBV_ACCESS_REMOTE_READ
	};
};

} // namespace

TEST_P(WindowTest, MwSelectsTheWindowAndRkeyOnlyItsLowByte)
{
	ibv_mw *mw = ibv_alloc_mw(owner.pd, IBV_MW_TYPE_2);
	const uint32_t other_rkey = ibv_inc_rkey(ibv_alloc_mw(owner.pd, IBV_MW_TYPE_2)->rkey);

	ASSERT_EQ(PostBind(mw, other_rkey), 0);
	ASSERT_EQ(WaitForCompletion(owner.cq).status, IBV_WC_SUCCESS);
	EXPECT_EQ(ReadRemote((mw->rkey & ~0xffU) | (other_rkey & 0xffU)), IBV_WC_SUCCESS);
	EXPECT_EQ(ReadRemote(other_rkey), IBV_WC_REM_ACCESS_ERR);
}

TEST_P(WindowTest, ANullMwFailsTheCall)
{
	EXPECT_EQ(PostBind(nullptr, 1), EINVAL);
}

TEST_P(WindowTest, AZeroBasedType1BindFailsTheCallAndLeavesTheQpUsable)
{
	ibv_mw *mw = ibv_alloc_mw(owner.pd, IBV_MW_TYPE_1);
	const uint32_t rkey = mw->rkey;
	ibv_mw_bind bind = { 0, 0, info };

	bind.bind_info.mw_access_flags |= IBV_ACCESS_ZERO_BASED;
	EXPECT_EQ(ibv_bind_mw(owner.qp, mw, &bind), EINVAL);
	EXPECT_EQ(mw->rkey, rkey);
	ASSERT_EQ(PostBind(mw, ibv_inc_rkey(rkey)), 0);
	EXPECT_EQ(WaitForCompletion(owner.cq).status, IBV_WC_SUCCESS);
}

INSTANTIATE_TEST_SUITE_P(Shim, WindowTest,
			 testing::Values(PostCall::kPostSend, PostCall::kWrBindMw));
