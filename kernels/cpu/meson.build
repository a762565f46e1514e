cpu_sources = files('approximate.c', 'attention.c', 'backend.c', 'cholesky.c', 'gptq.c', 'host.c',
                    'integer.c', 'invert.c', 'layers.c', 'logits.c', 'matmul.c',
                    'memory.c', 'pack.c', 'quantize.c', 'training.c')
cpu_dependencies = [dependency('openblas'), dependency('openmp'), libm]

# The same sources are built once per instruction set, and module.c picks one at run time.
# A loop over a group vectorizes only once the test of the grid's kind is lifted out of it.
cpu_flags = cc.get_id() == 'gcc' ? ['--param=max-unswitch-insns=500'] : []
cpu_variants = {'cpu': cpu_flags}
if host_machine.cpu_family() == 'x86_64'
  cpu_variants += {'cpu-avx2': cpu_flags + ['-mavx2', '-mfma', '-ffp-contract=fast']}
endif

# Their only threads are OpenMP's, which the thread sanitizer cannot follow.
cpu_options = get_option('b_sanitize') == 'thread' ? ['b_sanitize=none'] : []
