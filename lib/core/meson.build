rdmanic_needs = [monitor_dep, inet_dep]
layers += static_library('rdmanic_api',
	files(
		'addresses.c',
		'caps.c',
		'dev_alias.c',
		'dev_select.c',
		'device.c',
		'dpdk.c',
		'lane.c',
		'trace.c',
	),
	c_args: '-DRDMANIC_VERSION="@0@"'.format(meson.project_version()),
	dependencies: rdmanic_needs)

# All code that links to DPDK. librdmanic loads it on demand, from its own directory.
dpdk_module_name = 'rdmanic-dpdk-' + meson.project_version()
dpdk_module_map = meson.current_source_dir() / 'dpdk_module.map'
dpdk_module = shared_library(dpdk_module_name, 'dpdk_module.c', '../monitor/telemetry.c',
	include_directories: '../monitor',
	link_whole: port_ethdev_lib,
	link_args: ['-Wl,--version-script=' + dpdk_module_map, '-Wl,-z,nodelete'],
	link_depends: dpdk_module_map,
	dependencies: [api_dep, port_dep, cancel_wrappers_dep],
	install: true)

# Port drivers register themselves from constructors, so unreferenced objects must be linked too.
symbol_map = meson.current_source_dir() / 'librdmanic.map'
rdmanic_lib = shared_library('rdmanic', 'dpdk_loader.c',
	c_args: '-DDPDK_MODULE_FILE="lib@0@.so"'.format(dpdk_module_name),
	link_whole: layers,
	# nodelete: the module keeps pointers to our functions, and the kernel to our signal handler.
	link_args: ['-Wl,--version-script=' + symbol_map, '-Wl,-z,nodelete'],
	# Building the library also builds the module.
	link_depends: [symbol_map, dpdk_module],
	dependencies: [rdmanic_needs, cancel_wrappers_dep],
	version: abi_version,
	install: true)
rdmanic_dep = declare_dependency(link_with: rdmanic_lib, dependencies: api_dep)

# Every layer and the port= backend, linked statically, for tests of internal interfaces.
rdmanic_internal_dep = declare_dependency(include_directories: '.',
	link_whole: [layers, port_ethdev_lib], dependencies: rdmanic_needs)
