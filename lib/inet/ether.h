/* SPDX-License-Identifier: BSD-3-Clause */
/* RoCEv2 over an Ethernet port: framing, IP addresses, neighbour resolution and queue sharing. */
#pragma once

#include "port.h"

/* Takes ownership of `ethernet`, and closes it on failure. Parses ip=, gw= and vlan= in `spec`. */
int ether_port_open(struct port *ethernet, const struct spec *spec, struct port **packet);

/* The Ethernet port below `packet`, or null if `packet` is not from ether_port_open(). */
struct port *ether_port_get_lower(struct port *packet);

/* `packet` must be from ether_port_open(). */
bool ether_port_has_gateway(struct port *packet);

/*
 * The host application's callback for all frames except RoCE packets and echo requests for the
 * port's addresses. It also gets ARP and neighbour discovery. Any lane's poll calls it, possibly on
 * several threads at once. `frame` is valid only during the call.
 */
typedef void ether_host_fn(void *arg, const uint8_t *frame, uint32_t len);

/* Call it while no lane is being polled. A null `receive` detaches the host. */
void ether_port_set_host(struct port *packet, ether_host_fn *receive, void *arg);

/*
 * Copies and sends whole Ethernet frames, from any thread, once a lane has been opened. Returns the
 * number sent, which is less than `n` if the Tx queue is full or locked, or if a frame is shorter
 * than its header or exceeds the MTU.
 */
uint16_t ether_port_send(struct port *packet, const struct frame *frames, uint16_t n);
