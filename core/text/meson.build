core_sources += files('builtin.c', 'conversation.c', 'conversation_render.c', 'corpus.c',
                      'former_field.c', 'held_out.c', 'openings.c', 'prompts.c', 'row.c',
                      'row_choices.c', 'row_ids.c', 'row_order.c', 'row_unread.c', 'samples.c',
                      'tool_calls.c')
subdir('builtin')
subdir('formats')
subdir('tokenizer')
