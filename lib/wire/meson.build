wire_lib = static_library('wire',
	files(
		'bth.c',
		'crc32.c',
		'icrc.c',
		'inet.c',
		'ip_id.c',
		'mpa.c',
		'sack.c',
		'tso.c',
	),
	dependencies: [util_dep, isal_dep])
wire_dep = declare_dependency(include_directories: '.', link_with: wire_lib,
	dependencies: [util_dep, isal_dep])
layers += wire_lib
