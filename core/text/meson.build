core_sources += files('added_tokens.c', 'bpe.c', 'conversation.c', 'corpus.c',
                      'id_map.c', 'json_limits.c', 'normalizer.c',
                      'pattern.c', 'prompts.c', 'pre_tokenizer.c', 'row.c', 'row_order.c', 'samples.c',
                      'view.c', 'warning.c',
                      'tokenizer.c', 'tokenizer_files.c', 'tokens.c')
core_dependencies += [dependency('libpcre2-8', version: '>=10.40')]
subdir('formats')
