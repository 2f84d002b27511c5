# One suite, run on every link.
tests += {
  'name': 'suite',
  'sources': files(
    'connect.cc',
    'fast_regions.cc',
    'lanes.cc',
    'largest.cc',
    'main.cc',
    'memory.cc',
    'on_demand.cc',
    'queues.cc',
    'segmentation.cc',
    'transfer.cc',
    'unreliable.cc',
    'windows.cc',
  ),
  'deps': [support_dep],
  'quick': true,
  'parallel': true,
}
tests += {'script': 'links.sh', 'timeout': 360}
