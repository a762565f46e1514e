core_sources += files('artifact.c', 'card.c', 'config.c', 'format.c', 'gguf.c', 'packed.c',
                      'shards.c')
