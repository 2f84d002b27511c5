/* SPDX-License-Identifier: BSD-3-Clause */
#include "peer.h"

#include <stdlib.h>

#include "clock.h"
#include "roce_qp.h"

/* Attempts are made after 0, 10, 50, 210, 850 and 3410 ms. */
constexpr uint64_t RETRY_INTERVAL_MIN_NS = 10 * NS_PER_MS;
constexpr uint8_t RETRY_BACKOFF_SHIFT = 2;
constexpr uint8_t ATTEMPTS_MAX = 6;
/* While the next hop is being resolved or the Tx ring is full. */
constexpr uint64_t BLOCKED_INTERVAL_NS = NS_PER_MS;

/* The periodic checks in a row that a confirmed MTU may fail. */
constexpr uint8_t MTU_CHECKS_MAX = 4;

/* Tested if the ports' MTU does not pass: Ethernet, most tunnels, and the minimum of IPv6. */
static const uint16_t common_mtus[] = { 1500, 1400, 1280 };

static void peer_inc_counter(const struct roce_peer *peer, enum counter counter)
{
	lane_inc_counter(&peer->lane->base, counter);
}

static uint16_t peer_table_get_max_mtu(const struct roce_lane *lane)
{
	return (uint16_t)RTE_MIN(load_relaxed(&lane->port->mtu), (uint32_t)PACKED_MTU_MAX);
}

/* A duplicate request may stand for a lost READ response. */
static uint64_t peer_table_count_retransmits(const struct roce_lane *lane)
{
	return lane->base.counters->value[COUNTER_RETRANSMITS] +
	       lane->base.counters->value[COUNTER_DUPLICATE_REQUESTS];
}

/* Sets the fields that describe the sender. */
static void probe_put_sender(const struct roce_lane *lane, uint8_t *mad, enum peer_probe_type type,
			     uint8_t dst_slot)
{
	put_be32(mad, PROBE_MAD_PREFIX);
	put_be16(mad + PROBE_TYPE_OFFSET, type);
	mad[PROBE_SRC_SLOT_OFFSET] = lane->base.slot;
	mad[PROBE_DST_SLOT_OFFSET] = dst_slot;
	put_be64(mad + PROBE_MAGIC_OFFSET, PROBE_MAGIC);
	put_be64(mad + PROBE_INCARNATION_OFFSET, lane->peers.incarnation);
	put_be32(mad + PROBE_FEATURES_OFFSET, lane->peers.features);
	put_be32(mad + PROBE_RX_BUFFER_OFFSET, lane->port_queue->rx_buffer_bytes);
	put_be16(mad + PROBE_MAX_MTU_OFFSET, peer_table_get_max_mtu(lane));
}

static uint32_t peer_get_datagram_len(const struct roce_peer *peer, uint16_t mtu)
{
	return RTE_ALIGN_FLOOR(mtu - inet_get_header_len(&peer->route.flow), 4);
}

/* With a `tested_mtu`, the probe is a packed datagram that is padded to that size. */
static int peer_send_request(struct roce_peer *peer, uint16_t tested_mtu)
{
	struct roce_lane *lane = peer->lane;
	uint8_t mad[MAD_LEN] = {};
	int ret;

	probe_put_sender(lane, mad, PROBE_REQUEST, peer->slot);
	put_be64(mad + PROBE_COOKIE_OFFSET, peer->by_key.key);
	put_be32(mad + PROBE_SERIAL_OFFSET, peer->next_serial++);
	put_be16(mad + PROBE_TESTED_MTU_OFFSET, tested_mtu);
	ret = tested_mtu ? gsi_send_padded(peer, mad, peer_get_datagram_len(peer, tested_mtu))
			 : gsi_send(&lane->base, &peer->route, mad);
	if (ret == 0)
		peer_inc_counter(peer, COUNTER_PEER_PROBES_SENT);
	return ret;
}

/* Returns as gsi_send(). */
static int peer_send_probe(struct roce_peer *peer)
{
	peer->awaits_answer = true;
	return peer_send_request(peer, 0);
}

static bool peer_needs_mtu_probe(const struct roce_peer *peer)
{
	return peer->features & PEER_FEATURE_PACKING && peer->confirmed_mtu < peer->max_mtu;
}

/* A packed datagram is larger than a standard packet, so the path must be shown to carry one. */
static void peer_send_mtu_probes(struct roce_peer *peer)
{
	peer_send_request(peer, peer->max_mtu);
	for (size_t i = 0; i < RTE_DIM(common_mtus) && peer->attempt_count; i++) {
		if (common_mtus[i] < peer->max_mtu && common_mtus[i] > peer->confirmed_mtu)
			peer_send_request(peer, common_mtus[i]);
	}
}

static void peer_schedule_retry(struct roce_peer *peer)
{
	struct rdmanic_lane *lane = &peer->lane->base;
	const uint64_t interval_ns = RETRY_INTERVAL_MIN_NS
				     << RETRY_BACKOFF_SHIFT * peer->attempt_count;

	if (++peer->attempt_count < ATTEMPTS_MAX)
		timer_start(&lane->timers, &peer->timer, lane->now_ns + interval_ns);
}

static void peer_handle_timer(struct timer *timer, uint64_t now_ns)
{
	struct roce_peer *peer = container_of(timer, struct roce_peer, timer);

	if (list_empty(&peer->pending_qps)) {
		if (list_empty(&peer->qps) || !peer_needs_mtu_probe(peer))
			return;
		peer_send_mtu_probes(peer);
	} else if (peer_send_probe(peer) == -EAGAIN) {
		timer_start(&peer->lane->base.timers, timer, now_ns + BLOCKED_INTERVAL_NS);
		return;
	}
	peer_schedule_retry(peer);
}

static void peer_set_confirmed_mtu(struct roce_peer *peer, uint16_t mtu)
{
	uint32_t body_len;

	peer->confirmed_mtu = mtu;
	peer->packed_path_mtu = 0;
	peer->mtu_check_count = 0;
	if (!mtu)
		return;
	peer->datagram_len = peer_get_datagram_len(peer, mtu);
	body_len = peer->datagram_len - PACKED_OVERHEAD;
	peer->train_bytes_max =
		RTE_MIN(GSO_MESSAGE_BYTES_MAX / peer->datagram_len, (uint32_t)PORT_BURST) *
		body_len;
	/* A record may be divided between two datagrams, but not three. */
	peer->packed_path_mtu = body_len - PACKED_RECORD_HEADER_LEN - TRANSPORT_HEADERS_MAX;
}

/* An rdmanic QPN begins with its lane's slot, which is never 0. */
static bool peer_can_negotiate(const struct roce_peer *peer)
{
	return peer->lane->peers.features && peer->slot;
}

static void peer_add_pending_qp(struct roce_peer *peer, struct roce_qp *qp)
{
	struct rdmanic_lane *lane = &peer->lane->base;

	qp->path.features = 0;
	qp->peer_link.serial = peer->next_serial;
	list_append(&peer->pending_qps, &qp->peer_link.node);
	if (!peer_can_negotiate(peer))
		return;
	peer->attempt_count = 0;
	timer_reduce(&lane->timers, &peer->timer,
		     lane->now_ns + (peer->awaits_answer ? RETRY_INTERVAL_MIN_NS : 0));
}

void peer_renegotiate(struct roce_qp *qp)
{
	struct roce_peer *peer = qp->peer_link.peer;

	if (!peer || (!qp->path.features && peer->timer.expiry_ns != TIMEOUT_INFINITE))
		return;
	if (qp->path.features) {
		peer_inc_counter(peer, COUNTER_RENEGOTIATIONS);
		peer_set_confirmed_mtu(peer, 0);
		peer->first_serial = peer->next_serial;
	}
	peer->route.epoch = 0; /* resolve the next hop again */
	list_remove(&qp->peer_link.node);
	peer_add_pending_qp(peer, qp);
}

static uint64_t peer_compute_key(const struct peer_table *table, const struct flow *flow,
				 uint8_t slot)
{
	uint64_t state =
		table->hash_seed ^ ((uint64_t)slot << 16 | (uint64_t)flow->tos << 8 | flow->ttl);

	return ip_hash(&flow->dst, ip_hash(&flow->src, random_next(&state)));
}

/* Returns the peer with `key` that has the address `ip` and the lane `slot`, or null. */
static struct roce_peer *peer_find(const struct peer_table *table, uint64_t key,
				   const struct in6_addr *ip, uint8_t slot)
{
	hash_table_for_each_match(node, &table->by_key, key) {
		struct roce_peer *peer = container_of(node, struct roce_peer, by_key);

		if (peer->slot == slot && ip_equal(&peer->route.flow.dst, ip))
			return peer;
	}
	return nullptr;
}

static struct roce_peer *peer_create(struct roce_lane *lane, uint64_t key, const struct flow *flow,
				     uint8_t slot)
{
	struct roce_peer *peer = malloc(sizeof(*peer));

	if (!peer)
		return nullptr;
	*peer = (struct roce_peer){ .slot = slot,
				    .next_sequence = random_next(&lane->base.random),
				    .route.flow = *flow,
				    .lane = lane };
	peer->first_serial = peer->next_serial = (uint32_t)random_next(&lane->base.random);
	timer_init(&peer->timer, peer_handle_timer);
	keepalive_init(&peer->keepalive, &lane->base);
	list_init(&peer->qps);
	list_init(&peer->pending_qps);
	list_init(&peer->idle_node);
	list_append(&lane->peers.list, &peer->node);
	hash_table_add(&lane->peers.by_key, &peer->by_key, key);
	return peer;
}

int peer_attach(struct roce_qp *qp, const struct flow *qp_flow, uint32_t dest_qpn)
{
	struct roce_lane *lane = roce_qp_get_lane(qp);
	const uint8_t slot = qpn_get_slot(dest_qpn);
	struct flow flow = *qp_flow;
	struct roce_peer *peer;
	uint64_t key;

	flow.tos = (flow.tos & ~TOS_ECN) | ECN_CAPABLE;
	key = peer_compute_key(&lane->peers, &flow, slot);
	peer = peer_find(&lane->peers, key, &flow.dst, slot);
	if (!peer)
		peer = peer_create(lane, key, &flow, slot);
	if (!peer)
		return set_error_no_memory("a QP's peer");
	peer_detach(qp);
	list_remove(&peer->idle_node);
	qp->peer_link.peer = peer;
	lane_update_time(&lane->base);
	peer_add_pending_qp(peer, qp);
	return 0;
}

void peer_detach(struct roce_qp *qp)
{
	struct roce_peer *peer = qp->peer_link.peer;

	if (!peer)
		return;
	list_remove(&qp->peer_link.node);
	qp->peer_link = (struct peer_link){};
	qp->path.features = 0;
	if (list_empty(&peer->qps) && list_empty(&peer->pending_qps))
		list_append(&peer->lane->peers.idle_list, &peer->idle_node);
}

static struct roce_qp *peer_get_qp(const struct list *node)
{
	return list_entry(node, struct roce_qp, peer_link.node);
}

/* Returns true if the peer is new, has restarted or has changed its features. */
static bool peer_update_identity(struct roce_peer *peer, const uint8_t *mad)
{
	const uint64_t incarnation = get_be64(mad + PROBE_INCARNATION_OFFSET);
	const uint32_t features =
		get_be32(mad + PROBE_FEATURES_OFFSET) & peer->lane->peers.features;

	if (incarnation == peer->incarnation && features == peer->features)
		return false;
	peer_inc_counter(peer,
			 peer->incarnation ? COUNTER_PEER_RESTARTS : COUNTER_PEERS_NEGOTIATED);
	peer->incarnation = incarnation;
	peer->features = features;
	peer->first_serial = get_be32(mad + PROBE_SERIAL_OFFSET);
	peer_set_confirmed_mtu(peer, 0);
	list_for_each(node, &peer->qps)
		peer_get_qp(node)->path.features = features;
	return true;
}

/* Returns true if any QP was waiting for the answer to probe `serial`. */
static bool peer_confirm_qps(struct roce_peer *peer, uint32_t serial)
{
	bool has_confirmed = false;

	list_for_each(node, &peer->pending_qps) {
		struct roce_qp *qp = peer_get_qp(node);

		if (serial_is_before(serial, qp->peer_link.serial))
			break;
		list_remove(node);
		list_append(&peer->qps, node);
		qp->path.features = peer->features;
		has_confirmed = true;
	}
	return has_confirmed;
}

static void peer_handle_answer(struct roce_peer *peer, const uint8_t *mad)
{
	const uint16_t tested_mtu = get_be16(mad + PROBE_TESTED_MTU_OFFSET);
	bool has_progress = peer_update_identity(peer, mad);

	has_progress |= peer_confirm_qps(peer, get_be32(mad + PROBE_SERIAL_OFFSET));
	peer->awaits_answer = false;
	peer->rx_buffer_bytes = get_be32(mad + PROBE_RX_BUFFER_OFFSET);
	peer->max_mtu =
		RTE_MIN(get_be16(mad + PROBE_MAX_MTU_OFFSET), peer_table_get_max_mtu(peer->lane));
	if (peer->max_mtu < PACKED_MTU_MIN)
		peer->max_mtu = 0;
	if (tested_mtu >= PACKED_MTU_MIN && tested_mtu <= peer->max_mtu &&
	    tested_mtu >= peer->confirmed_mtu)
		peer_set_confirmed_mtu(peer, tested_mtu);
	if (!has_progress)
		return;
	peer->attempt_count = 0;
	if (peer_needs_mtu_probe(peer))
		peer_send_mtu_probes(peer);
	if (!list_empty(&peer->pending_qps))
		peer_send_probe(peer);
	peer_schedule_retry(peer);
}

/* Returns the peer whose probe `mad` answers, or null if it is stale or invalid. */
static struct roce_peer *peer_match_answer(const struct peer_table *table, const struct flow *flow,
					   const uint8_t *mad)
{
	struct roce_peer *peer = peer_find(table, get_be64(mad + PROBE_COOKIE_OFFSET), &flow->src,
					   mad[PROBE_SRC_SLOT_OFFSET]);

	if (!peer || get_be16(mad + PROBE_TYPE_OFFSET) != PROBE_ANSWER ||
	    !get_be64(mad + PROBE_INCARNATION_OFFSET) ||
	    get_be32(mad + PROBE_SERIAL_OFFSET) - peer->first_serial >=
		    peer->next_serial - peer->first_serial)
		return nullptr;
	return peer;
}

static void probe_send_answer(struct roce_lane *lane, const struct flow *flow,
			      const uint8_t *request)
{
	struct route route = { .flow = { .src = flow->dst,
					 .dst = flow->src,
					 .src_port = flow->src_port | SOURCE_PORT_FIRST,
					 .tos = flow->tos & ~TOS_ECN,
					 .ttl = DEFAULT_TTL } };
	uint8_t mad[MAD_LEN] = {};

	probe_put_sender(lane, mad, PROBE_ANSWER, request[PROBE_SRC_SLOT_OFFSET]);
	put_be64(mad + PROBE_COOKIE_OFFSET, get_be64(request + PROBE_COOKIE_OFFSET));
	put_be32(mad + PROBE_SERIAL_OFFSET, get_be32(request + PROBE_SERIAL_OFFSET));
	put_be16(mad + PROBE_TESTED_MTU_OFFSET, get_be16(request + PROBE_TESTED_MTU_OFFSET));
	gsi_send(&lane->base, &route, mad);
}

void peer_receive_probe(struct roce_lane *lane, const struct flow *flow, const uint8_t *mad,
			bool forwarded)
{
	const uint8_t slot = mad[PROBE_DST_SLOT_OFFSET];

	if (slot != lane->base.slot) {
		if (forwarded || !slot || gsi_forward(&lane->base, slot, flow, mad) < 0)
			lane_inc_counter(&lane->base, COUNTER_DROP_PEER_PROBE);
	} else if (lane->peers.features && get_be16(mad + PROBE_TYPE_OFFSET) == PROBE_REQUEST) {
		probe_send_answer(lane, flow, mad);
	} else {
		struct roce_peer *peer = peer_match_answer(&lane->peers, flow, mad);

		if (peer)
			peer_handle_answer(peer, mad);
		else
			lane_inc_counter(&lane->base, COUNTER_DROP_PEER_PROBE);
	}
}

int peer_table_init(struct roce_lane *lane)
{
	struct peer_table *table = &lane->peers;

	if (lane->port_queue)
		table->features = PEER_FEATURES_SUPPORTED & ~lane->port->disabled_features;
	table->incarnation = random_next(&lane->base.random) | 1;
	table->seen_retransmit_count = peer_table_count_retransmits(lane);
	table->hash_seed = random_next(&lane->base.random);
	list_init(&table->list);
	list_init(&table->idle_list);
	return hash_table_init(&table->by_key);
}

static void peer_free(struct roce_peer *peer)
{
	timer_stop(&peer->lane->base.timers, &peer->timer);
	keepalive_fini(&peer->keepalive);
	hash_table_remove(&peer->lane->peers.by_key, &peer->by_key);
	list_remove(&peer->node);
	list_remove(&peer->idle_node);
	free(peer);
}

/*
 * If the path's MTU falls, full datagrams are lost but a single retransmitted packet passes, so the
 * QP never times out for long. Loss therefore makes a peer that is in use confirm its MTU again.
 */
static void peer_check_mtu(struct roce_peer *peer)
{
	if (!peer->confirmed_mtu || list_empty(&peer->qps) ||
	    (!peer->mtu_check_count && peer->checked_sequence == peer->next_sequence))
		return;
	if (peer->mtu_check_count++ < MTU_CHECKS_MAX) {
		peer_send_request(peer, peer->confirmed_mtu);
		peer->checked_sequence = peer->next_sequence;
		peer->lane->peers.is_checking_mtu = true;
	} else {
		peer_renegotiate(peer_get_qp(peer->qps.next));
	}
}

void peer_table_run_periodic(struct roce_lane *lane)
{
	const uint64_t retransmit_count = peer_table_count_retransmits(lane);
	struct peer_table *table = &lane->peers;
	const bool has_loss = retransmit_count != table->seen_retransmit_count;

	list_for_each(node, &table->idle_list) {
		struct roce_peer *peer = list_entry(node, struct roce_peer, idle_node);

		if (!peer->train_number)
			peer_free(peer);
	}
	if (!has_loss && !table->is_checking_mtu)
		return;
	table->seen_retransmit_count = retransmit_count;
	table->is_checking_mtu = false;
	list_for_each(node, &table->list) {
		struct roce_peer *peer = list_entry(node, struct roce_peer, node);

		if (has_loss || peer->mtu_check_count)
			peer_check_mtu(peer);
	}
}

void peer_table_fini(struct roce_lane *lane)
{
	if (!lane->peers.by_key.buckets)
		return;
	list_for_each(node, &lane->peers.list)
		peer_free(list_entry(node, struct roce_peer, node));
	hash_table_fini(&lane->peers.by_key);
}
