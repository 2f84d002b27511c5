/* SPDX-License-Identifier: BSD-3-Clause */
/* Intel's gigabit NICs: the registers that all their generations share. */
#pragma once

#include <rte_io.h>

#include "nic.h"

constexpr uint32_t REG_CTRL = 0x0000;
constexpr uint32_t REG_STATUS = 0x0008;
constexpr uint32_t REG_EECD = 0x0010;
constexpr uint32_t REG_EERD = 0x0014;
constexpr uint32_t REG_CTRL_EXT = 0x0018;
constexpr uint32_t REG_MDIC = 0x0020;
constexpr uint32_t REG_ICR = 0x00c0;
constexpr uint32_t REG_IMS = 0x00d0;
constexpr uint32_t REG_IMC = 0x00d8;
constexpr uint32_t REG_RCTL = 0x0100;
constexpr uint32_t REG_TCTL = 0x0400;
constexpr uint32_t REG_TIPG = 0x0410;
constexpr uint32_t REG_PBA = 0x1000;
constexpr uint32_t REG_RX_RING = 0x2800;
constexpr uint32_t REG_TX_RING = 0x3800;
constexpr uint32_t REG_TXDCTL = 0x3828;
constexpr uint32_t REG_TARC = 0x3840;
constexpr uint32_t REG_RXCSUM = 0x5000;
constexpr uint32_t REG_RFCTL = 0x5008;
constexpr uint32_t REG_RECEIVE_ADDRESSES = 0x5400;
constexpr uint32_t REG_MANC = 0x5820;
constexpr uint32_t REG_GCR = 0x5b00;
constexpr uint32_t REG_GCR2 = 0x5b64;
constexpr int REGISTERS_BYTES = 0x20000;

/* From REG_RX_RING or REG_TX_RING. */
constexpr uint32_t RING_BASE_LOW = 0x00;
constexpr uint32_t RING_BASE_HIGH = 0x04;
constexpr uint32_t RING_LENGTH = 0x08;
constexpr uint32_t RING_HEAD = 0x10;
constexpr uint32_t RING_TAIL = 0x18;
constexpr uint32_t QUEUE_STRIDE = 0x100;

constexpr uint64_t CTRL_SET_LINK_UP = BIT(6);
constexpr uint64_t CTRL_FORCE_SPEED_AND_DUPLEX = BITS(12, 11);
constexpr uint64_t CTRL_RESET = BIT(26);
constexpr uint64_t CTRL_FLOW_CONTROL = BITS(28, 27);
constexpr uint64_t CTRL_STRIP_VLAN = BIT(30);
constexpr uint64_t CTRL_PHY_RESET = BIT(31);
constexpr uint64_t STATUS_LINK_UP = BIT(1);
constexpr uint64_t STATUS_SPEED = BITS(7, 6);
constexpr uint64_t STATUS_PCIX = BIT(13);
constexpr uint64_t EECD_FLASH_AUTO_UPDATE = BIT(20);
constexpr uint64_t CTRL_EXT_RELOAD_NVM = BIT(13);
constexpr uint64_t CTRL_EXT_MASK_ON_MSIX = BIT(24);
constexpr uint64_t CTRL_EXT_PBA_SUPPORT = BIT(31);
constexpr uint64_t CTRL_EXT_MASK_ON_READ = BIT(27);
constexpr uint64_t TXDCTL_WRITE_THRESHOLD = BITS(21, 16);
constexpr uint64_t TXDCTL_WRITE_EACH = BIT(24) | BIT(16);
constexpr uint64_t TARC_ENABLE = BIT(10);
constexpr uint64_t RXCSUM_REPORT_HASH = BIT(13);
constexpr uint64_t RFCTL_NO_ACK_INTERRUPT = BIT(12);
constexpr uint64_t RFCTL_EXTENDED_DESCRIPTORS = BIT(15);
constexpr uint64_t MANC_ANSWER_ARP = BIT(13);

/* Every generation sends with the legacy descriptor. */
constexpr uint64_t TXD_END_OF_FRAME = BIT(24);
constexpr uint64_t TXD_APPEND_FCS = BIT(25);
constexpr uint64_t TXD_REPORT = BIT(27);
constexpr uint64_t TXD_DONE = BIT(32);

constexpr int E1000_STATISTIC_COUNT = 8;

struct e1000_nic {
	struct nic nic;
	uint8_t *registers;
	uint64_t statistics[E1000_STATISTIC_COUNT];
};

static inline struct e1000_nic *to_e1000_nic(struct nic *nic)
{
	return (struct e1000_nic *)(void *)nic;
}

static inline uint32_t e1000_read_reg(const struct e1000_nic *hw, uint32_t reg)
{
	return rte_le_to_cpu_32(rte_read32(hw->registers + reg));
}

static inline void e1000_write_reg(const struct e1000_nic *hw, uint32_t reg, uint64_t value)
{
	rte_write32(rte_cpu_to_le_32((uint32_t)value), hw->registers + reg);
}

static inline void e1000_modify_reg(const struct e1000_nic *hw, uint32_t reg, uint64_t clear,
				    uint64_t set)
{
	e1000_write_reg(hw, reg, (e1000_read_reg(hw, reg) & ~clear) | set);
}

/* MMIO writes are posted. The read flushes them, so that the delay starts after they reach the NIC.
 */
static inline void e1000_flush_and_delay(const struct e1000_nic *hw, unsigned int us)
{
	e1000_read_reg(hw, REG_STATUS);
	delay_us(us);
}

/* Polls until the bits of `mask` equal `value`. On timeout, the error message names `operation`. */
int e1000_poll_reg(const struct e1000_nic *hw, uint32_t reg, uint64_t mask, uint64_t value,
		   const char *operation);

/* Checks the NVM's checksum, and reads the MAC address from it. */
[[nodiscard]] int e1000_nvm_read_mac(const struct e1000_nic *hw, uint8_t mac[6]);

/* The semaphore for the PHY, which firmware also accesses. Hold it during a reset too
 * (e1000_get_hw_semaphore_82573() in Linux's e1000e/82571.c). */
int e1000_phy_lock(const struct e1000_nic *hw);
void e1000_phy_unlock(const struct e1000_nic *hw);

/* Powers up the PHY and starts auto-negotiation of all speeds, unless the link is already up with
 * those settings. */
[[nodiscard]] int e1000_phy_start(const struct e1000_nic *hw);

extern const struct nic_ops e1000_nic_ops;
extern const struct ring_format e1000_ring_format;
