#!/bin/bash
# The rdmanic-nvmet program, with rdmanic-perf as its host.
source "$(dirname "$0")/../lib.sh"

enter_private_network

export RDMANIC_DEV XDG_STATE_HOME=$SCRATCH/state
RDMANIC_DEV=local=$(get_unique_name)
image="$SCRATCH/disk, one.img"
perf=(rdmanic-perf --connect 127.0.0.1 --seconds 0.05)

start_target() {
	start_server_job rdmanic-nvmet "$@"
	wait_until server_log_matches '^serving '
}

stop_target() {
	kill -TERM "$SERVER"
	wait "$SERVER"
}

create_image() {
	rm -rf "$image" "$XDG_STATE_HOME"
	truncate -s "$1" "$image"
}

verify_raw_blocks() {
	create_image 4M
	start_target --ns ram:1M --ns "$image, block=4k"
	assert_failure 'add --overwrite' "${perf[@]}" --op nvme-write --nsid 2
	assert_failure 'add --overwrite' "${perf[@]}" --op nvme-read --nsid 2 --verify
	"${perf[@]}" --op nvme-read --nsid 2
	cmp -n 4M "$image" /dev/zero
	"${perf[@]}" --op nvme-write --nsid 2 --verify --overwrite --size 4k,68k,1M --lanes 2
	assert_failure 'multiples of 4096' "${perf[@]}" --op nvme-read --nsid 2 --size 512
	assert_failure 'no namespace 3' "${perf[@]}" --op nvme-read --nsid 3
	stop_target
	assert_exit_status 1 differ cmp -n 4M "$image" /dev/zero
	assert_output '^4194304$' stat -c %s "$image"
}

verify_mismatch_detection() {
	create_image 64k
	start_target --ns "$image"
	start_job bash -c "while :; do dd if=/dev/zero of='$image' bs=64k count=1 conv=notrunc status=none; done"
	assert_failure 'wrong data' "${perf[@]}" --op nvme-read --verify --overwrite --seconds 20
}

verify_builtin_target() {
	local own=(rdmanic-perf --seconds 0.05 --working-set 4M --verify)
	"${own[@]}" --op nvme-read --size 512,4k,1M
	"${own[@]}" --op nvme-write --size 512,4k,1M --lanes 2 --qps 4
	"${own[@]}" --op nvme-read --mode lat
	"${own[@]}" --op nvme-write --rate 2k
}

verify_exclusive_use() {
	create_image 1M
	start_target --ns "$image"
	assert_failure 'in use' rdmanic-nvmet --port 4421 --ns "$image"
	assert_failure 'port 4420' rdmanic-nvmet --ns ram:1M
	kill_job "$SERVER"
	start_target --ns "$image,ro"
	assert_failure 'status 0x020' "${perf[@]}" --op nvme-write --overwrite
}

verify_input_errors() {
	local target=(timeout 10 rdmanic-nvmet)
	create_image 1000
	mkfifo "$SCRATCH/fifo"
	assert_failure 'name a namespace' "${target[@]}"
	assert_failure 'does not exist' "${target[@]}" --ns "$SCRATCH/missing"
	[[ ! -e $SCRATCH/missing ]]
	assert_failure 'has 1000 bytes' "${target[@]}" --ns "$image"
	assert_output '^1000$' stat -c %s "$image"
	assert_failure 'neither a file nor' "${target[@]}" --ns "$SCRATCH/fifo,ro"
	assert_failure 'Is a directory' "${target[@]}" --ns "$SCRATCH"
	assert_failure 'RAM size' "${target[@]}" --ns ram:lots
	assert_failure 'out of memory for length' "${target[@]}" --ns ram:1000T
	assert_failure 'not 1536' "${target[@]}" --ns ram:3M,block=1536
	assert_failure 'not a UUID' "${target[@]}" --ns ram:1M,uuid=7
	assert_failure 'does not begin with' "${target[@]}" --ns ram:1M --nqn disk
	assert_failure 'host NQN .* is empty' "${target[@]}" --ns ram:1M --allow-host ''
}

verify_allow_list() {
	start_target --ns ram:1M --allow-host nqn.2027-01.org.example:friend
	assert_failure 'offers no subsystem' "${perf[@]}" --op nvme-read
}

verify_access_option_is_required() {
	local target=(--dev udp=127.0.0.1 --lanes 1 --ns ram:1M)
	assert_failure 'give --allow-host NQN or --allow-any-host' timeout 10 rdmanic-nvmet "${target[@]}"
	assert_exit_status 2 'not both' rdmanic-nvmet "${target[@]}" --allow-any-host --allow-host nqn.a
	start_target "${target[@]}" --allow-any-host
	"${perf[@]}" --dev udp=127.0.0.2 --op nvme-write --overwrite --verify
	stop_target
	rdmanic-perf --dev udp=127.0.0.2 --peer-dev udp=127.0.0.1 --op nvme-read --seconds 0.05 --working-set 1M
}

verify_repeated_options() {
	local option target=(timeout 10 rdmanic-nvmet)
	for option in --nqn=nqn.a --dev="$RDMANIC_DEV" --eal=-l0 --port=4421 --lanes=1 --queue-size=8; do
		assert_exit_status 2 " ${option%%=*} is given more than once" "${target[@]}" --ns ram:1M "$option" "$option"
	done
	for option in nsid=1 block=512 uuid=0f2b7c1e-5a43-4d86-9e10-3c7d58a4b692; do
		assert_failure "${option%=*}= is given more than once" "${target[@]}" --ns "ram:1M,$option,$option"
	done
	for option in --dev=local --peer-dev=local --connect=127.0.0.1 --port=4421 --nsid=1; do
		assert_exit_status 2 " ${option%=*} is given more than once" rdmanic-perf "$option" "$option"
	done
	assert_exit_status 2 ' --dev is given more than once' rdmanic --dev local dev --dev local
}

verify_latency_sampling() {
	local op
	for op in nvme-read nvme-write; do
		rdmanic-perf --op "$op" --seconds 0.05 --working-set 1M --json |
			jq -e '.lat_us.samples > 0 and .lat_p50_us > 0'
	done
}

# Context switches of all its threads.
get_context_switch_count() {
	cat "/proc/$SERVER"/task/*/status | awk '/ctxt_switches/ { sum += $2 } END { print sum }'
}

verify_idle_lanes_sleep() {
	local before
	rm -rf "$XDG_STATE_HOME"
	start_target --ns ram:1M --lanes 2
	"${perf[@]}" --op nvme-read
	sleep 0.2
	before=$(get_context_switch_count)
	sleep 0.5
	(($(get_context_switch_count) - before < 100))
	wait_until bash -c "! ps -L -o state= -p $SERVER | grep -q R"
}

check "a file gets raw blocks, and only when the initiator is told to overwrite" verify_raw_blocks
check "the initiator notices wrong data" verify_mismatch_detection
check "the initiator verifies against its own listener" verify_builtin_target
check "a file has one writer, and a port one target" verify_exclusive_use
check "bad input is named, and no file is made or changed" verify_input_errors
check "the allow list keeps other hosts out" verify_allow_list
check "a network device needs --allow-host or --allow-any-host" verify_access_option_is_required
check "a repeated single-valued option is an error" verify_repeated_options
check "--mode bw samples the latency of NVMe commands" verify_latency_sampling
check "idle lanes sleep" verify_idle_lanes_sleep
