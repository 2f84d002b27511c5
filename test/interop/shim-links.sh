#!/bin/bash
# Deferred posts and thread cancellation, on each link that needs no NIC.
source "$(dirname "$0")/../lib.sh"
enter_private_network

# run_cases CLIENT_SPEC SERVER_SPEC EXCLUDED_CASES
run_cases() {
	CLIENT_DEV=$1 SERVER_DEV=$2 SERVER_ADDRESS=127.0.0.1 assert_output 'PASSED' rdmanic run -- \
		"$RDMANIC_BUILD/test/interop/shim-link-cases" --gtest_brief=1 --gtest_filter="-$3"
}
name=$(get_unique_name)
check "the cases pass on local" run_cases "local=$name" "local=$name" 'Datagrams.*'
check "and between lanes of one udp= device" run_cases udp=127.0.0.1 udp=127.0.0.1 'Datagrams.*'
check "and on udp=" run_cases udp=127.0.0.2 udp=127.0.0.1 'SharedMemory.*'
check "and on tcp=" run_cases tcp=127.0.0.2 tcp=127.0.0.1 'SharedMemory.*:Datagrams.*'

# The functions of pthreads(7), "Cancellation points", that a library of this kind might call.
CANCELLATION_POINTS='accept4?|(clock_)?nanosleep|close|connect|creat|epoll_p?wait2?|eventfd_(read|write)'
CANCELLATION_POINTS+='|f?open|openat|(posix_)?fallocate|fclose|fcntl|f(data)?sync|fgets|fread|fscanf'
CANCELLATION_POINTS+='|getaddrinfo|getdelim|getline|getifaddrs|getrandom|glob|lockf|msync|opendir|pause'
CANCELLATION_POINTS+='|p?(read|write)v?|poll|p?select|pthread_(cond_(timed|clock)?wait|join)|scandir'
CANCELLATION_POINTS+='|recv(from|m?msg)?|send(to|m?msg)?|sem_(timed)?wait|u?sleep|wait(id|pid)?|wordexp'

# assert_imports_are_wrapped LIBRARY
assert_imports_are_wrapped() {
	local library=$1 symbols imports function
	symbols=$(nm "$library")
	imports=$(grep -oP " U \K(__)?($CANCELLATION_POINTS)(64)?(_chk|_2)?(?=@)" <<<"$symbols")
	for function in $imports; do
		grep -q " __wrap_$function\$" <<<"$symbols" ||
			fail "$library calls $function(), which lib/cancel/wrappers.c lacks"
	done
}
check "librdmanic wraps each cancellation point that it imports" assert_imports_are_wrapped \
	"$RDMANIC_BUILD/lib/core/librdmanic.so"
check "and so does its DPDK module" assert_imports_are_wrapped "$RDMANIC_BUILD"/lib/core/librdmanic-dpdk-*.so
