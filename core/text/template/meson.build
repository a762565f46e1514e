core_sources += files('builtins.c', 'chat.c', 'evaluate.c', 'filters.c', 'functions.c', 'lexer.c',
                      'lookup.c', 'methods.c', 'operators.c', 'parse_expression.c', 'parser.c',
                      'predicates.c', 'print.c', 'render.c', 'sandbox.c', 'sources.c', 'strings.c', 'value.c')
