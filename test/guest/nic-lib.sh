# shellcheck shell=bash
# What the tests of RDMA through VFIO share.

source "$(dirname "${BASH_SOURCE[0]}")/lib.sh"

models=(e1000 e1000-82544gc e1000-82545em e1000e virtio virtio-packed)

# NIC pair N has model N at its local end, and is recorded.
captured_pairs=()
for pair in "${!models[@]}"; do
	captured_pairs+=(--cable "${models[pair]}" --pcap "$SCRATCH/pair$pair.pcap")
done

# RoCEv2 leaves the UDP checksum zero, over IPv6 too.
dissect_capture() {
	tshark -r "$SCRATCH/all.pcap" --disable-protocol rpcordma -o ip.check_checksum:TRUE \
		-o udp.ignore_ipv6_zero_checksum:TRUE "$@" 2>/dev/null
}

# assert_every_nic_sent FILTER
assert_every_nic_sent() {
	[[ $(dissect_capture -Y "$1" -T fields -e eth.src | sort -u | wc -l) == $((2 * ${#models[@]})) ]]
}

assert_frames_well_formed() {
	assert_every_nic_sent infiniband
	[[ -z $(dissect_capture -Y '_ws.malformed || _ws.expert.severity == error' | tee /dev/stderr) ]]
}

check_captures() {
	mergecap -F pcap -w "$SCRATCH/all.pcap" "$SCRATCH"/pair?.pcap
	check "tshark finds no malformed frame" assert_frames_well_formed
	check -t 120 "scapy agrees with every ICRC" assert_output '^[0-9]{3,} ICRCs agree' \
		/usr/bin/python3 "$RDMANIC_SOURCE/test/guest/check_icrc.py" "$SCRATCH/all.pcap"
}
