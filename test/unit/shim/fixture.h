// SPDX-License-Identifier: BSD-3-Clause
// Verbs objects for the shim's tests, created through the verbs API alone.
#pragma once

#include <fcntl.h>
#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <cstdlib>
#include <functional>
#include <string>
#include <thread>

#include <gtest/gtest.h>
#include <infiniband/verbs.h>

using namespace std::chrono_literals;

constexpr unsigned kAllAccess = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
				IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
constexpr int kDepth = 16;
constexpr int kTimeoutMs = 20000;

// Child processes inherit the variable, so they share the device.
inline const int kSetDeviceResult =
	setenv("RDMANIC_DEV", ("local=shim-" + std::to_string(getpid())).c_str(), 1);

inline ibv_context *OpenDevice()
{
	ibv_device **list = ibv_get_device_list(nullptr);
	ibv_context *context = ibv_open_device(list[0]);

	ibv_free_device_list(list);
	return context;
}

inline bool WaitUntil(const std::function<bool()> &condition)
{
	const auto deadline =
		std::chrono::steady_clock::now() + std::chrono::milliseconds(kTimeoutMs);

	while (!condition()) {
		if (std::chrono::steady_clock::now() > deadline)
			return false;
		std::this_thread::yield();
	}
	return true;
}

inline bool WaitUntilReadable(int fd, int timeout_ms = kTimeoutMs)
{
	pollfd descriptor = { fd, POLLIN };

	return poll(&descriptor, 1, timeout_ms) == 1;
}

// Returns the errno of a call that returned null or -1, and 0 otherwise.
inline int GetErrno(const void *result)
{
	return result ? 0 : errno;
}

inline int GetErrno(int result)
{
	return result == -1 ? errno : 0;
}

inline ibv_wc WaitForCompletion(ibv_cq *cq)
{
	ibv_wc wc = { 0, IBV_WC_GENERAL_ERR };

	EXPECT_TRUE(WaitUntil([&] { return ibv_poll_cq(cq, 1, &wc) != 0; }));
	return wc;
}

inline ibv_qp_init_attr MakeQpAttr(ibv_cq *cq, ibv_qp_type type = IBV_QPT_RC)
{
	return { nullptr, cq, cq, nullptr, { kDepth, kDepth, 2, 2, 32 }, type, 1 };
}

inline int ModifyQpState(ibv_qp *qp, ibv_qp_state state, uint32_t peer_qpn = 0, int clear_mask = 0,
			 int set_mask = 0)
{
	ibv_qp_attr attr = {};
	int mask = IBV_QP_STATE;

	attr.qp_state = state;
	attr.port_num = attr.ah_attr.port_num = 1;
	attr.qp_access_flags = kAllAccess;
	attr.path_mtu = IBV_MTU_1024;
	attr.dest_qp_num = peer_qpn;
	attr.max_rd_atomic = attr.max_dest_rd_atomic = 4;
	attr.min_rnr_timer = 1;
	attr.timeout = 14;
	attr.retry_cnt = attr.rnr_retry = 7;
	attr.ah_attr.is_global = attr.ah_attr.grh.sgid_index = 1;
	ibv_query_gid(qp->context, 1, 1, &attr.ah_attr.grh.dgid);
	if (state == IBV_QPS_INIT)
		mask |= IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
	if (state == IBV_QPS_RTR)
		mask |= IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
			IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
	if (state == IBV_QPS_RTS)
		mask |= IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_RETRY_CNT |
			IBV_QP_RNR_RETRY | IBV_QP_TIMEOUT;
	return ibv_modify_qp(qp, &attr, (mask & ~clear_mask) | set_mask);
}

inline void ConnectQps(ibv_qp *a, ibv_qp *b)
{
	for (const ibv_qp_state state : { IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS }) {
		ASSERT_EQ(ModifyQpState(a, state, b->qp_num), 0);
		ASSERT_EQ(a == b ? 0 : ModifyQpState(b, state, a->qp_num), 0);
	}
}

// Eight registered 64-bit words. Sends use word 0, and receives word 1.
struct WordBuffer {
	explicit WordBuffer(ibv_pd *pd) : mr(ibv_reg_mr(pd, word.data(), sizeof(word), kAllAccess))
	{
	}

	ibv_sge GetSge(size_t index) const
	{
		return { reinterpret_cast<uintptr_t>(&word[index]), sizeof(uint64_t), mr->lkey };
	}

	int PostSend(ibv_qp *qp, ibv_wr_opcode opcode = IBV_WR_SEND, ibv_sge remote = {}) const
	{
		ibv_sge sge = GetSge(0);
		ibv_send_wr wr = { 1, nullptr, &sge, 1, opcode };
		ibv_send_wr *bad_wr = nullptr;

		wr.wr.rdma = { remote.addr, remote.lkey };
		return ibv_post_send(qp, &wr, &bad_wr);
	}

	int PostReceive(ibv_qp *qp) const
	{
		ibv_sge sge = GetSge(1);
		ibv_recv_wr wr = { 2, nullptr, &sge, 1 };
		ibv_recv_wr *bad_wr = nullptr;

		return ibv_post_recv(qp, &wr, &bad_wr);
	}

	std::array<uint64_t, 8> word = {};
	ibv_mr *mr;
};

// A context with one object of each type. ibv_close_device() frees all but the channel.
struct Endpoint {
	Endpoint()
	{
		ibv_qp_init_attr attr = MakeQpAttr(cq);

		qp = ibv_create_qp(pd, &attr);
	}

	Endpoint(const Endpoint &) = delete;

	~Endpoint()
	{
		EXPECT_EQ(ibv_close_device(context), 0);
		EXPECT_EQ(ibv_destroy_comp_channel(channel), 0);
	}

	ibv_context *context = OpenDevice();
	ibv_pd *pd = ibv_alloc_pd(context);
	ibv_comp_channel *channel = ibv_create_comp_channel(context);
	ibv_cq *cq = ibv_create_cq(context, 4 * kDepth, this, channel, 0);
	WordBuffer memory{ pd };
	ibv_qp *qp;
};

// Runs `body` in a forked child, which exits with 0 if its expectations held.
inline pid_t ForkChild(const std::function<void()> &body)
{
	const pid_t pid = fork();

	if (pid == 0) {
		alarm(2 * kTimeoutMs / 1000);
		body();
		_exit(testing::Test::HasFailure());
	}
	return pid;
}

inline int WaitForExit(pid_t pid)
{
	int status = -1;

	waitpid(pid, &status, 0);
	return status;
}
