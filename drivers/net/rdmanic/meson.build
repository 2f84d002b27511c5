driver_lib = static_library('driver',
	files(
		'poll_timeout.c',
		'e1000/e1000.c',
		'e1000/e1000_nvm.c',
		'e1000/e1000_phy.c',
		'e1000/e1000_rxtx.c',
		'generation.c',
		'nic.c',
		'nic_queue.c',
		'pci.c',
		'vfio.c',
		'virtio/virtio.c',
		'virtio/virtio_rxtx.c',
	),
	include_directories: ['e1000', 'virtio'],
	dependencies: port_dep)
driver_dep = declare_dependency(include_directories: ['.', 'e1000', 'virtio'], link_whole: driver_lib,
	dependencies: port_dep)
layers += driver_lib
