server_sources += files('connection.c', 'diagnostics.c', 'download.c', 'inputs.c', 'interrupt.c',
                        'inventory.c', 'job.c', 'making.c', 'own_server.c', 'preflight.c',
                        'quantize.c', 'request.c', 'screen.c', 'summary.c', 'tus.c', 'upload.c',
                        'workspace.c')
