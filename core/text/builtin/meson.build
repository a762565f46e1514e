foreach part : ['calibration', 'evaluation']
  names = run_command('sh', '-c', 'ls "$0" 2>/dev/null || true', meson.current_source_dir() / part,
                      check: true).stdout().split()
  texts = []
  foreach name : names
    texts += files(part / name)
  endforeach
  core_sources += custom_target(input: texts, output: part + '.inc', capture: true,
                                command: [embed_table, texts])
endforeach
