port_needs = [shm_dep, wire_dep]
port_lib = static_library('port',
	files(
		'capture.c',
		'local.c',
		'netdev.c',
		'port.c',
		'port_monitor.c',
		'spec.c',
		'stream.c',
	),
	dependencies: port_needs)
port_dep = declare_dependency(include_directories: '.', link_with: port_lib,
	dependencies: port_needs)
layers += port_lib

# The backends export no include directory, so each one's headers are private to it.
layers += static_library('port_tcp', 'tcp/tcp.c', dependencies: port_dep)
layers += static_library('port_udp',
	files('udp/udp.c', 'udp/udp_receive.c', 'udp/udp_send.c', 'udp/udp_steer.c',
		'udp/udp_tx_socket.c'),
	dependencies: port_dep)
# Part of librdmanic-dpdk (lib/core), and not of librdmanic.
port_ethdev_lib = static_library('port_ethdev',
	files(
		'ethdev/dpdk_resources.c',
		'ethdev/eal.c',
		'ethdev/ethdev.c',
		'ethdev/ethdev_queue.c',
		'ethdev/ethdev_setup.c',
	),
	dependencies: port_dep)
