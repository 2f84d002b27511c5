roce_lib = static_library('roce',
	files(
		'address.c',
		'completer.c',
		'congestion.c',
		'datagram.c',
		'delivery.c',
		'egress.c',
		'engine.c',
		'gsi.c',
		'ingress.c',
		'keepalive.c',
		'modify.c',
		'multicast.c',
		'requester.c',
		'responder.c',
		'responder_tx.c',
		'shared_ack.c',
	),
	dependencies: [port_dep, queue_dep])
roce_dep = declare_dependency(include_directories: '.', link_with: roce_lib,
	dependencies: [port_dep, queue_dep])
layers += roce_lib
