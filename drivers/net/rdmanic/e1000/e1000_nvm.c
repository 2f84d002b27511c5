/* SPDX-License-Identifier: BSD-3-Clause */
/* The EEPROM or flash of Intel's gigabit NICs. Compare e1000_read_eeprom() and
 * e1000_validate_eeprom_checksum() in Linux's e1000/e1000_hw.c. */
#include "e1000.h"
#include "error.h"

constexpr uint64_t EERD_START = BIT(0);
constexpr uint64_t EERD_DATA = BITS(31, 16);
constexpr uint64_t EECD_CLOCK = BIT(0);
constexpr uint64_t EECD_SELECT = BIT(1);
constexpr uint64_t EECD_TO_NVM = BIT(2);
constexpr uint64_t EECD_FROM_NVM = BIT(3);

constexpr int CHECKED_WORDS = 64;
constexpr int CHECKSUM = 0xbaba;
constexpr int MAC_WORDS = 3;
constexpr int MICROWIRE_READ = 6 << 6; /* three bits of opcode, then six of address */
constexpr int MICROWIRE_COMMAND_BITS = 9;
constexpr uint32_t MICROWIRE_EDGE_US = 50;

static void e1000_nvm_set_pins(const struct e1000_nic *hw, uint64_t pins)
{
	e1000_modify_reg(hw, REG_EECD, EECD_CLOCK | EECD_SELECT | EECD_TO_NVM, pins);
	e1000_flush_and_delay(hw, MICROWIRE_EDGE_US);
}

static uint16_t e1000_nvm_read_microwire(const struct e1000_nic *hw, unsigned int address)
{
	uint16_t word = 0;

	/* The NVM samples one command bit at each rising clock edge, and then outputs one data bit
	 * at each. */
	for (int bit = MICROWIRE_COMMAND_BITS - 1; bit >= 0; bit--) {
		uint64_t pins =
			EECD_SELECT | field_prep(EECD_TO_NVM, (MICROWIRE_READ | address) >> bit);

		e1000_nvm_set_pins(hw, pins);
		e1000_nvm_set_pins(hw, pins | EECD_CLOCK);
	}
	for (int bit = 0; bit < 16; bit++) {
		e1000_nvm_set_pins(hw, EECD_SELECT);
		e1000_nvm_set_pins(hw, EECD_SELECT | EECD_CLOCK);
		word = (uint16_t)(word << 1 |
				  field_get(EECD_FROM_NVM, e1000_read_reg(hw, REG_EECD)));
	}
	e1000_nvm_set_pins(hw, EECD_SELECT);
	e1000_nvm_set_pins(hw, 0);
	return word;
}

/* Returns the 16-bit word, or a negative errno. */
static int e1000_nvm_read_word(const struct e1000_nic *hw, unsigned int address)
{
	const struct nic_tables *tables = &hw->nic.tables;
	uint64_t done = tables->mask[EERD_DONE];
	int ret;

	if (hw->nic.model->quirks & QUIRK_MICROWIRE)
		return e1000_nvm_read_microwire(hw, address);
	e1000_write_reg(hw, REG_EERD, nic_field_prep(tables, EERD_ADDRESS, address) | EERD_START);
	ret = e1000_poll_reg(hw, REG_EERD, done, done, "reading the NVM");
	return ret < 0 ? ret : (int)field_get(EERD_DATA, e1000_read_reg(hw, REG_EERD));
}

static int e1000_nvm_read_and_validate(const struct e1000_nic *hw, uint8_t mac[6])
{
	uint16_t sum = 0;

	for (size_t address = 0; address < CHECKED_WORDS; address++) {
		int word = e1000_nvm_read_word(hw, address);

		if (word < 0)
			return word;
		sum += word;
		if (address < MAC_WORDS) {
			mac[2 * address] = (uint8_t)word;
			mac[2 * address + 1] = (uint8_t)(word >> 8);
		}
	}
	if (sum != CHECKSUM)
		return set_error(EIO, "%s: its NVM is corrupt: the checksum is 0x%04x, not 0x%04x",
				 hw->nic.pci.address, sum, CHECKSUM);
	return 0;
}

/* With ASPM on, the first reading of a good NVM can be wrong. */
int e1000_nvm_read_mac(const struct e1000_nic *hw, uint8_t mac[6])
{
	int ret = -EIO;

	for (int attempt_count = 3; attempt_count && ret == -EIO; attempt_count--)
		ret = e1000_nvm_read_and_validate(hw, mac);
	return ret;
}
