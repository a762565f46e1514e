core_sources += files('claim.c', 'error.c', 'file.c', 'hash.c', 'journal.c', 'json.c',
                      'json_limits.c', 'labels.c', 'lines.c', 'log.c', 'memory.c', 'model_files.c',
                      'side_hash.c', 'thread.c', 'view.c', 'warning.c')
core_dependencies += [dependency('jansson'), dependency('libcrypto'), dependency('libutf8proc')]
