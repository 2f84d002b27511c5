/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The NVMe over RDMA wire formats that libnvme does not declare. Compare Linux's
 * include/linux/nvme.h and, for the private data, include/linux/nvme-rdma.h.
 */
#pragma once

#include <nvme/types.h>

#include "bitfield.h"
#include "compiler.h"

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "NVMe fields are not byte-swapped");

constexpr uint32_t NVME_PAGE_BYTES = 4096;
constexpr uint8_t NVME_SGL_FLAG = 0x40; /* PSDT: the data pointer is an SGL */
constexpr uint16_t NVME_CNTLID_ANY = 0xffff;
constexpr uint16_t NVME_ADMIN_QUEUE_SIZE = 32;

constexpr uint32_t NVME_NSID_BROADCAST = UINT32_MAX;

/* The SGL identifier: a descriptor's type and subtype. */
enum sgl_type : uint8_t {
	SGL_IN_CAPSULE = 0x01,
	SGL_KEYED = 0x40,
	SGL_KEYED_INVALIDATE = 0x4f,
};

constexpr uint64_t SGL_LENGTH = BITS(31, 0);
constexpr uint64_t SGL_KEYED_LENGTH = BITS(23, 0);
constexpr uint64_t SGL_KEY = BITS(55, 24);
constexpr uint64_t SGL_TYPE = BITS(63, 56);

struct sgl_descriptor {
	uint64_t addr; /* for in-capsule data, an offset */
	uint64_t word; /* the length, the key and the identifier */
};

struct connect_fields {
	uint16_t recfmt;
	uint16_t qid;
	uint16_t sqsize; /* zero-based */
	uint8_t cattr;
	uint8_t reserved;
	uint32_t kato_ms;
};

struct property_fields {
	uint8_t size; /* 0 for four bytes, 1 for eight */
	uint8_t reserved[3];
	uint32_t offset;
	uint64_t value;
};

struct rw_fields {
	uint64_t slba;
	uint16_t nlb; /* zero-based */
	uint16_t control;
};

struct dword_fields {
	uint32_t cdw10, cdw11, cdw12, cdw13, cdw14, cdw15;
};

struct nvme_command {
	uint8_t opcode;
	uint8_t flags;
	uint16_t cid;
	union {
		uint32_t nsid;
		uint8_t fctype;
	};
	uint64_t reserved;
	uint64_t metadata;
	struct sgl_descriptor sgl;
	union {
		struct dword_fields common;
		struct connect_fields connect;
		struct property_fields property;
		struct rw_fields rw;
	};
};
static_assert(sizeof(struct nvme_command) == 64, "a submission queue entry");

struct nvme_completion {
	uint64_t result;
	uint16_t sq_head;
	uint16_t sq_id;
	uint16_t cid;
	uint16_t status; /* bit 0 is the phase tag, which only PCIe uses */
};
static_assert(sizeof(struct nvme_completion) == 16, "a completion queue entry");

/* A status is SCT << 8 | SC. STATUS() and STATUS_WITH_TYPE() also set Do Not Retry. */
constexpr uint64_t STATUS_CODE = BITS(10, 0);
#define STATUS_WITH_TYPE(type, code) (NVME_SC_DNR | NVME_SCT_##type << 8 | NVME_SC_##code)
#define STATUS(code) STATUS_WITH_TYPE(GENERIC, code)

/* The RDMA CM private data. `recfmt` is always 0. */
struct cm_request {
	uint16_t recfmt;
	uint16_t qid;
	uint16_t hrqsize;
	uint16_t hsqsize; /* zero-based */
	uint16_t cntlid;
	uint8_t reserved[22];
};

struct cm_accept {
	uint16_t recfmt;
	uint16_t crqsize;
	uint8_t reserved[28];
};
static_assert(sizeof(struct cm_request) == 32 && sizeof(struct cm_accept) == 32, "private data");

enum cm_reject_status : uint16_t {
	CM_NOT_REJECTED = 0, /* never sent */
	CM_INVALID_LEN = 1,
	CM_INVALID_RECFMT = 2,
	CM_INVALID_QID = 3,
	CM_INVALID_HSQSIZE = 4,
	CM_INVALID_HRQSIZE = 5,
	CM_NO_RESOURCES = 6,
	CM_INVALID_IRD = 7,
};

struct cm_reject {
	uint16_t recfmt;
	enum cm_reject_status status;
};

static inline enum sgl_type command_get_sgl_type(const struct nvme_command *command)
{
	return (enum sgl_type)field_get(SGL_TYPE, command->sgl.word);
}

static inline uint32_t command_get_sgl_key(const struct nvme_command *command)
{
	return (uint32_t)field_get(SGL_KEY, command->sgl.word);
}

/* Bit 0 of the opcode, or of FCTYPE, is set for a host-to-controller transfer. */
static inline bool command_is_host_to_ctrlr(const struct nvme_command *command)
{
	return (command->opcode == nvme_admin_fabrics ? command->fctype : command->opcode) & 1;
}

/*
 * Returns 0 if the SGL covers `length` bytes, else an NVMe status. The capsule has
 * `in_capsule_length` bytes of data. Compare nvmet_rdma_map_sgl() in Linux's
 * drivers/nvme/target/rdma.c.
 */
static inline uint16_t command_validate_sgl(const struct nvme_command *command, uint32_t length,
					    uint32_t in_capsule_length)
{
	const struct sgl_descriptor *sgl = &command->sgl;
	uint64_t sgl_length;

	if (command_get_sgl_type(command) == SGL_KEYED ||
	    command_get_sgl_type(command) == SGL_KEYED_INVALIDATE) {
		sgl_length = field_get(SGL_KEYED_LENGTH, sgl->word);
	} else if (command_get_sgl_type(command) == SGL_IN_CAPSULE &&
		   command_is_host_to_ctrlr(command)) {
		sgl_length = field_get(SGL_LENGTH, sgl->word);
		if (sgl->addr > in_capsule_length)
			return STATUS(SGL_INVALID_OFFSET);
		if (sgl_length > in_capsule_length - sgl->addr)
			return STATUS(SGL_INVALID_DATA);
	} else {
		return STATUS(SGL_INVALID_TYPE);
	}
	return sgl_length < length ? STATUS(SGL_INVALID_DATA) : 0;
}
