/* SPDX-License-Identifier: BSD-3-Clause */
#pragma once

#include <stddef.h>
#include <string.h>

/*
 * Zeroes the bytes of *object after its last member, which include the reserved space of a public
 * structure. Initialization and assignment leave them unspecified, so call this after both.
 */
#define clear_trailing_padding(object, last_member)                                                \
	memset((char *)(object) + MEMBER_END(typeof(*(object)), last_member), 0,                   \
	       sizeof(*(object)) - MEMBER_END(typeof(*(object)), last_member))

#define MEMBER_END(type, member) (offsetof(type, member) + sizeof(((type *)nullptr)->member))
