builtin_text = {
  'calibration': files('calibration/chat.json', 'calibration/code.txt', 'calibration/languages.txt',
                       'calibration/maths.txt', 'calibration/prose.txt', 'calibration/tables.txt',
                       'calibration/technical.txt', 'calibration/tools.json'),
  'evaluation': files('evaluation/chat.json', 'evaluation/code.txt', 'evaluation/languages.txt',
                      'evaluation/maths.txt', 'evaluation/prose.txt', 'evaluation/tables.txt'),
}

foreach part, texts : builtin_text
  core_sources += custom_target(input: texts, output: part + '.inc', capture: true,
                                command: [embed_table, '@INPUT@'])
endforeach
