inet_lib = static_library('inet',
	files(
		'discovery.c',
		'ether.c',
		'ether_queue.c',
		'framing.c',
		'groups.c',
		'icmp.c',
		'neighbours.c',
	),
	dependencies: [port_dep, threads_dep])
inet_dep = declare_dependency(include_directories: '.', link_with: inet_lib,
	dependencies: [port_dep, threads_dep])
layers += inet_lib
