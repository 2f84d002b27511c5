bench_programs = [
	executable('ring', 'ring.c', dependencies: [wire_dep, threads_dep]),
	executable('control', 'control.c', dependencies: [rdmanic_dep, util_dep]),
	executable('nic_loop', 'nic_loop.c', dependencies: driver_dep),
	executable('all_to_all', 'all_to_all.c', dependencies: [rdmanic_dep, util_dep]),
	executable('verbs_threads', 'verbs_threads.c',
		dependencies: [shim_dep, threads_dep, util_headers_dep]),
	executable('relay', 'relay.c', dependencies: app_common_dep),
]

workload_dep = declare_dependency(dependencies: app_common_dep,
	link_with: static_library('workload', 'workload/driver.c', '../app/perf/pattern.c',
		include_directories: '../app/perf', dependencies: app_common_dep))
bench_programs += [
	executable('workload-rdmanic', 'workload/rdmanic.c', dependencies: [workload_dep, rdmanic_dep]),
	executable('workload-tcp', 'workload/tcp.c', dependencies: workload_dep),
]

# The remaining programs need `scripts/setup peers bench`, so only scripts/bench builds them.
peers = run_command('bash', '-c', 'source "$0"; echo "$cache/peers"', files('../scripts/lib.sh'),
	check: true).stdout().strip()
# Each entry has the program's name, its source, the conda environment and its libraries.
# conda-forge's libfabric has no headers, so that program uses Debian's.
foreach program : [
	['workload-ucx', 'workload/ucx.c', 'openmpi', ['libucp.so', 'libucs.so']],
	['workload-fabric', 'workload/fabric.c', 'openmpi', ['libfabric.so.1']],
	['mpi_time-openmpi', 'mpi_time.c', 'openmpi', ['libmpi.so']],
	['mpi_time-mpich', 'mpi_time.c', 'mpich', ['libmpi.so']],
]
	peer_prefix = peers / program[2]
	peer_link_args = []
	foreach library : program[3]
		peer_link_args += peer_prefix / 'lib' / library
	endforeach
	bench_programs += executable(program[0], program[1], build_by_default: false,
		c_args: '-isystem' + peer_prefix / 'include', link_args: peer_link_args, build_rpath: peer_prefix / 'lib',
		dependencies: program[1].startswith('workload/') ? workload_dep : [])
endforeach

alias_target('bench-programs', bench_programs, perf_program, rdmanic_program, shim_libs, shim_preload_lib)
