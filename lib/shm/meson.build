shm_lib = static_library('shm',
	files(
		'shm.c',
		'shm_directory.c',
		'shm_file.c',
		'shm_lane.c',
		'shm_pool.c',
		'shm_ports.c',
		'shm_reservation.c',
		'shm_ring.c',
		'shm_socket.c',
		'shm_tx_ring.c',
	),
	dependencies: util_dep)
shm_dep = declare_dependency(include_directories: '.', link_with: shm_lib, dependencies: util_dep)
layers += shm_lib
