core_sources += files('artifact.c', 'shards.c')
