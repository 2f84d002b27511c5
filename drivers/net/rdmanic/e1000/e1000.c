/* SPDX-License-Identifier: BSD-3-Clause */
/* Initialization and shutdown of Intel's gigabit NICs. The reset sequences follow e1000_reset_hw()
 * in Linux's e1000/e1000_hw.c and e1000_reset_hw_82571() in e1000e/82571.c. */
#include "e1000.h"

#include <rte_ether.h>

#include "clock.h"
#include "error.h"

constexpr uint64_t RCTL_ENABLE = BIT(1);
constexpr uint64_t RCTL_ALL_UNICAST = BIT(3);
constexpr uint64_t RCTL_ALL_MULTICAST = BIT(4);
constexpr uint64_t RCTL_LONG_FRAMES = BIT(5);
constexpr uint64_t RCTL_BROADCAST = BIT(15);
constexpr uint64_t RCTL_BUFFER_SIZE = BITS(17, 16);
constexpr uint64_t RCTL_LARGE_BUFFERS = BIT(25);
constexpr uint64_t RCTL_STRIP_FCS = BIT(26);
constexpr uint64_t TCTL_ENABLE = BIT(1);
constexpr uint64_t TCTL_PAD_SHORT_FRAMES = BIT(3);
constexpr uint64_t TCTL_COLLISION_RETRIES = BITS(11, 4);
constexpr uint64_t TCTL_COLLISION_DISTANCE = BITS(21, 12);
constexpr uint64_t TCTL_RETRY_LATE_COLLISIONS = BIT(24);
constexpr uint64_t TIPG_COPPER = 8 | 8 << 10 | 6 << 20;
constexpr uint64_t ADDRESS_VALID = BIT(31);
constexpr uint64_t IVAR_VALID = BIT(3);
constexpr uint64_t MRQC_RSS_ON_IP_ADDRESSES = BIT(0) | BIT(17) | BIT(20);

constexpr uint32_t REGISTER_TIMEOUT_MS = 500;
constexpr uint32_t DMA_STOP_DELAY_US = 10000;
constexpr uint32_t RESET_DELAY_US = 5000;
constexpr uint32_t PHY_CONFIG_DELAY_US = 25000;
constexpr uint32_t IO_ADDRESS_OFFSET = 0;
constexpr uint32_t IO_DATA_OFFSET = 4;
constexpr int RAR_COUNT = 15; /* a sixteenth belongs to the firmware */
constexpr int IVAR_ENTRY_BITS = 4;
constexpr int RETA_WORDS = 32;
constexpr int RSS_KEY_WORDS = 10;
constexpr int TX_FIFO_KIB_MIN = 16;
constexpr int RX_FIFO_STEP_KIB = 8;

/* These registers are cleared on read. */
static const struct {
	const char *name;
	uint32_t reg;
} statistics[E1000_STATISTIC_COUNT] = {
	{ "port_rx_crc_errors", 0x4000 },	 { "port_rx_alignment_errors", 0x4004 },
	{ "port_rx_phy_errors", 0x400c },	 { "port_rx_missed", 0x4010 },
	{ "port_tx_excess_collisions", 0x4018 }, { "port_tx_late_collisions", 0x4020 },
	{ "port_rx_ring_empty", 0x40a0 },	 { "port_rx_too_long", 0x40ac },
};

int e1000_poll_reg(const struct e1000_nic *hw, uint32_t reg, uint64_t mask, uint64_t value,
		   const char *operation)
{
	struct poll_timeout timeout = poll_timeout_start(REGISTER_TIMEOUT_MS);

	while ((e1000_read_reg(hw, reg) & mask) != value) {
		if (!poll_timeout_sleep(&timeout))
			return set_error(ETIMEDOUT, "%s: %s timed out after %u ms",
					 hw->nic.pci.address, operation, REGISTER_TIMEOUT_MS);
	}
	return 0;
}

static void e1000_disable_rx_tx(const struct e1000_nic *hw)
{
	e1000_write_reg(hw, REG_IMC, UINT32_MAX);
	e1000_write_reg(hw, REG_RCTL, 0);
	e1000_modify_reg(hw, REG_TCTL, TCTL_ENABLE, 0);
	e1000_flush_and_delay(hw, DMA_STOP_DELAY_US);
}

static int e1000_assert_reset(const struct e1000_nic *hw)
{
	uint32_t ctrl = e1000_read_reg(hw, REG_CTRL) | CTRL_RESET;
	int ret;

	if (!(hw->nic.model->quirks & QUIRK_RESET_BY_IO_PORT)) {
		e1000_write_reg(hw, REG_CTRL, ctrl);
		return 0;
	}
	ret = vfio_port_write(&hw->nic.vfio, IO_ADDRESS_OFFSET, REG_CTRL);
	return ret < 0 ? ret : vfio_port_write(&hw->nic.vfio, IO_DATA_OFFSET, ctrl);
}

static int e1000_reload_nvm(const struct e1000_nic *hw)
{
	const uint64_t *mask = hw->nic.tables.mask;
	bool has_flash = mask[EECD_FLASH] &&
			 (e1000_read_reg(hw, REG_EECD) & mask[EECD_FLASH]) == mask[EECD_FLASH];
	int ret;

	if (has_flash || (hw->nic.model->quirks & QUIRK_MANUAL_RELOAD)) {
		e1000_modify_reg(hw, REG_CTRL_EXT, 0, CTRL_EXT_RELOAD_NVM);
		e1000_flush_and_delay(hw, RESET_DELAY_US);
	}
	if (!mask[EECD_LOADED])
		return 0;
	ret = e1000_poll_reg(hw, REG_EECD, mask[EECD_LOADED], mask[EECD_LOADED], "loading the NVM");
	delay_us(PHY_CONFIG_DELAY_US);
	return ret;
}

static int e1000_reset_hw(const struct e1000_nic *hw)
{
	const uint64_t *mask = hw->nic.tables.mask;
	int ret;

	/* A reset during a transaction can hang PCI Express, so bus mastering is disabled first
	 * (e1000e_disable_pcie_master() in Linux's e1000e/mac.c). The reset proceeds even if that
	 * or the PHY lock times out. */
	e1000_modify_reg(hw, REG_CTRL, 0, mask[CTRL_MASTER_DISABLE]);
	e1000_poll_reg(hw, REG_STATUS, mask[STATUS_MASTER_ENABLED], 0, "disabling bus mastering");
	e1000_disable_rx_tx(hw);
	e1000_phy_lock(hw);
	ret = e1000_assert_reset(hw);
	delay_us(RESET_DELAY_US);
	e1000_phy_unlock(hw);
	if (ret == 0)
		ret = e1000_poll_reg(hw, REG_CTRL, CTRL_RESET, 0, "the reset");
	if (ret == 0)
		ret = e1000_reload_nvm(hw);
	if (ret < 0)
		return ret;
	e1000_write_reg(hw, REG_IMC, UINT32_MAX);
	e1000_read_reg(hw, REG_ICR);
	return 0;
}

/* Transmitting at line rate needs FIFO space for two frames. PBA takes effect at the next reset. */
static void e1000_set_packet_buffer_allocation(const struct e1000_nic *hw)
{
	uint32_t entry = hw->nic.port.mtu + FRAME_OVERHEAD + sizeof(struct descriptor);
	uint32_t tx_kib = RTE_ALIGN_CEIL(2 * entry, RX_FIFO_STEP_KIB << 10) >> 10;

	e1000_write_reg(hw, REG_PBA,
			hw->nic.generation->fifo_kib - RTE_MAX(tx_kib, (uint32_t)TX_FIFO_KIB_MIN));
}

static void e1000_init_mac(const struct e1000_nic *hw)
{
	const struct nic *nic = &hw->nic;
	const uint8_t *mac = nic->port.mac;

	if (!(nic->model->quirks & QUIRK_NO_FIXUPS)) {
		for (const struct reg_fixup *fixup = nic->generation->fixups;
		     fixup->clear | fixup->set; fixup++)
			e1000_modify_reg(hw, fixup->reg, fixup->clear, fixup->set);
	}
	e1000_modify_reg(hw, REG_CTRL_EXT, 0, nic->tables.mask[CTRL_EXT_DRIVER_LOADED]);
	e1000_modify_reg(hw, REG_CTRL,
			 CTRL_FORCE_SPEED_AND_DUPLEX | CTRL_FLOW_CONTROL | CTRL_STRIP_VLAN |
				 CTRL_PHY_RESET | nic->tables.mask[CTRL_MASTER_DISABLE],
			 CTRL_SET_LINK_UP);

	/* Flush each write: some bridges merge consecutive writes into a burst, which the NIC
	 * mishandles (e1000e_rar_set_generic() in Linux's e1000e/mac.c). */
	for (uint32_t word = 0; word < 2 * RAR_COUNT; word++) {
		uint64_t local_address[] = { mac[0] | mac[1] << 8 | mac[2] << 16 |
						     (uint32_t)mac[3] << 24,
					     mac[4] | mac[5] << 8 | ADDRESS_VALID };

		e1000_write_reg(hw, REG_RECEIVE_ADDRESSES + 4 * word,
				word < 2 ? local_address[word] : 0);
		e1000_flush_and_delay(hw, 0);
	}
	for (size_t i = 0; i < E1000_STATISTIC_COUNT; i++)
		e1000_read_reg(hw, statistics[i].reg);
}

static void e1000_init_ring(const struct e1000_nic *hw, struct ring *ring, uint32_t base)
{
	e1000_write_reg(hw, base + RING_BASE_HIGH, ring->memory.iova >> 32);
	e1000_write_reg(hw, base + RING_BASE_LOW, ring->memory.iova);
	e1000_write_reg(hw, base + RING_LENGTH, ring->size * sizeof(struct descriptor));
	e1000_write_reg(hw, base + RING_HEAD, 0);
	e1000_write_reg(hw, base + RING_TAIL, 0);
	ring->doorbell = hw->registers + base + RING_TAIL;
}

/* Queue N raises vector N, and is then masked until its lane arms it again. */
static void e1000_configure_msix(const struct e1000_nic *hw)
{
	const struct nic_tables *tables = &hw->nic.tables;
	uint64_t routes = 0;

	for (unsigned int queue = 0; queue < hw->nic.vfio.vector_count; queue++)
		routes |= (IVAR_VALID | queue) << (queue * IVAR_ENTRY_BITS);
	e1000_write_reg(hw, tables->reg[REG_IVAR], routes);
	e1000_write_reg(hw, tables->reg[REG_EIAC], tables->mask[ICR_RX_QUEUES]);
	e1000_write_reg(hw, tables->reg[REG_IAM], tables->mask[ICR_RX_QUEUES]);
}

static int e1000_configure_rss(struct nic *nic, uint16_t count)
{
	uint64_t entries = 0;

	for (unsigned int entry = 0; entry < 4; entry++)
		entries |= nic_field_prep(&nic->tables, RETA_QUEUE, entry % count) << (8 * entry);
	for (uint32_t word = 0; word < RETA_WORDS; word++)
		e1000_write_reg(to_e1000_nic(nic), nic->tables.reg[REG_RETA] + 4 * word, entries);
	return 0;
}

static void e1000_init_rss(struct e1000_nic *hw)
{
	uint64_t seed = 0; /* a fixed key maps a peer to the same queue in every run */

	for (uint32_t word = 0; word < RSS_KEY_WORDS; word++)
		e1000_write_reg(hw, hw->nic.tables.reg[REG_RSSRK] + 4 * word, random_next(&seed));
	e1000_configure_rss(&hw->nic, 1);
	e1000_write_reg(hw, hw->nic.tables.reg[REG_MRQC], MRQC_RSS_ON_IP_ADDRESSES);
}

static uint64_t e1000_make_rctl(const struct nic *nic)
{
	uint64_t rctl = RCTL_ENABLE | RCTL_BROADCAST | RCTL_ALL_MULTICAST | RCTL_STRIP_FCS;

	if (nic->port.mtu > NIC_DEFAULT_MTU)
		rctl |= RCTL_LONG_FRAMES;
	/* Large sizes count down: 1 is 16 KiB, 3 is 4 KiB. */
	if (nic->buffer_bytes > NIC_BUFFER_MIN)
		rctl |= RCTL_LARGE_BUFFERS |
			field_prep(RCTL_BUFFER_SIZE, 15 - mask_to_shift(nic->buffer_bytes));
	return rctl;
}

static void e1000_start_queues(struct e1000_nic *hw)
{
	struct nic *nic = &hw->nic;

	for (uint16_t i = 0; i < nic->port.queue_count; i++) {
		struct nic_queue *queue = &nic->queues[i];

		e1000_init_ring(hw, &queue->rx, REG_RX_RING + i * QUEUE_STRIDE);
		e1000_init_ring(hw, &queue->tx, REG_TX_RING + i * QUEUE_STRIDE);
		queue->e1000.shift_frame_ends = (nic->model->quirks & QUIRK_PCIX_FRAME_END) &&
						(e1000_read_reg(hw, REG_STATUS) & STATUS_PCIX);
	}
	if (nic->tables.reg[REG_IVAR])
		e1000_configure_msix(hw);
	if (nic->tables.reg[REG_MRQC])
		e1000_init_rss(hw);
	e1000_write_reg(hw, REG_TIPG, TIPG_COPPER);
	e1000_modify_reg(hw, REG_TCTL, TCTL_COLLISION_RETRIES | TCTL_COLLISION_DISTANCE,
			 TCTL_ENABLE | TCTL_PAD_SHORT_FRAMES | TCTL_RETRY_LATE_COLLISIONS |
				 field_prep(TCTL_COLLISION_RETRIES, 15) |
				 field_prep(TCTL_COLLISION_DISTANCE, 63));
	e1000_write_reg(hw, REG_RCTL, e1000_make_rctl(nic));
}

static int e1000_start(struct nic *nic, uint32_t mtu)
{
	struct nic_limits limits = { UINT32_MAX, NIC_QUEUES, .msix = nic->tables.reg[REG_IVAR] };
	struct e1000_nic *hw = to_e1000_nic(nic);
	int ret;

	ret = vfio_map_bar(&nic->vfio, 0, 0, REGISTERS_BYTES, &hw->registers);
	if (ret < 0)
		return ret;
	/* Each frame is sent from one buffer, which this erratum limits to 2015 bytes
	 * (e1000_tx_map() in Linux's e1000/e1000_main.c). */
	if (nic->model->quirks & QUIRK_PCIX_SHORT_BUFFER &&
	    e1000_read_reg(hw, REG_STATUS) & STATUS_PCIX)
		limits.mtu = 2015 - RTE_ETHER_HDR_LEN - RTE_VLAN_HLEN;
	ret = nic_alloc_rings(nic, mtu, limits);
	if (ret < 0)
		return ret;
	e1000_set_packet_buffer_allocation(hw);
	ret = e1000_reset_hw(hw);
	if (ret == 0)
		ret = e1000_nvm_read_mac(hw, nic->port.mac);
	if (ret < 0)
		return ret;
	e1000_init_mac(hw);
	/* Bus mastering is enabled only after the reset: a killed process may have left DMA running
	 * to the same IOVAs. */
	ret = e1000_phy_start(hw);
	if (ret == 0)
		ret = vfio_set_bus_master(&nic->vfio, true);
	if (ret < 0)
		return ret;
	e1000_start_queues(hw);
	return 0;
}

static void e1000_get_state(struct nic *nic, struct port_state *state)
{
	static const uint32_t speeds[] = { 10, 100, 1000, 1000 };
	uint32_t status = e1000_read_reg(to_e1000_nic(nic), REG_STATUS);

	/* A NIC that has left the bus reads as all ones. */
	state->up = (status & STATUS_LINK_UP) && status != UINT32_MAX;
	state->speed_mbps = state->up ? speeds[field_get(STATUS_SPEED, status)] : 0;
}

static int e1000_set_promiscuous(struct nic *nic, bool on)
{
	uint64_t rctl = e1000_make_rctl(nic) | (on ? RCTL_ALL_UNICAST : 0);

	/* QEMU's 8254x receives nothing for a second after each write. */
	if (e1000_read_reg(to_e1000_nic(nic), REG_RCTL) != rctl)
		e1000_write_reg(to_e1000_nic(nic), REG_RCTL, rctl);
	return 0;
}

static void e1000_get_statistics(struct nic *nic, port_number_fn *report, void *arg)
{
	struct e1000_nic *hw = to_e1000_nic(nic);

	for (size_t i = 0; i < E1000_STATISTIC_COUNT; i++) {
		hw->statistics[i] += e1000_read_reg(hw, statistics[i].reg);
		report(arg, statistics[i].name, hw->statistics[i]);
	}
}

static void e1000_stop(struct nic *nic)
{
	const struct e1000_nic *hw = to_e1000_nic(nic);

	if (!hw->registers)
		return;
	e1000_disable_rx_tx(hw);
	e1000_modify_reg(hw, REG_CTRL_EXT, nic->tables.mask[CTRL_EXT_DRIVER_LOADED], 0);
}

const struct nic_ops e1000_nic_ops = {
	.nic_bytes = sizeof(struct e1000_nic),
	.start = e1000_start,
	.configure_rss = e1000_configure_rss,
	.get_state = e1000_get_state,
	.set_promiscuous = e1000_set_promiscuous,
	.get_statistics = e1000_get_statistics,
	.stop = e1000_stop,
};
