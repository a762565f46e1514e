selftest_sources = files('gptq_checks.c', 'large_checks.c', 'memory_checks.c', 'network_checks.c',
                         'quantize_checks.c', 'sampling_checks.c', 'scan_checks.c', 'selftest.c',
                         'training_checks.c', 'trial.c')
kernels_sources += selftest_sources
