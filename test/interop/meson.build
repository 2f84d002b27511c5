# Our programs and other people's, on the host.
tests += {'script': 'harness.sh', 'quick': true, 'parallel': true}
tests += {'script': 'admin.sh', 'quick': true}
tests += {'script': 'fuzz.sh', 'timeout': 480, 'priority': -1}
tests += {'script': 'shim-sanitized.sh', 'timeout': 660, 'priority': -1}
tests += {'script': 'perf.sh', 'quick': true}
tests += {'script': 'bench.sh', 'timeout': 400}
tests += {'script': 'relay.sh', 'parallel': true}
tests += {'script': 'profile.sh', 'quick': true}
tests += {'script': 'manual.sh'}
tests += {'script': 'run.sh', 'quick': true, 'parallel': true}
tests += {'script': 'loading.sh', 'parallel': true}
tests += {'script': 'discovery.sh', 'parallel': true}
tests += {'script': 'peers.sh'}
# Those scripts build them. They are listed for clang-tidy.
static_library('shim-programs', 'discovery_calls.c', 'gid_watch.c', 'load_probe.c',
  build_by_default: false)
static_library('new-calls', 'new_calls.c', build_by_default: false,
  c_args: '-isystem' + peers / 'openmpi/include')
tests += {'script': 'pyverbs.sh', 'quick': true}
tests += {'script': 'perftest.sh', 'timeout': 300}
tests += {'script': 'verbs-programs.sh'}
tests += {'script': 'ip_over_ud.sh'}
tests += {'script': 'mpi.sh', 'timeout': 300}
# That script builds it with mpicc. It is listed for clang-tidy.
static_library('mpi-job', 'mpi.c', build_by_default: false,
  c_args: '-isystem/usr/include/x86_64-linux-gnu/openmpi')
tests += {'script': 'regions.sh'}

executable(
  'network-cases',
  'host_port_test.cc',
  'linux_peer_test.cc',
  'udp_socket_test.cc',
  'udp_test.cc',
  include_directories: test_include,
  dependencies: [gtest_dep, support_dep],
  override_options: ['optimization=0'],
)
tests += {'script': 'network.sh', 'timeout': 240}
tests += {'script': 'extensions.sh'}
tests += {'script': 'routed.sh', 'timeout': 240}
tests += {'script': 'tcp.sh'}
executable('interop-conn', 'conn_test.cc', include_directories: test_include,
  dependencies: [gtest_dep, support_dep], override_options: ['optimization=0'])
tests += {'script': 'connections.sh', 'timeout': 300}
tests += {'script': 'nvmet.sh'}
tests += {'script': 'nvmet_identity.sh', 'parallel': true}
tests += {'script': 'install.sh', 'timeout': 600, 'parallel': true}
tests += {'script': 'headers.sh', 'parallel': true}
executable('shim-link-cases', 'shim_link_test.cc', include_directories: test_include,
  dependencies: [gtest_dep, shim_dep, rdmanic_dep], override_options: ['optimization=0'])
tests += {'script': 'shim-links.sh', 'quick': true}
tests += {'script': 'shim-lanes.sh', 'quick': true}
tests += {'script': 'fault_guard.sh', 'parallel': true}
# That script builds it, also with sanitizers. It is listed for clang-tidy.
static_library('fault-target', 'fault_target.c', build_by_default: false)
executable('isolation-cases', 'blocking_test.cc', 'containers_test.cc', 'fork_test.cc', 'shared_address_test.cc',
  include_directories: test_include, dependencies: [gtest_dep, support_dep],
  override_options: ['optimization=0'])
tests += {'script': 'isolation.sh', 'quick': true, 'timeout': 240}
tests += {'script': 'examples.sh', 'quick': true}
# headers.sh compiles it as C11 and C++11. It is listed for clang-tidy.
static_library('public-layout', 'public_layout.c', build_by_default: false, dependencies: nvmet_dep)
tests += {'name': 'reserved', 'deps': [nvmet_dep], 'quick': true, 'parallel': true}
tests += {'script': 'dpdk_module.sh', 'quick': true}
executable('eal-host', 'eal_host.c', dependencies: [dpdk_dep, shim_dep])
tests += {'script': 'application_eal.sh', 'timeout': 300}
executable('shim-linux-cases', 'shim_linux_test.cc', include_directories: test_include,
  dependencies: [gtest_dep, shim_dep, rdmanic_dep], override_options: ['optimization=0'])
tests += {'script': 'shim-linux.sh', 'timeout': 300, 'quick': true, 'parallel': true}
