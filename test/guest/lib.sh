# shellcheck shell=bash
# Helpers for tests that run in the guest. See docs/testing.md.

source "$(dirname "${BASH_SOURCE[0]}")/../lib.sh"

# In the guest, each retry of wait_until takes CPU time from the program that it waits for.
poll_interval_seconds=0.25

# On the host

# in_guest [OPTION...] -- FUNCTION [ARGUMENT...]: boots a guest with scripts/guest's options and
# calls the function there, whose checks count as this script's. The script's functions and
# variables go with it. The guest has its own $SCRATCH, and sees the host's as $SHARED.
in_guest() {
	local guest_options=() variable
	while [[ $1 != -- ]]; do
		guest_options+=("$1")
		shift
	done
	shift
	{
		printf 'source %q\n' "$RDMANIC_SOURCE/test/guest/lib.sh"
		printf 'SHARED=%q CHECK_TIMEOUT=%q\n' "$SCRATCH" "$CHECK_TIMEOUT"
		for variable in $(compgen -v | grep -vxF "$inherited_variables" | grep -v '^BASH'); do
			declare -p "$variable"
		done
		declare -f
		echo "${*@Q}"
		echo 'exit 0'
	} >"$SCRATCH/.guest.sh"

	local status=0 line ended=
	while IFS= read -r line; do
		case $line in
		'ok - '* | 'not ok - '*) echo "$line" | tee -a "$SCRATCH/.results" ;;
		1..[0-9]*) ended=yes ;;
		*) echo "# ${line#\# }" ;;
		esac
	done < <("$RDMANIC_SOURCE/scripts/guest" --share "$SCRATCH" "${guest_options[@]}" -- \
		bash "$SCRATCH/.guest.sh" 2>&1)
	wait $! || status=$?
	[[ -n $ended && $status -le 1 ]] || report_result 'not ok' "the guest ended early in $1, status $status"
}

# Each pair has a local end and a remote end, and a subnet of its own.

local_pci() { printf '0000:00:%02x.0\n' $((2 * $1 + 2)); }
remote_pci() { printf '0000:00:%02x.0\n' $((2 * $1 + 3)); }
local_ip() { echo "10.0.$1.1"; }
remote_ip() { echo "10.0.$1.2"; }
local_ip6() { echo "fd00:$(($1 + 1))::1"; }
remote_ip6() { echo "fd00:$(($1 + 1))::2"; }
local_spec() { echo "pci=$(local_pci "$1"),ip=$(local_ip "$1")/24"; }
remote_spec() { echo "pci=$(remote_pci "$1"),ip=$(remote_ip "$1")/24"; }

# In the guest. These end the script, or the check that called them, if they fail.

# bind_driver PCI DRIVER
bind_driver() {
	local device=/sys/bus/pci/devices/$1
	echo "$2" >"$device/driver_override" || fail "the guest has no device $1"
	[[ ! -e $device/driver ]] || echo "$1" >"$device/driver/unbind"
	echo "$1" >/sys/bus/pci/drivers_probe
	[[ $device/driver -ef /sys/bus/pci/drivers/$2 ]] || fail "$1 did not bind to $2"
}

# load_modules MODULE...
load_modules() {
	local module
	for module; do
		[[ -d /sys/module/${module//-/_} ]] || modprobe "$module" || fail "cannot load $module"
	done
}

# bind_vfio PCI...
bind_vfio() {
	local address
	load_modules vfio_iommu_type1 vfio-pci
	for address; do
		bind_driver "$address" vfio-pci
	done
}

# start_kernel_interface local|remote PAIR [MTU [NAMESPACE]]: gives that NIC to Linux, with its IPv4 and IPv6
# addresses, as the interface local0, remote0, local1 and so on.
start_kernel_interface() {
	local address found interface=$1$2 namespace=${4-}
	address=$("$1_pci" "$2")
	local device=/sys/bus/pci/devices/$address
	case $(<"$device/vendor"):$(<"$device/device") in
	0x1af4:*) load_modules virtio_net && bind_driver "$address" virtio-pci ;;
	0x8086:0x10d3) load_modules e1000e && bind_driver "$address" e1000e ;;
	*) load_modules e1000 && bind_driver "$address" e1000 ;;
	esac
	found=$(find "$device/" -path '*/net/*' -prune -printf %f)
	ip link set "$found" name "$interface" ${namespace:+netns "$namespace"} ||
		fail "$address has no interface"
	ip ${namespace:+-n "$namespace"} -batch - <<-END || fail "cannot configure $interface"
		link set lo up
		link set $interface mtu ${3:-1500} up
		address add $("$1_ip" "$2")/24 dev $interface
		address add $("$1_ip6" "$2")/64 dev $interface nodad
	END
	wait_until link_is_up "$interface" "$namespace"
}

# start_rxe PAIR [MTU]: Soft-RoCE on the remote end, as rxePAIR. GID 1 is IPv4 and GID 2 is IPv6.
start_rxe() {
	start_kernel_interface remote "$@"
	load_modules crc32_generic ib_uverbs rdma_ucm rdma_rxe
	rdma link add "rxe$1" type rxe netdev "remote$1" || fail "cannot add rxe$1"
	wait_until grep -q ^fd00 "/sys/class/infiniband/rxe$1/ports/1/gids/2"
}

# start_siw PAIR [MTU]: Soft-iWARP on the remote end, as siwPAIR.
start_siw() {
	start_kernel_interface remote "$@"
	load_modules crc32c_generic ib_uverbs rdma_ucm siw
	rdma link add "siw$1" type siw netdev "remote$1" || fail "cannot add siw$1"
}

# create_local_namespace PAIR [MTU]: gives the local end to Linux in a namespace localPAIR, so that
# sockets opened there (ip netns exec local0 ...) reach the remote end over the pair.
create_local_namespace() {
	ip netns add "local$1" || exit
	start_kernel_interface local "$1" "${2:-1500}" "local$1"
}

# set_carrier PAIR on|off: what its local end sees. It needs the option --monitor.
set_carrier() {
	stty -F /dev/ttyS1 raw -echo
	# The first line ends whatever the terminal echoed of the monitor banner before that.
	printf '\nset_link nic%d-0 %s\n' "$1" "$2" >/dev/ttyS1
}

# is_cm_listening PORT: whether a program listens on that port of the kernel's RDMA CM.
is_cm_listening() {
	[[ $(rdma resource show cm_id) =~ state\ LISTEN[^$'\n']*:$1\  ]]
}

inherited_variables=$(compgen -v && printf '%s\n' inherited_variables guest_options variable FUNCNAME _ PIPESTATUS)
