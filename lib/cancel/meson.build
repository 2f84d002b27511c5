cancel_dep = declare_dependency(include_directories: '.', dependencies: threads_dep)

# The functions of wrappers.c. A shared library with this dependency calls the wrappers in their place.
wrap_args = []
foreach name : [
	'__fgets_chk', '__fread_chk', '__open64_2', '__pread64_chk', '__read_chk', '__recv_chk',
	'__getdelim', 'getline',
	'accept4', 'arc4random_buf', 'clock_nanosleep', 'close', 'connect', 'epoll_wait',
	'eventfd_read', 'eventfd_write', 'fallocate64', 'fclose', 'fcntl64', 'fgets', 'fopen64',
	'fread', 'fsync', 'getaddrinfo', 'getifaddrs', 'getrandom', 'glob64', 'if_indextoname',
	'if_nametoindex', 'mkostemp64', 'mkstemp64', 'msync', 'nanosleep', 'open64', 'poll',
	'posix_fallocate64', 'pread64', 'pthread_cond_clockwait',
	'pthread_cond_wait', 'pthread_join', 'pwrite64', 'read',
	'recv', 'recvmmsg', 'recvmsg', 'scandir64', 'send', 'sendmmsg', 'sendmsg', 'sendto',
	'usleep', 'wordexp', 'write',
]
	wrap_args += '-Wl,--wrap=' + name
endforeach
cancel_wrappers_dep = declare_dependency(link_args: wrap_args,
	link_whole: static_library('cancel_wrappers', 'wrappers.c', dependencies: cancel_dep))
