add_languages('cpp', native: false)
# Meson 1.0 has no cpp_std value for C++23.
cpp23_dep = declare_dependency(compile_args: '-std=gnu++23')
gtest_dep = [dependency('gtest', main: true), dependency('gmock'), cpp23_dep]
test_include = include_directories('.')
test_env = {
  'RDMANIC_BUILD': meson.project_build_root(),
  'RDMANIC_SOURCE': meson.project_source_root(),
}
bash = find_program('bash')

subdir('support')

# Each directory appends to `tests`; docs/testing.md lists the keys of an entry.
foreach directory : ['unit', 'sim', 'conformance', 'interop', 'guest']
  tests = []
  subdir(directory)
  light = directory in ['unit', 'sim']

  foreach entry : tests
    arguments = entry.get('args', [])
    if 'script' in entry
      name = directory + '-' + entry.get('name', entry['script'].split('.')[0])
      program = bash
      arguments = [files(directory / entry['script']), arguments]
    else
      name = directory + '-' + entry['name']
      sources = entry.get('sources', [directory / entry['name'] + '_test.cc'])
      program = executable(
        name,
        sources,
        cpp_pch: sources.length() > 3 ? ['pch/test_pch.h'] : [],
        include_directories: test_include,
        dependencies: [gtest_dep, entry.get('deps', [])],
        # Google Test's macros take several times as long to compile with optimisation.
        override_options: ['optimization=' + entry.get('optimization', '0')],
        cpp_args: '-g1',
      )
    endif
    test(
      name,
      program,
      args: arguments,
      env: test_env,
      protocol: 'script' in entry ? 'tap' : 'exitcode',
      suite: entry.get('quick', light) ? [directory, 'quick'] : directory,
      is_parallel: entry.get('parallel', light),
      priority: entry.get('priority', 0),
      timeout: entry.get('timeout', directory == 'guest' ? 660 : 120),
    )
  endforeach
endforeach
subdir('fuzz')
