core_sources += files('conversation.c', 'conversation_render.c', 'corpus.c', 'former_field.c',
                      'held_out.c', 'prompts.c', 'row.c', 'row_ids.c', 'row_order.c',
                      'row_unread.c', 'samples.c', 'tool_calls.c')
subdir('formats')
subdir('tokenizer')
