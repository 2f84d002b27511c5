#!/bin/bash
# SPDX-License-Identifier: BSD-3-Clause
# The demo, and every command that the manual shows after a prompt.
source "$(dirname "$0")/../lib.sh"
enter_private_network
export XDG_CONFIG_HOME=$SCRATCH/config
cd "$SCRATCH" || exit

check "the demo verifies its data" assert_output '1 MiB .* verified$' "$RDMANIC_SOURCE/scripts/demo"

# A command that ends in & is a server for the next, and is given a moment as a person would.
run_page_commands() {
	sed -n 's/^\$ //p' "$1" | sed 's/&$/\& sleep 0.5/' >commands.sh
	cat >>commands.sh <<-'END'
		for job in $(jobs -p); do wait "$job"; done
	END
	bash -ex -o pipefail commands.sh
}

assert_link_targets_exist() {
	local page target
	for page; do
		while read -r target; do
			[[ -e $(dirname "$page")/$target ]] || fail "$page links to $target, which is missing"
		done < <(grep -oP '\]\(\K[^)#:]+(?=[)#])' "$page")
	done
}

pages=("$RDMANIC_SOURCE/README.md" "$RDMANIC_SOURCE"/docs/*.md)
for page in "${pages[@]}"; do
	if grep -q '^\$ ' "$page"; then
		check "the commands of ${page##*/} work" run_page_commands "$page"
	fi
done
check "every link target exists" assert_link_targets_exist "${pages[@]}"
