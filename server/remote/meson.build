remote_sources = files('address.c', 'download.c', 'http.c', 'hub.c', 'kubernetes.c', 'local.c',
                       'remote.c', 's3.c', 's3_destination.c', 's3_publish.c', 's3_sign.c',
                       'source.c', 'url.c', 'webhook.c', 'xml.c')
server_sources += remote_sources
server_dependencies += dependency('expat')
