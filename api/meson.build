subdir('web')

api = declare_dependency(
  sources: [files('access.c', 'api.c', 'checksum.c', 'compare.c', 'connection_limit.c',
                  'downloads.c', 'events.c', 'followers.c', 'hub.c',
                  'intake.c', 'jobs.c', 'metrics.c', 'objects.c', 'page.c', 'planning.c',
                  'range.c', 'request.c', 'routes.c', 'system.c', 'tus.c', 'tus_metadata.c',
                  'model_files.c', 'uploads.c'),
            embed.process('openapi.json'), web_table],
  dependencies: [core, dependency('libmicrohttpd', version: '>=0.9.75'), dependency('gnutls')])
