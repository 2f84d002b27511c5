# The simulator and the fixtures that the C++ tests share. Whole, since the link registers itself.
support_lib = static_library(
  'support',
  files(
    'network.cc',
    'node.cc',
    'packet.cc',
    'mock_peer.cc',
    'queues.cc',
    'random.cc',
    'regions.cc',
    'sim_port.cc',
    'stream_network.cc',
    'traffic.cc',
    'work.cc',
  ),
  include_directories: test_include,
  dependencies: [
    cpp23_dep,
    rdmanic_internal_dep.partial_dependency(compile_args: true, includes: true),
  ],
  override_options: ['optimization=1'],
)
support_dep = declare_dependency(link_whole: support_lib, dependencies: rdmanic_internal_dep)
