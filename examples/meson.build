executable('ethdev_echo', 'ethdev_echo.c', dependencies: ethdev_pmd_dep)
executable('hello', 'hello.c', dependencies: rdmanic_dep)
# The name must differ from that of rdma-core's rping, with which it interoperates.
executable('rping_example', 'rping.c', dependencies: rdmanic_dep)
executable('ip_over_ud', 'ip_over_ud.c', 'tun_writer.c', dependencies: rdmanic_dep)
executable('lanes', 'lanes.c', dependencies: [rdmanic_dep, threads_dep])
executable('epoll_loop', 'epoll_loop.c', dependencies: rdmanic_dep)
executable('nvmet_backend', 'nvmet_backend.c', dependencies: [nvmet_dep, threads_dep])
