core_sources += files('added_tokens.c', 'bpe.c', 'id_map.c', 'normalizer.c', 'pattern.c',
                      'pre_tokenizer.c', 'ranked_files.c', 'spec.c', 'tokenizer.c',
                      'tokenizer_files.c', 'tokens.c')
core_dependencies += [dependency('libpcre2-8', version: '>=10.40')]
