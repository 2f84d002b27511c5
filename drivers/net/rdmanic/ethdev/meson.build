dpdk_sdk_dep = dependency('libdpdk-sdk', required: get_option('ethdev'),
	include_type: 'system')
ethdev_pmd_dep = disabler()
if not dpdk_sdk_dep.found()
	subdir_done()
endif

ethdev_pmd_map = meson.current_source_dir() / 'version.map'
ethdev_pmd_lib = shared_library('rte_net_rdmanic',
	files('rdmanic_ethdev.c', 'rdmanic_rxtx.c', 'rdmanic_stats.c'),
	c_args: ['-DALLOW_INTERNAL_API', '-DALLOW_EXPERIMENTAL_API'],
	link_args: '-Wl,--version-script=' + ethdev_pmd_map,
	link_depends: ethdev_pmd_map,
	dependencies: [rdmanic_dep, dpdk_sdk_dep, cc.find_library('rte_bus_vdev')],
	install_rpath: '$ORIGIN',
	install: true)
install_headers('rte_pmd_rdmanic.h')
ethdev_pmd_dep = declare_dependency(include_directories: '.', link_with: ethdev_pmd_lib,
	dependencies: [rdmanic_dep, dpdk_dep])
