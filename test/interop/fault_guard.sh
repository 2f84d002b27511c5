#!/bin/bash
# The fault guard under the shim, where the preloaded library interposes the signal functions.
source "$(dirname "$0")/../lib.sh"
source "$(dirname "$0")/verbs-lib.sh"
enter_private_network

# verify_faulting_write [COMPILER_OPTION...]
verify_faulting_write() {
	cc "$@" -o "$SCRATCH/target" "$RDMANIC_SOURCE/test/interop/fault_target.c" -libverbs
	# The sanitizers' fixed layout does not allow for the widest address randomization.
	ASAN_OPTIONS=verify_asan_link_order=0 \
		assert_exit_status 7 'the WRITE failed' setarch -R rdmanic run "$SCRATCH/target"
}
check "a new handler and mask take effect at once" verify_faulting_write
check "with AddressSanitizer" verify_faulting_write -fsanitize=address
check "with ThreadSanitizer" verify_faulting_write -fsanitize=thread
check "with UCX's handlers" verify_faulting_write -Wl,--no-as-needed -l:libucs.so.0
