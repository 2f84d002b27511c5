/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A verbs program that runs EAL itself and calls rte_eal_cleanup() with its device open, as SPDK's
 * programs do. Each lcore of the client sends one message on its own connection.
 *
 * Usage: eal-host EAL_ARGUMENTS -- server|client ADDRESS
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <rdma/rdma_verbs.h>
#include <rte_eal.h>
#include <rte_launch.h>
#include <rte_lcore.h>
#include <rte_malloc.h>

#define REQUIRE(condition)                                                                         \
	do {                                                                                       \
		if (!(condition)) {                                                                \
			fprintf(stderr, "line %d: %s: %m\n", __LINE__, #condition);                \
			_exit(EXIT_FAILURE);                                                       \
		}                                                                                  \
	} while (0)

constexpr size_t MESSAGE_BYTES = 8192;
constexpr uint8_t MESSAGE_FILL = 0x5a;

static struct rdma_cm_id *connections[RTE_MAX_LCORE];
static bool is_server;

static struct rdma_cm_id *create_endpoint(const char *address)
{
	const struct rdma_addrinfo hints = { .ai_flags = is_server ? RAI_PASSIVE : 0 };
	struct ibv_qp_init_attr attr = { .cap = { 2, 2, 1, 1 },
					 .qp_type = IBV_QPT_RC,
					 .sq_sig_all = 1 };
	struct rdma_addrinfo *info;
	struct rdma_cm_id *id;

	REQUIRE(rdma_getaddrinfo(address, "4420", &hints, &info) == 0);
	REQUIRE(rdma_create_ep(&id, info, nullptr, &attr) == 0);
	rdma_freeaddrinfo(info);
	return id;
}

/* The buffer is in EAL's memory, which rte_eal_cleanup() unmaps. */
static struct ibv_mr *register_buffer(struct rdma_cm_id *id, uint8_t fill)
{
	void *buffer = rte_malloc(nullptr, MESSAGE_BYTES, 0);
	struct ibv_mr *mr;

	REQUIRE(buffer);
	mr = rdma_reg_msgs(id, memset(buffer, fill, MESSAGE_BYTES), MESSAGE_BYTES);
	REQUIRE(mr);
	return mr;
}

static int send_message(void *address)
{
	struct rdma_cm_id *id = create_endpoint(address);
	struct ibv_mr *mr = register_buffer(id, MESSAGE_FILL);
	struct ibv_wc wc;

	connections[rte_lcore_id()] = id;
	REQUIRE(rdma_connect(id, nullptr) == 0);
	REQUIRE(rdma_post_send(id, nullptr, mr->addr, MESSAGE_BYTES, mr, 0) == 0);
	REQUIRE(rdma_get_send_comp(id, &wc) == 1 && wc.status == IBV_WC_SUCCESS);
	return 0;
}

static void run_client(char *address)
{
	struct ibv_port_attr port;
	unsigned int lcore;
	struct ibv_wc wc;

	rte_eal_mp_remote_launch(send_message, address, CALL_MAIN);
	rte_eal_mp_wait_lcore();
	REQUIRE(rte_eal_cleanup() == 0);
	REQUIRE(rte_eal_cleanup() < 0); /* DPDK's own function fails at its second call */
	for (lcore = 0; lcore < RTE_MAX_LCORE && connections[lcore]; lcore++) {
		struct rdma_cm_id *id = connections[lcore];

		do {
			REQUIRE(ibv_poll_cq(id->send_cq, 1, &wc) == 0);
			REQUIRE(ibv_query_port(id->verbs, id->port_num, &port) == 0);
			usleep(1000);
		} while (port.state != IBV_PORT_DOWN);
		rdma_destroy_ep(id);
	}
	printf("sent %u messages\n", lcore);
}

static void run_server(const char *address)
{
	struct rdma_cm_id *listener = create_endpoint(address);
	struct rdma_cm_event *event;
	struct ibv_wc wc;

	REQUIRE(rdma_listen(listener, 0) == 0);
	puts("listening");
	fflush(stdout);
	for (unsigned int i = 0; i < rte_lcore_count(); i++) {
		struct ibv_mr *mr;

		REQUIRE(rdma_get_request(listener, &connections[i]) == 0);
		mr = register_buffer(connections[i], 0);
		REQUIRE(rdma_post_recv(connections[i], nullptr, mr->addr, MESSAGE_BYTES, mr) == 0);
		REQUIRE(rdma_accept(connections[i], nullptr) == 0);
		REQUIRE(rdma_get_recv_comp(connections[i], &wc) == 1);
		REQUIRE(wc.status == IBV_WC_SUCCESS && wc.byte_len == MESSAGE_BYTES);
		REQUIRE(((uint8_t *)mr->addr)[MESSAGE_BYTES - 1] == MESSAGE_FILL);
	}
	for (unsigned int i = 0; i < rte_lcore_count(); i++) {
		REQUIRE(rdma_get_cm_event(connections[i]->channel, &event) == 0);
		REQUIRE(event->event == RDMA_CM_EVENT_DISCONNECTED);
		rdma_ack_cm_event(event);
	}
}

/* The sleep spans several polls of the progress thread. */
[[gnu::destructor]] static void clean_up_server(void)
{
	if (!is_server)
		return;
	REQUIRE(rte_eal_cleanup() == 0);
	usleep(20'000);
}

int main(int argc, char **argv)
{
	const int eal_arg_count = rte_eal_init(argc, argv);

	REQUIRE(eal_arg_count >= 0 && argc == eal_arg_count + 3);
	is_server = strcmp(argv[argc - 2], "server") == 0;
	if (is_server)
		run_server(argv[argc - 1]);
	else
		run_client(argv[argc - 1]);
	return 0;
}
