# A program loads the modules beside it, so each folder of test programs gets copies.
copy_modules = [find_program('cp'), '@INPUT@', '@OUTDIR@']
module_names = []
foreach name, path : cpu_paths
  module_names += 'quantd-cpu-@0@.so'.format(name)
endforeach
modules = custom_target('modules', input: cpu_modules + cuda_modules, command: copy_modules,
                        output: module_names + (nvcc.found() ? ['quantd-cuda.so'] : []))

selftest_main = files('open.c', 'selftest.c')
selftest = executable('selftest', selftest_main, dependencies: core)
test_cpu = executable('test_cpu', 'test_cpu.c', dependencies: [support, dependency('openmp')])
foreach name, path : cpu_paths
  if name != 'portable'
    test('kernels on the path ' + name, selftest, args: 'cpu', env: {'QUANTD_CPU': name},
         depends: modules, suite: 'kernels', timeout: 120)
  endif
  test('cpu-' + name, test_cpu, depends: modules, suite: 'kernels', protocol: 'tap', timeout: 120,
       env: {'CMOCKA_MESSAGE_OUTPUT': 'TAP', 'QUANTD_CPU': name, 'GOMP_SPINCOUNT': '3000'})
endforeach
test('the self-test reports flaws', executable('broken', 'broken.c', 'open.c', dependencies: core),
     depends: modules, suite: 'kernels')
if nvcc.found()
  test('kernels on a GPU', selftest, args: 'cuda', depends: modules, suite: 'kernels', timeout: 300)
endif

subdir('emulation')
