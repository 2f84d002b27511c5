iwarp_needs = [queue_dep, port_dep]
iwarp_lib = static_library('iwarp',
	files(
		'atomic.c',
		'engine.c',
		'rdmap_stream.c',
		'receive.c',
		'terminate.c',
		'transmit.c',
	),
	dependencies: iwarp_needs)
iwarp_dep = declare_dependency(include_directories: '.', link_with: iwarp_lib,
	dependencies: iwarp_needs)
layers += iwarp_lib
