executable('render-chat', 'render_chat.c', dependencies: core)
executable('read-corpus', 'read_corpus.c', dependencies: core)
