# Low to high. Each directory exports a dependency and sees only the ones that it names, so an include
# that points the wrong way fails the build.
api_dep = declare_dependency(include_directories: 'include')

subdir('cancel')
subdir('arch')
subdir('util')
subdir('wire')
subdir('mr')
subdir('queue')
subdir('shm')
subdir('port')
subdir('inet')
subdir('roce')
subdir('iwarp')
subdir('cm')
subdir('monitor')
