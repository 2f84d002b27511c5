/* SPDX-License-Identifier: BSD-3-Clause */
#include "crc32.h"

#include <string.h>

#include <isa-l/crc.h>
#include <rte_byteorder.h>

#include "arch_crc32.h"

uint32_t crc32_multiply(uint32_t a, uint32_t b)
{
	uint32_t product = 0;

	for (; a; a <<= 1, b = crc32_shift(b, 1))
		product ^= a & CRC32_ONE ? b : 0;
	return product;
}

static uint32_t crc32_update_portable(uint32_t crc, const uint8_t *data, uint32_t len,
				      uint64_t ones)
{
	uint64_t first;

	memcpy(&first, data, sizeof(first));
	first |= rte_cpu_to_le_64(ones);
	crc = crc32_gzip_refl(~crc, (const uint8_t *)&first, sizeof(first));
	return ~crc32_gzip_refl(crc, data + sizeof(first), len - sizeof(first));
}

static uint32_t crc32_copy_portable(uint32_t crc, uint8_t *dst, const uint8_t *src, uint32_t len)
{
	return ~crc32_gzip_refl(~crc, memcpy(dst, src, len), len);
}

size_t crc32_list_methods(struct crc32_method methods[CRC32_METHODS])
{
	methods[0] = (struct crc32_method){ "ISA-L", crc32_update_portable, crc32_copy_portable };
	return 1 + arch_crc32_list_methods(methods + 1);
}

crc32_fn *crc32_update = crc32_update_portable;
crc32_copy_fn *crc32_copy = crc32_copy_portable;

RTE_INIT(crc32_select_method)
{
	struct crc32_method methods[CRC32_METHODS];
	const struct crc32_method *fastest;

	arch_crc32_init();
	fastest = &methods[crc32_list_methods(methods) - 1];
	crc32_update = fastest->update;
	crc32_copy = fastest->copy;
}
