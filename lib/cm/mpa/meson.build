layers += static_library('cm_mpa',
	files('mpa_conn.c', 'mpa_listen.c'),
	dependencies: [cm_common_dep, iwarp_dep])
