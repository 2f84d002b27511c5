/* SPDX-License-Identifier: BSD-3-Clause */
/* The connection manager's datagrams: IBTA volume 1, chapter 12 and annex A11. */
#pragma once

#include "bits.h"

constexpr uint16_t MAD_BASE_VERSION = 1;
constexpr uint16_t MAD_CLASS_CM = 7;
constexpr uint16_t MAD_CM_VERSION = 2;
constexpr uint16_t MAD_METHOD_SEND = 3;
constexpr uint16_t MAD_HEADER_LEN = 24;

/* The values of MAD_ATTRIBUTE. The type is as wide as the field, so a cast truncates nothing. */
enum cm_message : uint16_t {
	CM_REQ = 0x10,
	CM_MRA,
	CM_REJ,
	CM_REP,
	CM_RTU,
	CM_DREQ,
	CM_DREP,
	CM_SIDR_REQ,
	CM_SIDR_REP,
};

/* Encodes a field's offset from the most significant bit of the MAD, and its width, in bits. */
#define MAD_FIELD(byte, bit, width) (((byte) * 8 + (bit)) << 8 | (width))
#define CM_FIELD(byte, bit, width) MAD_FIELD(MAD_HEADER_LEN + (byte), bit, width)

enum mad_field : uint32_t {
	MAD_BASE = MAD_FIELD(0, 0, 8),
	MAD_CLASS = MAD_FIELD(1, 0, 8),
	MAD_CLASS_VERSION = MAD_FIELD(2, 0, 8),
	MAD_METHOD = MAD_FIELD(3, 0, 8),
	MAD_TRANSACTION = MAD_FIELD(8, 0, 64),
	MAD_ATTRIBUTE = MAD_FIELD(16, 0, 16),
	MAD_MODIFIER = MAD_FIELD(20, 0, 32), /* in REQ and REP: the ECE options */

	/*
	 * REQ and SIDR_REQ have no CM_RECEIVER_ID. In a SIDR_REP, CM_SENDER_ID is the request's ID.
	 */
	CM_SENDER_ID = CM_FIELD(0, 0, 32),
	CM_RECEIVER_ID = CM_FIELD(4, 0, 32),
	CM_SERVICE_ID = CM_FIELD(8, 0, 64), /* in REQ and SIDR_REQ */

	REQ_VENDOR_ID = CM_FIELD(5, 0, 24),
	REQ_GUID = CM_FIELD(16, 0, 64),
	REQ_QPN = CM_FIELD(32, 0, 24),
	REQ_RESPONDER_RESOURCES = CM_FIELD(35, 0, 8),
	REQ_INITIATOR_DEPTH = CM_FIELD(39, 0, 8),
	REQ_RECEIVER_TIMEOUT = CM_FIELD(43, 0, 5),
	REQ_SERVICE_TYPE = CM_FIELD(43, 5, 2),
	REQ_FLOW_CONTROL = CM_FIELD(43, 7, 1),
	REQ_PSN = CM_FIELD(44, 0, 24),
	REQ_SENDER_TIMEOUT = CM_FIELD(47, 0, 5),
	REQ_RETRY_COUNT = CM_FIELD(47, 5, 3),
	REQ_PKEY = CM_FIELD(48, 0, 16),
	REQ_MTU = CM_FIELD(50, 0, 4),
	REQ_RNR_RETRY_COUNT = CM_FIELD(50, 5, 3),
	REQ_CM_RETRIES = CM_FIELD(51, 0, 4),
	REQ_SRQ = CM_FIELD(51, 4, 1),
	REQ_EXTENDED_TYPE = CM_FIELD(51, 5, 3),
	REQ_SENDER_LID = CM_FIELD(52, 0, 16),
	REQ_RECEIVER_LID = CM_FIELD(54, 0, 16),
	REQ_FLOW_LABEL = CM_FIELD(88, 0, 20),
	REQ_TRAFFIC_CLASS = CM_FIELD(92, 0, 8),
	REQ_HOP_LIMIT = CM_FIELD(93, 0, 8),
	REQ_ACK_TIMEOUT = CM_FIELD(95, 0, 5),

	CM_MSG_RESPONSE = CM_FIELD(8, 0, 2), /* in MRA and REJ: enum cm_msg_response */
	MRA_SERVICE_TIMEOUT = CM_FIELD(9, 0, 5),
	REJ_INFO_LEN = CM_FIELD(9, 0, 7),
	REJ_REASON = CM_FIELD(10, 0, 16),
	REJ_INFO_GUID = CM_FIELD(12, 0, 64), /* with REJECT_TIMEOUT */

	REP_QPN = CM_FIELD(12, 0, 24),
	REP_VENDOR_ID_HIGH = CM_FIELD(15, 0, 8),
	REP_VENDOR_ID_MIDDLE = CM_FIELD(19, 0, 8),
	REP_PSN = CM_FIELD(20, 0, 24),
	REP_VENDOR_ID_LOW = CM_FIELD(23, 0, 8),
	REP_RESPONDER_RESOURCES = CM_FIELD(24, 0, 8),
	REP_INITIATOR_DEPTH = CM_FIELD(25, 0, 8),
	REP_FAILOVER = CM_FIELD(26, 5, 2),
	REP_FLOW_CONTROL = CM_FIELD(26, 7, 1),
	REP_RNR_RETRY_COUNT = CM_FIELD(27, 0, 3),
	REP_SRQ = CM_FIELD(27, 3, 1),
	REP_GUID = CM_FIELD(28, 0, 64),

	DREQ_RECEIVER_QPN = CM_FIELD(8, 0, 24),

	SIDR_REQ_PKEY = CM_FIELD(4, 0, 16),
	SIDR_REP_STATUS = CM_FIELD(4, 0, 8),
	SIDR_REP_QPN = CM_FIELD(8, 0, 24),
	SIDR_REP_SERVICE_ID = CM_FIELD(12, 0, 64),
	SIDR_REP_QKEY = CM_FIELD(20, 0, 32),

	/* From the start of a request's private data. */
	IP_CM_VERSION = MAD_FIELD(0, 0, 8),
	IP_CM_IP_VERSION = MAD_FIELD(1, 0, 4),
	IP_CM_SOURCE_PORT = MAD_FIELD(2, 0, 16),
};

/* Byte offsets. Private data runs to the end of the MAD. */
constexpr uint16_t REQ_SENDER_GID_OFFSET = MAD_HEADER_LEN + 56;
constexpr uint16_t REQ_RECEIVER_GID_OFFSET = MAD_HEADER_LEN + 72;
constexpr uint16_t REQ_DATA_OFFSET = MAD_HEADER_LEN + 140;
constexpr uint16_t REJ_DATA_OFFSET = MAD_HEADER_LEN + 84;
constexpr uint16_t REP_DATA_OFFSET = MAD_HEADER_LEN + 36;
constexpr uint16_t SIDR_REQ_DATA_OFFSET = MAD_HEADER_LEN + 16;
constexpr uint16_t SIDR_REP_DATA_OFFSET = MAD_HEADER_LEN + 96;

constexpr uint16_t IP_CM_SOURCE_OFFSET = 4; /* an IPv4 address is in the last 4 of 16 bytes */
constexpr uint16_t IP_CM_DESTINATION_OFFSET = 20;
constexpr uint16_t IP_CM_LEN = 36;

constexpr uint64_t SERVICE_ID_SPACE = BITS(63, 16);

enum cm_msg_response : uint8_t {
	CM_MSG_RESPONSE_REQ,
	CM_MSG_RESPONSE_REP,
	CM_MSG_RESPONSE_OTHER,
};

enum cm_service_type : uint8_t {
	SERVICE_RC,
	SERVICE_UC,
};

enum cm_reject_reason : uint16_t {
	REJECT_NO_RESOURCES = 3,
	REJECT_TIMEOUT = 4,
	REJECT_UNSUPPORTED = 5,
	REJECT_BAD_ID = 6,
	REJECT_NO_LISTENER = 8,
	REJECT_BAD_SERVICE_TYPE = 9,
	REJECT_STALE = 10,
	REJECT_BAD_GID = 12,
	REJECT_BAD_MTU = 26,
	REJECT_CONSUMER_DEFINED = 28,
	REJECT_VENDOR_OPTION = 35,
};

enum cm_sidr_status : uint8_t {
	SIDR_FOUND,
	SIDR_NO_LISTENER,
	SIDR_REJECTED,
	SIDR_NO_QP,
};

constexpr uint16_t FAILOVER_UNSUPPORTED = 1;
constexpr uint16_t LID_PERMISSIVE = 0xffff;

/* A field is in bytes `first` up to `end`; `mask` selects it in their big-endian value. */
struct mad_span {
	unsigned int first;
	unsigned int end;
	uint64_t mask;
};

static inline struct mad_span mad_get_span(enum mad_field field)
{
	unsigned int start = (unsigned int)field >> 8;
	unsigned int width = (unsigned int)field & 0xff;
	unsigned int shift = -(start + width) % 8;
	struct mad_span span = { start / 8, (start + width + shift) / 8,
				 BITS(shift + width - 1, shift) };

	return span;
}

static inline uint64_t mad_get(const uint8_t *mad, enum mad_field field)
{
	struct mad_span span = mad_get_span(field);
	uint64_t word = 0;

	for (unsigned int i = span.first; i < span.end; i++)
		word = word << 8 | mad[i];
	return field_get(span.mask, word);
}

/* ORs `value` into `field`, which must be zero. */
static inline void mad_put(uint8_t *mad, enum mad_field field, uint64_t value)
{
	struct mad_span span = mad_get_span(field);
	uint64_t word = field_prep(span.mask, value);

	for (unsigned int i = span.end; i > span.first; i--, word >>= 8)
		mad[i - 1] |= (uint8_t)word;
}
