core_sources += files('artifact.c', 'card.c', 'config.c', 'config_text.c', 'format.c', 'packed.c',
                      'shards.c', 'side_files.c')
subdir('gguf')
