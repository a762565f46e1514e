server_sources += files('executor.c', 'kubernetes.c', 'local.c', 'slurm.c', 'slurm_flags.c')
