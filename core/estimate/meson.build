core_sources += files('blank.c', 'estimate.c', 'fit.c', 'long_job.c', 'rates.c', 'rehearsal.c',
                      'sizes.c', 'timing.c')
