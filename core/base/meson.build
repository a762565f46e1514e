core_sources += files('error.c', 'file.c', 'hash.c', 'json.c', 'labels.c', 'log.c',
                      'memory.c', 'side_hash.c')
core_dependencies += [dependency('jansson'), dependency('libcrypto'), dependency('libutf8proc')]
