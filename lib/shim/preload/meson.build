# lib/mr provides interpose.h.
shim_preload_map = meson.current_source_dir() / 'preload.map'
shim_preload_dep = declare_dependency(
	sources: files('dlopen.c', 'eal.c', 'exit.c', 'path_map.c', 'paths.c', 'sanitizers.c'),
	include_directories: '../../mr', link_whole: sigchain_lib,
	link_args: '-Wl,--version-script=' + shim_preload_map,
	dependencies: [shim_common_headers_dep, shim_loader_dep])
