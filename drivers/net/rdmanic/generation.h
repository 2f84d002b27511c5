/* SPDX-License-Identifier: BSD-3-Clause */
/* Per-generation mask and register tables. The driver reads these and never tests the NIC's id. */
#pragma once

#include "port.h"

/* Descriptor fields are bits of a descriptor's second 64-bit word. */
#define NIC_FIELDS(X)                                                                              \
	X(RXD_DONE)                                                                                \
	X(RXD_END_OF_FRAME)                                                                        \
	X(RXD_LENGTH)                                                                              \
	X(RXD_FRAME_ERRORS)                                                                        \
	X(EERD_ADDRESS)                                                                            \
	X(EERD_DONE)                                                                               \
	X(EECD_LOADED)                                                                             \
	X(EECD_FLASH)                                                                              \
	X(CTRL_MASTER_DISABLE)                                                                     \
	X(STATUS_MASTER_ENABLED)                                                                   \
	X(CTRL_EXT_DRIVER_LOADED)                                                                  \
	X(MANC_PHY_IN_USE)                                                                         \
	X(EXTCNF_MDIO_OWNED)                                                                       \
	X(ICR_RX_QUEUES)                                                                           \
	X(RETA_QUEUE)                                                                              \
	X(VRING_LENGTH)                                                                            \
	X(VRING_CHAINED)                                                                           \
	X(VRING_WRITABLE)                                                                          \
	X(VRING_NEXT)                                                                              \
	X(VRING_ID)                                                                                \
	X(VRING_AVAILABLE)                                                                         \
	X(VRING_USED)

#define NIC_REGISTERS(X)                                                                           \
	X(REG_EXTCNF_CTRL)                                                                         \
	X(REG_IVAR)                                                                                \
	X(REG_EIAC)                                                                                \
	X(REG_IAM)                                                                                 \
	X(REG_MRQC)                                                                                \
	X(REG_RETA)                                                                                \
	X(REG_RSSRK)

#define NIC_ENUMERATOR(name) name,
enum nic_field : uint8_t {
	NIC_FIELDS(NIC_ENUMERATOR) NIC_FIELD_COUNT
};

enum nic_register : uint8_t {
	NIC_REGISTERS(NIC_ENUMERATOR) NIC_REGISTER_COUNT
};

/* Bits to clear and set in a register after each reset. An all-zero entry ends a list. */
struct reg_fixup {
	uint32_t reg;
	uint32_t clear;
	uint32_t set;
};

struct nic_queue;

struct ring_format {
	struct port_queue_ops ops;
	/* Posts all receive buffers of a new queue to the NIC. */
	void (*refill_rx)(struct nic_queue *queue);
	/* Whether the NIC has consumed every transmit descriptor. */
	bool (*is_tx_complete)(struct nic_queue *queue);
};

struct nic_generation {
	const char *name;
	const struct ring_format *ring;
	uint64_t mask[NIC_FIELD_COUNT];	  /* 0 if the field is absent */
	uint32_t reg[NIC_REGISTER_COUNT]; /* 0 if the register is absent */
	const struct reg_fixup *fixups;
	uint32_t max_frame; /* with a VLAN tag and the FCS */
	uint16_t max_queues;
	uint16_t fifo_kib; /* packet memory, which receive and transmit share */
};

/* The tables that probe fills for a generation. Each shift is derived from its mask. */
struct nic_tables {
	uint64_t mask[NIC_FIELD_COUNT];
	uint8_t shift[NIC_FIELD_COUNT];
	uint32_t reg[NIC_REGISTER_COUNT];
};

static inline uint64_t nic_field_get(const struct nic_tables *tables, enum nic_field field,
				     uint64_t word)
{
	return (word & tables->mask[field]) >> tables->shift[field];
}

static inline uint64_t nic_field_prep(const struct nic_tables *tables, enum nic_field field,
				      uint64_t value)
{
	return (value << tables->shift[field]) & tables->mask[field];
}

void nic_tables_fill(struct nic_tables *tables, const struct nic_generation *generation);
void nic_tables_report(const struct nic_tables *tables, port_text_fn *report, void *arg);

/* Errata of one model, relative to its generation. */
enum quirk : uint8_t {
	QUIRK_RESET_BY_IO_PORT = 1 << 0, /* it cannot acknowledge the MMIO write that resets it */
	QUIRK_MANUAL_RELOAD = 1 << 1,	 /* a reset does not reload its settings from the NVM */
	QUIRK_MICROWIRE = 1 << 2,	 /* software clocks the NVM's pins */
	QUIRK_PCIX_FRAME_END =
		1 << 3,		  /* on PCI-X it hangs if a buffer ends in an even 32-bit word */
	QUIRK_NO_FIXUPS = 1 << 4, /* it lacks the registers of its generation's fixups */
	QUIRK_PCIX_SHORT_BUFFER =
		1 << 5, /* on PCI-X a frame's first buffer holds at most 2015 bytes */
};

struct nic_model {
	uint16_t vendor;
	uint16_t id;
	const char *name;
	const struct nic_ops *ops;
	const struct nic_generation *generation; /* null if negotiation decides */
	unsigned int quirks;
};

/* Null if the driver does not know the device. */
const struct nic_model *nic_model_find(uint16_t vendor, uint16_t id);

extern const struct nic_generation generation_virtio_split;
extern const struct nic_generation generation_virtio_packed;
