#!/bin/bash
# SPDX-License-Identifier: BSD-3-Clause
# rdmanic-perf and the examples, as people type them.
source "$(dirname "$0")/../lib.sh"
enter_private_network

run_perf() {
	rdmanic-perf --seconds 0.02 "$@"
}

# assert_results JQ_CONDITION ARGUMENT...: the list of its results satisfies the condition.
assert_results() {
	run_perf --json "${@:2}" | tee /dev/stderr | jq -se "$1" >/dev/null
}

verify_transfer() {
	assert_results 'length > 0 and all(.verified and .msgs_per_s > 0 and .lat_p99_us >= .lat_p50_us and
		.lat_p50_us > 0 and (.bytes_per_s / .msgs_per_s / .size - 1 | fabs) < 1e-6)' --verify "$@"
}

verify_both_modes() {
	verify_transfer "$@"
	verify_transfer "$@" --mode lat
}
for op in send write read; do
	check "$op verifies" verify_both_modes --op $op --size 1,61,20011,1M
	check "$op verifies from the heap, unaligned, on many QPs and two lanes" \
		verify_transfer --op $op --size 100,70k --mem heap --offset 3 --qps 9 --lanes 2
done

verify_data_mode() {
	local mode
	for mode in bw lat; do
		assert_results "all(.data == \"$2\" and .messages > 0)" --op "$1" --data "$2" --mode $mode \
			--size 61,20011 --qps 3 --working-set 1M
	done
	verify_transfer --op "$1" --data "$2" --size 20011 --qps 3 --working-set 1M
}
check "send runs on fresh data" verify_data_mode send fresh
check "write runs on fresh data" verify_data_mode write fresh
check "read runs on cold data" verify_data_mode read cold
check "cold data cycles through 128 MiB" assert_results 'all(.working_set == 134217728)' --data cold --size 1M
check "NVMe reads run on fresh data" assert_results 'all(.messages > 0)' --op nvme-read --data fresh --working-set 1M
check "QPs in random order verify" verify_transfer --qps 100 --order random --burst 1
check "fadd verifies" verify_both_modes --op fadd
check "cswap verifies" verify_both_modes --op cswap
check "UC verifies" verify_both_modes --qp uc --size 64,20011
check "UD verifies" verify_both_modes --qp ud --size 64,1k
check "data survives a lossy device" verify_transfer --dev local,drop=5% --op write --size 64,100k
check "sizes are taken as people type them" \
	assert_results 'map(.size) == [4096, 4096, 4096, 4096, 4096, 1048576]' --size '4k,4K, 4KiB,4096,4 kib,1M'
check "data is not called verified unless it was" assert_results 'all(.verified == false)'

verify_usage_errors() {
	assert_failure "'lokal' is not a kind of device" run_perf --dev lokal
	assert_failure "no option 'mut'" run_perf --dev local,mut=1500
	assert_failure "op 'wirte' is not one of send" run_perf --op wirte
	assert_failure "size '4x'" run_perf --size 4x
	assert_failure 'a comma separates values' run_perf --size 1,024
	assert_failure "size '3G'" run_perf --size 3G
	assert_failure 'no option --sice' run_perf --sice 64
	assert_failure 'needs a value' run_perf --depth
	assert_failure 'UD message .* at most' run_perf --qp ud --size 64,1M
	assert_failure "'atomics' capability|no atomics" run_perf --dev local,caps=-atomics --op fadd
	assert_failure 'use --data cold' run_perf --op read --data fresh
	assert_failure 'needs immediate data' run_perf --dev local,caps=-immediates --op write --data fresh
	assert_failure 'no core 1000' run_perf --cpus 1000
	assert_failure 'nothing listens' run_perf --connect 127.0.0.1
	assert_failure 'reaches only this host' run_perf --connect 192.0.2.1
	assert_failure 'not an address of this host' run_perf --dev udp=192.0.2.1
}
check "usage errors name their cause" verify_usage_errors

verify_listener() {
	start_server_job rdmanic-perf --listen
	wait_until server_log_matches listening
	assert_failure 'port 18515' rdmanic-perf --listen
	run_client rdmanic-perf --connect localhost --op read --size 4k --seconds 2.2 --verify
	client_log_matches '1.00 s of'
	client_log_matches ' verified$'
}
check "a listener serves one client, which shows its progress" verify_listener

verify_prompt() {
	printf '%s\r\n' 'show ports' 'set operation WRITE' 'set size 4k' 'set burst = 8' start \
		'show qps' 'sleep 0.1' 'show stats' 'show counters' stop quit >"$SCRATCH/commands"
	rdmanic-perf -i <"$SCRATCH/commands" | tee "$SCRATCH/client.log"
	client_log_matches '^local: RoCEv2, up'
	client_log_matches ' rts +write$'
	client_log_matches '^running; [1-9]'
	client_log_matches '^tx_packets +[1-9]'
	client_log_matches '^ +4 KiB +[0-9]+ +8 '
	assert_failure "no setting 'colour'" rdmanic-perf -i <<<'set colour red'
	assert_failure 'stop before changing' rdmanic-perf -i <<<$'start\nset size 8'
}
check "the prompt shows, sets, starts and stops" verify_prompt

check "the hello example runs" assert_output '^hello from the lane$' hello

verify_rping_example() {
	start_server_job rping_example -s
	wait_until server_log_matches listening
	run_client rdmanic run rping -c -a 127.0.0.1 -V -C 7
	server_log_matches '^7 pings echoed'
	start_server_job rdmanic run --verbose rping -s -V
	wait_until server_log_matches listening
	run_client rping_example -c -a 127.0.0.1 -C 7
	client_log_matches '^7 pings verified'
}
check "the rping example talks to rping in both roles" verify_rping_example
