core_sources += files('blocks.c', 'container.c', 'dialect.c', 'forms.c', 'lattices.c', 'metadata.c', 'reader.c',
                      'splitter.c', 'tensors.c', 'vocabulary.c', 'writer.c')

# What a published file needs
core_sources += files('contents.c', 'credits.c', 'presets.c', 'splits.c')
