# shellcheck shell=bash
# What the scripts in this directory share.

set -euo pipefail
root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/..")
build=$(realpath -m "${RDMANIC_BUILD:-$root/build}")
cache=${XDG_CACHE_HOME:-$HOME/.cache}/rdmanic
private_gcc=$cache/gcc-16
PATH=$PATH:/usr/sbin:/sbin

die() {
	echo "${0##*/}: $*" >&2
	exit 2
}

# Prints the comment at the top of the running script.
print_usage() {
	sed -n '2,/^[^#]/s/^# \?//p' "$0"
}

# Selects the GCC that scripts/setup installed, unless the caller has set $CC.
select_compiler() {
	[[ -n ${CC-} || ! -x $private_gcc/cc ]] || export CC=$private_gcc/cc CXX=$private_gcc/c++
}

configure_build() {
	select_compiler
	[[ -e $build/build.ninja ]] || meson setup --werror "$build" "$root"
}
