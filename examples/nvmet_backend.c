/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * An NVMe target with a custom, asynchronous backend. The submit callback passes each request
 * through a pipe to an I/O thread, which may block. It serves until SIGINT or SIGTERM.
 * On a device other than `local`, set config.hosts or call rdmanic_nvmet_allow_any_host().
 *
 *	nvmet_backend [local=NAME] &
 *	rdmanic-perf --connect 127.0.0.1 --op nvme-write --overwrite --verify
 */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include <rdmanic_nvmet.h>

constexpr uint64_t DISK_BYTES = 16 << 20;

struct backend {
	int request_pipe[2];
	uint64_t bytes_read, bytes_written;
	uint8_t disk[DISK_BYTES];
};

static void exit_on_error(int ret)
{
	if (ret < 0)
		errx(1, "%s", rdmanic_nvmet_error());
}

/* Runs on a lane, so it must not block. If the pipe is full, EAGAIN lets the host retry. */
static int backend_submit_io(void *context, struct rdmanic_nvmet_io *io)
{
	const struct backend *backend = context;
	void *pointer = io;

	return write(backend->request_pipe[1], (void *)&pointer, sizeof(pointer)) < 0
		       ? -errno
		       : -EINPROGRESS;
}

static int backend_execute_io(struct backend *backend, const struct rdmanic_nvmet_io *io)
{
	uint8_t *pos = backend->disk + io->offset; /* the target has validated the range */

	switch (io->op) {
	case RDMANIC_NVMET_READ:
		for (uint32_t i = 0; i < io->iov_count; pos += io->iov[i++].iov_len)
			memcpy(io->iov[i].iov_base, pos, io->iov[i].iov_len);
		backend->bytes_read += io->length;
		return 0;
	case RDMANIC_NVMET_WRITE: /* persistent storage must also honor io->fua */
		for (uint32_t i = 0; i < io->iov_count; pos += io->iov[i++].iov_len)
			memcpy(pos, io->iov[i].iov_base, io->iov[i].iov_len);
		backend->bytes_written += io->length;
		return 0;
	case RDMANIC_NVMET_WRITE_ZEROES:
		memset(pos, 0, io->length);
		return 0;
	case RDMANIC_NVMET_FLUSH:      /* there is no write cache */
	case RDMANIC_NVMET_DEALLOCATE: /* only a hint */
		return 0;
	}
	return -EOPNOTSUPP;
}

static void *backend_run(void *context)
{
	struct backend *backend = context;
	void *io;

	while (read(backend->request_pipe[0], (void *)&io, sizeof(io)) > 0)
		rdmanic_nvmet_io_done(io, backend_execute_io(backend, io));
	return nullptr;
}

static void *lane_run(void *lane)
{
	exit_on_error(rdmanic_nvmet_lane_run(lane));
	rdmanic_nvmet_lane_close(lane); /* waits for the backend's outstanding requests */
	return nullptr;
}

static pthread_t start_thread(void *(*function)(void *), void *arg)
{
	pthread_t thread;
	int error = pthread_create(&thread, nullptr, function, arg);

	if (error)
		errx(1, "pthread_create: %s", strerror(error));
	return thread;
}

int main(int argc, char **argv)
{
	static struct backend backend;
	const struct rdmanic_nvmet_config config = { .port = RDMANIC_NVMET_PORT };
	struct rdmanic_nvmet_ns_attr ns = { .bytes = DISK_BYTES };
	pthread_t backend_thread, lane_thread;
	struct rdmanic_nvmet_lane *lane;
	struct rdmanic_nvmet *target;
	struct rdmanic_dev *dev;
	sigset_t stop_signals;
	int signal_number;

	/* rdmanic_nvmet_stop() is not async-signal-safe, so the main thread uses sigwait(). */
	sigemptyset(&stop_signals);
	sigaddset(&stop_signals, SIGINT);
	sigaddset(&stop_signals, SIGTERM);
	pthread_sigmask(SIG_BLOCK, &stop_signals, nullptr);
	if (pipe(backend.request_pipe) < 0 ||
	    fcntl(backend.request_pipe[1], F_SETFL, O_NONBLOCK) < 0)
		err(1, "cannot create the request pipe");
	if (rdmanic_dev_open(argc > 1 ? argv[1] : nullptr, &dev) < 0)
		errx(1, "%s", rdmanic_error());
	exit_on_error(rdmanic_nvmet_create(dev, &config, &target));
	/* With an explicit NSID, the target needs no state directory. */
	exit_on_error(rdmanic_nvmet_set_state_directory(target, nullptr));
	exit_on_error(rdmanic_nvmet_add_backend_ex(target, backend_submit_io, &backend, &ns, 1));
	exit_on_error(rdmanic_nvmet_lane_open(target, &lane));
	backend_thread = start_thread(backend_run, &backend);
	lane_thread = start_thread(lane_run, lane);
	warnx("serving %s on port %u", rdmanic_nvmet_nqn(target), rdmanic_nvmet_port(target));

	sigwait(&stop_signals, &signal_number);
	/* Stop the lanes before the backend, which must complete every request that they submit. */
	rdmanic_nvmet_stop(target);
	pthread_join(lane_thread, nullptr);
	close(backend.request_pipe[1]);
	pthread_join(backend_thread, nullptr);
	exit_on_error(rdmanic_nvmet_destroy(target));
	rdmanic_dev_close(dev);
	printf("wrote %" PRIu64 " bytes, read %" PRIu64 " bytes\n", backend.bytes_written,
	       backend.bytes_read);
	return 0;
}
