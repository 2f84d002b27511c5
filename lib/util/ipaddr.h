/* SPDX-License-Identifier: BSD-3-Clause */
/* IPv4 and IPv6 addresses as struct in6_addr. IPv4 addresses are IPv4-mapped, as in a GID. */
#pragma once

#include <netinet/in.h>
#include <string.h>
#include <sys/socket.h>

#include "bits.h"

static inline bool ip_equal(const struct in6_addr *a, const struct in6_addr *b)
{
	return memcmp(a, b, sizeof(*a)) == 0;
}

static inline bool ip_is_v4(const struct in6_addr *ip)
{
	return IN6_IS_ADDR_V4MAPPED(ip);
}

/* In network byte order, like the argument of ip_from_v4(). */
static inline uint32_t ip_to_v4(const struct in6_addr *ip)
{
	return ip->s6_addr32[3];
}

static inline struct in6_addr ip_from_v4(uint32_t v4)
{
	struct in6_addr ip = IN6ADDR_ANY_INIT;

	ip.s6_addr32[2] = htonl(0xffff);
	ip.s6_addr32[3] = v4;
	return ip;
}

static inline bool ip_is_any(const struct in6_addr *ip)
{
	return ip_is_v4(ip) ? ip_to_v4(ip) == 0 : IN6_IS_ADDR_UNSPECIFIED(ip);
}

static inline bool ip_is_multicast(const struct in6_addr *ip)
{
	return ip_is_v4(ip) ? IN_MULTICAST(ntohl(ip_to_v4(ip))) : IN6_IS_ADDR_MULTICAST(ip);
}

static inline bool ip_is_loopback(const struct in6_addr *ip)
{
	return ip_is_v4(ip) ? ip->s6_addr[12] == IN_LOOPBACKNET : IN6_IS_ADDR_LOOPBACK(ip);
}

/* A keyed hash. With a random `seed`, peers cannot force collisions. */
uint64_t ip_hash(const struct in6_addr *ip, uint64_t seed);

/* The IP and UDP header fields of a packet. */
struct flow {
	struct in6_addr src;
	struct in6_addr dst;
	uint32_t label;
	uint16_t src_port;
	uint8_t tos; /* with the ECN bits */
	uint8_t ttl;
};

struct endpoint {
	struct in6_addr ip;
	uint16_t port;
};

struct ip_prefix {
	struct in6_addr ip;
	uint8_t bits; /* counted in the 128-bit form, so an IPv4 /24 is 120 */
};

bool ip_in_prefix(const struct in6_addr *ip, const struct ip_prefix *prefix);

/* Returned by value, so that `ip_format(&ip).text` can be a printf argument. */
struct ip_string {
	char text[INET6_ADDRSTRLEN + sizeof("[]:65535")];
};

struct ip_string ip_format(const struct in6_addr *ip);
struct ip_string ip_format_endpoint(const struct in6_addr *ip, uint16_t port);

/* These return 0 or the result of set_error(). Ports are in host byte order. */
int ip_parse(const char *text, struct in6_addr *ip);
int ip_parse_prefix(const char *text, struct ip_prefix *prefix); /* no length: /24 or /64 */
/* Leaves `*port` unchanged if `text` has no port. */
int ip_parse_endpoint(const char *text, struct in6_addr *ip, uint16_t *port);
int ip_from_sockaddr(const struct sockaddr *addr, struct in6_addr *ip, uint16_t *port);

socklen_t ip_to_sockaddr(const struct in6_addr *ip, uint16_t port, struct sockaddr_storage *addr);
