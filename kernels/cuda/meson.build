cuda_sources = files('attention.cu', 'attention_backward.cu', 'attention_wide.cu', 'cholesky.cu',
                     'device.cu', 'gptq.cu', 'invert.cu', 'layers.cu', 'logits.cu', 'matmul.cu',
                     'matmul_fallback.cu', 'memory.cu', 'pack.cu', 'quantize.cu',
                     'quantize_backward.cu', 'scans.cu', 'search.cu', 'training.cu', 'transfer.cu')

nvcc = find_program('nvcc', required: get_option('cuda'))
if nvcc.found()
  add_languages('cuda', native: false)
  cuda_dependencies = [dependency('cuda', modules: ['cudart', 'cublas', 'cublasLt', 'cusolver']),
                       cc.find_library('stdc++'), libm, dependency('openmp', language: 'c')]

  # All machine code comes from the first architecture's PTX, since the kernels use nothing newer
  # and making PTX is the slow part. That PTX is kept too, for GPUs that are not named.
  known = run_command(nvcc, '--list-gpu-code', check: true).stdout().split()
  architectures = get_option('gpu_architectures')
  codes = ['compute_' + architectures[0]]
  foreach architecture : architectures
    if 'sm_' + architecture in known
      codes += 'sm_' + architecture
    else
      warning('This nvcc does not know sm_@0@, so such a GPU will compile PTX'.format(architecture))
    endif
  endforeach
  nvcc_targets = ['--gpu-architecture=' + codes[0], '--gpu-code=' + ','.join(codes)]

  # Before version 1.4, meson's own CUDA rule does not rebuild when a header changes.
  cuda_objects = generator(
    nvcc, output: '@BASENAME@.o', depfile: '@BASENAME@.d',
    arguments: nvcc_targets + [
      '-std=c++20', '-O3', '--extended-lambda', '-Werror=all-warnings',
      '-Xcompiler=-fPIC,-fopenmp,-fvisibility=hidden', '-I' + meson.project_source_root(),
      '-MD', '-MF', '@DEPFILE@', '-c', '@INPUT@', '-o', '@OUTPUT@']).process(cuda_sources)
endif
