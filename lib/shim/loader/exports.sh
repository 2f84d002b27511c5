#!/bin/sh
# Generates the source and the version script of libibverbs or librdmacm. Every symbol is exported,
# because vendor libraries bind even the private ones at load time. A function that an ARCHIVE
# defines is forwarded to librdmanic-shim, and the others fail with EOPNOTSUPP.
# Usage: exports.sh SOURCE.c VERSIONS.map LIST ARCHIVE...
#
# A line of LIST names one or more versions, and the indented lines after it have their symbols.
# Each of those begins with what its functions return on failure (0, -1 or errno), or with "data".
# A symbol's last version is its default. If an earlier line also lists it, that version has another ABI.
set -eu

source=$1 map=$2 list=$3
shift 3
defined=$(nm --defined-only --extern-only "$@")
DEFINED=$defined awk -v source="$source" -v map="$map" '
function define_symbol(name, failure, is_current,    identifier, i) {
	identifier = (is_current ? "export_" : "obsolete_") name
	if (failure == "data")
		print "long " identifier ";" > source
	else if (is_current && (name in implemented)) {
		print "DEFINE_FORWARDER(" identifier ", " forwarded_count++ ", " failure ")" > source
		forwarded_names = forwarded_names "\t\"" name "\",\n"
	} else
		print "DEFINE_STUB(" identifier ", " failure ")" > source
	for (i = 1; i <= version_count; i++)
		print "__asm__(\".symver " identifier ", " name \
			(is_current && i == version_count ? "@@" : "@") versions[i] "\");" > source
}
BEGIN {
	count = split(ENVIRON["DEFINED"], tokens)
	for (i = 1; i <= count; i++)
		implemented[tokens[i]] = 1
	print "#include \"forward.h\"" > source
}
/^#/ || !NF { next }
NR == FNR {
	for (i = 2; i <= NF; i++)
		last_line[$i] = FNR
	next
}
/^\t/ {
	for (i = 2; i <= NF; i++)
		define_symbol($i, $1, last_line[$i] == FNR)
	next
}
{
	version_count = split($0, versions)
	for (i = 1; i <= NF; i++)
		if (!is_declared[$i]++)
			print $i " {};" > map
}
END {
	print "const char *const forwarded_names[] = {\n" forwarded_names "\tnullptr\n};" > source
	print "forwarded_fn *forwarded_functions[" forwarded_count "];" > source
	print "RDMANIC_SHIM { local: *; };" > map
}' "$list" "$list"
