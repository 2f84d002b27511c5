/* SPDX-License-Identifier: BSD-3-Clause */
/* The subsystem's NQN, allowed hosts and namespaces. */
#include "target.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "controller.h"

/* The root of all derived UUIDs. Changing it changes the default NQN and namespace UUIDs. */
UUID_DEFINE(root_uuid, 0x6f, 0x1d, 0x52, 0xc4, 0x0b, 0x7e, 0x4a, 0x39, 0x9d, 0x41, 0x83, 0xe6, 0x2a,
	    0x5c, 0xf7, 0x10);

const char *rdmanic_nvmet_nqn(const struct rdmanic_nvmet *target)
{
	return target->nqn;
}

uint16_t rdmanic_nvmet_port(const struct rdmanic_nvmet *target)
{
	return load_relaxed(&target->port);
}

void target_log_message(const struct rdmanic_nvmet *target, const char *format, ...)
{
	char line[1024];
	va_list args;

	if (!target->log)
		return;
	va_start(args, format);
	vsnprintf(line, sizeof(line), format, args);
	va_end(args);
	target->log(target->log_context, line);
}

const char *target_validate_nqn(const char *text, size_t size)
{
	size_t length = strnlen(text, size);

	if (length > NVMF_NQN_SIZE)
		return "is longer than 223 bytes";
	if (length == 0)
		return "is empty";
	for (size_t i = 0; i < length; i++)
		if ((unsigned char)text[i] < ' ' || text[i] == '\x7f')
			return "has a control character";
	return nullptr;
}

/*
 * Trims and validates a configured NQN. The HOSTNQN of a Connect needs no "nqn." prefix, since
 * Linux sends any string that it is given.
 */
static int target_copy_nqn(char out[NQN_BUFFER_SIZE], const char *role, const char *text)
{
	const char *nqn_error;
	size_t length;
	char *trimmed;

	while (isspace((unsigned char)*text))
		text++;
	for (length = strlen(text); length && isspace((unsigned char)text[length - 1]);)
		length--;
	trimmed = strndup(text, length);
	if (!trimmed)
		return set_error_no_memory("an NQN");
	nqn_error = target_validate_nqn(trimmed, length + 1);
	if (!nqn_error && strncmp(trimmed, "nqn.", 4) != 0)
		nqn_error = "does not begin with \"nqn.\", as in nqn.2027-01.org.example:name";
	if (!nqn_error)
		memcpy(out, trimmed, length + 1);
	free(trimmed);
	return nqn_error ? set_error(EINVAL, "the %s NQN \"%.*s\" %s", role, (int)length, text,
				     nqn_error)
			 : 0;
}

bool target_allows_host(const struct rdmanic_nvmet *target, const char *host_nqn)
{
	for (uint32_t i = 0; i < target->host_count; i++)
		if (strcmp(target->hosts[i], host_nqn) == 0)
			return true;
	return target->allows_any_host;
}

int rdmanic_nvmet_allow_any_host(struct rdmanic_nvmet *target)
{
	if (target->host_count)
		return set_error(EINVAL,
				 "rdmanic_nvmet_allow_any_host: host_count is %u, but must be 0",
				 target->host_count);
	target->allows_any_host = true;
	return 0;
}

int rdmanic_nvmet_set_state_directory(struct rdmanic_nvmet *target, const char *directory)
{
	char *copy = directory ? strdup(directory) : nullptr;
	int ret = 0;

	if (directory && !copy)
		return set_error_no_memory("the state directory's path");
	pthread_mutex_lock(&target->addition_lock);
	if (target->added_count) {
		ret = set_error(
			EBUSY,
			"rdmanic_nvmet_set_state_directory: the target has %u namespaces, but "
			"must have none",
			target->added_count);
		free(copy);
	} else {
		free(target->state_directory);
		target->state_directory = copy;
	}
	pthread_mutex_unlock(&target->addition_lock);
	return ret;
}

bool target_read_first_line(const char *path, char *line, size_t size)
{
	FILE *file = fopen(path, "re");
	bool found = file && fgets(line, (int)size, file);

	if (file)
		fclose(file);
	line[found ? strcspn(line, "\n") : 0] = '\0';
	return line[0];
}

void target_derive_uuid(uuid_t out, const uuid_t parent, const char *name)
{
	uuid_generate_sha1(out, parent, name, strlen(name));
}

/*
 * A host treats two namespaces with one UUID as two paths to the same blocks, so derived UUIDs
 * depend on the machine, the device and the port.
 */
static void target_derive_base_uuids(struct rdmanic_nvmet *target)
{
	char text[512];

	if (!target_read_first_line("/etc/machine-id", text, sizeof(text)))
		gethostname(text, sizeof(text));
	target_derive_uuid(target->machine_uuid, root_uuid, text);
	snprintf(text, sizeof(text), "%s %u", rdmanic_dev_info(target->dev)->name, target->port);
	if (target->port)
		target_derive_uuid(target->listener_uuid, target->machine_uuid, text);
	else
		uuid_generate_random(target->listener_uuid);
}

static int target_set_nqns(struct rdmanic_nvmet *target, const struct rdmanic_nvmet_config *config)
{
	int ret = 0;

	if (config->nqn)
		ret = target_copy_nqn(target->nqn, "subsystem", config->nqn);
	else
		uuid_unparse_lower(target->listener_uuid,
				   stpcpy(target->nqn, "nqn.2014-08.org.nvmexpress:uuid:"));
	if (ret == 0 && strcmp(target->nqn, NVME_DISC_SUBSYS_NAME) == 0)
		return set_error(EINVAL,
				 "the subsystem NQN %s is reserved for discovery; choose another",
				 target->nqn);
	target->hosts = calloc((size_t)config->host_count + 1, sizeof(*target->hosts));
	if (!target->hosts)
		return set_error_no_memory("the list of hosts");
	for (; ret == 0 && target->host_count < config->host_count; target->host_count++)
		ret = target_copy_nqn(target->hosts[target->host_count], "host",
				      config->hosts[target->host_count]);
	return ret;
}

int rdmanic_nvmet_create(struct rdmanic_dev *dev, const struct rdmanic_nvmet_config *config,
			 struct rdmanic_nvmet **out)
{
	struct rdmanic_nvmet *target = calloc(1, sizeof(*target));
	int ret;

	if (!target)
		return set_error_no_memory("a target");
	target->dev = dev;
	target->port = config->port;
	target->queue_size = config->queue_size ? config->queue_size : QUEUE_SIZE_MAX;
	target->log = config->log;
	target->log_context = config->log_context;
	/* Only processes of the same user reach a `local` device. */
	target->allows_any_host =
		!config->host_count && strcmp(rdmanic_dev_info(dev)->link, "local") == 0;
	target->has_random_nqn = !config->nqn && !config->port;
	target->state_directory = state_get_default_directory();
	pthread_mutex_init(&target->addition_lock, nullptr);
	pthread_mutex_init(&target->lock, nullptr);
	list_init(&target->controllers);
	list_init(&target->lanes);
	target_derive_base_uuids(target);
	ret = target_set_nqns(target, config);
	if (ret == 0 && (target->queue_size < 2 || target->queue_size > QUEUE_SIZE_MAX))
		ret = set_error(EINVAL, "rdmanic_nvmet_create: queue_size %u is outside 2 to %u",
				target->queue_size, QUEUE_SIZE_MAX);
	if (ret == 0)
		ret = nvmet_propagate_error(rdmanic_pd_alloc(dev, &target->pd));
	if (ret < 0) {
		rdmanic_nvmet_destroy(target);
		return ret;
	}
	*out = target;
	return 0;
}

static int namespace_close(struct nvmet_ns *ns)
{
	return ns->ops.close ? ns->ops.close(ns) : 0;
}

int rdmanic_nvmet_destroy(struct rdmanic_nvmet *target)
{
	int ret = 0;

	if (!target)
		return 0;
	for (uint32_t i = 0; i < target->added_count; i++) {
		int close_ret = namespace_close(target->added[i]);

		ret = close_ret < 0 ? close_ret : ret;
		free(target->added[i]);
	}
	reader_tables_free(target);
	if (target->pd)
		rdmanic_pd_free(target->pd);
	pthread_mutex_destroy(&target->lock);
	pthread_mutex_destroy(&target->addition_lock);
	free(target->state_directory);
	free(target->hosts);
	free(target);
	return ret;
}

int namespace_validate_attr(const char *name, struct rdmanic_nvmet_ns_attr *attr)
{
	uint32_t block_size = attr->block_size ? attr->block_size : 512;

	if (block_size < 512 || block_size > NVME_PAGE_BYTES || block_size & (block_size - 1))
		return set_error(EINVAL,
				 "%s: the block size must be 512, 1024, 2048 or 4096, not %u", name,
				 block_size);
	if (attr->bytes == 0 || attr->bytes % block_size)
		return set_error(EINVAL,
				 "%s has %" PRIu64
				 " bytes, which is not a positive multiple of the block size %u",
				 name, attr->bytes, block_size);
	attr->block_size = block_size;
	return 0;
}

struct nvmet_ns *target_find_next_namespace(const struct rdmanic_nvmet *target, uint32_t id)
{
	struct nvmet_ns *ns = nullptr;

	while (!ns && id < NAMESPACES_MAX)
		ns = target_get_namespace(target, ++id);
	return ns;
}

uint32_t rdmanic_nvmet_get_nsid(const struct rdmanic_nvmet *target, const uint8_t uuid[16])
{
	for (const struct nvmet_ns *ns = nullptr;
	     (ns = target_find_next_namespace(target, ns ? ns->id : 0));)
		if (uuid_compare(ns->uuid, uuid) == 0)
			return ns->id;
	return 0;
}

/* The caller holds `addition_lock`. */
static int target_publish_namespaces(struct rdmanic_nvmet *target)
{
	struct nvmet_ns *const *pending = target->added + target->published_count;
	uint32_t count = target->added_count - target->published_count;
	int ret = count ? nsid_assign_all(target, pending, count) : 0;

	if (ret < 0) {
		for (uint32_t i = 0; i < count; i++)
			pending[i]->id = pending[i]->requested_id;
		return ret;
	}
	pthread_mutex_lock(&target->lock);
	for (uint32_t i = 0; i < count; i++) {
		store_release(&target->namespaces[pending[i]->id - 1], pending[i]);
		controller_notify_ns_changed(target, pending[i]->id);
	}
	pthread_mutex_unlock(&target->lock);
	target->published_count += count;
	return 0;
}

int target_start(struct rdmanic_nvmet *target)
{
	int ret;

	pthread_mutex_lock(&target->addition_lock);
	ret = target_publish_namespaces(target);
	target->started |= ret == 0;
	pthread_mutex_unlock(&target->addition_lock);
	return ret;
}

static int target_append_namespace(struct rdmanic_nvmet *target, struct nvmet_ns *ns)
{
	char uuid[UUID_STR_LEN];
	int ret;

	if (target->added_count == NAMESPACES_MAX)
		return set_error(ENOSPC, "the target already has the maximum of %u namespaces",
				 NAMESPACES_MAX);
	if (ns->id > NAMESPACES_MAX)
		return set_error(EINVAL, "nsid %u exceeds the limit of %u", ns->id, NAMESPACES_MAX);
	ret = identity_assign_uuid(target, ns);
	if (ret < 0)
		return ret;
	uuid_unparse_lower(ns->uuid, uuid);
	for (uint32_t i = 0; i < target->added_count; i++) {
		if (uuid_compare(target->added[i]->uuid, ns->uuid) == 0)
			return set_error(EEXIST, "two namespaces would have the same UUID, %s",
					 uuid);
		if (ns->id && target->added[i]->id == ns->id)
			return set_error(EEXIST, "two namespaces would have nsid %u", ns->id);
	}
	target->added[target->added_count++] = ns;
	ret = target->started ? target_publish_namespaces(target) : 0;
	if (ret < 0)
		target->added_count--;
	return ret;
}

int namespace_add(struct rdmanic_nvmet *target, struct nvmet_ns *prototype,
		  struct rdmanic_nvmet_ns_attr *attr)
{
	struct nvmet_ns *ns = malloc(sizeof(*ns));
	int ret;

	if (!ns) {
		namespace_close(prototype);
		return set_error_no_memory("a namespace");
	}
	*ns = *prototype;
	ns->id = ns->requested_id;
	ns->block_shift = (uint8_t)__builtin_ctz(attr->block_size);
	ns->block_count = attr->bytes >> ns->block_shift;
	ns->read_only = attr->read_only;
	uuid_copy(ns->uuid, attr->uuid);
	pthread_mutex_lock(&target->addition_lock);
	ret = target_append_namespace(target, ns);
	pthread_mutex_unlock(&target->addition_lock);
	if (ret < 0) {
		namespace_close(ns);
		free(ns);
		return ret;
	}
	uuid_copy(attr->uuid, ns->uuid);
	return 0;
}

int rdmanic_nvmet_add_backend_ex(struct rdmanic_nvmet *target, rdmanic_nvmet_submit_fn *submit,
				 void *context, struct rdmanic_nvmet_ns_attr *attr, uint32_t nsid)
{
	struct nvmet_ns prototype = { .ops.submit = submit,
				      .context = context,
				      .requested_id = nsid };
	int ret = namespace_validate_attr("the namespace", attr);

	return ret < 0 ? ret : namespace_add(target, &prototype, attr);
}

int rdmanic_nvmet_add_backend(struct rdmanic_nvmet *target, rdmanic_nvmet_submit_fn *submit,
			      void *context, struct rdmanic_nvmet_ns_attr *attr)
{
	return rdmanic_nvmet_add_backend_ex(target, submit, context, attr, 0);
}

void rdmanic_nvmet_rescan(struct rdmanic_nvmet *target)
{
	for (struct nvmet_ns *ns = nullptr;
	     (ns = target_find_next_namespace(target, ns ? ns->id : 0));) {
		uint64_t blocks = ns->ops.get_size ? ns->ops.get_size(ns) >> ns->block_shift : 0;

		if (!blocks ||
		    __atomic_exchange_n(&ns->block_count, blocks, __ATOMIC_RELAXED) == blocks)
			continue;
		target_log_message(target, "namespace %u now has %" PRIu64 " bytes", ns->id,
				   blocks << ns->block_shift);
		pthread_mutex_lock(&target->lock);
		controller_notify_ns_changed(target, ns->id);
		pthread_mutex_unlock(&target->lock);
	}
}
