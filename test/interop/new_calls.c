/* SPDX-License-Identifier: BSD-3-Clause */
/* Built with the headers of rdma-core 65. Checks the group of its new calls that argv[1] names. */
#include <arpa/inet.h>
#include <sched.h>
#include <string.h>
#include <unistd.h>

#include <rdma/rdma_cma.h>

#include "verbs_loopback.h"

constexpr uint32_t BUFFER_BYTES = 8192;
constexpr uint32_t MESSAGE_BYTES = 3000;

static void check_buffers(void)
{
	constexpr uint64_t iova = 0x70000000;
	const struct loopback loopback = loopback_create();
	struct ibv_parent_domain_init_attr domain_attr = {
		.pd = loopback.pd,
		.comp_mask = IBV_PARENT_DOMAIN_INIT_ATTR_ALLOW_CC_UNPROTECTED_ALLOC
	};
	struct ibv_dmah_init_attr handle_attr = { .comp_mask = IBV_DMAH_INIT_ATTR_MASK_CPU_ID };
	struct ibv_pd *domain = ibv_alloc_parent_domain(loopback.context, &domain_attr);
	struct ibv_dmah *handle = ibv_alloc_dmah(loopback.context, &handle_attr);
	struct ibv_mr_init_attr attr = { .length = MESSAGE_BYTES,
					 .access = ALL_ACCESS,
					 .comp_mask = IBV_REG_MR_MASK_ADDR | IBV_REG_MR_MASK_IOVA |
						      IBV_REG_MR_MASK_DMAH | IBV_REG_MR_MASK_BUF,
					 .iova = iova,
					 .dmah = handle };
	struct ibv_mr *source, *destination;
	char *bytes;

	CHECK(domain && handle);
	CHECK(bytes = ibv_alloc_buf(domain, BUFFER_BYTES, &attr.buf));
	CHECK((uintptr_t)bytes % getpagesize() == 0);
	CHECK(ibv_export_buf_dmabuf_fd(attr.buf) == -1 && errno == ENODATA);
	CHECK(!ibv_reg_buf_mr(loopback.pd, attr.buf, bytes, 1, 0) && errno == EINVAL);
	CHECK(!ibv_reg_buf_mr(domain, attr.buf, bytes + 1, BUFFER_BYTES, 0) && errno == EINVAL);
	CHECK(!ibv_reg_buf_mr(domain, attr.buf, bytes - 1, 2, 0) && errno == EINVAL);
	CHECK(source = ibv_reg_buf_mr(domain, attr.buf, bytes, MESSAGE_BYTES, 0));
	attr.addr = bytes + BUFFER_BYTES / 2;
	CHECK(destination = ibv_reg_mr_ex(domain, &attr));
	attr.comp_mask = IBV_REG_MR_MASK_IOVA;
	CHECK(!ibv_reg_mr_ex(domain, &attr) && errno == EINVAL);
	attr.comp_mask |= IBV_REG_MR_MASK_FD | IBV_REG_MR_MASK_FD_OFFSET;
	CHECK(!ibv_reg_mr_ex(domain, &attr) && errno == EOPNOTSUPP);

	memset(bytes, 0, BUFFER_BYTES);
	memset(bytes, 'x', MESSAGE_BYTES);
	loopback_connect(&loopback);
	loopback_post(&loopback, IBV_WR_RDMA_WRITE, IBV_SEND_SIGNALED,
		      (struct ibv_sge){ (uintptr_t)bytes, MESSAGE_BYTES, source->lkey },
		      (struct ibv_sge){ iova, 0, destination->rkey });
	CHECK(loopback_wait_for_completion(&loopback) == IBV_WC_SUCCESS);
	CHECK(memcmp(bytes, bytes + BUFFER_BYTES / 2, BUFFER_BYTES / 2) == 0);

	CHECK(ibv_dealloc_dmah(handle) == EBUSY);
	CHECK(!ibv_dereg_mr(source) && !ibv_dereg_mr(destination) && !ibv_dealloc_dmah(handle));
	ibv_free_buf(attr.buf);
}

static struct ibv_comp_cntr *attach_new_counter(const struct loopback *loopback,
						enum ibv_comp_cntr_type type, uint32_t ops)
{
	struct ibv_comp_cntr *counter = ibv_create_comp_cntr(
		loopback->context, &(struct ibv_comp_cntr_init_attr){ .type = type });

	CHECK(counter);
	errno = ibv_qp_attach_comp_cntr(loopback->qp, counter,
					&(struct ibv_qp_attach_comp_cntr_attr){ .op_mask = ops });
	return errno ? nullptr : counter;
}

static void wait_for_value(typeof(ibv_read_comp_cntr) *read_value, struct ibv_comp_cntr *counter,
			   uint64_t expected)
{
	uint64_t value;

	do {
		sched_yield();
		CHECK(!read_value(counter, &value));
	} while (value < expected);
	CHECK(value == expected);
}

static void check_counters(void)
{
	static char bytes[BUFFER_BYTES];
	const struct loopback loopback = loopback_create();
	struct ibv_mr *mr = ibv_reg_mr(loopback.pd, bytes, BUFFER_BYTES, ALL_ACCESS);
	struct ibv_sge source = { (uintptr_t)bytes, MESSAGE_BYTES, mr->lkey };
	struct ibv_sge destination = { source.addr + BUFFER_BYTES / 2, MESSAGE_BYTES, mr->rkey };
	struct ibv_recv_wr *rejected, receive = { .sg_list = &destination, .num_sge = 1 };
	struct ibv_comp_cntr *requests, *read_bytes, *receives, *remote_writes;
	struct ibv_comp_cntr_caps caps;

	CHECK(!ibv_query_comp_cntr_caps(loopback.context, &caps));
	CHECK(caps.max_counters && caps.max_value == UINT64_MAX);
	CHECK(!attach_new_counter(&loopback, IBV_COMP_CNTR_TYPE_WRS,
				  ~caps.supported_qp_attach_ops) &&
	      errno == EOPNOTSUPP);
	CHECK(requests = attach_new_counter(&loopback, IBV_COMP_CNTR_TYPE_WRS,
					    IBV_QP_ATTACH_COMP_CNTR_OP_SEND |
						    IBV_QP_ATTACH_COMP_CNTR_OP_RDMA_WRITE));
	CHECK(read_bytes = attach_new_counter(&loopback, IBV_COMP_CNTR_TYPE_BYTES,
					      IBV_QP_ATTACH_COMP_CNTR_OP_RDMA_READ));
	CHECK(receives = attach_new_counter(&loopback, IBV_COMP_CNTR_TYPE_WRS,
					    IBV_QP_ATTACH_COMP_CNTR_OP_RECV));
	CHECK(remote_writes = attach_new_counter(&loopback, IBV_COMP_CNTR_TYPE_WRS,
						 IBV_QP_ATTACH_COMP_CNTR_OP_REMOTE_RDMA_WRITE));
	CHECK(!attach_new_counter(&loopback, IBV_COMP_CNTR_TYPE_WRS,
				  IBV_QP_ATTACH_COMP_CNTR_OP_SEND) &&
	      errno == EBUSY);
	loopback_connect(&loopback);
	CHECK(!attach_new_counter(&loopback, IBV_COMP_CNTR_TYPE_WRS,
				  IBV_QP_ATTACH_COMP_CNTR_OP_SEND) &&
	      errno == EINVAL);

	/* The requests are unsignaled, and the program never polls. */
	memset(bytes, 'x', MESSAGE_BYTES);
	loopback_post(&loopback, IBV_WR_RDMA_WRITE, 0, source, destination);
	wait_for_value(ibv_read_comp_cntr, remote_writes, 1);
	CHECK(memcmp(bytes, bytes + BUFFER_BYTES / 2, MESSAGE_BYTES) == 0);
	CHECK(!ibv_post_recv(loopback.qp, &receive, &rejected));
	loopback_post(&loopback, IBV_WR_SEND, 0, source, destination);
	loopback_post(&loopback, IBV_WR_RDMA_READ, 0, source, destination);
	wait_for_value(ibv_read_comp_cntr, read_bytes, MESSAGE_BYTES);
	wait_for_value(ibv_read_comp_cntr, requests, 2);
	wait_for_value(ibv_read_comp_cntr, receives, 1);

	source.lkey ^= 1;
	CHECK(!ibv_set_err_comp_cntr(requests, 10) && !ibv_inc_err_comp_cntr(requests, 5));
	loopback_post(&loopback, IBV_WR_RDMA_WRITE, 0, source, destination);
	wait_for_value(ibv_read_err_comp_cntr, requests, 16);
	wait_for_value(ibv_read_comp_cntr, requests, 2);
	CHECK(!ibv_set_comp_cntr(requests, UINT64_MAX) && !ibv_inc_comp_cntr(requests, 8));
	wait_for_value(ibv_read_comp_cntr, requests, 7);

	CHECK(ibv_destroy_comp_cntr(requests) == EBUSY);
	CHECK(!ibv_destroy_qp(loopback.qp) && !ibv_destroy_comp_cntr(requests));
	CHECK(!ibv_close_device(loopback.context));
}

static void check_port_speed(void)
{
	const struct loopback loopback = loopback_create();
	uint64_t speed;

	CHECK(ibv_query_port_speed(loopback.context, 2, &speed) == EINVAL);
	CHECK(!ibv_query_port_speed(loopback.context, 1, &speed));
	printf("%s at %llu00 Mb/s\n", ibv_wr_opcode_str(IBV_WR_RDMA_READ),
	       (unsigned long long)speed);
}

static void check_cm_events(void)
{
	constexpr uint64_t argument = 0x0123456789abcdef;
	struct rdma_event_channel *channel = rdma_create_event_channel();
	const struct sockaddr_in *address;
	struct rdma_cm_id *id, *synchronous_id;
	struct rdma_cm_event *event;
	struct rdma_addrinfo *info;

	CHECK(channel && !rdma_create_id(channel, &id, nullptr, RDMA_PS_TCP));
	CHECK(rdma_query_addrinfo(id, &info) == -1 && errno == ENOENT);
	CHECK(rdma_resolve_addrinfo(id, nullptr, "1",
				    &(struct rdma_addrinfo){ .ai_flags = RAI_SA }) &&
	      errno == EOPNOTSUPP);
	CHECK(rdma_resolve_addrinfo(id, "no address", nullptr,
				    &(struct rdma_addrinfo){ .ai_flags = RAI_NUMERICHOST }) == -1);
	CHECK(!rdma_resolve_addrinfo(id, "127.0.0.1", "7471", nullptr));
	CHECK(rdma_resolve_addrinfo(id, "127.0.0.2", "7471", nullptr) == -1 && errno == EBUSY);
	CHECK(!rdma_get_cm_event(channel, &event) && event->id == id);
	CHECK(strcmp(rdma_event_str(event->event), "RDMA_CM_EVENT_ADDRINFO_RESOLVED") == 0);
	CHECK(event->event == RDMA_CM_EVENT_ADDRINFO_RESOLVED && !rdma_ack_cm_event(event));
	CHECK(!rdma_query_addrinfo(id, &info));
	address = (const struct sockaddr_in *)info->ai_dst_addr;
	CHECK(address->sin_addr.s_addr == htonl(INADDR_LOOPBACK) &&
	      address->sin_port == htons(7471));
	rdma_freeaddrinfo(info);

	CHECK(rdma_write_cm_event(id, RDMA_CM_EVENT_ESTABLISHED, 0, 0) == -1 && errno == EINVAL);
	CHECK(!rdma_write_cm_event(id, RDMA_CM_EVENT_USER, 3, argument));
	CHECK(!rdma_get_cm_event(channel, &event) && event->event == RDMA_CM_EVENT_USER);
	CHECK(event->status == 3 && event->param.arg == argument && !rdma_ack_cm_event(event));

	CHECK(!rdma_create_id(nullptr, &synchronous_id, nullptr, RDMA_PS_TCP));
	CHECK(!rdma_resolve_addrinfo(synchronous_id, "127.0.0.1", "7471", nullptr));
	CHECK(synchronous_id->event->event == RDMA_CM_EVENT_ADDRINFO_RESOLVED);
	CHECK(!rdma_destroy_id(synchronous_id) && !rdma_destroy_id(id));
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		void (*check)(void);
	} groups[] = { { "buffers", check_buffers },
		       { "counters", check_counters },
		       { "speed", check_port_speed },
		       { "cm", check_cm_events } };

	for (size_t i = 0; argc == 2 && i < sizeof(groups) / sizeof(groups[0]); i++) {
		if (strcmp(argv[1], groups[i].name) == 0) {
			groups[i].check();
			puts("passed");
			return 0;
		}
	}
	return 2;
}
