#!/bin/bash
# librdmanic loads DPDK only for port=, or in a program that has DPDK itself.
source "$(dirname "$0")/../lib.sh"
enter_private_network
null_port=(--dev 'port=net_null0,ip=192.0.2.1/24' --eal '--vdev net_null0')

# print_listener_maps OPTION...
print_listener_maps() {
	start_server_job rdmanic-perf --listen "$@"
	wait_until server_log_matches listening
	cat "/proc/$SERVER/maps"
	kill_job "$SERVER"
}

# assert_dpdk_is_not_mapped SPEC
assert_dpdk_is_not_mapped() {
	print_listener_maps --dev "$1" >"$SCRATCH/maps"
	grep -q 'librdmanic\.so' "$SCRATCH/maps"
	assert_exit_status 1 '^0$' grep --count librte_ "$SCRATCH/maps"
}
for spec in "local=$(get_unique_name)" udp=127.0.0.1 tcp=127.0.0.1; do
	check "${spec%=*} maps no DPDK library" assert_dpdk_is_not_mapped "$spec"
done

assert_dpdk_is_mapped() {
	print_listener_maps "${null_port[@]}" >"$SCRATCH/maps"
	grep -q librte_ethdev "$SCRATCH/maps"
}
check "port= loads the module" assert_dpdk_is_mapped

verify_missing_module() {
	local perf=$SCRATCH/rdmanic-perf
	cp "$RDMANIC_BUILD/lib/core/librdmanic.so.1" "$SCRATCH"
	cp "$RDMANIC_BUILD/app/rdmanic-perf" "$perf"
	export LD_LIBRARY_PATH=$SCRATCH:$RDMANIC_BUILD/lib/nvmet
	assert_failure "$SCRATCH/librdmanic-dpdk-[0-9.]+so" "$perf" --listen "${null_port[@]}"
	assert_output '"verified": ?true' "$perf" --op write --seconds 0.05 --verify --json
}
check "without the module, port= names the file and local works" verify_missing_module

# The program runs EAL and has opened no device.
verify_dpdk_program() {
	local flags prefix
	prefix=$(get_unique_name)
	cat >"$SCRATCH/host.c" <<-'END'
		#include <rdmanic.h>
		#include <rte_eal.h>
		#include <stdio.h>
		#include <unistd.h>
		static void print_device(void *arg, const char *spec, const char *text)
		{
			puts(spec);
		}
		int main(int argc, char **argv)
		{
			if (rte_eal_init(argc, argv) < 0)
				return 1;
			rdmanic_dev_list(print_device, NULL);
			fflush(stdout);
			return pause();
		}
	END
	read -ra flags < <(pkg-config --cflags --libs libdpdk)
	cc -I"$RDMANIC_SOURCE/lib/include" "$SCRATCH/host.c" -o "$SCRATCH/host" "${flags[@]}" \
		-L"$RDMANIC_BUILD/lib/core" -Wl,-rpath,"$RDMANIC_BUILD/lib/core" -lrdmanic
	start_server_job "$SCRATCH/host" --no-huge --no-pci --no-shconf --file-prefix "$prefix" \
		--vdev net_null0
	wait_until server_log_matches '^port=net_null0$'
	assert_output /rdmanic/counters dpdk-telemetry.py --file-prefix "$prefix" <<<'/'
}
check "a DPDK program lists its ports and serves the telemetry commands" verify_dpdk_program
