core_sources += files('estimate.c', 'fit.c', 'footprint.c', 'rates.c', 'sizes.c', 'workspace.c')
