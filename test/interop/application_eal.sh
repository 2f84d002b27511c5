#!/bin/bash
# Programs that run EAL themselves, as SPDK's do, and the errors of --eal.
source "$(dirname "$0")/../lib.sh"
enter_private_network
create_unaddressed_veth wire

# Two lcores, on any CPU that the test may use.
cpus=$(grep -oP 'Cpus_allowed_list:\s*\K.*' /proc/self/status)
host=("$RDMANIC_BUILD/test/interop/eal-host" --no-huge -m 256 --no-pci --no-shconf --no-telemetry
	--lcores "(0,1)@($cpus)")

# verify_cleanup PORT SERVER_DEVARGS CLIENT_DEVARGS
verify_cleanup() {
	start_server_job rdmanic run --verbose --dev "port=$1,ip=10.77.0.1/24" --eal "--vdev $1,$2" -- \
		"${host[@]}" -- server 10.77.0.1
	wait_until server_log_matches '^listening'
	run_client assert_output 'sent 2 messages' \
		rdmanic run --dev "port=$1,ip=10.77.0.2/24" --eal "--vdev=$1,$3" -- "${host[@]}" -- client 10.77.0.1
	# The server's connections ended with a DREQ, not with a timeout.
	assert_exit_status 1 '^0$' grep --count 'does not answer' "$SCRATCH/server.log"
}
check -t 90 "af_packet: rte_eal_cleanup() disconnects, and the program continues" \
	verify_cleanup net_af_packet0 iface=wire0 iface=wire1
check -t 90 "memif: likewise" verify_cleanup net_memif0 role=server role=client

verify_running_eal_errors() {
	local run=(rdmanic run --dev 'port=net_null0,ip=10.77.0.2/24')
	assert_failure "'-m512' cannot take effect, because the application has initialized EAL" \
		"${run[@]}" --eal '--vdev net_null0 -m512' -- "${host[@]}" -- client 10.77.0.1
	assert_failure 'EAL already has net_null0 with other arguments' \
		"${run[@]}" --eal '--vdev net_null0,size=128' -- "${host[@]}" --vdev net_null0 -- client 10.77.0.1
}
check -t 90 "--eal fails if the application's EAL cannot apply it" verify_running_eal_errors

verify_unused_option_errors() {
	local message="eal '--no-huge' cannot take effect, because 'udp=127.0.0.1' is not a port= device"
	local options=(--dev udp=127.0.0.1 --eal --no-huge)
	assert_exit_status 125 "$message" rdmanic run "${options[@]}" -- true
	assert_exit_status 2 "$message" rdmanic dev "${options[@]}"
	assert_exit_status 2 "$message" rdmanic-perf "${options[@]}"
	assert_exit_status 2 "$message" rdmanic-perf --dev udp=127.0.0.1 --peer-eal --no-huge
	assert_exit_status 2 "$message" rdmanic-nvmet --ns ram:1M "${options[@]}"
	assert_exit_status 2 'opens no device' rdmanic stat --eal --no-huge
}
check "--eal fails without a port= device" verify_unused_option_errors

verify_accepted_options() {
	export XDG_CONFIG_HOME=$SCRATCH
	rdmanic link add nic port=net_null0,ip=10.77.0.2/24
	rdmanic run --dev local --dev nic --eal --no-huge -- true
	RDMANIC_EAL=--no-huge rdmanic run --dev local -- true
}
check "an alias of a port= device takes --eal, and any device ignores the variable" verify_accepted_options
