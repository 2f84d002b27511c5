shim_sysfs_lib = static_library('shim_sysfs', files('attributes.c', 'files.c'),
	dependencies: shim_verbs_dep)
