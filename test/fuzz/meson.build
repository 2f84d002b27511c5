# libFuzzer targets; scripts/fuzz builds and runs them. Other builds list them, for clang-tidy.
fuzz_target = files('fuzz_target.c', 'wire.c')
fuzzers = {}
foreach name : ['cm', 'extensions', 'frames', 'iwarp', 'rings', 'roce', 'spec']
  fuzzers += {name: {'sources': [name + '.c', fuzz_target], 'deps': rdmanic_internal_dep}}
endforeach
fuzzers += {'capsules': {'sources': 'capsules.c', 'deps': nvme_host_dep}}

programs = []
foreach name, fuzzer : fuzzers
  programs += build_target(
    'fuzz-' + name,
    fuzzer['sources'],
    target_type: get_option('fuzz') ? 'executable' : 'static_library',
    dependencies: fuzzer['deps'],
    link_args: '-fsanitize=fuzzer',
    build_by_default: false,
  )
endforeach
alias_target('fuzzers', programs)
