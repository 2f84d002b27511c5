/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Replacements for the libc functions that are cancellation points (pthreads(7)). ld's --wrap
 * redirects librdmanic's references to NAME to __wrap_NAME, and __real_NAME is libc's. meson.build
 * lists the names. ppoll() is absent, since rdmanic_lane_wait() is cancellable while it sleeps.
 */
#include <dirent.h>
#include <fcntl.h>
#include <glob.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <wordexp.h>

#include "cancel.h"

/* NOLINTBEGIN(bugprone-reserved-identifier,bugprone-macro-parentheses,cert-dcl*): ld's names */

#define DECLARE_WRAPPER(name) extern typeof(name) __wrap_##name, __real_##name

/* For the data path. A direct system call also skips the atomic instructions of libc's wrapper. */
#define WRAP_SYSCALL(type, name, parameters, ...)                                                  \
	DECLARE_WRAPPER(name);                                                                     \
	type __wrap_##name parameters                                                              \
	{                                                                                          \
		return (type)syscall(__VA_ARGS__);                                                 \
	}

#define WRAP_FUNCTION(type, name, parameters, ...)                                                 \
	DECLARE_WRAPPER(name);                                                                     \
	type __wrap_##name parameters                                                              \
	{                                                                                          \
		CANCEL_DISABLED();                                                                 \
		return __real_##name(__VA_ARGS__);                                                 \
	}

/* The variant that _FORTIFY_SOURCE substitutes, which libc declares only under that macro. */
#define WRAP_FORTIFIED(type, name, parameters, ...)                                                \
	extern type name parameters;                                                               \
	WRAP_FUNCTION(type, name, parameters, __VA_ARGS__)

/* clang-format off */
WRAP_SYSCALL(int, epoll_wait, (int fd, struct epoll_event *events, int count, int timeout_ms),
	     SYS_epoll_pwait, fd, events, count, timeout_ms, nullptr, 0UL)
WRAP_SYSCALL(ssize_t, recv, (int fd, void *data, size_t size, int flags),
	     SYS_recvfrom, fd, data, size, flags, nullptr, nullptr)
WRAP_SYSCALL(ssize_t, recvmsg, (int fd, struct msghdr *message, int flags),
	     SYS_recvmsg, fd, message, flags)
WRAP_SYSCALL(int, recvmmsg, (int fd, struct mmsghdr *messages, unsigned int count, int flags,
			     struct timespec *timeout),
	     SYS_recvmmsg, fd, messages, count, flags, timeout)
WRAP_SYSCALL(ssize_t, send, (int fd, const void *data, size_t size, int flags),
	     SYS_sendto, fd, data, size, flags, nullptr, 0)
WRAP_SYSCALL(ssize_t, sendto, (int fd, const void *data, size_t size, int flags,
			       __CONST_SOCKADDR_ARG address, socklen_t length),
	     SYS_sendto, fd, data, size, flags, address.__sockaddr__, length)
WRAP_SYSCALL(ssize_t, sendmsg, (int fd, const struct msghdr *message, int flags),
	     SYS_sendmsg, fd, message, flags)
WRAP_SYSCALL(int, sendmmsg, (int fd, struct mmsghdr *messages, unsigned int count, int flags),
	     SYS_sendmmsg, fd, messages, count, flags)

WRAP_FUNCTION(int, accept4, (int fd, __SOCKADDR_ARG address, socklen_t *length, int flags),
	      fd, address, length, flags)
WRAP_FUNCTION(void, arc4random_buf, (void *data, size_t size), data, size)
WRAP_FUNCTION(int, clock_nanosleep, (clockid_t clock, int flags, const struct timespec *time,
				     struct timespec *remaining), clock, flags, time, remaining)
WRAP_FUNCTION(int, close, (int fd), fd)
WRAP_FUNCTION(int, connect, (int fd, __CONST_SOCKADDR_ARG address, socklen_t length),
	      fd, address, length)
WRAP_FUNCTION(int, eventfd_read, (int fd, eventfd_t *value), fd, value)
WRAP_FUNCTION(int, eventfd_write, (int fd, eventfd_t value), fd, value)
WRAP_FUNCTION(int, fallocate64, (int fd, int mode, off64_t offset, off64_t size),
	      fd, mode, offset, size)
WRAP_FUNCTION(int, fclose, (FILE *file), file)
WRAP_FUNCTION(char *, fgets, (char *line, int size, FILE *file), line, size, file)
WRAP_FUNCTION(FILE *, fopen64, (const char *path, const char *mode), path, mode)
WRAP_FUNCTION(size_t, fread, (void *data, size_t size, size_t count, FILE *file),
	      data, size, count, file)
WRAP_FUNCTION(int, fsync, (int fd), fd)
WRAP_FUNCTION(int, getaddrinfo, (const char *node, const char *service,
				 const struct addrinfo *hints, struct addrinfo **result),
	      node, service, hints, result)
WRAP_FUNCTION(int, getifaddrs, (struct ifaddrs **result), result)
WRAP_FUNCTION(ssize_t, getline, (char **line, size_t *capacity, FILE *file), line, capacity, file)
/* An optimized build inlines getline() as a call of this. */
WRAP_FUNCTION(ssize_t, __getdelim, (char **line, size_t *capacity, int delimiter, FILE *file),
	      line, capacity, delimiter, file)
WRAP_FUNCTION(ssize_t, getrandom, (void *data, size_t size, unsigned int flags), data, size, flags)
WRAP_FUNCTION(int, glob64, (const char *pattern, int flags, int (*on_error)(const char *, int),
			    glob64_t *result), pattern, flags, on_error, result)
WRAP_FUNCTION(char *, if_indextoname, (unsigned int index, char name[IF_NAMESIZE]), index, name)
WRAP_FUNCTION(unsigned int, if_nametoindex, (const char *name), name)
WRAP_FUNCTION(int, mkostemp64, (char *path, int flags), path, flags)
WRAP_FUNCTION(int, mkstemp64, (char *path), path)
WRAP_FUNCTION(int, msync, (void *address, size_t size, int flags), address, size, flags)
WRAP_FUNCTION(int, nanosleep, (const struct timespec *time, struct timespec *remaining),
	      time, remaining)
WRAP_FUNCTION(int, poll, (struct pollfd *fds, nfds_t count, int timeout_ms), fds, count, timeout_ms)
WRAP_FUNCTION(int, posix_fallocate64, (int fd, off64_t offset, off64_t size), fd, offset, size)
WRAP_FUNCTION(ssize_t, pread64, (int fd, void *data, size_t size, off64_t offset),
	      fd, data, size, offset)
WRAP_FUNCTION(int, pthread_cond_clockwait, (pthread_cond_t *condition, pthread_mutex_t *mutex,
					    clockid_t clock, const struct timespec *deadline),
	      condition, mutex, clock, deadline)
WRAP_FUNCTION(int, pthread_cond_wait, (pthread_cond_t *condition, pthread_mutex_t *mutex),
	      condition, mutex)
WRAP_FUNCTION(int, pthread_join, (pthread_t thread, void **result), thread, result)
WRAP_FUNCTION(ssize_t, pwrite64, (int fd, const void *data, size_t size, off64_t offset),
	      fd, data, size, offset)
WRAP_FUNCTION(ssize_t, read, (int fd, void *data, size_t size), fd, data, size)
WRAP_FUNCTION(int, scandir64, (const char *path, struct dirent64 ***result,
			       int (*filter)(const struct dirent64 *),
			       int (*compare)(const struct dirent64 **, const struct dirent64 **)),
	      path, result, filter, compare)
WRAP_FUNCTION(int, usleep, (useconds_t time_us), time_us)
WRAP_FUNCTION(int, wordexp, (const char *text, wordexp_t *result, int flags), text, result, flags)
WRAP_FUNCTION(ssize_t, write, (int fd, const void *data, size_t size), fd, data, size)

WRAP_FORTIFIED(char *, __fgets_chk, (char *line, size_t capacity, int size, FILE *file),
	       line, capacity, size, file)
WRAP_FORTIFIED(size_t, __fread_chk, (void *data, size_t capacity, size_t size, size_t count,
				     FILE *file), data, capacity, size, count, file)
WRAP_FORTIFIED(int, __open64_2, (const char *path, int flags), path, flags)
WRAP_FORTIFIED(ssize_t, __pread64_chk, (int fd, void *data, size_t size, off64_t offset,
					size_t capacity), fd, data, size, offset, capacity)
WRAP_FORTIFIED(ssize_t, __read_chk, (int fd, void *data, size_t size, size_t capacity),
	       fd, data, size, capacity)
WRAP_FORTIFIED(ssize_t, __recv_chk, (int fd, void *data, size_t size, size_t capacity, int flags),
	       fd, data, size, capacity, flags)
/* clang-format on */

DECLARE_WRAPPER(open64);
int __wrap_open64(const char *path, int flags, ...)
{
	CANCEL_DISABLED();
	mode_t mode = 0;
	va_list args;

	va_start(args, flags);
	if ((flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE)
		mode = va_arg(args, mode_t);
	va_end(args);
	return __real_open64(path, flags, mode);
}

/* The commands that wait for a lock are cancellation points. Every argument fits a pointer. */
DECLARE_WRAPPER(fcntl64);
int __wrap_fcntl64(int fd, int command, ...)
{
	CANCEL_DISABLED();
	void *argument;
	va_list args;

	va_start(args, command);
	argument = va_arg(args, void *);
	va_end(args);
	return __real_fcntl64(fd, command, argument);
}

/* NOLINTEND(bugprone-reserved-identifier,bugprone-macro-parentheses,cert-dcl*) */
