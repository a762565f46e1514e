server_sources += files('connection.c', 'download.c', 'interrupt.c', 'inventory.c', 'job.c',
                        'own_server.c', 'quantize.c', 'request.c', 'screen.c', 'summary.c', 'tus.c',
                        'upload.c', 'workspace.c')
