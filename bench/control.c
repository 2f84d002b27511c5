/* SPDX-License-Identifier: BSD-3-Clause */
/* Times the control path for COUNT regions and QPs, on two lanes that one thread polls. */
#include <err.h>
#include <stdio.h>
#include <unistd.h>

#include <rdmanic.h>

#include "clock.h"
#include "error.h"
#include "text.h"

constexpr uint64_t CONNECTS_IN_FLIGHT = 64;
constexpr size_t REGION_BYTES = 4096;

/* Even indexes are on the connecting lane, and odd ones on the listening lane. */
struct object {
	struct rdmanic_mr *mr;
	struct rdmanic_qp *qp;
	struct rdmanic_conn *conn;
};

static struct rdmanic_lane *lanes[2];
static struct rdmanic_dev *dev;
static struct rdmanic_pd *pd;
static struct object *objects;
static uint64_t object_count;

static void check_result(int ret)
{
	if (ret < 0)
		errx(1, "%s", rdmanic_error());
}

static double get_resident_bytes(void)
{
	FILE *statm = fopen("/proc/self/statm", "re");
	char line[128];
	char *resident;

	if (!statm || !fgets(line, sizeof(line), statm))
		err(1, "/proc/self/statm");
	fclose(statm);
	strtod(line, &resident);
	return strtod(resident, nullptr) * getpagesize();
}

static void register_regions(void)
{
	static char memory[REGION_BYTES];

	for (uint64_t i = 0; i < object_count; i++)
		check_result(rdmanic_mr_reg(pd, memory, sizeof(memory), RDMANIC_ACCESS_LOCAL_WRITE,
					    &objects[i].mr));
}

static void deregister_regions(void)
{
	for (uint64_t i = 0; i < object_count; i++)
		check_result(rdmanic_mr_dereg(objects[i].mr));
}

static void create_qps(void)
{
	struct rdmanic_qp_config config = { .pd = pd, .send_depth = 1, .recv_depth = 1 };

	for (unsigned int side = 0; side < 2; side++) {
		check_result(rdmanic_cq_create(lanes[side], 1, nullptr, &config.send_cq));
		config.recv_cq = config.send_cq;
		for (uint64_t i = side; i < object_count; i += 2)
			check_result(rdmanic_qp_create(lanes[side], &config, &objects[i].qp));
	}
}

/* Returns the number of ESTABLISHED events. */
static uint64_t handle_events(struct rdmanic_lane *lane, struct object **acceptor)
{
	struct rdmanic_event event;
	uint64_t established = 0;

	rdmanic_lane_poll(lane);
	while (rdmanic_event_burst(lane, &event, 1)) {
		if (event.type == RDMANIC_EVENT_ESTABLISHED) {
			established++;
		} else if (event.type == RDMANIC_EVENT_CONNECT_REQUEST) {
			(*acceptor)->conn = event.conn;
			check_result(rdmanic_accept(event.conn, (*acceptor)->qp, nullptr));
			*acceptor += 2;
		} else {
			errx(1, "rdmanic_connect: unexpected event %s",
			     rdmanic_event_name(event.type));
		}
	}
	return established;
}

static void connect_qps(void)
{
	struct object *acceptor = &objects[1];
	struct rdmanic_conn *listener;
	struct rdmanic_conn_info info;
	struct sockaddr *address = (struct sockaddr *)&info.local;

	check_result(rdmanic_dev_source(dev, nullptr, &info.local));
	check_result(rdmanic_conn_create(lanes[1], RDMANIC_PS_TCP, nullptr, &listener));
	check_result(rdmanic_bind(listener, address, 0));
	check_result(rdmanic_listen(listener, 0));
	rdmanic_conn_info(listener, &info);
	for (uint64_t started = 0, established = 0; established < object_count;) {
		for (; started < object_count && (started - established) / 2 < CONNECTS_IN_FLIGHT;
		     started += 2) {
			struct object *object = &objects[started];

			check_result(rdmanic_conn_create(lanes[0], RDMANIC_PS_TCP, nullptr,
							 &object->conn));
			check_result(rdmanic_connect(object->conn, object->qp, address, nullptr));
		}
		established += handle_events(lanes[0], &acceptor);
		established += handle_events(lanes[1], &acceptor);
	}
}

static void destroy_qps(void)
{
	for (uint64_t i = 0; i < object_count; i++) {
		rdmanic_conn_destroy(objects[i].conn);
		check_result(rdmanic_qp_destroy(objects[i].qp));
		rdmanic_lane_poll(lanes[i % 2]);
	}
}

static void time_step(const char *name, void (*step)(void), uint64_t item_count)
{
	uint64_t start_ns = clock_get_ns();

	step();
	printf(", \"%s\": %g", name,
	       (double)item_count * NS_PER_S / (double)(clock_get_ns() - start_ns));
}

int main(int argc, char **argv)
{
	uint64_t start_ns = clock_get_ns();
	double before;

	if (argc != 3 || text_parse_number("COUNT", argv[2], 2, BIT(20), &object_count) < 0 ||
	    object_count % 2)
		errx(2, "usage: control SPEC COUNT, which is even");
	check_result(rdmanic_dev_open(argv[1], &dev));
	check_result(rdmanic_lane_open(dev, &lanes[0]));
	check_result(rdmanic_lane_open(dev, &lanes[1]));
	printf("{\"open\": %g", (double)(clock_get_ns() - start_ns) / NS_PER_S);
	printf(", \"resident\": %g", get_resident_bytes());
	check_result(rdmanic_pd_alloc(dev, &pd));
	objects = calloc(object_count, sizeof(*objects));
	if (!objects)
		errx(1, "out of memory");

	/* The regions stay registered, so that the QPs cannot reuse their heap memory. */
	time_step("register", register_regions, object_count);
	before = get_resident_bytes();
	time_step("create", create_qps, object_count);
	printf(", \"bytes_per_new_qp\": %g",
	       (get_resident_bytes() - before) / (double)object_count);
	time_step("connect", connect_qps, object_count / 2);
	printf(", \"bytes_per_qp\": %g", (get_resident_bytes() - before) / (double)object_count);
	time_step("destroy", destroy_qps, object_count);
	time_step("deregister", deregister_regions, object_count);
	puts("}");
	rdmanic_dev_close(dev);
	free(objects);
	return 0;
}
