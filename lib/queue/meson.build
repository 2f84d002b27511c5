queue_lib = static_library('queue',
	files(
		'completion_counter.c',
		'cq.c',
		'event.c',
		'lane.c',
		'qp.c',
		'qp_state.c',
		'rq.c',
		'send.c',
	),
	dependencies: mr_dep)
queue_dep = declare_dependency(include_directories: '.', link_with: queue_lib,
	dependencies: mr_dep)
layers += queue_lib
