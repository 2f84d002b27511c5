# What is installed besides the code.
install_subdir('../lib/include', install_dir: get_option('includedir'), strip_directory: true)
pkgconfig = import('pkgconfig')
pkgconfig.generate(name: 'rdmanic', description: 'RDMA for ordinary Ethernet NICs',
	libraries: ['-L${libdir}', '-lrdmanic'])
pkgconfig.generate(name: 'rdmanic-nvmet', description: 'An NVMe over Fabrics target to embed',
	libraries: ['-L${libdir}', '-lrdmanic-nvmet'], requires: 'rdmanic')

doc_dir = get_option('datadir') / 'doc' / 'rdmanic'
install_data('../README.md', '../CHANGELOG.md', '../LICENSE', install_dir: doc_dir)
install_subdir('../docs', install_dir: doc_dir, exclude_directories: 'reference')
install_subdir('../examples', install_dir: doc_dir, exclude_files: 'meson.build')

# The API reference. An undocumented declaration or parameter fails this target.
source_root = meson.project_source_root()
custom_target('reference', output: 'reference', depfile: 'reference.d',
	depend_files: '../docs/reference/Doxyfile',
	command: [find_program('../docs/reference/build.py'), '--doxygen', find_program('doxygen'),
		'--version', meson.project_version(), '--depfile', '@DEPFILE@', '@OUTPUT@',
		source_root / 'lib/include',
		source_root / 'drivers/net/rdmanic/ethdev/rte_pmd_rdmanic.h'],
	install: true, install_dir: doc_dir / 'docs')

# The pages are made from --help, so that the two cannot disagree.
help2man = find_program('help2man')
pages = {
	'rdmanic': [rdmanic_program, '--help', 'show and manage userspace RDMA devices'],
	'rdmanic-run': [rdmanic_program, 'run --help', 'run a verbs program on rdmanic'],
	'rdmanic-nvmet': [nvmet_program, '--help', 'serve NVMe namespaces over RDMA'],
	'rdmanic-perf': [perf_program, '--help', 'measure RDMA rate, bandwidth and latency'],
}
foreach name, page : pages
	custom_target(name + '.1', input: 'common.h2m', output: name + '.1',
		command: [help2man, '--no-info', '--include=@INPUT@', '--help-option=' + page[1],
			'--name=' + page[2], '--version-string=' + name + ' ' + meson.project_version(),
			'--output=@OUTPUT@', page[0]],
		install: true, install_dir: get_option('mandir') / 'man1')
endforeach
install_man('librdmanic.7')

completions_dir = get_option('datadir') / 'bash-completion' / 'completions'
foreach name : ['rdmanic', 'rdmanic-perf', 'rdmanic-nvmet']
	install_data('completion.bash', rename: name, install_dir: completions_dir)
endforeach
