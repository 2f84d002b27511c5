# Without api_dep: the preloaded libraries must not need librdmanic.
shim_loader_dep = declare_dependency(include_directories: '.', sources: files('shim_library.c'),
	dependencies: util_headers_dep)
shim_forward_dep = declare_dependency(sources: files('forward.c'), dependencies: shim_loader_dep)
shim_exports_script = find_program('exports.sh')
shim_export_lists = {'ibverbs': files('libibverbs.exports'), 'rdmacm': files('librdmacm.exports')}
