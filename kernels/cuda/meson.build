cuda_sources = files('attention.cu', 'attention_backward.cu', 'cholesky.cu', 'device.cu', 'gptq.cu',
                     'invert.cu', 'layers.cu', 'logits.cu', 'matmul.cu', 'memory.cu', 'pack.cu',
                     'quantize.cu', 'quantize_backward.cu', 'search.cu', 'training.cu',
                     'transfer.cu')

nvcc = find_program('nvcc', required: get_option('cuda'))
if nvcc.found()
  add_languages('cuda', native: false)
  cuda_dependencies = [dependency('cuda', modules: ['cudart', 'cublas', 'cublasLt', 'cusolver']),
                       cc.find_library('stdc++'), libm, dependency('openmp', language: 'c')]

  # Machine code for each architecture, and the last one's PTX for newer GPUs.
  architectures = get_option('gpu_architectures')
  nvcc_targets = ['-gencode=arch=compute_@0@,code=compute_@0@'.format(architectures[-1])]
  foreach architecture : architectures
    nvcc_targets += '-gencode=arch=compute_@0@,code=sm_@0@'.format(architecture)
  endforeach

  # Before version 1.4, meson's own CUDA rule does not rebuild when a header changes.
  cuda_objects = generator(
    nvcc, output: '@BASENAME@.o', depfile: '@BASENAME@.d',
    arguments: nvcc_targets + [
      '-std=c++20', '-O3', '--extended-lambda', '-Werror=all-warnings',
      '-Xcompiler=-fPIC,-fopenmp,-fvisibility=hidden', '-I' + meson.project_source_root(),
      '-MD', '-MF', '@DEPFILE@', '-c', '@INPUT@', '-o', '@OUTPUT@']).process(cuda_sources)
endif
