/* SPDX-License-Identifier: BSD-3-Clause */
/* A lane's objects, as rows for `rdmanic res`. The names are those of iproute2's `rdma res`. */
#include <inttypes.h>

#include <rdmanic_roce.h>

#include "clock.h"
#include "cm.h"
#include "qp.h"
#include "report.h"

constexpr uint64_t KEYS_LOCK_TIMEOUT_NS = NS_PER_MS;

struct row_writer {
	FILE *out;
	uint32_t len;
	char bytes[ROW_BYTES];
};

static void row_append_string(struct row_writer *row, const char *prefix, const char *text)
{
	size_t free_bytes = sizeof(row->bytes) - row->len;
	size_t len = (size_t)snprintf(row->bytes + row->len, free_bytes, "%s%s", prefix, text);

	row->len += (uint32_t)RTE_MIN(len + 1, free_bytes);
}

static void row_begin(struct row_writer *row, const char *kind)
{
	row->len = 0;
	row_append_string(row, "", kind);
}

static void row_add_text(struct row_writer *row, const char *name, const char *text)
{
	row_append_string(row, "", name);
	row_append_string(row, (const char[]){ FIELD_TEXT, '\0' }, text);
}

static void row_add_number(struct row_writer *row, const char *name, uint64_t value)
{
	char digits[24];

	snprintf(digits, sizeof(digits), "%" PRIu64, value);
	row_append_string(row, "", name);
	row_append_string(row, (const char[]){ FIELD_NUMBER, '\0' }, digits);
}

static void row_end(struct row_writer *row)
{
	fwrite(&row->len, sizeof(row->len), 1, row->out);
	fwrite(row->bytes, 1, row->len, row->out);
}

static void resources_write_qp(struct row_writer *row, const struct port *port,
			       const struct rdmanic_qp *qp)
{
	static const char *const types[] = { [RDMANIC_QP_RC] = "RC",
					     [RDMANIC_QP_UC] = "UC",
					     [RDMANIC_QP_UD] = "UD" };
	struct rdmanic_roce_qp_attr attr;

	row_begin(row, "qp");
	row_add_number(row, "lqpn", qp->qpn);
	row_add_text(row, "type", types[qp->type]);
	row_add_text(row, "state", qp_state_to_string(qp->state));
	if (port->kind != PORT_STREAM && rdmanic_roce_qp_query(qp, &attr) == 0) {
		if (attr.dest_qpn) {
			row_add_number(row, "rqpn", attr.dest_qpn);
			row_add_text(row, "peer", ip_format(&attr.ah.dgid).text);
			row_add_number(row, "rq-psn", attr.rq_psn);
		}
		row_add_number(row, "sq-psn", attr.sq_psn);
	}
	row_add_number(row, "sends", wqe_ring_count(&qp->sq));
	row_add_number(row, "receives", wqe_ring_count(&qp->rq->ring));
	row_add_number(row, "pdn", qp->pd->number);
	row_end(row);
}

static void resources_write_cq(struct row_writer *row, const struct rdmanic_cq *cq)
{
	row_begin(row, "cq");
	row_add_number(row, "cqe", cq->mask + 1);
	row_add_number(row, "waiting", cq->tail - cq->head - cq->purged_count);
	row_add_number(row, "users", cq->users);
	row_end(row);
}

static void resources_write_srq(struct row_writer *row, const struct rdmanic_rq *rq)
{
	row_begin(row, "srq");
	row_add_number(row, "depth", rq->ring.mask + 1);
	row_add_number(row, "receives", wqe_ring_count(&rq->ring));
	row_add_number(row, "users", to_srq(rq)->users);
	row_add_number(row, "pdn", to_srq(rq)->pd->number);
	row_end(row);
}

static void row_add_address(struct row_writer *row, const char *name,
			    const struct sockaddr_storage *addr)
{
	struct in6_addr ip;
	uint16_t port;

	if (addr->ss_family != AF_UNSPEC &&
	    ip_from_sockaddr((const struct sockaddr *)addr, &ip, &port) == 0)
		row_add_text(row, name, ip_format_endpoint(&ip, port).text);
}

static void resources_write_conn(void *row, struct rdmanic_conn *conn, const char *state)
{
	struct rdmanic_conn_info info;

	rdmanic_conn_info(conn, &info);
	row_begin(row, "cm_id");
	row_add_text(row, "state", state);
	row_add_address(row, "src-addr", &info.local);
	row_add_address(row, "dst-addr", &info.peer);
	row_end(row);
}

static void resources_count_conn(void *count, struct rdmanic_conn *conn, const char *state)
{
	++*(uint64_t *)count;
}

static bool resources_is_mr(const struct mkey *entry)
{
	return entry->type != MKEY_UNUSED && entry->type != MKEY_MW_TYPE_1 &&
	       entry->type != MKEY_MW_TYPE_2 && entry != entry->pd->dma_key;
}

static uint32_t resources_count_mrs(const struct mkey_table *keys)
{
	uint32_t count = 0;

	for (uint32_t index = 0; index < keys->entry_count; index++)
		count += resources_is_mr(&keys->entries[index]);
	return count;
}

/* The keys are not reported: a key grants access to the memory. */
static void resources_write_mrs_and_pds(struct row_writer *row, const struct mkey_table *keys,
					uint32_t subjects)
{
	for (uint32_t index = 0; index < keys->entry_count && subjects & RDMANIC_ASK_MR; index++) {
		const struct mkey *entry = &keys->entries[index];

		if (!resources_is_mr(entry))
			continue;
		row_begin(row, "mr");
		row_add_number(row, "mrn", index);
		row_add_number(row, "mrlen", entry->length);
		row_add_number(row, "pdn", entry->pd->number);
		row_end(row);
	}
	list_for_each(node, &keys->pds) {
		const struct rdmanic_pd *pd = list_entry(node, struct rdmanic_pd, node);

		if (!(subjects & RDMANIC_ASK_PD))
			break;
		row_begin(row, "pd");
		row_add_number(row, "pdn", pd->number);
		row_add_number(row, "users", load_relaxed(&pd->refcount));
		row_end(row);
	}
}

static uint64_t resources_count_list(const struct list *head)
{
	uint64_t length = 0;

	list_for_each(node, head)
		length++;
	return length;
}

static void resources_write_totals(struct row_writer *row, struct rdmanic_lane *lane,
				   const struct mkey_table *keys)
{
	uint64_t conn_count = 0;

	cm_for_each_conn(lane, resources_count_conn, &conn_count);
	row_begin(row, "totals");
	row_add_number(row, "pd", keys ? resources_count_list(&keys->pds) : 0);
	row_add_number(row, "cq", resources_count_list(&lane->all_cqs));
	row_add_number(row, "qp", lane->qp_count);
	row_add_number(row, "cm_id", conn_count);
	row_add_number(row, "mr", keys ? resources_count_mrs(keys) : 0);
	row_add_number(row, "srq", resources_count_list(&lane->all_srqs));
	row_end(row);
}

static void resources_write_statistic(void *row, const char *name, uint64_t value)
{
	row_begin(row, "statistic");
	row_add_number(row, name, value);
	row_end(row);
}

static void resources_write_table_row(void *row, const char *name, const char *text)
{
	row_begin(row, "table");
	row_add_text(row, name, text);
	row_end(row);
}

/* Only the primary lane reports what the lanes of an rdmanic_dev share: the port, MRs and PDs. */
static bool resources_write_shared(struct row_writer *row, const struct reporter *reporter,
				   uint32_t subjects)
{
	struct rdmanic_lane *lane = reporter->lane;
	const struct port *port = reporter->port;
	const bool is_primary = reporter->is_primary_lane(lane);
	struct timespec deadline;
	bool is_locked;

	if (is_primary && subjects & RDMANIC_ASK_STATISTICS &&
	    !port_monitor_report_statistics(reporter->port_monitor, resources_write_statistic, row))
		return false;
	if (is_primary && subjects & RDMANIC_ASK_TABLES && port->ops->dump_tables)
		port->ops->dump_tables(port, resources_write_table_row, row);
	/* The holder of `keys->lock` may be waiting for this lane's read-side section to end. */
	mkey_reader_leave(&lane->mkey_reader);
	deadline = timespec_from_ns(clock_get_ns() + KEYS_LOCK_TIMEOUT_NS);
	is_locked = pthread_mutex_clocklock(&lane->keys->lock, CLOCK_MONOTONIC, &deadline) == 0;
	if (is_locked) {
		if (is_primary)
			resources_write_mrs_and_pds(row, lane->keys, subjects);
		if (subjects & RDMANIC_ASK_TOTALS)
			resources_write_totals(row, lane, is_primary ? lane->keys : nullptr);
		pthread_mutex_unlock(&lane->keys->lock);
	}
	mkey_reader_enter(&lane->mkey_reader);
	return is_locked;
}

bool resources_write_rows(const struct reporter *reporter, uint32_t subjects, FILE *out)
{
	struct rdmanic_lane *lane = reporter->lane;
	struct row_writer row = { .out = out };

	if (!resources_write_shared(&row, reporter, subjects))
		return false;
	if (subjects & RDMANIC_ASK_QP) {
		list_for_each(node, &lane->all_qps)
			resources_write_qp(&row, reporter->port,
					   list_entry(node, struct rdmanic_qp, node));
	}
	if (subjects & RDMANIC_ASK_CQ) {
		list_for_each(node, &lane->all_cqs)
			resources_write_cq(&row, list_entry(node, struct rdmanic_cq, node));
	}
	if (subjects & RDMANIC_ASK_SRQ) {
		list_for_each(node, &lane->all_srqs)
			resources_write_srq(&row, list_entry(node, struct rdmanic_rq, node));
	}
	if (subjects & RDMANIC_ASK_CM_ID)
		cm_for_each_conn(lane, resources_write_conn, &row);
	return true;
}
