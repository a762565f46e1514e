/* Renders a conversation, and finds what the template left out of it. */
#pragma once

#include "core/text/conversation.h"
#include "core/text/template/chat.h"

/* As qd_chat_render, for messages from qd_conversation_add. A turn that has text, of which the
 * template prints none, is an error. Where it leaves out the tools or a part of a turn, a sentence
 * goes to `warnings`, which may be NULL. */
bool qd_conversation_render(const qd_chat *chat, qd_conversation conversation,
                            bool generation_prompt, qd_text *text, json_t *warnings, qd_error *err);
