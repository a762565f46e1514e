executable('render-chat', 'render_chat.c', dependencies: core)
