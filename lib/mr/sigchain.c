/* SPDX-License-Identifier: BSD-3-Clause */
#include "sigchain.h"

#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "interpose.h"

/* sigset(), sighold() and the like are obsolescent, but libc still exports them. */
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

/* glibc's alias of sigaction(), which reaches the kernel past sanitizers and UCX's interposer. */
int libc_sigaction(int number, const struct sigaction *action,
		   struct sigaction *old_action) __asm__("__sigaction");

/*
 * A handler that was installed without the interposers may forward faults to the one of ours that
 * it replaced. So it is displaced by the handler of a new layer, and the chain cannot be a cycle.
 */
#define LAYERS(X) X(0) X(1) X(2) X(3) X(4) X(5) X(6) X(7)
#define LAYER_ENUM(n) LAYER_##n,
enum {
	LAYERS(LAYER_ENUM) LAYER_COUNT
};

struct chain {
	int top_layer;
	struct sigaction program_actions[LAYER_COUNT];
};

static const int fault_signals[] = { SIGSEGV, SIGBUS };
static const struct sigaction default_action = { .sa_handler = SIG_DFL };
static struct chain segv_chain, bus_chain;
static sigchain_recover_fn *_Atomic recover_fault;

/* A seqlock over the chains, since a handler must be able to read them. Odd during an update. */
static atomic_uint sequence;

/* 0 until the handlers are installed. A vfork() child shares our memory, but not our handlers. */
static _Atomic pid_t owner_pid;

/* Initial-exec, because the other models may allocate, which a signal handler must not. */
static thread_local bool is_polling_thread [[gnu::tls_model("initial-exec")]];

/* Each has one NEXT() for the constructor to resolve, since dlsym() is not async-signal-safe. */
#define DEFINE_GET_NEXT(function)                                                                  \
	static __typeof__(function) *get_next_##function(void)                                     \
	{                                                                                          \
		return NEXT(function);                                                             \
	}

DEFINE_GET_NEXT(sigaction)
DEFINE_GET_NEXT(signal)
DEFINE_GET_NEXT(sysv_signal)
DEFINE_GET_NEXT(sigprocmask)
DEFINE_GET_NEXT(pthread_sigmask)

static bool sigchain_is_fault_signal(int number)
{
	return number == SIGSEGV || number == SIGBUS;
}

static struct chain *sigchain_get_chain(int number)
{
	return number == SIGSEGV ? &segv_chain : &bus_chain;
}

static bool sigaction_has_handler(const struct sigaction *action)
{
	return action->sa_handler != SIG_DFL && action->sa_handler != SIG_IGN;
}

static void sigchain_set_kernel_mask(int how, const sigset_t *set, sigset_t *old_set)
{
	syscall(SYS_rt_sigprocmask, how, set, old_set, _NSIG / 8);
}

/* Blocks all signals, because a handler on this thread would wait for the lock forever. */
static void sigchain_lock(sigset_t *saved_mask)
{
	sigset_t all;

	sigfillset(&all);
	sigchain_set_kernel_mask(SIG_SETMASK, &all, saved_mask);
	while (atomic_fetch_or(&sequence, 1) & 1)
		sched_yield();
}

static void sigchain_unlock(const sigset_t *saved_mask)
{
	atomic_fetch_add(&sequence, 1);
	sigchain_set_kernel_mask(SIG_SETMASK, saved_mask, nullptr);
}

static struct sigaction sigchain_load_program_action(int number, int layer)
{
	for (;; sched_yield()) {
		const unsigned int before = sequence;
		const struct sigaction action = sigchain_get_chain(number)->program_actions[layer];

		atomic_thread_fence(memory_order_acquire); /* the action before the second load */
		if (before % 2 == 0 && before == sequence)
			return action;
	}
}

static void sigchain_reset_action(int number);

static void sigchain_handle_signal(int layer, int number, siginfo_t *info, ucontext_t *context)
{
	const bool is_fault = info->si_code > 0; /* not sent by a program */
	struct sigaction action;

	if (is_fault && recover_fault(context))
		return;
	action = sigchain_load_program_action(number, layer);
	if (sigaction_has_handler(&action)) {
		if (action.sa_flags & SA_RESETHAND)
			sigchain_reset_action(number);
		if (action.sa_flags & SA_SIGINFO)
			action.sa_sigaction(number, info, context);
		else
			action.sa_handler(number);
	} else if (is_fault || action.sa_handler == SIG_DFL) {
		/* A fault recurs on return, and leaves the right core dump. */
		libc_sigaction(number, &default_action, nullptr);
		if (!is_fault)
			raise(number);
	}
}

#define LAYER_HANDLER(n)                                                                           \
	static void sigchain_handle_layer_##n(int number, siginfo_t *info, void *context)          \
	{                                                                                          \
		sigchain_handle_signal(n, number, info, context);                                  \
	}
#define LAYER_NAME(n) sigchain_handle_layer_##n,

LAYERS(LAYER_HANDLER)

static void (*const layer_handlers[])(int, siginfo_t *, void *) = { LAYERS(LAYER_NAME) };

/* Returns -1 if the handler of `action` is not one of ours. */
static int sigchain_find_layer(const struct sigaction *action)
{
	int layer = LAYER_COUNT - 1;

	while (layer >= 0 && action->sa_sigaction != layer_handlers[layer])
		layer--;
	return layer;
}

/* signal() restores a saved handler without its flags. */
static bool sigchain_is_installed(const struct sigaction *kernel_action)
{
	return sigchain_find_layer(kernel_action) >= 0 && kernel_action->sa_flags & SA_SIGINFO;
}

/* Installs the handler of `layer`, forwarding to `action`; or the layer that `action` names. */
static void sigchain_install_layer(int number, int layer, const struct sigaction *action)
{
	struct chain *chain = sigchain_get_chain(number);
	const int named_layer = sigchain_find_layer(action);
	struct sigaction kernel_action;

	if (named_layer >= 0)
		layer = named_layer;
	else
		chain->program_actions[layer] = *action;
	chain->top_layer = layer;
	kernel_action = chain->program_actions[layer];
	kernel_action.sa_sigaction = layer_handlers[layer];
	/* A handler for stack overflow needs the alternate stack, and Go requires the flag. */
	kernel_action.sa_flags =
		(kernel_action.sa_flags & (SA_NODEFER | SA_RESTART)) | SA_SIGINFO | SA_ONSTACK;
	libc_sigaction(number, &kernel_action, nullptr);
}

/* Makes the chain agree with the kernel, displacing any handler that is not ours. */
static void sigchain_synchronize(int number)
{
	struct chain *chain = sigchain_get_chain(number);
	const int next_layer = chain->top_layer + (chain->top_layer < LAYER_COUNT - 1);
	struct sigaction action;

	libc_sigaction(number, nullptr, &action);
	if (sigchain_is_installed(&action))
		chain->top_layer = sigchain_find_layer(&action);
	else
		sigchain_install_layer(number, sigaction_has_handler(&action) ? next_layer : 0,
				       &action);
}

/* Emulates SA_RESETHAND, which in the kernel would remove our handler. */
static void sigchain_reset_action(int number)
{
	sigset_t saved_mask;

	sigchain_lock(&saved_mask);
	sigchain_install_layer(number, 0, &default_action);
	sigchain_unlock(&saved_mask);
}

void rdmanic_private_claim_signals(sigchain_recover_fn *recover)
{
	sigset_t set;

	/* The kernel kills a process that faults with the signal blocked. */
	is_polling_thread = true;
	sigemptyset(&set);
	sigaddset(&set, SIGSEGV);
	sigaddset(&set, SIGBUS);
	sigchain_set_kernel_mask(SIG_UNBLOCK, &set, nullptr);
	for (size_t i = 0; i < sizeof(fault_signals) / sizeof(fault_signals[0]); i++) {
		struct sigaction action;

		libc_sigaction(fault_signals[i], nullptr, &action);
		if (sigchain_is_installed(&action))
			continue;
		sigchain_lock(&set);
		recover_fault = recover;
		owner_pid = getpid();
		sigchain_synchronize(fault_signals[i]);
		sigchain_unlock(&set);
	}
}

/* The program's view: it sets and gets its own actions, as if our handler were absent. */
static int sigchain_change_action(int number, const struct sigaction *action,
				  struct sigaction *old_action)
{
	struct chain *chain = sigchain_get_chain(number);
	__typeof__(sigaction) *next_sigaction = get_next_sigaction();
	struct sigaction requested;
	struct sigaction previous;
	sigset_t saved_mask;
	int ret = 0;

	if (!sigchain_is_fault_signal(number))
		return next_sigaction(number, action, old_action);
	/* The caller's pointers may fault, so they are not used while signals are blocked. */
	if (action)
		requested = *action;
	sigchain_lock(&saved_mask);
	if (owner_pid == getpid()) {
		sigchain_synchronize(number);
		previous = chain->program_actions[chain->top_layer];
		if (action)
			sigchain_install_layer(number, chain->top_layer, &requested);
	} else {
		ret = next_sigaction(number, action ? &requested : nullptr, &previous);
	}
	sigchain_unlock(&saved_mask);
	if (ret == 0 && old_action)
		*old_action = previous;
	return ret;
}

static sighandler_t sigchain_change_handler(int number, sighandler_t handler, int flags)
{
	struct sigaction action = { .sa_handler = handler, .sa_flags = flags };

	if (handler == SIG_ERR) {
		errno = EINVAL;
		return SIG_ERR;
	}
	return sigchain_change_action(number, &action, &action) == 0 ? action.sa_handler : SIG_ERR;
}

/* Returns `set`, or a copy in `filtered` that leaves a polling thread's fault signals unblocked. */
static const sigset_t *sigchain_filter_mask(int how, const sigset_t *set, sigset_t *filtered)
{
	if (!is_polling_thread || !set || how == SIG_UNBLOCK)
		return set;
	*filtered = *set;
	sigdelset(filtered, SIGSEGV);
	sigdelset(filtered, SIGBUS);
	return filtered;
}

static int sigchain_filter_bsd_mask(int mask)
{
	return is_polling_thread ? mask & ~(1 << (SIGSEGV - 1) | 1 << (SIGBUS - 1)) : mask;
}

/* The interposers. librdmanic.map must leave each of them unversioned. */
/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */

sighandler_t bsd_signal(int number, sighandler_t handler);

int sigaction(int number, const struct sigaction *action, struct sigaction *old)
{
	return sigchain_change_action(number, action, old);
}

/* `flags` are those that signal(2) gives for the BSD and System V semantics. */
#define INTERPOSE_SIGNAL(name, libc_name, flags)                                                   \
	sighandler_t name(int number, sighandler_t handler)                                        \
	{                                                                                          \
		return sigchain_is_fault_signal(number)                                            \
			       ? sigchain_change_handler(number, handler, flags)                   \
			       : get_next_##libc_name()(number, handler);                          \
	}

INTERPOSE_SIGNAL(signal, signal, SA_RESTART)
INTERPOSE_SIGNAL(bsd_signal, signal, SA_RESTART)
INTERPOSE_SIGNAL(ssignal, signal, SA_RESTART)
INTERPOSE_SIGNAL(sysv_signal, sysv_signal, SA_RESETHAND | SA_NODEFER)
INTERPOSE_SIGNAL(__sysv_signal, sysv_signal, SA_RESETHAND | SA_NODEFER)

int sigignore(int number)
{
	return sigchain_change_handler(number, SIG_IGN, 0) == SIG_ERR ? -1 : 0;
}

int pthread_sigmask(int how, const sigset_t *set, sigset_t *old_set)
{
	sigset_t filtered;

	return get_next_pthread_sigmask()(how, sigchain_filter_mask(how, set, &filtered), old_set);
}

int sigprocmask(int how, const sigset_t *set, sigset_t *old_set)
{
	sigset_t filtered;

	return get_next_sigprocmask()(how, sigchain_filter_mask(how, set, &filtered), old_set);
}

int sigblock(int mask)
{
	return NEXT(sigblock)(sigchain_filter_bsd_mask(mask));
}

int sigsetmask(int mask)
{
	return NEXT(sigsetmask)(sigchain_filter_bsd_mask(mask));
}

int sighold(int number)
{
	return is_polling_thread && sigchain_is_fault_signal(number) ? 0 : NEXT(sighold)(number);
}

sighandler_t sigset(int number, sighandler_t handler)
{
	struct sigaction old_action = {};
	sigset_t old_set;
	sigset_t set;

	if (!sigchain_is_fault_signal(number))
		return NEXT(sigset)(number, handler);
	sigchain_change_action(number,
			       handler == SIG_HOLD ? nullptr
						   : &(struct sigaction){ .sa_handler = handler },
			       &old_action);
	sigemptyset(&set);
	sigaddset(&set, number);
	sigprocmask(handler == SIG_HOLD ? SIG_BLOCK : SIG_UNBLOCK, &set, &old_set);
	return sigismember(&old_set, number) ? SIG_HOLD : old_action.sa_handler;
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */

/* The thread that held the lock, if any, does not exist in the child. */
static void sigchain_reset_in_child(void)
{
	sequence = 0;
	if (owner_pid)
		owner_pid = getpid();
}

[[gnu::constructor]] static void sigchain_init(void)
{
	pthread_atfork(nullptr, nullptr, sigchain_reset_in_child);
	get_next_sigaction();
	get_next_signal();
	get_next_sysv_signal();
	get_next_sigprocmask();
	get_next_pthread_sigmask();
	dlerror(); /* where libc precedes this library, the lookups fail and are never needed */
}
