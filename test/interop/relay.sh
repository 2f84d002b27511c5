#!/bin/bash
# SPDX-License-Identifier: BSD-3-Clause
# bench/relay applies the delay, loss, reordering and rate of its options, as ping observes them.
source "$(dirname "$0")/../lib.sh"
source "$(dirname "$0")/../relay-lib.sh"
enter_private_network

# run_ping_burst COUNT OPTION...: sends all requests at once, and prints the replies' lines.
run_ping_burst() {
	in_a ping -c "$1" -l "$1" -W 0.5 "${@:2}" 10.77.0.2 | grep icmp_seq
}

verify_delay() {
	start_relay --delay-us 10000
	run_ping_burst 3 | awk -F 'time=' '$2 + 0 < 20 { exit 1 }'
}
check "the round trip takes at least twice the delay" verify_delay

verify_loss() {
	local counts=() _
	for _ in 1 2; do
		start_relay --loss 20% --seed 7
		run_ping_burst 100 -4 >/dev/null
		stop_relay
		counts+=("$(get_relay_counter a lost)")
	done
	((counts[0] == counts[1] && counts[0] > 8 && counts[0] < 35))
}
check "a seed determines the losses" verify_loss

verify_reordering() {
	start_relay --reorder 30% --reorder-delay-us 50000
	run_ping_burst 50 | grep -o 'seq=[0-9]*' >"$SCRATCH/replies"
	assert_failure disorder sort -cV "$SCRATCH/replies"
}
check "packets overtake each other" verify_reordering

verify_bottleneck() {
	start_relay --rate-mbit 1 --queue 8k
	# At 1 Mbit/s, a packet of 1,000 bytes takes 8 ms in each direction.
	run_ping_burst 50 -s 972 | awk -F 'time=' '$2 + 0 < 16 { exit 1 }'
	stop_relay
	(($(get_relay_counter a queue_drops) > 0))
}
check "a bottleneck delays packets, and drops those that exceed its queue" verify_bottleneck
