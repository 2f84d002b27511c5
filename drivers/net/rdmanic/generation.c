/* SPDX-License-Identifier: BSD-3-Clause */
#include "generation.h"

#include <inttypes.h>
#include <stdio.h>

#include "e1000.h"
#include "virtio.h"

static const struct reg_fixup fixups_8254x[] = {
	{ REG_TXDCTL, TXDCTL_WRITE_THRESHOLD, TXDCTL_WRITE_EACH },
	{ REG_MANC, MANC_ANSWER_ARP, 0 },
	{ 0 },
};

static const struct nic_generation generation_8254x = {
	.name = "8254x",
	.ring = &e1000_ring_format,
	.mask[RXD_DONE] = BIT(32),
	.mask[RXD_END_OF_FRAME] = BIT(33),
	.mask[RXD_LENGTH] = BITS(15, 0),
	.mask[RXD_FRAME_ERRORS] = BIT(47) | BIT(44) | BITS(42, 40),
	.mask[EERD_ADDRESS] = BITS(15, 8),
	.mask[EERD_DONE] = BIT(4),
	.mask[ICR_RX_QUEUES] = BIT(7),
	.fixups = fixups_8254x,
	.max_frame = 16128,
	.max_queues = 1,
	.fifo_kib = 64,
};

/* The unnamed bits are reserved. They follow e1000_initialize_hw_bits_82571() in Linux's
 * e1000e/82571.c. */
static const struct reg_fixup fixups_82574[] = {
	{ REG_TXDCTL, TXDCTL_WRITE_THRESHOLD, TXDCTL_WRITE_EACH | BIT(22) },
	{ REG_TXDCTL + QUEUE_STRIDE, TXDCTL_WRITE_THRESHOLD, TXDCTL_WRITE_EACH | BIT(22) },
	{ REG_TARC, BITS(30, 27), TARC_ENABLE | BIT(26) },
	{ REG_TARC + QUEUE_STRIDE, 0, TARC_ENABLE },
	{ REG_CTRL, BIT(29), 0 },
	{ REG_CTRL_EXT, BIT(23) | CTRL_EXT_MASK_ON_READ,
	  BIT(22) | CTRL_EXT_MASK_ON_MSIX | CTRL_EXT_PBA_SUPPORT },
	{ REG_GCR, 0, BIT(27) | BIT(22) },
	{ REG_GCR2, 0, BIT(0) },
	{ REG_EECD, EECD_FLASH_AUTO_UPDATE, 0 },
	{ REG_MANC, MANC_ANSWER_ARP, 0 },
	{ REG_RFCTL, 0, RFCTL_EXTENDED_DESCRIPTORS | RFCTL_NO_ACK_INTERRUPT },
	{ REG_RXCSUM, 0, RXCSUM_REPORT_HASH },
	{ 0 },
};

static const struct nic_generation generation_82574 = {
	.name = "82574",
	.ring = &e1000_ring_format,
	.mask[RXD_DONE] = BIT(0),
	.mask[RXD_END_OF_FRAME] = BIT(1),
	.mask[RXD_LENGTH] = BITS(47, 32),
	.mask[RXD_FRAME_ERRORS] = BIT(31) | BIT(28) | BITS(26, 24),
	.mask[EERD_ADDRESS] = BITS(15, 2),
	.mask[EERD_DONE] = BIT(1),
	.mask[EECD_LOADED] = BIT(9),
	.mask[EECD_FLASH] = BITS(16, 15),
	.mask[CTRL_MASTER_DISABLE] = BIT(2),
	.mask[STATUS_MASTER_ENABLED] = BIT(19),
	.mask[CTRL_EXT_DRIVER_LOADED] = BIT(28),
	.mask[MANC_PHY_IN_USE] = BIT(18),
	.mask[EXTCNF_MDIO_OWNED] = BIT(5),
	.mask[ICR_RX_QUEUES] = BITS(21, 20),
	.mask[RETA_QUEUE] = BIT(7),
	.reg[REG_EXTCNF_CTRL] = 0x0f00,
	.reg[REG_IVAR] = 0x00e4,
	.reg[REG_EIAC] = 0x00dc,
	.reg[REG_IAM] = 0x00e0,
	.reg[REG_MRQC] = 0x5818,
	.reg[REG_RETA] = 0x5c00,
	.reg[REG_RSSRK] = 0x5c80,
	.fixups = fixups_82574,
	.max_frame = 9234,
	.max_queues = 2,
	.fifo_kib = 40,
};

const struct nic_generation generation_virtio_split = {
	.name = "virtio-split",
	.ring = &virtio_split_format,
	.mask[VRING_LENGTH] = BITS(31, 0),
	.mask[VRING_CHAINED] = BIT(32),
	.mask[VRING_WRITABLE] = BIT(33),
	.mask[VRING_NEXT] = BITS(63, 48),
	.max_frame = NIC_BUFFER_MAX - NIC_BUFFER_SLACK,
	.max_queues = NIC_QUEUES,
};

const struct nic_generation generation_virtio_packed = {
	.name = "virtio-packed",
	.ring = &virtio_packed_format,
	.mask[VRING_LENGTH] = BITS(31, 0),
	.mask[VRING_ID] = BITS(47, 32),
	.mask[VRING_CHAINED] = BIT(48),
	.mask[VRING_WRITABLE] = BIT(49),
	.mask[VRING_AVAILABLE] = BIT(55),
	.mask[VRING_USED] = BIT(63),
	.max_frame = NIC_BUFFER_MAX - NIC_BUFFER_SLACK,
	.max_queues = NIC_QUEUES,
};

static const struct nic_model models[] = {
	{ 0x8086, 0x100c, "Intel 82544GC", &e1000_nic_ops, &generation_8254x,
	  QUIRK_RESET_BY_IO_PORT | QUIRK_MANUAL_RELOAD | QUIRK_MICROWIRE | QUIRK_PCIX_FRAME_END |
		  QUIRK_NO_FIXUPS | QUIRK_PCIX_SHORT_BUFFER },
	{ 0x8086, 0x100e, "Intel 82540EM", &e1000_nic_ops, &generation_8254x,
	  QUIRK_RESET_BY_IO_PORT },
	{ 0x8086, 0x100f, "Intel 82545EM", &e1000_nic_ops, &generation_8254x,
	  QUIRK_RESET_BY_IO_PORT | QUIRK_PCIX_SHORT_BUFFER },
	{ 0x8086, 0x10d3, "Intel 82574L", &e1000_nic_ops, &generation_82574, 0 },
	{ 0x1af4, 0x1000, "virtio-net", &virtio_nic_ops, nullptr, 0 },
	{ 0x1af4, 0x1041, "virtio-net", &virtio_nic_ops, nullptr, 0 },
};

const struct nic_model *nic_model_find(uint16_t vendor, uint16_t id)
{
	for (size_t i = 0; i < RTE_DIM(models); i++) {
		if (models[i].vendor == vendor && models[i].id == id)
			return &models[i];
	}
	return nullptr;
}

void nic_tables_fill(struct nic_tables *tables, const struct nic_generation *generation)
{
	memcpy(tables->mask, generation->mask, sizeof(tables->mask));
	memcpy(tables->reg, generation->reg, sizeof(tables->reg));
	for (int field = 0; field < NIC_FIELD_COUNT; field++)
		tables->shift[field] = (uint8_t)mask_to_shift(tables->mask[field]);
}

#define NIC_NAME(name) #name,

void nic_tables_report(const struct nic_tables *tables, port_text_fn *report, void *arg)
{
	static const char *const fields[] = { NIC_FIELDS(NIC_NAME) };
	static const char *const registers[] = { NIC_REGISTERS(NIC_NAME) };
	char text[64];

	for (int field = 0; field < NIC_FIELD_COUNT; field++) {
		snprintf(text, sizeof(text), "mask 0x%016" PRIx64 " shift %u", tables->mask[field],
			 tables->shift[field]);
		if (tables->mask[field])
			report(arg, fields[field], text);
	}
	for (int reg = 0; reg < NIC_REGISTER_COUNT; reg++) {
		snprintf(text, sizeof(text), "offset 0x%04" PRIx32, tables->reg[reg]);
		if (tables->reg[reg])
			report(arg, registers[reg], text);
	}
}
