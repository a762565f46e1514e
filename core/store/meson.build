core_sources += files('blobs.c', 'check.c', 'database.c', 'jobs.c', 'names.c', 'objects.c', 'stage.c',
                      'deliveries.c', 'partials.c', 'store.c', 'unpack.c')
core_dependencies += [dependency('sqlite3', version: '>=3.37'), dependency('libarchive'),
                      dependency('zlib')]
