core_sources += files('artifact.c', 'card.c', 'config.c', 'format.c', 'model_files.c',
                      'packed.c', 'shards.c')
subdir('gguf')
