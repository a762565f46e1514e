executable('tokenize', 'tools/tokenize.c', dependencies: core)
shared_module('faults', 'tools/faults.c', name_prefix: '', dependencies: dependency('dl'),
              override_options: ['b_sanitize=none'])

cmocka = dependency('cmocka', required: false, disabler: true)
support = declare_dependency(
  link_with: static_library('support', 'unit/draw.c', 'unit/support.c',
                            dependencies: [core, cmocka]),
  dependencies: [core, cmocka])

# Each is unit/test_NAME.c. They run in tests/data and speak TAP, so that every case is counted.
unit_tests = [
  'allocate',
  'corpus',
  'evaluation',
  'gguf',
  'grids',
  'job_states',
  'packing',
  'planning',
  'round_trips',
  'samples',
  'tokenizer',
]
foreach name : unit_tests
  test(name, executable('test_' + name, 'unit/test_@0@.c'.format(name), dependencies: support),
       workdir: meson.current_source_dir() / 'data', protocol: 'tap', timeout: 120,
       env: {'CMOCKA_MESSAGE_OUTPUT': 'TAP'})
endforeach
test('remote', executable('test_remote', 'unit/test_remote.c', remote_sources,
                          dependencies: [support, server_dependencies]),
     protocol: 'tap', env: {'CMOCKA_MESSAGE_OUTPUT': 'TAP'})
test('placement', executable('test_placement', 'unit/test_placement.c', '../server/placement.c',
                             dependencies: support),
     protocol: 'tap', env: {'CMOCKA_MESSAGE_OUTPUT': 'TAP'})
test('slurm_flags', executable('test_slurm_flags', 'unit/test_slurm_flags.c',
                               '../server/executors/slurm_flags.c', dependencies: support),
     protocol: 'tap', env: {'CMOCKA_MESSAGE_OUTPUT': 'TAP'})
subdir('kernels')
