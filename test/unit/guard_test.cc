// SPDX-License-Identifier: BSD-3-Clause
// The fault guard, and how it shares SIGSEGV and SIGBUS with the program.
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <csetjmp>
#include <csignal>
#include <thread>

#include "support/regions.h"

extern "C" {
#include "fault_guard.h"

// glibc's alias of sigaction(), which no library interposes.
int BypassSigaction(int, const struct sigaction *, struct sigaction *) __asm__("__sigaction");
}

#pragma GCC diagnostic ignored "-Wdeprecated-declarations" // sigset() and its relatives

using namespace fixture;
using testing::ExitedWithCode;
using testing::KilledBySignal;

namespace
{

// Returns a PROT_NONE page that follows a writable one.
uint8_t *MapGuardPage()
{
	auto *pages = static_cast<uint8_t *>(mmap(nullptr, 2 * kPageSize, PROT_READ | PROT_WRITE,
						  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));

	mprotect(pages + kPageSize, kPageSize, PROT_NONE);
	return pages + kPageSize;
}

void TriggerSegfault()
{
	*static_cast<volatile uint8_t *>(MapGuardPage()) = 1;
}

// For a child process: it exits with 1 unless a send from a protected page fails cleanly.
class Program
{
public:
	explicit Program(const std::string &options = "")
	    : node_(loop_, MakeUniqueName("local=guard") + options),
	      region_(node_, kPageSize, kAllAccess)
	{
		const rlimit no_core{};

		setrlimit(RLIMIT_CORE, &no_core);
		region_.ProtectPage(0, PROT_NONE);
	}

	Program &SendFromProtectedPage()
	{
		Qp requester(node_);
		Qp responder(node_);

		ConnectWithoutCm(requester, responder);
		if (requester.Execute(Send(region_)) != RDMANIC_WC_LOCAL_PROTECTION)
			_exit(1);
		std::fputs("survived\n", stderr);
		return *this;
	}

	// Keeps every poll busy until the periodic check of the handlers and the mask is due.
	Program &RunTraffic()
	{
		const Buffer buffer(node_, 16);
		Qp requester(node_);
		Qp responder(node_);

		ConnectWithoutCm(requester, responder);
		const uint64_t deadline_tsc = arch_read_cycles() + 2 * FAULT_GUARD_RECHECK_CYCLES;
		while (arch_read_cycles() < deadline_tsc)
			requester.Execute(Write(buffer.GetPrefix(8), buffer.GetSuffix(8)));
		return *this;
	}

private:
	EventLoop loop_;
	Node node_;
	MappedRegion region_;
};

struct sigaction previous_action;

void InstallHandler(void (*handler)(int, siginfo_t *, void *), int flags = 0,
		    int (*install)(int, const struct sigaction *, struct sigaction *) = sigaction)
{
	struct sigaction action = {};

	action.sa_sigaction = handler;
	action.sa_flags = SA_SIGINFO | flags;
	install(SIGSEGV, &action, &previous_action);
}

void ExitWith7(int, siginfo_t *info, void *)
{
	_exit(info->si_code == SEGV_ACCERR ? 7 : 1);
}

void ExitWith8(int)
{
	_exit(8);
}

void LogSignal(int, siginfo_t *, void *)
{
	write(STDERR_FILENO, "handled\n", 8);
}

void LogAndForwardSignal(int number, siginfo_t *info, void *context)
{
	LogSignal(number, info, context);
	previous_action.sa_sigaction(number, info, context);
}

void BlockAllSignals()
{
	sigset_t all;

	sigfillset(&all);
	pthread_sigmask(SIG_BLOCK, &all, nullptr);
}

// Each case starts from a process that has never had our handler.
const bool uses_threadsafe_death_tests = (GTEST_FLAG_SET(death_test_style, "threadsafe"), true);

TEST(GuardedCopy, MovesEveryLengthAndReportsAFaultInAnyByte)
{
	uint8_t *guard_page = MapGuardPage();
	Bytes copy(300);

	fault_guard_install();
	for (size_t len = 1; len <= copy.size(); len++) {
		const Bytes data = MakeRandomBytes(len, len);

		ASSERT_TRUE(fault_guard_store_words(guard_page - len, data.data(), len));
		ASSERT_TRUE(fault_guard_copy(copy.data(), guard_page - len, len));
		ASSERT_TRUE(std::equal(data.begin(), data.end(), copy.begin())) << len;
		copy.assign(copy.size(), 0);
		ASSERT_TRUE(fault_guard_load_words(copy.data(), guard_page - len, len));
		ASSERT_TRUE(std::equal(data.begin(), data.end(), copy.begin())) << len;
		for (const size_t valid_len : { size_t{ 0 }, len / 2, len - 1 }) {
			ASSERT_FALSE(fault_guard_copy(copy.data(), guard_page - valid_len, len));
			ASSERT_FALSE(
				fault_guard_load_words(copy.data(), guard_page - valid_len, len));
			ASSERT_FALSE(fault_guard_copy(guard_page - valid_len, data.data(), len));
			ASSERT_FALSE(
				fault_guard_store_words(guard_page - valid_len, data.data(), len));
		}
	}
}

TEST(GuardDeathTest, LetsTheProgramsOwnFaultsAndSignalsKillIt)
{
	EXPECT_EXIT((Program().SendFromProtectedPage(), TriggerSegfault()), KilledBySignal(SIGSEGV),
		    "survived");
	EXPECT_EXIT((Program().SendFromProtectedPage(), raise(SIGBUS)), KilledBySignal(SIGBUS),
		    "survived");
}

TEST(GuardDeathTest, PassesOtherFaultsToAnEarlierHandler)
{
	EXPECT_EXIT(
		(InstallHandler(ExitWith7), Program().SendFromProtectedPage(), TriggerSegfault()),
		ExitedWithCode(7), "survived");
	EXPECT_EXIT((InstallHandler(LogSignal, SA_RESETHAND), Program().SendFromProtectedPage(),
		     TriggerSegfault()),
		    KilledBySignal(SIGSEGV), "survived\nhandled\n$");
}

void FaultBeforeAndAfter(const std::function<void()> &change)
{
	Program program;

	program.SendFromProtectedPage();
	change();
	program.SendFromProtectedPage();
	TriggerSegfault();
}

TEST(GuardDeathTest, ChainsToALaterHandler)
{
	EXPECT_EXIT(FaultBeforeAndAfter([] { InstallHandler(ExitWith7); }), ExitedWithCode(7),
		    "survived\nsurvived");
	EXPECT_EXIT(FaultBeforeAndAfter([] { signal(SIGSEGV, signal(SIGSEGV, SIG_DFL)); }),
		    KilledBySignal(SIGSEGV), "survived\nsurvived");
}

TEST(GuardDeathTest, SurvivesEachFunctionThatSetsAHandler)
{
	for (const auto install : { signal, ssignal, sysv_signal, __sysv_signal, sigset }) {
		EXPECT_EXIT(FaultBeforeAndAfter([&] { install(SIGSEGV, ExitWith8); }),
			    ExitedWithCode(8), "survived\nsurvived");
	}
	EXPECT_EXIT(FaultBeforeAndAfter([] { sigignore(SIGSEGV); }), KilledBySignal(SIGSEGV),
		    "survived\nsurvived");
}

TEST(GuardDeathTest, SurvivesEachFunctionThatBlocksSignals)
{
	const std::function<void()> changes[] = {
		[] {
			sigset_t all;

			sigfillset(&all);
			sigprocmask(SIG_SETMASK, &all, nullptr);
		},
		[] { sigblock(~0); },
		[] { sigsetmask(~0); },
		[] { sighold(SIGSEGV); },
		[] { sigset(SIGSEGV, SIG_HOLD); },
	};

	for (const auto &change : changes)
		EXPECT_EXIT(FaultBeforeAndAfter(change), KilledBySignal(SIGSEGV),
			    "survived\nsurvived");
}

// As Python's faulthandler does.
void RestoreAndRaise(int number, siginfo_t *info, void *context)
{
	LogSignal(number, info, context);
	sigaction(number, &previous_action, nullptr);
	raise(number);
}

TEST(GuardDeathTest, ReportsTheProgramsOwnPreviousAction)
{
	EXPECT_EXIT(FaultBeforeAndAfter([] { InstallHandler(RestoreAndRaise, SA_NODEFER); }),
		    KilledBySignal(SIGSEGV), "survived\nsurvived\nhandled\n$");
	EXPECT_EXIT(FaultBeforeAndAfter(
			    [] { InstallHandler(ExitWith7), InstallHandler(LogAndForwardSignal); }),
		    ExitedWithCode(7), "survived\nsurvived\nhandled\n$");
}

TEST(GuardDeathTest, SurvivesTheResetOfAOneShotHandler)
{
	static sigjmp_buf resume;

	EXPECT_EXIT(FaultBeforeAndAfter([] {
			    InstallHandler([](int, siginfo_t *, void *) { siglongjmp(resume, 1); },
					   SA_RESETHAND);
			    if (sigsetjmp(resume, 1) == 0)
				    TriggerSegfault();
		    }),
		    KilledBySignal(SIGSEGV), "survived\nsurvived");
}

// Python's subprocess module resets the handlers between vfork() and exec.
void ResetHandlerInVforkChild()
{
	alignas(16) static uint8_t stack[65536];
	const auto reset_handler = [](void *) { return signal(SIGSEGV, SIG_DFL), 0; };

	waitpid(clone(reset_handler, std::end(stack), CLONE_VM | CLONE_VFORK | SIGCHLD, nullptr),
		nullptr, 0);
}

TEST(GuardDeathTest, KeepsTheHandlerThatAVforkChildResets)
{
	EXPECT_EXIT(
		FaultBeforeAndAfter([] { InstallHandler(ExitWith7), ResetHandlerInVforkChild(); }),
		ExitedWithCode(7), "survived\nsurvived");
}

void FaultWhileHandlersChange()
{
	Program program;

	std::thread([] {
		for (;;)
			signal(SIGSEGV, signal(SIGSEGV, ExitWith8));
	}).detach();
	for (int i = 0; i < 100; i++)
		program.SendFromProtectedPage();
	_exit(0);
}

TEST(GuardDeathTest, SurvivesWhileAnotherThreadChangesHandlers)
{
	EXPECT_EXIT(FaultWhileHandlersChange(), ExitedWithCode(0), "survived");
}

void FaultAfterBypassingLibc()
{
	const uint64_t all_signals = UINT64_MAX;
	Program program;

	program.SendFromProtectedPage();
	InstallHandler(LogAndForwardSignal, 0, BypassSigaction);
	syscall(SYS_rt_sigprocmask, SIG_BLOCK, &all_signals, nullptr, sizeof(all_signals));
	program.RunTraffic().SendFromProtectedPage();
	TriggerSegfault();
}

TEST(GuardDeathTest, UndoesRawSystemCallsUnderSteadyTraffic)
{
	EXPECT_EXIT(FaultAfterBypassingLibc(), KilledBySignal(SIGSEGV),
		    "survived\nsurvived\nhandled\n$");
}

TEST(GuardDeathTest, WorksInThreadsThatBlockSignals)
{
	EXPECT_EXIT(std::thread([] {
			    BlockAllSignals(), Program().SendFromProtectedPage(), _exit(0);
		    }).join(),
		    ExitedWithCode(0), "survived");
	EXPECT_EXIT(FaultBeforeAndAfter(BlockAllSignals), KilledBySignal(SIGSEGV),
		    "survived\nsurvived");
}

TEST(GuardDeathTest, InstallsNothingWithItsCapabilityCleared)
{
	EXPECT_EXIT(
		(InstallHandler(ExitWith7), Program(",caps=-fault_guard").SendFromProtectedPage()),
		ExitedWithCode(7), "");
}

} // namespace
