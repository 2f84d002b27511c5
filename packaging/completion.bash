# shellcheck shell=bash
# Bash completion for rdmanic, rdmanic-perf and rdmanic-nvmet. Options come from their --help.

_rdmanic_list_devices() {
	printf '%s\n' local pci= port= udp= tcp=
	ls "${XDG_CONFIG_HOME:-$HOME/.config}/rdmanic/links" 2>/dev/null
}

# _rdmanic_list_candidates PROGRAM COMMAND PREVIOUS CURRENT
_rdmanic_list_candidates() {
	local help
	if [[ $2 == run ]]; then help=$("$1" run --help); else help=$("$1" --help); fi
	if [[ $4 == -* ]]; then
		grep -oE -- '--[a-z][a-z-]*' <<<"$help"
	elif [[ $3 == --dev || $3 == --peer-dev || $3 == delete ]]; then
		_rdmanic_list_devices
	elif [[ $3 == --[a-z]* && $help =~ \ "$3"\ ([a-z0-9-]+(\|[a-z0-9-]+)+) ]]; then
		echo "${BASH_REMATCH[1]//|/ }"
	elif [[ ${1##*/} == rdmanic && $3 != -w ]]; then
		case $2:$3 in
		:*) echo dev link res stat capture run ;;
		run:run | run:--) compgen -c -- "$4" ;;
		link:link) echo show add delete decode ;;
		res:res | res:show) echo show qp cq srq cm_id mr pd ;;
		stat:stat) echo show watch ;;
		dev:* | link:show | stat:* | capture:*) _rdmanic_list_devices ;;
		esac
	fi
}

_rdmanic() {
	local word command=
	for word in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
		[[ -n $command || ! $word =~ ^(dev|link|res|stat|capture|run)$ ]] || command=$word
	done
	# Not compgen -W, which would perform shell expansion on file names.
	COMPREPLY=()
	while read -r word; do
		[[ -z $word || $word != "$2"* ]] || COMPREPLY+=("$word")
	done < <(_rdmanic_list_candidates "$1" "$command" "$3" "$2" 2>/dev/null | tr ' ' '\n' | sort -u)
	[[ ${COMPREPLY[0]-} != *= ]] || compopt -o nospace 2>/dev/null
}

complete -o default -F _rdmanic rdmanic rdmanic-perf rdmanic-nvmet
