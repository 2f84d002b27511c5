/* SPDX-License-Identifier: BSD-3-Clause */
#include "crc16.h"

#include <isa-l/crc.h>

#include "arch_crc16.h"
#include "word_copy.h"

constexpr uint32_t SECTOR_BYTES = 512;

static_assert(CRC16_BYTES_STEP % ARCH_CRC16_BYTES_STEP == 0);
static_assert(CRC16_BYTES_MAX <= ARCH_CRC16_BYTES_MAX);

static bool has_arch_kernel;

RTE_INIT(crc16_select_kernel)
{
	has_arch_kernel = arch_crc16_init();
}

static ARCH_CRC16_TARGET void crc16_copy_blocks_arch(struct strided_array dst,
						     struct strided_array src, uint32_t len,
						     size_t count, uint16_t *crcs)
{
	/* A constant length lets the compiler unroll the loop completely. */
	for (size_t i = 0; i < count; i++)
		crcs[i] = len == SECTOR_BYTES
				  ? arch_crc16_copy_block(strided_array_get(dst, i),
							  strided_array_get(src, i), SECTOR_BYTES)
				  : arch_crc16_copy_block(strided_array_get(dst, i),
							  strided_array_get(src, i), len);
}

void crc16_copy_blocks(struct strided_array dst, struct strided_array src, uint32_t len,
		       size_t count, uint16_t *crcs)
{
	if (has_arch_kernel) {
		crc16_copy_blocks_arch(dst, src, len, count, crcs);
		return;
	}
	for (size_t i = 0; i < count; i++) {
		word_copy_aligned(strided_array_get(dst, i), strided_array_get(src, i), len);
		crcs[i] = crc16_t10dif(0, strided_array_get(dst, i), len);
	}
}
