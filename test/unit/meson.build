# One module at a time. Quick and parallel unless an entry says otherwise.
tests += {'name': 'util', 'deps': [port_dep]}
tests += {'name': 'shm', 'deps': [port_dep]}
tests += {'name': 'icrc', 'deps': [wire_dep]}
tests += {
  'name': 'memory',
  'sources': files('guard_test.cc', 'integrity_test.cc', 'keys_test.cc', 'regions_test.cc', 'unmap_test.cc'),
  'deps': [support_dep],
}
tests += {'name': 'driver', 'deps': [driver_dep]}
tests += {'name': 'shim',
	'sources': files('shim/capabilities_test.cc', 'shim/cm_test.cc', 'shim/destroy_test.cc', 'shim/fork_test.cc', 'shim/misuse_test.cc',
		'shim/registration_test.cc', 'shim/teardown_test.cc', 'shim/verbs_test.cc',
		'shim/delivery_test.cc', 'shim/lanes_test.cc', 'shim/window_test.cc'),
	'deps': declare_dependency(dependencies: [shim_dep, rdmanic_dep],
		compile_args: '-DSYSTEM_VERBS="@0@/libibverbs.so.1"'.format(system_rdma_dir))}
tests += {'name': 'capabilities', 'deps': [support_dep]}
tests += {'name': 'latency', 'deps': [latency_dep]}
tests += {'name': 'nvmet', 'optimization': '1', 'deps': [nvme_host_dep], 'sources': files('nvmet/admin_test.cc', 'nvmet/atomicity_test.cc', 'nvmet/io_test.cc', 'nvmet/fixture.cc')}
tests += {'name': 'histogram', 'deps': [util_dep]}
tests += {'name': 'busy_path', 'deps': [support_dep]}
tests += {'name': 'tcp_delivery', 'deps': [support_dep]}
tests += {'name': 'word_atomicity', 'deps': [support_dep]}
tests += {'name': 'rx_drain', 'deps': [port_dep]}
