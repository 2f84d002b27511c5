# telemetry.c is part of the DPDK module, which lib/core builds.
monitor_lib = static_library('monitor',
	files('monitor.c', 'report.c', 'resources.c'),
	dependencies: cm_dep)
monitor_dep = declare_dependency(include_directories: '.', link_with: monitor_lib,
	dependencies: cm_dep)
layers += monitor_lib
