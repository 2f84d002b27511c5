# Sanitizer runtimes call its interposers before they are initialized.
sigchain_lib = static_library('sigchain', 'sigchain.c', dependencies: arch_dep,
	override_options: ['b_sanitize=none'])

mr_lib = static_library('mr',
	files(
		'capability.c',
		'crc16.c',
		'fault_guard.c',
		'fragments.c',
		'frmr.c',
		'integrity.c',
		'mkey.c',
		'mkey_pool.c',
		'mr.c',
		'mw.c',
		'range_index.c',
		'shared_block.c',
		'transfer.c',
		'unmap_monitor.c',
		'vma.c',
		'word_copy.c',
	),
	dependencies: [api_dep, util_dep, cancel_dep, isal_dep, threads_dep])
mr_dep = declare_dependency(include_directories: '.', link_with: [mr_lib, sigchain_lib],
	dependencies: [api_dep, util_dep, isal_dep, threads_dep])
layers += [mr_lib, sigchain_lib]
