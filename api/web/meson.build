web_files = files('api.js', 'artifacts.js', 'compare.js', 'dom.js', 'domains.js', 'format.js',
                  'heatmap.js', 'icon.svg', 'index.html', 'inputs.js', 'job.js', 'jobs.js', 'main.js',
                  'options.js', 'pictures.js', 'plot.js', 'reference.js', 'replay.js', 'save.js',
                  'start.js', 'status.js', 'style.css', 'tasks.js', 'tensors.js', 'upload.js', 'viewer.js')
web_files += files(get_option('chart_js'))

web_table = custom_target('web', input: web_files, output: 'web.inc', capture: true,
                          command: [embed_table, '@INPUT@'])
