server_sources = files('attempt.c', 'crew.c', 'devices.c', 'dispatch.c', 'folder.c', 'follower.c',
                       'inspection.c', 'main.c', 'placement.c', 'scheduler.c', 'secrets.c',
                       'serve.c', 'transfer.c')
server_dependencies = [api, dependency('libcurl')]

subdir('process')
subdir('executors')
subdir('remote')
subdir('client')
