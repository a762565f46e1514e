api = declare_dependency(
  sources: [files('api.c', 'compare.c', 'downloads.c', 'hub.c', 'jobs.c', 'objects.c',
                  'request.c', 'routes.c', 'system.c', 'uploads.c'),
            embed.process('openapi.json')],
  dependencies: [core, dependency('libmicrohttpd', version: '>=0.9.75')])
