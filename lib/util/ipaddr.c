/* SPDX-License-Identifier: BSD-3-Clause */
#include "ipaddr.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <stdio.h>

#include "clock.h"
#include "error.h"
#include "text.h"

constexpr uint16_t V4_PREFIX_OFFSET = 96;
constexpr uint16_t ENDPOINT_BYTES = 272;

bool ip_in_prefix(const struct in6_addr *ip, const struct ip_prefix *prefix)
{
	unsigned int byte_count = prefix->bits / 8;
	unsigned int bit_count = prefix->bits % 8;

	if (ip_is_v4(ip) != ip_is_v4(&prefix->ip) || memcmp(ip, &prefix->ip, byte_count) != 0)
		return false;
	return bit_count == 0 ||
	       (ip->s6_addr[byte_count] ^ prefix->ip.s6_addr[byte_count]) >> (8 - bit_count) == 0;
}

struct ip_string ip_format(const struct in6_addr *ip)
{
	struct ip_string out;

	if (ip_is_v4(ip))
		inet_ntop(AF_INET, &ip->s6_addr32[3], out.text, sizeof(out.text));
	else
		inet_ntop(AF_INET6, ip, out.text, sizeof(out.text));
	return out;
}

struct ip_string ip_format_endpoint(const struct in6_addr *ip, uint16_t port)
{
	struct ip_string out;

	snprintf(out.text, sizeof(out.text), ip_is_v4(ip) ? "%.45s:%u" : "[%.45s]:%u",
		 ip_format(ip).text, port);
	return out;
}

static char *ip_strip_brackets(char *text)
{
	size_t len = strlen(text);

	if (len < 2 || text[0] != '[' || text[len - 1] != ']')
		return text;
	text[len - 1] = '\0';
	return text + 1;
}

int ip_parse(const char *text, struct in6_addr *ip)
{
	char copy[ENDPOINT_BYTES];
	const char *address_text;
	uint32_t v4;
	int ret = text_copy_trimmed(copy, sizeof(copy), text);

	if (ret < 0)
		return ret;
	address_text = ip_strip_brackets(copy);
	if (inet_pton(AF_INET, address_text, &v4) == 1)
		*ip = ip_from_v4(v4);
	else if (inet_pton(AF_INET6, address_text, ip) != 1)
		return set_error(EINVAL, "'%s' is not an IP address like 192.0.2.1 or 2001:db8::1",
				 text);
	return 0;
}

int ip_parse_prefix(const char *text, struct ip_prefix *prefix)
{
	char copy[ENDPOINT_BYTES];
	char *length = copy;
	unsigned int offset;
	uint64_t bits;
	int ret = text_copy_trimmed(copy, sizeof(copy), text);

	if (ret == 0)
		ret = ip_parse(strsep(&length, "/"), &prefix->ip);
	if (ret < 0)
		return ret;
	offset = ip_is_v4(&prefix->ip) ? V4_PREFIX_OFFSET : 0;
	bits = offset ? 24 : 64;
	if (length) {
		ret = text_parse_number("prefix length", length, 0, 128 - offset, &bits);
		if (ret < 0)
			return ret;
	}
	prefix->bits = (uint8_t)(offset + bits);
	return 0;
}

static int ip_resolve_host(const char *name, struct in6_addr *ip)
{
	const struct addrinfo hints = { .ai_socktype = SOCK_DGRAM };
	const struct addrinfo *selected;
	struct addrinfo *results;
	uint16_t port;
	int ret = getaddrinfo(name, nullptr, &hints, &results);

	if (ret != 0)
		return set_error(EINVAL, "'%s' is neither an IP address nor a known host: %s", name,
				 gai_strerror(ret));
	/* Prefer IPv4, because devices often have no IPv6 address. */
	for (selected = results; selected->ai_family != AF_INET && selected->ai_next;)
		selected = selected->ai_next;
	ret = ip_from_sockaddr(selected->ai_addr, ip, &port);
	freeaddrinfo(results);
	return ret;
}

int ip_parse_endpoint(const char *text, struct in6_addr *ip, uint16_t *port)
{
	char host[ENDPOINT_BYTES];
	char *colon;
	int ret = text_copy_trimmed(host, sizeof(host), text);

	if (ret < 0)
		return ret;
	colon = strrchr(host, ':');
	if (colon && colon > host && (colon == strchr(host, ':') || colon[-1] == ']')) {
		uint64_t number;

		ret = text_parse_number("port", colon + 1, 0, UINT16_MAX, &number);
		if (ret < 0)
			return ret;
		*port = (uint16_t)number;
		*colon = '\0';
	}
	ret = ip_parse(host, ip);
	/* The resolver would read a mistyped address such as 10.1.2 as some other address. */
	if (ret == 0 || strpbrk(host, ":/") || host[strspn(host, "0123456789.")] == '\0')
		return ret;
	return ip_resolve_host(host, ip);
}

int ip_from_sockaddr(const struct sockaddr *addr, struct in6_addr *ip, uint16_t *port)
{
	if (!addr)
		return set_error(EINVAL, "the socket address is NULL");
	if (addr->sa_family == AF_INET) {
		const struct sockaddr_in *v4 = (const struct sockaddr_in *)addr;

		*ip = ip_from_v4(v4->sin_addr.s_addr);
		*port = ntohs(v4->sin_port);
	} else if (addr->sa_family == AF_INET6) {
		const struct sockaddr_in6 *v6 = (const struct sockaddr_in6 *)addr;

		*ip = v6->sin6_addr;
		*port = ntohs(v6->sin6_port);
	} else {
		return set_error(EAFNOSUPPORT, "sa_family %d is neither AF_INET nor AF_INET6",
				 addr->sa_family);
	}
	return 0;
}

socklen_t ip_to_sockaddr(const struct in6_addr *ip, uint16_t port, struct sockaddr_storage *addr)
{
	const struct sockaddr_in v4 = { .sin_family = AF_INET,
					.sin_port = htons(port),
					.sin_addr.s_addr = ip_to_v4(ip) };
	const struct sockaddr_in6 v6 = { .sin6_family = AF_INET6,
					 .sin6_port = htons(port),
					 .sin6_addr = *ip };

	memset(addr, 0, sizeof(*addr));
	if (ip_is_v4(ip)) {
		memcpy(addr, &v4, sizeof(v4));
		return sizeof(v4);
	}
	memcpy(addr, &v6, sizeof(v6));
	return sizeof(v6);
}

uint64_t ip_hash(const struct in6_addr *ip, uint64_t seed)
{
	uint64_t halves[2];

	memcpy(halves, ip, sizeof(halves));
	for (size_t i = 0; i < RTE_DIM(halves); i++) {
		seed ^= halves[i];
		seed = random_next(&seed);
	}
	return seed;
}
