#!/bin/bash
# rdma-core's own test suite on the shim. A skip prints OK too, so the passes are counted.
source "$(dirname "$0")/../lib.sh"
source "$(dirname "$0")/verbs-lib.sh"
enter_private_network

MIN_PASSED_COUNT=119

# Debian ships the larger files compressed.
cp -r /usr/share/doc/rdma-core/tests "$SCRATCH/tests"
gunzip -r "$SCRATCH/tests"

# Later versions ask iproute2 for the device's interface, and it would ask the kernel.
cat >"$SCRATCH/rdma" <<'END'
#!/bin/bash
netdev=$(ls /sys/class/infiniband/rdmanic0/device/net/)
jq -n --arg netdev "$netdev" '[{ ifname: "rdmanic0", port: 1, netdev: $netdev }]'
END
chmod +x "$SCRATCH/rdma"
PATH=$SCRATCH:$PATH

run_suite() {
	cd "$SCRATCH/tests"
	run_client_side /usr/bin/python3 run_tests.py -v --dev rdmanic0 --gid 1 >/dev/null 2>"$SCRATCH/suite.log"
	assert_shim_bytes 1000000
}
check -t 100 "no pyverbs test fails" run_suite

ran=$(sed -n 's/^Ran \([0-9]*\) tests.*/\1/p' "$SCRATCH/suite.log")
skipped=$(sed -n 's/^OK (skipped=\([0-9]*\))$/\1/p' "$SCRATCH/suite.log")
passed=$((${ran:-0} - ${skipped:-${ran:-0}}))
check "at least $MIN_PASSED_COUNT pyverbs tests pass" test $passed -ge $MIN_PASSED_COUNT

echo "# $passed of $ran passed. Skipped:"
grep -o "skipped ['\"].*" "$SCRATCH/suite.log" | cut -d ' ' -f 2- | sort | uniq -c | sort -rn | sed 's/^/# /'
