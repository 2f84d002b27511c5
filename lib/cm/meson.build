cm_common_needs = [queue_dep, port_dep]
layers += static_library('cm', 'conn.c', 'conn_bind.c', 'pacer.c', dependencies: cm_common_needs)
cm_common_dep = declare_dependency(include_directories: '.', dependencies: cm_common_needs)

# Each protocol depends on its own transport only, so it cannot compile the other's headers.
subdir('ib')
subdir('mpa')

cm_dep = declare_dependency(dependencies: [cm_common_dep, roce_dep, iwarp_dep])
