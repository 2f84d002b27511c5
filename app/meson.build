# Programs find the library from wherever they are installed.
libdir_from_bindir = run_command('realpath', '-m', '-s',
	'--relative-to', get_option('prefix') / get_option('bindir'),
	get_option('prefix') / get_option('libdir'), check: true).stdout().strip()
app_rpath = '$ORIGIN' / libdir_from_bindir

subdir('common')

# build/app/rdmanic is the program, so its sources cannot have a subdir() of that name.
rdmanic_program = executable('rdmanic',
	files(
		'rdmanic/capture.c',
		'rdmanic/dev.c',
		'rdmanic/devices.c',
		'rdmanic/link.c',
		'rdmanic/main.c',
		'rdmanic/output.c',
		'rdmanic/res.c',
		'rdmanic/run.c',
		'rdmanic/run_check.c',
		'rdmanic/run_environment.c',
		'rdmanic/run_profile.c',
		'rdmanic/stat.c',
	),
	c_args: [
		'-DSHIM_FROM_BINDIR="@0@/rdmanic"'.format(libdir_from_bindir),
		'-DSHIM_FROM_BUILD_DIR="../lib/shim"',
	],
	dependencies: [rdmanic_dep, app_common_dep, latency_dep, dependency('libelf'), dependency('libpcap')],
	install: true, install_rpath: app_rpath)

# The target's tests use this host too.
nvme_host_dep = declare_dependency(include_directories: 'perf', dependencies: nvmet_wire_dep,
	link_with: static_library('nvme_host', 'perf/nvme_host.c', dependencies: nvmet_wire_dep))

perf_program = executable('rdmanic-perf',
	files(
		'perf/bandwidth.c',
		'perf/buffer.c',
		'perf/channel.c',
		'perf/client.c',
		'perf/endpoint.c',
		'perf/latency.c',
		'perf/listener.c',
		'perf/main.c',
		'perf/mr_type.c',
		'perf/nvme.c',
		'perf/nvme_load.c',
		'perf/nvme_serve.c',
		'perf/options.c',
		'perf/pattern.c',
		'perf/prompt.c',
		'perf/report.c',
		'perf/runner.c',
		'perf/session.c',
		'perf/settings.c',
		'perf/test_config.c',
		'perf/verify.c',
		'perf/worker.c',
		'perf/worker_pool.c',
		'perf/workload.c',
	),
	dependencies: [rdmanic_dep, app_common_dep, latency_dep, dependency('libedit'), threads_dep,
		nvme_host_dep],
	install: true, install_rpath: app_rpath)

nvmet_program = executable('rdmanic-nvmet', 'nvmet/main.c',
	dependencies: [nvmet_dep, app_common_dep, threads_dep, dependency('uuid')],
	install: true, install_rpath: app_rpath)
