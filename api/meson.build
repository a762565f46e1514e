# A file's bytes as the body of a C array.
embed = generator(find_program('sh'), output: '@PLAINNAME@.inc', capture: true,
                  arguments: ['-c', 'od -An -v -tx1 "$0" | sed "s/[0-9a-f][0-9a-f]/0x&,/g"',
                              '@INPUT@'])

api = declare_dependency(
  sources: [files('api.c', 'downloads.c', 'jobs.c', 'objects.c', 'request.c', 'routes.c',
                  'system.c', 'uploads.c'),
            embed.process('openapi.json')],
  dependencies: [core, dependency('libmicrohttpd', version: '>=0.9.75')])
