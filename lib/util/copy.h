/* SPDX-License-Identifier: BSD-3-Clause */
/* The payload copy. */
#pragma once

#include <string.h>

#include "bits.h"

/* Copies 8 to 64 bytes inline, because a call to memcpy() would cost more than the copy. */
static __rte_always_inline void copy_bytes(uint8_t *dst, const uint8_t *src, size_t len)
{
	/* Hides the object sizes, or GCC warns about branches that a small object never takes. */
	__asm__("" : "+r"(dst), "+r"(src));
	if (len - 32 <= 32) {
		memcpy(dst, src, 32);
		memcpy(dst + len - 32, src + len - 32, 32);
	} else if (len - 16 <= 16) {
		memcpy(dst, src, 16);
		memcpy(dst + len - 16, src + len - 16, 16);
	} else if (len - 8 <= 8) {
		memcpy(dst, src, 8);
		memcpy(dst + len - 8, src + len - 8, 8);
	} else {
		memcpy(dst, src, len);
	}
}
