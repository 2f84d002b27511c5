# Header-only helpers that link nothing and do not need DPDK, for the shim and the NVMe target too.
util_headers_dep = declare_dependency(include_directories: 'inline')

# Separate, and free of DPDK, for the shim.
fork_lib = static_library('fork', 'fork.c', 'hash_table.c', dependencies: [threads_dep, util_headers_dep])
fork_dep = declare_dependency(include_directories: '.', link_with: fork_lib)

util_lib = static_library('util',
	files(
		'counters.c',
		'error.c',
		'histogram.c',
		'ipaddr.c',
		'text.c',
		'timer.c',
		'units.c',
		'worker.c',
	),
	dependencies: [arch_dep, cancel_dep, dpdk_dep, util_headers_dep])
util_dep = declare_dependency(include_directories: '.', link_with: util_lib,
	dependencies: [arch_dep, cancel_dep, dpdk_dep, fork_dep, util_headers_dep])
layers += [util_lib, fork_lib]
