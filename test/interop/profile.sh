#!/bin/bash
# SPDX-License-Identifier: BSD-3-Clause
# The latency profiler's programs and files. sim/trace_test.cc checks its accuracy.
source "$(dirname "$0")/../lib.sh"
source "$(dirname "$0")/verbs-lib.sh"
enter_private_network
cd "$SCRATCH" || exit

# assert_json JQ_CONDITION FILE
assert_json() {
	cat "$2"
	jq -se "$1" "$2" >/dev/null
}

verify_percentiles() {
	rdmanic-perf --mode lat --seconds 0.1 --profile --json >result.json
	assert_json '.[0].lat_us | [.min, .p50, .p90, .p99, ."p99.9", ."p99.99", ."p99.999", .max] |
		. == sort and .[0] > 0' result.json
	assert_json '.[0].profile.stages_us | .total.samples > 0 and
		((.post.mean + .transmit.mean + .peer.mean + .acknowledge.mean + .completion.mean) /
		.total.mean - 1 | fabs) < 0.001' result.json
}
check "percentiles are in order, and the stages add up" verify_percentiles

# A closed loop would show a stopped peer in one sample. Here every request that fell due does.
verify_no_coordinated_omission() {
	start_server_job rdmanic-perf --listen
	wait_until server_log_matches listening
	start_job rdmanic-perf --connect 127.0.0.1 --op read --rate 10k --seconds 3 --profile --json \
		>result.json 2>progress.log
	wait_until grep -q '1.00 s of' progress.log
	kill -STOP "$SERVER"
	sleep 0.5
	kill -CONT "$SERVER"
	wait $!
	assert_json '.[0] | .lat_us.max > 490000 and .lat_us.p90 > 150000' result.json
	# The listener sometimes sleeps between requests, and may have been stopped while asleep.
	assert_json '.[0].profile | .stages_us.peer.max > 490000 and
		([.outliers["peer", "wake-up"].max_us] | max > 490000)' result.json
}
check "an open loop counts every request that a stall held up" verify_no_coordinated_omission

verify_sweep_report() {
	rdmanic-perf --sweep --seconds 0.02 --json --report 'a<b>.html' >result.json
	assert_json 'length == 8 and (map(.rate) | . == unique)' result.json
	grep -q '<svg' 'a<b>.html'
	grep -q 'a&#60;b&#62;.html' 'a<b>.html'
	assert_exit_status 1 '' grep -E '<b>|src=|href=|url\(' 'a<b>.html'
}
check "a sweep makes a page that needs nothing else, with the user's text as text" verify_sweep_report

verify_hdr_output() {
	assert_output '^ +[0-9.]+ .?s +[0-9]+ #+$' rdmanic-perf --mode lat --seconds 0.05 --histogram --hdr out.hgrm
	assert_output '^ +Value +Percentile +TotalCount +1/\(1-Percentile\)$' cat out.hgrm
	assert_output '^#\[Max += +[0-9.]+, Total count += +[1-9]' cat out.hgrm
	awk '/^ +[0-9]/ { print $1, $2, $3 }' out.hgrm | sort -c -s -g -k 1,1 -k 2,2
	assert_failure '/none/out.hgrm' rdmanic-perf --hdr /none/out.hgrm
}
check "histograms go to the terminal and to HdrHistogram's format" verify_hdr_output

verify_run_profile() {
	start_server ibv_rc_pingpong -n 300
	run_client rdmanic run --profile --profile-json result.json --report page.html -- \
		ibv_rc_pingpong -n 300 127.0.0.1
	client_log_matches '^  acknowledge '
	assert_json '.[0].profile.stages_us.total.samples == 300' result.json
	grep -q '<svg' page.html
	assert_exit_status 42 '' rdmanic run --profile sh -c 'exit 42'
}
check "rdmanic run profiles an unmodified program" verify_run_profile
