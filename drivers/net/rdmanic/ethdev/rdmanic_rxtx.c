/* SPDX-License-Identifier: BSD-3-Clause */
/* Frames to mbufs and back. */
#include "rdmanic_ethdev.h"

/* Null if the pool runs out. */
static struct rte_mbuf *pmd_copy_to_mbufs(struct rte_mempool *pool, const uint8_t *frame,
					  uint32_t len)
{
	struct rte_mbuf *head = nullptr, **next = &head;

	for (uint32_t copied = 0; copied < len; next = &(*next)->next) {
		struct rte_mbuf *segment = rte_pktmbuf_alloc(pool);

		if (!segment) {
			rte_pktmbuf_free(head);
			return nullptr;
		}
		segment->data_len = RTE_MIN(len - copied, rte_pktmbuf_tailroom(segment));
		memcpy(rte_pktmbuf_mtod(segment, void *), frame + copied, segment->data_len);
		copied += segment->data_len;
		*next = segment;
		head->nb_segs += segment != head;
		head->pkt_len = copied;
	}
	return head;
}

static void pmd_enqueue_frame(struct pmd_internals *internals, const uint8_t *frame, uint32_t len)
{
	struct rte_mbuf *packet;

	if (len > internals->data->mtu + (uint32_t)PMD_HEADER_MAX) {
		internals->rx_errors++;
		return;
	}
	if (rte_ring_full(internals->rx_ring)) {
		internals->rx_missed++;
		return;
	}
	packet = pmd_copy_to_mbufs(internals->pool, frame, len);
	if (!packet) {
		internals->data->rx_mbuf_alloc_failed++;
	} else {
		packet->port = internals->data->port_id;
		rte_ring_sp_enqueue(internals->rx_ring, packet);
		internals->rx_packets++;
		internals->rx_bytes += len;
	}
}

void pmd_handle_frame(void *arg, const uint8_t *frame, uint32_t len)
{
	struct pmd_internals *internals = arg;

	rte_spinlock_lock(&internals->lock);
	if (internals->rx_enabled)
		pmd_enqueue_frame(internals, frame, len);
	rte_spinlock_unlock(&internals->lock);
}

uint16_t pmd_rx_burst(void *queue, struct rte_mbuf **packets, uint16_t n)
{
	struct pmd_internals *internals = queue;

	if (rte_ring_count(internals->rx_ring) < n)
		rdmanic_lane_poll(internals->lane);
	return rte_ring_sc_dequeue_burst(internals->rx_ring, (void **)packets, n, nullptr);
}

static bool pmd_is_valid_length(const struct pmd_internals *internals,
				const struct rte_mbuf *packet)
{
	return packet->pkt_len >= RTE_ETHER_HDR_LEN &&
	       packet->pkt_len <= internals->data->mtu + (uint32_t)PMD_HEADER_MAX;
}

/* Stops before an invalid packet, or after a chained one, since there is only one `linear_buffer`.
 */
static uint16_t pmd_build_tx_iovecs(struct pmd_internals *internals, struct rte_mbuf **packets,
				    uint16_t n, struct iovec *frames)
{
	uint16_t count = 0;

	while (count < n && count < PMD_BURST && pmd_is_valid_length(internals, packets[count])) {
		const struct rte_mbuf *packet = packets[count];
		const void *data =
			rte_pktmbuf_read(packet, 0, packet->pkt_len, internals->linear_buffer);

		if (!data)
			break;
		frames[count++] = (struct iovec){ (void *)data, packet->pkt_len };
		if (data == internals->linear_buffer)
			break;
	}
	return count;
}

uint16_t pmd_tx_burst(void *queue, struct rte_mbuf **packets, uint16_t n)
{
	struct iovec frames[PMD_BURST];
	struct pmd_internals *internals = queue;
	uint16_t done = 0;

	while (done < n) {
		uint16_t count = pmd_build_tx_iovecs(internals, packets + done, n - done, frames);
		uint16_t sent = rdmanic_dev_send_frames(internals->dev, frames, count);

		for (uint16_t i = 0; i < sent; i++)
			internals->tx_bytes += packets[done + i]->pkt_len;
		internals->tx_packets += sent;
		done += sent;
		if (sent < count)
			break;
		/* An invalid packet is consumed and counted; otherwise the caller would retry it
		 * indefinitely. */
		if (!count) {
			internals->tx_errors++;
			done++;
		}
	}
	rte_pktmbuf_free_bulk(packets, done);
	return done;
}
