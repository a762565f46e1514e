core_sources += files('duckdb.c', 'format.c', 'json.c', 'lines.c', 'parquet.c', 'records.c',
                      'source.c', 'spool.c', 'table.c')
core_dependencies += [dependency('libarchive'), cc.find_library('csv', has_headers: 'csv.h')]
