/* SPDX-License-Identifier: BSD-3-Clause */
/* The Marvell copper PHYs of Intel's gigabit NICs. The settings follow
 * e1000_copper_link_mgp_setup() in Linux's e1000/e1000_hw.c and e1000e_copper_link_setup_m88() in
 * e1000e/phy.c. */
#include <linux/mii.h>

#include "e1000.h"
#include "error.h"

constexpr uint64_t MDIC_DATA = BITS(15, 0);
constexpr uint64_t MDIC_REGISTER = BITS(20, 16);
constexpr uint64_t MDIC_PHY_ADDRESS_1 = BIT(21);
constexpr uint64_t MDIC_WRITE = BIT(26);
constexpr uint64_t MDIC_READ = BIT(27);
constexpr uint64_t MDIC_READY = BIT(28);
constexpr uint64_t MDIC_ERROR = BIT(30);

constexpr uint64_t CONTROL_KEEP_POLARITY = BIT(1);
constexpr uint64_t CONTROL_AUTO_CROSSOVER = BITS(6, 5);
constexpr uint64_t CONTROL_CARRIER_ON_TX = BIT(11);
constexpr uint64_t CONTROL_DOWNSHIFT = BIT(11); /* the same bit, in the 82574's PHY */
constexpr uint64_t EXTENDED_CLOCK_25MHZ = BITS(6, 4);
constexpr uint64_t EXTENDED_DOWNSHIFT = BITS(11, 8);
constexpr uint64_t EXTENDED_DOWNSHIFT_AT_ONCE = BIT(8);
constexpr uint64_t PHY_REVISION = BITS(3, 0);

constexpr uint32_t PHY_CONTROL = 16;
constexpr uint32_t PHY_EXTENDED_CONTROL = 20;
constexpr uint32_t PHY_PAGE = 22;
constexpr uint32_t PHY_BIAS_1 = 29;
constexpr uint32_t PHY_BIAS_2 = 30;
constexpr uint32_t LOCK_TIMEOUT_MS = 100;
constexpr uint32_t COMMIT_TIMEOUT_MS = 500;

/* Pause frames are not offered: one slow lane would stall the whole link. */
static const struct reg_fixup common_phy_fixups[] = {
	{ MII_ADVERTISE, ADVERTISE_PAUSE_CAP | ADVERTISE_PAUSE_ASYM, ADVERTISE_ALL },
	{ MII_CTRL1000, ADVERTISE_1000HALF, ADVERTISE_1000FULL },
	{ 0 },
};

static const struct reg_fixup m88_fixups[] = {
	{ PHY_CONTROL, CONTROL_KEEP_POLARITY, CONTROL_AUTO_CROSSOVER | CONTROL_CARRIER_ON_TX },
	{ 0 },
};

static const struct reg_fixup m88_early_revision_fixups[] = {
	{ PHY_EXTENDED_CONTROL, EXTENDED_DOWNSHIFT,
	  EXTENDED_CLOCK_25MHZ | EXTENDED_DOWNSHIFT_AT_ONCE },
	{ 0 },
};

static const struct reg_fixup bm_fixups[] = {
	{ PHY_CONTROL, CONTROL_KEEP_POLARITY, CONTROL_AUTO_CROSSOVER | CONTROL_DOWNSHIFT },
	{ PHY_BIAS_1, UINT16_MAX, 3 },
	{ PHY_BIAS_2, UINT16_MAX, 0 },
	{ 0 },
};

/* Once `status` is negative, accesses are skipped, so a sequence needs one check at its end. */
struct phy {
	const struct e1000_nic *hw;
	int status;
	bool changed;
};

static uint16_t e1000_phy_access_mdic(struct phy *phy, uint32_t reg, uint64_t command)
{
	uint32_t result;

	if (phy->status < 0)
		return 0;
	e1000_write_reg(phy->hw, REG_MDIC,
			MDIC_PHY_ADDRESS_1 | field_prep(MDIC_REGISTER, reg) | command);
	phy->status =
		e1000_poll_reg(phy->hw, REG_MDIC, MDIC_READY, MDIC_READY, "an access to the PHY");
	result = e1000_read_reg(phy->hw, REG_MDIC);
	if (phy->status == 0 && (result & MDIC_ERROR))
		phy->status = set_error(EIO, "%s: MDIC reports an error for PHY register %u",
					phy->hw->nic.pci.address, reg);
	return (uint16_t)field_get(MDIC_DATA, result);
}

static uint16_t e1000_phy_read(struct phy *phy, uint32_t reg)
{
	return e1000_phy_access_mdic(phy, reg, MDIC_READ);
}

static void e1000_phy_write(struct phy *phy, uint32_t reg, uint16_t value)
{
	e1000_phy_access_mdic(phy, reg, MDIC_WRITE | value);
}

static void e1000_phy_apply_fixups(struct phy *phy, const struct reg_fixup *fixup)
{
	for (; fixup->clear | fixup->set; fixup++) {
		uint16_t old_value = e1000_phy_read(phy, fixup->reg);
		uint16_t new_value = (uint16_t)((old_value & ~fixup->clear) | fixup->set);

		e1000_phy_write(phy, fixup->reg, new_value);
		phy->changed |= new_value != old_value;
	}
}

/* Marvell's settings take effect at a soft reset, which keeps them. */
static void e1000_phy_commit(struct phy *phy)
{
	struct poll_timeout timeout = poll_timeout_start(COMMIT_TIMEOUT_MS);

	e1000_phy_write(phy, MII_BMCR, BMCR_ANENABLE | BMCR_RESET);
	while (e1000_phy_read(phy, MII_BMCR) & BMCR_RESET) {
		if (!poll_timeout_sleep(&timeout))
			phy->status =
				set_error(ETIMEDOUT, "%s: the PHY reset timed out after %u ms",
					  phy->hw->nic.pci.address, COMMIT_TIMEOUT_MS);
	}
}

static void e1000_phy_init_bm(struct phy *phy)
{
	e1000_phy_write(phy, PHY_PAGE, 0);
	/* Intel commits with downshift off before it turns downshift on. */
	if (!(e1000_phy_read(phy, PHY_CONTROL) & CONTROL_DOWNSHIFT))
		e1000_phy_commit(phy);
	e1000_phy_apply_fixups(phy, bm_fixups);
}

static void e1000_phy_init_m88(struct phy *phy)
{
	e1000_phy_apply_fixups(phy, m88_fixups);
	if (field_get(PHY_REVISION, e1000_phy_read(phy, MII_PHYSID2)) < 4)
		e1000_phy_apply_fixups(phy, m88_early_revision_fixups);
}

static bool e1000_phy_is_negotiated(struct phy *phy)
{
	uint16_t modes = BMCR_ANENABLE | BMCR_PDOWN | BMCR_ISOLATE | BMCR_LOOPBACK;

	/* BMSR_LSTATUS is latched low after a link loss, so the first read clears it. */
	e1000_phy_read(phy, MII_BMSR);
	return (e1000_phy_read(phy, MII_BMSR) & BMSR_LSTATUS) &&
	       (e1000_phy_read(phy, MII_BMCR) & modes) == BMCR_ANENABLE;
}

static void e1000_phy_init(struct phy *phy)
{
	uint32_t id = (uint32_t)e1000_phy_read(phy, MII_PHYSID1) << 16;

	id |= e1000_phy_read(phy, MII_PHYSID2) & ~PHY_REVISION;
	if (id == 0x01410cb0)
		e1000_phy_init_bm(phy);
	else if (id == 0x01410c20 || id == 0x01410c30 || id == 0x01410c50)
		e1000_phy_init_m88(phy);
	else if (phy->status == 0)
		phy->status = set_error(ENOTSUP, "%s has the unsupported PHY 0x%08x",
					phy->hw->nic.pci.address, id);
	e1000_phy_apply_fixups(phy, common_phy_fixups);
	if (phy->changed || !e1000_phy_is_negotiated(phy)) {
		e1000_phy_commit(phy);
		e1000_phy_write(phy, MII_BMCR, BMCR_ANENABLE | BMCR_ANRESTART);
	}
}

int e1000_phy_lock(const struct e1000_nic *hw)
{
	uint64_t owned = hw->nic.tables.mask[EXTCNF_MDIO_OWNED];
	uint32_t reg = hw->nic.tables.reg[REG_EXTCNF_CTRL];
	struct poll_timeout timeout = poll_timeout_start(LOCK_TIMEOUT_MS);

	if (!owned)
		return 0;
	do {
		/* The ownership bit reads back as set only if the firmware does not hold the PHY.
		 */
		e1000_modify_reg(hw, reg, 0, owned);
		if (e1000_read_reg(hw, reg) & owned)
			return 0;
	} while (poll_timeout_sleep(&timeout));
	e1000_phy_unlock(hw);
	return set_error(EBUSY, "%s: the firmware did not release the PHY within %u ms",
			 hw->nic.pci.address, LOCK_TIMEOUT_MS);
}

void e1000_phy_unlock(const struct e1000_nic *hw)
{
	const struct nic_tables *tables = &hw->nic.tables;

	if (tables->mask[EXTCNF_MDIO_OWNED])
		e1000_modify_reg(hw, tables->reg[REG_EXTCNF_CTRL], tables->mask[EXTCNF_MDIO_OWNED],
				 0);
}

int e1000_phy_start(const struct e1000_nic *hw)
{
	const uint64_t in_use = hw->nic.tables.mask[MANC_PHY_IN_USE];
	struct phy phy = { .hw = hw };

	/* A management session runs over this port, and a reset would end it. */
	if (in_use && e1000_read_reg(hw, REG_MANC) & in_use)
		return 0;
	phy.status = e1000_phy_lock(hw);
	if (phy.status < 0)
		return phy.status;
	e1000_phy_init(&phy);
	e1000_phy_unlock(hw);
	return phy.status;
}
