project('rdmanic', 'c',
	version: '0.2.0',
	license: 'BSD-3-Clause',
	meson_version: '>= 1.0',
	default_options: [
		'warning_level=2',
		'optimization=2',
		'debug=true',
		'pkgconfig.relocatable=true',
	])

cc = meson.get_compiler('c')
# Clang builds the fuzzers.
minimum_version = {'gcc': '>= 16', 'clang': '>= 22'}.get(cc.get_id(), '< 0')
if not cc.version().version_compare(minimum_version)
	error('rdmanic needs GCC 16 or later, but CC is @0@ @1@'.format(cc.get_id(), cc.version()))
endif
# Not c_std: Meson 1.0 has no gnu23, and a subproject would get its parent's value.
add_project_dependencies(declare_dependency(compile_args: '-std=gnu23'), language: 'c')
add_project_arguments('-D_GNU_SOURCE', '-Wno-missing-field-initializers', language: ['c', 'cpp'])
add_project_arguments('-Wshadow', '-Wmissing-prototypes', '-Wvla', '-Wno-unused-parameter',
	'-fno-strict-aliasing', '-fno-semantic-interposition', '-fno-plt', language: 'c')

dpdk_dep = dependency('libdpdk', version: '>= 22.11', include_type: 'system')
isal_dep = dependency('libisal')
threads_dep = dependency('threads')

# Of librdmanic and librdmanic-nvmet. Raise the first number when programs must be recompiled.
abi_version = '1.0.0'

# The static libraries that make up librdmanic.
layers = []

subdir('lib')
subdir('drivers/net/rdmanic')
# These come after the driver, which is part of librdmanic.
subdir('lib/core')
subdir('lib/nvmet')
meson.override_dependency('rdmanic', rdmanic_dep)
meson.override_dependency('rdmanic-nvmet', nvmet_dep)
if meson.is_subproject()
	subdir_done()
endif

subdir('lib/shim')
subdir('drivers/net/rdmanic/ethdev')
subdir('app')
subdir('packaging')
if get_option('tests')
	subdir('examples')
	subdir('bench')
	subdir('test')
endif
