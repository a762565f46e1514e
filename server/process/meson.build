server_sources += files('child.c', 'cli.c')
