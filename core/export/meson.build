core_sources += files('artifact.c', 'card.c', 'config.c', 'config_text.c', 'format.c',
                      'formats/compressed_tensors.c', 'formats/gguf.c', 'formats/quantd.c',
                      'formats/shard_sizes.c', 'formats/sharded.c',
                      'front_matter.c', 'packed.c', 'shards.c',
                      'side_files.c')
subdir('gguf')
