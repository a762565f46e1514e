core_sources += files('selftest.c')
