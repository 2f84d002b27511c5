# The NVMe target links only librdmanic and system libraries. With these dependencies, the only
# project headers that it can include are the public ones and the header-only helpers.
cc.has_header('nvme/types.h', required: true)
nvmet_link_deps = [
	rdmanic_dep,
	util_headers_dep,
	threads_dep,
	dependency('liburing'),
	dependency('uuid'),
]
nvmet_sources = files(
	'admin.c',
	'backend.c',
	'buffers.c',
	'clofork.c',
	'controller.c',
	'fabrics.c',
	'features.c',
	'file.c',
	'identify.c',
	'identity.c',
	'lane.c',
	'lane_open.c',
	'log_page.c',
	'nsid.c',
	'nvm.c',
	'nvmet_error.c',
	'qpair.c',
	'ram.c',
	'range_lock.c',
	'request.c',
	'state.c',
	'target.c',
	'uring.c',
)
nvmet_lib = shared_library('rdmanic-nvmet', nvmet_sources,
	link_args: '-Wl,--version-script=' + symbol_map,
	link_depends: symbol_map,
	dependencies: nvmet_link_deps,
	version: abi_version,
	install: true, install_rpath: '$ORIGIN')
nvmet_dep = declare_dependency(link_with: nvmet_lib, dependencies: rdmanic_dep)

# Adds capsule.h and lib/util, for the NVMe host of rdmanic-perf and of the tests.
nvmet_wire_dep = declare_dependency(include_directories: '.', dependencies: [nvmet_dep, util_dep])
