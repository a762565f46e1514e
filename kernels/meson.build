kernels_sources = files('module.c')

subdir('cpu')
subdir('cuda')
subdir('selftest')
