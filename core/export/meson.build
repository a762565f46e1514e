core_sources += files('artifact.c', 'card.c', 'config.c', 'format.c', 'packed.c', 'shards.c')
subdir('gguf')
