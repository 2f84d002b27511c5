# Tests that need VFIO or kernel RDMA, run under QEMU. Those that mostly keep one virtual CPU busy
# run two at a time, longest first.
executable('guest-nic-frames', 'nic_test.cc', dependencies: [gtest_dep, driver_dep],
  override_options: ['optimization=1'])
foreach script : ['nic_rxe.sh', 'machine.sh', 'links_rxe.sh', 'nic.sh', 'siw.sh', 'nic_ethdev.sh']
  tests += {'script': script, 'parallel': true, 'priority': 1}
endforeach
foreach script : ['nvmet.sh', 'shim-rxe.sh', 'nic_ports.sh', 'demo.sh']
  tests += {'script': script, 'priority': 1}
endforeach
