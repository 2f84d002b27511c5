shim_common_headers_dep = declare_dependency(include_directories: '.', dependencies: util_headers_dep)
shim_common_dep = declare_dependency(
	dependencies: [shim_common_headers_dep, api_dep, cancel_dep, fork_dep])
shim_common_lib = static_library('shim_common',
	files('core.c', 'counters_file.c', 'event_lock.c', 'event_queue.c', 'lane.c', 'lock.c',
		'placement.c', 'progress.c', 'sibling.c'),
	dependencies: shim_common_dep)
