/* SPDX-License-Identifier: BSD-3-Clause */
/* The Identify command. */
#include "controller.h"

constexpr uint64_t IDENTIFY_CNS = BITS(7, 0);
constexpr uint64_t IDENTIFY_CSI = BITS(31, 24);

/* SQES and CQES hold log2 of the minimum and of the maximum size, one in each nibble. */
constexpr uint32_t ENTRY_SIZE_MULTIPLIER = 0x11;
constexpr uint32_t SGLS_ANY_ALIGNMENT = 1;
constexpr uint32_t FRMW_ONE_READ_ONLY_SLOT = 0x03;

void identify_copy_padded(char *field, size_t size, const char *text)
{
	memset(field, ' ', size);
	memcpy(field, text, strnlen(text, size));
}

static void identify_fill_io_controller(struct nvme_id_ctrl *id)
{
	id->cntrltype = NVME_CTRL_CNTRLTYPE_IO;
	id->cmic = NVME_CTRL_CMIC_MULTI_CTRL;
	id->oaes = NS_ATTRIBUTE_NOTICES;
	id->ctratt = NVME_CTRL_CTRATT_128_ID;
	id->acl = 3;
	id->frmw = FRMW_ONE_READ_ONLY_SLOT;
	id->lpa |= NVME_CTRL_LPA_CMD_EFFECTS;
	id->elpe = ERROR_ENTRIES - 1;
	id->sqes = ENTRY_SIZE_MULTIPLIER * __builtin_ctz(sizeof(struct nvme_command));
	id->cqes = ENTRY_SIZE_MULTIPLIER * __builtin_ctz(sizeof(struct nvme_completion));
	id->nn = NAMESPACES_MAX;
	id->oncs = NVME_CTRL_ONCS_DSM | NVME_CTRL_ONCS_WRITE_ZEROES | NVME_CTRL_ONCS_SAVE_FEATURES;
	id->vwc = NVME_CTRL_VWC_PRESENT | NVME_CTRL_VWC_FLUSH;
	id->ioccsz = CAPSULE_BYTES_MAX / 16;
	id->iorcsz = sizeof(struct nvme_completion) / 16;
	id->msdbd = 1;
}

static void identify_fill_controller(const struct nvmet_controller *controller,
				     struct nvme_id_ctrl *id)
{
	const char *nqn = controller->target->nqn;
	char serial[UUID_STR_LEN];
	uuid_t hash;

	uuid_generate_sha1(hash, *uuid_get_template("oid"), nqn, strlen(nqn));
	uuid_unparse_lower(hash, serial);
	identify_copy_padded(id->sn, sizeof(id->sn), serial);
	identify_copy_padded(id->mn, sizeof(id->mn), "rdmanic");
	identify_copy_padded(id->fr, sizeof(id->fr), rdmanic_version());
	id->mdts = MDTS;
	id->cntlid = controller->id;
	id->ver = NVME_VERSION;
	id->cntrltype = NVME_CTRL_CNTRLTYPE_DISCOVERY;
	id->aerl = EVENT_REQUESTS_MAX - 1;
	id->lpa = NVME_CTRL_LPA_EXTENDED;
	id->kas = KEEP_ALIVE_GRANULARITY_MS / 100;
	id->maxcmd = controller->target->queue_size;
	id->sgls = SGLS_ANY_ALIGNMENT | NVME_CTRL_SGLS_KEYED | NVME_CTRL_SGLS_OVERSIZE |
		   NVME_CTRL_SGLS_OFFSET;
	if (controller->is_discovery)
		nqn = NVME_DISC_SUBSYS_NAME;
	else
		identify_fill_io_controller(id);
	memcpy(id->subnqn, nqn, strlen(nqn) + 1);
}

static void identify_fill_namespace(const struct nvmet_ns *ns, struct nvme_id_ns *id)
{
	id->nsze = id->ncap = id->nuse = load_relaxed(&ns->block_count);
	id->nmic = NVME_NS_NMIC_SHARED;
	id->nsattr = ns->read_only ? NVME_NS_NSATTR_WRITE_PROTECTED : 0;
	id->dlfeat = ns->ram ? NVME_NS_DLFEAT_RB_ALL_0S : NVME_NS_DLFEAT_RB_NR;
	id->lbaf[0].ds = ns->block_shift;
}

static uint16_t identify_fill_page(const struct nvmet_request *request, void *page)
{
	const struct nvmet_controller *controller = request->qpair->controller;
	const struct nvme_command *command = &request->command;
	const struct nvmet_ns *ns = target_get_namespace(controller->target, command->nsid);
	uint64_t cns = field_get(IDENTIFY_CNS, command->common.cdw10);
	struct nvme_ns_id_desc *descriptor = page;
	uint32_t *list = page;

	if (controller->is_discovery && cns != NVME_IDENTIFY_CNS_CTRL)
		return STATUS(INVALID_FIELD);
	switch (cns) {
	case NVME_IDENTIFY_CNS_CTRL:
		identify_fill_controller(controller, page);
		return 0;
	case NVME_IDENTIFY_CNS_NS:
		if (ns)
			identify_fill_namespace(ns, page);
		return command->nsid - 1 < NAMESPACES_MAX ? 0 : STATUS(INVALID_NS);
	case NVME_IDENTIFY_CNS_NS_ACTIVE_LIST:
		if (command->nsid >= NVME_NSID_BROADCAST - 1)
			return STATUS(INVALID_NS);
		for (uint32_t id = command->nsid;
		     (ns = target_find_next_namespace(controller->target, id));)
			*list++ = id = ns->id;
		return 0;
	case NVME_IDENTIFY_CNS_NS_DESC_LIST:
		if (!ns)
			return STATUS(INVALID_NS);
		descriptor->nidt = NVME_NIDT_UUID;
		descriptor->nidl = NVME_NIDT_UUID_LEN;
		memcpy(descriptor->nid, ns->uuid, NVME_NIDT_UUID_LEN);
		return 0;
	case NVME_IDENTIFY_CNS_CSI_CTRL:
		/* Linux requests this whatever the version. All zeros means no limits. */
		return field_get(IDENTIFY_CSI, command->common.cdw11) == NVME_CSI_NVM
			       ? 0
			       : STATUS(INVALID_FIELD);
	default:
		return STATUS(INVALID_FIELD);
	}
}

void identify_execute(struct nvmet_request *request)
{
	memset(request->page, 0, NVME_PAGE_BYTES);
	request_complete(request, identify_fill_page(request, request->page));
}
