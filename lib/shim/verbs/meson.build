shim_verbs_dep = declare_dependency(include_directories: '.',
	dependencies: [shim_common_dep, dependency('libibverbs').partial_dependency(compile_args: true)])
shim_verbs_lib = static_library('shim_verbs',
	files('ah.c', 'batch.c', 'buffer.c', 'completion_counter.c',
		'context.c', 'cq.c', 'cq_poll.c', 'device.c', 'events.c',
		'memory.c', 'modify.c', 'names.c', 'post.c', 'qp.c', 'query.c', 'srq.c', 'sysfs.c'),
	dependencies: shim_verbs_dep)
