/* SPDX-License-Identifier: BSD-3-Clause */
/* Prints the first device's GID table as a line, and again after each IBV_EVENT_GID_CHANGE. */
#include <arpa/inet.h>

#include "verbs_loopback.h"

static void print_gid_table(struct ibv_context *context)
{
	struct ibv_gid_entry entries[16];
	const ssize_t count = ibv_query_gid_table(context, entries, 16, 0);
	char text[INET6_ADDRSTRLEN];

	CHECK(count >= 0);
	for (ssize_t i = 0; i < count; i++)
		printf("%s%u=%s", i ? " " : "", entries[i].gid_index,
		       inet_ntop(AF_INET6, &entries[i].gid, text, sizeof(text)));
	puts(count ? "" : "empty");
	fflush(stdout);
}

int main(void)
{
	struct ibv_context *context = loopback_create().context;
	struct ibv_async_event event;

	print_gid_table(context);
	while (ibv_get_async_event(context, &event) == 0) {
		if (event.event_type == IBV_EVENT_GID_CHANGE && event.element.port_num == 1)
			print_gid_table(context);
		ibv_ack_async_event(&event);
	}
	return 1;
}
