core_sources += files('blobs.c', 'check.c', 'database.c', 'deliveries.c', 'jobs.c', 'names.c',
                      'objects.c', 'partials.c', 'queue.c', 'stage.c', 'store.c', 'unpack.c')
core_dependencies += [dependency('sqlite3', version: '>=3.37'), dependency('libarchive'),
                      dependency('zlib')]
