core_sources += files('audit.c', 'blobs.c', 'check.c', 'database.c', 'deliveries.c', 'garbage.c',
                      'jobs.c', 'lifecycle.c', 'names.c', 'objects.c', 'partials.c', 'pin_fields.c',
                      'queue.c', 'reservations.c', 'reserve.c', 'schema.c', 'stage.c', 'store.c',
                      'unpack.c', 'verdicts.c')
core_dependencies += [dependency('sqlite3', version: '>=3.37'), dependency('libarchive'),
                      dependency('zlib')]
