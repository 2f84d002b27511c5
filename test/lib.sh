# shellcheck shell=bash
# Helpers for shell tests, which print TAP. See docs/testing.md.

set -u -o pipefail

RDMANIC_SOURCE=$(realpath "$(dirname "${BASH_SOURCE[0]}")/..")
RDMANIC_BUILD=$(realpath -m "${RDMANIC_BUILD:-$RDMANIC_SOURCE/build}")
PATH=$RDMANIC_BUILD/app:$RDMANIC_BUILD/examples:$PATH:/usr/sbin:/sbin
export RDMANIC_SOURCE RDMANIC_BUILD PATH LC_ALL=C.UTF-8
unset RDMANIC_DEV RDMANIC_EAL

SCRATCH=$(mktemp -d -t rdmanic.XXXXXXXX)
chmod 1777 "$SCRATCH" # as_user writes here too
export SCRATCH
CHECK_TIMEOUT=${CHECK_TIMEOUT:-30}
script_command=("$0" "$@")
touch "$SCRATCH/.results" "$SCRATCH/.jobs"
mkfifo "$SCRATCH/.timer"
poll_interval_seconds=0.05

# Processes. These helpers use builtins where they can, since an exec takes about 50 ms in the guest.

# sleep_seconds SECONDS: nothing writes to the FIFO, so the read times out.
sleep_seconds() {
	read -rt "$1" <>"$SCRATCH/.timer" || true
}

# start_job COMMAND...: starts a job and leaves its id in $!. It is ended with the check that
# started it, or else with the script.
start_job() {
	set -m # a process group of its own, in which SIGINT is not ignored
	"$@" </dev/null &
	set +m
	echo $! >>"$SCRATCH/.jobs"
}

# append_descendants PID: appends to the caller's descendant_pids.
append_descendants() {
	local file child children
	for file in "/proc/$1"/task/*/children; do
		children=()
		read -ra children <"$file" || true # the file has no newline, and the task may have exited
		for child in "${children[@]}"; do
			descendant_pids+=("$child")
			append_descendants "$child"
		done
	done
}

# kill_job ID: kills a background job and all that it started.
kill_job() {
	local descendant_pids=()
	append_descendants "$1" # timeout and the like leave the group
	kill -KILL -- "-$1" "${descendant_pids[@]}" || true
	wait "$1" || true
} 2>/dev/null

# Ends every job but the first $1, and forgets them before their ids can be reused.
stop_jobs_after() {
	local ids id
	mapfile -t ids <"$SCRATCH/.jobs"
	for id in "${ids[@]:$1}"; do
		kill_job "$id"
	done
	for id in "${ids[@]:0:$1}"; do
		echo "$id"
	done >"$SCRATCH/.jobs"
}

# wait_until COMMAND...: retries until it succeeds, for at most $CHECK_TIMEOUT seconds.
wait_until() {
	local end=$((SECONDS + CHECK_TIMEOUT))
	until "$@"; do
		((SECONDS <= end)) || fail "still false after $CHECK_TIMEOUT s: $*"
		sleep_seconds "$poll_interval_seconds"
	done
}

# is_listening PORT [NAMESPACE]: whether a kernel TCP or UDP socket waits on that port.
is_listening() {
	[[ -n $(ss ${2:+-N "$2"} -Hltun "sport = :$1") ]]
}

# start_server_job COMMAND...: starts a server, whose output goes to $SCRATCH/server.log.
start_server_job() {
	start_job "$@" >"$SCRATCH/server.log" 2>&1
	SERVER=$!
}

# server_log_matches PATTERN: whether the server has printed a match.
server_log_matches() {
	grep -Eq -- "$1" "$SCRATCH/server.log"
}

# client_log_matches PATTERN
client_log_matches() {
	grep -Eq -- "$1" "$SCRATCH/client.log"
}

# run_client COMMAND...: runs the client, then waits for the server to exit. Both must succeed.
# Its output goes to $SCRATCH/client.log. Only the shell that called start_server_job can wait: no $(run_client).
run_client() {
	"$@" >"$SCRATCH/client.log" 2>&1 || fail "the client exited with status $?"
	wait "$SERVER" || fail "the server exited with status $?"
}

# Assertions, for use inside a check

fail() {
	echo "$*" >&2
	exit 1
}

# assert_output PATTERN COMMAND...: it succeeds, and its output matches the extended regular expression.
assert_output() {
	assert_exit_status 0 "$@"
}

# assert_failure PATTERN COMMAND...: it fails without crashing, and its output matches.
assert_failure() {
	assert_exit_status '[1-9][0-9]?' "$@"
}

# assert_exit_status STATUS PATTERN COMMAND...
assert_exit_status() {
	local output status=0
	output=$("${@:3}" 2>&1) || status=$?
	echo "$output"
	[[ $status =~ ^($1)$ ]] || fail "unexpected status $status from: ${*:3}"
	grep -Eq -- "$2" <<<"$output" || fail "no match for '$2' in the output of: ${*:3}"
}

# Checks

run_with_errexit() {
	set -eE
	shopt -s inherit_errexit
	trap 'echo "status $? at ${BASH_SOURCE[0]##*/}:$LINENO: $BASH_COMMAND" >&2' ERR
	"$@"
}

# report_result ok|'not ok' NAME
report_result() {
	local line="$1 - ${2//#/\\#}"
	echo "$line" >>"$SCRATCH/.results"
	echo "$line"
}

# kill_job_on_timeout ID
kill_job_on_timeout() {
	sleep_seconds "$CHECK_TIMEOUT"
	echo "timed out after $CHECK_TIMEOUT s"
	kill_job "$1"
}

# check [-t SECONDS] NAME COMMAND...: one test case. COMMAND, often a function, runs in a subshell
# under `set -e`. Bash ignores that inside a condition, so check is always a statement of its own.
check() {
	local CHECK_TIMEOUT=$CHECK_TIMEOUT
	if [[ $1 == -t ]]; then
		CHECK_TIMEOUT=$2
		shift 2
	fi
	local earlier check_job check_status=0
	mapfile -t earlier <"$SCRATCH/.jobs"
	: >"$SCRATCH/.output"
	: >"$SCRATCH/.started"
	start_job run_with_errexit "${@:2}" >>"$SCRATCH/.output" 2>&1
	check_job=$!
	# Not wait -n on a timer and the job: it overlooks a job that ends just before it is called.
	start_job kill_job_on_timeout "$check_job" >>"$SCRATCH/.output"
	wait "$check_job" 2>/dev/null || check_status=$?
	stop_jobs_after "${#earlier[@]}"
	if ((check_status == 0)); then
		report_result ok "$1"
		[[ -z ${VERBOSE-} ]] || print_check_output
	else
		report_result 'not ok' "$1"
		echo "# status $check_status from: ${*:2}"
		print_check_output
	fi
}

print_check_output() {
	local log
	tail -n 100 "$SCRATCH/.output" | awk '{ print "# " $0 }'
	for log in "$SCRATCH"/*.log; do
		[[ $log -ot $SCRATCH/.started || ! -s $log ]] ||
			tail -n 40 "$log" | awk -v name="${log##*/}" '{ print "# " name ": " $0 }'
	done
}

finish_script() {
	local status=$?
	stop_jobs_after 0
	[[ -s $SCRATCH/.results ]] || report_result 'not ok' "the script ran no check"
	((status == 0)) || report_result 'not ok' "the script ended with status $status"
	grep -q '^not ok' "$SCRATCH/.results" && status=1
	echo "1..$(wc -l <"$SCRATCH/.results")"
	rm -rf "$SCRATCH"
	exit "$status"
}
trap finish_script EXIT
trap 'exit 130' INT
trap 'exit 143' TERM

# Isolation

# get_unique_name: a name that no other call or run gets, as in --dev "local=$(get_unique_name)".
get_unique_name() {
	printf 't%08x\n' "$SRANDOM"
}

# enter_private_network: restarts the script as root of new network and mount namespaces, with only
# loopback. Any port, interface or `ip netns` name is then free. Call it first.
enter_private_network() {
	if [[ ${RDMANIC_TEST_ISOLATED-} != "$$" ]]; then
		local user=()
		((EUID == 0)) || user=(--map-root-user)
		rm -rf "$SCRATCH"
		RDMANIC_TEST_ISOLATED=$$ exec unshare "${user[@]}" --net --mount bash "${script_command[@]}"
	fi
	mount -t tmpfs tmpfs /run && mount -t sysfs sysfs /sys && ip link set lo up || exit
}

# create_veth_pair [MTU]: after enter_private_network, joins two new namespaces. Enter them with in_a and in_b.
#   a: veth-a, 10.77.0.1/24, fd77::1/64        b: veth-b, 10.77.0.2/24, fd77::2/64
create_veth_pair() {
	[[ -n ${RDMANIC_TEST_ISOLATED-} ]] || fail "create_veth_pair needs enter_private_network"
	local end host=1
	ip netns add a && ip netns add b &&
		ip link add veth-a netns a type veth peer veth-b netns b || exit
	for end in a b; do
		ip -n "$end" -batch - <<-END || exit
			address add 10.77.0.$host/24 dev veth-$end
			address add fd77::$host/64 dev veth-$end nodad
			link set veth-$end mtu ${1:-1500} up
			link set lo up
		END
		host=2
	done
	wait_until link_is_up veth-a a
	wait_until link_is_up veth-b b
}

# create_unaddressed_veth NAME [MTU]: a veth pair here, NAME0 and NAME1, without addresses: a cable for DPDK.
create_unaddressed_veth() {
	ip link add "${1}0" numrxqueues 1 numtxqueues 1 type veth peer "${1}1" numrxqueues 1 numtxqueues 1
	ip link set "${1}0" mtu "${2:-1500}" addrgenmode none up
	ip link set "${1}1" mtu "${2:-1500}" addrgenmode none up
	wait_until link_is_up "${1}0"
}

# link_is_up INTERFACE [NAMESPACE]
link_is_up() {
	[[ $(ip ${2:+-n "$2"} link show "$1") == *LOWER_UP*'state UP'* ]]
}

in_a() {
	ip netns exec a "$@"
}

in_b() {
	ip netns exec b "$@"
}

# as_user PROGRAM...: runs it without privilege. Where a function cannot go, use test/as-user.
as_user() {
	"$RDMANIC_SOURCE/test/as-user" "$@"
}
