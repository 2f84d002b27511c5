// SPDX-License-Identifier: BSD-3-Clause
// While it is busy, the data path makes no allocation, takes no lock and never enters the kernel.
#include <dlfcn.h>
#include <pthread.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <ucontext.h>

#include <csignal>

#include <gtest/gtest.h>

#include "support/queues.h"

extern "C" {
#include "arch_cpu.h"
#include "fault_guard.h"
}

using namespace fixture;

namespace
{

// The selector of syscall user dispatch: the kernel reads it at each system call of this thread.
volatile char dispatch_selector = SYSCALL_DISPATCH_FILTER_ALLOW;
const char *volatile first_violation;
volatile long system_call;

void RecordViolation(const char *what)
{
	if (dispatch_selector == SYSCALL_DISPATCH_FILTER_BLOCK)
		first_violation = what;
	dispatch_selector = SYSCALL_DISPATCH_FILTER_ALLOW;
}

void HandleSigsys(int /*signal*/, siginfo_t *info, void *context)
{
	RecordViolation("a system call");
	system_call = info->si_syscall;
	// re-execute the syscall
	static_cast<ucontext_t *>(context)->uc_mcontext.gregs[REG_RIP] -= 2;
}

std::string FindViolation(const std::function<void()> &work)
{
	struct sigaction action = {};

	action.sa_sigaction = HandleSigsys;
	action.sa_flags = SA_SIGINFO;
	sigaction(SIGSYS, &action, nullptr);
	EXPECT_EQ(prctl(PR_SET_SYSCALL_USER_DISPATCH, PR_SYS_DISPATCH_ON, 0, 0, &dispatch_selector),
		  0);
	first_violation = "";
	system_call = 0;
	dispatch_selector = SYSCALL_DISPATCH_FILTER_BLOCK;
	work();
	dispatch_selector = SYSCALL_DISPATCH_FILTER_ALLOW;
	return first_violation + (system_call != 0 ? " " + std::to_string(system_call) : "");
}

} // namespace

// These interpose the C library's functions for the whole program.
// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-inconsistent-declaration-parameter-name)
extern "C" {
void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *old, size_t size);
void *__libc_memalign(size_t alignment, size_t size);

void *malloc(size_t size) noexcept
{
	RecordViolation("an allocation");
	return __libc_malloc(size);
}

void *calloc(size_t count, size_t size) noexcept
{
	RecordViolation("an allocation");
	return __libc_calloc(count, size);
}

void *realloc(void *old, size_t size) noexcept
{
	RecordViolation("an allocation");
	return __libc_realloc(old, size);
}

void *aligned_alloc(size_t alignment, size_t size) noexcept
{
	RecordViolation("an allocation");
	return __libc_memalign(alignment, size);
}

int pthread_mutex_lock(pthread_mutex_t *mutex) noexcept
{
	RecordViolation("a lock");
	return reinterpret_cast<int (*)(pthread_mutex_t *)>(dlsym(RTLD_NEXT, __func__))(mutex);
}
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-inconsistent-declaration-parameter-name)

namespace
{

class BusyPath : public testing::TestWithParam<Buffer::Origin>
{
protected:
	// Returns the number of successful completions.
	int RunRequests(const std::vector<rdmanic_wr> &wrs)
	{
		const rdmanic_recv_wr receive = { .sge = remote_buffer.ToSge() };
		int success_count = 0;
		rdmanic_wc wc;

		rdmanic_recv_burst(rdmanic_qp_rq(qb), &receive, 1);
		rdmanic_send_burst(qa, wrs.data(), wrs.size());
		for (size_t completion_count = 0; completion_count < wrs.size() + 1;) {
			rdmanic_lane_poll(a.lane);
			rdmanic_lane_poll(b.lane);
			while (rdmanic_cq_burst(qa.send_cq, &wc, 1) != 0 ||
			       rdmanic_cq_burst(qb.recv_cq, &wc, 1) != 0) {
				completion_count++;
				success_count += static_cast<int>(wc.status == RDMANIC_WC_OK);
			}
		}
		return success_count;
	}

	EventLoop loop;
	Node a{ loop, "local=" + MakeUniqueName("busy") }, b{ loop, a };
	Buffer local_buffer{ a, 65536, kAllAccess, GetParam() },
		remote_buffer{ b, 65536, kAllAccess, GetParam() };
	Qp qa{ a }, qb{ b };
};

TEST_P(BusyPath, MakesNoSystemCallAllocationOrLock)
{
	const std::vector<rdmanic_wr> wrs = {
		Send(local_buffer.GetPrefix(64)), Write(local_buffer, remote_buffer),
		Read(local_buffer, remote_buffer),
		FetchAdd(local_buffer.GetPrefix(8), remote_buffer, 1)
	};
	const int rounds = 500;
	int success_count = 0;

	Connect(qa, qb);
	for (int i = 0; i < 50; i++)
		ASSERT_EQ(RunRequests(wrs), 5); // grows the rings and maps the shared blocks

	// Each lane's 100 ms tick makes system calls to check its peers, outside the data path. So
	// each round is checked separately, and one violation is allowed per tick.
	std::map<std::string, int> violations;
	uint64_t start_ns = loop.GetTimeNs();
	uint64_t start_cycles = arch_read_cycles();
	for (int i = 0; i < rounds; i++)
		violations[FindViolation([&] { success_count += RunRequests(wrs); })]++;
	uint64_t ticks = 2 * ((loop.GetTimeNs() - start_ns) / (100 * kMs) + 1);
	// The fault guard's periodic check of the signal handlers counts as a tick too.
	ticks += (arch_read_cycles() - start_cycles) / FAULT_GUARD_RECHECK_CYCLES + 1;

	EXPECT_EQ(success_count, 5 * rounds);
	EXPECT_LE(rounds - violations[""], ticks) << testing::PrintToString(violations);
}

TEST_P(BusyPath, DetectsEachKindOfViolation)
{
	pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
	rdmanic_cq *cq;

	EXPECT_EQ(FindViolation([] { getppid(); }), "a system call " + std::to_string(SYS_getppid));
	EXPECT_EQ(FindViolation([&] { rdmanic_cq_create(a.lane, 1, nullptr, &cq); }),
		  "an allocation");
	EXPECT_EQ(FindViolation([&] { pthread_mutex_lock(&mutex); }), "a lock");
}

INSTANTIATE_TEST_SUITE_P(Memory, BusyPath, testing::Values(Buffer::kHeap, Buffer::kLibrary));

} // namespace
