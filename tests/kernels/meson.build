# A program loads the modules beside it, so each folder of test programs gets copies.
copy_modules = [find_program('cp'), '@INPUT@', '@OUTDIR@']
module_names = []
foreach name, flags : cpu_variants
  module_names += 'quantd-@0@.so'.format(name)
endforeach
modules = custom_target('modules', input: cpu_modules + cuda_modules, command: copy_modules,
                        output: module_names + (nvcc.found() ? ['quantd-cuda.so'] : []))

selftest_main = files('open.c', 'selftest.c')
selftest = executable('selftest', selftest_main, dependencies: core)
test('kernels on the CPU', selftest, args: 'cpu', depends: modules, suite: 'kernels')
test('the self-test reports flaws', executable('broken', 'broken.c', 'open.c', dependencies: core),
     depends: modules, suite: 'kernels')
test('cpu', executable('test_cpu', 'test_cpu.c', dependencies: support), depends: modules,
     suite: 'kernels', protocol: 'tap', env: {'CMOCKA_MESSAGE_OUTPUT': 'TAP'})
if nvcc.found()
  test('kernels on a GPU', selftest, args: 'cuda', depends: modules, suite: 'kernels', timeout: 300)
endif

subdir('emulation')
