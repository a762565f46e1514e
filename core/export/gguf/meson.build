core_sources += files('blocks.c', 'container.c', 'dialect.c', 'metadata.c', 'reader.c',
                      'splitter.c', 'tensors.c', 'vocabulary.c', 'writer.c')
