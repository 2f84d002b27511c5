#!/bin/bash
# The UUIDs and NSIDs that rdmanic-nvmet gives to its namespaces across restarts.
source "$(dirname "$0")/../lib.sh"

export RDMANIC_DEV XDG_STATE_HOME=$SCRATCH/work/state
RDMANIC_DEV=local=$(get_unique_name)
STATE_DIRECTORY=$XDG_STATE_HOME/rdmanic/nvmet
EXPLICIT_UUID=0f2b7c1e-5a43-4d86-9e10-3c7d58a4b692
target=(timeout 20 rdmanic-nvmet --lanes 1)

# create_image NAME...: files that hold data.
create_image() {
	local name
	for name; do
		rm -f "$name"
		echo "$name" >"$name"
		truncate -s 64k "$name"
	done
}

# run_in_new_directory FUNCTION: with no state, and the files a, b and c.
run_in_new_directory() {
	rm -rf "$SCRATCH/work"
	mkdir "$SCRATCH/work"
	cd "$SCRATCH/work"
	create_image a b c
	"$1"
}

# run_target NAMESPACE...: starts and stops a target, and sets $nsids and $uuids in that order.
run_target() {
	start_server_job "${wrapper[@]}" rdmanic-nvmet --lanes 1 "${@/#/--ns=}"
	wait_until server_log_matches '^serving '
	kill -TERM "$SERVER"
	wait "$SERVER"
	nsids=$(sed -En 's/^namespace ([0-9]+):.*/\1/p' "$SCRATCH/server.log" | xargs)
	uuids=$(sed -En 's/^namespace .* UUID //p' "$SCRATCH/server.log" | xargs)
}
wrapper=()

# expect_nsids EXPECTED NAMESPACE...
expect_nsids() {
	run_target "${@:2}"
	[[ $nsids == "$1" ]] || fail "${*:2} have NSIDs $nsids, expected $1"
}

# expect_uuids EXPECTED NAMESPACE...
expect_uuids() {
	run_target "${@:2}"
	[[ $uuids == "$1" ]] || fail "${*:2} have UUIDs $uuids, expected $1"
}

# expect_new_uuid NAMESPACE: one that this check has not seen.
expect_new_uuid() {
	run_target "$1"
	[[ ${seen_uuids-} != *"$uuids"* ]] || fail "$1 has the earlier UUID $uuids"
	seen_uuids+=" $uuids"
}

# Release 0.1.0 printed these UUIDs for this machine ID and these paths.
verify_released_uuids() {
	local expected='64428211-79cf-5859-be99-32e86dd0b500 16a7634b-c41d-5320-bd75-882ceaea34f6'
	echo 0123456789abcdef0123456789abcdef >machine-id
	mkdir mnt
	create_image mnt/a.img 'mnt/b c.img'
	ln -s /mnt/a.img link
	# shellcheck disable=SC2016
	wrapper=(unshare --map-root-user --mount sh -ec
		'mount --bind machine-id /etc/machine-id; mount --bind mnt /mnt; exec "$@"' sh)
	expect_uuids "$expected" /mnt/a.img '/mnt/b c.img'
	[[ $nsids == '1 2' ]]
	expect_uuids "$expected" link '/mnt/b c.img,ro'
	rm -rf "$XDG_STATE_HOME"
	expect_uuids "$expected" /mnt/a.img '/mnt/b c.img'
}

verify_new_store_uuids() {
	local first
	expect_new_uuid ram:1M
	expect_new_uuid ram:1M
	expect_new_uuid a
	first=$uuids
	chmod 400 a
	expect_uuids "$first" a,ro
	chmod 600 a
	truncate -s 128k a
	expect_uuids "$first" a
	mv a moved
	cp -a moved a
	expect_new_uuid a
	create_image a
	expect_new_uuid a
	server_log_matches 'is not the file that had UUID'
	expect_uuids "$uuids" a
	expect_uuids "$EXPLICIT_UUID" "a,uuid=${EXPLICIT_UUID^^}"
	expect_new_uuid moved
	mv moved a
	expect_uuids "$first" a
}

verify_stable_nsids() {
	expect_nsids '1 2 3 4' a b ram:1M ram:2M
	expect_nsids 2 b
	expect_nsids '4 5 2 3' ram:2M c b ram:1M
	expect_nsids '2 1' b "a,uuid=$EXPLICIT_UUID"
	mv a moved
	expect_nsids 1 "moved,uuid=$EXPLICIT_UUID"
	create_image b
	expect_nsids 6 b
	rm b
	truncate -s 64k b blank
	expect_nsids '7 6' blank b
}

verify_nsid_reuse() {
	truncate -s 64k blank
	expect_nsids 1 ram:1M
	expect_nsids 1 blank
	expect_nsids 2 ram:1M
	rm blank
	expect_nsids 3 a
}

verify_explicit_nsids() {
	expect_nsids '2 1 256' a b,nsid=1 ram:1M,nsid=256
	expect_nsids '2 1' a b
	expect_nsids '3 2' a c,nsid=2
	expect_nsids 9 b,nsid=9
	expect_nsids '9 4' b ram:2M
	assert_failure 'two namespaces would have nsid 7' "${target[@]}" --ns a,nsid=7 --ns b,nsid=7
	assert_failure 'nsid' "${target[@]}" --ns a,nsid=0
	assert_failure 'nsid' "${target[@]}" --ns a,nsid=257
}

verify_invalid_state() {
	local file
	expect_nsids '1 2' a b
	for file in "$STATE_DIRECTORY"/*; do
		grep -q '/a$' "$file" || continue
		cp "$file" original
		sed '$d' original >"$file"
		assert_failure "$file is corrupt" "${target[@]}" --ns a
		sed '1s/ 1 / 2 /' original | tee newer >"$file"
		assert_failure "$file has version 2" "${target[@]}" --ns a
		expect_nsids 5 "a,nsid=5,uuid=$EXPLICIT_UUID"
		cmp newer "$file"
		cp original "$file"
	done
	[[ -e original ]]
}

verify_unusable_state_directory() {
	touch "$XDG_STATE_HOME"
	assert_failure 'cannot use the state directory .* uuid=' "${target[@]}" --ns a
	assert_failure 'give each namespace its nsid=' "${target[@]}" --ns "a,uuid=$EXPLICIT_UUID"
	expect_nsids '1 2' ram:1M "a,uuid=$EXPLICIT_UUID,nsid=2"
}

verify_concurrent_targets() {
	local name port=4420
	for name in a b c; do
		start_job rdmanic-nvmet --lanes 1 --nqn nqn.shared --port $((port++)) --ns "$name" >"$name.out"
	done
	for name in a b c; do
		wait_until grep -q '^serving ' "$name.out"
	done
	assert_output '^1: 2: 3:$' eval "awk '/^namespace/ { print \$2 }' ./*.out | sort | xargs"
}

check "files keep the UUIDs of release 0.1.0" run_in_new_directory verify_released_uuids
check "RAM and a replaced file get new UUIDs" run_in_new_directory verify_new_store_uuids
check "an NSID stays with its store" run_in_new_directory verify_stable_nsids
check "numbering restarts only when no data is at risk" \
	run_in_new_directory verify_nsid_reuse
check "nsid= takes precedence" run_in_new_directory verify_explicit_nsids
check "corrupt or newer state is reported and preserved" \
	run_in_new_directory verify_invalid_state
check "without a state directory a file needs uuid= and nsid=" \
	run_in_new_directory verify_unusable_state_directory
check "concurrent targets of one NQN get distinct NSIDs" \
	run_in_new_directory verify_concurrent_targets
