#!/bin/bash
# The rdmanic program, on devices that Debian's verbs programs hold.
source "$(dirname "$0")/../lib.sh"
enter_private_network
export XDG_CONFIG_HOME=$SCRATCH/config

# assert_json JQ_CONDITION COMMAND...: rdmanic's JSON for that command satisfies it.
assert_json() {
	rdmanic -j "${@:2}" | tee /dev/stderr | jq -e "$1" >/dev/null
}

has_lanes() {
	assert_json ".[0].lanes == $2" dev "$1" 2>/dev/null
}

start_rping_server() {
	start_server_job rdmanic run --dev "$1" rping -s -a 127.0.0.1 -V "${@:2}"
	wait_until assert_json 'any(.state == "LISTEN")' res show cm_id 2>/dev/null
}

# Leaves the client's id in $CLIENT.
start_rping_pair() {
	start_rping_server "$1"
	start_job rdmanic run --dev "$1" rping -c -a 127.0.0.1 -V -C 10000000
	CLIENT=$!
	wait_until assert_json 'length == 2' res show qp state rts 2>/dev/null
}

verify_idle_device() {
	assert_output '^dev local transport RoCEv2 .* lanes 0' rdmanic dev
	assert_json '.[0] | (.verbs_caps | index("mem_window")) and (.driver_caps | index("odp")) and
		(.verbs_caps - .driver_caps == .verbs_caps)' -d dev local
	assert_json '.[0].driver_caps | index("atomics") == null' d s local,caps=-atomics
	assert_json '.[0] | .state == "ACTIVE" and .caps == ["CM"]' -d l show local
	assert_output '^        "link": "local",' rdmanic -j -p link local
}
check "dev and link show an idle device, its two sets of capabilities apart" verify_idle_device

verify_link_decode() {
	assert_json '.[0].caps == ["SET_NODE_DESC", "EXT_INFO", "VIRT", "SWITCH_PORT_STATE_TABLE",
		"LINK_WIDTH_2X", "LINK_SPEED_HDR"]' link decode 0x3f00000000
	assert_json '.[0].caps == ["SM", "CM", "UNKNOWN", "UNKNOWN"]' link decode 0X8000004000010002
	assert_output 'caps: <CM>' rdmanic link decode 65536
	assert_failure 'decimal or hexadecimal' rdmanic link decode 00010000
	assert_failure 'hexadecimal with 0x' rdmanic link decode 2651e848
}
check "link decode names all 64 bits of a mask" verify_link_decode

verify_usage_errors() {
	assert_failure "'frob' is not a command" rdmanic frob
	assert_failure "'lokal' is not a kind of device" rdmanic dev lokal
	assert_failure 'could be decode or delete' rdmanic link de quick
	assert_failure "no field 'colour'" rdmanic res show qp colour red
	assert_failure "no process of this user has local=absent open" rdmanic stat local=absent
	assert_failure "needs -w FILE" rdmanic capture
	assert_failure "cannot write" rdmanic capture -w /dev/full --seconds 0.1
}
check "usage errors name their cause" verify_usage_errors

verify_res() {
	start_rping_pair local=res
	assert_json ".[0] | .lanes == 2 and (.pids | sort == ([$SERVER, $CLIENT] | sort))" dev local=res
	assert_json '.[0] | .dev == "local=res" and .qp == 2 and .cq == 2 and .cm_id == 3 and .mr > 2' res
	assert_json '.[0].lqpn == .[1].rqpn and .[1].lqpn == .[0].rqpn and all(.comm == "rping")' r s qp
	assert_json "length == 1 and .[0].pid == $CLIENT" res show qp dev local=res pid "$CLIENT" type RC
	assert_json 'length == 0' res show qp type UD
	assert_json 'map(select(.users > 0)) | length == 2' res show pd
	kill -STOP "$CLIENT"
	assert_output "process $CLIENT is not polling" rdmanic res
}
check "res lists what running programs hold, and says who does not answer" verify_res

verify_stat() {
	start_rping_pair local=stat
	assert_json '.[0].counters | .tx_packets > 0 and .drop_bad_icrc == 0' stat
	assert_json '.[0].per_second | .rx_bytes > 0 and (has("drop_bad_icrc") | not)' \
		stat watch local=stat --interval 200ms --count 1
}
check "stat shows counters and their rates" verify_stat

verify_lookup_by_interface() {
	start_rping_server udp=lo
	assert_json '.[0].dev == "udp=127.0.0.1"' res udp=lo
}
check "a udp= device is found by its interface" verify_lookup_by_interface

decode_capture() {
	tshark -r "$SCRATCH/traffic.pcap" --disable-protocol rpcordma "$@" 2>/dev/null
}

verify_capture() {
	install -m 644 /dev/null "$SCRATCH/traffic.pcap"
	start_job rdmanic capture local=cap -w "$SCRATCH/traffic.pcap" 2>"$SCRATCH/capture.log"
	local capture=$!
	wait_until grep -q capturing "$SCRATCH/capture.log"
	assert_failure "process $capture is already capturing" rdmanic capture local=cap -w -
	start_rping_server local=cap -C 5 -S 20001
	run_client rdmanic run --dev local=cap rping -c -a 127.0.0.1 -V -C 5 -S 20001
	kill -INT "$capture"
	wait "$capture"
	grep -q ' 0 missed' "$SCRATCH/capture.log"
	decode_capture >"$SCRATCH/decoded"
	grep -q 'CM: ConnectRequest' "$SCRATCH/decoded"
	[[ $(grep -c 'RC RDMA Read Request' "$SCRATCH/decoded") == 5 ]]
	[[ $(grep -c 'RC RDMA Write Last' "$SCRATCH/decoded") == 5 ]]
	[[ -z $(decode_capture -Y '_ws.malformed || !infiniband') ]]
	[[ $(stat -c %a "$SCRATCH/traffic.pcap") == 600 ]]
}
check "capture writes a pcap that tshark decodes" verify_capture

verify_named_devices() {
	rdmanic link add quick ' LOCAL=named, caps=-atomics '
	assert_json '.[0] | .dev == "local=named" and .name == "quick" and
		(.driver_caps | index("atomics") == null and index("odp") == null)' dev quick,caps=-odp
	assert_json 'any(.name == "quick")' link
	assert_failure 'already a device called quick' rdmanic link add quick local
	assert_failure 'cannot name a device' rdmanic link add ../outside local
	assert_failure 'cannot name a device' rdmanic link add local local=other
	assert_failure "no option 'mut'" rdmanic link add typo local,mut=1500
	printf '\xef\xbb\xbflocal=edited \r\n' >"$XDG_CONFIG_HOME/rdmanic/links/quick"
	assert_json '.[0].dev == "local=edited"' dev quick
	rdmanic link del quick
	assert_failure "no device called 'quick'" rdmanic link delete quick
	assert_failure "'quick' is not a kind of device" rdmanic dev quick
}
check "link add and link delete keep named devices" verify_named_devices

verify_delete_in_use() {
	rdmanic link add removable local=removable
	start_rping_pair removable
	start_job rdmanic run --dev removable ibv_asyncwatch >"$SCRATCH/watch.log"
	wait_until has_lanes removable 3
	rdmanic link delete removable
	wait_until grep -q IBV_EVENT_DEVICE_FATAL "$SCRATCH/watch.log"
	wait_until server_log_matches 'DISCONNECT EVENT|device removal'
}
check "deleting a device in use gives its users the removal event" verify_delete_in_use

verify_delete_is_denied() {
	rdmanic link add kept local=kept,caps=-user_delete
	start_rping_server kept
	assert_failure "in use by process $SERVER .*'user_delete'" rdmanic link delete kept
	has_lanes kept 1
	kill_job "$SERVER"
	rdmanic link delete kept
}
check "without user_delete a device in use stays" verify_delete_is_denied

# A device on a DPDK port, which Linux pings.
start_pinged_port() {
	create_unaddressed_veth "$1"
	ip address add 10.77.0.1/24 dev "${1}0"
	start_server_job rdmanic-perf --listen --dev port=net_af_packet0,ip=10.77.0.2/24 \
		--eal "--telemetry --vdev net_af_packet0,iface=${1}1"
	wait_until server_log_matches listening
	start_job ping -I "${1}0" -i 0.05 -c 500 10.77.0.2 >/dev/null
}

verify_port_capture() {
	start_pinged_port seen
	rdmanic capture port=net_af_packet0 -w "$SCRATCH/traffic.pcap" --count 10
	assert_output 'Echo \(ping\) reply' decode_capture
	ip link delete seen0
}
check "capture sees all frames of a port" verify_port_capture

verify_telemetry() {
	local name
	start_pinged_port told
	wait_until assert_json '.[0].counters.echo_replies > 0' stat port=net_af_packet0
	name=$(dpdk-telemetry.py <<<'/rdmanic/list' | jq -r '.[][0]')
	assert_output '"echo_replies": ?[1-9]' dpdk-telemetry.py <<<"/rdmanic/counters,$name"
}
check "the counters are in DPDK's telemetry" verify_telemetry
