# Whole devices on the simulated link. Quick and parallel unless an entry says otherwise.
tests += {
  'name': 'protocol',
  'sources': files(
    'cm_test.cc',
    'connect_retry_test.cc',
    'congestion_test.cc',
    'delivery_test.cc',
    'framing_test.cc',
    'neighbours_test.cc',
    'mock_peer_test.cc',
    'regions_test.cc',
    'recovery_test.cc',
    'requester_test.cc',
    'responder_test.cc',
    'scale_test.cc',
  ),
  'deps': [support_dep],
}
tests += {'name': 'iwarp', 'sources': files('iwarp_setup_test.cc', 'iwarp_test.cc'), 'deps': [support_dep]}
tests += {
  'name': 'model',
  'sources': files('model.cc', 'model_stream.cc', 'model_test.cc'),
  'deps': [support_dep],
  'optimization': '1',
}
tests += {'name': 'trace', 'deps': [support_dep]}
tests += {'name': 'extensions', 'deps': [support_dep]}
