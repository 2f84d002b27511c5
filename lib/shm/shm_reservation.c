/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Abstract socket names have the scope of an address, the network namespace (unix(7)). Each holder
 * binds "rdmanic/NAME/GROUP/RANDOM", and then searches for the same NAME with another GROUP, so at
 * least one of two conflicting processes finds the other. Any user can bind such a name, so the
 * sockets of other users are ignored. If one of those does use the address or the NIC, the kernel
 * rejects this process's attempt.
 */
#include "shm_reservation.h"

#include <inttypes.h>
#include <linux/rtnetlink.h>
#include <linux/sock_diag.h>
#include <linux/unix_diag.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "compiler.h"
#include "error.h"
#include "fork.h"
#include "random_id.h"

#define SOCKET_TABLE "/proc/thread-self/net/unix"
/* The Flags column of a listening socket (proc_net(5)). Its connections have the same name. */
#define LISTENING_FLAGS " 00010000 "

/* A conflict is transient if the other process is exiting, or is opening the address too. */
constexpr int ATTEMPT_COUNT = 8;
constexpr uint64_t BACKOFF_MAX_US = 50'000;
constexpr size_t NETLINK_BUFFER_BYTES = 8192;

struct reservation {
	char name_prefix[72];
	char group_prefix[72 + 17];
	pid_t holder; /* of a conflicting name, or 0 if it is unknown */
};

static socklen_t abstract_address_get_length(const struct sockaddr_un *address)
{
	return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 +
			   strnlen(address->sun_path + 1, sizeof(address->sun_path) - 1));
}

static int reservation_bind_socket(const struct reservation *reservation, int *fd)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };

	snprintf(address.sun_path + 1, sizeof(address.sun_path) - 1, "%s%016" PRIx64,
		 reservation->group_prefix, random_get_id());
	if (FORK_OPEN_FD(fd, socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0)) < 0 ||
	    bind(*fd, (struct sockaddr *)&address, abstract_address_get_length(&address)) < 0 ||
	    listen(*fd, SOMAXCONN) < 0)
		return set_error(errno, "cannot bind the socket @%s: %m",
				 reservation->group_prefix);
	return 0;
}

static bool reservation_conflicts_with(const struct reservation *reservation, const char *text)
{
	return strstr(text, reservation->name_prefix) && !strstr(text, reservation->group_prefix);
}

static bool reservation_trusts_user(uid_t uid)
{
	return uid == geteuid() || uid == 0;
}

/*
 * Connects to the socket in a `line` of SOCKET_TABLE. Returns false if it is closed or belongs to
 * another user. If its backlog is full, its user is unknown and the result is true.
 */
static bool reservation_check_holder(struct reservation *reservation, const char *line)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	struct ucred holder = { .uid = geteuid() };
	const char *name = strchr(line, '@');
	socklen_t size = sizeof(holder);
	bool is_open = true;
	int fd;

	if (!name)
		return false;
	snprintf(address.sun_path + 1, sizeof(address.sun_path) - 1, "%.*s",
		 (int)strcspn(name + 1, "\n"), name + 1);
	fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	if (fd < 0)
		return true;
	if (connect(fd, (struct sockaddr *)&address, abstract_address_get_length(&address)) == 0)
		getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &holder, &size);
	else
		is_open = errno != ECONNREFUSED;
	close(fd);
	if (!is_open || !reservation_trusts_user(holder.uid))
		return false;
	reservation->holder = holder.pid;
	return true;
}

/* Returns 1 if a conflicting name may be this user's or root's; else 0 or -errno. */
static int reservation_search_names(struct reservation *reservation)
{
	FILE *table = fopen(SOCKET_TABLE, "re");
	char line[256];
	int ret = 0;

	if (!table)
		return set_error(errno, "cannot open " SOCKET_TABLE ": %m");
	while (ret == 0 && fgets(line, sizeof(line), table))
		ret = strstr(line, LISTENING_FLAGS) &&
		      reservation_conflicts_with(reservation, line) &&
		      reservation_check_holder(reservation, line);
	fclose(table);
	return ret;
}

/* Returns whether the socket in `message` is a conflict. See sock_diag(7). */
static bool reservation_check_socket(const struct reservation *reservation,
				     struct nlmsghdr *message)
{
	struct sockaddr_un address = {};
	int length = (int)NLMSG_PAYLOAD(message, sizeof(struct unix_diag_msg));
	uid_t uid = geteuid();

	for (struct rtattr *attribute =
		     (struct rtattr *)((struct unix_diag_msg *)NLMSG_DATA(message) + 1);
	     RTA_OK(attribute, length); attribute = RTA_NEXT(attribute, length)) {
		if (attribute->rta_type == UNIX_DIAG_UID)
			memcpy(&uid, RTA_DATA(attribute), sizeof(uid));
		if (attribute->rta_type == UNIX_DIAG_NAME &&
		    RTA_PAYLOAD(attribute) < sizeof(address.sun_path))
			memcpy(address.sun_path, RTA_DATA(attribute), RTA_PAYLOAD(attribute));
	}
	return reservation_trusts_user(uid) &&
	       reservation_conflicts_with(reservation, address.sun_path + 1);
}

/* Returns true only if the kernel lists all listening sockets, and none is a conflict. */
static bool reservation_excludes_conflict(const struct reservation *reservation, int fd)
{
	const struct {
		struct nlmsghdr header;
		struct unix_diag_req body;
	} request = {
		{ sizeof(request), SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST | NLM_F_DUMP },
		{ .sdiag_family = AF_UNIX,
		  .udiag_states = 1 << TCP_LISTEN,
		  .udiag_show = UDIAG_SHOW_NAME | UDIAG_SHOW_UID },
	};
	alignas(struct nlmsghdr) uint8_t buffer[NETLINK_BUFFER_BYTES];
	ssize_t length = send(fd, &request, sizeof(request), 0);

	while (length >= 0 && (length = recv(fd, buffer, sizeof(buffer), 0)) > 0) {
		for (struct nlmsghdr *message = (struct nlmsghdr *)buffer;
		     NLMSG_OK(message, length); message = NLMSG_NEXT(message, length)) {
			if (message->nlmsg_type == NLMSG_DONE)
				return *(const int *)NLMSG_DATA(message) == 0;
			if (message->nlmsg_type == NLMSG_ERROR ||
			    reservation_check_socket(reservation, message))
				return false;
		}
	}
	return false;
}

/*
 * Returns 1 on a conflict; else 0 or -errno. Only sock_diag reports the user of a socket whose
 * backlog is full, but it needs a kernel module, so it is asked only if some name conflicts.
 */
static int reservation_find_conflict(struct reservation *reservation)
{
	int ret;

	fork_block();
	ret = reservation_search_names(reservation);
	if (ret > 0) {
		const int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);

		if (fd >= 0) {
			ret = !reservation_excludes_conflict(reservation, fd);
			close(fd);
		}
	}
	fork_unblock();
	return ret;
}

int shm_reserve_name(const char *name, uint64_t group, int *fd, pid_t *holder)
{
	struct reservation reservation = {};

	snprintf(reservation.name_prefix, sizeof(reservation.name_prefix), "rdmanic/%.62s/", name);
	snprintf(reservation.group_prefix, sizeof(reservation.group_prefix), "%s%016" PRIx64 "/",
		 reservation.name_prefix, group);
	for (int attempt = 0; attempt < ATTEMPT_COUNT; attempt++) {
		int ret = reservation_bind_socket(&reservation, fd);

		if (ret == 0)
			ret = reservation_find_conflict(&reservation);
		if (ret == 0)
			return 0;
		fork_close_fd(fd);
		if (ret < 0)
			return ret;
		usleep((useconds_t)(random_get_id() % BACKOFF_MAX_US));
	}
	*holder = reservation.holder;
	return -EADDRINUSE;
}
