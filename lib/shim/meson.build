# Replacements for libibverbs and librdmacm. They are installed in a directory that only
# `rdmanic run` uses.
shim_dir = get_option('libdir') / 'rdmanic'
# For the tests that compare with rdma-core.
system_rdma_dir = dependency('librdmacm').get_variable('libdir')

# Low to high. Each directory sees only the dependencies that it names.
subdir('loader')
subdir('common')
subdir('verbs')
subdir('rdmacm')
subdir('sysfs')
subdir('preload')

# -z nodelete, because the progress thread may be running at dlclose().
shim_archives = [shim_sysfs_lib, shim_rdmacm_lib, shim_verbs_lib, shim_common_lib]
shim_map = meson.current_source_dir() / 'shim.map'
shim_lib = shared_library('rdmanic-shim', link_whole: shim_archives, link_depends: shim_map,
	link_args: ['-Wl,--version-script=' + shim_map, '-Wl,-Bsymbolic-functions', '-Wl,-z,nodelete'],
	dependencies: [rdmanic_dep, fork_dep, threads_dep],
	install: true, install_dir: shim_dir, install_rpath: '$ORIGIN/..')

# The rest is preloaded into programs that were built without sanitizers.
shim_libs = []
shim_links = []
foreach name, list : shim_export_lists
	exports = custom_target(name + '_exports', input: [list, shim_archives],
		output: [name + '_exports.c', name + '.map'],
		command: [shim_exports_script, '@OUTPUT@', '@INPUT@'])
	# Building the library also builds the one that it loads. librdmacm needs libibverbs as
	# rdma-core's does, so that dlsym() finds both libraries' symbols with its handle.
	shim_libs += shared_library(name, exports[0], soversion: 1, link_depends: [exports[1], shim_lib],
		link_with: shim_libs, link_args: '-Wl,--version-script=' + exports[1].full_path(),
		dependencies: shim_forward_dep, override_options: ['b_sanitize=none', 'b_asneeded=false'],
		install: true, install_dir: shim_dir, install_rpath: '$ORIGIN')
	link_name = 'librdmanic-@0@.so'.format(name)
	shim_links += custom_target(link_name, output: link_name, depends: shim_libs[-1],
		command: ['ln', '-sf', 'lib@0@.so.1'.format(name), '@OUTPUT@'])
	install_symlink(link_name, pointing_to: 'lib@0@.so.1'.format(name), install_dir: shim_dir)
endforeach
shim_dep = declare_dependency(link_with: shim_libs)

shim_preload_lib = shared_module('rdmanic-preload', dependencies: shim_preload_dep,
	link_depends: [shim_preload_map, shim_links],
	override_options: ['b_sanitize=none'], install: true, install_dir: shim_dir)
import('fs').copyfile('preload/tsan.supp', install: true, install_dir: shim_dir)
