#!/bin/bash
# The extensions between two udp= devices, as tshark sees them.
source "$(dirname "$0")/../lib.sh"
enter_private_network
ip link set lo mtu 1500

decode_capture() {
	tshark -r "$SCRATCH/traffic.pcap" --disable-protocol rpcordma "$@" 2>/dev/null
}

count_is_positive() {
	rdmanic stat udp=127.0.0.1 | grep -E "\<$1 +[1-9]"
}

verify_capture_shows_packed_packets() {
	start_server_job rdmanic-perf --dev udp=127.0.0.1 --listen
	wait_until server_log_matches 'listening on'
	start_job rdmanic-perf --dev udp=127.0.0.2 --connect 127.0.0.1 --op write --size 3000 \
		--mode lat --rate 1000 --seconds 30
	wait_until count_is_positive packed_datagrams_sent
	rdmanic capture udp=127.0.0.1 -w "$SCRATCH/traffic.pcap" --count 200
	decode_capture -T fields -e _ws.col.Info -e _ws.malformed >"$SCRATCH/decoded"
	grep -q 'RC RDMA Write Middle' "$SCRATCH/decoded"
	grep -q 'RC Acknowledge' "$SCRATCH/decoded"
	[[ $(grep -c -E 'Unknown OpCode|Malformed' "$SCRATCH/decoded") == 0 ]]
}
check "a capture shows the packets of packed datagrams" verify_capture_shows_packed_packets
