server_sources = files('attempt.c', 'child.c', 'devices.c', 'folder.c', 'main.c', 'options.c',
                       'scheduler.c', 'secrets.c', 'serve.c', 'transfer.c')
server_dependencies = [api, dependency('libcurl')]

subdir('remote')
subdir('client')
