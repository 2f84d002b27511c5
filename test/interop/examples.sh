#!/bin/bash
# SPDX-License-Identifier: BSD-3-Clause
# The examples that need no privilege and no peer host.
source "$(dirname "$0")/../lib.sh"
enter_private_network

export RDMANIC_DEV
RDMANIC_DEV=local=$(get_unique_name)

verify_nvme_backend() {
	local op
	start_server_job nvmet_backend
	wait_until server_log_matches 'serving nqn'
	for op in nvme-write nvme-read; do
		assert_output '"verified": true' rdmanic-perf --connect 127.0.0.1 --seconds 0.05 --json \
			--op "$op" --overwrite --verify --size 512,4k,1M
	done
	kill -TERM "$SERVER"
	wait "$SERVER"
	server_log_matches '^wrote [1-9][0-9]* bytes, read [1-9][0-9]* bytes$'
}

for spec in "$RDMANIC_DEV" udp=127.0.0.1 tcp=127.0.0.1; do
	check "hello on ${spec%%=*}" assert_output '^hello from the lane$' hello "$spec"
	check "lanes on ${spec%%=*}" assert_output '^4 lanes verified$' lanes "$spec"
	check "epoll_loop on ${spec%%=*}" assert_output '^16 messages verified$' epoll_loop "$spec"
done
check "nvmet_backend returns the data that a host wrote" verify_nvme_backend
