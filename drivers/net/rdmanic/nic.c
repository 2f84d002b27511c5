/* SPDX-License-Identifier: BSD-3-Clause */
/* The pci= port: probe, and the operations common to all NICs. */
#include "nic.h"

#include <stdio.h>
#include <stdlib.h>

#include "error.h"
#include "fork.h"

/* Deep enough for a peer's send window, and within the usual memlock limit of 8 MiB. */
constexpr int RX_BUFFERS_BYTES = 4 << 20;
constexpr int TX_BUFFERS_BYTES = 2 << 20;
constexpr uint32_t CARRIER_TIMEOUT_MS =
	5000; /* gigabit auto-negotiation takes about three seconds */

void nic_set_generation(struct nic *nic, const struct nic_generation *generation)
{
	nic->generation = generation;
	nic_tables_fill(&nic->tables, generation);
	snprintf(nic->port.generation, sizeof(nic->port.generation), "%s", generation->name);
}

static struct ring nic_make_ring(const struct nic *nic, unsigned int number, uint32_t buffers_bytes)
{
	return (struct ring){
		.memory = dma_slice(nic->ring_memory, (size_t)number * RING_BYTES, RING_BYTES),
		.number = number,
		.size = RTE_MIN(buffers_bytes / nic->buffer_bytes, (uint32_t)RING_SIZE_MAX),
		.buffer_shift = mask_to_shift(nic->buffer_bytes),
	};
}

int nic_alloc_rings(struct nic *nic, uint32_t mtu, struct nic_limits limits)
{
	uint32_t max_mtu = RTE_MIN(nic->generation->max_frame - FRAME_OVERHEAD, limits.mtu);
	uint16_t queues = RTE_MIN(nic->generation->max_queues, limits.queues);
	int ret;

	if (mtu > max_mtu)
		return set_error(ERANGE, "mtu=%u exceeds the maximum %u of %s (%s)", mtu, max_mtu,
				 nic->pci.address, nic->model->name);
	nic->port.max_mtu = max_mtu;
	nic->port.mtu = mtu ? mtu : RTE_MIN(max_mtu, (uint32_t)NIC_DEFAULT_MTU);

	/* A power of two also keeps each buffer from crossing a 64 KiB boundary, an erratum of the
	 * 82545 (e1000_check_64k_bound() in Linux's e1000/e1000_main.c). */
	nic->buffer_bytes = NIC_BUFFER_MIN;
	while (nic->buffer_bytes < nic->port.mtu + FRAME_OVERHEAD + NIC_BUFFER_SLACK)
		nic->buffer_bytes *= 2;

	ret = vfio_enable_interrupts(&nic->vfio, limits.msix, queues);
	if (ret < 0)
		return ret;
	if (nic->vfio.vector_count)
		queues = (uint16_t)nic->vfio.vector_count;
	ret = vfio_dma_alloc(&nic->vfio, (size_t)(2 * queues + 1) * RING_BYTES, &nic->ring_memory);
	if (ret < 0)
		return ret;
	nic->port.queue_count = queues;
	for (uint16_t i = 0; i < queues; i++) {
		nic->queues[i] = (struct nic_queue){
			.port = { .ops = &nic->generation->ring->ops,
				  .fd = nic->vfio.vector_count ? nic->vfio.vectors[i] : -1,
				  .route_epoch = 1 },
			.nic = nic,
			.index = i,
			.rx = nic_make_ring(nic, 2 * i, RX_BUFFERS_BYTES),
			.tx = nic_make_ring(nic, 2 * i + 1, TX_BUFFERS_BYTES),
		};
	}
	if (queues > 2)
		nic_queue_enable_drain(nic);
	return 0;
}

static void nic_get_state(struct port *port, struct port_state *state)
{
	to_nic(port)->model->ops->get_state(to_nic(port), state);
}

static int nic_set_promiscuous(struct port *port, bool on)
{
	return to_nic(port)->model->ops->set_promiscuous(to_nic(port), on);
}

#define QUEUE_STATISTIC_NAME(id, name) #name,

static void nic_get_statistics(struct port *port, port_number_fn *report, void *arg)
{
	static const char *const names[] = { QUEUE_STATISTICS(QUEUE_STATISTIC_NAME) };
	struct nic *nic = to_nic(port);

	for (int statistic = 0; statistic < QUEUE_STATISTIC_COUNT; statistic++) {
		uint64_t total = 0;

		for (uint16_t i = 0; i < port->queue_count; i++)
			total += load_relaxed(&nic->queues[i].statistics[statistic]);
		report(arg, names[statistic], total);
	}
	if (nic->model->ops->get_statistics)
		nic->model->ops->get_statistics(nic, report, arg);
}

static void nic_dump_tables(const struct port *port, port_text_fn *report, void *arg)
{
	const struct nic *nic = container_of(port, const struct nic, port);
	char text[96];

	report(arg, "model", nic->model->name);
	snprintf(text, sizeof(text), "%u, each with %u receive and %u transmit buffers of %u bytes",
		 port->queue_count, nic->queues[0].rx.size, nic->queues[0].tx.size,
		 nic->buffer_bytes);
	report(arg, "queues", text);
	nic_tables_report(&nic->tables, report, arg);
}

static void nic_close(struct port *port)
{
	struct nic *nic = to_nic(port);

	if (vfio_is_owner_process(&nic->vfio))
		nic->model->ops->stop(nic);
	vfio_close(&nic->vfio);
	free(nic);
}

static const struct port_ops nic_port_ops = {
	.queue_open = nic_queue_open,
	.get_state = nic_get_state,
	.set_promiscuous = nic_set_promiscuous,
	.get_statistics = nic_get_statistics,
	.dump_tables = nic_dump_tables,
	.close = nic_close,
};

/* So that a program's first connection does not spend its retries on auto-negotiation. */
static void nic_wait_for_carrier(struct nic *nic)
{
	struct poll_timeout timeout = poll_timeout_start(CARRIER_TIMEOUT_MS);
	struct port_state state;

	do
		nic_get_state(&nic->port, &state);
	while (!state.up && poll_timeout_sleep(&timeout));
}

static int nic_open(const struct spec *spec, uint32_t mtu, struct port **port)
{
	const struct nic_model *model;
	struct pci_device pci;
	struct nic *nic;
	int ret;

	fork_block(); /* it opens files in sysfs */
	ret = pci_lookup_device(spec->target, &pci);
	fork_unblock();
	if (ret < 0)
		return ret;
	model = nic_model_find(pci.vendor, pci.id);
	if (!model)
		return set_error(
			ENOTSUP, "%s has the unsupported PCI id %04x:%04x; %s", pci.address,
			pci.vendor, pci.id,
			pci.ethernet
				? "reach it through its DPDK driver with port=, or "
				  "through the kernel with udp="
				: "it is not an Ethernet NIC; to list those, run: rdmanic dev");
	nic = aligned_alloc(RTE_CACHE_LINE_SIZE, model->ops->nic_bytes);
	if (!nic)
		return set_error_no_memory("a NIC");
	memset(nic, 0, model->ops->nic_bytes);
	nic->port.ops = &nic_port_ops;
	nic->port.kind = PORT_ETHERNET;
	snprintf(nic->port.name, sizeof(nic->port.name), "pci=%s", pci.address);
	nic->model = model;
	nic->pci = pci;
	if (model->generation)
		nic_set_generation(nic, model->generation);
	ret = vfio_open(&nic->vfio, &nic->pci);
	if (ret == 0)
		ret = model->ops->start(nic, mtu);
	if (ret == 0)
		ret = nic_queue_alloc_buffers(&nic->queues[0]);
	if (ret < 0) {
		nic_close(&nic->port);
		return ret;
	}
	nic_wait_for_carrier(nic);
	*port = &nic->port;
	return 0;
}

struct list_context {
	port_text_fn *report;
	void *arg;
};

static void nic_report_device(void *arg, const struct pci_device *device)
{
	const struct nic_model *model = nic_model_find(device->vendor, device->id);
	const struct list_context *context = arg;
	char spec[PORT_NAME_BYTES], text[3 * PCI_NAME_BYTES];

	if (!model)
		return;
	snprintf(spec, sizeof(spec), "pci=%s", device->address);
	snprintf(text, sizeof(text), "%s, bound to %s%s", model->name,
		 device->driver[0] ? device->driver : "no driver",
		 device->group[0] ? "" : ", no IOMMU");
	context->report(context->arg, spec, text);
}

static void nic_list_devices(port_text_fn *report, void *arg)
{
	pci_for_each(PCI_DEVICES_DIRECTORY, nic_report_device,
		     &(struct list_context){ report, arg });
}

static struct port_driver pci_driver = {
	.kind = "pci",
	.usage = "pci=0000:00:03.0,ip=ADDR/LEN",
	.ethernet = true,
	.open = nic_open,
	.list = nic_list_devices,
};

PORT_REGISTER_DRIVER(pci_driver)
