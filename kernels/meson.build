kernels_sources = files('count/count.c', 'module.c')

subdir('cpu')
subdir('cuda')
subdir('selftest')
