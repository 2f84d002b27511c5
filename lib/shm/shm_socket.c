/* SPDX-License-Identifier: BSD-3-Clause */
#include "shm_socket.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "compiler.h"
#include "error.h"
#include "fork.h"
#include "random_id.h"

static socklen_t shm_socket_make_address(struct sockaddr_un *address, uint64_t id)
{
	*address = (struct sockaddr_un){ .sun_family = AF_UNIX };
	return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 +
			   snprintf(address->sun_path + 1, sizeof(address->sun_path) - 1,
				    "rdmanic-lane-%016" PRIx64, id));
}

static int shm_socket_open(int *fd, int type, uint64_t *id)
{
	const uint64_t new_id = random_get_id();
	struct sockaddr_un address;
	const socklen_t length = shm_socket_make_address(&address, new_id);

	if (FORK_OPEN_FD(fd, socket(AF_UNIX, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)) < 0 ||
	    bind(*fd, (const struct sockaddr *)&address, length) < 0)
		return set_error(errno, "cannot create a lane's Unix socket: %m");
	store_relaxed(id, new_id);
	return 0;
}

int shm_doorbell_open(int *fd, uint64_t *id)
{
	return shm_socket_open(fd, SOCK_DGRAM, id);
}

void shm_doorbell_ring(int own_fd, uint64_t id)
{
	struct sockaddr_un address;
	const socklen_t length = shm_socket_make_address(&address, id);

	sendto(own_fd, "", 1, MSG_DONTWAIT, (const struct sockaddr *)&address, length);
}

void shm_doorbell_drain(int fd)
{
	struct mmsghdr messages[16] = {};

	recvmmsg(fd, messages, ARRAY_SIZE(messages), MSG_DONTWAIT, nullptr);
}

int shm_listener_open(int *fd, uint64_t *id)
{
	const int ret = shm_socket_open(fd, SOCK_SEQPACKET, id);

	if (ret == 0 && listen(*fd, SOMAXCONN) < 0)
		return set_error(errno, "cannot listen on a lane's Unix socket: %m");
	return ret;
}

/* Any user can connect to an abstract name, or bind it after its lane has exited. */
static bool shm_is_peer_same_user(int fd)
{
	struct ucred peer;
	socklen_t length = sizeof(peer);

	return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &length) == 0 &&
	       peer.uid == geteuid();
}

/* A tag and one descriptor. It refers to itself, so it cannot be copied. */
struct descriptor_message {
	struct msghdr header;
	struct iovec payload;
	uint64_t tag;
	alignas(struct cmsghdr) uint8_t control[CMSG_SPACE(sizeof(int))];
};

/* The length leaves out the padding, in which the kernel would deliver a second descriptor. */
static void descriptor_message_init(struct descriptor_message *message)
{
	*message = (struct descriptor_message){
		.header = { .msg_iov = &message->payload,
			    .msg_iovlen = 1,
			    .msg_control = message->control,
			    .msg_controllen = CMSG_LEN(sizeof(int)) },
		.payload = { &message->tag, sizeof(message->tag) },
	};
}

bool shm_send_descriptor(uint64_t listener_id, int fd, uint64_t tag)
{
	struct sockaddr_un address;
	const socklen_t length = shm_socket_make_address(&address, listener_id);
	struct descriptor_message message;
	struct cmsghdr *control = (struct cmsghdr *)message.control;
	int connection;
	bool is_sent;

	descriptor_message_init(&message);
	message.tag = tag;
	*control = (struct cmsghdr){ .cmsg_len = CMSG_LEN(sizeof(fd)),
				     .cmsg_level = SOL_SOCKET,
				     .cmsg_type = SCM_RIGHTS };
	memcpy(CMSG_DATA(control), &fd, sizeof(fd));
	fork_block();
	connection = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	is_sent = connection >= 0 &&
		  connect(connection, (const struct sockaddr *)&address, length) == 0 &&
		  shm_is_peer_same_user(connection) &&
		  sendmsg(connection, &message.header, MSG_NOSIGNAL) > 0;
	if (connection >= 0)
		close(connection);
	fork_unblock();
	return is_sent;
}

static bool shm_receive_descriptor(int connection, shm_descriptor_fn *handler, void *arg)
{
	struct descriptor_message message;
	const struct cmsghdr *control;
	bool is_handled;
	int fd;

	descriptor_message_init(&message);
	/* A sender that has only connected is not awaited: after this, its sendmsg() fails. */
	shutdown(connection, SHUT_RD);
	if (!shm_is_peer_same_user(connection) ||
	    recvmsg(connection, &message.header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC) < 0)
		return true;
	control = CMSG_FIRSTHDR(&message.header);
	if (!control || control->cmsg_type != SCM_RIGHTS ||
	    control->cmsg_len != CMSG_LEN(sizeof(fd)))
		return !(message.header.msg_flags & MSG_CTRUNC);
	memcpy(&fd, CMSG_DATA(control), sizeof(fd));
	is_handled = handler(arg, fd, message.tag);
	close(fd);
	return is_handled;
}

bool shm_receive_descriptors(int listener_fd, shm_descriptor_fn *handler, void *arg)
{
	bool are_all_handled = true;

	fork_block();
	for (int count = 0; count <= SOMAXCONN; count++) {
		const int connection = accept4(listener_fd, nullptr, nullptr, SOCK_CLOEXEC);

		if (connection < 0) {
			are_all_handled &= errno == EAGAIN;
			break;
		}
		are_all_handled &= shm_receive_descriptor(connection, handler, arg);
		close(connection);
	}
	fork_unblock();
	return are_all_handled;
}
