shim_rdmacm_dep = declare_dependency(include_directories: '.', dependencies: shim_verbs_dep)
shim_rdmacm_lib = static_library('shim_rdmacm',
	files('addrinfo.c', 'connect.c', 'endpoint.c', 'event.c', 'id.c', 'multicast.c', 'option.c',
		'route.c', 'timewait.c'),
	dependencies: shim_rdmacm_dep)
