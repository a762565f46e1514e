cpu_sources = files('attention.c', 'backend.c', 'cholesky.c', 'format_nibbles.c', 'gptq.c', 'host.c',
                    'invert.c', 'layers.c', 'logits.c', 'matmul.c', 'memory.c', 'pack.c',
                    'product.c', 'quantize.c', 'scans.c', 'search.c', 'training.c')
cpu_dependencies = [dependency('openblas'), dependency('openmp'), libm]

# The same sources are built once per path, and module.c picks one at run time.
# A loop over a group vectorizes only once the test of the grid's kind is lifted out of it.
cpu_flags = cc.get_id() == 'gcc' ? ['--param=max-unswitch-insns=500'] : []
cpu_paths = {'portable': {'flags': [], 'sources': files('tile_registers.c')}}
if host_machine.cpu_family() == 'x86_64'
  avx2 = ['-mavx2', '-mfma', '-ffp-contract=fast']
  avx512 = avx2 + ['-mavx512f', '-mavx512bw', '-mavx512dq', '-mavx512vl', '-mprefer-vector-width=512']
  bf16 = avx512 + ['-mavx512bf16', '-mavx512vnni']
  onednn = cc.find_library('dnnl', has_headers: 'dnnl.h')
  onednn_sources = files('format_onednn.c', 'onednn.c', 'onednn_pack.c', 'tile_onednn.c')
  cpu_paths += {
    'avx2': {'flags': avx2 + ['-DQD_WINOGRAD'],
             'sources': files('format_winograd.c', 'tile_registers.c')},
    'avx512': {'flags': avx512, 'sources': onednn_sources, 'libraries': onednn},
    'avx512-bf16': {'flags': bf16, 'sources': onednn_sources, 'libraries': onednn},
    'avx512-zen': {'flags': bf16 + ['-DQD_WINOGRAD'],
                   'sources': onednn_sources + files('format_winograd.c'), 'libraries': onednn},
  }
endif

# Their only threads are OpenMP's, which the thread sanitizer cannot follow.
cpu_options = get_option('b_sanitize') == 'thread' ? ['b_sanitize=none'] : []
