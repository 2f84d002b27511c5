/* SPDX-License-Identifier: BSD-3-Clause */
/* Messages on an RDM endpoint of libfabric's tcp provider, which completes them in order. */
#include <err.h>
#include <string.h>

#include <rdma/fi_cm.h>
#include <rdma/fi_endpoint.h>

#include "compiler.h"
#include "transport.h"

static const struct transport_config *config;
static struct fid_av *address_vector;
static struct fid_cq *cq;
static struct fid_ep *endpoint;
static fi_addr_t peer;

const struct option_spec transport_options[1];
const size_t transport_option_count = 0;

static void exit_on_error(const char *function, ssize_t ret)
{
	if (unlikely(ret < 0))
		errx(1, "%s: %s", function, fi_strerror((int)-ret));
}

static struct fi_info *fabric_get_info(void)
{
	struct fi_info *hints = fi_allocinfo();
	struct fi_info *info;

	if (!hints)
		errx(1, "fi_allocinfo: out of memory");
	hints->caps = FI_MSG;
	hints->ep_attr->type = FI_EP_RDM;
	hints->fabric_attr->prov_name = strdup("tcp");
	hints->domain_attr->threading = FI_THREAD_DOMAIN;
	hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
	hints->domain_attr->control_progress = FI_PROGRESS_MANUAL;
	hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
	hints->tx_attr->size = config->send_depth;
	hints->rx_attr->size = config->recv_depth;
	exit_on_error("fi_getinfo",
		      fi_getinfo(FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION),
				 config->local_address, "0", FI_SOURCE, hints, &info));
	fi_freeinfo(hints);
	return info;
}

void transport_open(const struct transport_config *transport_config)
{
	struct fi_cq_attr cq_attr = { .size = 2 * (size_t)MAX_DEPTH, .format = FI_CQ_FORMAT_MSG };
	struct fi_av_attr av_attr = { .type = FI_AV_TABLE };
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fi_info *info;

	config = transport_config;
	info = fabric_get_info();
	exit_on_error("fi_fabric", fi_fabric(info->fabric_attr, &fabric, nullptr));
	exit_on_error("fi_domain", fi_domain(fabric, info, &domain, nullptr));
	exit_on_error("fi_av_open", fi_av_open(domain, &av_attr, &address_vector, nullptr));
	exit_on_error("fi_cq_open", fi_cq_open(domain, &cq_attr, &cq, nullptr));
	exit_on_error("fi_endpoint", fi_endpoint(domain, info, &endpoint, nullptr));
	exit_on_error("fi_ep_bind", fi_ep_bind(endpoint, &address_vector->fid, 0));
	exit_on_error("fi_ep_bind", fi_ep_bind(endpoint, &cq->fid, FI_TRANSMIT | FI_RECV));
	exit_on_error("fi_enable", fi_enable(endpoint));
	fi_freeinfo(info);
}

uint8_t *transport_create_buffer(size_t length)
{
	return driver_alloc_heap(length);
}

void transport_connect(void)
{
	uint8_t address[FI_NAME_MAX];
	size_t length = sizeof(address);

	exit_on_error("fi_getname", fi_getname(&endpoint->fid, address, &length));
	if (fi_av_insert(address_vector, driver_exchange_address(address, length), 1, &peer, 0,
			 nullptr) != 1)
		errx(1, "fi_av_insert rejected the peer's address");
}

/* FI_INJECT_COMPLETE lets a send complete as soon as the socket has its data (fi_cq(3)). */
void transport_post_sends(uint8_t *const *messages, uint32_t count)
{
	for (uint32_t i = 0; i < count; i++) {
		const struct iovec vector = { messages[i], config->send_size };
		const struct fi_msg message = { .msg_iov = &vector, .iov_count = 1, .addr = peer };
		uint64_t flags = FI_COMPLETION | FI_INJECT_COMPLETE | (i + 1 < count ? FI_MORE : 0);
		ssize_t ret;

		while ((ret = fi_sendmsg(endpoint, &message, flags)) == -FI_EAGAIN)
			fi_cq_read(cq, nullptr, 0); /* only makes progress */
		exit_on_error("fi_sendmsg", ret);
	}
}

void transport_post_receives(uint8_t *const *messages, uint32_t count)
{
	for (uint32_t i = 0; i < count; i++)
		exit_on_error("fi_recv", fi_recv(endpoint, messages[i], config->recv_size, nullptr,
						 FI_ADDR_UNSPEC, nullptr));
}

/* The last message of each post has no FI_MORE. */
void transport_flush(void)
{
}

void transport_poll(struct completion_counts *counts)
{
	static struct fi_cq_msg_entry entries[MAX_DEPTH];
	ssize_t count = fi_cq_read(cq, entries, RTE_DIM(entries));

	if (count != -FI_EAGAIN)
		exit_on_error("fi_cq_read", count);
	for (ssize_t i = 0; i < count; i++)
		++*(entries[i].flags & FI_RECV ? &counts->received : &counts->sent);
}

void transport_close(void)
{
	fi_close(&endpoint->fid);
}
