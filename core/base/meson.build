core_sources += files('claim.c', 'error.c', 'file.c', 'hash.c', 'journal.c', 'json.c', 'labels.c',
                      'log.c', 'memory.c', 'side_hash.c', 'thread.c')
core_dependencies += [dependency('jansson'), dependency('libcrypto'), dependency('libutf8proc')]
