# The CUDA sources, built for the host against this folder's stand-ins for CUDA's headers.
add_languages('cpp', native: false)
as_cpp = generator(find_program('cp'), output: '@BASENAME@.cpp', arguments: ['@INPUT@', '@OUTPUT@'])
emulated_modules = [
  shared_module('quantd-cuda', as_cpp.process(cuda_sources), 'cublas_lt.cpp', 'linear_algebra.cpp',
                'ptx.cpp', 'runtime.cpp', 'threads.cpp', '../blas.c', name_prefix: '',
                include_directories: root, dependencies: dependency('openmp', language: 'cpp'),
                # A misaligned vector access is a fault on a GPU, so it is one here. The thread
                # sanitizer cannot follow the fibers.
                cpp_args: ['-fsanitize=alignment', '-fsanitize-undefined-trap-on-error',
                           '-fno-strict-aliasing', '-fno-math-errno', '-Wno-unknown-pragmas',
                           '-Wno-missing-field-initializers', '-g1', '-fno-sanitize=thread'],
                override_options: ['cpp_std=c++20', 'optimization=2'],
                gnu_symbol_visibility: 'hidden'),
  custom_target('emulation_modules', input: cpu_modules, output: module_names,
                command: copy_modules, build_by_default: true),
]

emulated_selftest = executable('selftest', selftest_main, dependencies: core)
test('CUDA kernels, emulated', emulated_selftest, args: 'cuda', depends: emulated_modules,
     suite: 'kernels', timeout: 300)
test('CUDA kernels, emulated as a consumer card', emulated_selftest,
     args: ['cuda', '--quick'], env: {'QD_EMULATED_SHARED_KB': '99'}, depends: emulated_modules,
     suite: 'kernels', timeout: 300)
foreach plans : ['missing', 'refused']
  test('CUDA kernels, emulated with @0@ plans'.format(plans), emulated_selftest,
       args: ['cuda', '--quick'], env: {'QD_EMULATED_PLANS': plans}, depends: emulated_modules,
       suite: 'kernels', timeout: 300)
endforeach
