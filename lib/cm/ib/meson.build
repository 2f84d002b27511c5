layers += static_library('cm_ib',
	files(
		'ib_calls.c',
		'ib_deferred_req.c',
		'ib_delivery.c',
		'ib_message.c',
		'ib_ports.c',
		'ib_qp.c',
		'ib_receive.c',
	),
	dependencies: [cm_common_dep, roce_dep])
