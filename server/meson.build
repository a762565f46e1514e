server_sources = files('attempt.c', 'child.c', 'crew.c', 'devices.c', 'dispatch.c', 'folder.c',
                       'follower.c', 'inspection.c', 'main.c', 'options.c', 'placement.c',
                       'scheduler.c', 'secrets.c', 'serve.c', 'transfer.c')
server_dependencies = [api, dependency('libcurl')]

subdir('executors')
subdir('remote')
subdir('client')
