core_sources += files('added_tokens.c', 'bpe.c', 'conversation.c', 'conversation_render.c',
                      'corpus.c', 'fields.c', 'former_field.c', 'held_out.c', 'id_map.c',
                      'json_limits.c', 'normalizer.c', 'pattern.c', 'pre_tokenizer.c', 'prompts.c',
                      'row.c', 'row_ids.c', 'row_order.c', 'row_unread.c', 'samples.c',
                      'tokenizer.c', 'tokenizer_files.c', 'tokens.c', 'tool_calls.c', 'view.c',
                      'warning.c')
core_dependencies += [dependency('libpcre2-8', version: '>=10.40')]
subdir('formats')
