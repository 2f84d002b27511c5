/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Preloaded by `rdmanic run`. Runs shim_exit_hook before each libc function that ends the process
 * image without running destructors. libc's exec functions call each other directly, so each has an
 * interposer.
 */
#include <alloca.h>
#include <dlfcn.h>
#include <stdarg.h>
#include <stdlib.h>
#include <unistd.h>

#include "compiler.h"
#include "exit_hook.h"

void (*shim_exit_hook)(void);

#define FOR_EACH_FUNCTION(X) X(_exit) X(quick_exit) X(execve) X(execveat) X(execvpe) X(fexecve)

static struct {
#define DECLARE_POINTER(name) typeof(name) *(name);
	FOR_EACH_FUNCTION(DECLARE_POINTER)
} libc;

/* At load time, because dlsym() is unsafe in a signal handler and after vfork(). */
[[gnu::constructor]] static void exit_resolve_functions(void)
{
#define RESOLVE_POINTER(name) libc.name = dlsym(RTLD_NEXT, #name);
	FOR_EACH_FUNCTION(RESOLVE_POINTER)
}

static void exit_run_hook(void)
{
	void (*hook)(void) = load_acquire(&shim_exit_hook);

	/* The caller may be a constructor that runs before this library's. */
	if (!libc.fexecve)
		exit_resolve_functions();
	if (hook)
		hook();
}

void _exit(int status)
{
	exit_run_hook();
	libc._exit(status);
	__builtin_unreachable();
}

void _Exit(int status)
{
	_exit(status);
}

void quick_exit(int status)
{
	exit_run_hook();
	libc.quick_exit(status);
	__builtin_unreachable();
}

int execve(const char *path, char *const argv[], char *const envp[])
{
	exit_run_hook();
	return libc.execve(path, argv, envp);
}

int execveat(int fd, const char *path, char *const argv[], char *const envp[], int flags)
{
	exit_run_hook();
	return libc.execveat(fd, path, argv, envp, flags);
}

int execvpe(const char *file, char *const argv[], char *const envp[])
{
	exit_run_hook();
	return libc.execvpe(file, argv, envp);
}

int fexecve(int fd, char *const argv[], char *const envp[])
{
	exit_run_hook();
	return libc.fexecve(fd, argv, envp);
}

int execv(const char *path, char *const argv[])
{
	return execve(path, argv, environ);
}

int execvp(const char *file, char *const argv[])
{
	return execvpe(file, argv, environ);
}

/* `args` holds the arguments after `first` up to a null pointer, and then envp if `has_envp`. */
static int exit_exec_list(typeof(execve) *exec, const char *path, const char *first, va_list args,
			  bool has_envp)
{
	size_t count = 0;
	va_list copy;
	char **argv;

	va_copy(copy, args);
	for (const char *arg = first; arg; arg = va_arg(copy, char *))
		count++;
	va_end(copy);
	argv = (char **)alloca((count + 1) * sizeof(*argv));
	argv[0] = (char *)first;
	for (size_t i = 1; i <= count; i++)
		argv[i] = va_arg(args, char *);
	return exec(path, argv, has_envp ? va_arg(args, char **) : environ);
}

#define DEFINE_EXEC_LIST(name, exec, has_envp)                                                     \
	int name(const char *path, const char *arg, ...)                                           \
	{                                                                                          \
		va_list args;                                                                      \
		int result;                                                                        \
                                                                                                   \
		va_start(args, arg);                                                               \
		result = exit_exec_list(exec, path, arg, args, has_envp);                          \
		va_end(args);                                                                      \
		return result;                                                                     \
	}

DEFINE_EXEC_LIST(execl, execve, false)
DEFINE_EXEC_LIST(execle, execve, true)
DEFINE_EXEC_LIST(execlp, execvpe, false)
