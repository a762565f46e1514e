core_sources += files('duckdb.c', 'fields.c', 'format.c', 'json.c', 'parquet.c', 'records.c',
                      'source.c', 'spool.c', 'table.c')
core_dependencies += [dependency('libarchive'), cc.find_library('csv', has_headers: 'csv.h')]
