/* SPDX-License-Identifier: BSD-3-Clause */
/* The ethdev's statistics. Its xstats are the device's counters. */
#include <stdlib.h>

#include "rdmanic_ethdev.h"

static void pmd_add_missed_count(void *arg, const char *name, uint64_t value)
{
	if (strcmp(name, "port_rx_missed") == 0)
		*(uint64_t *)arg += value;
}

static void pmd_read_totals(struct pmd_internals *internals, struct rte_eth_stats *totals)
{
	rte_spinlock_lock(&internals->lock);
	totals->ipackets = internals->rx_packets;
	totals->ibytes = internals->rx_bytes;
	totals->imissed = internals->rx_missed;
	totals->ierrors = internals->rx_errors;
	rte_spinlock_unlock(&internals->lock);
	totals->opackets = internals->tx_packets;
	totals->obytes = internals->tx_bytes;
	totals->oerrors = internals->tx_errors;
	if (internals->dev)
		rdmanic_dev_counters(internals->dev, pmd_add_missed_count, &totals->imissed);
}

int pmd_stats_get(struct rte_eth_dev *eth, struct rte_eth_stats *stats)
{
	struct pmd_internals *internals = eth->data->dev_private;
	const struct rte_eth_stats *base = &internals->stats_base;

	pmd_read_totals(internals, stats);
	stats->ipackets -= base->ipackets;
	stats->ibytes -= base->ibytes;
	stats->imissed -= RTE_MIN(base->imissed, stats->imissed); /* a reopened NIC starts again */
	stats->ierrors -= base->ierrors;
	stats->opackets -= base->opackets;
	stats->obytes -= base->obytes;
	stats->oerrors -= base->oerrors;
	return 0;
}

int pmd_stats_reset(struct rte_eth_dev *eth)
{
	struct pmd_internals *internals = eth->data->dev_private;

	pmd_read_totals(internals, &internals->stats_base);
	return 0;
}

/* Each non-null array is filled up to `capacity`. `count` continues past it. */
struct xstats_context {
	struct rte_eth_xstat *xstats;
	struct rte_eth_xstat_name *names;
	uint64_t *values;
	const uint64_t *base;
	unsigned int capacity;
	unsigned int count;
};

static void pmd_store_xstat(void *arg, const char *name, uint64_t value)
{
	struct xstats_context *context = arg;
	unsigned int i = context->count++;

	if (i >= context->capacity)
		return;
	/* Without the prefix, some would have the names of ethdev's own. */
	if (context->names)
		snprintf(context->names[i].name, sizeof(context->names[i].name), "%s%s",
			 strncmp(name, "port_", 5) == 0 ? "" : "rdma_", name);
	if (context->values)
		context->values[i] = value;
	if (context->xstats)
		context->xstats[i] = (struct rte_eth_xstat){
			i, value - (context->base ? RTE_MIN(context->base[i], value) : 0)
		};
}

static int pmd_collect_xstats(const struct rte_eth_dev *eth, struct xstats_context context)
{
	const struct pmd_internals *internals = eth->data->dev_private;

	context.base = internals->xstats_base;
	if (internals->dev)
		rdmanic_dev_counters(internals->dev, pmd_store_xstat, &context);
	return (int)context.count;
}

int pmd_xstats_get(struct rte_eth_dev *eth, struct rte_eth_xstat *xstats, unsigned int n)
{
	return pmd_collect_xstats(eth, (struct xstats_context){ .xstats = xstats, .capacity = n });
}

int pmd_xstats_get_names(struct rte_eth_dev *eth, struct rte_eth_xstat_name *names, unsigned int n)
{
	return pmd_collect_xstats(eth, (struct xstats_context){ .names = names, .capacity = n });
}

int pmd_xstats_reset(struct rte_eth_dev *eth)
{
	struct pmd_internals *internals = eth->data->dev_private;
	unsigned int count = pmd_collect_xstats(eth, (struct xstats_context){});

	if (!internals->xstats_base && count)
		internals->xstats_base = calloc(count, sizeof(*internals->xstats_base));
	if (!internals->xstats_base)
		return -ENOMEM;
	pmd_collect_xstats(eth, (struct xstats_context){ .values = internals->xstats_base,
							 .capacity = count });
	eth->data->rx_mbuf_alloc_failed = 0;
	return pmd_stats_reset(eth);
}
