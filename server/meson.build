server_sources = files('attempt.c', 'child.c', 'devices.c', 'folder.c', 'main.c', 'options.c',
                       'scheduler.c', 'serve.c', 'token.c')
server_dependencies = [api, dependency('libcurl')]

subdir('remote')
subdir('client')
